"""Streaming a job's first work from `start()` or an input file, a batch at a time.

Every worker runs `start()`, so each has what that sets. Only the first reads a file or a stream.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any

from crawler import urls
from crawler.errors import CrawlerError, UsageError
from crawler.process.signals import StopSignal
from crawler.process.threads import Threads
from crawler.records.rounds import Round
from crawler.records.work import SITEMAP, Entry
from crawler.spider.hooks import Hooks
from crawler.spider.inputs import Input, read_input
from crawler.spider.jobs import Spider, hook
from crawler.spider.request import Download, Request, Task
from crawler.spider.thread import outside_loop, stopping_on_error
from crawler.store import STRAY_STARTS
from crawler.text.secrets import redact
from crawler.worker.encoding import Encoder
from crawler.worker.plan import Plan

log = logging.getLogger("crawler")

_BATCH = 2000
_BATCH_BYTES = 8 * 2**20
_FIRST_WAIT = 0.2
_SLICE = 0.05  # of a plain `start()`, before other code has the thread
_MAX_REST = 2.0


class Seeder:
    """Fills a batch in the background, and waits while it is full."""

    def __init__(
        self,
        plan: Plan,
        hooks: Hooks,
        encoder: Encoder,
        on_end: Callable[[], None],
        *,
        is_first: bool,
    ) -> None:
        self._plan = plan
        self._job = hooks.job
        self._rules = hooks.rules
        self._thread = hooks.thread
        self._encoder = encoder
        self._is_first = is_first
        has_source = (is_first and not plan.reparse) or not (plan.input or plan.seeds_once)
        self.finished = not has_source  # the last batch has been taken
        self.waiting: deque[Entry] = deque()
        self._has_yielded = False
        self._bytes = 0
        self._room = asyncio.Event()
        self._full_at = time.monotonic()
        run = self._run_offline if plan.reparse else self._run
        self._task = asyncio.create_task(run() if has_source else asyncio.sleep(0))
        self._task.add_done_callback(lambda _: on_end())

    async def prime(self, is_needed: asyncio.Event, stop: StopSignal) -> None:
        """Wait for the first batch, so that a bad start is refused before anything is stored.

        `is_needed` is set if `start()` cannot go on until the engine runs.
        """
        until = float("inf")
        while not (self._task.done() or self._is_full() or is_needed.is_set() or stop.signal):
            if time.monotonic() > until:
                break
            await asyncio.wait([self._task], timeout=0.02)
            until = min(until, time.monotonic() + _FIRST_WAIT) if self.waiting else until
        if self.finished:
            self.close()
        elif not stop.signal:
            self._check()
        self._rules.reread()

    @property
    def has_begun(self) -> bool:
        """Whether `start()` has set what it sets before its first yield."""
        return self._has_yielded or self._task.done()

    @property
    def is_quick(self) -> bool:
        """Whether more is to come, and full batches keep coming."""
        return not self.finished and time.monotonic() - self._full_at < _MAX_REST

    @property
    def sites(self) -> frozenset[str]:
        return frozenset(urls.site(e.url) for e in [*self.waiting] if self._in_scope(e) and e.url)

    def describe(self, round_: Round) -> None:
        """Put the waiting batch in a round. Raises what `start()` raised."""
        round_.seeded = self.finished = self._check()
        if self._is_full():
            self._full_at = time.monotonic()
        self._rules.reread()
        batch = [self.waiting.popleft() for _ in range(len(self.waiting))]
        self._bytes = 0
        round_.seeds = [*filter(self._in_scope, batch)]
        if self._is_first:
            round_.tallies["dropped", STRAY_STARTS] += len(batch) - len(round_.seeds)
        self._room.set()

    def close(self) -> None:
        self.waiting.clear()
        if not self._task.cancel() and not self._task.cancelled():
            self._task.exception()

    def _in_scope(self, entry: Entry) -> bool:
        return not entry.url or urls.within(entry.url, self._rules.domains)

    def _check(self) -> bool:
        if done := self._task.done():
            self._task.result()
        return done

    def _is_full(self) -> bool:
        return len(self.waiting) >= _BATCH or self._bytes > _BATCH_BYTES

    async def _run_offline(self) -> None:
        """A reparse has the stored starts, so it does without any that need the network."""
        try:
            await self._run()
        except CrawlerError as error:
            log.info("going on from the stored start pages: %s", error)

    async def _run(self) -> None:
        call = partial(self._thread.call, patient=True)
        job = self._job
        with stopping_on_error("start()", CrawlerError):
            if path := self._plan.input:
                is_batch = not isinstance(job, Spider)
                threads = Threads(asyncio.get_running_loop())
                rows = read_input(Input(path, is_batch, self._rules.encoding, job.key_column))
                while await threads.submit(partial(self._pull, rows)):
                    await self._make_room()
            elif isinstance(source := await call(partial(outside_loop, job.start)), AsyncIterable):
                stream = aiter(source)
                while await call(partial(self._pull_async, stream)):
                    await self._make_room()
            else:
                await self._drain([source] if isinstance(source, Request | Task | str) else source)
            listed = getattr(job, "sitemap_urls", ())
            listed = [listed] if isinstance(listed, str) else listed
            await self._drain(Request(url, SITEMAP) for url in listed)
        self._rules.reread()

    async def _drain(self, source: Any) -> None:
        pull = partial(outside_loop, self._pull, iter(source or ()))
        started = time.monotonic()
        while await self._thread.call(pull):
            if not self._is_full():  # it blocks between yields, so pages get as long as it took
                await asyncio.sleep(min(time.monotonic() - started, _MAX_REST))
            await self._make_room()
            started = time.monotonic()

    async def _make_room(self) -> None:
        while self._is_full():
            self._room.clear()
            await self._room.wait()

    def _pull(self, values: Iterator[Any]) -> bool:
        """Returns whether there may be more."""
        until = time.monotonic() + _SLICE
        for value in values:
            self._add(value)
            if self._is_full() or time.monotonic() > until:
                return True
        return False

    async def _pull_async(self, values: AsyncIterator[Any]) -> bool:
        until = time.monotonic() + _SLICE
        async for value in values:
            self._add(value)
            if self._is_full() or time.monotonic() > until:
                return True
        return False

    def _add(self, value: Any) -> None:
        if not self._has_yielded:
            self._has_yielded = True
            if not self._plan.input:  # a file is read on another thread, with no `start()`
                self._rules.reread()
        if isinstance(value, str) and isinstance(self._job, Spider):
            value = Request(value)
        if isinstance(value, Task):
            entry = self._encoder.task(value)
        elif not isinstance(value, Request):
            raise UsageError(f"start() yielded a {type(value).__name__}, not a Request or a Task")
        elif value.flaw:
            reason = f"the start URL {redact(value.url)[:200]!r} is {value.flaw}"
            if value.flaw == urls.NOT_HTTP:
                reason += "; it needs the scheme https:// or http://"
            raise UsageError(reason)
        elif not (value.callback or isinstance(value, Download) or hook(self._job, "parse")):
            raise UsageError(f"{type(self._job).__name__} has no parse method for its start URLs")
        else:
            value.check_meta({})
            entry = self._encoder.request(value, referrer=value.referrer)
        self.waiting.append(entry)
        self._bytes += len(entry.spec or "")
