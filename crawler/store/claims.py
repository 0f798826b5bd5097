"""Sharing hosts between workers, and claiming their rows.

A host has `per_host` permits. The queue's row lists who holds how many. A worker is granted only
permits that nobody holds, and holds its own until it reports that it has stopped using them, so
the sum in flight never passes the limit. Each sharer is due an equal part; the remainder rotates.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from crawler.records.rounds import HORIZON, Grant, Interest, Round
from crawler.records.work import Claim, State, stage_of
from crawler.settings import Settings
from crawler.store.ledger import SELECT_QUEUES, Ledger, Queue
from crawler.store.schema import queues, work
from crawler.store.transaction import chunks

_ROTATION = 1.0
_FIELDS = "id queue key url step spec depth place confined local attempts mode".split()  # noqa: SIM905
SELECT_CLAIMS = sa.select(*work.c[*_FIELDS])
_DUE = (
    SELECT_QUEUES.where(queues.c.job == sa.bindparam("job"), queues.c.due <= sa.bindparam("by"))
    .where(queues.c.id.not_in(sa.bindparam("held", expanding=True)))
    .order_by(queues.c.due)
    .limit(sa.bindparam("most"))
    .with_for_update(skip_locked=True)
)


def discover(ledger: Ledger, held: Collection[int], most: int) -> list[Queue]:
    """The hosts that have waited longest, other than those that a peer is changing right now."""
    values = {"job": ledger.job, "by": ledger.tx.now + HORIZON, "held": [*held], "most": most}
    return ledger.adopt(ledger.tx.execute(_DUE, values).all())


class Allotment:
    """What one worker gets in one round."""

    def __init__(self, ledger: Ledger, worker: int, settings: Settings, round_: Round) -> None:
        self.grants: list[Grant] = []
        self._ledger = ledger
        self._now = ledger.tx.now
        self._worker = worker
        self._settings = settings
        self._task_room = round_.task_room
        self._amounts: dict[int, int] = {}

    def is_open(self, queue: Queue) -> bool:
        opens_at = max(queue.next_at, queue.health.paused_until)
        return queue.ready > 0 and opens_at <= self._now + HORIZON

    def share(self, queue: Queue, interest: Interest) -> bool:
        """Renew or end the worker's stake in a queue. Returns whether it has one."""
        queue.next_at = max(queue.next_at, interest.next_at)
        if interest.health:
            paused_until = max(queue.health.paused_until, interest.health.paused_until)
            queue.health = interest.health
            queue.health.paused_until = paused_until
        holders = queue.holders
        holders[self._worker] = interest.holding
        seat, sharers = [*holders].index(self._worker), len(holders)
        amount = min(interest.wanted, queue.ready) if self.is_open(queue) else 0
        if stage_of(queue.name) is None:
            permits = self._permits(holders, seat)
            amount = min(amount, math.ceil(queue.ready / sharers)) if permits else 0
            queue.due = self._now if amount else queue.due  # to the back of the line
            waiting = interest.wanted > 0 and self.is_open(queue)
        else:
            permits, waiting = self._settings.concurrency, False
            amount = min(amount, self._task_room)
            self._task_room -= amount
        kept = bool(amount or interest.busy or waiting)
        if kept:
            holders[self._worker] = max(permits, interest.holding)
        else:
            del holders[self._worker]
        if amount:
            self._amounts[queue.id] = amount
        place = (kept, permits if kept else 0, seat, sharers)
        more = queue.ready > amount
        self.grants.append(
            Grant(queue.name, *place, queue.next_at, queue.health, queue.named, more)
        )
        return kept

    def _permits(self, holders: dict[int, int], seat: int) -> int:
        limit = self._settings.per_host
        each, remainder = divmod(limit, len(holders))
        lucky = (seat + int(self._now / _ROTATION)) % len(holders) < remainder
        others = sum(holders.values()) - holders[self._worker]
        return max(0, min(each + lucky, limit - others))

    def claim(self) -> list[Claim]:
        """The first rows of each queue. The queues are locked, so nobody else can take them."""
        tx = self._ledger.tx
        rows: list[Any] = []
        index = " FORCE INDEX (crawler_work_claim)" if tx.dialect == "mysql" else ""
        first = (
            f"SELECT {','.join(map(tx.quote, _FIELDS))} FROM {work.name}{index} "
            f"WHERE job={self._ledger.job} AND state={State.READY:d} AND queue={tx.mark} "
            f"ORDER BY place, id LIMIT {tx.mark}"
        )
        for chunk in chunks(self._amounts.items(), 8):
            union = " UNION ALL ".join(f"SELECT * FROM ({first}) q{n}" for n in range(len(chunk)))
            rows += tx.sql(union, [value for pair in chunk for value in pair]).all()
        return take(self._ledger, self._worker, rows, State.READY)


def take(ledger: Ledger, worker: int, rows: Sequence[Any], state: State) -> list[Claim]:
    """Mark rows of `SELECT_CLAIMS`, which are in `state`, as this worker's."""
    claims = []
    for id_, queue_id, key, url, step, spec, depth, place, confined, local, tries, mode in rows:
        queue = ledger.queue(queue_id)
        if state == State.READY:
            queue.ready -= 1
        facts = (depth, -place, bool(confined), bool(local), tries, mode)
        claims.append(Claim(id_, queue.name, key, url, step, spec, *facts))
    marked = [(claim.id, int(State.CLAIMED), worker, None) for claim in claims]
    ledger.tx.update(work, "state worker due", marked)
    return claims


def take_any(ledger: Ledger, worker: int, state: State, most: int) -> list[Claim]:
    """Claim rows in a state that keeps them out of their hosts' queues."""
    query = SELECT_CLAIMS.where(work.c.job == ledger.job, work.c.state == state).limit(most)
    rows = ledger.tx.execute(query.with_for_update(skip_locked=True)).all()
    ledger.lock(ids={row.queue for row in rows})
    return take(ledger, worker, rows, state)
