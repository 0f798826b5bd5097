"""What the settings say of a URL: whether to follow it, and what part of it names the page."""

import fnmatch
import re
from collections.abc import Sequence

from crawler import urls
from crawler.urls import patterns

EXCLUDED = "in exclude"
NOT_INCLUDED = "not in include"


class Scope:
    def __init__(
        self,
        include: list[str],
        exclude: list[str],
        ignore_params: list[str],
        max_depth: int | None,
    ) -> None:
        self.max_depth = max_depth
        self.include = [*map(patterns.checked, include)]
        self.exclude = [*map(patterns.checked, exclude)]
        self.is_limited = bool(include or exclude) or max_depth is not None
        self.ignored = IgnoredParams(ignore_params)
        self._included, self._excluded = map(patterns.matcher, (self.include, self.exclude))

    def bar(self, url: str, *, is_page: bool = True) -> str | None:
        """Why not to follow it. `include` says which pages, and not where their files may lie."""
        if self._excluded and self._excluded(url):
            return EXCLUDED
        return NOT_INCLUDED if self._included and is_page and not self._included(url) else None

    def bar_link(self, url: str, depth: int, *, is_file: bool, is_exempt: bool) -> str | None:
        """Why not to follow a link at this depth. It may be exempt from `include`."""
        if self.max_depth is not None and depth > self.max_depth and not is_file:
            return urls.TOO_DEEP
        return self.bar(url, is_page=not (is_file or is_exempt))


class IgnoredParams:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._matches = re.compile("|".join(map(fnmatch.translate, names)) or "(?!)", re.I).match

    def strip(self, url: str) -> str:
        """The URL without them, in its query or after a `;` in its path."""
        if "?" not in url and ";" not in url:
            return url
        address, hash_mark, view = url.partition("#")
        path, mark, query = address.partition("?")
        if ";" in path:
            path = re.sub(";([^/;=]+)=[^/;]*", lambda m: "" if self._matches(m[1]) else m[0], path)
        kept = [pair for pair in query.split("&") if not self._matches(pair.partition("=")[0])]
        return (f"{path}{mark}{'&'.join(kept)}" if kept else path) + hash_mark + view

    def identity(self, url: str) -> str:
        return urls.canonical(self.strip(url))
