"""Putting one worker together, running it, and taking it apart."""

import asyncio
import contextlib
import logging
import pickle
import resource
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import httpx
import msgspec

from crawler import urls
from crawler.brokers import Broker, connect
from crawler.errors import CrawlerError, Halted, Setback, explain
from crawler.fetch.client import Client
from crawler.hosts.retries import RetryPolicy
from crawler.records.rounds import Evicted, Role
from crawler.spider.jobs import Job, hook, instantiate
from crawler.spider.request import Request
from crawler.spider.response import Response
from crawler.store import jobs, redo, reports, results, sessions
from crawler.store.database import Database
from crawler.store.frontier import Frontier
from crawler.store.transaction import Transaction
from crawler.store.writer import Writer
from crawler.worker.encoding import Encoder
from crawler.worker.fetcher import Fetcher
from crawler.worker.loop import GRACE, Worker
from crawler.worker.outcomes import Outcomes
from crawler.worker.pages import Pages
from crawler.worker.plan import Plan
from crawler.worker.relay import Relay
from crawler.worker.rendering import Renderer
from crawler.worker.seeding import Seeder
from crawler.worker.session import Session
from crawler.worker.signin import SignedInFetcher
from crawler.worker.stages import Stages
from crawler.worker.stopping import Stop
from crawler.worker.usercode import resolved, stopping_on_error

log = logging.getLogger("crawler")

_FILES_PER_SLOT = 3
_SPARE_FILES = 100


class Begun(NamedTuple):
    """The job as this run found it."""

    job: int
    counts: dict[str, int]
    seeded: bool
    # What the other workers, which do not run `start()`, need to know of it:
    start_sites: set[str]
    attributes: dict[str, bytes]  # those that it set before its first yield


@dataclass
class Duty:
    """One process's part in a run. It is the one to begin the run if that has not `begun`."""

    role: Role
    seeds: bool
    begun: Begun | None = None


async def work(plan: Plan, duty: Duty, stop: Stop, on_begin: Callable[[Begun], None]) -> bool:
    """Returns whether the job has ended."""
    _make_room_for_sockets(plan)
    with stopping_on_error(f"{plan.cls.__name__}()"):
        job = instantiate(plan.cls, plan.args)
    with stopping_on_error("on_open()", Halted):
        await resolved(job.on_open())
    try:
        while True:
            try:
                async with contextlib.AsyncExitStack() as parts:
                    return await _Assembly(plan, duty, job, parts).run(stop, on_begin)
            except Evicted:
                if duty.seeds and plan.seeds_once:
                    raise Halted(
                        "this worker was silent past its lease, and lost its claims"
                    ) from None
                log.warning("this worker was silent past its lease and lost its claims; rejoining")
    finally:
        with stopping_on_error("on_close()", Halted):
            await resolved(job.on_close())


