"""Text that Cloudflare takes for an email address, and that its script would put back.

It comes as hex, in which the first byte is a key that differs on each request.
"""

import html
import re

_SIGNS = (b"data-cfemail", b"/cdn-cgi/l/email-protection#")
_HEX = r"((?:[0-9a-fA-F]{2})+)"
_TEXT = re.compile(rf"""<\w+\s[^<>]*?data-cfemail=["']?{_HEX}[^<>]*>[^<]*</\w+>""")
_LINK = re.compile(rf"""(?<=["'=])(?:https?://[^/"'<>\s=]+)?/cdn-cgi/l/email-protection#{_HEX}""")


def are_in(content: bytes) -> bool:
    return _SIGNS[0] in content or _SIGNS[1] in content


def lifted(markup: str) -> str:
    markup = _TEXT.sub(lambda match: _decoded(match[1]), markup)
    return _LINK.sub(lambda match: f"mailto:{_decoded(match[1])}", markup)


def _decoded(veiled: str) -> str:
    key, *rest = bytes.fromhex(veiled)
    return html.escape(html.unescape(bytes(byte ^ key for byte in rest).decode(errors="replace")))
