"""A spider's source. Whatever comes from a page goes into a string or a comment, as text."""

import re
from collections.abc import Iterator, Sequence

from crawler.draft.fields import Field, Reading

_WIDTH = 88  # ruff's default
_FIELD_INDENT = " " * 12


def plain(name: str, url: str, *, render: bool) -> str:
    option = "render=True" if render else ""
    lines = [
        *_head(name, url, render=render),
        "",
        "    def parse(self, response):",
        "        # Try selectors with: crawl shell URL",
        '        yield {"url": response.stable_url, "title": response.get("title")}',
        f"        yield from response.follow_all({option})",
    ]
    return "\n".join(lines) + "\n"


def drafted(
    name: str, url: str, selector: str, fields: Sequence[Field], key: str | None, *, render: bool
) -> str:
    has_price = any(field.reading and field.reading.is_price for field in fields)
    options = ["render=True"] if render else []
    arguments = ", ".join([quote(selector), "self.record", *options])
    lines = [
        *_head(name, url, render=render, key=key, has_price=has_price),
        "",
        "    def parse(self, response):",
        *_wrapped(" " * 8, "yield from response.follow_all(", arguments, ")"),
        f"        yield from response.follow_next({''.join(options)})",
        "",
        "    def record(self, response):",
        "        yield {",
        f'{_FIELD_INDENT}"url": response.stable_url,',
        *(line for field in fields for line in _field(field)),
        "        }",
    ]
    return "\n".join(lines) + "\n"


def _head(
    name: str, url: str, *, render: bool, key: str | None = None, has_price: bool = False
) -> Iterator[str]:
    names = ["Request"] * render + ["Spider"] + ["price"] * has_price
    yield f"from crawler import {', '.join(names)}\n\n"
    yield f"class {re.sub('[-_]', '', name.title())}Spider(Spider):"
    yield f"    name = {quote(name)}"
    if not render:
        yield from _wrapped(" " * 4, "start_urls = (", f"{quote(url)},", ")")
    if key:
        yield f"    item_key = {quote(key)}"
    if render:
        yield "\n    def start(self):"
        yield from _wrapped(" " * 8, "yield Request(", f"{quote(url)}, render=True", ")")


def _wrapped(indent: str, opening: str, inside: str, closing: str) -> list[str]:
    if len(line := indent + opening + inside + closing) <= _WIDTH:
        return [line]
    return [indent + opening, f"{indent}    {inside}", indent + closing]


def _field(field: Field) -> Iterator[str]:
    call = _call(field.reading) if field.reading else "None"
    line = f"{_FIELD_INDENT}{quote(field.name)}: {call},"
    example = next((value for value in field.values if value is not None), None)
    remark = field.doubt or _as_comment(example)
    # In bytes, since a character that takes several may also be wide.
    if len(f"{line}  # {remark}".encode()) <= _WIDTH:
        yield f"{line}  # {remark}"
    else:
        yield f"{_FIELD_INDENT}# {remark}"
        yield line


def _call(reading: Reading) -> str:
    call = reading.selector.call(quote)
    if reading.takes_element:
        return f"price(response.css_first({quote(reading.rule.name)}))"
    if reading.is_price:
        return f"price({call})"
    if not reading.is_trimmed:
        return call
    call = f'({call} or "")'
    call += ".strip()" if reading.is_own_text else ""
    call += f".removeprefix({quote(reading.prefix)})" if reading.prefix else ""
    call += f".removesuffix({quote(reading.suffix)})" if reading.suffix else ""
    return f"{call} or None"


def _as_comment(value: object) -> str:
    """In quotes, so that no tool takes it for a directive such as `noqa`."""
    text = str(value)
    return (
        quote(text[:40] + "..." * (len(text) > 40))
        if isinstance(value, str)
        else ascii(text)[1:-1][:40]
    )


def quote(text: str) -> str:
    """As ruff writes a string."""
    mark = "'" if text.count('"') > text.count("'") else '"'
    written = (f"\\{c}" if c == mark else c if c in "'\"" else repr(c)[1:-1] for c in text)
    return mark + "".join(written) + mark
