"""Resolving a page's links. Most are the same on every page, so the answers are cached."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from crawler import urls

_CACHED = 500  # characters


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

    def link(self, href: str) -> Link:
        if len(href) + len(self._url) > _CACHED:
            return _resolve(href, self._url, self._encoding)
        known = _in_folder(href, self._folder, self._encoding)
        return known or _cached("" if href[:1] == "#" else href, self._url, self._encoding)

    def links(self, hrefs: Iterable[str | None]) -> Iterable[Link]:
        """Each link once, in order."""
        return {self.link(href): None for href in dict.fromkeys(hrefs) if href is not None}


@lru_cache(maxsize=16384)
def _in_folder(href: str, folder: str, encoding: str) -> Link | None:
    """The link, if it is the same from every page of the folder."""
    if href[:1] <= " " or href[0] in "?#":
        return None
    if href[0] == "/" or href.startswith(("http://", "https://")):
        folder = folder[: folder.index("/", 8) + 1]  # so that other folders share the answer
    elif ":" in href[:6]:
        return None
    return _cached(href if " #" in href else href.partition("#")[0], folder, encoding)


def _resolve(href: str, base: str, encoding: str) -> Link:
    try:
        url = urls.resolve(href, base, encoding)
    except ValueError:
        return Link(href, "", urls.INVALID, False)
    if flaw := urls.flaw(url):
        return Link(url, "", flaw, False)
    return Link(url, urls.site(url), urls.trap(url), urls.is_media(url))


_cached = lru_cache(maxsize=8192)(_resolve)