class _Assembly:
    def __init__(self, plan: Plan, duty: Duty, job: Job, parts: contextlib.AsyncExitStack) -> None:
        self._plan, self._duty, self._job, self._parts = plan, duty, job, parts
        settings = plan.settings
        self._db = Database(plan.db, lease=settings.lease, patience=settings.outage_patience)
        self._writer = Writer(min(1, settings.lease / 6))
        parts.callback(self._writer.close)
        parts.push_async_callback(self._in_passing, self._db.close)
        self._fetcher: asyncio.Future[SignedInFetcher] = asyncio.Future()
        self._fetcher_needed = asyncio.Event()
        self._worker: Worker | None = None
        job._fetch = self._fetch

    async def _in_passing(self, tidy: Callable[[], Any]) -> None:
        """If the database is out of reach, the next run tidies up instead."""
        with contextlib.suppress(Halted, TimeoutError):
            await asyncio.wait_for(self._writer.call(tidy), GRACE)

    async def _fetch(self, request: Request) -> Response:
        self._fetcher_needed.set()
        return await (await asyncio.shield(self._fetcher)).fetch_directly(request)

    async def run(self, stop: Stop, on_begin: Callable[[Begun], None]) -> bool:
        task = asyncio.create_task(self._run(on_begin))
        asked: asyncio.Future[Any] = stop.asked()
        await asyncio.wait([task, asked], return_when=asyncio.FIRST_COMPLETED)
        asked.cancel()
        if self._worker and not task.done():
            self._worker.stop()
            await asyncio.wait([task], timeout=GRACE + 2)
        task.cancel()
        await asyncio.wait([task])
        return not task.cancelled() and task.result()

    async def _run(self, on_begin: Callable[[Begun], None]) -> bool:
        plan, duty, seeder = self._plan, self._duty, None
        before = dict(vars(self._job))
        if duty.begun and not duty.seeds:
            vars(self._job).update({n: pickle.loads(v) for n, v in duty.begun.attributes.items()})
        elif plan.reparse:
            await self._rehearse_start()
        else:
            seeder = Seeder(plan, self._job, self._on_seeded)
            self._parts.callback(seeder.close)
            await seeder.prime(self._fetcher_needed)
        encoder = Encoder(self._job, plan.stages, plan.largest_value)
        client = Client(plan.settings, self._request_hook(), plan.transport)
        self._parts.push_async_callback(client.close)
        broker = await self._open_broker()
        if duty.begun is None:
            await self._writer.call(self._db.create)
            found = await self._writer.call(partial(self._db.write, self._begin))
            sites = {urls.site(e.url) for e in (seeder.waiting if seeder else ()) if e.url}
            duty.begun = Begun(*found, sites, _changed_attributes(self._job, before))
        frontier = await self._join(duty.begun.job, seeds=seeder is not None)
        on_begin(duty.begun)
        has_cookies = partial(sessions.has_cookies, job=frontier.job)

        worker = Worker(plan, duty.role, frontier, self._writer)
        policy, scheduler = RetryPolicy(plan.settings), worker.scheduler
        worker.session = session = Session(
            plan.settings,
            None if plan.reparse else hook(self._job, "login"),
            frontier,
            self._writer,
            worker.clock,
            await self._writer.call(partial(self._db.read, has_cookies)),
        )
        self._parts.callback(session.close)
        plain = Fetcher(plan.settings, client, scheduler, session, policy, worker.tallies)
        plain.domains = encoder.domains
        plain.start_sites = duty.begun.start_sites
        self._parts.callback(plain.close)
        renderer = Renderer(plan.settings, self._job, plain, session.cookies, scheduler)
        self._parts.push_async_callback(renderer.close)
        fetcher = SignedInFetcher(
            plan, encoder, plain, renderer, session, scheduler, duty.begun.counts["done"] > 0
        )
        outcomes = Outcomes(plan.name, policy, worker.clock, bool(plan.broker))
        worker.pages = Pages(plan, encoder, outcomes, fetcher, self._stored_page)
        worker.stages = Stages(plan, encoder, outcomes, session)
        if broker:
            relay = Relay(plan, broker, worker, encoder, frontier, self._writer)
            self._parts.push_async_callback(relay.close)
        self._worker = worker
        self._fetcher.set_result(fetcher)
        return await worker.run(seeder, duty.begun.seeded)

    async def _rehearse_start(self) -> None:
        """A reparse seeds nothing, but callbacks may need attributes that `start()` sets."""
        if not self._plan.input:
            seeder = Seeder(self._plan, self._job, self._on_seeded)
            with contextlib.closing(seeder), contextlib.suppress(CrawlerError):
                await seeder.prime(self._fetcher_needed)

    def _on_seeded(self) -> None:
        if self._worker:
            self._worker.call_round()

    async def _open_broker(self) -> Broker | None:
        if not self._plan.broker or self._duty.role is not Role.CRAWL:
            return None
        broker = await connect(self._plan.broker, self._plan.name, self._plan.settings)
        self._parts.push_async_callback(broker.close)
        return broker

    async def _join(self, job: int, *, seeds: bool) -> Frontier:
        plan = self._plan
        make = partial(
            Frontier,
            self._db,
            job,
            plan.settings,
            self._duty.role,
            brokered=bool(plan.broker),
            seeds=seeds,
        )
        frontier = await self._writer.call(make)
        self._writer.heartbeat = partial(frontier.fenced, lambda _: None)
        self._parts.push_async_callback(self._in_passing, frontier.leave)
        return frontier

    def _begin(self, tx: Transaction) -> tuple[int, dict[str, int], bool]:
        plan = self._plan
        job = jobs.begin(self._db, tx, plan.definition, fresh=plan.fresh)
        if plan.refresh:
            redo.begin_refresh(tx, job, plan.definition)
        if plan.reparse:
            redo.begin_reparse(tx, job.id, plan.definition)
        return job.id, reports.totals(tx, job.id), bool(job.seeded)

    def _stored_page(self, work_id: int) -> Any:
        return self._writer.call(
            partial(self._db.read, partial(results.stored_page, work_id=work_id))
        )

    def _request_hook(self) -> Any:
        if (method := hook(self._job, "prepare_request")) is None:
            return None

        async def prepare(request: httpx.Request) -> Any:
            try:
                return await resolved(method(request))
            except (Setback, Halted):
                raise
            except Exception as error:
                raise Halted(f"prepare_request() failed:\n{explain(error)[1]}") from None

        return prepare


def _changed_attributes(job: Job, before: dict[str, Any]) -> dict[str, bytes]:
    """These pass between processes only, and are never stored."""
    changed = {}
    for name, value in [*vars(job).items()]:
        if name not in before or before[name] is not value:
            with contextlib.suppress(Exception):  # a connection, say, which belongs in `on_open`
                changed[name] = pickle.dumps(value)
    return changed


def _make_room_for_sockets(plan: Plan) -> None:
    """Each slot may have a socket in use, and two more that lie idle."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _SPARE_FILES + _FILES_PER_SLOT * plan.settings.concurrency
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return
    soft = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    if soft < wanted:
        slots = max(1, (soft - _SPARE_FILES) // _FILES_PER_SLOT)
        log.warning("the limit of %d open files allows a concurrency of only %d", soft, slots)
        plan.settings = msgspec.structs.replace(plan.settings, concurrency=slots)
