"""Reading a Set-Cookie header, by RFC 6265bis."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime

from crawler import urls
from crawler.records.cookie import Cookie

_MAX_PAIR = 4096  # bytes
_MAX_ATTRIBUTE = 1024
_MAX_AGE = 400 * 86400
_BLANK = " \t"
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_SECONDS = re.compile(r"[+-]?[0-9]+")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DATE_DELIMITER = re.compile(r"[\t -/;-@\[-`{-~]+")
_DATE_PARTS = {
    "time": re.compile(r"\d\d?:\d\d?:\d\d?(?!\d)"),
    "day": re.compile(r"\d\d?(?!\d)"),
    "month": re.compile("|".join(_MONTHS)),
    "year": re.compile(r"\d{2,4}(?!\d)"),
}


def parse(line: str, url: str, site: str | None, now: float) -> Cookie | None:
    """`line` is Latin-1, as sent. `site` is the URL's registrable domain, if it has one."""
    pair, *rest = line.split(";")
    name, value = _split(pair if "=" in pair else f"={pair}")
    if _CONTROL.search(line) or not 0 < len(name) + len(value) <= _MAX_PAIR:
        return None
    listed = [(key.lower(), text) for key, text in map(_split, rest) if len(text) <= _MAX_ATTRIBUTE]
    attributes = dict(listed)
    domain = _domain(attributes.get("domain", "").lower(), urls.hostname(url), site)
    if domain is None:
        return None
    if not (path := attributes.get("path", "")).startswith("/"):
        path = urls.path(url).rpartition("/")[0] or "/"
    flags = "secure" in attributes, "httponly" in attributes
    cookie = Cookie(domain, _text(path), _text(name), _text(value), *flags, _expiry(listed, now))
    is_allowed = urls.is_trustworthy(url) or not cookie.secure
    return cookie if is_allowed and _keeps_its_promises(cookie, attributes) else None


def _split(pair: str) -> tuple[str, str]:
    name, _, value = pair.partition("=")
    return name.strip(_BLANK), value.strip(_BLANK)


def _text(sent: str) -> str:
    return sent.encode("latin-1").decode(errors="surrogateescape")


def _domain(asked: str, hostname: str, site: str | None) -> str | None:
    if not asked:
        return hostname
    domain = "." + asked.removeprefix(".")
    if site is None:  # an address or a public suffix, which can name only itself
        return hostname if domain in (f".{hostname}", f".[{hostname}]") else None
    return domain if f".{hostname}".endswith(domain) and domain.endswith(f".{site}") else None


def _keeps_its_promises(cookie: Cookie, attributes: dict[str, str]) -> bool:
    """Whether it has the attributes that its prefix and its SameSite call for."""
    sent = (cookie.name or cookie.value).lower()
    if sent.startswith(("__secure-", "__host-")) and not (cookie.name and cookie.secure):
        return False
    if sent.startswith("__host-"):
        return attributes.get("path") == "/" and not cookie.domain.startswith(".")
    return cookie.secure or attributes.get("samesite", "").lower() != "none"


def _expiry(attributes: list[tuple[str, str]], now: float) -> float | None:
    """The last valid Max-Age decides, or else the last valid Expires."""
    start = math.ceil(now)  # whole, so that a cookie that every page renews is seldom stored
    for key, text in reversed(attributes):
        if key == "max-age" and _SECONDS.fullmatch(text):
            return start + min(int(text), _MAX_AGE) if int(text) > 0 else 0
    for key, text in reversed(attributes):
        if key == "expires" and (date := _date(text)):
            return min(date.timestamp(), start + _MAX_AGE)
    return None


def _date(text: str) -> datetime | None:
    found: dict[str, str] = {}
    for token in _DATE_DELIMITER.split(text.lower()):
        for part, pattern in _DATE_PARTS.items():
            if part not in found and (match := pattern.match(token)):
                found[part] = match[0]
                break
    if len(found) < len(_DATE_PARTS):
        return None
    if (year := int(found["year"])) < 100:
        year += 1900 if year >= 70 else 2000
    month = _MONTHS.index(found["month"]) + 1
    day = int(found["day"])
    hour, minute, second = map(int, found["time"].split(":"))
    with suppress(ValueError):
        return datetime(year, month, day, hour, minute, second, tzinfo=UTC) if year > 1600 else None
    return None
