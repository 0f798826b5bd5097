"""What a callback receives, and what an errback does."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any, Unpack

from selectolax.lexbor import LexborNode

from crawler import urls
from crawler.extract import forms, links
from crawler.extract.css import wants_values
from crawler.extract.elements import Element
from crawler.memory.cache import lazy
from crawler.spider.reading import Reading
from crawler.spider.request import Callback, Options, Request
from crawler.text.secrets import harmless
from crawler.urls.referrers import Referrer, policy_of


class Response(Reading):
    """A page that can be read, and that leads to further requests."""

    _visitor = links.Visitor.ANONYMOUS  # supplied by the engine

    @lazy
    def captured(self) -> "list[Response]":
        """The answers to the page's own requests that match `capture`, in the order of asking."""
        return [
            Response(
                page,
                Request(page.url, method=method, session=self.request.session),
                domains=self._domains,
                scope=self._scope,
            )
            for method, page in self._page.captured
        ]

    def follow(
        self,
        href: str | Element | LexborNode | None,
        callback: Callback = None,
        **options: Unpack[Options],
    ) -> Request:
        """A request for a link, on any host. One that leads nowhere is dropped and counted."""
        request = Request.template(callback, options).inheriting(self.request.session)
        if isinstance(href, Element):
            inner = [] if href.attrs.get("href") else href.select("a[href]")
            href = (inner or [href])[0]._node
        if isinstance(href, LexborNode):
            href = self._href_of(href)
        if href is None:
            return request.at("", urls.INVALID)
        link = (self._view if request.render else self._document.base.link)(str(href))
        is_anonymous = self._visitor is links.Visitor.ANONYMOUS
        if link.site and not is_anonymous and self._signs_out(link.url):
            return request.at(link.url, urls.SIGN_OUT)
        # An API's cursor can be long without being a trap.
        flaw = urls.flaw(link.url) if link.flaw == urls.TOO_LONG else link.flaw
        return self._from_here(self._as_linked(request.at(link.url, flaw)))

    def follow_all(
        self,
        css: str | None = None,
        callback: Callback = None,
        *,
        pdfs: bool = False,
        **options: Unpack[Options],
    ) -> list[Request]:
        """Requests for the matching links that are in scope, other than media and archives."""
        template = Request.template(callback, options).inheriting(self.request.session)
        template.confined = not self._domains
        site = urls.site(self.url)
        domains = self._domains
        requests: list[Request] = []
        found = self._document.outline.targets if css is None else self._hrefs(css)
        met = set()
        is_anonymous = self._visitor is links.Visitor.ANONYMOUS
        resolve = self._view if template.render else self._document.base.link
        for url, link_site, flaw, is_media in map(resolve, found):
            if url in met:
                continue
            met.add(url)
            if flaw:
                self.dropped[flaw] += 1
            elif not is_anonymous and self._signs_out(url):
                self.dropped[urls.SIGN_OUT] += 1
            elif not (urls.within(url, domains) if domains else link_site == site):
                self.dropped[urls.OFF_SITE] += 1
            elif is_media and not (pdfs and urls.is_pdf(url)):
                self.dropped[urls.MEDIA] += 1
            else:
                requests.append(template.at(url))
        if requests and self._document.link_policies:
            requests = [*map(self._as_linked, requests)]
        return [*map(self._from_here, requests)] if template.headers else requests

    def follow_next(self, callback: Callback = None, **options: Unpack[Options]) -> list[Request]:
        """The request for a listing's next page in a list, which is empty on the last page.

        It goes to the running callback, unless another is given.
        """
        from crawler.extract import paging

        href = next(self._in_headers("link[rel~=next i]"), None)
        if not href and self.kind == "html":
            href = paging.next_href(self._document.tree, self._document.base, self.url)
        if not href:
            return []
        request = self.follow(href, callback or self.request.callback, **options)
        request.confined = not self._domains and request.site == self.site
        return [request]

    def follow_sitemap(
        self, callback: Callback = None, *, sitemaps: Callback = None, **options: Unpack[Options]
    ) -> Iterator[Request]:
        """Requests for the pages in scope that a sitemap, a feed or an llms.txt lists.

        Those that an index or a robots.txt lists go to `sitemaps`, or else to this same callback.
        """
        from crawler.spider.sitemaps import listed

        page = Request.template(callback, options)
        index = Request.template(sitemaps or self.request.callback, {"ignore_include": True})
        page.confined = index.confined = not self._domains
        own_sites = ("", self.site)  # a flawed request has none, and is counted for its flaw
        for request in listed(self, page, index):
            if request.confined and request.site not in own_sites:
                self.dropped[urls.OFF_SITE] += 1
            else:
                yield request

    @property
    def is_sitemap(self) -> bool:
        """Whether it is a sitemap, a feed, an llms.txt, or a robots.txt with a Sitemap line."""
        from crawler.spider.sitemaps import is_one

        return is_one(self.url, self.content)

    def _hrefs(self, css: str) -> Iterable[str]:
        found: Iterable[str] = self._values(css, "href")
        if self.kind == "xml" and not wants_values(css):
            found = filter(None, map(self._href_of, self._matches(css)))
        return chain(found, self._in_headers(css))

    def _href_of(self, node: LexborNode) -> str | None:
        href = node.attrs.get("href")
        if href is None or self.kind != "xml":
            return href
        return self._document.base.within(links.xml_bases(node)).link(href).url

    def _as_linked(self, request: Request) -> Request:
        """Its link may have a referrer policy of its own."""
        if policy := self._document.link_policies.get(request.url.partition("#")[0]):
            request.referrer = Referrer(self.url, policy)
        return request

    def _from_here(self, request: Request) -> Request:
        """The page chose where it goes, so the user's headers may not be meant for there."""
        if request.headers and not request.flaw and urls.leaves_site(self.url, request.url):
            request.headers = harmless(request.headers)
        if not request.flaw:  # it may go to `self.fetch` in `login`, which has no page
            request.url = urls.lend_userinfo(self._page.url, request.url)
        return request

    @lazy
    def _referrer(self) -> Referrer:
        metas = self._document.outline.referrer_policies if self._document.kind == "html" else []
        return Referrer(self.url, policy_of(self._page.headers, metas))

    def _view(self, href: str) -> links.Link:
        """A link for a browser, in which a fragment may name a view."""
        link = self._document.base.link(href)
        if link.flaw:
            return link
        if view := urls.view(href):
            return link._replace(url=link.url + view)
        is_section = href.lstrip().startswith("#") and href.strip() not in ("#/", "#!", "#!/")
        return link._replace(url=link.url + urls.view(self.url)) if is_section else link

    def _signs_out(self, url: str) -> bool:
        """Cookies alone may not be a session, so then both its URL and its label must say so."""
        if self._visitor is links.Visitor.SIGNED_IN:
            return links.signs_out(url) or url in self._labelled_sign_out
        return links.signs_out(url) and url in self._labelled_sign_out

    @lazy
    def _labelled_sign_out(self) -> set[str]:
        return links.labelled_sign_out(self._document.tree, self._document.base)

    def submit(
        self,
        css: str = "form",
        fields: Mapping[str, Any] | None = None,
        callback: Callback = None,
        *,
        click: str | None = None,
        **options: Unpack[Options],
    ) -> Request:
        """The request that a browser sends for a form, with `fields` filled in (None removes one).

        `click` selects the button, which is otherwise the form's first. Of the forms that match,
        it takes the first that has the most of `fields`.
        """
        for selector in filter(None, (css, click)):
            self._matches(selector)  # a malformed one names itself
        form = forms.Form(self._document.tree, css, click, fields or ())
        action = self.urljoin(form.action) if form.action.strip() else self._page.url
        is_stray = fields and form.names.isdisjoint(fields)
        if is_stray and (
            links.signs_out(self._document.base.link(action).url) or links.says_sign_out(form.label)
        ):
            raise ValueError(f"the form {css!r} signs out, and has none of the fields given")
        url, method, body, own = form.encode(action, fields or {}, self.encoding)
        headers = {**own, **(options.get("headers") or {})}
        if method == "POST":
            headers.setdefault("Origin", urls.origin(self.url))
        sent: Options = {**options, "method": method, "data": body, "headers": headers}
        request = Request(url, callback, **sent)
        # It may go to `self.fetch`, which has no page.
        request.referrer = Referrer(self.url, form.referrer_policy or self._referrer.policy)
        return self._from_here(request).inheriting(self.request.session)


@dataclass(frozen=True)
class Failure:
    """How a request ended. `error` is the full text, and `cause` the label that reports use."""

    request: Request
    status: int | None
    cause: str
    error: str
    response: Response | None

    @property
    def url(self) -> str:
        """The request's, without any user name and password."""
        return urls.without_userinfo(self.request.url)
