"""A stored page, and the places in it that could hold a value."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from selectolax.lexbor import LexborNode

from crawler.extract import labels
from crawler.extract.document import Document
from crawler.extract.elements import Searchable
from crawler.extract.links import Link
from crawler.extract.text import text_of
from crawler.memory.cache import lazy
from crawler.records.page import Page
from crawler.repair.rules import Rule, Way
from crawler.repair.values import Fit, Value, plain

_MOST_ELEMENTS = 20_000
_MOST_SIBLINGS = 1000
_LARGEST_HOLDER = 60  # elements within one whose text is read
_TEXTS_BEFORE = 3  # a value, among which its label is looked for
_LONGEST_LINE = 1000
_NO_TEXT = frozenset(("script", "style", "html", "head", "body"))
_NO_VALUE = re.compile(r"class|style|d|on\w+")


class Place(NamedTuple):
    node: LexborNode
    attr: str | None  # None for its text


class ParsedPage(Searchable):
    """It selects as a response does, so what works here works in a callback."""

    def __init__(self, page: Page) -> None:
        self._document = Document(page, None)
        self._base = self._document.base
        self._root = self._document.tree.root
        self._selected: dict[str, list[LexborNode]] = {}

    def nodes(self, selector: str) -> list[LexborNode]:
        if selector not in self._selected:
            self._selected[selector] = self._matches(selector)
        return self._selected[selector]

    @lazy
    def is_crowded(self) -> bool:
        """Matching by position takes time by the square of the number of siblings."""
        children = Counter(node.parent.mem_id for node in self._elements if node.parent)
        return max(children.values(), default=0) > _MOST_SIBLINGS

    def first(self, selector: str, attr: str | None) -> LexborNode | None:
        """The element that `get` reads."""
        return next((n for n in self.nodes(selector) if attr is None or attr in n.attrs), None)

    def read(self, rule: Rule) -> Any:
        """What its call gives."""
        match rule.way:
            case Way.SCHEMA:
                return self._document.declared.find(rule.name, rule.detail)
            case Way.LABEL:
                return self.labelled(rule.name)
        return self.get(rule.name, attr=rule.detail)

    def texts(self, rule: Rule) -> Iterator[str]:
        """For a selector, what `get_all` gives, as far as it is read."""
        if rule.way is Way.SELECTOR:
            return self._values(rule.name, rule.detail)
        value = self.read(rule)
        members = value if isinstance(value, list) else [value]
        return (str(one) for one in members if isinstance(one, str | int | float))

    @lazy
    def declared(self) -> list[Rule]:
        paths = islice(self._document.declared.paths(), _MOST_ELEMENTS)
        return [Rule(Way.SCHEMA, *pair) for pair in dict.fromkeys(paths)]

    def labels_near(self, text: str) -> Iterator[Rule]:
        """The texts that come just before this one, or that open its line."""
        for place, written in enumerate(self._lines):
            if len(written) > _LONGEST_LINE:
                continue
            if text in plain(written) or (
                len(written.strip()) > 1 and text.startswith(plain(written))
            ):
                for line in self._lines[max(0, place - _TEXTS_BEFORE) : place + 1]:
                    label = labels.before_colon(line)
                    if len(label) <= labels.LONGEST and re.search(r"[^\W\d]", label):
                        yield Rule(Way.LABEL, label)
                    yield from (Rule(Way.LABEL, one) for one in self._in_pieces.get(line, ()))

    @lazy
    def _in_pieces(self) -> dict[str, list[str]]:
        """The labels that have markup within them, by their last text."""
        found = defaultdict(list)
        for label, _, last_text in labels.in_pieces(self._root) if self._root else ():
            found[last_text.text()].append(label)
        return found

    def is_marked_as_label(self, text: str) -> bool:
        return self._labels.is_marked(text)

    @lazy
    def _lines(self) -> list[str]:
        nodes = self._root.traverse(include_text=True) if self._root else ()
        texts = (node.text_content or "" for node in nodes if node.is_text_node)
        return [*islice(filter(str.strip, texts), _MOST_ELEMENTS)]

    def fit(self, value: Value, text: str, attr: str | None) -> Fit:
        may_be_link = attr in ("href", "src") or (attr is not None and "/" in text)
        is_elsewhere = text.strip()[:1] not in ("", "#")
        return value.fit(text, self._resolve if may_be_link and is_elsewhere else None)

    def holders(self, value: Value) -> Iterator[tuple[Place, Fit]]:
        for (text, attr), nodes in self._contents.items():
            if fit := self.fit(value, text, attr):
                yield from ((Place(node, attr), fit) for node in nodes)

    def link(self, href: str) -> Link:
        return self._base.link(href)

    def _resolve(self, href: str) -> str:
        return self._base.link(href).url

    @lazy
    def _elements(self) -> list[LexborNode]:
        nodes = islice(self._root.traverse(), _MOST_ELEMENTS) if self._root else ()
        return [node for node in nodes if node.is_element_node]

    @lazy
    def _contents(self) -> dict[tuple[str, str | None], list[LexborNode]]:
        """The elements, by each text or attribute that they have."""
        sizes = Counter[int]()
        for node in reversed(self._elements):
            if parent := node.parent:
                sizes[parent.mem_id] += sizes[node.mem_id] + 1
        is_xml = self._document.kind == "xml"
        found = defaultdict[tuple[str, str | None], list[LexborNode]](list)
        for node in self._elements:
            if sizes[node.mem_id] <= _LARGEST_HOLDER and node.tag not in _NO_TEXT:
                found[text_of(node, is_xml=is_xml), None].append(node)
            for name, text in node.attributes.items():
                if text and not _NO_VALUE.fullmatch(name):
                    found[text, name].append(node)
        return found
