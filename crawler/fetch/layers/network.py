"""Telling a dead host from the loss of our own network, by asking hosts that have answered."""

import asyncio
import logging

from crawler import urls
from crawler.fetch.backends.base import NetworkError
from crawler.fetch.base import Fetch, Send
from crawler.fetch.context import Context
from crawler.hosts.health import is_transient
from crawler.hosts.scheduler import Slot
from crawler.records.page import Page

log = logging.getLogger("crawler")

_ASKED = 3
_GLANCE = 0.05  # other requests may settle it within this time
_SOON = 1.5
_SILENT_HOSTS = 20  # with none that ever answered or refused, before the network is blamed


class Network:
    """Watches the answers that pass through `send`."""

    def __init__(self, below: Send, context: Context) -> None:
        self.is_lost = False
        self._below = below
        self._scheduler = context.scheduler
        self._prober = context.prober
        self._answered: dict[str, str] = {}  # the latest hosts, each with a URL
        self._silent: set[str] = set()
        self._worked_at = self._failed_at = 0.0
        self._asking = asyncio.Lock()

    async def send(self, fetch: Fetch) -> Page:
        page = await self._below(fetch)
        if not is_transient(page.status) and fetch.sent_at > self._worked_at:
            self._worked_at = fetch.sent_at
            host = urls.site(page.url)
            self._answered.pop(host, None)
            self._answered[host] = page.url
            if len(self._answered) > 2 * _ASKED:
                del self._answered[next(iter(self._answered))]
            if self.is_lost and fetch.sent_at > self._failed_at:
                self.is_lost = False
                log.warning("the network is back")
        return page

    async def is_to_blame(self, failed: Fetch, error: NetworkError) -> bool:
        failed.slot.release()
        async with self._asking:
            if max(self._worked_at, self._failed_at) < failed.sent_at:
                asked_at = self._scheduler.clock()
                if await self._is_down(failed, error) and self._worked_at < failed.sent_at:
                    if not self.is_lost:
                        log.warning("no host answers, so our network may be down; pages wait")
                    self.is_lost = True
                    self._failed_at = asked_at
        return self._worked_at < failed.sent_at <= self._failed_at

    async def _is_down(self, failed: Fetch, error: NetworkError) -> bool:
        host = urls.site(failed.request.url)
        if not self._answered:
            self._answered = {urls.site(url): url for url in await self._prober.past.origins()}
        if not (others := [url for name, url in self._answered.items() if name != host]):
            if not error.was_refused and len(self._silent) < _SILENT_HOSTS:
                self._silent.add(host)
            return not error.was_refused and len(self._silent) >= _SILENT_HOSTS
        await asyncio.sleep(_GLANCE)
        if self._worked_at >= failed.sent_at:
            return False
        probes = [asyncio.create_task(self._fails(url, failed)) for url in others[-_ASKED:]]
        try:
            while self._worked_at < failed.sent_at and not all(probe.done() for probe in probes):
                await asyncio.wait(probes, timeout=_GLANCE)
            return any(probe.done() and probe.result() for probe in probes)
        finally:
            for probe in probes:
                probe.cancel()

    async def _fails(self, url: str, failed: Fetch) -> bool:
        queue = self._scheduler.queue(urls.site(url))
        now = self._scheduler.clock()
        if queue.health.down_since or queue.opens_at > now + _SOON:  # it is not to be disturbed
            return bool(queue.health.down_since) and not queue.health.banned
        request = self._prober.robots_txt(url, failed.request)
        probe = await self._prober.ask(self._below, request, failed, slot=Slot(self._scheduler))
        if isinstance(probe.answer, NetworkError):
            return True
        self._worked_at = max(self._worked_at, probe.fetch.sent_at)
        return False
