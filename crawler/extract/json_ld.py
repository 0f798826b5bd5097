"""JSON-LD as sites write it: with comments, trailing commas and raw line ends."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

_NOT_JSON = re.compile(
    r'(?s)("(?:\\.|[^"\\])*+"?)|//[^\n]*|/\*.*?(?:\*/|\Z)|<!--[^\n{\[]*|-->'
    r"|<!\[CDATA\[|\]\]>|,(?=\s*[}\]])|;"
)


def objects(scripts: Iterable[str]) -> Iterator[dict[str, Any]]:
    for script in scripts:
        with contextlib.suppress(ValueError, RecursionError):
            plain = _NOT_JSON.sub(lambda match: match[1] or "", script)
            value = json.loads(plain, strict=False, parse_constant=lambda _: None)
            found = value if isinstance(value, list) else [value]
            yield from (one for one in found if one and isinstance(one, dict))
