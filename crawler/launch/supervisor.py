"""Running workers as child processes: to use more cores, and to see what kills them.

The parent has no threads of its own and no connection open when it forks.
"""

import logging
import multiprocessing
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from crawler.errors import CrawlerError, Halted
from crawler.launch import eventloop
from crawler.launch.children import Child, Send, wait
from crawler.process.signals import GRACE, StopSignal
from crawler.records.totals import Begun
from crawler.worker.plan import Plan
from crawler.worker.wiring import Part, work

log = logging.getLogger("crawler")

_TICK = 0.25
_FUTILE_CRASHES = 12


@dataclass
class _Worker:
    is_first: bool
    child: Child
    ending: bool | CrawlerError | None = None  # what `work` returned or raised
    waits: frozenset[str] = frozenset()


class Supervisor:
    def __init__(
        self,
        plan: Plan,
        stop: StopSignal,
        on_begin: Callable[[Begun], None],
        on_wait: Callable[[frozenset[str]], None],
    ) -> None:
        self._on_wait = on_wait
        self._plan = plan
        self._stop = stop
        self._on_begin = on_begin
        self._begun: Begun | None = None
        self._workers: list[_Worker] = []
        self._error: CrawlerError | None = None
        self._progress = self._futile = 0

    def run(self, on_tick: Callable[[], None]) -> bool:
        """Returns whether the job has ended."""
        stop_by = None
        first = self._start(is_first=True)
        while self._workers:
            wait([worker.child for worker in self._workers], _TICK)
            if self._stop.signal or self._error:
                stop_by = stop_by or time.monotonic() + 3 * GRACE
                number = signal.SIGTERM if time.monotonic() < stop_by else signal.SIGKILL
                for worker in self._workers:
                    worker.child.signal(number)
            for worker in [*self._workers]:
                first = worker if worker.is_first else first
                self._hear(worker)
                if worker.child.code is not None:
                    self._after_exit(worker)
            self._on_wait(frozenset(what for worker in self._workers for what in worker.waits))
            on_tick()
        if self._error:
            raise self._error
        return first.ending is True and not self._stop.signal

    def _start(self, *, is_first: bool) -> _Worker:
        serve = partial(_serve, self._plan, is_first, self._begun)
        # Two readers of stdin would each get parts of its lines.
        worker = _Worker(is_first, Child(serve, has_stdin=is_first))
        self._workers.append(worker)
        return worker

    def _hear(self, worker: _Worker) -> None:
        for _, message in worker.child.read():
            if isinstance(message, frozenset):
                worker.waits = message
            elif not isinstance(message, Begun):
                worker.ending = message
            elif not self._begun:  # the others start once the first has begun the run
                self._begun = message
                self._on_begin(message)
                for _ in range(0 if self._stop.signal else self._plan.workers - 1):
                    self._start(is_first=False)

    def _after_exit(self, worker: _Worker) -> None:
        self._workers.remove(worker)
        if isinstance(worker.ending, CrawlerError):
            self._error = self._error or worker.ending
        elif self._stop.signal or self._error:
            pass
        elif worker.ending is None:
            self._replace(worker)
        elif not worker.ending and not self._plan.limit:  # somebody stopped this one process
            self._start(is_first=worker.is_first)

    def _replace(self, worker: _Worker) -> None:
        how = worker.child.death
        log.warning("a worker process died (%s); replacing it", how)
        progress = 0
        if self._begun:
            with self._plan.store() as store:
                store.report_death(worker.child.pid, how)
                progress = store.totals().ended
        self._futile = 0 if progress > self._progress else self._futile + 1
        self._progress = progress
        if self._futile >= _FUTILE_CRASHES * self._plan.workers:
            self._error = Halted(f"the worker processes keep dying ({how}) and get nothing done")
        elif worker.is_first and self._plan.seeds_once:
            self._error = Halted(f"the worker that was reading the tasks died ({how})")
        else:
            self._start(is_first=worker.is_first)


def _serve(plan: Plan, is_first: bool, begun: Begun | None, send: Send) -> None:
    stop = StopSignal()
    with stop.on_signals(supervised=True):
        try:
            send(eventloop.run(work(plan, Part(is_first, begun, send, send), stop)))
        except CrawlerError as error:
            send(error)
        for process in multiprocessing.active_children():  # or this process waits for them
            process.terminate()
