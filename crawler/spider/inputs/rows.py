"""What every kind of input file is read into, and what is wrong with one that cannot be."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

Row = tuple[str, Any, dict[str, str]]  # its place, its value, and how its columns were spelt
T = TypeVar("T")

log = logging.getLogger("crawler")

_FENCE = re.compile(r"(```+|~~~+) ?\w*")


class BadInput(Exception):
    """Holds what is wrong, and then its place in the file, if it has one."""


class Cell(str):
    """The text of a workbook's cell that holds more than text."""

    saved: float | bool | str  # a time is Excel's number for it
    number_format: str
    target: str | None  # of its link


def leave_out(place: str, text: str, reason: str) -> None:
    log.warning("%s of the input is left out as %s: %.80r", place, reason, text)


def unfenced(rows: Iterable[tuple[str, T]], text_of: Callable[[T], str]) -> Iterator[tuple[str, T]]:
    """Without the Markdown fence that wraps a file copied from a chat or a manual."""
    fences = 0
    has_begun = False
    for place, row in rows:
        text = text_of(row).strip()
        if is_fence := _FENCE.fullmatch(text):
            fences += 1
            leave_out(place, text, "a Markdown fence")
        if (is_fence and fences == 1 and has_begun) or (text and not is_fence and fences > 1):
            raise BadInput("there is text outside a Markdown fence; keep only the rows", place)
        if not is_fence:
            has_begun = has_begun or bool(text)
            yield place, row
