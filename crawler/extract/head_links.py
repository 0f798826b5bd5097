"""The `Link` and `Refresh` headers, as the elements that say the same in HTML."""

import re
from collections.abc import Iterator
from html import escape

from crawler.extract.links import Base

_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_LINK = re.compile(rf'<([^<>]*)>((?:[^,"<]|{_QUOTED})*+)')  # RFC 8288
_PARAMETER = re.compile(rf";\s*([\w-]+)\s*=\s*({_QUOTED}|[^;]*)")


def markup(headers: list[tuple[str, str]], base: Base) -> str:
    """`base` is the response's own URL, which a `<base>` does not change for `Link`."""
    elements: list[str] = []
    for name, value in headers:
        if name == "refresh":
            elements.append(f'<meta http-equiv=refresh content="{escape(_text(value))}">')
        elif name == "link":
            elements += _links(_text(value), base)
    return "".join(elements)


def _links(header: str, base: Base) -> Iterator[str]:
    for href, parameters in _LINK.findall(header):
        attributes = {"href": base.link(href).url}
        for name, value in _PARAMETER.findall(parameters):
            attributes.setdefault(name.lower(), value.strip().strip('"'))
        if "anchor" not in attributes:  # or it is another resource's link
            written = (f'{name}="{escape(value)}"' for name, value in attributes.items())
            yield f"<link {' '.join(written)}>"


def _text(value: str) -> str:
    return value.encode("latin-1").decode(errors="replace")
