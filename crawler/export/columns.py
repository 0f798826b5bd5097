"""Fields as the columns of a SQL table, named and typed alike in every database."""

import re
import unicodedata
from collections.abc import Iterable
from enum import Enum, auto
from typing import Any

from crawler.export.formats import as_text
from crawler.export.source import Json, Shape, Wide, widen
from crawler.records.work import digest

_NAME_BYTES = 63  # PostgreSQL's limit
_JSON_DEPTH = 30  # MariaDB's limit is 31
_UNFIT = re.compile("[\0-\x1f\x7f\ud800-\udfff\U00010000-\U0010ffff]")
_ESCAPE = re.compile(r"\\(?:u0000|.)")
# PostgreSQL and InnoDB keep these for columns of their own.
_RESERVED = {"tableoid", "xmin", "xmax", "cmin", "cmax", "ctid"}
_RESERVED |= {"db_row_id", "db_trx_id", "db_roll_ptr", "fts_doc_id"}


class Kind(Enum):
    BOOL = auto()
    BIGINT = auto()
    DOUBLE = auto()
    TEXT = auto()
    JSON = auto()


_KINDS = {bool: Kind.BOOL, int: Kind.BIGINT, Wide: Kind.BIGINT, float: Kind.DOUBLE, Json: Kind.JSON}


def widen_flat(shape: Shape, value: Any) -> Shape:
    """`widen`, with one shape for all nested values."""
    if not isinstance(value, list | dict):
        return widen(shape, value)
    return Json if shape in (None, Json) and _fits_json(value) else object


def _fits_json(value: Any, depth: int = 0) -> bool:
    if not isinstance(value, list | dict):
        return not isinstance(value, int) or abs(value) < 2**63  # MySQL would round it
    parts = value.values() if isinstance(value, dict) else value
    return depth < _JSON_DEPTH and all(_fits_json(part, depth + 1) for part in parts)


def kind_of(shape: Shape, before: Kind | None) -> Kind:
    """A day of nulls, or of round prices, does not change a column's type."""
    if before and (shape is None or (shape is int and before is Kind.DOUBLE)):
        return before
    return _KINDS.get(shape, Kind.TEXT)


def cell(kind: Kind, value: Any) -> Any:
    """PostgreSQL has no NUL in text or in JSON."""
    if value is None or kind not in (Kind.TEXT, Kind.JSON):
        return value
    if isinstance(value, str):
        return as_text(value).replace("\0", "\ufffd")
    return _ESCAPE.sub(lambda m: "\ufffd" if m[0] == r"\u0000" else m[0], as_text(value))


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


def names_of(fields: Iterable[str]) -> dict[str, str]:
    """The column of each field. Of `name` and `Name`, the first keeps its spelling."""
    names, taken = {}, set(_RESERVED)
    for field in sorted(fields, reverse=True):
        name = fitted(field)
        while folded(name) in taken:
            name = _stand_in(name)
        names[field] = name
        taken.add(folded(name))
    return names
