"""Text decoded, and made safe to store or show."""

import re

from w3lib.encoding import html_to_unicode

from crawler.text.secrets import redact

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain_text(body: bytes) -> str:
    """A robots.txt or a text sitemap: UTF-8, unless a BOM says otherwise."""
    return html_to_unicode("text/plain; charset=utf-8", body)[1]


def printable(text: str) -> str:
    """Escape what would steer a terminal, or be refused by a database."""
    return _CONTROL.sub(lambda m: m[0].encode("unicode_escape").decode(), text)


def presentable(text: str) -> str:
    return printable(redact(text))
