"""The numbers and the dates that a text may stand for, whatever its conventions."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from decimal import Decimal
from functools import lru_cache

NUMBER = re.compile(r"\d{1,3}(?:[ '’]\d{3})+(?!\d)(?:[.,]\d+)?|\d+(?:[.,]\d+)*")
_GROUPED = re.compile(r"\d+|[1-9]\d{0,2}(?:\|\d{2,3})*\|\d{3}")  # with | between the groups

# How their names begin in English, German, French, Spanish, Italian, Portuguese and Dutch.
_MONTHS = (
    "jan|ene|gen",
    "feb|f[eé]v",
    "m[aä]r|maa|mrt",
    "apr|avr|abr",
    "ma[yig]|mei",
    "jun|juin|giu",
    "jul|juil|lug",
    "aug|ao[uû]|ago",
    "sep|set",
    "o[ckut]t",
    "nov",
    "d[eé][cz]|dic",
)
_NAME = rf"(?P<month>(?:{'|'.join(_MONTHS)})[^\W\d]{{0,7}})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|er|\.)?"
_YEAR = r"(?P<year>\d{4})"
_DATES = [
    re.compile(rf"(?i)(?<!\d){pattern}(?!\d)")
    for pattern in (
        rf"{_YEAR}[-/.年] ?(?P<month>\d\d?)[-/.月] ?(?P<day>\d\d?)日?",
        r"(?P<day>\d\d?)([-/.]) ?(?P<month>\d\d?)\2 ?(?P<year>\d{4}|\d\d)",
        r"(?P<month>\d\d?)([-/])(?P<day>\d\d?)\2(?P<year>\d{4}|\d\d)",
        rf"{_DAY}[- ](?:of |de )?{_NAME},?[- ](?:de )?{_YEAR}",
        rf"\b{_NAME} {_DAY},? {_YEAR}",
    )
]


def numbers(written: str) -> set[Decimal]:
    """Of a match of `NUMBER`. "1,299" has two readings, and "1.2.3" has none."""
    found = set()
    for point, comma in (".,", ",."):
        whole, _, fraction = written.partition(point)
        whole = re.sub(f"[{comma} '’]", "|", whole)
        if _GROUPED.fullmatch(whole) and (not fraction or fraction.isdecimal()):
            found.add(Decimal(f"{whole.replace('|', '')}.{fraction}"))
    return found


@lru_cache(maxsize=4096)
def dates(text: str) -> tuple[tuple[date, str], ...]:
    """Each with the rest of the text. "03/04/2025" has two readings."""
    return tuple(_dates(text))


def _dates(text: str) -> Iterator[tuple[date, str]]:
    for pattern in _DATES:
        if found := pattern.search(text):
            year = int(found["year"]) + (2000 if len(found["year"]) == 2 else 0)
            rest = text[: found.start()] + text[found.end() :]
            with suppress(ValueError):
                yield date(year, _month(found["month"]), int(found["day"])), rest


def _month(written: str) -> int:
    if written.isdecimal():
        return int(written)
    return next(n for n, starts in enumerate(_MONTHS, 1) if re.match(starts, written, re.I))
