"""One worker's run loop: start what the scheduler allows, and trade outcomes for new claims.

Two bounds hold at every instant, and they are all that a crash can repeat: at most `concurrency`
stages, and at most twice that many pages, have started without being committed.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from crawler.errors import Wait
from crawler.fetch.context import Context
from crawler.hosts.scheduler import Slot
from crawler.process.signals import GRACE, StopSignal
from crawler.records.rounds import Reply, Round
from crawler.records.totals import Begun
from crawler.records.work import Claim, Outcome, State
from crawler.store import WorkerStore
from crawler.text.printing import presentable
from crawler.worker.pages import Pages
from crawler.worker.plan import Plan
from crawler.worker.seeding import Seeder
from crawler.worker.stages import Stages

log = logging.getLogger("crawler")

_POLL = 0.1
_QUICK = 0.003  # tasks that end this soon after they start all share one commit
_GATHER = 0.01  # how long an outcome waits for others to share its commit


@dataclass(frozen=True)
class Wakeups:
    """How the other parts ask a worker for a round, or to start what is ready."""

    round: asyncio.Event = field(default_factory=asyncio.Event)
    start: asyncio.Event = field(default_factory=asyncio.Event)


class Worker:
    def __init__(
        self,
        plan: Plan,
        stop: StopSignal,
        wakeups: Wakeups,
        store: WorkerStore,
        context: Context,
        seeder: Seeder,
        pages: Pages,
        stages: Stages,
    ) -> None:
        self._plan = plan
        self._stop = stop
        self._wakeups = wakeups
        self._store = store
        self._scheduler = context.scheduler
        self._sessions = context.sessions
        self._seeder = seeder
        self._pages = pages
        self._stages = stages
        self._tallies = context.tallies
        self._memory = context.memory
        self._outbox_size = self._committing_size = 0
        self._concurrency = plan.settings.concurrency
        self._left = plan.limit or float("inf")
        self._loop = asyncio.get_running_loop()
        self._running: set[asyncio.Task[None]] = set()
        self._replays: deque[Claim] = deque()
        self._outbox: list[Outcome] = []
        self._listeners: list[Callable[[list[Outcome]], None]] = []
        self._committing = self._tasks_held = 0
        self._alone = False  # it holds a suspect
        self._seeds_first = False
        self._timers: dict[float, asyncio.TimerHandle] = {}
        self._stop_by: float | None = None
        self._error: BaseException | None = None

    def on_commit(self, listener: Callable[[list[Outcome]], None]) -> None:
        self._listeners.append(listener)

    def stop(self, error: BaseException | None = None) -> None:
        self._error = self._error or error
        self._stop_by = self._stop_by or time.monotonic() + GRACE
        self._wakeups.round.set()

    @property
    def task_room(self) -> int:
        """How many more stages this worker can take."""
        room = min(self._concurrency, self._left) - self._tasks_held
        return int(max(0, room)) if self._is_open() else 0

    def adopt(self, claims: list[Claim]) -> None:
        self._tasks_held += sum(claim.url is None for claim in claims)
        self._replays += (claim for claim in claims if claim.uses_stored)
        self._scheduler.add([claim for claim in claims if not claim.uses_stored])
        if claims and self._plan.broker:  # its queue may have no slots yet
            self._wakeups.round.set()

    async def run(self, begun: Begun) -> bool:
        """Returns whether the job has ended."""
        # Known work goes first, unless a row that is yet to be read may correct it.
        may_correct = bool(self._plan.stages or self._plan.input) and begun.totals.unfinished > 0
        seed_lazily = begun.seeded and not (may_correct or self._plan.reparse)
        self._seeds_first = may_correct and not self._plan.seeds_once
        starter = asyncio.create_task(self._keep_starting())
        hungry = True
        try:
            while True:
                if self._stop.signal and not self._stop_by:
                    self.stop()
                if over := self._is_over():
                    await self._cancel_work()
                round_ = self._compose(seeding=hungry or not seed_lazily)
                round_.is_last = over and not (self._error or self._stop.is_interrupted)
                reply = await self._store.exchange(round_)
                if over:
                    break
                self._apply(round_, reply)
                round_.outcomes.clear()  # or they stay in memory through the next wait
                if reply.ended:
                    return True
                has_room = len(self._running) < self._concurrency
                hungry = has_room and not (self._scheduler.buffered or reply.claims)
                if reply.is_busy:
                    self._wakeups.round.set()
                if round_.seeds or (hungry and self._seeder.waiting):
                    self._round_in(_GATHER)
                if self._running and any(claim.url is None for claim in reply.claims):
                    await asyncio.wait(self._running, timeout=_QUICK)
                self._round_in(_POLL)
                await self._wakeups.round.wait()
        finally:
            starter.cancel()
            await self._cancel_work()
        if self._error:
            raise self._error
        return reply.ended

    def _is_open(self) -> bool:
        """Whether it takes on more work."""
        is_seeding = not self._seeder.has_begun or (self._seeds_first and self._seeder.is_quick)
        return not (self._stop_by or self._alone or is_seeding)

    def _is_over(self) -> bool:
        if not self._stop_by:
            return False
        return not self._running or time.monotonic() > self._stop_by or self._stop.is_overdue

    def _round_in(self, seconds: float) -> None:
        if seconds not in self._timers:
            self._timers[seconds] = self._loop.call_later(seconds, self._wakeups.round.set)

    def _compose(self, *, seeding: bool) -> Round:
        self._wakeups.round.clear()
        while self._timers:
            self._timers.popitem()[1].cancel()
        scheduler = self._scheduler
        round_ = Round(self._outbox)
        if self._stop.may_have_hit_children:
            round_.outcomes = [Outcome.unstarted(o.claim, Wait.SIGNAL) for o in self._outbox]
        round_.outcomes += [Outcome.unstarted(claim, Wait.PAUSED) for claim in scheduler.returned]
        self._outbox = []
        scheduler.returned = []
        self._committing = len(round_.outcomes)
        self._committing_size = self._outbox_size
        self._outbox_size = 0
        self._tasks_held -= sum(outcome.claim.url is None for outcome in round_.outcomes)
        if seeding and not self._seeder.finished and not self._stop_by:
            try:
                self._seeder.describe(round_)
            except Exception as error:
                self.stop(error)
        round_.tallies.add(self._tallies)
        self._tallies.clear()
        self._sessions.describe(round_)

        held = len(self._running) + scheduler.buffered + len(self._replays)
        self._alone = self._alone and held > 0
        is_open = self._is_open()
        free = self._concurrency - len(self._running)
        fetches = is_open and not self._plan.reparse
        tasks = fetches and not self._plan.broker
        scheduler.describe(round_, free=free, pages=fetches, tasks=tasks)
        round_.task_room = self.task_room
        round_.idle = is_open and not held
        round_.replay_room = max(0, self._concurrency - len(self._replays)) if is_open else 0
        return round_

    def _apply(self, round_: Round, reply: Reply) -> None:
        self._committing = 0
        self._memory.commit(self._committing_size)
        if reply.alone:
            self._alone = True
            what = reply.claims[0].url or reply.claims[0].key or ""
            log.warning("running %s alone: processes have died on it", presentable(what))
        self._sessions.accept(reply)
        self.adopt(reply.claims)
        self._scheduler.accept(reply.shares)
        self._start_work()
        for listener in self._listeners:
            listener(round_.outcomes)

    async def _keep_starting(self) -> None:
        while await self._wakeups.start.wait():
            self._start_work()

    def _start_work(self) -> None:
        uncommitted = self._committing + len(self._outbox)
        most = min(self._concurrency, 2 * self._concurrency - uncommitted, self._left)
        while len(self._running) < most and not (self._stop_by or self._stop.signal):
            if self._replays:
                claim = self._replays.popleft()
                slot = Slot(self._scheduler)
            elif started := self._scheduler.next():
                claim, slot = started
            else:
                break
            self._running.add(self._loop.create_task(self._work(claim, slot)))
        self._wakeups.start.clear()

    async def _work(self, claim: Claim, slot: Slot) -> None:
        try:
            outcome = await (self._pages.do(claim, slot) if claim.url else self._stages.do(claim))
        except Exception as error:  # no fault of this work's, whose claim is freed on leaving
            self.stop(error)
        else:
            self._outbox.append(outcome)
            size = outcome.size()
            self._outbox_size += size
            self._memory.hold_result(claim.id, size)
            self._left -= outcome.state in (State.DONE, State.HANDLED, State.FAILED)
            if not self._left:
                self.stop()
        finally:
            self._running.discard(asyncio.current_task(self._loop))
            slot.close()
        self._start_work()
        if not self._running or 2 * len(self._outbox) >= self._concurrency:
            self._wakeups.round.set()
        else:
            self._round_in(_GATHER)

    async def _cancel_work(self) -> None:
        self._stop_by = self._stop_by or time.monotonic()
        for task in self._running:
            task.cancel()
        if self._running:
            await asyncio.wait(self._running, timeout=1)
