"""URL patterns. `*` is any text. One that begins with `/` is for the path and query alone."""

import fnmatch
import re
from collections.abc import Callable, Iterable
from string import punctuation
from urllib.parse import quote

from crawler.errors import UsageError

Matcher = Callable[[str], object]

_ORIGIN = "[a-z]++://[^/]*+"
_MAX_LENGTH = 4096


def spelled(written: str) -> str:
    """As URLs are."""
    return quote(written.strip(), safe=punctuation, errors="replace")


def checked(written: str) -> str:
    pattern = spelled(written)
    if start := re.match(r"(?i)(?:https?|http\*)://[^/*]*", pattern):
        pattern = start[0].lower() + (pattern[start.end() :] or "/")
    elif not pattern.startswith(("/", "*", "http*")):
        raise UsageError(
            f"the pattern {written!r} can match no URL: begin it with /, * or https://, "
            "as in '/docs/*'"
        )
    if len(pattern) > _MAX_LENGTH or "#" in pattern:
        raise UsageError(f"a pattern has no # and at most {_MAX_LENGTH:,} characters")
    return pattern


def matcher(patterns: Iterable[str]) -> Matcher | None:
    """Tells whether a URL matches any of them. None if there are none."""
    choices = [
        (_ORIGIN if pattern.startswith("/") else "") + fnmatch.translate(_as_glob(pattern))
        for pattern in patterns
    ]
    return re.compile("|".join(choices)).match if choices else None


class Patterns:
    """URL patterns as the setting `include` takes them: a list, or text with commas between."""

    def __init__(self, patterns: str | Iterable[str]) -> None:
        listed = patterns.split(",") if isinstance(patterns, str) else patterns
        self._match = matcher(checked(pattern) for pattern in listed if pattern.strip())

    def matches(self, url: str) -> bool:
        return bool(self._match and self._match(url))


def _as_glob(pattern: str) -> str:
    return re.sub(r"[?\[]", r"[\g<0>]", pattern)
