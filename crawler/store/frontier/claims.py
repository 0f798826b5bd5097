"""Sharing hosts between workers, and claiming their rows.

A host has `per_host` slots. The queue's row lists who holds how many. A worker is given only
slots that nobody holds, and holds its own until it reports that it has stopped using them, so
the sum in flight never passes the limit. Each worker is due an equal part; the remainder rotates.
"""

import math
from collections.abc import Collection, Sequence
from itertools import chain
from typing import Any, NamedTuple

import sqlalchemy as sa

from crawler.records.rounds import HORIZON, Demand, Share
from crawler.records.work import LAST, SITEMAP, Claim, State, stage_of
from crawler.settings import Settings
from crawler.store.db import rows
from crawler.store.db.rows import QueueRow
from crawler.store.db.schema import queues, work
from crawler.store.db.transaction import Transaction, chunks
from crawler.store.frontier.counts import Counts, Queue

_ROTATION = 1.0


class _ClaimRow(NamedTuple):
    id: int
    queue: int
    key: str | None
    url: str | None
    step: str
    spec: str | None
    depth: int
    place: int
    confined: int
    local: int
    attempts: int
    mode: int
    run: int
    landing: int | None
    parent: int | None


class _Claimed(NamedTuple):
    id: int
    worker: int
    state: int = int(State.CLAIMED)
    due: None = None


_DUE = (
    rows.select(QueueRow, queues)
    .where(queues.c.job == sa.bindparam("job"), queues.c.due <= sa.bindparam("by"))
    # As literals, since one page can link to more hosts than a statement can have parameters.
    .where(queues.c.id.not_in(sa.bindparam("held", expanding=True, literal_execute=True)))
    .order_by(queues.c.due)
    .limit(sa.bindparam("most"))
    .with_for_update(skip_locked=True)
)


def discover(counts: Counts, held: Collection[int], most: int) -> list[Queue]:
    """The hosts that have waited longest, other than those that a peer is changing right now."""
    values = {"job": counts.job, "by": counts.tx.now + HORIZON, "held": [*held], "most": most}
    return counts.adopt(counts.tx.rows(QueueRow, _DUE, **values))


