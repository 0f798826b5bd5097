"""A broken-link checker: `crawl links -a url=https://example.com/ -o broken.csv`.

Each link that fails is an item, with its cause and a page that it is on. See docs/links.md.
"""

import re
from collections.abc import Iterator
from typing import Any

from crawler import Failure, Request, Response, Spider, UsageError, urls

Row = dict[str, Any]

PARSED = ["text/html", "application/xhtml+xml", "text/css"]
ATTRIBUTES = {
    "href": "a, area, link:not([rel~=preconnect i], [rel~=dns-prefetch i], [rel~=pingback i])",
    "src": "img, script, iframe, frame, audio, video, source, track, embed, input",
    "poster": "video",
    "data": "object",
    "cite": "blockquote, q, ins, del",
    "background": "body, table, td, th",
}
# A URL in a srcset may have commas within it, but not at its end.
CANDIDATE = re.compile(r"([^\s,](?:\S*[^\s,])?)(?:,+|\s[^,]*|$)")
REFRESH = re.compile(r"""(?i)[;,]\s*(?:url\s*=\s*)?["']?([^"']+)""")
# Comments and other strings are matched too, so that nothing within them is taken for a URL.
STYLE = re.compile(
    r"""(?isx) /\*.*?(?:\*/|\Z) | @namespace[^;]* | "[^"\n]*" | '[^'\n]*'
    | (?:url\(|@import)\s* (?:"([^"\n]*)" | '([^'\n]*)') | url\(\s* ([^\s()]+)"""
)


class Links(Spider):
    name = "links"
    url = ""
    item_key = "url"
    ignore_fields = "found_on"  # of several pages with one link, any may be the first
    settings = {
        "keep_responses": False,
        "max_attempts": 3,
        "outages": "fail",
        "max_drop": 1,
        "max_stale": 1,
    }

    def start(self) -> Iterator[Request]:
        if not self.url:
            raise UsageError("say which site to check: -a url=https://example.com/")
        yield Request(self.url, errback=self.broken, body_types=PARSED)

    def parse(self, response: Response) -> Iterator[Row | Request]:
        site = urls.site(response.url)
        if site != urls.site(found_on(response.request) or response.url):
            return
        for href in dict.fromkeys(references(response)):
            link = response.follow(href, errback=self.broken)
            if link.flaw == urls.INVALID:
                yield row(href, None, link.flaw, response.url)
                continue
            is_own = link.flaw or urls.site(link.url) == site
            link.callback, link.body_types = (self.parse, PARSED) if is_own else (self.outside, [])
            yield link

    def outside(self, response: Response) -> Iterator[Request]:
        """Another site's link is sound. If it led back to this site, that page is yet unread."""
        url = response.url
        if urls.site(url) == urls.site(found_on(response.request) or ""):
            yield Request(url, errback=self.broken, body_types=PARSED, key=f"own {url}")

    def broken(self, failure: Failure) -> Row:
        request = failure.request
        url = urls.without_userinfo(request.url)
        return row(url, failure.status, failure.cause, found_on(request))


def found_on(request: Request) -> str | None:
    return request.referrer.url if request.referrer else None


def row(url: str, status: int | None, cause: str, found_on: str | None) -> Row:
    return {"url": url, "status": status, "found_on": found_on, "cause": cause}


def references(response: Response) -> Iterator[str]:
    """What a page or a stylesheet links to or loads, as written."""
    if not response.content:
        return
    if response.headers.get("content-type", "").lower().startswith("text/css"):
        yield from in_style(response.text)
        return
    for name, tags in ATTRIBUTES.items():
        yield from values(response, tags, name)
    for candidates in values(response, "img, source", "srcset"):
        yield from CANDIDATE.findall(candidates)
    for content in values(response, "meta[http-equiv=refresh i]", "content"):
        yield from REFRESH.findall(content)[:1]
    for style in values(response, "[style]", "style"):
        yield from in_style(style)
    for sheet in response.css("style"):
        yield from in_style(sheet.text())


def values(response: Response, css: str, attribute: str) -> Iterator[str]:
    return filter(None, (node.attrs.get(attribute) for node in response.css(css)))


def in_style(css: str) -> Iterator[str]:
    return (url for groups in STYLE.findall(css) for url in groups if url and url[0] != "#")
