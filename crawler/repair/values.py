"""Whether a spider could have made a value out of a text, by the usual kinds of cleaning."""

import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from enum import IntEnum
from functools import lru_cache

from crawler.repair import readings

_LABEL = 40  # the most characters that may stand around a value
_CURRENCY = (
    r"(?:[a-z]{0,2}[$¢-¥₠-₿]|usd|eur|gbp|chf|jpy|cny|inr|cad|aud|nzd|brl|mxn|sek|nok|dkk|pln|czk"
    r"|huf|rub|kr\.?|rs\.?|zł|kč|円|元|원|руб\.?|грн|тг\.?|kn|лв\.?|lei|ft|tl|ر\.س)"
)
_AMOUNT = re.compile(
    rf"(?:{_CURRENCY} ?)?[-−]?(?P<number>{readings.NUMBER.pattern})(?:[.,]-)?(?: ?{_CURRENCY})*"
)
_PRICE = re.compile(rf"{_CURRENCY} ?\d[\d.,]*|(?<![\d.,])\d[\d.,]* ?{_CURRENCY}")
_TIME = re.compile(r"[t ,]*(?:\d\d?:[\d:.]+ ?(?:[ap]m)? ?(?:z|utc|gmt|[-+][\d:]+)?)?")


class Fit(IntEnum):
    NONE = 0
    PART = 1  # something else must be cut away, such as a label
    CLEANED = 2  # the same thing, written in another way
    EXACT = 3


@lru_cache(maxsize=2**14)
def plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


class Value:
    """One that a field had."""

    def __init__(self, value: str | float) -> None:
        self.written = str(value)
        self.plain = plain(self.written)
        self._is_link = self.written.startswith(("http://", "https://", "/"))
        self._is_whole = isinstance(value, int)
        self._numbers = _amounts(self.plain) if isinstance(value, str) else {_size(value)}
        self._dates = set()
        if isinstance(value, str) and len(value) <= _LABEL:
            found = readings.dates(self.plain)
            self._dates = {day for day, rest in found if _TIME.fullmatch(rest)}

    @property
    def to_search_for(self) -> str:
        """What any text that holds it is likely to have, however that writes a number."""
        if not self._numbers:
            return self.plain
        return str(re.findall(r"\d{1,3}(?=(?:\d{3})*(?!\d))", self.plain)[0])

    def fit(self, text: str, resolve: Callable[[str], str] | None = None) -> Fit:
        """`resolve` makes a link absolute, and is given if the text may be one."""
        if text == self.written:
            return Fit.EXACT
        if self._is_link and resolve:
            return Fit.CLEANED if resolve(text) == resolve(self.written) else Fit.NONE
        if len(text) > 4 * (len(self.written) + _LABEL):
            return Fit.NONE
        text = plain(text)
        if text == self.plain:
            return Fit.CLEANED
        if len(text) > len(self.plain) + _LABEL:
            return Fit.NONE
        if self._numbers:
            return self._fit_number(text)
        if self._dates:
            return self._fit_date(text)
        return Fit.PART if _has_words(text, self.plain) else Fit.NONE

    def _fit_number(self, text: str) -> Fit:
        """Only the first number counts, and not if the text has two prices."""
        first = readings.NUMBER.search(text)
        if not first or len(_PRICE.findall(text)) > 1:
            return Fit.NONE
        found = readings.numbers(first[0])
        if found & self._numbers:
            return Fit.CLEANED if _AMOUNT.fullmatch(text) else Fit.PART
        cents = {100 * one for one in found if one.as_tuple().exponent == -2}
        return Fit.PART if self._is_whole and cents & self._numbers else Fit.NONE

    def _fit_date(self, text: str) -> Fit:
        rests = [rest for day, rest in readings.dates(text) if day in self._dates]
        if not rests:
            return Fit.NONE
        return Fit.CLEANED if _TIME.fullmatch(rests[0]) else Fit.PART


def has_price(text: str) -> bool:
    """Whether it has an amount with its currency."""
    return _PRICE.search(plain(text[:1000])) is not None


def is_price(text: str) -> bool:
    return len(text) <= _LABEL and has_price(text) and _AMOUNT.fullmatch(plain(text)) is not None


def of_field(value: object) -> list[Value]:
    """A list gives each of its members. No text stands for an object or a truth value."""
    members = value if isinstance(value, list) else [value]
    return [
        Value(one)
        for one in members
        if isinstance(one, str | int | float) and not isinstance(one, bool) and str(one).strip()
    ]


def _size(number: float) -> Decimal:
    return Decimal(str(number)).copy_abs()


def _amounts(text: str) -> set[Decimal]:
    """Digits with a zero in front are a code, and no amount."""
    found = _AMOUNT.fullmatch(text)
    if not found or re.match(r"0\d", found["number"]):
        return set()
    return readings.numbers(found["number"])


def _has_words(text: str, words: str) -> bool:
    """Scripts without spaces have no edges of words to look for."""
    before, found, after = text.partition(words) if words else ("", "", "")
    joints = (before[-1:] + words[:1], words[-1:] + after[:1])
    return bool(found) and not any(len(j) == 2 and j.isascii() and j.isalnum() for j in joints)
