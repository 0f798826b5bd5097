"""Conditional requests, by RFC 9111."""

from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from functools import lru_cache

from crawler.records.page import Page
from crawler.records.work import number

# These describe the 304 itself, or the bytes of the stored body (RFC 9111, 3.1 and 3.2).
_NOT_UPDATED = frozenset(
    {"connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade"}
    | {"content-encoding", "content-length", "content-range", "content-type"}
)
_NO_NEWS = frozenset({"date", "age", "expires", "set-cookie"})


def variant(page: Page, sent: Mapping[str, str]) -> int | None:
    """A hash of the headers that chose this response. Bodies are stored decoded."""
    if not (names := sorted(_listed(page, "vary") - {"accept-encoding"})):
        return None
    headers = {name.lower(): value for name, value in sent.items()}
    return number(repr([(name, headers.get(name)) for name in names]))


def validators(stored: Page, sent: Mapping[str, str]) -> dict[str, str]:
    """The headers that ask the site to confirm a stored response, if it may stand for this one."""
    if "no-store" in _listed(stored, "cache-control") or "*" in _listed(stored, "vary"):
        return {}
    if stored.variant != variant(stored, sent):
        return {}
    found = {"If-None-Match": stored.header("etag"), "If-Modified-Since": _strong_date(stored)}
    return {name: value for name, value in found.items() if value}


def _strong_date(page: Page) -> str | None:
    """A page that changed in the second it was sent may have changed again (RFC 9110, 8.8.2.2)."""
    modified, sent = (moment(page.header(name) or "") for name in ("last-modified", "date"))
    return None if modified and sent and modified >= sent else page.header("last-modified")


def confirms(answer: Page, stored: Page | None) -> bool:
    """A 304 that names another version confirms nothing (RFC 9111, 4.3.4)."""
    if answer.status != 304 or stored is None or stored.url != answer.url:
        return False
    ours, theirs = (_opaque(page.header("etag")) for page in (stored, answer))
    return ours is None or theirs is None or ours == theirs


def _opaque(etag: str | None) -> str | None:
    """Servers that compress make the tag weak, or mark it, in a 200 but not in a 304."""
    if etag is None:
        return None
    tag = etag.removeprefix("W/").strip('"')
    return tag.removesuffix("-gzip").removesuffix("-br").removesuffix("-zstd")


def update(stored: Page, answer: Page) -> bool:
    """Give the stored response the headers of the 304 that confirmed it.

    Returns whether that changed more than the time.
    """
    ignored = _NOT_UPDATED | _listed(answer, "connection")
    new = [pair for pair in answer.headers if pair[0] not in ignored]
    news = [pair for pair in new if pair[0] not in _NO_NEWS and pair not in stored.headers]
    names = dict(new)
    stored.headers = [pair for pair in stored.headers if pair[0] not in names] + new
    stored.history = answer.history
    if "vary" in names:
        stored.variant = answer.variant
    return bool(news)


@lru_cache(maxsize=1024)
def moment(date: str) -> float | None:
    try:
        parts = parsedate_tz(date)
        return parts and mktime_tz(parts)
    except (ValueError, OverflowError):
        return None


def _listed(page: Page, header: str) -> set[str]:
    if not (values := [value for name, value in page.headers if name == header]):
        return set()
    return {word.strip().lower() for value in values for word in value.split(",")} - {""}
