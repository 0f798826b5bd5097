"""Streaming a job's first work from `start()` or an input file, a batch at a time."""

import asyncio
import threading
from collections.abc import AsyncIterable, Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from crawler import urls
from crawler.errors import CrawlerError, UsageError
from crawler.records.work import SITEMAP, Entry, Tallies
from crawler.spider.inputs import read_input
from crawler.spider.jobs import Job, Spider, hook
from crawler.spider.request import Download, Request, Task
from crawler.store.intake import STRAY_STARTS
from crawler.text import redact
from crawler.threads import Threads
from crawler.worker.encoding import Encoder
from crawler.worker.plan import Plan
from crawler.worker.usercode import resolved, stopping_on_error

_BATCH = 2000
_BATCH_BYTES = 8 * 2**20
_FIRST_WAIT = 0.2


class Seeder:
    """Fills a batch in the background, and waits while it is full.

    `start()` may block between yields, so whatever it has yielded can be taken at any time.
    """

    def __init__(self, plan: Plan, job: Job, on_batch: Callable[[], None]) -> None:
        self.finished = False  # the last batch has been taken
        self.tallies = Tallies()
        self._plan, self._job, self._on_batch = plan, job, on_batch
        self._encoder: Encoder | None = None
        self._batch: list[Entry] = []
        self._bytes = 0
        self._lock = threading.Lock()
        self._emptied = threading.Event()
        self._closed = False
        self._task = asyncio.create_task(self._run())

    async def prime(self, is_needed: asyncio.Event) -> None:
        """Wait for the first batch, so that a bad start is refused before anything is stored.

        `is_needed` is set if `start()` cannot go on until the engine runs.
        """
        waited = 0.0
        while not (self._task.done() or self._is_full() or is_needed.is_set()):
            if waited > _FIRST_WAIT:
                break
            await asyncio.wait([self._task], timeout=0.02)
            waited += 0.02 * bool(self._batch)
        self._check()

    @property
    def waiting(self) -> list[Entry]:
        return [*self._batch]

    def take(self) -> list[Entry]:
        self.finished = self._check()
        with self._lock:
            batch, self._batch, self._bytes = self._batch, [], 0
        self._emptied.set()
        return batch

    def close(self) -> None:
        self._closed = True
        self._emptied.set()
        self._task.cancel()
        if self._task.done() and not self._task.cancelled():
            self._task.exception()

    def _check(self) -> bool:
        if done := self._task.done():
            self._task.result()
        return done

    def _is_full(self) -> bool:
        return len(self._batch) >= _BATCH or self._bytes > _BATCH_BYTES

    async def _run(self) -> None:
        plan, job, threads = self._plan, self._job, Threads(1)
        with stopping_on_error("start()", CrawlerError):
            if plan.input:
                encoding = Encoder(job, plan.stages).encoding
                source: Any = read_input(
                    plan.input, as_tasks=not isinstance(job, Spider), encoding=encoding
                )
            else:
                source = await resolved(await threads.run(job.start))
            if not isinstance(source, AsyncIterable):
                await threads.run(lambda: self._pull(chain(_each(source), self._sitemaps())))
            else:
                async for value in source:
                    self._add(value)
                    while self._is_full():
                        await asyncio.sleep(0.005)
                await threads.run(lambda: self._pull(self._sitemaps()))
        self._on_batch()

    def _sitemaps(self) -> Iterator[Request]:
        listed = getattr(self._job, "sitemap_urls", ())
        for url in [listed] if isinstance(listed, str) else listed:
            yield Request(url, SITEMAP)

    def _pull(self, source: Iterable[Any]) -> None:
        for value in source:
            self._add(value)
            while self._is_full() and not self._closed:
                self._emptied.wait()
                self._emptied.clear()
            if self._closed:
                return

    def _add(self, value: Any) -> None:
        # `start()` may set attributes such as `allowed_domains` before its first yield.
        plan = self._plan
        encoder = self._encoder = self._encoder or Encoder(
            self._job, plan.stages, plan.largest_value
        )
        if isinstance(value, str) and isinstance(self._job, Spider):
            value = Request(value)
        if isinstance(value, Task):
            entry = encoder.task(value)
        elif not isinstance(value, Request):
            raise UsageError(f"start() yielded a {type(value).__name__}, not a Request or a Task")
        elif value.flaw:
            url = redact(value.url)[:200]
            hint = "; it needs the scheme https:// or http://" * (value.flaw == urls.NOT_HTTP)
            raise UsageError(f"the start URL {url!r} is {value.flaw}{hint}")
        elif (
            not value.callback and not isinstance(value, Download) and not hook(self._job, "parse")
        ):
            raise UsageError(f"{type(self._job).__name__} has no parse method for its start URLs")
        elif not urls.within(value.url, encoder.domains):
            self.tallies["dropped", STRAY_STARTS] += 1
            return
        else:
            entry = encoder.request(value)
        with self._lock:
            self._batch.append(entry)
            self._bytes += len(entry.spec or "")


def _each(source: Any) -> Iterable[Any]:
    return [source] if isinstance(source, Request | Task | str) else source or ()
