"""Any site as Markdown: `crawl site -a url=https://example.com/ -o corpus/`.

See docs/recipes/corpus.md.
"""

import asyncio
import json
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from importlib.util import find_spec
from typing import Any
from urllib.parse import urljoin

from selectolax.lexbor import LexborHTMLParser, SelectolaxError

from crawler import Failure, Patterns, Request, Response, Retry, Spider, Unreadable, UsageError

Item = dict[str, Any]

TEXT_TYPES = ("text/plain", "text/markdown", "text/x-markdown")
UNTYPED = ("", "application/octet-stream")
RELATED = "link:is([rel~=next i], [rel~=prev i], [rel~=canonical i])"
FEEDS = (
    "link[rel~=alternate i]:is([type*=rss], [type*=atom], [type*=rdf][title*=rss i])"
    ":not([title*=comment i])"
)
VIEWS = "a[href*='#/'], a[href*='#!']"
SOURCE = re.compile(r"/_sources/.*\.txt$")  # Sphinx's copy of each page
ADDRESS = re.compile(r"https?://[^\s\"\\)]*/")  # up to its last part

SCRIPTS = "script:not([type]), script[type=module], script[type*=javascript]"
AROUND_CONTENT = ["header", "nav", "footer", "noscript", "script", "style", "template"]
MOUNTS = "#app, #root, #__next, #__nuxt, #___gatsby, app-root, [data-reactroot], [aria-busy=true]"
# Servers stream a late part to the page's end, out of sight, with a script that moves it.
# Marko's are <t>. React's have such ids, and `markdown()` puts them in their places itself.
LATE_PARTS = (
    "body > :is(div[id]:is([hidden], [style*='display:none'], [style*='display: none']), "
    "template[id], t):not([role*=dialog], [id*=cookie i], [id*=consent i], [id^='S:'])"
)
CLOAKS = "[v-cloak], [ng-cloak]"  # on a template that is yet to be filled in
LEFT_TO_CLIENT = re.compile(r"<!--\$!--><template[^>]*></template>(?!<!--/\$-->)|\$RX\(")  # React's
NAVIGATION = re.compile(r"\blocation(?:(?:\.href)?\s*=[^=]|\.(?:replace|assign)\()")
WAITING = (
    "(?:loading|please wait|one moment|redirecting|you are being redirected|chargement|cargando|"
    "carregando|caricamento|"
    "laden|lädt|wird geladen|загрузка|正在加载|加载中|読み込み中)(?![a-zà-ÿ])"
)
DOTS = r"(?:\.\.\.|…)"
# A line that stands in for content, as in "Loading the list..." or "Loading... 0%".
PLACEHOLDER = re.compile(rf"(?im)^[^\w\n]*{WAITING}(?:.{{0,40}}{DOTS}[^\w\n]*| ?{DOTS}.{{0,100}})$")
# With no dots, such words count only if they are all that there is.
NOTICE = re.compile(
    rf"(?is)\W*{WAITING}(?:\W+\w+){{0,3}}\W*|.{{0,150}}\b(?:enable|requires?) javascript.{{0,150}}"
)
# What a tab shows besides its menus, with headings marked as in Markdown.
SHOWN_TEXT = """() => {
  const lines = (element) => element.innerText.split("\\n");
  const linesOf = (css) => new Set([...document.querySelectorAll(css)].flatMap(lines));
  const [around, headings] = [linesOf("header, nav, footer"), linesOf("h1, h2, h3")];
  const own = lines(document.documentElement)
    .filter((line) => line.trim() && !around.has(line))
    .map((line) => (headings.has(line) ? `# ${line}` : line));
  const shadows = [...document.querySelectorAll("*")].map((one) => one.shadowRoot?.textContent);
  return [...own, ...shadows.filter(Boolean)].join("\\n");
}"""
CODE = re.compile(r"(?ms)^[ >]*(`{3,}).*?^[ >]*\1|`[^`\n]*`")
TAG = re.compile(r"(?is)<(script|style)\b.*?</\1>|<[^>]*>")
HEADING = re.compile(r"(?m)^#+ .*")
LINK_TARGET = re.compile(r"\]\(\S*\)|<?https?://\S*")
PROMPT_REFRESH = re.compile(r"""(?i)\s*(?:10|\d)(?:\.\d*)?\s*[;,]\s*(?:url\s*=\s*)?["']?([^"']+)""")
SHORT = 200  # characters
PAGE_PATIENCE = 8  # seconds for a script to replace a placeholder
PART_PATIENCE = 3

# Where a page states each fact: in a <meta> of one of these names, or in this field of its JSON-LD.
FACTS = {
    "description": (["description", "og:description"], "description"),
    "published": (["article:published_time", "date", "dcterms.created"], "datePublished"),
    "modified": (["article:modified_time", "last-modified", "dcterms.modified"], "dateModified"),
}


