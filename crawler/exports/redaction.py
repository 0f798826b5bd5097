"""Requests and responses without their credentials, for an archive that others will read."""

import json
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote_plus

from crawler.text.secrets import HIDDEN, is_harmless, is_secret, redact

Headers = list[tuple[str, str]]

_USERINFO = re.compile(r"(?<=//)[^\s/?#]*@")
_PARAMETER = re.compile(r"(?<=[?&;#])([^\s=?&;#]+)=[^\s&#>\"]+")
_FIELD = re.compile(r"(?:^|(?<=[&\n]))([^=&\n]+)=[^&\r\n]*")
_BOUNDARY = re.compile(r'(?i)^multipart/.*boundary="?([^";]+)')
_PART = re.compile(r'(?is)\A[^"]*\bname="([^"]*)".*?\r\n\r\n')


def url(text: str) -> str:
    """Also for a header, which may hold relative URLs."""
    return _PARAMETER.sub(_pair, redact(_USERINFO.sub("", text)))


def request_headers(headers: dict[str, str]) -> Headers:
    return [(name, url(value)) for name, value in headers.items() if is_harmless(name)]


def response_headers(headers: Iterable[tuple[str, str]]) -> Headers:
    return [(name, url(value)) for name, value in headers if not is_secret(name)]


def request_body(body: bytes, content_type: str) -> bytes:
    """A body with no secret field keeps its bytes, by which a replay finds its response."""
    text = body.decode("latin-1")
    if boundary := _BOUNDARY.match(content_type):
        mark = f"--{boundary[1]}"
        return mark.join(map(_part, text.split(mark))).encode("latin-1")
    try:
        value = json.loads(body)
        return body if (hidden := _json(value)) == value else json.dumps(hidden).encode()
    except ValueError:
        return _FIELD.sub(_pair, text).encode("latin-1")


def _is_secret_field(name: str) -> bool:
    """Forms nest their names, as in `user[password]`."""
    return any(map(is_secret, re.split(r"[\[\]$:]", unquote_plus(name))))


def _pair(match: re.Match[str]) -> str:
    return f"{match[1]}={HIDDEN}" if _is_secret_field(match[1]) else match[0]


def _part(part: str) -> str:
    head = _PART.match(part)
    return f"{head[0]}{HIDDEN}\r\n" if head and _is_secret_field(head[1]) else part


def _json(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: HIDDEN if _is_secret_field(name) else _json(v) for name, v in value.items()}
    return [*map(_json, value)] if isinstance(value, list) else value
