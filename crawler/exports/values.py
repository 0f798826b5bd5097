"""A value from JSON, as a column of some type takes it."""

import json
import re
from datetime import UTC, date, datetime
from decimal import Decimal
from types import NoneType
from typing import Any

from crawler.exports.shapes import Instant
from crawler.records import fieldtypes, jsontext

_SURROGATE = re.compile("[\ud800-\udfff]")
_encode = json.JSONEncoder(ensure_ascii=False, default=jsontext.plain).encode


def typed(kind: Any, value: Any) -> Any:
    """The value as a `kind`, or as it is if that would lose something. A zone becomes UTC."""
    found = type(value)
    if kind is float:
        return float(value) if found is int and abs(value) <= 2**53 else value
    if kind is Decimal and found in (int, float):
        return Decimal(str(value))
    if found is not str or kind not in (Decimal, date, datetime, Instant):
        return value
    read = fieldtypes.parsed(value, datetime if kind is Instant else kind)
    try:
        return read.astimezone(UTC) if type(read) is datetime and read.tzinfo else read
    except OverflowError:
        return value


def as_text(value: Any) -> str:
    """Nested values are written as JSON."""
    text: str = value if isinstance(value, str) else _encode(value)
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def as_texts(column: list[Any]) -> list[str | None]:
    """Nulls stay. Most columns have nothing to change, which is quick to see in all at once."""
    if {str, NoneType}.issuperset(map(type, column)):
        whole = "".join(filter(None, column))
        if whole.isascii() or not _SURROGATE.search(whole):
            return column
    return [None if value is None else as_text(value) for value in column]