class Fill(Enum):
    """How much of its content a page shows."""

    NONE = auto()
    PART = auto()
    ALL = auto()


class Site(Spider):
    name = "site"
    url = ""
    content = ""  # a selector, in place of each page's main content
    without = ""  # a selector of what to leave out
    chunks = ""  # a size in characters: each chunk is then an item
    keep = ""  # URL patterns: other pages are followed, but not kept
    render = "auto"
    # Many sites write the time of the request there, or a count of visits.
    ignore_fields = (
        *("published", "modified", "json_ld.date*", "json_ld.uploadDate"),
        *("json_ld.priceValidUntil", "json_ld.*Count"),
    )

    def __init__(self) -> None:
        for name, css in ("content", self.content), ("without", self.without):
            try:
                LexborHTMLParser("").css(css or "*")
            except SelectolaxError:
                raise UsageError(f"-a {name}={css!r} is not a CSS selector") from None
        if self.render not in ("auto", "always", "never"):
            raise UsageError(f"-a render must be auto, always or never, not {self.render!r}")
        if self.chunks != "" and not (str(self.chunks).isdecimal() and int(self.chunks)):
            raise UsageError(f"-a chunks must be a size such as 2000, not {self.chunks!r}")
        self.item_key = "id" if self.chunks else None
        self._kept = Patterns(self.keep or "*")
        self._options: dict[str, Any] = {}
        if self.render == "always":
            self._options = {"render": True, "actions": self.wait_for_page}

    def start(self) -> Iterator[Request]:
        if not self.url:
            raise UsageError("say which site to crawl: -a url=https://example.com/")
        yield Request(self.url, **self._options)

    def parse(self, response: Response) -> Iterator[Item | Request]:
        media = response.headers.get("content-type", "").partition(";")[0].strip().lower()
        is_text = media in TEXT_TYPES or (media in UNTYPED and response.kind == "text")
        if response.is_sitemap:
            yield from response.follow_sitemap(sitemaps=self.parse, **self._options)
        elif response.kind == "pdf" or is_text:
            yield from self._file(response) if self._kept.matches(response.url) else ()
        elif response.request.render and has_left_site(response):
            response.dropped["script that redirects off the site"] += 1
        elif response.kind == "html" and ("html" in media or not media):
            yield from self._page(response)
            yield from self._links(response)
        else:
            response.dropped["not HTML, PDF or text"] += 1

    def robots(self, response: Response) -> Iterator[Request]:
        if response.is_sitemap:
            yield from self.sitemap(response)
        else:
            yield self._usual_sitemap(response.request)

    def no_robots(self, failure: Failure) -> Request:
        """A site need not have the file."""
        return self._usual_sitemap(failure.request)

    def sitemap(self, response: Response) -> Iterator[Request]:
        """Some sites answer every unknown address with a page."""
        if response.is_sitemap:
            yield from response.follow_sitemap(sitemaps=self.parse, **self._options)

    def no_sitemap(self, failure: Failure) -> None:
        """It was only a guess."""

    async def wait_for_page(self, tab: Any) -> None:
        await wait_for_text(tab, PAGE_PATIENCE)

    async def wait_for_part(self, tab: Any) -> None:
        await wait_for_text(tab, PART_PATIENCE)

    def item_content(self, item: Item) -> Any:
        """Copies differ in their own address, and in the folder that their links start from."""
        name = item["url"].rpartition("/")[2]
        compared = json.dumps([item["title"], item["text"], item.get("json_ld")])
        return ADDRESS.sub("/", compared).replace(f"/{name}#", "/#")

    def _usual_sitemap(self, robots: Request) -> Request:
        """With a key of its own, it takes no page's place if it redirects."""
        url = urljoin(robots.url, "/sitemap.xml")
        return Request(
            url, self.sitemap, errback=self.no_sitemap, key="sitemap", ignore_include=True
        )

    def _file(self, response: Response) -> Iterator[Item]:
        try:
            yield from self._counted(response, self._items(response, None, {"title": None}))
        except Unreadable as error:
            response.dropped[error.cause] += 1

    def _page(self, response: Response) -> Iterator[Item | Request]:
        items = self._items(response, self.content or None, front_matter(response))
        text = "\n\n".join(item["text"] for item in items)
        if is_redirect(response, text):
            response.dropped["page that only redirects"] += 1
            return
        is_rendered = response.request.render
        fill = fill_of(text) if response.css_first(SCRIPTS) else Fill.ALL
        lacks_part = fill is Fill.PART or (not is_rendered and awaits_script(response, text))
        may_render = self.render == "auto" and not is_rendered
        if may_render and (fill is Fill.NONE or is_shell(response)):
            yield rendered(response, self.wait_for_page)
        elif may_render and (lacks_part or may_hide_menu(response)) and has_browser_extra():
            yield rendered(response, self.wait_for_part)
        elif fill is Fill.NONE and is_rendered:
            raise Retry(f"the page still says {text[:SHORT]!r}", cause="only a placeholder")
        elif fill is Fill.NONE:
            response.dropped["page that is only a placeholder"] += 1
        elif self._kept.matches(response.url):
            if lacks_part:
                response.dropped["part of a page that a script had yet to show"] += 1
            yield from self._counted(response, items)

    def _links(self, response: Response) -> Iterator[Request]:
        found = response.follow_all(pdfs=True, **self._options)
        yield from (link for link in found if not SOURCE.search(link.url))
        yield from response.follow_all(RELATED, **self._options)
        yield from response.follow_all(FEEDS, ignore_include=True)
        if response.request.render == "optional":
            views = response.follow_all(VIEWS, render="optional", actions=self.wait_for_page)
            yield from (view for view in views if "#" in view.url)
        if not response.request.referrer:  # the start page
            yield response.follow(
                "/robots.txt", self.robots, errback=self.no_robots, ignore_include=True
            )

    def _items(self, response: Response, css: str | None, fields: Item) -> list[Item]:
        without = self.without or None
        if self.chunks:
            return response.chunks(int(self.chunks), css, without=without)
        text = response.markdown(css, without=without)
        has_content = text.strip() or (not css and "json_ld" in fields)
        return [{"url": response.stable_url, **fields, "text": text}] if has_content else []

    def _counted(self, response: Response, items: list[Item]) -> list[Item]:
        if not items:
            has_selector = self.content and response.kind == "html"
            where = f" in -a content={self.content}" if has_selector else ""
            response.dropped[f"page with no text{where}"] += 1
        return items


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


