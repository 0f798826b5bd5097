"""One worker, built in order and taken apart in reverse."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass

from crawler import brokers, folders
from crawler.errors import Halted
from crawler.fetch import chain
from crawler.fetch.backends import open_backend
from crawler.fetch.context import Context
from crawler.fetch.cookies.session import Sessions
from crawler.fetch.layers.wire import Wire
from crawler.fetch.notes import Notes
from crawler.fetch.prober import Past, Prober
from crawler.fetch.proxies import Proxies
from crawler.fetch.refusals import Refusals
from crawler.hosts.scheduler import Scheduler
from crawler.process.signals import GRACE, StopSignal
from crawler.records.rounds import PROXIES, Evicted
from crawler.records.totals import Begun
from crawler.spider.hooks import Hooks
from crawler.spider.jobs import instantiate
from crawler.spider.request import Request
from crawler.spider.rules import Rules
from crawler.spider.thread import SpiderThread, stopping_on_error
from crawler.store import RunRules, WorkerStore
from crawler.worker import checking
from crawler.worker.direct import DirectFetch
from crawler.worker.encoding import Encoder, decode_request
from crawler.worker.loop import Wakeups, Worker
from crawler.worker.outages import Outages
from crawler.worker.outcomes import Outcomes
from crawler.worker.pages import Pages
from crawler.worker.plan import Plan
from crawler.worker.relay import Relay
from crawler.worker.seeding import Seeder
from crawler.worker.stages import Stages

log = logging.getLogger("crawler")

_SAMPLE = 0.5  # seconds between looks at what a worker waits for


@dataclass
class Part:
    """One process's part in a run. It begins the run itself if that has not `begun`."""

    is_first: bool
    begun: Begun | None
    on_begin: Callable[[Begun], None]
    on_wait: Callable[[frozenset[str]], None]


async def work(plan: Plan, part: Part, stop: StopSignal) -> bool:
    """Returns whether the job has ended."""
    with stopping_on_error(f"{plan.cls.__name__}()"):
        job = instantiate(plan.cls, plan.args, plan.settings, plan.last_run)
    with SpiderThread(plan.settings.task_timeout, stop, advises=part.is_first) as thread:
        with stopping_on_error("on_open()", Halted):
            await thread.call(job.on_open, patient=True)
        try:
            hooks = Hooks(job, Rules(job, plan.settings), thread)
            while has_ended := await _until_stopped(plan, part, stop, hooks):
                job._fetch = None
                if not part.is_first or await checking.conclude(plan, hooks):
                    break
            return has_ended
        finally:
            job._fetch = None  # the chain has closed, and would never answer
            thread.is_stoppable = False
            with stopping_on_error("on_close()", Halted):
                await thread.call(job.on_close, patient=True)


async def _until_stopped(plan: Plan, part: Part, stop: StopSignal, hooks: Hooks) -> bool:
    while True:
        task = asyncio.create_task(_run(plan, part, stop, hooks))
        await asyncio.wait({task, stop.asked()}, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([task], timeout=GRACE + 2)  # longer, and it waits on a lost server
        task.cancel()
        await asyncio.wait([task])
        if task.cancelled() or not isinstance(task.exception(), Evicted):
            return not task.cancelled() and task.result()
        if part.is_first and plan.seeds_once:
            raise Halted("this worker was silent past its lease, and lost its claims")
        log.warning("this worker was silent past its lease and lost its claims; rejoining")


async def _run(plan: Plan, part: Part, stop: StopSignal, hooks: Hooks) -> bool:
    settings = plan.settings
    wakeups = Wakeups()
    async with AsyncExitStack() as parts:
        # Whatever can be refused comes before anything is stored, `start()` included.
        downloads = folders.at(settings.download_dir)
        if downloads.is_remote:
            await asyncio.to_thread(downloads.check)
        hooks.job._fetch = direct = DirectFetch(hooks, offline=plan.reparse)
        encoder = Encoder(hooks.job, hooks.rules, plan.stages, plan.largest_value)
        seeder = Seeder(plan, hooks, encoder, wakeups.round.set, is_first=part.is_first)
        await parts.enter_context(closing(seeder)).prime(direct.is_needed, stop)
        if stop.signal:
            return False
        backend = open_backend(
            settings, plan.transport or await hooks.transport(), hooks.thread.clock
        )
        parts.push_async_callback(backend.close)
        broker = plan.broker and await brokers.connect(plan.broker, plan.name, settings)
        if broker:
            parts.push_async_callback(broker.close)

        store = WorkerStore(plan.db, plan, brokered=bool(broker))
        parts.push_async_callback(store.close, GRACE)
        declared = RunRules(
            ignore_fields=tuple(hooks.rules.ignore_fields),
            key_column=hooks.job.key_column,
            item_fault=hooks.job.item_fault,
            signs_in=hooks.signs_in,
        )
        part.begun = begun = part.begun or await store.begin(seeder.sites, declared)
        is_hidden = await store.join(begun, seeding=not seeder.finished, is_first=part.is_first)
        part.on_begin(begun)

        clock = store.clock
        call_later = asyncio.get_running_loop().call_later
        scheduler = Scheduler(
            settings, plan.stages, clock, call_later, wakeups.start.set, wakeups.round.set
        )
        parts.callback(asyncio.create_task(_report_waits(scheduler, part)).cancel)
        notes = Notes(store.notes)
        has_cookies = await store.has_cookies()
        proxies = Proxies(settings, clock, notes.save)
        proxies.recall(await notes.load(PROXIES))
        sessions = Sessions(
            settings,
            store,
            notes,
            hooks,
            proxies,
            clock,
            has_cookies=has_cookies,
            offline=plan.reparse,
        )
        parts.callback(sessions.close)

        async def good_requests(host: str) -> list[Request]:
            return [decode_request(row, hooks.job) for row in await store.good_pages(host)]

        prober = Prober(Past(begun.totals.done > 0, store.good_origins, good_requests))
        refusals = Refusals(settings, scheduler, proxies, prober)
        context = Context(
            settings, hooks, scheduler, sessions, notes, proxies, prober, refusals, parts, downloads
        )
        send = chain.build(Wire(backend, context, begun.start_sites).send, context)
        direct.open(send, context)

        outcomes = Outcomes(plan.name, settings, clock, brokered=bool(broker))
        pages = Pages(plan, context, encoder, outcomes, send, store, is_hidden=is_hidden)
        outages = Outages(context, direct.still_works, brokered=bool(broker))
        stages = Stages(plan, context, encoder, outcomes, outages)
        worker = Worker(plan, stop, wakeups, store, context, seeder, pages, stages)
        if broker:
            parts.push_async_callback(Relay(plan, broker, worker, encoder, store).close)
        return await worker.run(begun)


async def _report_waits(scheduler: Scheduler, part: Part) -> None:
    """Sampled on a timer, so that no page pays for it."""
    while True:
        await asyncio.sleep(_SAMPLE)
        part.on_wait(scheduler.waits())
