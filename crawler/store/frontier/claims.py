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

from crawler.memory.grouping import as_records, chunks
from crawler.options.settings import Settings
from crawler.records.rounds import HORIZON, Demand, Share
from crawler.records.work import LAST, SITEMAP, Claim, Mode, Road, State, stage_of
from crawler.store.db import rows
from crawler.store.db.rows import QueueRow, in_walk
from crawler.store.db.schema import queues, work
from crawler.store.db.transaction import Transaction
from crawler.store.frontier.counts import Counts, Queue
from crawler.store.frontier.walk import Walk

_ROTATION = 1.0
_MODES = tuple(Mode)


class ClaimRow(NamedTuple):
    id: int
    queue: int
    key: str | None
    url: str | None
    step: str
    spec: str | None
    depth: int
    place: int
    turn: int
    road: int
    attempts: int
    mode: int
    rechecked: int
    target: int | None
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

    def __init__(
        self, counts: Counts, walk: Walk, worker: int, settings: Settings, task_room: int
    ) -> None:
        self._walk = walk
        self.shares: list[Share] = []
        self._counts = counts
        self._now = counts.tx.now
        self._worker = worker
        self._settings = settings
        self._task_room = task_room
        self._amounts: dict[int, int] = {}
        self._probes: list[ClaimRow] = []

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
        position = [*holders].index(self._worker)
        workers = len(holders)
        amount = min(demand.wanted, queue.ready) if self.is_open(queue) else 0
        if stage_of(queue.name) is None:
            slots = self._slots(queue, position)
            amount = min(amount, math.ceil(queue.ready / workers)) if slots else 0
            queue.due = self._now if amount else queue.due  # to the back of the line
            waiting = demand.wanted > 0 and self.is_open(queue)
        else:
            slots = self._settings.concurrency
            waiting = False
            amount = min(amount, self._task_room)
            self._task_room -= amount
        kept = bool(amount or demand.busy or waiting)
        if kept:
            holders[self._worker] = max(slots, demand.holding)
        else:
            del holders[self._worker]
        is_probed = stage_of(queue.name) is not None and queue.health.down_since is not None
        if amount and is_probed:
            self._probes += self._probe_of(queue)
        elif amount:
            self._amounts[queue.id] = amount
        self.shares.append(
            Share(
                queue=queue.name,
                kept=kept,
                slots=slots if kept else 0,
                position=position,
                workers=workers,
                next_at=queue.next_at,
                health=queue.health,
                named=queue.named,
                more=queue.ready > amount,
                has_untried=not is_probed or bool(self._ready(queue, work.c.attempts == 0)),
            )
        )

    def _slots(self, queue: Queue, position: int) -> int:
        limit = self._settings.per_host_at(queue.name)
        holders = queue.holders
        each, remainder = divmod(limit, len(holders))
        lucky = (position + int(self._now / _ROTATION)) % len(holders) < remainder
        others = sum(holders.values()) - holders[self._worker]
        return max(0, min(each + lucky, limit - others))

    def _probe_of(self, queue: Queue) -> list[ClaimRow]:
        """Bad rows often stand together, so the probes of a stage come from far apart in turn."""
        untried = work.c.attempts == 0
        turn = queue.health.strikes % 3
        if turn == 0:
            return self._ready(queue)
        found = self._ready(queue, untried, from_end=turn == 1)
        return found or self._ready(queue, from_end=turn == 1)

    def _ready(self, queue: Queue, *which: Any, from_end: bool = False) -> list[ClaimRow]:
        ready = [
            in_walk(self._counts.job, State.READY),
            work.c.mode == Mode.FETCH,
            work.c.queue == queue.id,
        ]
        order = [column.desc() if from_end else column for column in work.c["place", "turn", "id"]]
        query = rows.select(ClaimRow, work).where(*ready, *which).order_by(*order).limit(1)
        return self._counts.tx.rows(ClaimRow, query)

    def first_rows(self) -> list[ClaimRow]:
        """The first rows of each queue. The queues are locked, so nobody else can take them."""
        tx = self._counts.tx
        found = [*self._probes]
        index = " FORCE INDEX (crawler_work_walk)" if tx.dialect == "mysql" else ""
        first = (
            f"SELECT {','.join(map(tx.quote, ClaimRow._fields))} FROM {work.name}{index} "
            f"WHERE job={self._counts.job} AND walk={self._walk.number} AND state={State.READY:d} "
            f"AND mode={Mode.FETCH:d} AND queue={tx.mark} ORDER BY place, turn, id LIMIT {tx.mark}"
        )
        for chunk in chunks(self._amounts.items(), 8):
            union = " UNION ALL ".join(f"SELECT * FROM ({first}) q{n}" for n in range(len(chunk)))
            found += as_records(ClaimRow, tx.sql(union, chain(*chunk)).fetchall())
        return self._leaders_first(self._real_pages_first(found))

    def _real_pages_first(self, found: list[ClaimRow]) -> list[ClaimRow]:
        """Those put last wait while their host has others in hand, which may lead to more."""
        if not (trapped := {row.queue for row in found if row.place == -LAST}):
            return found
        busy = {queue for queue, _ in self._in_hand(trapped, work.c.place < -LAST)}
        busy |= {row.queue for row in found if row.place < -LAST}
        return [row for row in found if row.place != -LAST or row.queue not in busy]

    def _leaders_first(self, found: list[ClaimRow]) -> list[ClaimRow]:
        """Known pages that lead nowhere wait for those that do, which may find more urgent ones."""
        if not (waiting := {(row.queue, row.place) for row in found if row.turn > 0}):
            return found
        busy = self._in_hand({queue for queue, _ in waiting}, work.c.turn < 0)
        busy |= {(row.queue, row.place) for row in found if row.turn < 0}
        return [row for row in found if row.turn <= 0 or (row.queue, row.place) not in busy]

    def _in_hand(self, among: set[int], which: sa.ColumnElement[bool]) -> set[tuple[int, int]]:
        """The queue and place of each such row that a worker holds."""
        held = in_walk(self._counts.job, State.CLAIMED), work.c.queue.in_(among), which
        query = sa.select(work.c.queue, work.c.place).where(*held)
        return {(queue, place) for queue, place in self._counts.tx.execute(query)}


