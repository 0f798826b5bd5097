"""Resolving a page's links. Most are the same on every page, so the answers are cached."""

from functools import lru_cache
from typing import NamedTuple

from crawler import urls


class Link(NamedTuple):
    url: str
    site: str
    flaw: str | None
    is_media: bool


class Base:
    """The URL against which a page's links resolve."""

    def __init__(self, url: str, encoding: str) -> None:
        self._url, self._encoding = url, encoding
        self._folder = url[: url.partition("?")[0].rfind("/") + 1]
        self._root = url[: url.index("/", 8) + 1]

    def link(self, href: str) -> Link:
        # The less of the base that a link depends on, the more pages share its cache entry.
        if href[:1] <= " " or href[0] in "?#" or ":" in href[:6]:
            base = self._root if href.startswith(("http://", "https://")) else self._url
        else:
            base = self._root if href[0] == "/" else self._folder
        if "#" in href and href[0] > " " and " #" not in href:
            href = href.partition("#")[0]
        return (_cached if len(href) + len(base) < 500 else _resolve)(href, base, self._encoding)

    def with_fragment(self, href: str) -> str | None:
        """The absolute URL as a reader would follow it, if there is one."""
        address, mark, fragment = href.strip().partition("#")
        link = self.link(address)
        return None if link.flaw == urls.INVALID else link.url + mark + fragment


def _resolve(href: str, base: str, encoding: str) -> Link:
    try:
        url = urls.resolve(href, base, encoding)
    except ValueError:
        return Link(href, "", urls.INVALID, False)
    if flaw := urls.flaw(url):
        return Link(url, "", flaw, False)
    return Link(url, urls.site(url), urls.trap(url), urls.is_media(url))


_cached = lru_cache(maxsize=16384)(_resolve)
