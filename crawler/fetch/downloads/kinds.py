"""Telling a file from the notice that a site sends in its place, with a status of 200."""

import re
from typing import NamedTuple, Self

from crawler.fetch.downloads import file_names
from crawler.records.page import Page
from crawler.text.printing import plain_text

SNIFFED = 4096  # bytes

_HTML = "text/html"
_PROLOGUE = re.compile(r"(?s)\A(?:\s|<\?.*?\?>|<!--.*?-->)*+")
_OPENS_HTML = re.compile(r"(?i)<(?:!doctype\s+html|html|head|body|meta|script|form|title)[\s>]")
_BINARY = re.compile(rb"\A%PDF-|[\x00-\x08\x0b\x0e-\x1a\x1c-\x1f]")  # as browsers sniff
_MAY_NAME_A_PAGE = re.compile(r".*ml|text/plain")  # the suffixes of some scripts have the second


class Sample(NamedTuple):
    start: bytes
    media_type: str | None  # None if it is no longer known

    @classmethod
    def of(cls, start: bytes, head: Page | None) -> Self:
        return cls(start[:SNIFFED], head.media_type if head else None)

    @property
    def is_binary(self) -> bool:
        return _BINARY.search(self.start) is not None

    @property
    def is_html(self) -> bool:
        """By its bytes alone."""
        return _OPENS_HTML.match(_PROLOGUE.sub("", plain_text(self.start))) is not None

    @property
    def is_web_page(self) -> bool:
        opens_with_tag = not self.is_binary and plain_text(self.start).lstrip().startswith("<")
        return self.is_html or (opens_with_tag and self.media_type in (_HTML, None))


def objection(page: Page, name: str, old: Sample | None) -> str | None:
    """Why not to save it under this name. `old` is the file that it would replace."""
    new = Sample.of(page.content, page)
    if old is None:
        promised = file_names.media_type(name) or _HTML
        is_sent_as_page = new.media_type == _HTML and not page.header("content-disposition")
        if is_sent_as_page and new.is_web_page and not _MAY_NAME_A_PAGE.fullmatch(promised):
            return f"a web page came in place of {promised}; to save it, give a name with .html"
        return None
    has_other_type = old.media_type not in (None, new.media_type)
    # Some servers call every text HTML, so a mere tag means little there.
    is_page = new.is_html or (new.is_web_page and (has_other_type or old.is_binary))
    if is_page and not old.is_web_page:
        return "a web page came in place of the file; to accept it, delete the old one"
    if has_other_type and old.is_binary and not new.is_binary:
        return f"text came in place of {old.media_type}; to accept it, delete the old file"
    return None
