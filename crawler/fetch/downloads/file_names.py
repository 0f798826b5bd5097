"""What a download is called."""

import mimetypes
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from email.message import Message
from email.utils import collapse_rfc2231_value
from functools import cache, lru_cache
from urllib.parse import unquote, unquote_to_bytes

from crawler.fetch.downloads import dispositions
from crawler.records.page import Page
from crawler.text.printing import printable

_MAX_STEM = 150  # bytes
# These name the program that sent a file, and not its format.
_SCRIPTS = {".action", ".ashx", ".asp", ".aspx", ".axd", ".cfm", ".cgi", ".do", ".jsp", ".php"}
# Servers give these to whatever they do not know.
_VAGUE = {"application/octet-stream", "text/html", "text/plain"}
_OFFICE = "application/vnd.openxmlformats-officedocument"
_SUFFIXES = {
    f"{_OFFICE}.presentationml.presentation": ".pptx",
    f"{_OFFICE}.spreadsheetml.sheet": ".xlsx",
    f"{_OFFICE}.wordprocessingml.document": ".docx",
    "application/xml": ".xml",
    "image/webp": ".webp",
}


def best(page: Page, tag: str, given: str | None) -> str:
    stem, suffix = _split(given or offered(page))
    return f"{stem}-{tag}{suffix if given else _mended(suffix, page)}"


def offered(page: Page) -> str:
    """The server's name for it, or else the URL's. It is not yet safe as a path."""
    named = dispositions.file_name(page.header("content-disposition") or "")
    return named or dispositions.guess_text(unquote_to_bytes(page.url.partition("?")[0]))


def earlier(page: Page, tag: str, given: str | None) -> Iterator[str]:
    """Its names in jobs of formats 1 and 2, whose items hold them."""
    head = _head(page)
    in_url = unquote(page.url.partition("?")[0])
    with suppress(TypeError, ValueError):  # no file was saved under a header that raises these
        plain = given or head.get_filename() or in_url
        stem, suffix = _split(plain)
        yield f"{stem}-{tag}{suffix}"
        offers = head.get_params([], "content-disposition")
        starred = [value for key, value in offers if key == "filename" and isinstance(value, tuple)]
        if not given:
            stem, suffix = _split(next(map(collapse_rfc2231_value, starred), "") or plain)
            yield f"{stem}-{tag}{_mended(suffix, page)}"


def _mended(suffix: str, page: Page) -> str:
    """The type stands in for a suffix that says nothing."""
    if suffix and suffix.lower() not in _SCRIPTS:
        return suffix
    if (kind := _head(page).get_content_type()) in _VAGUE:
        return suffix
    return _SUFFIXES.get(kind) or _known_types().guess_extension(kind) or suffix


def media_type(name: str) -> str | None:
    """That which its suffix stands for."""
    suffix = os.path.splitext(name)[1].lower()
    ours = (kind for kind, known in _SUFFIXES.items() if known == suffix)
    return next(ours, None) or _known_types().types_map[True].get(suffix)


@cache
def _known_types() -> mimetypes.MimeTypes:
    """Python's own table, which unlike the system's is the same on every machine."""
    return mimetypes.MimeTypes()


def _head(page: Page) -> Message:
    head = Message()
    for name in ("content-disposition", "content-type"):
        head[name] = (page.header(name) or "").encode("latin-1").decode(errors="replace")
    return head


def _split(name: str) -> tuple[str, str]:
    last = printable(re.split(r"[/\\]", name)[-1])
    stem, suffix = os.path.splitext(_sanitizer()(last).lstrip(".- "))
    return stem.encode()[:_MAX_STEM].decode(errors="ignore") or "file", suffix[:16]


@cache
def _sanitizer() -> Callable[[str], str]:
    """It is slow to import, to make and to call, and each name is asked for several times."""
    from pathvalidate import FileNameSanitizer

    sanitizer = FileNameSanitizer(max_len=1000)
    return lru_cache(maxsize=64)(lambda name: str(sanitizer.sanitize(name)))
