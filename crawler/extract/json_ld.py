"""JSON-LD as sites write it: with comments, trailing commas and raw line ends."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

SCRIPTS = "script[type^='application/ld+json' i]"

_NOT_JSON = re.compile(
    r'(?s)("(?:\\.|[^"\\])*+"?)|//[^\n]*|/\*.*?(?:\*/|\Z)|<!--[^\n{\[]*|-->'
    r"|<!\[CDATA\[|\]\]>|,(?=\s*[}\]])|;"
)


def objects(scripts: Iterable[str]) -> Iterator[dict[str, Any]]:
    for script in scripts:
        with contextlib.suppress(ValueError, RecursionError):
            plain = _NOT_JSON.sub(lambda match: match[1] or "", script)
            value = json.loads(plain, strict=False, parse_constant=lambda _: None)
            yield from _members(value)


def _members(value: Any) -> Iterator[dict[str, Any]]:
    """A list or a `@graph` only holds objects, unless the graph has a type of its own."""
    if isinstance(value, list):
        for one in value:
            yield from _members(one)
    elif isinstance(value, dict) and "@graph" in value:
        graph = value.pop("@graph")
        yield from _members([value, graph] if "@type" in value else graph)
    elif isinstance(value, dict) and value:
        yield value
