"""Rows to export, and what is known of them before any is read."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from crawler.exports.shapes import Shape
from crawler.records import fieldtypes
from crawler.records.work import Item


@dataclass(frozen=True)
class Source:
    """The `first` and `last` columns always exist. With no rows, `model` gives the others."""

    rows: Callable[[], Iterable[Item]]
    first: Mapping[str, Shape] = field(default_factory=dict)
    last: Mapping[str, Shape] = field(default_factory=dict)
    model: Callable[[], Iterable[Item]] = tuple
    check_loss: Callable[[int, int], str | None] = lambda *_: None  # see `losses`
    check_emptying: Callable[[], str | None] = lambda: None

    def records(self) -> Iterator[dict[str, Any]]:
        """With their values as they were yielded."""
        return map(fieldtypes.load, self.rows())