class Sharing:
    """What one worker gets in one round."""

    def __init__(self, counts: Counts, worker: int, settings: Settings, task_room: int) -> None:
        self.shares: list[Share] = []
        self._counts = counts
        self._now = counts.tx.now
        self._worker = worker
        self._settings = settings
        self._task_room = task_room
        self._amounts: dict[int, int] = {}

    def is_open(self, queue: Queue) -> bool:
        opens_at = max(queue.next_at, queue.health.paused_until)
        return queue.ready > 0 and opens_at <= self._now + HORIZON

    def share(self, queue: Queue, demand: Demand) -> None:
        """Renew or end the worker's share of a queue."""
        queue.next_at = max(queue.next_at, demand.next_at)
        if demand.health:
            paused_until = max(queue.health.paused_until, demand.health.paused_until)
            queue.health = demand.health._replace(paused_until=paused_until)
        holders = queue.holders
        holders[self._worker] = demand.holding
        position, workers = [*holders].index(self._worker), len(holders)
        amount = min(demand.wanted, queue.ready) if self.is_open(queue) else 0
        if stage_of(queue.name) is None:
            slots = self._slots(holders, position)
            amount = min(amount, math.ceil(queue.ready / workers)) if slots else 0
            queue.due = self._now if amount else queue.due  # to the back of the line
            waiting = demand.wanted > 0 and self.is_open(queue)
        else:
            slots, waiting = self._settings.concurrency, False
            amount = min(amount, self._task_room)
            self._task_room -= amount
        kept = bool(amount or demand.busy or waiting)
        if kept:
            holders[self._worker] = max(slots, demand.holding)
        else:
            del holders[self._worker]
        if amount:
            self._amounts[queue.id] = amount
        place = (kept, slots if kept else 0, position, workers)
        more = queue.ready > amount
        self.shares.append(
            Share(queue.name, *place, queue.next_at, queue.health, queue.named, more)
        )

    def _slots(self, holders: dict[int, int], position: int) -> int:
        limit = self._settings.per_host
        each, remainder = divmod(limit, len(holders))
        lucky = (position + int(self._now / _ROTATION)) % len(holders) < remainder
        others = sum(holders.values()) - holders[self._worker]
        return max(0, min(each + lucky, limit - others))

    def claim(self) -> list[Claim]:
        """The first rows of each queue. The queues are locked, so nobody else can take them."""
        tx = self._counts.tx
        found: list[_ClaimRow] = []
        index = " FORCE INDEX (crawler_work_claim)" if tx.dialect == "mysql" else ""
        first = (
            f"SELECT {','.join(map(tx.quote, _ClaimRow._fields))} FROM {work.name}{index} "
            f"WHERE job={self._counts.job} AND state={State.READY:d} AND queue={tx.mark} "
            f"ORDER BY place, id LIMIT {tx.mark}"
        )
        for chunk in chunks(self._amounts.items(), 8):
            union = " UNION ALL ".join(f"SELECT * FROM ({first}) q{n}" for n in range(len(chunk)))
            found += map(_ClaimRow._make, tx.sql(union, chain(*chunk)).fetchall())
        return _take(self._counts, self._worker, self._real_pages_first(found), State.READY)

    def _real_pages_first(self, found: list[_ClaimRow]) -> list[_ClaimRow]:
        """Those put last wait while their host has others in hand, which may lead to more."""
        if not (trapped := {row.queue for row in found if row.place == -LAST}):
            return found
        held = (work.c.job == self._counts.job, work.c.state == State.CLAIMED)
        query = sa.select(work.c.queue).where(
            *held, work.c.queue.in_(trapped), work.c.place < -LAST
        )
        busy = {*self._counts.tx.execute(query).scalars()}
        busy |= {row.queue for row in found if row.place < -LAST}
        return [row for row in found if row.place != -LAST or row.queue not in busy]


def _take(counts: Counts, worker: int, found: Sequence[_ClaimRow], state: State) -> list[Claim]:
    """Mark rows, which are in `state`, as this worker's."""
    claims, pages = [], _final_urls(counts.tx, {row.parent for row in found if row.url})
    for row in found:
        queue = counts.queue(row.queue)
        queue.ready -= state == State.READY
        facts = row.depth, -row.place, bool(row.confined), bool(row.local), row.attempts, row.mode
        fields = row.id, queue.name, row.key, row.url, row.step, row.spec, *facts
        claims.append(Claim(*fields, row.run, row.landing, found_on=pages.get(row.parent)))
    counts.tx.update(work, [_Claimed(claim.id, worker) for claim in claims])
    return claims


def _final_urls(tx: Transaction, ids: set[int | None]) -> dict[int | None, str | None]:
    """Where these pages ended, after redirects. A sitemap's pages are start pages."""
    found: dict[int | None, str | None] = {}
    for chunk in chunks(filter(None, ids)):
        query = (
            f"SELECT p.id, COALESCE(l.url, p.url) FROM {work.name} p "
            f"LEFT JOIN {work.name} l ON l.id=p.landing "
            f"WHERE p.id IN ({','.join([tx.mark] * len(chunk))}) AND p.step<>{tx.mark}"
        )
        found.update(tx.sql(query, [*chunk, SITEMAP]).fetchall())
    return found


def take_any(counts: Counts, worker: int, state: State, most: int, *conditions: Any) -> list[Claim]:
    """Claim rows whatever their queue."""
    query = rows.select(_ClaimRow, work).where(work.c.job == counts.job, work.c.state == state)
    query = query.where(*conditions).limit(most).with_for_update(skip_locked=True)
    found = counts.tx.rows(_ClaimRow, query)
    counts.lock(ids={row.queue for row in found})
    return _take(counts, worker, found, state)
