"""A price as a number, however its country writes it."""

import re
import unicodedata
from decimal import Decimal

from selectolax.lexbor import LexborNode

from crawler.extract.text import text_of

_LONGEST = 1000  # characters that are searched
_RESPELT = str.maketrans({"’": "'", "٫": ",", "٬": " ", "−": "-"})
_NUMBER = r"\d(?:[\d.,']| (?=\d{3}(?!\d)))*"
# A point or comma before three digits is otherwise taken to part thousands.
_THOUSANDTHS = re.compile(
    r"(?<![\d.,])0[.,]\d{3}|\b(?:BH?D|JO?D|KW?D|LYD|OMR|TND)\b\D{0,2}\d+\.\d{3}(?![\d.,])"
    r"|(?<![\d.,])\d+\.\d{3} ?(?:BH?D|JO?D|KW?D|LYD|OMR|TND)\b"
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
_STRUCK = (
    "del, s, strike, [style*=line-through], [class*=line-through], [class*=old-price], "
    "[class*=price-old], [class*=was-price], .old, .was, .screen-reader-text"
)
_RAISED_CENTS = re.compile(r"^(\D*)(\d+(?:[.,]\d{3})*) (\d\d)(?=\D*$)")
_SIZE_AFTER = re.compile(r"(\d) (\d{3} ?(?:k?g|ml|mm|cm)\b)")
_ONLY_CENTS = re.compile(r"^\s*(\d\d?) ?[¢p](?!\w)")
_MYRIADS = re.compile(r"(\d+)[万萬만] ?(\d{1,4})")
_NEGATIVE = re.compile(r"\s*(?:-[^\w\s]{0,3}|[^\w\s-]{1,3}-)\d")


def price(text: str | float | Decimal | LexborNode | None) -> Decimal | None:
    """The first amount in the text, or None if it has none. A number is taken as it is.

    Of an element, as `css_first` gives it, what is struck out does not count.
    """
    if isinstance(text, LexborNode):
        text = _current_text(text)
    if text is None or isinstance(text, bool):
        return None
    if isinstance(text, int | float | Decimal):
        number = Decimal(str(text))
        return number if number.is_finite() else None
    if not isinstance(text, str):
        raise TypeError(f"price() takes text or a number, not a {type(text).__name__}")
    from price_parser import Price

    text = _plain(text)
    text = _from_amount(text, Price.fromstring(text).currency)
    point = None
    if thousandths := _THOUSANDTHS.search(text):
        point = "." if "." in thousandths[0] else ","
    amount = Price.fromstring(text, decimal_separator=point).amount
    if amount is not None and (multiple := _MULTIPLE.match(text)):
        amount = Decimal(f"{(amount * _MULTIPLES[multiple[1]]).normalize():f}")
    return -amount if amount and _NEGATIVE.match(text) else amount


def _plain(text: str) -> str:
    """Spelled so that the library reads it rightly."""
    text = unicodedata.normalize("NFKC", text[:_LONGEST]).translate(_RESPELT)
    text = re.sub(r"\d", lambda digit: str(int(digit[0])), text)
    text = _RAISED_CENTS.sub(lambda m: f"{m[1]}{re.sub('[.,]', '', m[2])}.{m[3]}", text)
    text = _SIZE_AFTER.sub(r"\1; \2", text)
    text = _ONLY_CENTS.sub(lambda m: f"0.{m[1]:0>2}", text)
    return _MYRIADS.sub(lambda m: f"{m[1]}{m[2]:0>4}", text)


def _current_text(element: LexborNode) -> str:
    around = (element, element.parent, element.parent and element.parent.parent)
    if any(one and one.tag in ("del", "s", "strike") for one in around):
        return ""
    copy = element.clone()
    for struck in reversed([*{one.mem_id: one for one in copy.css(_STRUCK)}.values()]):
        if struck.mem_id != copy.mem_id:
            struck.decompose()
    for raised in copy.css("sup"):
        if raised.mem_id != copy.mem_id and re.fullmatch(r"\d\d", raised.text().strip()):
            raised.insert_before(" ")
    return re.sub(r"(?<=\d[.,]) (?=\d\d\b)", "", text_of(copy, is_xml=False))


def _from_amount(text: str, currency: str | None) -> str:
    """Without any number before the one that has the currency, as in "2 for $10"."""
    sign = re.escape(currency or "")
    found = currency and re.search(rf"{_NUMBER} ?{sign}(?! ?\d)|\d+{sign}\d\d\b|{sign} ?\d", text)
    has_other = found and any(map(str.isdigit, text[: found.start()]))
    return text[found.start() :] if found and has_other else text
