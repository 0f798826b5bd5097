"""One worker's view of one queue: its claimed rows, its slots, its pace and its health.

Only the scheduler changes it.
"""

import asyncio
import math
import random
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from crawler.records.rounds import HORIZON, Health, Share
from crawler.records.work import Claim

LONG_PAUSE = 1.0  # longer than work waits in memory


class Waiter(NamedTuple):
    """A request that is not a row: a redirect's next hop, robots.txt, or `self.fetch`."""

    granted: asyncio.Future[None]
    patient: bool  # it sits out a long pause, where others are postponed
    paced: bool


@dataclass(slots=True, eq=False)
class Queue:
    name: str
    delay: float = 0  # the mean gap between starts
    floor: float = 0  # the least gap
    health: Health = field(default_factory=Health)
    changed: bool = False  # the store has yet to hear of a change of health
    named: bool = False
    more: bool = True
    has_untried: bool = True
    rows: deque[Claim] = field(default_factory=deque)
    waiters: deque[Waiter] = field(default_factory=deque)
    slots: int = 0
    active: int = 0  # requests in flight
    underway: int = 0  # rows that have started and are still being fetched
    position: int = 0
    workers: int = 1
    next_at: float = 0  # our next start
    quiet_until: float = 0  # anybody's next start
    used_at: float = 0
    asked_at: float = 0
    in_line: bool = False
    alarm: asyncio.TimerHandle | None = None

    @property
    def limit(self) -> int:
        return min(self.slots, 1) if self.health.down_since or self.health.banned else self.slots

    @property
    def least_gap(self) -> float:
        return max(self.floor, self.health.crawl_delay, self.health.slowdown)

    @property
    def gap(self) -> float:
        return max(self.delay, self.least_gap)

    @property
    def opens_at(self) -> float:
        return max(self.next_at, self.quiet_until, self.health.paused_until)

    @property
    def is_used(self) -> bool:
        return bool(self.rows or self.waiters or self.active or self.underway)

    def depth(self, most: int) -> int:
        """How many rows to keep at hand."""
        gap = self.gap
        return min(most, math.ceil(HORIZON / gap)) if gap else most

    def add(self, claim: Claim) -> None:
        if self.rows and claim.priority > self.rows[-1].priority:
            self.rows.insert(sum(row.priority >= claim.priority for row in self.rows), claim)
        else:
            self.rows.append(claim)

    def pace(self, now: float) -> None:
        """Note that a request starts now."""
        if not (gap := self.gap):
            return
        if self.workers == 1:
            wait = max(self.least_gap, self.delay * random.uniform(0.5, 1.5))
            self.next_at = self.quiet_until = now + wait
        else:
            self.quiet_until = now + max(self.least_gap, gap / 2)
            self.next_at = self._own_turn(now + gap / 2)

    def _own_turn(self, earliest: float) -> float:
        """Workers cut time into spans of one gap and take them in turn, so they need not talk."""
        gap = self.gap
        start = earliest + (self.position * gap - earliest) % (gap * self.workers)
        return start + random.uniform(0, min(gap / 2, gap - self.least_gap))

    def accept(self, share: Share, now: float) -> None:
        ours = self.health
        self.health = (ours if self.changed else share.health)._replace(
            paused_until=max(ours.paused_until, share.health.paused_until),
            struck_at=ours.struck_at,
            back_at=ours.back_at,
        )
        moved = (share.position, share.workers) != (self.position, self.workers)
        self.slots = share.slots
        self.position = share.position
        self.workers = share.workers
        self.more = share.more
        self.named = share.named
        self.has_untried = share.has_untried
        self.quiet_until = max(self.quiet_until, share.next_at)
        if self.workers > 1 and self.gap and moved:
            self.next_at = self._own_turn(max(now, self.quiet_until))
