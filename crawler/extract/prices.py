"""A price as a number, however its country writes it."""

import re
import unicodedata
from decimal import Decimal

_LONGEST = 1000  # characters that are searched
_RESPELT = str.maketrans({"’": "'", "٫": ",", "٬": " ", "−": "-"})
_NUMBER = r"\d(?:[\d.,']| (?=\d{3}(?!\d)))*"
# A point or comma before three digits is otherwise taken to part thousands.
_THOUSANDTHS = re.compile(
    r"(?<![\d.,])0[.,]\d{3}|\b(?:BHD|JOD|KWD|LYD|OMR|TND)\b\D{0,2}\d+\.\d{3}(?![\d.,])"
    r"|(?<![\d.,])\d+\.\d{3} ?(?:BHD|JOD|KWD|LYD|OMR|TND)\b"
)
_MULTIPLES = {
    "k": 10**3,
    "K": 10**3,
    "万": 10**4,
    "萬": 10**4,
    "만": 10**4,
    "M": 10**6,
    "億": 10**8,
}
_MULTIPLE = re.compile(rf"\D*{_NUMBER}([{''.join(_MULTIPLES)}])(?![^\W\d円元원])")
_NEGATIVE = re.compile(r"\s*(?:-[^\w\s]{0,3}|[^\w\s-]{1,3}-)\d")


def price(text: str | float | Decimal | None) -> Decimal | None:
    """The first amount in the text, or None if it has none. A number is taken as it is."""
    if text is None or isinstance(text, bool):
        return None
    if isinstance(text, int | float | Decimal):
        number = Decimal(str(text))
        return number if number.is_finite() else None
    if not isinstance(text, str):
        raise TypeError(f"price() takes text or a number, not a {type(text).__name__}")
    from price_parser import Price

    text = _from_amount(_plain(text), Price.fromstring(_plain(text)).currency)
    point = "." if _THOUSANDTHS.search(text) and "." in text else None
    if point is None and _THOUSANDTHS.search(text):
        point = ","
    amount = Price.fromstring(text, decimal_separator=point).amount
    if amount is not None and (multiple := _MULTIPLE.match(text)):
        amount = Decimal(f"{(amount * _MULTIPLES[multiple[1]]).normalize():f}")
    return -amount if amount and _NEGATIVE.match(text) else amount


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", text[:_LONGEST]).translate(_RESPELT)
    return re.sub(r"\d", lambda digit: str(int(digit[0])), text)


def _from_amount(text: str, currency: str | None) -> str:
    """Without any number before the one that has the currency, as in "2 for $10"."""
    sign = re.escape(currency or "")
    found = currency and re.search(rf"{_NUMBER} ?{sign}(?! ?\d)|\d+{sign}\d\d\b|{sign} ?\d", text)
    has_other = found and any(map(str.isdigit, text[: found.start()]))
    return text[found.start() :] if found and has_other else text
