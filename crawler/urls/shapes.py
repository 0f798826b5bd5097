"""Grouping URLs by their shape, in bounded memory.

Shapes form a tree, with a level for the origin, each segment of the path and the query. A part
becomes `*` if it has a digit, or has too many siblings. It is written out again if it never varied.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

_ANY = "*"
_SEVERAL = "?*&*"
_SIBLINGS = 24
_QUERIES = 5  # sets of several parameters that are told apart under one path
_LEVELS = 8
_NODES = 50_000
_has_digit = re.compile(r"\d").search
_VALUES = re.compile("=[^&]*")


class Shape(NamedTuple):
    origin: str
    path: str  # with the query
    count: int  # type: ignore[assignment]
    example: str


@dataclass(slots=True)
class _Node:
    only: str | None  # the one value that has led here
    children: dict[str, "_Node"] = field(default_factory=dict)
    queries: dict[str, list[int | str]] = field(default_factory=dict)  # a count and an example
    is_open: bool = True  # it takes new children by name


class Shapes:
    def __init__(self) -> None:
        self._root = _Node(None)
        self._room = _NODES

    def add(self, url: str) -> None:
        path, mark, query = url.partition("?")
        scheme, _, host, *parts = path.split("/", _LEVELS + 2)
        node = self._child(self._root, f"{scheme}//{host.rpartition('@')[2]}", is_origin=True)
        for part in parts:
            node = node.children.get(part) or self._child(node, part)
            if node.only != part:
                node.only = None
        _count(node, mark and f"?{_VALUES.sub('=*', query)}", 1, url)

    def _child(self, node: _Node, part: str, *, is_origin: bool = False) -> _Node:
        is_named = node.is_open and self._room > 0 and (is_origin or not _has_digit(part))
        name = part if is_named or part in node.children or not part else _ANY
        if name not in node.children:
            node.children[name] = _Node(part)
            self._room -= 1
            if len(node.children) > _SIBLINGS:
                _close(node)
                return self._child(node, part)
        if (child := node.children[name]).only != part:
            child.only = None
        return child

    def __iter__(self) -> Iterator[Shape]:
        for origin, node in self._root.children.items():
            for path, count, example in _leaves(node, ""):
                yield Shape(node.only or origin, path, count, example)


def _count(node: _Node, query: str, count: int, example: str) -> None:
    queries = node.queries
    if query not in queries and query:
        several = "&" in query
        general, most = (_SEVERAL, _QUERIES) if several else ("?*", _SIBLINGS)
        alike = [one for one in queries if one and ("&" in one) == several]
        if general in queries or query == general or len(alike) >= most:
            for one in alike:
                earlier, example = queries.pop(one)  # type: ignore[assignment]
                count += int(earlier)
            query = general
    entry = queries.setdefault(query, [0, example])
    entry[0] = int(entry[0]) + count


def _close(node: _Node) -> None:
    """A folder's own page, whose last segment is empty, stays apart."""
    merged = _Node(None)
    own = node.children.pop("", None)
    for child in node.children.values():
        _merge(merged, child)
    node.children = {_ANY: merged, **({"": own} if own else {})}
    node.is_open = False


def _merge(into: _Node, other: _Node) -> None:
    for query, (count, example) in other.queries.items():
        _count(into, query, int(count), str(example))
    for name, child in other.children.items():
        if (present := into.children.setdefault(name, child)) is not child:
            present.only = present.only if present.only == child.only else None
            _merge(present, child)
    if len(into.children) > _SIBLINGS or not (into.is_open and other.is_open):
        _close(into)


def _leaves(node: _Node, path: str) -> Iterator[tuple[str, int, str]]:
    for query, (count, example) in node.queries.items():
        yield path + query, int(count), str(example)
    # Filters on many sibling pages are one shape, so that one `skip` ends them.
    filtered = [child for child in node.children.values() if _SEVERAL in child.queries]
    if len(filtered) > 2:
        counts, examples = zip(*(child.queries.pop(_SEVERAL) for child in filtered), strict=True)
        yield f"{path}/{_ANY}{_SEVERAL}", sum(map(int, counts)), str(examples[0])
    for child in node.children.values():
        yield from _leaves(child, f"{path}/{_ANY if child.only is None else child.only}")
