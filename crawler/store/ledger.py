"""The counts of a job, kept in step with its rows so that no report has to scan them.

Invariant: a transaction that changes the state of a row holds the lock of that row's queue, and
records the change here. Queues are locked in order of id, and tallies last.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from crawler.records.rounds import Health
from crawler.records.work import State, Tallies, number, stage_of
from crawler.store.schema import NAME_LENGTH, queues, tallies, work
from crawler.store.transaction import Transaction
from crawler.text import printable

_CHANGING = (
    "named ready unfinished done failed skipped due next_at holders "
    "answered paused_until down_since strikes slowdown crawl_delay"
)
SELECT_QUEUES = sa.select(queues.c.id, queues.c.name, *queues.c[*_CHANGING.split()])
_LOCK = (
    SELECT_QUEUES.where(queues.c.id.in_(sa.bindparam("among", expanding=True)))
    .order_by(queues.c.id)
    .with_for_update()
)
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
    stored: tuple[Any, ...]

    @classmethod
    def from_row(cls, row: Any) -> "Queue":
        id_, name, named, *counts_and_times, holders = row[:11]
        health = Health(row[11] or "", *row[12:])
        shares = dict(json.loads(holders)) if holders else {}
        return cls(id_, name, bool(named), *counts_and_times, shares, health, (id_, *row[2:]))  # type: ignore[call-arg]

    def to_row(self, now: float) -> tuple[Any, ...]:
        health = self.health
        due = None
        if self.ready and stage_of(self.name) is None:
            due = max(self.due or now, self.next_at, health.paused_until)
        return (
            *(self.id, int(self.named), self.ready, self.unfinished),
            *(self.done, self.failed, self.skipped, due, self.next_at),
            json.dumps([*self.holders.items()]) if self.holders else None,
            *(health.answered or None, health.paused_until, health.down_since),
            *(health.strikes, health.slowdown, health.crawl_delay),
        )


class Ledger:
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
        self.adopt(self.tx.among(_LOCK, sorted({*named, *ids} - self._by_id.keys())))
        if new := sorted(named.keys() - self._by_id.keys()):
            rows = [(id_, self.job, named[id_]) for id_ in new]
            self.tx.insert(queues, "id job name", rows, ignore=True)
            self.adopt(self.tx.among(_LOCK, new))

    def adopt(self, locked_rows: Iterable[Any]) -> list[Queue]:
        found = [Queue.from_row(row) for row in locked_rows if row[0] not in self._by_id]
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
        else:
            if state == State.FAILED:
                queue.failed += change
            else:
                queue.skipped += change
            self.tallies[State(state).label, cause or ""] += change

    def select(self, *conditions: Any, limit: int = _BATCH, wait: bool = True) -> Sequence[Any]:
        """Lock rows in order to `move` them."""
        query = sa.select(*work.c["id", "queue", "state", "cause"]).where(work.c.job == self.job)
        query = query.where(*conditions).limit(limit).with_for_update(skip_locked=not wait)
        return self.tx.execute(query).all()

    def move(self, rows: Sequence[Any], state: State, **values: Any) -> None:
        if not rows:
            return
        self.lock(ids={row.queue for row in rows})
        for row in rows:
            self.count(self._by_id[row.queue], row.state, -1, row.cause)
            self.count(self._by_id[values.get("queue", row.queue)], state, +1, values.get("cause"))
        values = {"state": int(state), "due": None, "worker": None, **values}
        self.tx.execute(sa.update(work).where(work.c.id.in_([r.id for r in rows])).values(values))

    def move_all(self, *conditions: Any, to: State, **values: Any) -> int:
        """The conditions must no longer hold for a row once it has moved."""
        total = 0
        while rows := self.select(*conditions):
            self.move(rows, to, **values)
            total += len(rows)
        return total

    def flush(self) -> None:
        rows = [(queue.to_row(self.tx.now), queue.stored) for queue in self.queues.values()]
        self.tx.update(queues, _CHANGING, [row for row, stored in rows if row != stored])
        merged = Tallies()
        for (kind, name), amount in self.tallies.items():
            merged[kind, printable(name)[:NAME_LENGTH].rstrip()] += amount
        self.add_tallies(merged)

    def add_tallies(self, amounts: Tallies) -> None:
        rows = sorted((self.job, kind, name, amount) for (kind, name), amount in amounts.items())
        self.tx.insert(tallies, "job kind name amount", rows, merge={"amount": "{old}+{new}"})
