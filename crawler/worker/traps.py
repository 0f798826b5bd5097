"""Noticing URLs that multiply, as filters, sort orders and calendars do.

Real pages each bring a word of their own, such as an id. A trap makes ever more URLs out of the
same few words, or out of ever new sets of parameters.
"""

import re
from dataclasses import dataclass, field

from crawler.memory.cache import Recent

_FEWEST = 40  # URLs of one shape
_URLS_PER_WORD = 3
_NAME_SETS = 16
_MOST_WORDS = 2000
_MEMORY = 200_000  # words
_WORDS = re.compile(r"[^\W_]+")
_NUMBERED = re.compile(r"(?<=/)[^/\d]*+\d[^/]*")
_VALUES = re.compile("=[^&]*")


@dataclass(slots=True)
class _Family:
    urls: int = 0
    words: set[str] = field(default_factory=set)
    name_sets: set[str] = field(default_factory=set)
    multiplies: bool = False


class Traps:
    def __init__(self) -> None:
        self._families: Recent[tuple[str, str], _Family] = Recent(_MEMORY)

    def judge(self, url: str) -> str | None:
        """Take note of a new URL. Returns the pattern of its shape, if that multiplies."""
        _, _, host, rest = url.split("/", 3)
        path, _, query = f"/{rest}".partition("?")
        if not (pattern := _pattern(path, query)):
            return None
        family = self._families.get((host, pattern)) or _Family()
        if not family.multiplies:
            family.urls += 1
            if len(family.words) < _MOST_WORDS:
                family.words.update(_WORDS.findall(rest.replace("%2C", ",")))
            family.name_sets.add(_VALUES.sub("", query) if "=" in query else "")
            is_recombined = _URLS_PER_WORD * len(family.words) <= family.urls < _MOST_WORDS
            is_varied = len(family.name_sets) >= _NAME_SETS
            family.multiplies = family.urls >= _FEWEST and (is_recombined or is_varied)
            self._families.put((host, pattern), family, 20 + len(family.words))
        return pattern if family.multiplies else None


def _pattern(path: str, query: str) -> str | None:
    """None for a URL that is too simple to be a combination."""
    if query:
        name, equals, _ = query.partition("=")
        lone = f"?{name}=*" if equals else "?*"
        return _NUMBERED.sub("*", path) + ("?*&*" if "&" in query else lone)
    if "," in path or "+" in path:
        separator = "," if "," in path else "+"
        return f"{path[: path.rindex('/', 0, path.index(separator))]}/*{separator}*"
    if (depth := path.rstrip("/").count("/")) < 3:
        return None
    numbered = _NUMBERED.sub("*", path)
    return numbered if numbered != path else "/" + path.split("/")[1] + "/*" * (depth - 1)
