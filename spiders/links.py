"""A broken-link checker: `crawl links -a url=https://example.com/ -o broken.csv`.

Each link that fails is an item, with its cause and a page that it is on. See docs/recipes/links.md.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from selectolax.lexbor import LexborHTMLParser

from crawler import Fail, Failure, Request, Response, Spider, UsageError

Row = dict[str, Any]

PARSED = ["text/html", "application/xhtml+xml", "text/css"]
INVALID = "not a valid URL"
NO_FRAGMENT = "no such fragment"

USER = re.compile(r"(?<=://)[^/]*@")
HYPERLINKS = "a[href], area[href]"
MEDIA_METAS = (
    "meta:is([property$=':image' i], [property$=':video' i], [property$=':audio' i], "
    "[property^=og i][property$='_url' i], [property$=':image:url' i], [name$=':image' i], "
    "[name$=':image:src' i], [name$=TileImage i], [itemprop=image i])"
)
# The attributes that hold one URL, each with the elements on which it does.
ATTRIBUTES = {
    "href": "[href]:not(base, link)",
    "src": "[src]",
    "xlink:href": "image, use",
    "data-src": "img, source, iframe, video",
    "poster": "video",
    "data": "object",
    "cite": "blockquote, q, ins, del",
    "background": "body, table, td, th",
}
NOT_LOADED = re.compile(r"(?i)preconnect|dns-prefetch|pingback")
NAMES_PAGE = re.compile(r"(?i)canonical|alternate|preview")
LINK_HEADER = re.compile(r'<([^<>]*)>((?:[^<"]|"[^"]*")*)')
DEFAULT_FILE = re.compile(r"/?(?:index)?(?:\.html?)?$")
SETS = ("srcset", "imagesrcset", "data-srcset")
# A URL in a srcset may have commas within it, but not at its end.
CANDIDATE = re.compile(r"([^\s,](?:\S*[^\s,])?)(?:,+|\s[^,]*|$)")
REFRESH = re.compile(r"""(?i)[;,]\s*(?:url\s*=\s*)?["']?([^"']+)""")
# Comments and other strings are matched too, so that nothing within them is taken for a URL.
STYLE = re.compile(
    r"""(?isx) /\*.*?(?:\*/|\Z) | @namespace[^;]*
    | (?:url\(|@import|image-set\(|(?<=\dx),)\s* (?:"([^"\n]*)" | '([^'\n]*)')
    | url\(\s* ([^\s()]+) | "[^"\n]*" | '[^'\n]*' """
)


class Links(Spider):
    name = "links"
    url = ""
    accept = ""  # statuses that count as sound on other sites, such as 403,999
    alias = ""  # the site's public address, if `url` is a preview of it
    item_key = "url"
    item_fault = "broken link"
    ignore_fields = "found_on"  # of several pages with one link, any may be the first
    settings = {"max_attempts": 3, "outages": "fail", "max_drop": 1, "max_stale": 1}

    def __init__(self) -> None:
        statuses = str(self.accept).replace(",", " ").split()
        if not all(map(str.isdecimal, statuses)):
            raise UsageError(f"-a accept must list statuses, as in 403,999, not {self.accept!r}")
        self._accepted = {*map(int, statuses)}
        if self.alias and (not re.match("(?i)https?://", self.alias) or Request(self.alias).flaw):
            raise UsageError(f"-a alias must be an http or https URL, not {self.alias!r}")

    def start(self) -> Iterator[Request]:
        if not self.url:
            raise UsageError("say which site to check: -a url=https://example.com/")
        yield Request(self.url, self.begin)

    def begin(self, response: Response) -> Iterator[Row | Request]:
        if not response.is_sitemap:
            yield from self._check(response)
            return
        listed = [*response.follow_sitemap(self.parse, errback=self.broken, body_types=PARSED)]
        if self.alias:
            listed += self._listed_under_alias(response)
        if not (listed or response.request.referrer):
            raise Fail(cause="the sitemap lists no URL of its own site")
        yield from listed

    def parse(self, response: Response) -> Iterator[Row | Request]:
        if response.is_included and response.site == site_of_referrer(response.request):
            yield from self._check(response)

    def outside(self, response: Response) -> Iterator[Request]:
        """Another site's link is sound. If it led back to this site, that page is yet unread."""
        if response.site == site_of_referrer(response.request):
            key = f"own {response.url}"
            yield Request(response.url, errback=self.broken, body_types=PARSED, key=key)

    def fragment(self, response: Response) -> Iterator[Row]:
        url = USER.sub("", str(response.request.key))
        if response.site == response.request.site and lacks(response, url.partition("#")[2]):
            yield row(url, response.status, NO_FRAGMENT, found_on(response.request))

    def broken(self, failure: Failure) -> Iterator[Row]:
        request = failure.request
        if failure.status not in self._accepted or request.site == site_of_referrer(request):
            yield row(failure.url, failure.status, failure.cause, found_on(request))

    def _listed_under_alias(self, sitemap: Response) -> Iterator[Request]:
        for css, callback in ("url > loc", self.parse), ("sitemap > loc", self.begin):
            for href in sitemap.get_all(css):
                if (url := self._unaliased(sitemap, href)) != href:
                    yield sitemap.follow(url, callback, errback=self.broken)

    def _unaliased(self, page: Response, href: str) -> str:
        """A link to the public address, as one to the site that is being walked."""
        if not self.alias or (link := page.follow(href)).site != Request(self.alias).site:
            return href
        public = urlsplit(Request(self.alias).url).path.rstrip("/")
        target = urlsplit(link.url)
        if not f"{target.path}/".startswith(f"{public}/"):
            return href
        start = Request(self.url).url
        is_same_folder = f"{urlsplit(start).path}/".startswith(f"{public}/")
        root = urljoin(start, f"{public}/" if is_same_folder else ".")
        path = target.path.removeprefix(public).removeprefix("/")
        query = link.url.partition("?")[1:]
        fragment = href.strip().partition("#")[1:]
        return USER.sub("", root) + path + "".join(query + fragment)

    def _check(self, page: Response) -> Iterator[Row | Request]:
        for href in dict.fromkeys(self._unaliased(page, one) for one in references(page)):
            link = page.follow(href, errback=self.broken, ignore_include=True)
            if link.flaw == INVALID:
                yield row(href, None, INVALID, page.url)
                continue
            is_own = link.site == page.site
            link.callback, link.body_types = (self.parse, PARSED) if is_own else (self.outside, [])
            yield link
        hyperlinks = values(page, HYPERLINKS, "href") if is_html(page) else ()
        for href in dict.fromkeys(self._unaliased(page, one) for one in hyperlinks):
            link = page.follow(href)
            name = href.strip().partition("#")[2]
            if not name or link.site != page.site:
                continue
            # It goes last, so that its page has answered by then.
            options: Any = {"reuse": True, "priority": -1, "ignore_include": True}
            if link.url != page.url or lacks(page, name):
                yield page.follow(href, self.fragment, key=f"{link.url}#{name}", **options)


def found_on(request: Request) -> str | None:
    return request.referrer.url if request.referrer else None


def site_of_referrer(request: Request) -> str:
    return Request(found_on(request) or request.url).site


def row(url: str, status: int | None, cause: str, found_on: str | None) -> Row:
    return {"url": url, "status": status, "found_on": found_on, "cause": cause}


def is_html(response: Response) -> bool:
    return bool(response.content) and response.kind == "html"


def lacks(page: Response, fragment: str) -> bool:
    """As a browser judges it. `#/pears` and `#!plums` are for scripts, and `:~:` finds text."""
    name = fragment.partition(":~:")[0]
    if name.lower() in ("", "top") or name.startswith(("/", "!")) or not is_html(page):
        return False
    return anchors(page.text).isdisjoint([name, unquote(name)])


@lru_cache(maxsize=32)
def anchors(html: str) -> set[str | None]:
    page = LexborHTMLParser(html)
    ids = {node.attrs["id"] for node in page.css("[id]")}
    return ids | {node.attrs["name"] for node in page.css("a[name]")}


def references(response: Response) -> Iterator[str]:
    """What a page or a stylesheet links to or loads, as written."""
    if response.headers.get("content-type", "").lower().startswith("text/css"):
        yield from in_style(response.text)
    for href, relation in relations(response):
        is_future = NAMES_PAGE.search(relation) and is_own_path_elsewhere(response, href)
        if not (is_future or NOT_LOADED.search(relation)):
            yield href
    if not is_html(response):
        return
    for name, css in ATTRIBUTES.items():
        yield from values(response, css, name)
    for name in SETS:
        for candidates in values(response, f"[{name}]", name):
            yield from CANDIDATE.findall(candidates)
    for style in values(response, "[style]", "style"):
        yield from in_style(style)
    for sheet in response.css("style"):
        yield from in_style(sheet.text())


def relations(page: Response) -> Iterator[tuple[str, str]]:
    """The URLs in its headers and its head, each with what it is to the page."""
    yield from LINK_HEADER.findall(page.headers.get("link", ""))
    refreshes = page.headers.get_list("refresh")
    if is_html(page):
        refreshes += values(page, "meta[http-equiv=refresh i]", "content")
        yield from ((url, "preview") for url in values(page, MEDIA_METAS, "content"))
        for link in page.css("link[href]:not([href=''])"):
            yield link.attrs.sget("href"), link.attrs.sget("rel")
    yield from ((found[1], "refresh") for found in map(REFRESH.search, refreshes) if found)


def is_own_path_elsewhere(page: Response, href: str) -> bool:
    """Whether it names this very page on another site, where it may not be published yet."""
    link = page.follow(href)
    if link.site in ("", page.site):
        return False
    ours, theirs = (DEFAULT_FILE.sub("", urlsplit(url).path, 1) for url in (page.url, link.url))
    return theirs.endswith(ours) if ours else not theirs


def values(response: Response, css: str, attribute: str) -> Iterator[str]:
    return filter(None, (node.attrs.get(attribute) for node in response.css(css)))


def in_style(css: str) -> Iterator[str]:
    return (url for groups in STYLE.findall(css) for url in groups if url and url[0] != "#")
