"""Decides which claimed row starts next, and owns the health of each host.

Hosts are scheduled, not rows: queues that could start a row stand in one line and take turns, so
a large or slow host cannot crowd out the rest. A queue is in that line only while it has a row, a
free slot and no gap to sit out; otherwise an alarm or a freed slot brings it back.

All of this is a bounded cache of the database. A crash loses nothing by losing it.
"""

import asyncio
from collections import deque
from collections.abc import Callable

from crawler.errors import Postponed, Wait
from crawler.hosts import health
from crawler.hosts.queue import LONG_PAUSE, Queue, Waiter
from crawler.options.settings import OTHER_HOSTS, Settings
from crawler.records import waits
from crawler.records.rounds import HORIZON, Demand, Health, Round, Share
from crawler.records.work import Claim, stage_of, stage_queue

_LINGER = 0.2  # an idle queue keeps its slots this long
_STAGE_POLL = 0.08
_HOSTS_PER_REQUEST = 8  # held at once, for each request that may be in flight


class Scheduler:
    """Calls `on_ready` when a row could start, and `on_need` when it must talk to the store."""

    def __init__(
        self,
        settings: Settings,
        stages: tuple[str, ...],
        clock: Callable[[], float],
        call_later: Callable[..., asyncio.TimerHandle],
        on_ready: Callable[[], None],
        on_need: Callable[[], None],
    ) -> None:
        self.clock = clock
        self.buffered = 0
        self.returned: list[Claim] = []  # rows of hosts that are paused for long
        self._settings = settings
        self._call_later = call_later
        self._on_ready = on_ready
        self._on_need = on_need
        self._line: deque[Queue] = deque()
        # Later stages come first, so that tasks finish before more begin.
        self._queues = {
            stage_queue(stage): Queue(stage_queue(stage), floor=settings.stage_gap(stage))
            for stage in reversed(stages)
        }
        self._stages = len(stages)

    def queue(self, name: str) -> Queue:
        if (queue := self._queues.get(name)) is None:
            queue = self._queues[name] = Queue(name, self._settings.delay_at(name), more=False)
        return queue

    def report(self, host: str, event: health.Event) -> Health:
        """Something happened to a host. Returns its health after that."""
        queue = self.queue(host)
        now = self.clock()
        before = queue.health
        queue.health = health.after(before, event, now, self._settings, host)
        if queue.health != before:
            queue.changed = True
            if queue.health.crawl_delay > before.crawl_delay:
                queue.pace(now)
            if queue.health.paused_until > before.paused_until:
                self._on_need()
        return queue.health

    def add(self, claims: list[Claim]) -> None:
        for claim in claims:
            self.queue(claim.queue).add(claim)
        self.buffered += len(claims)
        for name in dict.fromkeys(claim.queue for claim in claims):
            self._review(self._queues[name])

    def accept(self, shares: list[Share]) -> None:
        now = self.clock()
        for share in shares:
            queue = self.queue(share.queue)
            queue.accept(share, now)
            if share.kept or queue.is_used or queue.changed or stage_of(queue.name):
                self._review(queue)
            else:
                del self._queues[queue.name]

    def next(self) -> "tuple[Claim, Slot] | None":
        while self._line:
            queue = self._line.popleft()
            queue.in_line = False
            now = self.clock()
            if self._has_room(queue) and queue.opens_at <= now:
                self.buffered -= 1
                started = queue.rows.popleft(), Slot(self, queue, now)
                self._review(queue)
                return started
            self._review(queue)
        return None

    def waits(self) -> frozenset[str]:
        """What holds work back. Nothing does while rows stand in line for `concurrency`."""
        now = self.clock()
        return frozenset(
            waits.reason(
                queue.name,
                paused=queue.health.paused_until > now,
                delay=queue.delay,
                crawl_delay=queue.health.crawl_delay,
                slowdown=queue.health.slowdown,
            )
            for queue in self._queues.values()
            if queue.opens_at > now
            and (queue.waiters or ((queue.rows or queue.more) and not self._line))
        )

    def _has_room(self, queue: Queue) -> bool:
        limit = queue.limit
        if len(self._queues) - self._stages > 1 and not stage_of(queue.name):
            limit = min(limit, (self._settings.concurrency + 1) // 2)
        return bool(queue.rows) and queue.active < queue.limit and queue.underway < limit

    def _review(self, queue: Queue) -> None:
        """Act on any change to a queue."""
        now = self.clock()
        if queue.health.paused_until > now + LONG_PAUSE and not stage_of(queue.name):
            self.give_back(queue)
        while queue.waiters and queue.active < queue.limit:
            waiter = queue.waiters[0]
            if not waiter.granted.done():
                opens_at = queue.opens_at if waiter.paced else queue.health.paused_until
                if opens_at > now:
                    return self._set_alarm(queue, opens_at - now)
                queue.active += 1
                if waiter.paced:
                    queue.pace(now)
                waiter.granted.set_result(None)
            queue.waiters.popleft()
        if not queue.in_line and self._has_room(queue):
            if (opens_at := queue.opens_at) > now:
                return self._set_alarm(queue, opens_at - now)
            queue.in_line = True
            self._line.append(queue)
            self._on_ready()
        return None

    def give_back(self, queue: Queue) -> None:
        """Its rows return to the store, to wait there."""
        self.buffered -= len(queue.rows)
        self.returned += queue.rows
        queue.rows.clear()
        for waiter in queue.waiters:
            if not waiter.patient and not waiter.granted.done():
                waiter.granted.set_exception(Postponed(Wait.PAUSED, queue.health.paused_until))
        queue.waiters = deque(waiter for waiter in queue.waiters if not waiter.granted.done())

    def _set_alarm(self, queue: Queue, delay: float) -> None:
        if queue.alarm:
            queue.alarm.cancel()
        queue.alarm = self._call_later(max(delay, 0.001), self._review, queue)

    def describe(self, round_: Round, *, free: int, pages: bool, tasks: bool) -> None:
        """Say what this worker wants of each queue it holds, and how many more it could take."""
        now = self.clock()
        settings = self._settings
        concurrency = settings.concurrency
        hosts = 0
        fair = 4 * concurrency // max(1, len(self._queues) - self._stages)

        def depth(host: str) -> int:
            return max(2, min(4 * settings.per_host_at(host), 2 * concurrency, fair))

        for queue in self._queues.values():
            used = queue.is_used
            busy = used or (now - queue.used_at < _LINGER and (pages or tasks))
            if not busy:
                queue.slots = 0
            if stage_of(queue.name):
                most = queue.depth(concurrency)
                if queue.health.down_since:  # one task probes, until we give up waiting
                    most = int(not health.is_stranded(queue.health, now, settings)) - queue.underway
                wanted = most - len(queue.rows) if tasks else 0
                urgent = wanted > 0 and (queue.more or now - queue.asked_at > _STAGE_POLL)
            else:
                hosts += used
                most = 1 if queue.health.down_since else queue.depth(depth(queue.name))
                wanted = most - len(queue.rows) if pages else 0
                hungry = queue.more and 2 * wanted >= most and queue.opens_at <= now + HORIZON
                urgent = hungry or not busy
            if urgent := urgent or queue.changed or (used and not queue.slots):
                queue.asked_at = now
            holding = max(queue.slots, queue.active)
            news = queue.health if queue.changed else None
            round_.demands[queue.name] = Demand(
                holding, max(0, wanted), busy, urgent, queue.quiet_until, news
            )
            queue.changed = False
        if pages:
            room = max(64, _HOSTS_PER_REQUEST * concurrency) - len(self._queues)
            round_.host_room = max(0, min(room, max(concurrency - hosts, free)))
            part = max(2, 4 * concurrency // (hosts + round_.host_room or 1))
            unknown = Queue(OTHER_HOSTS, settings.delay_at(OTHER_HOSTS))
            round_.rows_per_host = unknown.depth(min(depth(OTHER_HOSTS), part))


class Slot:
    """The right to have one request in flight. One piece of work takes it from host to host."""

    __slots__ = ("_home", "_scheduler", "_unused", "queue")

    def __init__(self, scheduler: Scheduler, home: Queue | None = None, now: float = 0) -> None:
        self.queue = self._home = home
        self._scheduler = scheduler
        self._unused: tuple[float, float, float] | None = None
        if home:
            before = home.next_at, home.quiet_until
            home.active += 1
            home.underway += 1
            home.pace(now)
            self._unused = None if stage_of(home.name) else (*before, home.next_at)

    async def acquire(self, host: str, *, patient: bool = False, paced: bool = True) -> Queue:
        """Wait until a request to `host` may start."""
        if self.queue is None or self.queue.name != host:
            self.release()
            queue = self._scheduler.queue(host)
            granted = asyncio.get_running_loop().create_future()
            waiter = Waiter(granted, patient, paced)
            queue.waiters.insert(len(queue.waiters) if paced else 0, waiter)
            self._scheduler._review(queue)
            if not queue.slots:
                self._scheduler._on_need()
            try:
                await granted
            finally:
                if granted.done() and not granted.cancelled() and not granted.exception():
                    self.queue = queue
        self._unused = None
        assert self.queue
        return self.queue

    def release(self) -> None:
        if queue := self.queue:
            if self._unused and queue.next_at == self._unused[2]:
                queue.next_at, queue.quiet_until = self._unused[:2]  # nothing was sent
            self.queue = self._unused = None
            queue.active -= 1
            queue.used_at = self._scheduler.clock()
            self._scheduler._review(queue)

    def close(self) -> None:
        """Its row has been fetched."""
        self.release()
        if home := self._home:
            self._home = None
            home.underway -= 1
            self._scheduler._review(home)
