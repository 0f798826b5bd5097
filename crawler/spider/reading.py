"""The part of a `Response` that reads it."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from selectolax.lexbor import LexborNode

from crawler import urls
from crawler.errors import Fail, UsageError
from crawler.extract import json_ld
from crawler.extract.document import Document
from crawler.extract.elements import Searchable
from crawler.memory.cache import lazy
from crawler.records.page import Page
from crawler.spider.request import Request
from crawler.urls.scope import Scope

if TYPE_CHECKING:
    import httpx

_CANONICAL = "link[rel~=canonical i]"


class Redirect(NamedTuple):
    url: str
    status: int


class Reading(Searchable):
    """`url` is the final one, after any redirects. `dropped` counts links left out, by reason."""

    def __init__(
        self,
        page: Page,
        request: Request,
        encoding: str | None = None,
        domains: frozenset[str] = frozenset(),
        scope: Scope | None = None,
    ) -> None:
        self.url = urls.without_userinfo(page.url)
        self.status = page.status
        self.content = page.content
        self.request = request
        self.meta = request.meta
        self.dropped: defaultdict[str, int] = defaultdict(int)
        self._page = page
        self._document = Document(page, encoding)
        self._domains = domains
        self._scope = scope

    def __repr__(self) -> str:
        return f"<Response {self.status} {self.url}>"

    @property
    def headers(self) -> "httpx.Headers":
        import httpx

        return httpx.Headers(
            [(n.encode("latin-1"), v.encode("latin-1")) for n, v in self._page.headers]
        )

    @property
    def stable_url(self) -> str:
        """`url` without `ignore_params`, and so the same whichever link led here."""
        return self._scope.ignored.strip(self.url) if self._scope else self.url

    @lazy
    def canonical_url(self) -> str | None:
        """What the page names as its own address, with `<link rel=canonical>` or in a header."""
        href = self.get(_CANONICAL, attr="href") if self.kind == "html" else None
        href = href or next(self._in_headers(_CANONICAL), None)
        link = self._document.base.link(href) if href else None
        return urls.without_userinfo(link.url) if link and link.site else None

    def _in_headers(self, css: str) -> Iterator[str]:
        """The targets of the headers whose HTML forms match. A bare `link` may be a feed's."""
        tree = self._document.header_tree if "rel" in css else None
        return self._values(css, "href", tree) if tree else iter(())

    @property
    def _is_copy(self) -> bool:
        return self.canonical_url not in (None, self.stable_url, self.url)

    @property
    def site(self) -> str:
        """Its host and port, without `www.`."""
        return urls.site(self.url)

    @property
    def is_included(self) -> bool:
        """Whether the settings `include` and `exclude` admit its URL."""
        return not (self._scope and self._scope.bar(self.url))

    @property
    def kind(self) -> str:
        """html, xml, json, pdf or text, by its Content-Type and its first bytes."""
        return self._document.kind

    @property
    def history(self) -> list[Redirect]:
        """The redirects that led here, from the first."""
        return [Redirect(urls.without_userinfo(hop.url), hop.status) for hop in self._page.history]

    @property
    def fetched_at(self) -> datetime:
        """When the site gave or last confirmed this response, in UTC."""
        return datetime.fromtimestamp(self._page.fetched or time.time(), UTC)

    @property
    def screenshot(self) -> str | None:
        """The path of the PNG, if the request asked for one."""
        return self._page.screenshot

    @property
    def encoding(self) -> str:
        return self._document.encoding

    @property
    def text(self) -> str:
        return self._document.text

    def raise_for_status(self) -> Self:
        """Fails the work, with no further attempt, if the status is 400 or more."""
        if self.status >= 400:
            raise Fail(cause=f"HTTP {self.status}", status=self.status)
        return self

    def json(self) -> Any:
        return json.loads(self.text)

    def css(self, query: str) -> list[LexborNode]:
        return self._matches(query)

    def css_first(self, query: str) -> LexborNode | None:
        return next(iter(self._matches(query, first=True)), None)

    def json_ld(self) -> list[Any]:
        """The page's JSON-LD objects. A block that cannot be parsed is left out."""
        return [*json_ld.objects(self.get_all(json_ld.SCRIPTS))]

    def schema(self, kind: str, path: str | None = None) -> Any:
        """What the page declares in JSON-LD, microdata or OpenGraph, or None.

        `schema("Product", "offers.price")` gives that value, and `schema("Product")` the object.
        """
        return self._document.declared.find(kind, path)

    def script_data(self, name: str) -> Any:
        """The JSON or JavaScript literal in the script with that id, or assigned to that name.

        Nothing is executed. It is None if there is no such literal.
        """
        from crawler.extract import literals

        is_script = "javascript" in self._page.media_type
        scripts = [] if is_script else self._matches("script")
        for script in scripts:
            if script.attrs.get("id") == name:
                return literals.first(script.text())
        texts = [self.text] if is_script else (script.text() for script in scripts)
        found = [value for text in texts for value in literals.assigned(text, name)]
        # A script often declares the name as empty before another fills it.
        return next((one for one in found if one not in (None, {}, [])), next(iter(found), None))

    def chunks(
        self, size: int = 2000, css: str | None = None, *, without: str | None = None
    ) -> list[dict[str, Any]]:
        """`markdown(css, without=...)`, cut at headings, and between blocks past `size`.

        Each has an `id` that no edit elsewhere changes, its `url`, `headings` and `text`.
        """
        from crawler.extract.markdown import chunks

        if not isinstance(size, int) or size < 1:
            raise UsageError(f"a chunk's size is a number of characters above 0, not {size!r}")
        marked: list[chunks.Heading] = []
        markdown = self._markdown(css, without, marked)
        url = self.stable_url
        # The views of an application all name one page as canonical.
        page = (url if "#" in url else self.canonical_url or url).removesuffix("index.html")
        return [*chunks.cut(markdown, marked, size, url=url, page=page)]

    def urljoin(self, href: str) -> str:
        """The absolute URL, without a fragment, that a browser would request for this link."""
        url = self._document.base.join(href)
        if "@" in url:
            self._joined[url] = self._document.base.link(href).url
        return url

    @lazy
    def _joined(self) -> dict[str, str]:
        """What `follow` would have requested in place of `urljoin`'s URLs with a user name."""
        return {}
