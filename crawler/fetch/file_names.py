"""What a download is called."""

import mimetypes
import os
import re
from email.message import Message
from email.utils import collapse_rfc2231_value
from urllib.parse import unquote

from pathvalidate import sanitize_filename

from crawler.records.page import Page
from crawler.text import printable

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
    """`filename*` outranks `filename` (RFC 6266), and the type mends a suffix that says nothing."""
    head = _head(page)
    offers = head.get_params([], "content-disposition")
    starred = [value for key, value in offers if key == "filename" and isinstance(value, tuple)]
    offer = next(map(collapse_rfc2231_value, starred), "") or head.get_filename()
    stem, suffix = _split(page, given or offer)
    kind = head.get_content_type()
    if not given and (not suffix or suffix.lower() in _SCRIPTS) and kind not in _VAGUE:
        # Python's own table, which unlike the system's is the same on every machine.
        suffix = _SUFFIXES.get(kind) or mimetypes.MimeTypes().guess_extension(kind) or suffix
    return f"{stem}-{tag}{suffix}"


def literal(page: Page, tag: str, given: str | None) -> str:
    """The name in a format 1 job, whose items hold it."""
    stem, suffix = _split(page, given or _head(page).get_filename())
    return f"{stem}-{tag}{suffix}"


def _head(page: Page) -> Message:
    head = Message()
    for name in ("content-disposition", "content-type"):
        head[name] = (page.header(name) or "").encode("latin-1").decode(errors="replace")
    return head


def _split(page: Page, name: str | None) -> tuple[str, str]:
    last = printable(re.split(r"[/\\]", name or unquote(page.url.partition("?")[0]))[-1])
    stem, suffix = os.path.splitext(sanitize_filename(last, max_len=1000).lstrip(".- "))
    return stem.encode()[:_MAX_STEM].decode(errors="ignore") or "file", suffix[:16]
