"""Running a callback on a response. Both the worker and `crawl parse` come here."""

from collections.abc import Callable
from typing import Any

from crawler import urls
from crawler.errors import BadResult
from crawler.extract.links import Visitor
from crawler.options.settings import Settings
from crawler.records.page import Page
from crawler.records.work import SITEMAP
from crawler.spider.jobs import hook
from crawler.spider.request import Request
from crawler.spider.response import Failure, Response
from crawler.spider.thread import outside_loop
from crawler.text.secrets import has_credentials
from crawler.worker.encoding import Encoder
from crawler.worker.yields import Seen, Yields


class Runner:
    def __init__(self, encoder: Encoder, settings: Settings) -> None:
        self._encoder = encoder
        self._job = encoder.job
        self._rules = encoder.rules
        has_hook = hook(self._job, "login") or hook(self._job, "prepare_request")
        self._signs_in = bool(has_hook) or has_credentials(settings.headers)

    def respond(self, page: Page, request: Request, *, has_cookies: bool = False) -> Response:
        rules = self._rules
        response = Response(page, request, rules.encoding, rules.domains, rules.scope)
        if self._signs_in or has_credentials(request.headers):
            response._visitor = Visitor.SIGNED_IN
        elif has_cookies:
            response._visitor = Visitor.WITH_COOKIES
        return response

    def yields(self, step: str, depth: int, url: str, session: str | None, seen: Seen) -> Yields:
        """For what is found on a page of this depth. A sitemap's pages are start pages."""
        found_at = depth + (step != SITEMAP)
        return Yields(self._encoder, seen, found_at, urls.is_local(url), session)

    def run(self, step: str, argument: Response | Failure, yields: Yields) -> Any:
        """Returns what is left to await, if the callback is `async`."""
        return outside_loop(yields.gather, self._method(step), argument)

    def _method(self, step: str) -> Callable[[Any], Any]:
        if step == SITEMAP:
            from crawler.spider.sitemaps import parse

            return parse
        method: Callable[[Any], Any] | None = getattr(self._job, step, None)
        if not method:
            raise BadResult(f"the spider no longer has the callback '{step}'")
        return method
