"""Running workers as child processes: to use more cores, and to see what kills them.

The parent has no threads of its own and no connection open when it forks.
"""

import contextlib
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import TextIO

from crawler.errors import CrawlerError, Halted
from crawler.launch import eventloop
from crawler.process.signals import GRACE, StopSignal
from crawler.records.summary import Begun
from crawler.worker.plan import Plan
from crawler.worker.wiring import Part, work

log = logging.getLogger("crawler")

_TICK = 0.25
_FUTILE_CRASHES = 12


@dataclass
class _Child:
    is_first: bool
    process: BaseProcess
    pipe: Connection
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
        self._plan, self._stop, self._on_begin = plan, stop, on_begin
        self._begun: Begun | None = None
        self._children: list[_Child] = []
        self._error: CrawlerError | None = None
        self._progress = self._futile = 0

    def run(self, on_tick: Callable[[], None]) -> bool:
        """Returns whether the job has ended."""
        stop_by, first = None, self._start(is_first=True)
        while self._children:
            wait([part for c in self._children for part in (c.process.sentinel, c.pipe)], _TICK)
            if self._stop.signal or self._error:
                stop_by = stop_by or time.monotonic() + 3 * GRACE
                for process in (child.process for child in self._children):
                    (process.terminate if time.monotonic() < stop_by else process.kill)()
            for child in [*self._children]:
                first = child if child.is_first else first
                self._tend(child)
            self._on_wait(frozenset(wait for child in self._children for wait in child.waits))
            on_tick()
        if self._error:
            raise self._error
        return first.ending is True and not self._stop.signal

    def _start(self, *, is_first: bool) -> _Child:
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe(duplex=False)
        part = Part(is_first, self._begun, theirs.send, theirs.send)
        process = context.Process(target=_serve, args=(self._plan, part, theirs, sys.stdin))
        # multiprocessing would close stdin in the child, and `start()` may be reading it.
        kept, sys.stdin = sys.stdin, None
        try:
            process.start()
        finally:
            sys.stdin = kept
        theirs.close()
        child = _Child(is_first, process, ours)
        self._children.append(child)
        return child

    def _tend(self, child: _Child) -> None:
        exited = not child.process.is_alive()
        with contextlib.suppress(EOFError):
            while child.pipe.poll():
                if isinstance(message := child.pipe.recv(), frozenset):
                    child.waits = message
                elif not isinstance(message, Begun):
                    child.ending = message
                elif not self._begun:  # the others start once the first has begun the run
                    self._begun = message
                    self._on_begin(message)
                    for _ in range(0 if self._stop.signal else self._plan.workers - 1):
                        self._start(is_first=False)
        if not exited:
            return
        self._children.remove(child)
        child.pipe.close()
        if isinstance(child.ending, CrawlerError):
            self._error = self._error or child.ending
        elif self._stop.signal or self._error:
            pass
        elif child.ending is None:
            self._replace(child)
        elif not child.ending and not self._plan.limit:  # somebody stopped this one process
            self._start(is_first=child.is_first)

    def _replace(self, child: _Child) -> None:
        code, progress = child.process.exitcode or 0, 0
        how = f"exit code {code}" if code >= 0 else signal.strsignal(-code) or f"signal {-code}"
        log.warning("a worker process died (%s); replacing it", how)
        if self._begun:
            with self._plan.store() as store:
                store.report_death(child.process.pid or 0, how)
                progress = store.totals().ended
        self._futile = 0 if progress > self._progress else self._futile + 1
        self._progress = progress
        if self._futile >= _FUTILE_CRASHES * self._plan.workers:
            self._error = Halted(f"the worker processes keep dying ({how}) and get nothing done")
        elif child.is_first and self._plan.seeds_once:
            self._error = Halted(f"the worker that was reading the tasks died ({how})")
        else:
            self._start(is_first=child.is_first)


def _serve(plan: Plan, part: Part, pipe: Connection, stdin: TextIO | None) -> None:
    sys.stdin, stop = stdin, StopSignal()
    if not part.is_first:  # two readers would each get parts of its lines
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    with stop.on_signals(supervised=True):
        try:
            pipe.send(eventloop.run(work(plan, part, stop)))
        except CrawlerError as error:
            pipe.send(error)
        for process in multiprocessing.active_children():  # or this process waits for them
            process.terminate()


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    while parent and os.getppid() == parent.pid:
        time.sleep(_TICK / 5)
    os._exit(1)
