"""CSS selectors, with `:scope`, and with Scrapy's `::text` and `::attr(name)`."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from selectolax.lexbor import LexborHTMLParser, LexborNode, SelectolaxError

from crawler.errors import UsageError

Scope = LexborHTMLParser | LexborNode

_TEXT = "#text"  # no attribute has this name
_MARK = "crawler-scope"
_HAS_OWN_TEXT = ':lexbor-contains("")'  # it looks only at an element's own text nodes
_TOKEN = re.compile(r"""\\.|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|:scope\b|.""", re.DOTALL)
_PSEUDO = re.compile(r"""(?s)(.*?)::(?:text|attr\(\s*['"]?([^\s'")]+)['"]?\s*\))\s*""")


class _Part(NamedTuple):
    """One selector of a list."""

    css: str
    wants: str | None  # `_TEXT`, an attribute's name, or else the element
    is_deep: bool = False  # of its descendants too


def matches(scope: Scope, query: str, *, first: bool = False) -> list[LexborNode]:
    """The scope's descendants that match, in document order. With `first`, it may stop at one."""
    if wants_values(query):
        raise UsageError(f"{query!r} selects text and not elements: pass it to get or get_all")
    return _run(scope, _plain(query), query, first=first)


def wants_values(query: str) -> bool:
    if not isinstance(query, str):
        raise UsageError(f"expected a CSS selector, not a {type(query).__name__}")
    return "::" in query and _has_pseudo(query)


@lru_cache(maxsize=1024)
def _has_pseudo(query: str) -> bool:
    return any(part.wants for part in _parts(query))


def first_value(scope: Scope, query: str) -> str | LexborNode | None:
    """The first of `values`. The first match nearly always has it, and the search ends there."""
    part, *others = _parts(query)
    if part.css and part.wants and not others:
        css = part.css
        if part.wants == _TEXT and not part.is_deep and _MARK not in css:
            css += _HAS_OWN_TEXT
        if not (found := _run(scope, css, query, first=True)):
            return None
        if (value := _own_value(found[0], part)) is not None:
            return value
    return next(values(scope, query), None)


def _own_value(match: LexborNode, part: _Part) -> str | None:
    if part.wants and part.wants != _TEXT:
        return match.attrs.sget(part.wants) if part.wants in match.attrs else None
    if (child := match.first_child) and child.is_text_node:
        return child.text_content or ""
    if _MARK in part.css or not child:
        return None
    # The text of a match inside it may come before its own.
    inner = {node.mem_id for node in match.css(part.css)}
    for node in match.traverse(include_text=True):
        if node.is_text_node and (part.is_deep or (node.parent and node.parent.mem_id in inner)):
            return node.text_content or ""
    return None


def values(scope: Scope, query: str) -> Iterator[str | LexborNode]:
    """Text nodes and attributes as they are written, and the elements of any plain selector."""
    root = scope if isinstance(scope, LexborNode) else scope.root
    whole = [root] if root else []
    wanted: dict[str | None, set[int]] = {}  # the nodes to take each thing from
    nodes: list[LexborNode] = []
    for part in (parts := _parts(query)):
        nodes = _run(scope, part.css, query) if part.css else whole
        sources = _walk(nodes) if part.is_deep else nodes
        wanted.setdefault(part.wants, set()).update([node.mem_id for node in sources])
    if not any(wanted.values()):
        return
    with_text = wanted.pop(_TEXT, set())
    for node in _walk(nodes if len(parts) == 1 else whole):
        if node.is_text_node:
            if (parent := node.parent) and parent.mem_id in with_text:
                yield node.text_content or ""
        elif wanted and node.is_element_node:
            for name in (name for name, ids in wanted.items() if node.mem_id in ids):
                if name is None:
                    yield node
                elif name in node.attrs:
                    yield node.attrs.sget(name)


def _walk(tops: list[LexborNode]) -> Iterator[LexborNode]:
    """Each node within these once, in document order."""
    walked: set[int] = set()
    for top in tops:
        if top.mem_id not in walked:
            for node in top.traverse(include_text=True):
                walked.add(node.mem_id)
                yield node


def _run(scope: Scope, css: str, query: str, *, first: bool = False) -> list[LexborNode]:
    marked = None
    if _MARK in css and (marked := scope if isinstance(scope, LexborNode) else scope.root):
        marked.attrs[_MARK] = ""
    try:
        if first:
            if (node := scope.css_first(css)) is None:
                return []
            if not _is_scope(node, scope):
                return [node]
        found = scope.css(css)
    except SelectolaxError:
        raise _invalid(query) from None
    finally:
        if marked:
            del marked.attrs[_MARK]
    if "," in css:  # lexbor gives an element once for each selector that matches it
        found = [*{node.mem_id: node for node in found}.values()]
    return found[1:] if found and _is_scope(found[0], scope) and css != f"[{_MARK}]" else found


def _invalid(query: str) -> UsageError:
    reason = f"{query!r} is not a valid CSS selector"
    if ":contains(" in query:
        reason += "; for :contains, use :lexbor-contains"
    if query.startswith(("/", "./")):
        reason += "; pass XPath to xpath()"
    return UsageError(reason)


def _is_scope(node: LexborNode, scope: Scope) -> bool:
    """lexbor searches an element itself too."""
    return isinstance(scope, LexborNode) and node.mem_id == scope.mem_id


@lru_cache(maxsize=1024)
def _plain(query: str) -> str:
    return ", ".join(part.css for part in _parts(query))


@lru_cache(maxsize=1024)
def _parts(query: str) -> list[_Part]:
    written = [""]
    depth = 0
    for token in _TOKEN.findall(query):
        depth += (token in ("(", "[")) - (token in (")", "]"))
        if token == "," and not depth:
            written.append("")
        else:
            written[-1] += f"[{_MARK}]" if token == ":scope" else token
    return [_part(one.lstrip()) for one in written]


def _part(css: str) -> _Part:
    css = f"[{_MARK}] {css}" if css.startswith(">") else css
    if not (pseudo := _PSEUDO.fullmatch(css)):
        return _Part(css, None)
    css = pseudo[1].removesuffix("*")
    wants = pseudo[2].lower() if pseudo[2] else _TEXT
    if css.rstrip().endswith((">", "+", "~")):
        return _Part(f"{css}*", wants)
    return _Part(css.rstrip(), wants, is_deep=not css or css[-1].isspace())
