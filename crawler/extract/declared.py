"""What a page declares about itself, in JSON-LD, microdata or OpenGraph, in schema.org's terms."""

import html
import re
from collections.abc import Iterator
from typing import Any

from selectolax.lexbor import LexborHTMLParser, LexborNode

from crawler.extract import json_ld
from crawler.extract.links import Base
from crawler.extract.text import text_of
from crawler.memory.cache import lazy

Thing = dict[str, Any]

_DEEPEST = 12  # things within things
_SUBTYPES = {
    "product": ("productgroup", "productmodel", "individualproduct"),
    "article": ("newsarticle", "blogposting", "techarticle", "scholarlyarticle"),
}
_OF_OTHERS = ("itemListElement", "isRelatedTo", "isSimilarTo", "isAccessoryOrSparePartFor")
_LINK_ATTRIBUTES = {"a": "href", "link": "href", "img": "src", "source": "src", "video": "src"}
_VALUE_ATTRIBUTES = {"time": "datetime", "data": "value", "meter": "value"}
# The path of each OpenGraph property, without its prefix.
_OPEN_GRAPH = {
    "title": "name",
    "description": "description",
    "image": "image",
    "url": "url",
    "price:amount": "offers.price",
    "price:currency": "offers.priceCurrency",
    "availability": "offers.availability",
    "brand": "brand.name",
    "retailer_item_id": "sku",
    "isbn": "isbn",
    "published_time": "datePublished",
    "modified_time": "dateModified",
    "author": "author.name",
}


class Declared:
    def __init__(self, tree: LexborHTMLParser, base: Base) -> None:
        self._tree = tree
        self._base = base

    def find(self, kind: str, path: str | None) -> Any:
        """Each source is asked of one thing only, since the next may be a related product."""
        wanted = {kind.lower(), *_SUBTYPES.get(kind.lower(), ())}
        sources = [
            [one for one in things if wanted.intersection(map(str.lower, _kinds(one)))]
            for things in self._sources
        ]
        if any(self._is_own(one) for things in sources for one in things):
            sources = [
                [*filter(self._is_own, things), *(one for one in things if "url" not in one)]
                for things in sources
            ]
        for things in sources:
            for thing in things[:1]:
                values = self._at(thing, path.split(".") if path else [])
                if (value := next(values, None)) is not None:
                    return value
        return None

    def paths(self) -> Iterator[tuple[str, str]]:
        """Each kind and path that leads to a text or a number."""
        for things in self._sources:
            for thing in things:
                for kind in _kinds(thing)[:1]:
                    yield from ((kind, path) for path in _paths(thing, depth=3))

    @lazy
    def _sources(self) -> list[list[Thing]]:
        """The outermost things of each come first."""
        scripts = (script.text() for script in self._tree.css(json_ld.SCRIPTS))
        tops = [*json_ld.objects(scripts)], [*self._microdata()], [*self._open_graph()]
        return [[*_nested(things)] for things in tops]

    @lazy
    def _by_id(self) -> dict[str, Thing]:
        return {
            str(one["@id"]): one
            for one in reversed(self._sources[0])
            if "@id" in one and len(one) > 1
        }

    def _is_own(self, thing: Thing) -> bool:
        """Whether it names this page's address."""
        return self._base.link(str(thing.get("url", "-"))).url == self._base.link("").url

    def _at(self, value: Any, steps: list[str]) -> Iterator[Any]:
        if isinstance(value, dict) and value.keys() == {"@id"}:
            value = self._by_id.get(str(value["@id"]), value)
        if not steps:
            if value not in ("", None):
                yield html.unescape(value).strip() if isinstance(value, str) else value
        elif isinstance(value, list) and steps[0].isdecimal():
            for member in value[int(steps[0]) :][:1]:
                yield from self._at(member, steps[1:])
        elif isinstance(value, list):
            for member in value:
                yield from self._at(member, steps)
        elif isinstance(value, dict):
            yield from self._at(value.get(steps[0]), steps[1:])
        elif steps == ["name"]:  # a brand or an author may be given as its name alone
            yield from self._at(value, [])

    def _microdata(self) -> Iterator[Thing]:
        scopes = self._tree.css("[itemscope]:not([itemscope] [itemprop])")
        return (self._thing(scope, _DEEPEST) for scope in scopes)

    def _thing(self, scope: LexborNode, depth: int) -> Thing:
        values: dict[str, list[Any]] = {"@type": [*scope.attrs.sget("itemtype").split()]}
        pending = [*scope.iter()][::-1]
        while pending and depth:
            node = pending.pop()
            if not node.is_element_node:
                continue
            is_scope = "itemscope" in node.attrs
            if names := node.attrs.sget("itemprop").split():
                value = self._thing(node, depth - 1) if is_scope else self._property(node)
                for name in names:
                    values.setdefault(name, []).append(value)
            if not is_scope:
                pending += [*node.iter()][::-1]
        values["@type"] = [*map(_short, values["@type"])]
        return {name: many[0] if len(many) == 1 else many for name, many in values.items()}

    def _property(self, node: LexborNode) -> str:
        for name in ("content", _VALUE_ATTRIBUTES.get(node.tag or "", "content")):
            if name in node.attrs:
                return node.attrs.sget(name).strip()
        href = node.attrs.sget(_LINK_ATTRIBUTES.get(node.tag or "", "-"))
        return self._base.link(href).url if href else text_of(node, is_xml=False)

    def _open_graph(self) -> Iterator[Thing]:
        stated: dict[str, str] = {}
        for meta in self._tree.css("meta[content]"):
            name = meta.attrs.sget("property") or meta.attrs.sget("name")
            if found := re.fullmatch(r"(?:(?:og|product|article|book):)+(.*)", name):
                stated.setdefault(found[1], meta.attrs.sget("content"))
        kind = "product" if "price:amount" in stated else stated.get("type", "")
        kind = "product" if "product" in kind.lower() else kind.rpartition(".")[2]
        thing: Thing = {"@type": kind.title()}
        for name, path in _OPEN_GRAPH.items():
            outer, _, inner = path.rpartition(".")
            if name in stated:
                (thing.setdefault(outer, {}) if outer else thing)[inner] = stated[name]
        if kind:
            yield thing


def _short(kind: str) -> str:
    return re.split("[/:#]", kind.rstrip("/"))[-1]


def _kinds(thing: Thing) -> list[str]:
    stated = thing.get("@type")
    return [
        _short(one)
        for one in (stated if isinstance(stated, list) else [stated])
        if isinstance(one, str)
    ]


def _nested(things: list[Thing]) -> Iterator[Thing]:
    level: list[Any] = things
    for _ in range(2 * _DEEPEST):
        yield from (one for one in level if isinstance(one, dict))
        containers = (_own_values(one) if isinstance(one, dict) else one for one in level)
        level = [one for inner in containers for one in inner if isinstance(one, dict | list)]


def _own_values(thing: Thing) -> list[Any]:
    return [value for name, value in thing.items() if name not in _OF_OTHERS]


def _paths(value: Any, depth: int) -> Iterator[str]:
    if isinstance(value, list):
        for member in value[:3]:
            yield from _paths(member, depth)
    elif isinstance(value, dict) and depth:
        for name, inner in value.items():
            if name.isidentifier():
                yield from (f"{name}.{path}".rstrip(".") for path in _paths(inner, depth - 1))
    elif isinstance(value, str | int | float):
        yield ""
