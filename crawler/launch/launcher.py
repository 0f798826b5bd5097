"""One run from start to summary, in this process or in supervised ones."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator

from crawler.errors import Halted, Stop, UsageError
from crawler.launch import eventloop
from crawler.process.signals import TIME_UP, StopSignal
from crawler.records.summary import Begun, Summary, Totals
from crawler.store import Kind, Phase, RunRow, Store, is_too_stale, rules_of
from crawler.worker.plan import Plan
from crawler.worker.wiring import Part, work

log = logging.getLogger("crawler")

# After how many deaths on the same work a parent process watches the worker. The command loses
# nothing by that. A program's objects would no longer see its job's changes, so it comes last.
WATCH_COMMAND, WATCH_PROGRAM = 2, 5

_TICK = 0.5


class Launch:
    """`progress` is called now and then, with the store once the run has begun,
    and with what its workers are waiting for. A process whose parent passes signals on to it
    gives its own `stop`.
    """

    def __init__(
        self,
        plan: Plan,
        progress: Callable[[Store | None, frozenset[str]], None] | None = None,
        watch_after: int = WATCH_PROGRAM,
        stop: StopSignal | None = None,
    ) -> None:
        self._plan, self._progress, self._watch_after = plan, progress, watch_after
        self._stop, self._has_parent = stop or StopSignal(), stop is not None
        self._begun: Begun | None = None
        self._waits: frozenset[str] = frozenset()
        self._started = self._reported = time.monotonic()

    def run(self) -> Summary:
        with contextlib.suppress(RuntimeError):
            asyncio.get_running_loop()
            raise UsageError("an event loop is running, as in a notebook: use `await crawler.arun`")
        with self._stop.on_signals(supervised=self._has_parent):
            try:
                ended = self._supervise() if self._is_supervised() else eventloop.run(self._work())
            except Stop as reason:
                return self._summary(False, reason)
            return self._summary(ended)

    async def arun(self) -> Summary:
        """Cancelling this stops the run as Ctrl-C would."""
        is_parent = self._plan.workers > 1
        task = asyncio.create_task(
            asyncio.to_thread(self._supervise) if is_parent else self._work()
        )
        try:
            return self._summary(await asyncio.shield(task))
        except Stop as reason:
            return self._summary(False, reason)
        except asyncio.CancelledError:
            self._stop.ask()
            await asyncio.wait([task])
            raise

    def _is_supervised(self) -> bool:
        if self._plan.workers > 1:
            return True
        # A lock that another thread holds at a fork stays held in the child for ever.
        with self._plan.store(patient=False) as store:
            if threading.active_count() > 1 or store.most_deaths() < self._watch_after:
                return False
        from crawler.launch.children import can_fork

        return can_fork()

    async def _work(self) -> bool:
        with self._ticking():
            return await work(
                self._plan, Part(True, None, self._on_begin, self._on_wait), self._stop
            )

    def _supervise(self) -> bool:
        from crawler.launch.supervisor import Supervisor

        return Supervisor(self._plan, self._stop, self._on_begin, self._on_wait).run(self._tick)

    def _on_begin(self, begun: Begun) -> None:
        self._begun = begun

    def _on_wait(self, waits: frozenset[str]) -> None:
        self._waits = waits

    def _tick(self) -> None:
        most = self._plan.max_time
        if most and not self._stop.signal and time.monotonic() - self._started >= most:
            self._stop.ask(TIME_UP)
            if not self._begun:
                log.warning("the time limit passed before the job had any work")
        if self._progress and time.monotonic() - self._reported >= _TICK:
            with self._plan.store(patient=False) as store, contextlib.suppress(Halted, UsageError):
                self._progress(store if self._begun else None, self._waits)
            self._reported = time.monotonic()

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

    def _summary(self, ended: bool, stopped: Stop | None = None) -> Summary:
        plan, signal = self._plan, None if self._stop.signal == TIME_UP else self._stop.signal
        before = totals = Totals()
        stranded: list[str] = []
        item_fault = None
        run = RunRow(0, 1, Kind.CRAWL, Phase.WALKING, hidden=0, started=0)
        if self._begun:
            with plan.store(patient=not signal) as store:
                if ended and not plan.reparse:
                    stranded = store.stranded_hosts()
                before, totals, run = self._begun.totals, store.totals(), store.latest_run()
                item_fault = rules_of(store.job()).item_fault
        is_over = run.phase in (Phase.ACCEPTED, Phase.HELD)
        already_done = min(before.done, totals.done)
        return Summary(
            job=plan.name,
            total=totals.unfinished + totals.ended,
            already_done=already_done,
            succeeded=totals.done - already_done,
            failed=totals.failed,
            skipped=totals.skipped,
            pending=totals.unfinished,
            items=totals.items,
            seconds=time.monotonic() - self._started,
            stranded=stranded,
            already_finished=ended and not totals.unfinished and totals == before and any(totals),
            signal=signal,
            stopped=str(stopped) if stopped else None,
            run=run.run,
            new=run.new if is_over else None,
            changed=run.changed if is_over else None,
            gone=run.gone if is_over else None,
            held=run.phase == Phase.HELD,
            stale=(run.stale or 0) if is_over else 0,
            too_stale=is_too_stale(run),
            item_fault=item_fault,
        )
