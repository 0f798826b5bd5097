"""Making and picking nodes of the tree that becomes Markdown."""

from collections.abc import Iterable

from turbohtml import Element, Node, Text

VERBATIM = "crawler-verbatim"


def verbatim(markdown: str) -> Element:
    """An element whose text goes into the Markdown as it is, with nothing escaped."""
    return Element(VERBATIM, None, [Text(markdown)])


def elements(nodes: Iterable[Node]) -> list[Element]:
    return [node for node in nodes if isinstance(node, Element)]
