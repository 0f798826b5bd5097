"""Finding and resolving links. Most are the same on every page, so the answers are cached."""

import re
from collections.abc import Iterator, Sequence
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from selectolax.lexbor import LexborHTMLParser, LexborNode

from crawler import urls
from crawler.urls import referrers

_LEAVING = r"(?:(?:log|sign)[-_ ]?(?:me )?(?:out|off)|abmelden|(?:se )?d[eé]connexion)"
_LEAVING_URL = re.compile(rf"(?i)(?:[/?&=_]|[/=]user[-_]?){_LEAVING}(?:\.\w+)?(?:[/?&=;]|$)")
_LEAVING_TEXT = re.compile(
    rf"(?i)\W*(?:{_LEAVING}|se déconnecter|cerrar sesión|выйти|退出(?:登录)?|登出|ログアウト)"
    r"(?:\W*|\s*[(\[].*)"
)
_LINKS = (("a", "href"), ("area", "href"), ("iframe", "src"), ("frame", "src"))
_REFRESH = re.compile(r"""(?is)\s*[\d.]+\s*[;,\s]\s*(?:url\s*=\s*)?(?:"([^"]*)|'([^']*)|(\S.*))""")


class Visitor(Enum):
    """How likely it is that a sign-out link would end a session."""

    ANONYMOUS, WITH_COOKIES, SIGNED_IN = range(3)


class Link(NamedTuple):
    url: str
    site: str
    flaw: str | None
    is_media: bool


class Base:
    """The URL against which a page's links resolve."""

    def __init__(self, url: str, encoding: str) -> None:
        self._with_userinfo = url
        url = urls.without_userinfo(url)  # or a password would end up in Markdown
        self._url = url
        self._encoding = encoding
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

    def lone_link(self, href: str) -> Link:
        """For one that no other page will have, which would only crowd the cache."""
        return _resolve(href, self._url, self._encoding)

    def join(self, href: str) -> str:
        """By the URL standard alone, and so with any user name and password."""
        link = self.link(href)
        if link.site and ("@" in href or "@" in self._with_userinfo):
            return urls.resolve(href, self._with_userinfo, self._encoding)
        return link.url

    def within(self, declared: Sequence[str]) -> "Base":
        """The base inside elements that have these `xml:base`, the innermost first."""
        base = self
        for href in reversed(declared):
            link = base.link(href)
            base = Base(link.url, self._encoding) if link.site else base
        return base

    def with_fragment(self, href: str) -> str | None:
        """The absolute URL as a reader would follow it, if there is one."""
        address, mark, fragment = href.strip().partition("#")
        link = self.link(address)
        return None if link.flaw == urls.INVALID else link.url + mark + fragment


def xml_bases(node: LexborNode | None) -> list[str]:
    found: list[str] = []
    while node and node.is_element_node:
        found += filter(None, [node.attrs.get("xml:base")])
        node = node.parent
    return found


def _resolve(href: str, base: str, encoding: str) -> Link:
    try:
        url = urls.resolve(href, base, encoding)
    except ValueError:
        return Link(href, "", urls.INVALID, False)
    if flaw := urls.flaw(url):
        return Link(url, "", flaw, False)
    url = urls.as_linked(base, url)
    return Link(url, urls.site(url), urls.trap(url), urls.is_media(url))


@lru_cache(maxsize=4096)
def signs_out(url: str) -> bool:
    """To judge by the URL alone."""
    return bool(_LEAVING_URL.search(url, 8))


_cached = lru_cache(maxsize=16384)(_resolve)


class Outline(NamedTuple):
    """What a page's markup says of its links."""

    targets: list[str]  # where a visitor can go, or is taken
    base: str | None
    referrer_policies: list[str]
    own_policies: list[tuple[str, str]]  # of the links that have one, with their targets


def outline(page: LexborHTMLParser) -> Outline:
    """Nearly every page is asked for it. Searching by tag is several times quicker than by CSS."""
    targets = []
    bases = []
    policies = []
    own_policies = []
    for tag, name in _LINKS:
        for node in page.tags(tag):
            if name in (attributes := node.attributes):
                target = attributes[name] or ""
                targets.append(target)
                if ("rel" in attributes or "referrerpolicy" in attributes) and (
                    policy := own_policy(node)
                ):
                    own_policies.append((target, policy))
    for node in page.tags("base"):
        if "href" in node.attrs:
            bases.append(node.attrs.sget("href"))
    for node in page.tags("meta"):
        attribute = node.attrs.sget
        if attribute("name").lower() == "referrer":
            policies.append(attribute("content"))
        elif attribute("http-equiv").lower() == "refresh":
            match = _REFRESH.match(attribute("content"))
            targets += [match[match.lastindex or 0]] if match else []
    return Outline([*dict.fromkeys(targets)], next(iter(bases), None), policies, own_policies)


def own_policy(node: LexborNode) -> str | None:
    return referrers.own_policy(node.attrs.sget("rel"), node.attrs.sget("referrerpolicy"))


def by_url(own_policies: list[tuple[str, str]], base: Base) -> dict[str, str]:
    """A URL is requested once. Of its links' policies the first wins, or `no-referrer`."""
    policies: dict[str, str] = {}
    for href, policy in own_policies:
        url = base.link(href).url
        if url not in policies or policy == referrers.NONE:
            policies[url] = policy
    return policies


def says_sign_out(label: str) -> bool:
    return bool(_LEAVING_TEXT.fullmatch(" ".join(label.split())[:80]))


def labelled_sign_out(page: LexborHTMLParser, base: Base) -> set[str]:
    anchors = (a for a in page.css("a[href]") if any(map(says_sign_out, _labels(a))))
    hrefs = (anchor.attrs.sget("href") for anchor in anchors)
    return {base.link(href).url for href in hrefs if href[:1] not in ("", "#")}


def _labels(anchor: LexborNode) -> Iterator[str]:
    """Its words may stand after an icon's name, or only in an attribute."""
    text = anchor.text()
    yield text
    yield anchor.attrs.sget("aria-label")
    if not text.strip():
        yield anchor.attrs.sget("title")
        yield from (image.attrs.sget("alt") for image in anchor.css("img"))
    elif (icon := next(anchor.iter(), None)) and icon.tag in ("i", "svg", "span"):
        yield text.lstrip().removeprefix(icon.text().strip())
