"""One run from start to summary, in this process or in supervised ones."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator

from crawler.errors import Halted, Stop, UsageError
from crawler.launch import eventloop
from crawler.launch.ending import Advise, Course, Ending, conclude
from crawler.process.signals import TIME_UP, StopSignal
from crawler.records.totals import Begun
from crawler.store import Store
from crawler.verdict import ProgramAdvice
from crawler.worker.plan import Plan
from crawler.worker.wiring import Part, work

log = logging.getLogger("crawler")

# After how many deaths on the same work a parent process watches the worker. The command loses
# nothing by that. A program's objects would no longer see its job's changes, so it comes last.
WATCH_COMMAND = 2
WATCH_PROGRAM = 5

_TICK = 0.5


class Launch:
    """`progress` is called now and then, with the store once the run has begun,
    and with what its workers are waiting for. A process whose parent passes signals on to it
    gives its own `stop`.
    """

    def __init__(
        self,
        plan: Plan,
        advise: Advise | None = None,
        progress: Callable[[Store | None, frozenset[str]], None] | None = None,
        watch_after: int = WATCH_PROGRAM,
        stop: StopSignal | None = None,
    ) -> None:
        self._plan = plan
        self._progress = progress
        self._watch_after = watch_after
        self._stop = stop or StopSignal()
        self._has_parent = stop is not None
        self._advise = advise or (lambda job: ProgramAdvice(job.name, None))
        # A lock that another thread holds at a fork stays held in the child for ever. Those of a
        # bucket's library begin later, and are idle by then.
        self._has_threads = threading.active_count() > 1
        self._begun: Begun | None = None
        self._waits: frozenset[str] = frozenset()
        self._started = self._reported = time.monotonic()

    def run(self) -> Ending:
        with contextlib.suppress(RuntimeError):
            asyncio.get_running_loop()
            raise UsageError("an event loop is running, as in a notebook: use `await crawler.arun`")
        with self._stop.on_signals(supervised=self._has_parent):
            try:
                ended = self._supervise() if self._is_supervised() else eventloop.run(self._work())
            except Stop as reason:
                return self._ending(False, reason)
            return self._ending(ended)

    async def arun(self) -> Ending:
        """Cancelling this stops the run as Ctrl-C would."""
        is_parent = self._plan.workers > 1
        task = asyncio.create_task(
            asyncio.to_thread(self._supervise) if is_parent else self._work()
        )
        try:
            return self._ending(await asyncio.shield(task))
        except Stop as reason:
            return self._ending(False, reason)
        except asyncio.CancelledError:
            self._stop.ask()
            await asyncio.wait([task])
            raise

    def _is_supervised(self) -> bool:
        if self._plan.workers > 1:
            return True
        with self._plan.store(patient=False) as store:
            if self._has_threads or store.most_deaths() < self._watch_after:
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

    def _ending(self, ended: bool, stopped: Stop | None = None) -> Ending:
        signal = None if self._stop.signal == TIME_UP else self._stop.signal
        course = Course(self._begun, ended, time.monotonic() - self._started, signal, stopped)
        return conclude(self._plan, course, self._advise)
