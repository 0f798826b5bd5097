"""`self.fetch`."""

import asyncio

from crawler.errors import Fail, Postponed, UsageError
from crawler.fetch.backends.base import NetworkError
from crawler.fetch.base import Fetch, Purpose, Send
from crawler.hosts.scheduler import Scheduler, Slot
from crawler.secrets import redact
from crawler.spider.hooks import Hooks, current_session
from crawler.spider.request import Request
from crawler.spider.response import Response


class DirectFetch:
    """`start()` may call this before there is a fetch chain. It then waits for `open`."""

    def __init__(self, hooks: Hooks, *, offline: bool) -> None:
        self.is_needed = asyncio.Event()
        self._hooks, self._offline = hooks, offline
        self._chain: asyncio.Future[tuple[Send, Scheduler]] = asyncio.Future()

    def open(self, send: Send, scheduler: Scheduler) -> None:
        self._chain.set_result((send, scheduler))

    async def __call__(self, request: Request) -> Response:
        if self._offline:
            raise Fail("self.fetch needs the network, which reparse does not use")
        if request.flaw:
            raise UsageError(f"cannot fetch {redact(request.url)[:200]!r}: {request.flaw}")
        request.check_meta({})
        if asyncio.get_running_loop() is not self._chain.get_loop():
            raise UsageError("await self.fetch in an `async def`, and not through asyncio.run")
        self.is_needed.set()
        send, scheduler = await asyncio.shield(self._chain)
        request = request.inheriting(current_session.get())
        sent = request.at(request.url)
        sent.session = request.session or None
        while True:
            try:
                page = await send(Fetch(sent, Purpose.DIRECT, Slot(scheduler)))
            except Postponed:  # a login began in mid-redirect
                continue
            except NetworkError as error:
                raise error.as_httpx() from None
            return self._hooks.respond(page, request)
