"""Any site as Markdown: `crawl site -a url=https://example.com/ -o corpus/`. See docs/corpus.md."""

import json
import re
from collections.abc import Iterator
from typing import Any

from selectolax.lexbor import LexborHTMLParser, SelectolaxError

from crawler import Failure, Patterns, Request, Response, Spider, Unreadable, UsageError

Item = dict[str, Any]

TEXT_TYPES = ("text/plain", "text/markdown", "text/x-markdown")
UNTYPED = ("", "application/octet-stream")
RELATED = "link:is([rel~=next i], [rel~=prev i], [rel~=canonical i])"
FEEDS = "link[rel~=alternate i]:is([type*=rss], [type*=atom]):not([title*=comment i])"
VIEWS = "a[href*='#/'], a[href*='#!']"
SOURCE = re.compile(r"/_sources/.*\.txt$")  # Sphinx's copy of each page
ADDRESS = re.compile(r"https?://[^\s\"\\)]*/")  # up to its last part

SCRIPTS = "script:not([type]), script[type=module], script[type*=javascript]"
AROUND_CONTENT = ["header", "nav", "footer", "noscript", "script", "style", "template"]
MOUNTS = "#app, #root, #__next, #__nuxt, #___gatsby, app-root, [data-reactroot], [aria-busy=true]"
PLACEHOLDER = re.compile(
    r"(?i)\W*(loading|please wait)\b.{0,30}|.*\b(enable|requires?) javascript.*"
)
SHORT = 200  # characters

# Where a page states each fact: in a <meta> of one of these names, or in this field of its JSON-LD.
FACTS = {
    "description": (["description", "og:description"], "description"),
    "published": (["article:published_time", "date", "dcterms.created"], "datePublished"),
    "modified": (["article:modified_time", "last-modified", "dcterms.modified"], "dateModified"),
}


class Site(Spider):
    name = "site"
    url = ""
    content = ""  # a selector, in place of each page's main content
    chunks = ""  # a size in characters: each chunk is then an item
    keep = ""  # URL patterns: other pages are followed, but not kept
    render = "auto"

    def __init__(self) -> None:
        try:
            LexborHTMLParser("").css(self.content or "*")
        except SelectolaxError:
            raise UsageError(f"-a content={self.content!r} is not a CSS selector") from None
        if self.render not in ("auto", "always", "never"):
            raise UsageError(f"-a render must be auto, always or never, not {self.render!r}")
        if self.chunks != "" and not (str(self.chunks).isdecimal() and int(self.chunks)):
            raise UsageError(f"-a chunks must be a size such as 2000, not {self.chunks!r}")
        self.item_key = "id" if self.chunks else None
        self._kept = Patterns(self.keep or "*")
        self._options: dict[str, Any] = {"render": True} if self.render == "always" else {}

    def start(self) -> Iterator[Request]:
        if not self.url:
            raise UsageError("say which site to crawl: -a url=https://example.com/")
        yield Request(self.url, render=self.render == "always")

    def parse(self, response: Response) -> Iterator[Item | Request]:
        media = response.headers.get("content-type", "").partition(";")[0].strip().lower()
        is_text = media in TEXT_TYPES or (media in UNTYPED and response.kind == "text")
        if response.is_sitemap:
            yield from response.follow_sitemap(sitemaps=self.parse, **self._options)
        elif response.kind == "pdf" or is_text:
            try:
                yield from self._items(response, None, {"title": None})
            except Unreadable as error:
                response.dropped[error.cause] += 1
        elif response.kind == "html" and ("html" in media or not media):
            if self.render == "auto" and not response.request.render and is_shell(response):
                key = f"rendered {response.stable_url}"
                yield Request(response.url, render="optional", key=key, ignore_include=True)
            else:
                yield from self._items(response, self.content or None, front_matter(response))
            yield from self._links(response)
        else:
            response.dropped["not HTML, PDF or text"] += 1

    def robots(self, response: Response) -> Iterator[Request]:
        if response.is_sitemap:
            yield from response.follow_sitemap(sitemaps=self.parse, **self._options)

    def no_robots(self, failure: Failure) -> None:
        """A site need not have the file."""

    def item_content(self, item: Item) -> Any:
        """Copies differ in their own address, and in the folder that their links start from."""
        name = item["url"].rpartition("/")[2]
        compared = json.dumps([item["title"], item["text"], item.get("json_ld")])
        return ADDRESS.sub("/", compared).replace(f"/{name}#", "/#")

    def _links(self, response: Response) -> Iterator[Request]:
        found = response.follow_all(pdfs=True, **self._options)
        yield from (link for link in found if not SOURCE.search(link.url))
        yield from response.follow_all(RELATED, **self._options)
        yield from response.follow_all(FEEDS, ignore_include=True)
        if response.request.render == "optional":
            views = response.follow_all(VIEWS, render="optional")
            yield from (view for view in views if "#" in view.url)
        if not response.request.referrer:  # the start page
            yield response.follow(
                "/robots.txt", self.robots, errback=self.no_robots, ignore_include=True
            )

    def _items(self, response: Response, css: str | None, fields: Item) -> Iterator[Item]:
        if not self._kept.matches(response.url):
            return
        found = []
        if self.chunks:
            found = response.chunks(int(self.chunks), css)
        elif (text := response.markdown(css)).strip() or (not css and "json_ld" in fields):
            found = [{"url": response.stable_url, **fields, "text": text}]
        if not found:
            where = f" in -a content={css}" if css else ""
            response.dropped[f"page with no text{where}"] += 1
        yield from found


def front_matter(response: Response) -> Item:
    json_ld = response.json_ld()
    metas = {
        (meta.attrs.get("name") or meta.attrs.get("property") or "").lower(): meta.attrs["content"]
        for meta in response.select("meta[content]")
    }
    facts: Item = {"language": response.get("html", attr="lang")}
    for field, (names, in_json_ld) in FACTS.items():
        stated = [*map(metas.get, names), *(one.get(in_json_ld) for one in json_ld)]
        facts[field] = next((one.strip() for one in stated if one and isinstance(one, str)), None)
    facts["json_ld"] = json_ld
    return {"title": response.get("title")} | {name: one for name, one in facts.items() if one}


def is_shell(response: Response) -> bool:
    """Whether a script has yet to write the page's content."""
    if not response.css_first(SCRIPTS):
        return False
    page = LexborHTMLParser(response.text)
    page.strip_tags(AROUND_CONTENT)
    text = " ".join(page.body.text(separator=" ").split()) if page.body else ""
    if len(text) > SHORT:
        return False
    mount = page.css_first(MOUNTS)
    is_unfilled = mount is not None and not mount.css_first("h1, h2, h3")
    return is_unfilled or not text or PLACEHOLDER.fullmatch(text) is not None