def take(
    counts: Counts, worker: int, found: Sequence[ClaimRow], state: State = State.READY
) -> list[Claim]:
    """Mark rows, which are in `state`, as this worker's."""
    claims = []
    parents = _urls(counts.tx, {row.parent for row in found if row.url})
    for row in found:
        queue = counts.queue(row.queue)
        queue.ready -= state == State.READY and row.mode == Mode.FETCH
        claims.append(as_claim(row, queue.name, parents.get(row.parent)))
    counts.tx.update(work, [_Claimed(row.id, worker) for row in found])
    return claims


def as_claim(row: ClaimRow, queue: str, found_on: str | None = None) -> Claim:
    return Claim(
        id=row.id,
        queue=queue,
        key=row.key,
        url=row.url,
        step=row.step,
        spec=row.spec,
        depth=row.depth,
        priority=-row.place,
        confined=bool(row.road & Road.CONFINED),
        local=bool(row.road & Road.LOCAL),
        attempts=row.attempts,
        mode=_MODES[row.mode],
        rechecked=bool(row.rechecked),
        target=row.target,
        found_on=found_on,
    )


def _urls(tx: Transaction, ids: set[int | None]) -> dict[int | None, str | None]:
    """Of the pages that requests were found on. A sitemap's pages are start pages."""
    found: dict[int | None, str | None] = {}
    for chunk in chunks(filter(None, ids)):
        query = f"SELECT id, url FROM {work.name} WHERE id IN {tx.marks(len(chunk))} AND step<>"
        found.update(tx.sql(query + tx.mark, [*chunk, SITEMAP]).fetchall())
    return found


def rows_where(condition: sa.ColumnElement[bool]) -> sa.Select[Any]:
    """For `take_any`. Building a statement takes longer than running it, so keep the result."""
    given = [work.c[name] == sa.bindparam(name) for name in ("job", "walk", "state")]
    query = rows.select(ClaimRow, work).where(*given, condition).limit(sa.bindparam("most"))
    return query.with_for_update(skip_locked=True)


def take_any(
    counts: Counts, walk: Walk, worker: int, which: sa.Select[Any], state: State, most: int
) -> list[Claim]:
    """Claim rows whatever their queue."""
    values = {"job": counts.job, "walk": walk.number, "state": int(state), "most": most}
    found = counts.tx.rows(ClaimRow, which, **values)
    counts.lock(ids={row.queue for row in found})
    return take(counts, worker, found, state)
