"""One worker's run loop: start what the scheduler allows, and trade outcomes for new claims.

Two bounds hold at every instant, and they are all that a crash can repeat: at most `concurrency`
stages, and at most twice that many pages, have started without being committed.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from crawler.hosts.scheduler import Scheduler, Turn
from crawler.records.rounds import Reply, Role, Round
from crawler.records.work import Claim, Mode, Outcome, State, Tallies
from crawler.store.frontier import Frontier
from crawler.store.writer import Writer
from crawler.worker.pages import Pages
from crawler.worker.plan import Plan
from crawler.worker.seeding import Seeder
from crawler.worker.session import Session
from crawler.worker.stages import Stages

GRACE = 3.0  # seconds for work in flight to finish after a request to stop

_POLL = 0.1
_GATHER = 0.01  # how long an outcome waits for others to share its commit


class Worker:
    """The parts that do the work are attached before `run`, since they need its scheduler."""

    pages: Pages
    stages: Stages
    session: Session

    def __init__(self, plan: Plan, role: Role, frontier: Frontier, writer: Writer) -> None:
        self.tallies = Tallies()
        self.scheduler = Scheduler(
            plan.settings, plan.stages, self.clock, self._wake, self.call_round
        )
        self.on_commit: Callable[[list[Outcome]], None] | None = None
        self._plan, self._role, self._frontier, self._writer = plan, role, frontier, writer
        self._slots = 1 if role is Role.TRIAL else plan.settings.concurrency
        self._left = float("inf") if plan.limit is None or role is Role.TRIAL else plan.limit
        self._loop = asyncio.get_running_loop()
        self._running: set[asyncio.Task[None]] = set()
        self._replays: deque[Claim] = deque()
        self._outbox: list[Outcome] = []
        self._committing = 0
        self._tasks_held = 0
        self._round_due = asyncio.Event()
        self._gathering: asyncio.TimerHandle | None = None
        self._waking = False
        self._stop_by: float | None = None
        self._error: BaseException | None = None

    def clock(self) -> float:
        return time.time() + self._frontier.skew

    def call_round(self) -> None:
        self._round_due.set()

    def stop(self, error: BaseException | None = None) -> None:
        self._error = self._error or error
        self._stop_by = self._stop_by or time.monotonic() + GRACE
        self.call_round()

    @property
    def task_room(self) -> int:
        """How many more stages this worker can take."""
        return 0 if self._stop_by else int(max(0, min(self._slots, self._left) - self._tasks_held))

    def adopt(self, claims: list[Claim]) -> None:
        self._tasks_held += sum(claim.url is None for claim in claims)
        self._replays += (claim for claim in claims if claim.mode == Mode.REPLAY)
        self.scheduler.add([claim for claim in claims if claim.mode != Mode.REPLAY])

    async def run(self, seeder: Seeder | None, seed_lazily: bool) -> bool:
        """Returns whether the job has ended. With `seed_lazily`, known work goes first."""
        hungry = True
        try:
            while True:
                over = self._stop_by and (not self._running or time.monotonic() > self._stop_by)
                if over:
                    await self._cancel_work()
                round_ = self._compose(seeder if hungry or not seed_lazily else None)
                reply = await self._writer.call(partial(self._frontier.exchange, round_))
                if over:
                    break
                self._apply(round_, reply)
                hungry = (
                    not self.scheduler.buffered
                    and len(self._running) < self._slots
                    and not reply.claims
                )
                if reply.drained and not reply.seeding and not self._is_open_ended():
                    return True
                if round_.seeds or (hungry and seeder and seeder.waiting):
                    self._round_within(_GATHER)
                await self._next_round()
        finally:
            await self._cancel_work()
        if self._error:
            raise self._error
        return False

    def _is_open_ended(self) -> bool:
        return bool(self._plan.broker) and self._role is Role.CRAWL

    async def _next_round(self) -> None:
        poll = self._loop.call_later(_POLL, self.call_round)
        await self._round_due.wait()
        poll.cancel()

    def _round_within(self, seconds: float) -> None:
        self._gathering = self._gathering or self._loop.call_later(seconds, self.call_round)

    def _compose(self, seeder: Seeder | None) -> Round:
        self._round_due.clear()
        if self._gathering:
            self._gathering.cancel()
            self._gathering = None
        scheduler, round_ = self.scheduler, Round(self._outbox)
        round_.outcomes += map(Outcome.unstarted, scheduler.returned)
        self._outbox, scheduler.returned, self._committing = [], [], len(round_.outcomes)
        self._tasks_held -= sum(outcome.claim.url is None for outcome in round_.outcomes)
        if seeder and not seeder.finished and not self._stop_by:
            try:
                round_.seeds, round_.seeded = seeder.take(), seeder.finished
            except Exception as error:
                self.stop(error)
            if round_.seeded:
                self.tallies.add(seeder.tallies)
        round_.tallies.add(self.tallies)
        self.tallies.clear()
        self.session.describe(round_)

        held = len(self._running) + scheduler.buffered + len(self._replays)
        crawling = self._role is Role.CRAWL and not self._stop_by
        free = self._slots - len(self._running)
        scheduler.describe(
            round_, free=free, pages=crawling, tasks=crawling and not self._plan.broker
        )
        round_.task_room, round_.idle = self.task_room, not held and not self._stop_by
        if not self._stop_by:
            alone = self._role is Role.TRIAL
            round_.loose_room = max(0, 1 - held if alone else self._slots - len(self._replays))
        return round_

    def _apply(self, round_: Round, reply: Reply) -> None:
        self._committing = 0
        self.session.accept(reply)
        self.adopt(reply.claims)
        self.scheduler.accept(reply.grants)
        self._dispatch()
        if self.on_commit:
            self.on_commit(round_.outcomes)

    def _wake(self) -> None:
        if not self._waking:
            self._waking = True
            self._loop.call_soon(self._dispatch)

    def _dispatch(self) -> None:
        self._waking = True  # the scheduler need not call back while it is being emptied
        uncommitted = self._committing + len(self._outbox)
        most = 0 if self._stop_by else min(self._slots, 2 * self._slots - uncommitted, self._left)
        while len(self._running) < most:
            if self._replays:
                claim, turn = self._replays.popleft(), Turn(self.scheduler)
            elif started := self.scheduler.next():
                claim, turn = started
            else:
                break
            self._running.add(self._loop.create_task(self._work(claim, turn)))
        self._waking = False

    async def _work(self, claim: Claim, turn: Turn) -> None:
        try:
            outcome = await (self.pages.do(claim, turn) if claim.url else self.stages.do(claim))
        except Exception as error:  # no fault of this work's, whose claim is freed on leaving
            self.stop(error)
        else:
            self._outbox.append(outcome)
            self._left -= outcome.state in (State.DONE, State.FAILED)
            if not self._left:
                self.stop()
        finally:
            self._running.discard(asyncio.current_task())
            turn.close()
        self._dispatch()
        if not self._running or 2 * len(self._outbox) >= self._slots:
            self.call_round()
        else:
            self._round_within(_GATHER)

    async def _cancel_work(self) -> None:
        self._stop_by = self._stop_by or time.monotonic()
        for task in self._running:
            task.cancel()
        if self._running:
            await asyncio.wait(self._running, timeout=1)
