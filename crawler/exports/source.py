"""Rows to export, and the columns and types that hold every one of their values."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from crawler.exports.values import typed

# A shape is None (only nulls so far), a scalar type, `object` (mixed: written as text),
# a list of one shape, or a dict of shapes.
Shape = Any

_MAX_FIELDS = 200  # a nested dict with more keys than this is a map, and is written as JSON
_MAX_DEPTH = 16


class Wide(int):
    """An integer that a float cannot hold exactly."""


class Json:
    """The shape of nested values that are written as JSON."""


def widen(shape: Shape, value: Any, depth: int = 0) -> Shape:
    """The narrowest shape that holds what `shape` does, and `value`."""
    kind = type(value)
    if value is None or shape is object:
        return shape
    if depth > _MAX_DEPTH:
        return object
    if kind is list and (shape is None or isinstance(shape, list)):
        inner = shape[0] if shape else None
        for element in value:
            inner = widen(inner, element, depth + 1)
        return [inner]
    if kind is dict and (shape is None or isinstance(shape, dict)):
        shape = shape or {}
        for name, part in value.items():
            shape[name] = widen(shape.get(name), part, depth + 1)
        return shape if len(shape) <= _MAX_FIELDS else object
    if kind is int and abs(value) > 2**53:
        kind = Wide if abs(value) < 2**63 else object
    if shape is None or shape is kind:
        return kind
    for wider in (float, Wide):
        if (shape, kind) in ((int, wider), (wider, int)):
            return wider
    return object


@dataclass(frozen=True)
class Source:
    """`rows` gives the same JSON objects each time. The `first` and `last` columns always exist.

    With no rows, the columns between them are those of `model`. `declared` gives the types that
    JSON does not show. `keyed` gives the same rows, each with the key that it has from run to run.
    """

    rows: Callable[[], Iterator[str]]
    first: Mapping[str, Shape] = field(default_factory=dict)
    last: Mapping[str, Shape] = field(default_factory=dict)
    model: Callable[[], Iterable[str]] = tuple
    declared: Callable[[], Mapping[str, Shape]] = dict
    keyed: Callable[[], Iterator[tuple[bytes | None, str]]] | None = None
    check_loss: Callable[[int, int], str | None] = lambda *_: None  # see `losses`
    check_emptying: Callable[[], str | None] = lambda: None

    @cached_property
    def types(self) -> dict[str, Shape]:
        return {**self.declared(), **self.first, **self.last}

    def records(self) -> Iterator[dict[str, Any]]:
        return map(json.loads, self.rows())

    def columns(self, fold: Callable[[Any, Any], Any] = widen) -> dict[str, Any]:
        """Each column, with `fold` of its values, starting from None."""
        found = self._survey(self.rows, fold) or self._survey(self.model, fold)
        last = {name: found.pop(name, None) for name in self.last}
        return dict.fromkeys(self.first) | found | last

    def shapes(self, fold: Callable[[Shape, Any], Shape] = widen) -> dict[str, Shape]:
        """A column has its declared type, unless a value does not fit it."""
        shapes = self.columns(fold)
        for name, usual in self.types.items():
            found = shapes.get(name, object)
            if found is None or (usual is Json and isinstance(found, dict)):
                shapes[name] = usual
        return shapes

    def _survey(
        self, rows: Callable[[], Iterable[str]], fold: Callable[[Any, Any], Any]
    ) -> dict[str, Any]:
        found: dict[str, Any] = {}
        types = self.types  # first, since MySQL answers no query while it streams the rows
        for row in map(json.loads, rows()):
            for name, value in row.items():
                seen = typed(types[name], value) if name in types else value
                found[name] = fold(found.get(name), seen)
        return found
