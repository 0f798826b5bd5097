"""The methods of a job that the fetch chain calls, each on the spider's thread."""

import inspect
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from crawler.errors import Fail, Halted, Setback, explain
from crawler.records.page import Page
from crawler.records.work import Claim
from crawler.spider.jobs import Job, hook
from crawler.spider.request import Request
from crawler.spider.response import Response
from crawler.spider.rules import Rules
from crawler.spider.thread import SpiderThread, outside_loop, stopping_on_error

# That of the login or the page which the spider's code is running for.
current_session: ContextVar[str | None] = ContextVar("session", default=None)
# The page or task whose attempt a failure of `self.fetch` ends.
current_work: ContextVar[Claim | None] = ContextVar("work", default=None)


def _takes_argument(method: Callable[..., Any]) -> bool:
    """One with a default is the spider's own business, unless it is called `session`."""
    first = next(iter(inspect.signature(method).parameters.values()), None)
    if first is None or first.kind > first.POSITIONAL_OR_KEYWORD:
        return False
    return first.name == "session" or first.default is first.empty


class Hooks:
    def __init__(self, job: Job, rules: Rules, thread: SpiderThread) -> None:
        self.job = job
        self.rules = rules
        self.thread = thread
        self.signs_in = hook(job, "login") is not None
        self.login_takes_name = self.signs_in and _takes_argument(job.login)
        self.prepares = hook(job, "prepare_request") is not None
        self._logged_out = hook(job, "logged_out")
        self._check = hook(job, "check_response")
        self.checks_login = self._logged_out is not None

    def respond(self, page: Page, request: Request) -> Response:
        rules = self.rules
        return Response(page, request, rules.encoding, rules.domains, rules.scope)

    async def transport(self) -> Any:
        """An attribute of this name that is no method is the spider's own business."""
        if not callable(own := hook(self.job, "transport")):
            return None
        with stopping_on_error("transport()"):
            return await self.thread.call(own, patient=True)

    async def login(self, session: str | None) -> None:
        current_session.set(session)
        current_work.set(None)
        arguments = [session] if self.login_takes_name else []
        await self.thread.call(partial(outside_loop, self.job.login, *arguments))

    async def check(self, response: Response) -> None:
        if self._check:
            await self.thread.call(partial(outside_loop, self._check, response))

    async def logged_out(self, page: Page, request: Request) -> bool:
        if self._logged_out is None or page.status == 304:
            return False
        try:
            ask = partial(self._logged_out, self.respond(page, request))
            return bool(await self.thread.call(ask))
        except Exception as error:
            cause, text = explain(error)
            raise Fail(text, cause=cause, status=page.status) from None

    async def prepare(
        self, method: str, url: str, headers: dict[str, str], body: bytes
    ) -> tuple[str, str, dict[str, str], bytes]:
        import httpx

        try:
            fields = [(n.encode(), v.encode(errors="surrogateescape")) for n, v in headers.items()]
            request = httpx.Request(method, url, headers=fields, content=body)
        except (httpx.InvalidURL, ValueError) as error:
            raise Fail(f"the request cannot be sent: {error}", cause="bad request") from None
        parsed = request.url
        # The backend adds these, to fit whatever the hook makes of the request.
        for name in {"Host", "Content-Length"} - headers.keys():
            request.headers.pop(name, None)
        try:
            await self.thread.call(partial(self.job.prepare_request, request))
        except (Setback, Halted):
            raise
        except Exception as error:
            raise Halted(f"prepare_request() failed:\n{explain(error)[1]}") from None
        url = url if request.url == parsed else str(request.url)  # httpx respells URLs
        headers = {n.decode(): v.decode(errors="surrogateescape") for n, v in request.headers.raw}
        return request.method, url, headers, request.content

    def actions(self, request: Request) -> Callable[[Any], Awaitable[Any]] | None:
        """What the request wants done in the browser's page."""
        if not (named := request.actions):
            return None
        method = getattr(self.job, named, None) if isinstance(named, str) else named
        if method is None:
            raise Fail(f"the spider no longer has the actions '{named}'")
        return lambda page: self.thread.call(partial(method, page))
