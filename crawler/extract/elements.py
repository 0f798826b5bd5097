"""Selecting, which is the same on a response and on an element."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar, overload

from selectolax.lexbor import LexborNode

from crawler.errors import UsageError
from crawler.extract import css as selectors
from crawler.extract import tables
from crawler.extract.document import Document
from crawler.extract.labels import Labels
from crawler.extract.text import text_of
from crawler.memory.cache import lazy

if TYPE_CHECKING:
    import parsel

    from crawler.extract.markdown.headings import Heading

T = TypeVar("T")

_FROM_THE_ROOT = re.compile(r"""("[^"]*"|'[^']*')|((?:^|\|)[\s(]*)//""")


class Searchable:
    """Every search is among its descendants."""

    _document: Document
    _node: LexborNode | None = None

    def _matches(self, css: str, *, first: bool = False) -> list[LexborNode]:
        return selectors.matches(self._node or self._document.tree, css, first=first)

    def select(self, css: str) -> list["Element"]:
        return [Element(self._document, node) for node in self._matches(css)]

    @overload
    def get(self, query: str = ..., *, attr: str | None = None) -> str | None: ...

    @overload
    def get(self, query: str, default: T, *, attr: str | None = None) -> str | T: ...

    def get(self, query: str = ":scope", default: Any = None, *, attr: str | None = None) -> Any:
        """The text, or the attribute `attr`, of the first match; `default` if there is none."""
        scope = self._node or self._document.tree
        if selectors.wants_values(query):
            found = selectors.first_value(scope, query)
        else:
            found = next(iter(selectors.matches(scope, query, first=True)), None)
        if found is None:
            return default
        if (value := self._read(found, attr)) is not None:
            return value
        return next(self._values(query, attr), default)  # a later match may have the attribute

    def get_all(self, query: str, *, attr: str | None = None) -> list[str]:
        return [*self._values(query, attr)]

    def _values(
        self, query: str, attr: str | None, scope: selectors.Scope | None = None
    ) -> Iterator[str]:
        find = selectors.values if selectors.wants_values(query) else selectors.matches
        for found in find(scope or self._node or self._document.tree, query):
            if (value := self._read(found, attr)) is not None:
                yield value

    def _read(self, found: str | LexborNode, attr: str | None) -> str | None:
        if isinstance(found, str):
            return found
        if attr is None:
            return text_of(found, is_xml=self._document.kind == "xml")
        return found.attrs.sget(attr) if attr in found.attrs else None

    def labelled(self, label: str) -> str | None:
        """The value beside that label, in any letter case, as in a table or after "ISBN:"."""
        return self._labels.value(label)

    @lazy
    def _labels(self) -> Labels:
        root = self._node or self._document.tree.root
        assert root
        return Labels(root)

    def table(self, css: str = "table") -> list[dict[str, str]]:
        """The rows of the first table that matches, or is within a match, by the header's texts."""
        is_own = css == "table" and self._node and self._node.tag == "table"
        found = (node.css_first("table") for node in self._matches(":scope" if is_own else css))
        return tables.records(table) if (table := next(filter(None, found), None)) else []

    def xpath(self, query: str, **variables: Any) -> "parsel.SelectorList[parsel.Selector]":
        """parsel's selectors, as in Scrapy: call `.get()` or `.getall()` on the result."""
        local = _within_element(query) if self._node else query
        try:
            return self._document.selector(self._node).xpath(local, **variables)
        except ValueError as error:
            reason = str(error).removeprefix("XPath error: ").removesuffix(f" in {local}")
            raise UsageError(f"{query!r} is not a valid XPath: {reason}") from None

    def markdown(self, css: str | None = None, *, without: str | None = None) -> str:
        """The matches of `css`; or else the element, or the main content of the page.

        The elements that match `without` are left out.
        """
        return self._markdown(css, without, None)

    def _markdown(
        self, css: str | None, without: str | None, marked: "list[Heading] | None"
    ) -> str:
        from crawler.extract.markdown import conversion

        document = self._document
        base = self._document.base
        is_whole = css is None and not self._node
        if is_whole and document.kind == "pdf":
            from crawler.extract import pdf

            return pdf.text_of(document.content)
        if is_whole and document.kind in ("text", "json"):
            return document.text
        if not self._node:
            document = document.settled or document
        if is_whole and not without and document.kind == "html":
            return conversion.of_page(document.markup, base, marked)
        tree = document.tree
        unwanted = {node.mem_id for node in selectors.matches(tree, without)} if without else set()
        nodes = selectors.matches(self._node or tree, ":scope" if css is None else css)
        parts = [self._markup(_pruned(node, unwanted)) for node in _outermost(nodes)]
        if is_whole:
            return conversion.of_page("".join(parts), base, marked)
        return conversion.of_fragments([*filter(None, parts)], base, marked)

    def _markup(self, node: LexborNode | None) -> str:
        if node is None or self._document.kind != "xml":
            return (node and node.html) or ""
        # A feed's text is HTML.
        texts = (one.text_content for one in node.traverse(include_text=True) if one.is_text_node)
        return "".join(f"<div>{text}</div>" for text in texts)


class Element(Searchable):
    """One match of `select`."""

    _node: LexborNode

    def __init__(self, document: Document, node: LexborNode) -> None:
        self._document = document
        self._node = node

    def __repr__(self) -> str:
        return f"<Element {self.tag} {self.text:.40}>"

    @property
    def tag(self) -> str:
        return self._node.tag or ""

    @property
    def text(self) -> str:
        return text_of(self._node, is_xml=self._document.kind == "xml")

    @property
    def attrs(self) -> dict[str, str]:
        return {name: value or "" for name, value in self._node.attributes.items()}

    @property
    def html(self) -> str:
        return self._node.html or ""


@lru_cache(maxsize=1024)
def _within_element(xpath: str) -> str:
    return _FROM_THE_ROOT.sub(lambda m: m[1] or f"{m[2]}.//", xpath)


def _outermost(nodes: list[LexborNode]) -> Iterator[LexborNode]:
    covered: set[int] = set()
    for node in nodes:
        if node.mem_id not in covered:
            yield node
            covered = {one.mem_id for one in node.traverse()} if len(nodes) > 1 else covered


def _pruned(node: LexborNode, unwanted: set[int]) -> LexborNode | None:
    """A copy, since later searches must still find what it lacks."""
    if not unwanted:
        return node
    if node.mem_id in unwanted:
        return None
    copy = node.clone()
    pairs = zip(node.traverse(), copy.traverse(), strict=True)
    for twin in reversed([twin for original, twin in pairs if original.mem_id in unwanted]):
        twin.decompose()
    return copy
