"""A value as a column takes it, and in a form that is equal to what the column gives back."""

import json
import re
from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from crawler.exports.database.columns import Kind
from crawler.exports.values import as_text, as_texts

Convert = Callable[[Any], Any]

_ESCAPE = re.compile(r"\\(?:u0000|.)")


def written(kind: Kind | None, dialect: str, column: list[Any]) -> list[Any]:
    """For values from JSON that the kind holds."""
    convert: Convert = _text
    match kind:
        case Kind.BOOL | Kind.BIGINT:
            return column
        case Kind.DOUBLE:
            convert = float
        case Kind.DECIMAL:
            convert = _sqlite_number if dialect == "sqlite" else _digits
        case Kind.INSTANT:
            convert = _instant
        case Kind.TIMESTAMP:
            convert = _utc
        case _:
            texts = as_texts(column)
            whole = "".join(filter(None, texts))
            if "\0" not in whole and r"\u0000" not in whole:
                return texts
    return [None if value is None else convert(value) for value in column]


def comparer(kind: Kind | None) -> Convert:
    """For what is `written` and for what is read, neither of them null."""
    return _COMPARERS.get(kind, str)


def _text(value: Any) -> str:
    """PostgreSQL has no NUL in text or in JSON."""
    if isinstance(value, str):
        return as_text(value).replace("\0", "\ufffd")
    return _ESCAPE.sub(lambda m: "\ufffd" if m[0] == r"\u0000" else m[0], as_text(value))


def _digits(value: Any) -> str:
    return f"{Decimal(str(value)):f}"


def _sqlite_number(value: Any) -> int | float:
    """SQLite has no decimals. It stores a whole float as an integer, which is exact if small."""
    if abs(near := float(value)) < 2**53:
        return near
    number = Decimal(str(value))
    return int(number) if abs(number) < 2**63 and number == int(number) else near


def _utc(value: Any) -> str:
    """As SQL writes it. A time with no zone stays as it is."""
    time = value if isinstance(value, datetime) else datetime.fromisoformat(value)
    return (time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time).isoformat(" ")


def _instant(value: Any) -> str:
    return f"{_utc(value)}+00:00"


def _number(value: Any) -> str:
    digits = _digits(value)
    if not float(digits):
        return "0"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def _json(value: Any) -> str:
    return json.dumps(json.loads(value) if isinstance(value, str) else value, sort_keys=True)


_COMPARERS: dict[Kind | None, Convert] = {
    Kind.BOOL: bool,
    Kind.DOUBLE: float,
    Kind.DECIMAL: _number,
    Kind.JSON: _json,
    Kind.TIMESTAMP: _utc,
    Kind.INSTANT: _utc,
}