def has_left_site(response: Response) -> bool:
    """Whether a script took the tab elsewhere. The start URL may redirect where it likes."""
    is_start = not response.request.referrer
    return response.site != response.request.site and not (is_start and response.history)


def is_redirect(response: Response, text: str) -> bool:
    """Whether it only sends its reader on, as static sites do for a page that has moved."""
    if not is_short(text):
        return False
    metas = response.get_all("meta[http-equiv=refresh i]:not(noscript *)", attr="content")
    found = map(PROMPT_REFRESH.match, [*metas, response.headers.get("refresh", "")])
    return any(response.urljoin(match[1]) != response.urljoin("") for match in found if match)


def fill_of(text: str) -> Fill:
    """By the text that a reader sees."""
    prose = CODE.sub("code", text)
    body = HEADING.sub("", prose).strip()
    if NOTICE.fullmatch(body):
        return Fill.NONE
    if not PLACEHOLDER.search(body or prose):
        return Fill.ALL
    return Fill.PART if PLACEHOLDER.sub("", body).strip() else Fill.NONE


def awaits_script(response: Response, text: str) -> bool:
    """Whether its markup shows that a reader would get other text than this."""
    if response.css_first(CLOAKS) or LEFT_TO_CLIENT.search(response.text):
        return True
    if is_short(text) and any(map(NAVIGATION.search, response.get_all(SCRIPTS))):
        return True
    return has_late_part(response)


def is_short(text: str) -> bool:
    return len(LINK_TARGET.sub("", text)) <= SHORT


def may_hide_menu(response: Response) -> bool:
    """Whether it is a start page with no link into its site, which a script may add."""
    if response.request.referrer or not response.css_first("script[src]"):
        return False
    links = (response.follow(link) for link in response.css("a[href]:not([href^='#'])"))
    return not any(link.site == response.site for link in links)


def has_late_part(response: Response) -> bool:
    """Whether hidden text is followed by a script that names it."""
    for part in response.css(LATE_PARTS):
        after = part.next
        while after and not after.is_element_node:
            after = after.next
        script = after.text() if after and after.tag == "script" else ""
        is_named = script and part.attrs.sget("id") in script
        # A template's text is only in its markup.
        if is_named and TAG.sub("", part.html or "").strip():
            return True
    return False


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
    return is_unfilled or not text or NOTICE.fullmatch(text) is not None


def has_browser_extra() -> bool:
    """Without it, a page that has some of its text is better kept than skipped."""
    return find_spec("playwright") is not None


def rendered(response: Response, actions: Any) -> Request:
    key = f"rendered {response.stable_url}"
    return Request(response.url, render="optional", actions=actions, key=key, ignore_include=True)


async def wait_for_text(tab: Any, seconds: float) -> None:
    """A timer may bring the content, and the browser itself waits only for requests."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(Exception):  # it is navigating
            text = await tab.evaluate(SHOWN_TEXT)
            if text.strip() and fill_of(text) is Fill.ALL:
                return
        await asyncio.sleep(0.1)
