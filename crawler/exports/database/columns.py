"""Fields as the columns of a SQL table, named and typed alike in every database."""

import re
import unicodedata
from collections.abc import Iterable
from datetime import date, datetime
from decimal import Decimal
from enum import Enum, auto
from typing import Any

from crawler.exports.shapes import Instant, Json, Shape, Wide, joined, widen
from crawler.records.work import digest

# Our own columns.
KEY = "_row"
JOB = "_job"

WHOLE_DIGITS = 35  # MySQL's DECIMAL has the fewest
PLACES = 30
_NAME_BYTES = 63  # PostgreSQL's limit
_JSON_DEPTH = 30  # MariaDB's limit is 31
_UNFIT = re.compile("[\0-\x1f\x7f\ud800-\udfff\U00010000-\U0010ffff]")
# PostgreSQL and InnoDB keep these for columns of their own.
_RESERVED = {"tableoid", "xmin", "xmax", "cmin", "cmax", "ctid"}
_RESERVED |= {"db_row_id", "db_trx_id", "db_roll_ptr", "fts_doc_id"}


class Kind(Enum):
    BOOL = auto()
    BIGINT = auto()
    DOUBLE = auto()
    TEXT = auto()
    JSON = auto()
    DECIMAL = auto()
    DATE = auto()
    TIMESTAMP = auto()
    INSTANT = auto()


_KINDS = {bool: Kind.BOOL, int: Kind.BIGINT, Wide: Kind.BIGINT, float: Kind.DOUBLE, Json: Kind.JSON}
_KINDS |= {Decimal: Kind.DECIMAL, date: Kind.DATE, datetime: Kind.TIMESTAMP, Instant: Kind.INSTANT}
_ALSO_HOLDS: dict[Kind | None, tuple[type, ...]] = {
    Kind.DOUBLE: (int, Decimal),
    Kind.DECIMAL: (int, Wide, float),
}
_NUMBERS = (Kind.BIGINT, Kind.DOUBLE, Kind.DECIMAL)
_TIMES = (Kind.DATE, Kind.TIMESTAMP, Kind.INSTANT)
# What the strings in a column of each kind stand for.
READ_AS: dict[Kind | None, type] = {Kind.DECIMAL: Decimal, Kind.DATE: date}
READ_AS |= {Kind.TIMESTAMP: datetime, Kind.INSTANT: datetime}


def widen_flat(shape: Shape, value: Any) -> Shape:
    """`widen`, with one shape for all nested values."""
    if isinstance(value, Decimal):
        return joined(shape, Decimal if _fits_decimal(value) else object)
    if not isinstance(value, list | dict):
        return widen(shape, value)
    return Json if shape in (None, Json) and _fits_json(value) else object


def _fits_decimal(number: Decimal) -> bool:
    if not number.is_finite() or number.adjusted() >= WHOLE_DIGITS:
        return False
    return -int(number.as_tuple().exponent) <= PLACES


def _fits_json(value: Any, depth: int = 0) -> bool:
    if not isinstance(value, list | dict):
        return not isinstance(value, int) or abs(value) < 2**63  # MySQL would round it
    parts = value.values() if isinstance(value, dict) else value
    return depth < _JSON_DEPTH and all(_fits_json(part, depth + 1) for part in parts)


def kind_of(shape: Shape) -> Kind:
    return _KINDS.get(shape, Kind.TEXT)


def holds(kind: Kind | None, shape: Shape) -> bool:
    """None is a type that a user chose, so the database is the judge."""
    if shape is None or kind in (None, Kind.TEXT, kind_of(shape)):
        return True
    return shape in _ALSO_HOLDS.get(kind, ())


def holding_both(old: Kind | None, new: Kind) -> Kind:
    """The type for a column that has values of one kind, and must take the other."""
    if old in _NUMBERS and new in _NUMBERS:
        return new if new is Kind.DOUBLE else Kind.DECIMAL
    return new if old in _TIMES and new in _TIMES and new is not Kind.DATE else Kind.TEXT


def is_fit(name: str) -> bool:
    return (
        not _UNFIT.search(name) and name == name.strip() and 0 < len(name.encode()) <= _NAME_BYTES
    )


def fitted(name: str) -> str:
    return name if is_fit(name) else _stand_in(name)


def _stand_in(name: str) -> str:
    """Made from the name alone, so it is the same on every run."""
    start = _UNFIT.sub("_", name).strip().encode()[: _NAME_BYTES - 9].decode(errors="ignore")
    return f"{start}_{digest(name).hex()[:8]}"


def folded(name: str) -> str:
    """Names that fold alike are one name to some database."""
    letters = unicodedata.normalize("NFD", name.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def names_of(fields: Iterable[str], own: Iterable[str]) -> dict[str, str]:
    """The column of each field. Of `name` and `Name`, the first keeps its spelling."""
    names = {}
    taken = {*_RESERVED, *own}
    for field in sorted(fields, reverse=True):
        name = fitted(field)
        while folded(name) in taken:
            name = _stand_in(name)
        names[field] = name
        taken.add(folded(name))
    return names
