"""Form submission as Chromium does it."""

import hashlib
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from typing import Any
from urllib.parse import quote_plus

from selectolax.lexbor import LexborHTMLParser, LexborNode
from w3lib.encoding import resolve_encoding

from crawler.extract import charsets, links, values
from crawler.extract.controls import Control, controls

_MULTIPART = "multipart/form-data"
_NEWLINE = re.compile(r"\r\n|\r|\n")
_NO_DIRNAME = {"checkbox", "radio", "file", "number", "range", "color"} | values.MOMENTS.keys()


def _choose(
    page: LexborHTMLParser, css: str, click: str | None, wanted: set[str]
) -> tuple[LexborNode, list[Control]]:
    """The first matching form that has the most of the wanted fields, and its controls."""
    forms = {form.mem_id: form for form in map(_enclosing, page.css(css)) if form is not None}
    if not forms:
        raise ValueError(f"no form on the page matches {css!r}")
    first, *others = forms.values()
    owned = controls(page, first)
    best = first
    most = len(wanted.intersection(control.name for control in owned))
    for form in others if most < len(wanted) else ():
        # `controls` reads the whole page, which is too much to do for each of its forms.
        found = len(wanted.intersection(node.attrs.sget("name") for node in form.css("[name]")))
        if found > most and (click is None or form.css_first(click) is not None):
            best = form
            most = found
    return best, owned if best is first else controls(page, best)


def _enclosing(node: LexborNode | None) -> LexborNode | None:
    while node is not None and node.tag != "form":
        node = node.parent
    return node


class Form:
    def __init__(
        self, page: LexborHTMLParser, css: str, click: str | None, fields: Collection[str]
    ) -> None:
        self._form, owned = _choose(page, css, click, set(fields))
        self.names = {control.name for control in owned}
        # Checking a radio button unchecks those written before it, even if it is disabled.
        self._radios = {
            control.name: control
            for control in sorted(owned, key=lambda control: control.offset)
            if control.kind == "radio" and "checked" in control.node.attrs
        }
        self._controls = [control for control in owned if not control.disabled]
        self._directions: dict[int, str] = {}
        buttons = [control for control in self._controls if control.kind in ("submit", "image")]
        if click is not None:
            chosen = {node.mem_id for node in page.css(click)}
            if not (buttons := [button for button in buttons if button.node.mem_id in chosen]):
                raise ValueError(f"no submit button of the form matches {click!r}")
        self._button = buttons[0] if buttons else None
        if self._option("method").lower() == "dialog":
            raise ValueError(f"the form {css!r} has the method 'dialog', which sends no request")
        self.action = self._option("action")
        self.referrer_policy = links.own_policy(self._form)

    @property
    def label(self) -> str:
        """What its button says."""
        button = self._button
        return (button.node.text() or button.node.attrs.sget("value")) if button else ""

    def _option(self, name: str) -> str:
        if self._button and f"form{name}" in self._button.node.attrs:
            return self._button.node.attrs.sget(f"form{name}")
        return self._form.attrs.sget(name)

    def encode(
        self, action: str, fields: Mapping[str, Any], encoding: str
    ) -> tuple[str, str, bytes, dict[str, str]]:
        """The URL, method, body and headers."""
        accepted = self._form.attrs.sget("accept-charset").replace(",", " ").split()
        encoding = next(filter(None, map(resolve_encoding, accepted)), encoding)
        encoding = "utf-8" if encoding.startswith(("utf", "replacement")) else encoding
        pairs = [
            (_to_bytes(name, encoding), _to_bytes(value, encoding))
            for name, value in self._filled(fields, charsets.name(encoding))
        ]
        query = "&".join(f"{_quote(name)}={_quote(value)}" for name, value in pairs)
        if self._option("method").lower() != "post":
            return f"{action.partition('?')[0]}?{query}", "GET", b"", {}
        kind = self._option("enctype").lower()
        if kind == _MULTIPART:
            files = {control.name for control in self._controls if control.kind == "file"}
            body, kind = _multipart(pairs, {_to_bytes(name, encoding) for name in files})
        elif kind == "text/plain":
            body = b"".join(b"%s=%s\r\n" % pair for pair in pairs)
        else:
            body = query.encode()
            kind = "application/x-www-form-urlencoded"
        return action, "POST", body, {"Content-Type": kind}

    def _filled(self, fields: Mapping[str, Any], charset: str) -> Iterator[tuple[str, str]]:
        remaining = dict(fields)
        for control in self._controls:
            if control.kind == "image" and control.name in fields:
                continue
            for name, value in self._entries(control, charset):
                if name in remaining:
                    yield from _pairs(name, remaining.pop(name))
                elif value is not None and name not in fields:
                    yield name, value
        for name, given in remaining.items():
            yield from _pairs(name, given)

    def _entries(self, control: Control, charset: str) -> Iterator[tuple[str, str | None]]:
        """What a control sends. The first entry has no value: it keeps a filled field's place."""
        node = control.node
        kind = control.kind
        name = control.name
        yield name, None
        if kind in ("button", "reset", "submit", "image") and control is not self._button:
            return
        if kind == "image":
            yield from ((f"{name}.{axis}" if name else axis, "0") for axis in "xy")
        elif not name:
            return
        elif kind == "select":
            yield from ((name, value) for value in values.selected(node))
        elif kind in ("checkbox", "radio"):
            if self._radios.get(name) is control if kind == "radio" else "checked" in node.attrs:
                yield name, values.value(node, kind)
        else:
            is_charset = kind == "hidden" and name.lower() == "_charset_"
            entries = [(name, charset if is_charset else values.value(node, kind))]
            if "dirname" in node.attrs and kind not in _NO_DIRNAME and node.tag != "button":
                entry = node.attrs.sget("dirname"), self._direction(control)
                entries.insert(0 if kind == "submit" else 1, entry)
            yield from entries

    def _direction(self, control: Control) -> str:
        if (node := control.directed) is None:
            return "ltr"
        if (declared := node.attrs.sget("dir")).lower() != "auto":
            return declared
        if node.mem_id not in self._directions:
            is_own = node.mem_id == control.node.mem_id
            text = values.value(node, control.kind) if is_own else values.own_text(node)
            strong = (c for c in map(unicodedata.bidirectional, text) if c in ("L", "R", "AL"))
            self._directions[node.mem_id] = "ltr" if next(strong, "L") == "L" else "rtl"
        return self._directions[node.mem_id]


def _quote(text: bytes) -> str:
    return quote_plus(text, "*").replace("~", "%7E")


def _pairs(name: str, value: Any) -> list[tuple[str, str]]:
    if value is None:
        return []
    given = value if isinstance(value, list | tuple) else [value]
    return [(name, str(one)) for one in given]


def _to_bytes(text: str, encoding: str) -> bytes:
    return charsets.encode(_NEWLINE.sub("\r\n", text), encoding)


def _multipart(pairs: list[tuple[bytes, bytes]], files: set[bytes]) -> tuple[bytes, str]:
    # A random boundary would give the same form a new identity each time.
    boundary = hashlib.sha256(repr(pairs).encode()).hexdigest()[:40]
    body = bytearray()
    for name, value in pairs:
        quoted = name.replace(b'"', b"%22").replace(b"\r\n", b"%0D%0A")
        body += b'--%s\r\nContent-Disposition: form-data; name="%s"' % (boundary.encode(), quoted)
        if name in files:
            body += b'; filename=""\r\nContent-Type: application/octet-stream'
        body += b"\r\n\r\n%s\r\n" % value
    return bytes(body) + f"--{boundary}--\r\n".encode(), f"{_MULTIPART}; boundary={boundary}"
