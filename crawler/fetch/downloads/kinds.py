"""Telling a file from the notice that a site sends in its place, with a status of 200."""

import re
from enum import StrEnum
from typing import NamedTuple, Self

from crawler.fetch.downloads import file_names
from crawler.records.page import Page
from crawler.text.printing import plain_text

SNIFFED = 4096  # bytes

_HTML = "text/html"
_PROLOGUE = re.compile(r"(?s)\A(?:\s|<\?.*?\?>|<!--.*?-->)*+")
_OPENS_HTML = re.compile(r"(?i)<(?:!doctype\s+html|html|head|body|meta|script|form|title)[\s>]")
_TAG = re.compile(r"(?i)</?[a-z][a-z0-9]*[\s>]")
_OPENS_JSON = re.compile(r'\s*(?:[\[{]\s*)++"')
_BINARY = re.compile(rb"\A%PDF-|[\x00-\x08\x0b\x0e-\x1a\x1c-\x1f]")  # as browsers sniff
_MAY_NAME_A_PAGE = re.compile(r".*ml|text/plain")  # the suffixes of some scripts have the second
_OF_NOTICES = re.compile(r"text/(?:html|plain|xml)|application/(?:.*json|xml|xhtml\+xml)|")
_VAGUE = ("", "text/plain", "application/octet-stream", "application/xhtml+xml")


class Kind(StrEnum):
    BINARY = "a binary file"
    PAGE = "a web page"
    JSON = "JSON"
    TEXT = "text"


class Sample(NamedTuple):
    start: bytes
    media_type: str | None  # None if it is no longer known

    @classmethod
    def of(cls, start: bytes, head: Page | None) -> Self:
        return cls(start[:SNIFFED], head.media_type if head else None)

    @property
    def opens_as_page(self) -> bool:
        return _OPENS_HTML.match(_PROLOGUE.sub("", plain_text(self.start))) is not None

    @property
    def kind(self) -> Kind:
        if self.opens_as_page:
            return Kind.PAGE
        if _BINARY.search(self.start):
            return Kind.BINARY
        if _OPENS_JSON.match(text := plain_text(self.start)):
            return Kind.JSON
        return Kind.PAGE if self.media_type in (_HTML, None) and _TAG.search(text) else Kind.TEXT


def is_notice(new: Sample, old: Sample) -> bool:
    """Whether `new`, which is text, is not of the kind of the file that it would replace."""
    if old.media_type not in (None, new.media_type) and _OF_NOTICES.fullmatch(new.media_type or ""):
        is_new_page = new.media_type == _HTML and old.media_type not in _VAGUE
        return new.kind is not old.kind or (is_new_page and new.kind is Kind.PAGE)
    # Some servers call every text HTML, so a mere tag means little there.
    is_page = new.opens_as_page or (new.kind is Kind.PAGE and old.kind is Kind.BINARY)
    return is_page and old.kind is not Kind.PAGE


def belies(page: Page, name: str) -> bool:
    """Whether it is a web page, sent as one, where this name promises another type."""
    if page.media_type != _HTML or page.header("content-disposition"):
        return False
    promised = file_names.media_type(name) or _HTML
    return (
        not _MAY_NAME_A_PAGE.fullmatch(promised) and Sample.of(page.content, page).kind is Kind.PAGE
    )
