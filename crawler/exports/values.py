"""Reading numbers and times back from the strings that stand for them in JSON."""

from collections.abc import Callable
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

# MySQL's DECIMAL has the fewest.
WHOLE_DIGITS, PLACES = 35, 30


class Instant(datetime):
    """A time that had a zone, in UTC."""


def typed(kind: Any, value: Any) -> Any:
    """The value as a `kind`, or as it is if that would lose something."""
    if value is None or not (read := _READERS.get(kind)):
        return value
    try:
        return read(value)
    except (ArithmeticError, TypeError, ValueError):
        return value


def places(number: Decimal) -> int:
    return max(0, -int(number.as_tuple().exponent))


def _decimal(value: Any) -> Any:
    text = str(value)
    number = Decimal(text)
    if not number.is_finite() or (isinstance(value, str) and str(number) != text):
        return value
    return number if number.adjusted() < WHOLE_DIGITS and places(number) <= PLACES else value


def _float(value: Any) -> Any:
    return float(value) if type(value) is int and abs(value) <= 2**53 else value


def _date(value: str) -> Any:
    day = date.fromisoformat(value)
    return day if day.isoformat() == value else value


def _time(value: str) -> datetime:
    time = datetime.fromisoformat(value)
    if not time.tzinfo:
        return time
    time = time.astimezone(UTC)
    return Instant.combine(time.date(), time.timetz())


_READERS: dict[Any, Callable[[Any], Any]] = {
    Decimal: _decimal,
    float: _float,
    date: _date,
    datetime: _time,
    Instant: _time,
}
