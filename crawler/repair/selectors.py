"""Selectors that lead to one element of one page."""

from collections.abc import Iterator
from itertools import islice

from selectolax.lexbor import LexborNode

from crawler.repair import hooks
from crawler.repair.hooks import Hook
from crawler.repair.pages import ParsedPage, Place

_OWN = 5  # hooks of the element itself
_ANCESTORS = 8
_RIVALS = 3
_TRIED = 80
_KEPT = 4
_STEP = 0.5  # the cost of each further part of a selector


def leading_to(place: Place, page: ParsedPage, field: str, *, count: int | None) -> list[Hook]:
    """The cheapest whose first match is the place; with `count`, that have about so many."""

    def leads_there(hook: Hook) -> bool:
        if count is None:
            first = page.first(hook.css, place.attr)
            return first is not None and first.mem_id == place.node.mem_id
        found = page.nodes(hook.css)
        matches = (node for node in found if place.attr is None or place.attr in node.attrs)
        return count / 2 < len([*islice(matches, 2 * count)]) < 2 * count

    # A hook that spells out the value would find nothing once the value changes.
    spelled = "#" if place.attr == "id" else f"[{place.attr}="
    own = [hook for hook in hooks.of(place.node, field) if spelled not in hook.css][:_OWN]
    own += _without_rivals(place.node, own, page)
    candidates = sorted({*own, *_within_ancestors(place.node, own, field)})[:_TRIED]
    paths = () if page.is_crowded else _paths(place.node, field)
    return [
        *islice(filter(leads_there, candidates), _KEPT),
        *islice(filter(leads_there, paths), 2),
    ]


def for_many(node: LexborNode) -> list[Hook]:
    """Those that match it, and that may match others of its kind. The cheapest comes first."""
    own = [hook for hook in hooks.of(node, "") if "lexbor" not in hook.css][:_OWN]
    paths = (hook for hook in _paths(node, "") if ":nth" not in hook.css)
    return sorted({*own, *_within_ancestors(node, own, ""), *paths})


def ancestors(node: LexborNode, most: int) -> Iterator[LexborNode]:
    for _ in range(most):
        parent = node.parent
        if parent is None or not parent.is_element_node or parent.tag == "html":
            return
        node = parent
        yield node


def _without_rivals(node: LexborNode, own: list[Hook], page: ParsedPage) -> list[Hook]:
    """Such as `.price:not(.old)`."""
    has = set(hooks.classes(node))
    siblings = [*islice(node.parent.iter(), _RIVALS)] if node.parent else []
    twins = [sibling for sibling in siblings if sibling.tag == node.tag]
    return [
        Hook(hook.cost + _STEP + extra.cost / 2, f"{hook.css}:not({extra.css})")
        for hook in own[:2]
        for rival in [*page.nodes(hook.css)[:_RIVALS], *twins]
        for extra in sorted(set(hooks.classes(rival)) - has)[:2]
    ]


def _within_ancestors(node: LexborNode, own: list[Hook], field: str) -> Iterator[Hook]:
    for distance, ancestor in enumerate(ancestors(node, _ANCESTORS)):
        for outer in hooks.of(ancestor, field)[:2]:
            for inner in own:
                cost = _joined(outer.cost, inner.cost) + 0.1 * distance
                yield Hook(cost, f"{outer.css} {inner.css}")
                if not distance:
                    yield Hook(cost + 0.1, f"{outer.css} > {inner.css}")


def _joined(outer: float, inner: float) -> float:
    """A selector breaks with its weakest part."""
    return max(outer, inner) + min(outer, inner) / 4 + _STEP


def _paths(node: LexborNode, field: str) -> Iterator[Hook]:
    """Ever longer chains of parents, by name and by position, for when nothing shorter will do."""
    named = hooks.of(node, field)[0]
    counted = hooks.position(node)
    yield counted
    for parent in ancestors(node, _ANCESTORS):
        outer = hooks.of(parent, field)[0]
        if " + " not in named.css:
            named = Hook(max(named.cost, outer.cost) + 2 * _STEP, f"{outer.css} > {named.css}")
            yield named
        yield Hook(counted.cost + outer.cost / 2, f"{outer.css} > {counted.css}")
        counted = Hook(counted.cost + 2 * _STEP, f"{hooks.position(parent).css} > {counted.css}")
