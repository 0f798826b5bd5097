"""Decides which claimed row starts next.

Hosts are scheduled, not rows: lanes that could start a row stand in one line and take turns, so a
large or slow host cannot crowd out the rest. A lane is in that line only while it has a row, a
free permit and no gap to sit out; otherwise an alarm or a returning turn brings it back.

All of this is a bounded cache of the database. A crash loses nothing by losing it.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from crawler.errors import Postponed
from crawler.hosts.queue import Errand, Lane
from crawler.records.rounds import HORIZON, Grant, Interest, Round
from crawler.records.work import Claim, stage_of, stage_queue
from crawler.settings import Settings

_LINGER = 0.2  # an idle lane keeps its permits this long
_STAGE_POLL = 0.08
_LANES_PER_SLOT = 8


class Scheduler:
    """Calls `on_ready` when a row could start, and `on_need` when it must talk to the store."""

    def __init__(
        self,
        settings: Settings,
        stages: tuple[str, ...],
        clock: Callable[[], float],
        on_ready: Callable[[], None],
        on_need: Callable[[], None],
    ) -> None:
        self.clock = clock
        self.on_need = on_need
        self.buffered = 0
        self.returned: list[Claim] = []  # rows of hosts that are resting
        self._settings = settings
        self._on_ready = on_ready
        self._line: deque[Lane] = deque()
        self._lanes: dict[str, Lane] = {}
        # Later stages come first, so that tasks finish before more begin.
        for stage in reversed(stages):
            self._lanes[stage_queue(stage)] = Lane(stage_queue(stage), 0, settings.stage_gap(stage))
        self._stages = len(stages)

    def lane(self, name: str) -> Lane:
        if (lane := self._lanes.get(name)) is None:
            lane = self._lanes[name] = Lane(name, self._settings.delay, more=False)
        return lane

    def add(self, claims: list[Claim]) -> None:
        lanes = {}
        for claim in claims:
            lane = lanes[claim.queue] = self.lane(claim.queue)
            if lane.rows and claim.priority > lane.rows[-1].priority:
                ahead = sum(row.priority >= claim.priority for row in lane.rows)
                lane.rows.insert(ahead, claim)
            else:
                lane.rows.append(claim)
        self.buffered += len(claims)
        for lane in lanes.values():
            self.review(lane)

    def accept(self, grants: list[Grant]) -> None:
        now = self.clock()
        for grant in grants:
            lane = self.lane(grant.queue)
            lane.accept(grant, now)
            in_use = lane.rows or lane.errands or lane.active or lane.underway or lane.changed
            if grant.kept or in_use or stage_of(lane.name):
                self.review(lane)
            else:
                del self._lanes[lane.name]

    def next(self) -> "tuple[Claim, Turn] | None":
        while self._line:
            lane = self._line.popleft()
            lane.in_line = False
            now = self.clock()
            if self._has_room(lane) and lane.opens_at <= now:
                self.buffered -= 1
                started = lane.rows.popleft(), Turn(self, lane, now)
                self.review(lane)
                return started
            self.review(lane)
        return None

    def _has_room(self, lane: Lane) -> bool:
        limit = lane.limit
        if len(self._lanes) - self._stages > 1 and not stage_of(lane.name):
            limit = min(limit, (self._settings.concurrency + 1) // 2)
        return bool(lane.rows) and lane.active < lane.limit and lane.underway < limit

    def review(self, lane: Lane) -> None:
        """Act on any change to a lane."""
        now = self.clock()
        if lane.health.paused_until > now and lane.is_resting(now):
            self._send_home(lane)
        while lane.errands and lane.active < lane.limit:
            errand = lane.errands[0]
            if not errand.granted.done():
                opens_at = lane.opens_at if errand.paced else lane.health.paused_until
                if opens_at > now:
                    return self._set_alarm(lane, opens_at - now)
                lane.active += 1
                if errand.paced:
                    lane.pace(now)
                errand.granted.set_result(None)
            lane.errands.popleft()
        if not lane.in_line and self._has_room(lane):
            if (opens_at := lane.opens_at) > now:
                return self._set_alarm(lane, opens_at - now)
            lane.in_line = True
            self._line.append(lane)
            self._on_ready()
        return None

    def _send_home(self, lane: Lane) -> None:
        self.buffered -= len(lane.rows)
        self.returned += lane.rows
        lane.rows.clear()
        for errand in lane.errands:
            if not errand.patient and not errand.granted.done():
                errand.granted.set_exception(Postponed("host paused", lane.health.paused_until))
        lane.errands = deque(errand for errand in lane.errands if not errand.granted.done())

    def _set_alarm(self, lane: Lane, delay: float) -> None:
        if lane.alarm:
            lane.alarm.cancel()
        lane.alarm = asyncio.get_running_loop().call_later(max(delay, 0.001), self.review, lane)

    def describe(self, round_: Round, *, free: int, pages: bool, tasks: bool) -> None:
        """Say which queues this worker has a stake in, and how much more it could take."""
        now, settings = self.clock(), self._settings
        slots, hosts = settings.concurrency, 0
        fair = 4 * slots // max(1, len(self._lanes) - self._stages)
        depth = max(2, min(4 * settings.per_host, 2 * slots, fair))
        for lane in self._lanes.values():
            used = lane.rows or lane.errands or lane.active or lane.underway
            busy = bool(used) or (now - lane.used_at < _LINGER and (pages or tasks))
            if not busy:
                lane.permits = 0
            if stage_of(lane.name):
                wanted = (lane.depth(slots) - len(lane.rows)) * tasks
                urgent = wanted > 0 and (lane.more or now - lane.asked_at > _STAGE_POLL)
            else:
                hosts += bool(used)
                most = 1 if lane.health.down_since else lane.depth(depth)
                wanted = (most - len(lane.rows)) * pages
                hungry = lane.more and 2 * wanted >= most and lane.opens_at <= now + HORIZON
                urgent = hungry or not busy
            urgent = urgent or lane.changed or (bool(used) and not lane.permits)
            if urgent:
                lane.asked_at = now
            health = replace(lane.health) if lane.changed else None
            lane.changed = False
            holding = max(lane.permits, lane.active)
            stake = Interest(holding, max(0, wanted), busy, urgent, lane.quiet_until, health)
            round_.interests[lane.name] = stake
        if pages:
            room = max(64, _LANES_PER_SLOT * slots) - len(self._lanes)
            round_.openings = max(0, min(room, max(slots - hosts, free)))
            fair = max(2, 4 * slots // (hosts + round_.openings or 1))
            round_.first_helping = Lane("", settings.delay).depth(min(depth, fair))


class Turn:
    """The right to have one request in flight. One piece of work passes it from host to host."""

    __slots__ = ("_home", "_scheduler", "_unused", "lane")

    def __init__(self, scheduler: Scheduler, home: Lane | None = None, now: float = 0) -> None:
        self.lane = self._home = home
        self._scheduler = scheduler
        self._unused: tuple[float, float, float] | None = None
        if home:
            before = home.next_at, home.quiet_until
            home.active += 1
            home.underway += 1
            home.pace(now)
            self._unused = None if stage_of(home.name) else (*before, home.next_at)

    async def enter(self, host: str, *, patient: bool = False, paced: bool = True) -> Lane:
        """Wait until a request to `host` may start."""
        if self.lane is None or self.lane.name != host:
            self.leave()
            lane = self._scheduler.lane(host)
            granted = asyncio.get_running_loop().create_future()
            errand = Errand(granted, patient, paced)
            lane.errands.insert(len(lane.errands) if paced else 0, errand)
            self._scheduler.review(lane)
            if not lane.permits:
                self._scheduler.on_need()
            try:
                await granted
            finally:
                if granted.done() and not granted.cancelled() and not granted.exception():
                    self.lane = lane
        self._unused = None
        assert self.lane
        return self.lane

    def leave(self) -> None:
        if lane := self.lane:
            if self._unused and lane.next_at == self._unused[2]:
                lane.next_at, lane.quiet_until = self._unused[:2]  # nothing was sent
            self.lane = self._unused = None
            lane.active -= 1
            lane.used_at = self._scheduler.clock()
            self._scheduler.review(lane)

    def close(self) -> None:
        home, self._home = self._home, None
        if home:
            home.underway -= 1
        reviewed = self.lane
        self.leave()
        if home and home is not reviewed:
            self._scheduler.review(home)
