"""One worker's view of one queue: its claimed rows, its permits, its pace and its health."""

import asyncio
import math
import random
from collections import deque
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from crawler.records.rounds import HORIZON, Grant, Health
from crawler.records.work import Claim

_RECOVERY = 0.85  # each good answer leaves this much of a slowdown
LONG_PAUSE = 1.0  # longer than work waits in memory


class Errand(NamedTuple):
    """A request that is not a row: a redirect's next hop, robots.txt, or `self.fetch`."""

    granted: asyncio.Future[None]
    patient: bool  # it sits out a long pause, where others give up their slot
    paced: bool


@dataclass(slots=True, eq=False)
class Lane:
    name: str
    delay: float = 0  # the mean gap between starts
    floor: float = 0  # the least gap
    health: Health = field(default_factory=Health)
    changed: bool = False  # the store has yet to hear of a change of health
    named: bool = False
    more: bool = True
    rows: deque[Claim] = field(default_factory=deque)
    errands: deque[Errand] = field(default_factory=deque)
    permits: int = 0
    active: int = 0  # requests in flight
    underway: int = 0  # rows that have started and are still being fetched
    seat: int = 0
    sharers: int = 1
    next_at: float = 0  # our next start
    quiet_until: float = 0  # anybody's next start
    struck_at: float = 0
    used_at: float = 0
    asked_at: float = 0
    in_line: bool = False
    alarm: asyncio.TimerHandle | None = None

    @property
    def limit(self) -> int:
        return min(self.permits, 1) if self.health.down_since else self.permits

    @property
    def gap(self) -> float:
        return max(self.delay, self.least_gap)

    @property
    def least_gap(self) -> float:
        return max(self.floor, self.health.crawl_delay, self.health.slowdown)

    @property
    def opens_at(self) -> float:
        return max(self.next_at, self.quiet_until, self.health.paused_until)

    def is_resting(self, now: float) -> bool:
        """Paused for too long to hold work for."""
        return self.health.paused_until > now + LONG_PAUSE

    def depth(self, most: int) -> int:
        """How many rows to keep at hand."""
        gap = self.gap
        return min(most, math.ceil(HORIZON / gap)) if gap else most

    def pace(self, now: float) -> None:
        """Note that a request starts now."""
        if not (gap := self.gap):
            return
        if self.sharers == 1:
            wait = max(self.least_gap, self.delay * random.uniform(0.5, 1.5))
            self.next_at = self.quiet_until = now + wait
        else:
            self.quiet_until = now + max(self.least_gap, gap / 2)
            self.next_at = self._own_slot(now + gap / 2)

    def _own_slot(self, earliest: float) -> float:
        """Sharers cut time into slots of one gap and take them in turn, so they need not talk."""
        gap = self.gap
        slot = earliest + (self.seat * gap - earliest) % (gap * self.sharers)
        return slot + random.uniform(0, min(gap / 2, gap - self.least_gap))

    def accept(self, grant: Grant, now: float) -> None:
        if not self.changed:
            self.health = replace(grant.health)
        self.health.paused_until = max(self.health.paused_until, grant.health.paused_until)
        reseated = (grant.seat, grant.sharers) != (self.seat, self.sharers)
        self.permits, self.seat, self.sharers = grant.permits, grant.seat, grant.sharers
        self.more, self.named = grant.more, grant.named
        self.quiet_until = max(self.quiet_until, grant.next_at)
        if self.sharers > 1 and self.gap and reseated:
            self.next_at = self._own_slot(max(now, self.quiet_until))

    def answered(self, scheme: str, *, well: bool) -> None:
        health = self.health
        if scheme not in health.answered.split():
            health.answered = f"{health.answered} {scheme}".strip()
            health.strikes, self.changed = 0, True
        if well and (health.strikes or health.slowdown):
            health.strikes, health.down_since = 0, None
            health.slowdown *= _RECOVERY * (health.slowdown > max(self.delay / 2, 0.01))
            self.changed = True

    def pause(self, until: float) -> None:
        self.health.paused_until = max(self.health.paused_until, until)
        self.changed = True

    def slow_down(self, step: float) -> None:
        start = max(2 * self.delay, step / 4)
        most = max(8 * self.delay, 2 * step)
        self.health.slowdown = min(max(2 * self.health.slowdown, start), most)
        self.changed = True
