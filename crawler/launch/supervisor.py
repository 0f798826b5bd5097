"""Running workers as child processes: to use more cores, and to witness what kills them.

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

from crawler.driver import DrivenLoop
from crawler.errors import CrawlerError, Halted
from crawler.records.rounds import Role
from crawler.store import membership, reports
from crawler.store.transaction import Transaction
from crawler.worker.loop import GRACE
from crawler.worker.plan import Plan
from crawler.worker.stopping import Stop
from crawler.worker.wiring import Begun, Duty, work

log = logging.getLogger("crawler")

_TICK = 0.25
_FUTILE_CRASHES = 12


@dataclass
class _Child:
    duty: Duty
    process: BaseProcess
    pipe: Connection
    ending: bool | CrawlerError | None = None  # what `work` returned or raised


class Supervisor:
    def __init__(
        self, plan: Plan, stop: Stop, begun: Begun | None, on_begin: Callable[[Begun], None]
    ) -> None:
        self._plan, self._stop, self._begun, self._on_begin = plan, stop, begun, on_begin
        self._role = Role.REPARSE if plan.reparse else Role.CRAWL
        self._children: list[_Child] = []
        self._error: CrawlerError | None = None
        self._ended = True
        self._tried = False
        self._look_again = True  # for suspects
        self._progress = self._futile = 0

    def run(self, on_tick: Callable[[], None]) -> bool:
        """Returns whether the job has ended."""
        stop_by = None
        self._start_workers()
        while self._children:
            watched = [part for c in self._children for part in (c.process.sentinel, c.pipe)]
            wait(watched, _TICK)
            if self._stop.signal or self._error:
                stop_by = stop_by or time.monotonic() + 3 * GRACE
                for child in self._children:
                    (
                        child.process.terminate
                        if time.monotonic() < stop_by
                        else child.process.kill
                    )()
            for child in [*self._children]:
                self._tend(child)
            if self._begun and not (self._stop.signal or self._error):
                self._continue(self._begun.job)
            on_tick()
        if self._error:
            raise self._error
        return self._ended and not self._stop.signal

    def _start_workers(self, first: int = 0) -> None:
        """The first worker begins the run. The others start once it has."""
        for index in range(first, self._plan.workers if self._begun else 1):
            self._start(Duty(self._role, index == 0))

    def _start(self, duty: Duty) -> None:
        duty.begun = self._begun
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe(duplex=False)
        stdin = sys.stdin if duty.seeds else None
        process = context.Process(target=_serve, args=(self._plan, duty, theirs, stdin))
        # multiprocessing would close stdin in the child, and `start()` may be reading it.
        kept, sys.stdin = sys.stdin, None
        try:
            process.start()
        finally:
            sys.stdin = kept
        theirs.close()
        self._children.append(_Child(duty, process, ours))

    def _tend(self, child: _Child) -> None:
        exited = not child.process.is_alive()
        with contextlib.suppress(EOFError):
            while child.pipe.poll():
                message = child.pipe.recv()
                if not isinstance(message, Begun):
                    child.ending = message
                elif not self._begun:
                    self._begun = message
                    self._on_begin(message)
                    self._start_workers(first=1)
        if not exited:
            return
        self._children.remove(child)
        child.pipe.close()
        self._look_again = True
        if isinstance(child.ending, CrawlerError):
            self._error = self._error or child.ending
        elif self._stop.signal or self._error:
            pass
        elif child.ending is None:
            self._witness(child)
        elif not child.ending and child.duty.role is not Role.TRIAL:
            if self._plan.limit:
                self._ended = False
            else:  # somebody stopped this one process
                self._start(child.duty)

    def _witness(self, child: _Child) -> None:
        code, alone = child.process.exitcode or 0, child.duty.role is Role.TRIAL
        how = f"exit code {code}" if code >= 0 else signal.strsignal(-code) or f"signal {-code}"
        log.warning("a worker process died (%s); replacing it", how)
        name = membership.process_name(child.process.pid or 0)

        def bury(tx: Transaction, job: int) -> int:
            for member in membership.members(tx, job):
                if member.name == name:
                    membership.bury(db, tx, member, witnessed=how, alone=alone)
            totals = reports.totals(tx, job)
            return totals["done"] + totals["failed"] + totals["skipped"]

        with self._plan.database() as db:
            begun = self._begun
            progress = db.write(lambda tx: bury(tx, begun.job)) if begun else 0
        self._futile = 0 if progress > self._progress else self._futile + 1
        self._progress = progress
        if self._futile >= _FUTILE_CRASHES * self._plan.workers:
            self._error = Halted(f"the worker processes keep dying ({how}) and get nothing done")
        elif child.duty.seeds and self._plan.seeds_once:
            self._error = Halted(f"the worker that was reading the tasks died ({how})")
        elif not alone:
            self._start(child.duty)

    def _continue(self, job: int) -> None:
        """Try any suspects, and then do whatever they led to."""
        trying = any(child.duty.role is Role.TRIAL for child in self._children)
        if self._look_again and not trying:
            self._look_again = False
            with self._plan.database() as db:
                has_suspects = db.read(lambda tx: membership.has_suspects(tx, job))
            if has_suspects and self._ended:
                self._tried = True
                self._start(Duty(Role.TRIAL, False))
        if not self._children and self._tried and self._ended:
            self._tried = False
            self._start_workers()


def _serve(plan: Plan, duty: Duty, pipe: Connection, stdin: TextIO | None) -> None:
    sys.stdin, stop = stdin, Stop()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent passes it on
    signal.signal(signal.SIGTERM, lambda number, _: stop.ask(number))
    threading.Thread(target=_die_with_parent, daemon=True).start()
    try:
        pipe.send(DrivenLoop().drive(work(plan, duty, stop, pipe.send)))
    except CrawlerError as error:
        pipe.send(error)


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
