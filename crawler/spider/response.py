"""What a callback receives."""

import codecs
import contextlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from selectolax.lexbor import LexborHTMLParser, LexborNode
from w3lib.encoding import html_encoding, to_unicode

from crawler import scrapy, urls
from crawler.errors import UsageError
from crawler.extract import forms
from crawler.extract.links import Base
from crawler.records.page import Page
from crawler.spider.request import Callback, Request

if TYPE_CHECKING:
    import httpx
    import parsel

T = TypeVar("T")


class lazy(Generic[T]):
    """Python 3.11's `cached_property` takes one lock for all instances; responses need none."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: Any = None) -> T:
        if instance is None:
            raise AttributeError(self._compute.__name__)
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value


class Response:
    """`url` is the final one, after any redirects. `dropped` counts links left out, by reason."""

    def __init__(
        self,
        page: Page,
        request: Request,
        encoding: str | None = None,
        domains: frozenset[str] = frozenset(),
    ) -> None:
        self.url = urls.without_userinfo(page.url)
        self.status = page.status
        self.content = page.content
        self.request = request
        self.meta = request.meta
        self.dropped: defaultdict[str, int] = defaultdict(int)
        self._page = page
        self._forced = "utf-8" if page.rendered else encoding
        self._domains = domains

    def __repr__(self) -> str:
        return f"<Response {self.status} {self.url}>"

    @property
    def headers(self) -> "httpx.Headers":
        import httpx

        return httpx.Headers(
            [(n.encode("latin-1"), v.encode("latin-1")) for n, v in self._page.headers]
        )

    @lazy
    def encoding(self) -> str:
        # w3lib panics on a body that ends in `<meta`.
        body = self.content + b" " if self.content[-5:].lower() == b"<meta" else self.content
        return self._forced or html_encoding(self._page.header("content-type"), body, url=self.url)

    @lazy
    def text(self) -> str:
        return to_unicode(self.content, self.encoding).removeprefix("\ufeff")

    def json(self) -> Any:
        return json.loads(self.text)

    @lazy
    def _tree(self) -> LexborHTMLParser:
        is_utf8 = self.encoding == "utf-8" and not self.content.startswith(codecs.BOM_UTF8)
        return LexborHTMLParser(self.content if is_utf8 else self.text)  # which it would encode

    def css(self, query: str) -> list[LexborNode]:
        return self._tree.css(_checked(query))

    def css_first(self, query: str) -> LexborNode | None:
        return self._tree.css_first(_checked(query))

    @overload
    def get(self, query: str, *, attr: str | None = None) -> str | None: ...

    @overload
    def get(self, query: str, default: T, *, attr: str | None = None) -> str | T: ...

    def get(self, query: str, default: Any = None, *, attr: str | None = None) -> Any:
        """The text, or the attribute `attr`, of the first match; `default` if there is none."""
        return next(_values(self.css(query), attr), default)

    def get_all(self, query: str, *, attr: str | None = None) -> list[str]:
        return [*_values(self.css(query), attr)]

    @lazy
    def _selector(self) -> "parsel.Selector":
        import parsel

        is_xml = (self._page.header("content-type") or "").partition(";")[0].endswith("xml")
        if is_xml and "<html" not in self.text[:1000]:
            selector = parsel.Selector(self.text, type="xml")
            selector.remove_namespaces()
            return selector
        return parsel.Selector(self.text, type="html")

    def xpath(self, query: str, **variables: Any) -> "parsel.SelectorList[parsel.Selector]":
        """parsel's selectors, as in Scrapy: call `.get()` or `.getall()` on the result."""
        return self._selector.xpath(query, **variables)

    def json_ld(self) -> list[Any]:
        """The page's JSON-LD objects. A block that cannot be parsed is left out."""
        from extruct.jsonld import JsonLdExtractor

        found = []
        for script in self.xpath("//script[@type='application/ld+json']"):
            with contextlib.suppress(ValueError):
                found += JsonLdExtractor().extract_items(script.root)
        return found

    def markdown(self) -> str:
        """The page's main text, without navigation and other boilerplate."""
        import trafilatura

        return (
            trafilatura.extract(self.text, output_format="markdown", include_comments=False) or ""
        )

    @lazy
    def _base(self) -> Base:
        base = Base(self._page.url, self.encoding)
        for declared in self._tree.tags("base"):
            if "href" in declared.attrs:
                link = base.link(declared.attrs.sget("href"))
                return Base(link.url, self.encoding) if link.site else base
        return base

    def urljoin(self, href: str) -> str:
        """The absolute URL, without a fragment, that a browser would request for this link."""
        return self._base.link(href).url

    def follow(
        self, href: str | LexborNode | None, callback: Callback = None, **options: Any
    ) -> Request:
        """A request for a link, on any host. One that leads nowhere is dropped and counted."""
        request = Request.template(callback, options)
        if isinstance(href, LexborNode):
            href = href.attrs.get("href")
        if href is None:
            return request.at("", urls.INVALID)
        link = self._base.link(str(href))
        # An API's cursor can be long without being a trap.
        return request.at(
            link.url, urls.flaw(link.url) if link.flaw == urls.TOO_LONG else link.flaw
        )

    def follow_all(
        self, css: str = "a[href]", callback: Callback = None, **options: Any
    ) -> list[Request]:
        """Requests for the matching links that are in scope, other than media and archives."""
        template = Request.template(callback, options)
        template.confined = not self._domains
        site, domains, requests = urls.site(self.url), self._domains, []
        hrefs: Any = {node.attrs.get("href"): None for node in self.css(css)}
        hrefs.pop(None, None)
        for url, link_site, flaw, is_media in dict.fromkeys(map(self._base.link, hrefs)):
            if flaw:
                self.dropped[flaw] += 1
            elif not (urls.within(url, domains) if domains else link_site == site):
                self.dropped[urls.OFF_SITE] += 1
            elif is_media:
                self.dropped[urls.MEDIA] += 1
            else:
                requests.append(template.at(url))
        return requests

    def submit(
        self,
        css: str = "form",
        fields: Mapping[str, Any] | None = None,
        callback: Callback = None,
        *,
        click: str | None = None,
        **options: Any,
    ) -> Request:
        """The request that a browser sends for a form, with `fields` filled in (None removes one).

        `click` selects the button, which is otherwise the form's first.
        """
        form = forms.Form(self._tree, css, click)
        action = self.urljoin(form.action) if form.action.strip() else self._page.url
        url, method, body, headers = form.encode(action, fields or {}, self.encoding)
        headers |= {"Referer": self.url, **(options.pop("headers", None) or {})}
        if method == "POST":
            headers.setdefault("Origin", urls.origin(self.url))
        return Request(url, callback, method=method, data=body, headers=headers, **options)


def _checked(query: str) -> str:
    if not isinstance(query, str):
        raise UsageError(f"expected a CSS selector, not a {type(query).__name__}")
    if "::text" in query or "::attr(" in query:
        raise UsageError(f"{query!r} is not standard CSS; {scrapy.SELECTORS}")
    return query


def _values(nodes: list[LexborNode], attr: str | None) -> Iterator[str]:
    for node in nodes:
        if attr is None:
            yield " ".join(node.text().split())
        elif attr in node.attrs:
            yield node.attrs.sget(attr)
