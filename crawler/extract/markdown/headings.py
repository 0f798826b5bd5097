"""Carrying each heading's words and anchor through the conversion, which loses both."""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from turbohtml import Element, Node, Text

HEADINGS = "h1, h2, h3, h4, h5, h6"

MARK = re.compile("\ufdd0([0-9]{1,9})\ufdd0 ?")  # no real text has this character


class Heading(NamedTuple):
    text: str
    anchor: str | None


def anchors_of(root: Element) -> dict[Element, str | None]:
    """While the headings still have their permalinks."""
    return {one: next(filter(None, _names(one)), None) for one in root.select(HEADINGS)}


def mark(root: Element, anchors: dict[Element, str | None], found: list[Heading]) -> None:
    """Add each heading to `found`, and begin it with a `MARK` that has its place there."""
    for heading in root.select(HEADINGS):
        found.append(Heading(" ".join(heading.text.split()), anchors.get(heading)))
        heading.insert(0, Text(f"\ufdd0{len(found) - 1}\ufdd0 "))


def _names(heading: Element) -> Iterator[str | None]:
    """Of the places that have no text between them and the heading, nearest first."""
    yield heading.attr("id")
    yield from (
        (link.attr("href") or "")[1:] for link in heading.select("a[href^='#']") if _is_sign(link)
    )
    yield from map(_name, heading.select("[id], a[name]"))
    start: Node = heading
    while isinstance(parent := start.parent, Element):
        empty = [*takewhile(lambda node: not node.text.strip(), start.previous_siblings)]
        if (empty[-1] if empty else start).previous_sibling is not None:
            yield from map(_name, empty)
            return
        yield parent.attr("id")
        yield from map(_name, empty)
        start = parent


def _is_sign(link: Element) -> bool:
    """A permalink, and not a footnote or the way back to the contents."""
    return not any(character.isalnum() for character in link.text)


def _name(node: Node) -> str | None:
    return node.attr("id") or node.attr("name") if isinstance(node, Element) else None
