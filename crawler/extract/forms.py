"""Form submission as the HTML standard describes it."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote_plus

from selectolax.lexbor import LexborHTMLParser, LexborNode
from w3lib.encoding import resolve_encoding

_MULTIPART = "multipart/form-data"
_NEWLINE = re.compile(r"\r\n|\r|\n")


class Form:
    def __init__(self, page: LexborHTMLParser, css: str, click: str | None) -> None:
        found = page.css_first(css)
        form = found and (found if found.tag == "form" else _ancestor(found, "form"))
        if form is None:
            raise ValueError(f"no form on the page matches {css!r}")
        self._form = form
        controls = page.css("input, button, select, textarea")
        self._controls = [node for node in controls if self._owns(node) and _is_enabled(node)]
        buttons = [node for node in self._controls if _kind(node) in ("submit", "image")]
        if click is not None:
            chosen = {node.mem_id for node in page.css(click)}
            if not (buttons := [node for node in buttons if node.mem_id in chosen]):
                raise ValueError(f"no submit button of the form matches {click!r}")
        self._button = buttons[0] if buttons else None
        self.action = self._option("action")

    def _owns(self, control: LexborNode) -> bool:
        if "form" in control.attrs:
            return control.attrs.sget("form") == self._form.id
        owner = _ancestor(control, "form") or self._fostered_in(control)
        return owner is not None and owner.mem_id == self._form.mem_id

    def _fostered_in(self, control: LexborNode) -> LexborNode | None:
        """The parser leaves a form written inside a table empty, yet it owns the table's fields."""
        table = _ancestor(self._form, "table") if self._form.first_child is None else None
        if table and any(node.mem_id == control.mem_id for node in table.traverse()):
            return self._form
        return None

    def _option(self, name: str) -> str:
        if self._button and f"form{name}" in self._button.attrs:
            return self._button.attrs.sget(f"form{name}")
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
            for name, value in self._filled(fields)
        ]
        query = "&".join(f"{quote_plus(n, '*')}={quote_plus(v, '*')}" for n, v in pairs)
        if self._option("method").lower() != "post":
            return f"{action.partition('?')[0]}?{query}", "GET", b"", {}
        kind = self._option("enctype").lower()
        if kind == _MULTIPART:
            files = {n.attrs.sget("name") for n in self._controls if _kind(n) == "file"}
            body, kind = _multipart(pairs, {_to_bytes(name, encoding) for name in files})
        elif kind == "text/plain":
            body = b"".join(b"%s=%s\r\n" % pair for pair in pairs)
        else:
            body, kind = query.encode(), "application/x-www-form-urlencoded"
        return action, "POST", body, {"Content-Type": kind}

    def _filled(self, fields: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
        remaining = dict(fields)
        for control in self._controls:
            name = control.attrs.sget("name")
            if name not in fields:
                yield from self._defaults(control, name)
            elif name in remaining:
                yield from _pairs(name, remaining.pop(name))
        for name, value in remaining.items():
            yield from _pairs(name, value)

    def _defaults(self, control: LexborNode, name: str) -> Iterator[tuple[str, str]]:
        kind, attrs = _kind(control), control.attrs
        clicked = self._button is not None and control.mem_id == self._button.mem_id
        if kind == "image" and clicked:
            yield from ((f"{name}.{axis}" if name else axis, "0") for axis in "xy")
        elif not name or kind in ("image", "button", "reset") or (kind == "submit" and not clicked):
            return
        elif kind in ("checkbox", "radio"):
            if "checked" in attrs:
                yield name, attrs.sget("value") if "value" in attrs else "on"
        elif kind == "select":
            yield from ((name, value) for value in _selected(control))
        else:
            yield name, control.text() if kind == "textarea" else attrs.sget("value")


def _kind(control: LexborNode) -> str:
    if control.tag in ("input", "button"):
        return control.attrs.sget("type").lower() or ("submit" if control.tag == "button" else "")
    return control.tag or ""


def _ancestor(node: LexborNode, tag: str) -> LexborNode | None:
    parent = node.parent
    while parent is not None and parent.tag != tag:
        parent = parent.parent
    return parent


def _is_enabled(node: LexborNode) -> bool:
    group = _ancestor(node, "optgroup" if node.tag == "option" else "fieldset")
    return "disabled" not in node.attrs and (group is None or _is_enabled(group))


def _selected(select: LexborNode) -> list[str]:
    options = select.css("option")
    chosen = [option for option in options if "selected" in option.attrs]
    if "multiple" not in select.attrs:
        chosen = chosen[-1:] or [*filter(_is_enabled, options)][:1]
    return [
        option.attrs.sget("value") if "value" in option.attrs else " ".join(option.text().split())
        for option in filter(_is_enabled, chosen)
    ]


def _pairs(name: str, value: Any) -> list[tuple[str, str]]:
    values = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return [(name, str(one)) for one in values]


def _to_bytes(text: str, encoding: str) -> bytes:
    return _NEWLINE.sub("\r\n", text).encode(encoding, "xmlcharrefreplace")


def _multipart(pairs: list[tuple[bytes, bytes]], files: set[bytes]) -> tuple[bytes, str]:
    # A random boundary would give the same form a new identity each time.
    boundary = hashlib.sha256(repr(pairs).encode()).hexdigest()[:40]
    body = b""
    for name, value in pairs:
        quoted = name.replace(b'"', b"%22").replace(b"\r\n", b"%0D%0A")
        body += b'--%s\r\nContent-Disposition: form-data; name="%s"' % (boundary.encode(), quoted)
        if name in files:
            body += b'; filename=""\r\nContent-Type: application/octet-stream'
        body += b"\r\n\r\n%s\r\n" % value
    return body + f"--{boundary}--\r\n".encode(), f"{_MULTIPART}; boundary={boundary}"
