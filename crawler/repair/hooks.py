"""The ways to name one element in a selector, each with a cost: how likely it is to break."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from selectolax.lexbor import LexborNode

_SEMANTIC = 0.5
_READABLE = 1.5
_NUMBERED = 3.5  # such as col-6, or the id of one product
_HASHED = 5.0
_TAG = 3.0
_POSITION = 6.0
_MOST_NAMES = 12  # of an element's classes, or of its attributes

_NAME = re.compile(r"[A-Za-z_][\w-]{0,59}", re.ASCII)  # needs no escaping
_QUOTABLE = re.compile(r"[\w:./#() -]{1,40}")
_GENERATED = re.compile(
    r"^(?:css|sc|jsx|svelte|emotion)-|\d[a-zA-Z]+\d|[a-zA-Z]\d+[a-zA-Z]|\d{4}|^_"
    r"|[A-Z]{2}[a-z]+[A-Z]|[a-z][A-Z][a-z]?[A-Z]|[b-df-hj-np-tv-xz]{6}"
)
_MODULE = re.compile(r"([A-Za-z][A-Za-z_-]{4,}__)(?=.*[\dA-Z])[\w-]{5,6}")  # Price_now__x8f3a
_LOOKS = re.compile(r"(?:text|font|flex|grid|col|row|items|justify|bg|is|has|[mp][trblxy]?)(?:-|$)")
_MEANINGFUL = frozenset(("itemprop", "property", "name", "rel", "itemtype", "role"))
_TELLING_TAGS = frozenset(("h1", "title", "time", "main", "article", "address", "ins"))
_LABELS = frozenset(("th", "td", "dt", "label", "b", "strong", "span"))
_STRUCK_TAGS = frozenset(("del", "s", "strike"))
_FORMER = re.compile(
    r"(?i)(?<![a-z])(?:old|was|former|previous|compare|strike|rrp|msrp|original[-_ ]?price)"
)


class Hook(NamedTuple):
    cost: float
    css: str


def of(node: LexborNode, field: str) -> list[Hook]:
    """Cheapest first. A name that says what the field's says is the likeliest to mean it."""
    words = [word for word in re.split(r"[\W_]+", field.lower()) if len(word) > 2]
    return sorted(
        Hook(hook.cost - 0.5 * any(word in hook.css.lower() for word in words), hook.css)
        for hook in _hooks(node)
    )


def _hooks(node: LexborNode) -> Iterator[Hook]:
    tag = tag_of(node)
    yield Hook(_READABLE if tag in _TELLING_TAGS else _TAG, tag)
    for hook in classes(node):
        yield hook
        yield Hook(hook.cost + 0.3, tag + hook.css)
    for name, value in [*node.attributes.items()][:_MOST_NAMES]:
        value = value or ""
        if name == "id" and _NAME.fullmatch(value):
            yield Hook(_cost(value) - 0.3, f"#{value}")
        elif name in _MEANINGFUL and _QUOTABLE.fullmatch(value):
            prefix = tag if tag in ("meta", "link", "input", "a") else ""
            cost = _cost(value) - (_READABLE - _SEMANTIC if name in ("itemprop", "property") else 0)
            yield Hook(cost, f'{prefix}[{name}="{value}"]')
        elif name.startswith("data-") and _NAME.fullmatch(name):
            yield Hook(_cost(name) + 0.2, f"[{name}]")
            if _NAME.fullmatch(value):
                yield Hook(max(_cost(name), _cost(value)) - 0.2, f'[{name}="{value}"]')
    if label := _label(node):
        yield Hook(_READABLE + 0.5, f"{label} + {tag}")


def classes(node: LexborNode) -> Iterator[Hook]:
    for name in (node.attributes.get("class") or "").split()[:_MOST_NAMES]:
        if module := _MODULE.fullmatch(name):
            yield Hook(_READABLE + 0.5, f'[class*="{module[1]}"]')
        elif _NAME.fullmatch(name):
            yield Hook(_cost(name), f".{name}")


def tag_of(node: LexborNode) -> str:
    tag = node.tag or ""
    return tag.replace(":", r"\:") if _NAME.fullmatch(tag.replace(":", "_")) else "*"


def position(node: LexborNode) -> Hook:
    place = 1
    sibling = node.prev
    while sibling is not None:
        place += sibling.tag == node.tag
        sibling = sibling.prev
    return Hook(_POSITION, f"{tag_of(node)}:nth-of-type({place})")


def is_former(node: LexborNode) -> bool:
    """Whether it is marked as what a value used to be, like a price that is struck out."""
    names = node.attributes.get("class") or ""
    style = node.attributes.get("style") or ""
    return (
        node.tag in _STRUCK_TAGS or "line-through" in names + style or bool(_FORMER.search(names))
    )


def says_former(label: str) -> bool:
    return bool(_FORMER.search(label))


def _cost(name: str) -> float:
    if _GENERATED.search(name):
        return _HASHED
    return _NUMBERED if _LOOKS.match(name) or re.search(r"\d", name) else _READABLE


def _label(node: LexborNode) -> str | None:
    """The heading before a cell, which outlasts a change in the order of the rows."""
    before = node.prev
    while before is not None and not before.is_element_node:
        before = before.prev
    if before is None or before.tag not in _LABELS:
        return None
    text = before.text(deep=False).strip()
    is_label = before.tag in ("th", "td", "dt") or text.endswith(":")
    if is_label and _QUOTABLE.fullmatch(text) and not re.search(r"\d{3}", text):
        return f'{before.tag}:lexbor-contains("{text}")'
    return None
