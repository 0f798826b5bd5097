"""One run from start to summary, in this process or in supervised ones."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from crawler.driver import DrivenLoop
from crawler.errors import Halted, UsageError
from crawler.records.rounds import Role
from crawler.records.summary import Summary
from crawler.store import jobs, membership, redo, reports
from crawler.store.database import Database
from crawler.store.transaction import Transaction
from crawler.worker.plan import Plan
from crawler.worker.stopping import Stop
from crawler.worker.wiring import Begun, Duty, work

Watcher = Callable[[Database, int], None]

_TICK = 0.5


class Launch:
    """`watch` is called now and then with the database and the job's id, to report progress."""

    def __init__(self, plan: Plan, watch: Watcher | None = None) -> None:
        self._plan, self._watch = plan, watch
        self._stop = Stop()
        self._begun: Begun | None = None
        self._started = self._watched = time.monotonic()

    def run(self) -> Summary:
        with contextlib.suppress(RuntimeError):
            asyncio.get_running_loop()
            raise UsageError("an event loop is running, as in a notebook: use `await crawler.arun`")
        with self._stop.on_signals():
            return DrivenLoop().drive(self._run()) or self._supervise()

    async def arun(self) -> Summary:
        """Cancelling this stops the run as Ctrl-C would."""
        task = asyncio.create_task(self._arun())
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            self._stop.ask()
            await asyncio.wait([task])
            raise

    async def _arun(self) -> Summary:
        return await self._run() or await asyncio.to_thread(self._supervise)

    async def _run(self) -> Summary | None:
        """Work in this process. Returns None if the rest must be supervised."""
        plan = self._plan
        if plan.workers > 1 or self._holds(membership.needs_witness):
            return None
        duty = Duty(Role.REPARSE if plan.reparse else Role.CRAWL, True)
        with self._ticking():
            ended = await work(plan, duty, self._stop, self._on_begin)
        return None if ended and self._holds(membership.has_suspects) else self._summary(ended)

    def _supervise(self) -> Summary:
        from crawler.launch.supervisor import Supervisor

        supervisor = Supervisor(self._plan, self._stop, self._begun, self._on_begin)
        return self._summary(supervisor.run(self._tick))

    def _holds(self, question: Callable[[Transaction, int], bool]) -> bool:
        def ask(tx: Transaction) -> bool:
            job = jobs.find(tx, self._plan.name)
            return bool(job) and question(tx, job.id)

        with self._plan.database(patient=self._begun is not None) as db:
            return db.exists() and db.read(ask)

    def _on_begin(self, begun: Begun) -> None:
        self._begun = begun

    def _tick(self) -> None:
        if self._watch and self._begun and time.monotonic() - self._watched >= _TICK:
            with self._plan.database(patient=False) as db, contextlib.suppress(Halted):
                self._watch(db, self._begun.job)
            self._watched = time.monotonic()

    @contextlib.contextmanager
    def _ticking(self) -> Iterator[None]:
        done = threading.Event()

        def tick() -> None:
            while not done.wait(_TICK):
                self._tick()

        thread = threading.Thread(target=tick, name="progress", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join(2)

    def _summary(self, ended: bool) -> Summary:
        plan, begun = self._plan, self._begun
        seconds = time.monotonic() - self._started
        if begun is None:
            return Summary(plan.name, 0, 0, 0, 0, 0, 0, 0, seconds, signal=self._stop.signal)
        with plan.database(patient=not self._stop.signal) as db:
            counts = db.read(lambda tx: reports.totals(tx, begun.job))
            pending, stranded = counts["pending"] + counts["processing"], []
            if ended and not plan.reparse:
                patience = plan.settings.outage_patience
                stranded = db.read(lambda tx: reports.stranded_hosts(tx, begun.job, patience))
            if (ended and not plan.reparse) or not pending:
                db.write(lambda tx: redo.end_refresh(tx, begun.job))
        already_done = min(begun.counts["done"], counts["done"])
        return Summary(
            job=plan.name,
            total=pending + counts["done"] + counts["failed"] + counts["skipped"],
            already_done=already_done,
            succeeded=counts["done"] - already_done,
            failed=counts["failed"],
            skipped=counts["skipped"],
            pending=pending,
            items=counts["items"],
            seconds=seconds,
            stranded=stranded,
            already_finished=ended
            and not pending
            and counts == begun.counts
            and any(counts.values()),
            signal=self._stop.signal,
        )
