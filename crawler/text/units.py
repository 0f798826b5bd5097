"""Amounts as reports word them."""

from collections.abc import Sequence
from datetime import UTC, datetime


def count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def first_few(names: Sequence[str], most: int, separator: str = ", ", more: str = "…") -> str:
    return separator.join([*names[:most], more] if len(names) > most else names)


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    if seconds >= 2 * 86400:
        return f"{seconds / 86400:.0f} days"
    hours, minutes = divmod(int(seconds // 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {int(seconds % 60)} s"


def minute(moment: float | str | None) -> str:
    """In UTC, from seconds since the epoch or from ISO 8601."""
    if isinstance(moment, int | float):
        moment = datetime.fromtimestamp(moment, UTC).isoformat()
    return (moment or "")[:16].replace("T", " ")


def size(number: float) -> str:
    return f"{number / 1e9:,.1f} GB" if number >= 1e9 else f"{number / 1e6:.1f} MB"
