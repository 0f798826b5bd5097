"""When the rest of a file may be asked for and joined to its start (RFC 9110, 13.1.5, 15.3.7.3)."""

import re
from datetime import timedelta
from email.utils import parsedate_to_datetime
from typing import NamedTuple, Self

import msgspec

from crawler.records.page import Page
from crawler.records.work import digest

_SPAN = re.compile(r"(?i)bytes (\d{1,19})-(\d{1,19})/(\d{1,19}|\*)")
# A file may change twice in the second that its date names, and `Date` may be by another clock.
_SETTLED = timedelta(seconds=60)
# A 206 may leave these out, since the client has them.
_SENT_ONCE = ("content-disposition", "content-encoding", "content-type", "last-modified")


class Span(NamedTuple):
    """The bytes that a 206 holds."""

    first: int
    last: int
    total: int | None

    @classmethod
    def of(cls, head: Page) -> Self | None:
        """None if its headers are malformed, or contradict each other."""
        if not (match := _SPAN.fullmatch(head.header("content-range") or "")):
            return None
        first = int(match[1])
        last = int(match[2])
        total = None if match[3] == "*" else int(match[3])
        is_inside = first <= last and (total is None or last < total)
        is_filled = _length(head) in (None, last - first + 1)
        return cls(first, last, total) if is_inside and is_filled else None

    @property
    def least_total(self) -> int:
        """With no total, the end is known only when it holds nothing but the last byte again."""
        return self.total or self.last + 1 + (self.first != self.last)


class Version(msgspec.Struct, frozen=True):
    """What a partial file is the start of."""

    source: str  # a hash of its URL, which may hold a secret
    validator: str  # a strong one
    total: int | None
    headers: dict[str, str]

    @classmethod
    def of(cls, url: str, head: Page, span: Span | None) -> Self | None:
        """None if nothing could show that a later range is of the same bytes."""
        if not (validator := _strong_validator(head)):
            return None
        headers = {name: value for name in (*_SENT_ONCE, "etag") if (value := head.header(name))}
        return cls(digest(url).hex(), validator, span.total if span else _length(head), headers)

    def is_from(self, url: str) -> bool:
        """A validator says nothing of another URL's file."""
        return self.source == digest(url).hex()

    def has_part(self, head: Page, span: Span) -> bool:
        """Some servers give a range whatever `If-Range` says."""
        etag = self.headers.get("etag")
        compared = ["content-encoding"] if etag else ["content-encoding", "last-modified"]
        return (
            (head.header("etag") or None) == etag
            and all(head.header(name) in (None, self.headers.get(name)) for name in compared)
            and (
                self.total is None or (span.total in (None, self.total) and span.last < self.total)
            )
        )

    def omitted_from(self, head: Page) -> list[tuple[str, str]]:
        return [(name, value) for name, value in self.headers.items() if not head.header(name)]


def _strong_validator(head: Page) -> str | None:
    if etag := head.header("etag"):
        return None if etag.upper().startswith("W/") else etag
    modified = head.header("last-modified") or ""
    try:
        age = parsedate_to_datetime(head.header("date") or "") - parsedate_to_datetime(modified)
    except (ValueError, OverflowError, TypeError):  # the last if only one has a time zone
        return None
    return modified if age >= _SETTLED else None


def _length(head: Page) -> int | None:
    length = head.header("content-length") or ""
    is_usable = length.isdecimal() and len(length) < 20 and not head.header("transfer-encoding")
    return int(length) if is_usable else None
