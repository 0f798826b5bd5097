"""Text that Cloudflare takes for an email address, and that its script would put back.

It comes as hex, in which the first byte is a key that differs on each request.
"""

import html
import re

_SIGNS = (b"data-cfemail", b"/cdn-cgi/l/email-protection#")
_HEX = r"((?:[0-9a-fA-F]{2})+)"
# Each begins with plain text, which a search finds quickly.
_TEXT = re.compile(rf"""data-cfemail=["']?{_HEX}[^<>]*>[^<]*</\w+>""")
_LINK = re.compile(rf"/cdn-cgi/l/email-protection#{_HEX}")
_ORIGIN = re.compile(r"""https?://[^/"'<>\s=]+\Z""")
_LONGEST_ORIGIN = 300


def are_in(content: bytes) -> bool:
    """`rfind` takes a quarter of the time of `in` for these."""
    return content.rfind(_SIGNS[0]) >= 0 or content.rfind(_SIGNS[1]) >= 0


def lifted(markup: str) -> str:
    parts = []
    start = 0
    for match in _TEXT.finditer(markup):
        if (tag := markup.rfind("<", start, match.start())) >= 0:
            parts += [markup[start:tag], _decoded(match[1])]
            start = match.end()
    before, *rest = _LINK.split("".join([*parts, markup[start:]]))
    parts = []
    for veiled, after in zip(rest[::2], rest[1::2], strict=True):
        origin = _ORIGIN.search(before, max(0, len(before) - _LONGEST_ORIGIN))
        parts += [before[: origin.start()] if origin else before, f"mailto:{_decoded(veiled)}"]
        before = after
    return "".join([*parts, before])


def _decoded(veiled: str) -> str:
    key, *rest = bytes.fromhex(veiled)
    return html.escape(html.unescape(bytes(byte ^ key for byte in rest).decode(errors="replace")))
