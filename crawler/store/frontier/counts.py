"""The counts of a job, kept in step with its rows so that no report has to scan them.

Invariant: a transaction that changes the state of a row holds the lock of that row's queue, and
records the change here. Queues are locked in order of id, and tallies last.
"""

import json
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from crawler.records.rounds import Health
from crawler.records.work import State, Tallies, number, stage_of
from crawler.store.db import rows
from crawler.store.db.rows import KnownRow, QueueRow, WorkRow
from crawler.store.db.schema import NAME_LENGTH, queues, tallies, work
from crawler.store.db.transaction import Transaction, chunks
from crawler.text import printable

_BATCH = 2000


@dataclass(slots=True)
class Queue:
    id: int
    name: str
    named: bool
    ready: int
    unfinished: int
    done: int
    failed: int
    skipped: int
    due: float | None
    next_at: float
    holders: dict[int, int]
    health: Health
    stored: QueueRow

    @classmethod
    def from_row(cls, row: QueueRow) -> "Queue":
        amounts = row.ready, row.unfinished, row.done, row.failed, row.skipped
        holders = dict(json.loads(row.holders)) if row.holders else {}
        trouble = row.paused_until, row.down_since, row.strikes, row.slowdown
        health = Health(row.answered or "", *trouble, row.crawl_delay, bool(row.banned))
        named = bool(row.named)
        return cls(row.id, row.name, named, *amounts, row.due, row.next_at, holders, health, row)

    def to_row(self, now: float) -> QueueRow:
        health, due = self.health, None
        if self.ready and stage_of(self.name) is None:
            due = max(self.due or now, self.next_at, health.paused_until)
        amounts = self.ready, self.unfinished, self.done, self.failed, self.skipped
        holders = json.dumps([*self.holders.items()]) if self.holders else None
        trouble = health.paused_until, health.down_since, health.strikes, health.slowdown
        place = self.id, self.name, int(self.named), *amounts, due, self.next_at, holders
        return QueueRow(
            *place, health.answered or None, *trouble, health.crawl_delay, int(health.banned)
        )


class _NewQueue(NamedTuple):
    id: int
    job: int
    name: str


class _Tally(NamedTuple):
    job: int
    kind: str
    name: str
    amount: int


def _moved(state: State, values: dict[str, Any]) -> dict[str, Any]:
    return {"state": int(state), "due": None, "worker": None, **values}


class Counts:
    """Lives for one transaction, and must be flushed before it commits."""

    def __init__(self, tx: Transaction, job: int) -> None:
        self.tx = tx
        self.job = job
        self.queues: dict[str, Queue] = {}
        self.tallies = Tallies()
        self.conflicts: list[str] = []  # task keys that came with a second payload
        self._by_id: dict[int, Queue] = {}

    def lock(self, names: Iterable[str] = (), ids: Iterable[int] = ()) -> None:
        """Lock queues, creating the named ones that are new."""
        named = {number(f"{self.job} {name}"): name for name in names if name not in self.queues}
        wanted = sorted({*named, *ids} - self._by_id.keys())
        self.adopt(self.tx.lookup(QueueRow, queues.c.id, wanted, lock=True))
        if new := sorted(named.keys() - self._by_id.keys()):
            self.tx.insert(queues, [_NewQueue(n, self.job, named[n]) for n in new], ignore=True)
            self.adopt(self.tx.lookup(QueueRow, queues.c.id, new, lock=True))

    def adopt(self, locked: Iterable[QueueRow]) -> list[Queue]:
        found = [Queue.from_row(row) for row in locked if row.id not in self._by_id]
        for queue in found:
            self.queues[queue.name] = self._by_id[queue.id] = queue
        return found

    def queue(self, id_: int) -> Queue:
        return self._by_id[id_]

    def count(self, queue: Queue, state: int, change: int, cause: str | None = None) -> None:
        if state < State.DONE:
            queue.unfinished += change
            if state == State.READY:
                queue.ready += change
        elif state == State.DONE:
            queue.done += change
        elif state < State.UNREACHED:
            if state == State.FAILED:
                queue.failed += change
            else:
                queue.skipped += change
            self.tallies[State(state).label, cause or ""] += change

    def select(self, *conditions: Any, limit: int = _BATCH, wait: bool = True) -> list[WorkRow]:
        """Lock rows in order to `move` them."""
        query = rows.select(WorkRow, work).where(work.c.job == self.job, *conditions).limit(limit)
        return self.tx.rows(WorkRow, query.with_for_update(skip_locked=not wait))

    def move(self, moved: Sequence[WorkRow | KnownRow], state: State, **values: Any) -> None:
        if not moved:
            return
        self.lock(ids={row.queue for row in moved})
        for row in moved:
            self._recount(row.queue, row.state, row.cause, 1, state, values)
        for ids in chunks((row.id for row in moved), _BATCH):
            self.tx.execute(sa.update(work).where(work.c.id.in_(ids)).values(_moved(state, values)))

    def move_all(self, *conditions: Any, to: State, **values: Any) -> int:
        """In a few statements, however many rows. It counts them once their queues are locked."""
        mine, total = (work.c.job == self.job, *conditions), 0
        touched = self.tx.execute(sa.select(work.c.queue).where(*mine).distinct()).scalars().all()
        self.lock(ids=touched)
        groups = work.c.queue, work.c.state, work.c.cause
        for chunk in chunks(touched, _BATCH):
            which = (*mine, work.c.queue.in_(chunk))
            counted = sa.select(*groups, sa.func.count()).where(*which).group_by(*groups)
            for queue, state, cause, amount in self.tx.execute(counted).all():
                self._recount(queue, state, cause, amount, to, values)
                total += amount
            self.tx.execute(sa.update(work).where(*which).values(_moved(to, values)))
        return total

    def _recount(
        self, queue: int, state: int, cause: str | None, amount: int, to: State, new: dict[str, Any]
    ) -> None:
        self.count(self._by_id[queue], state, -amount, cause)
        self.count(self._by_id[new.get("queue", queue)], to, amount, new.get("cause"))

    def ids(self, *conditions: Any) -> Sequence[int]:
        """Lock rows, however many."""
        query = sa.select(work.c.id).where(work.c.job == self.job, *conditions).with_for_update()
        return array("q", self.tx.stream(query, _BATCH).scalars())

    def flush(self) -> None:
        now = [(queue.to_row(self.tx.now), queue.stored) for queue in self.queues.values()]
        self.tx.update(queues, [row for row, stored in now if row != stored])
        merged = Tallies()
        for (kind, name), amount in self.tallies.items():
            if amount:
                merged[kind, printable(name)[:NAME_LENGTH].rstrip()] += amount
        self.add_tallies(merged)

    def add_tallies(self, amounts: Tallies) -> None:
        added = sorted(_Tally(self.job, *key, amount) for key, amount in amounts.items())
        self.tx.insert(tallies, added, merge={"amount": "{old}+{new}"})
