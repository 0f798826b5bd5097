"""The counts of a job, kept in step with its rows so that no report has to scan them.

Only the rows of the latest walk are counted. Invariant: a transaction that changes the state of a
row holds the lock of that row's queue, and records the change here. Queues are locked in order of
id, and tallies last.
"""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa

from crawler.hosts.health import is_stranded
from crawler.memory.grouping import chunks
from crawler.options.settings import Settings
from crawler.records.rounds import Health
from crawler.records.totals import Totals
from crawler.records.work import Mode, State, Tallies, number, stage_of, stage_queue
from crawler.store.db import rows
from crawler.store.db.columns import NAME_LENGTH
from crawler.store.db.rows import KnownRow, QueueRow, TallyRow, WorkRow, in_walk
from crawler.store.db.schema import queues, tallies, work
from crawler.store.db.transaction import Transaction
from crawler.text.printing import printable

ITEMS = ("total", "items")  # the tally of those that readers get
IS_STAGE = queues.c.name.startswith(stage_queue(""))

_BATCH = 2000
_DUE = (
    rows.select(WorkRow, work)
    .where(in_walk(sa.bindparam("job")), work.c.due <= sa.bindparam("now"))
    .limit(_BATCH)
    .with_for_update(skip_locked=True)
)

Counted = WorkRow | KnownRow
Row = TypeVar("Row", bound=Counted)


@dataclass(slots=True)
class Queue:
    id: int
    name: str
    named: bool
    ready: int  # to be fetched; a replay needs no turn at its host
    unfinished: int
    deferred: int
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
        health = Health(
            answered=row.answered or "",
            paused_until=row.paused_until,
            down_since=row.down_since,
            strikes=row.strikes,
            slowdown=row.slowdown,
            crawl_delay=row.crawl_delay,
            banned=bool(row.banned),
        )
        return cls(
            id=row.id,
            name=row.name,
            named=bool(row.named),
            ready=row.ready,
            unfinished=row.unfinished,
            deferred=row.deferred,
            done=row.done,
            failed=row.failed,
            skipped=row.skipped,
            due=row.due,
            next_at=row.next_at,
            holders=dict(json.loads(row.holders)) if row.holders else {},
            health=health,
            stored=row,
        )

    def to_row(self, now: float) -> QueueRow:
        health = self.health
        due = None
        if self.ready and stage_of(self.name) is None:
            due = max(self.due or now, self.next_at, health.paused_until)
        return QueueRow(
            id=self.id,
            name=self.name,
            named=int(self.named),
            ready=self.ready,
            unfinished=self.unfinished,
            deferred=self.deferred,
            done=self.done,
            failed=self.failed,
            skipped=self.skipped,
            due=due,
            next_at=self.next_at,
            holders=json.dumps([*self.holders.items()]) if self.holders else None,
            answered=health.answered or None,
            paused_until=health.paused_until,
            down_since=health.down_since,
            strikes=health.strikes,
            slowdown=health.slowdown,
            crawl_delay=health.crawl_delay,
            banned=int(health.banned),
        )


def is_paused(now: float) -> sa.ColumnElement[bool]:
    """The queues that are down, or are sitting out a pause."""
    return queues.c.down_since.is_not(None) | (queues.c.paused_until > now)


def stranded(tx: Transaction, job: int, settings: Settings) -> list[int]:
    """The queues that a run does not wait for."""
    query = rows.select(QueueRow, queues).where(queues.c.job == job, is_paused(tx.now))
    found = map(Queue.from_row, tx.rows(QueueRow, query.where(queues.c.unfinished > 0)))
    return [queue.id for queue in found if is_stranded(queue.health, tx.now, settings)]


def totals(tx: Transaction, job: int) -> Totals:
    sums = [sa.func.sum(column) for column in queues.c["unfinished", "done", "failed", "skipped"]]
    row = tx.execute(sa.select(*sums).where(queues.c.job == job)).one()
    unfinished, done, failed, skipped = (int(value or 0) for value in row)
    processing = sum(claimed_by(tx, job).values())
    of_items = (tallies.c.job == job, tallies.c.kind == ITEMS[0], tallies.c.name == ITEMS[1])
    stored = tx.scalar(sa.select(tallies.c.amount).where(*of_items)) or 0
    return Totals(unfinished - processing, processing, done, failed, skipped, stored)


def claimed_by(tx: Transaction, job: int, by: Any = work.c.queue) -> dict[int, int]:
    query = sa.select(by, sa.func.count()).where(in_walk(job, State.CLAIMED))
    return {group: count for group, count in tx.execute(query.group_by(by))}  # noqa: C416


def queue_id(job: int, name: str) -> int:
    return number(f"{job} {name}")


class _NewQueue(NamedTuple):
    id: int
    job: int
    name: str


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
        named = {queue_id(self.job, name): name for name in names if name not in self.queues}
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

    def count(
        self,
        queue: Queue,
        state: int,
        change: int,
        cause: str | None = None,
        mode: int = Mode.FETCH,
    ) -> None:
        if state < State.DONE:
            queue.unfinished += change
            if state == State.READY and mode == Mode.FETCH:
                queue.ready += change
            elif state == State.DEFERRED:
                queue.deferred += change
        elif state == State.FAILED:
            queue.failed += change
            self.tallies["failed", cause or ""] += change
        elif state == State.SKIPPED:
            queue.skipped += change
            self.tallies["skipped", cause or ""] += change
        else:
            queue.done += change

    def uncount(self, row: Counted) -> None:
        self.count(self._by_id[row.queue], row.state, -1, row.cause, row.mode)

    def lookup(
        self, kind: type[Row], column: sa.Column[Any], values: list[Any], job: int | None = None
    ) -> list[Row]:
        """Rows of work as they are once their queues are locked."""
        while True:
            found = [*self.tx.lookup(kind, column, values, job=job)]
            held = len(self.queues)
            self.lock(ids={row.queue for row in found})
            if len(self.queues) == held:
                return found

    def select(self, *conditions: Any, limit: int = _BATCH) -> list[WorkRow]:
        """Lock rows in order to `move` them."""
        query = rows.select(WorkRow, work).where(in_walk(self.job), *conditions).limit(limit)
        return self.tx.rows(WorkRow, query.with_for_update())

    def select_due(self) -> list[WorkRow]:
        """The same, for those whose wait is over and that no peer has locked."""
        return self.tx.rows(WorkRow, _DUE, job=self.job, now=self.tx.now)

    def move(self, moved: Sequence[Counted], state: State, **values: Any) -> None:
        if not moved:  # as in most rounds
            return
        self.lock(ids={row.queue for row in moved})
        for row in moved:
            self._recount(row, 1, state, values)
        self.tx.set(work, (row.id for row in moved), **_moved(state, values))

    def move_all(self, *conditions: Any, to: State, **values: Any) -> int:
        """In a few statements, however many rows. It counts them once their queues are locked."""
        mine = (in_walk(self.job), *conditions)
        total = 0
        touched = self.tx.execute(sa.select(work.c.queue).where(*mine).distinct()).scalars().all()
        self.lock(ids=touched)
        groups = work.c["queue", "state", "mode", "cause"]
        for chunk in chunks(touched, _BATCH):
            which = (*mine, work.c.queue.in_(chunk))
            counted = sa.select(*groups, sa.func.count().label("amount")).group_by(*groups)
            for group in self.tx.execute(counted.where(*which)).all():
                self._recount(group, group.amount, to, values)
                total += group.amount
            self.tx.execute(sa.update(work).where(*which).values(_moved(to, values)))
        return total

    def move_each(
        self, ids: Iterable[int], states: Collection[int], to: State, **values: Any
    ) -> int:
        """Those of the rows that are still in one of `states`."""
        total = 0
        for chunk in chunks(ids, _BATCH):
            found = [row for row in self.lookup(WorkRow, work.c.id, chunk) if row.state in states]
            self.move(found, to, **values)
            total += len(found)
        return total

    def _recount(self, old: Any, amount: int, to: State, new: dict[str, Any]) -> None:
        self.count(self._by_id[old.queue], old.state, -amount, old.cause, old.mode)
        queue = self._by_id[new.get("queue", old.queue)]
        self.count(queue, to, amount, new.get("cause"), new.get("mode", old.mode))

    def flush(self) -> None:
        now = [(queue.to_row(self.tx.now), queue.stored) for queue in self.queues.values()]
        self.tx.update(queues, [row for row, stored in now if row != stored])
        for row, _ in now:
            self._by_id[row.id].stored = row
        merged = Tallies()
        for (kind, name), amount in self.tallies.items():
            if amount:
                merged[kind, printable(name)[:NAME_LENGTH].rstrip()] += amount
        self.tallies = Tallies()
        self.add_tallies(merged)

    def add_tallies(self, amounts: Tallies) -> None:
        added = sorted(TallyRow(self.job, *key, amount) for key, amount in amounts.items())
        self.tx.insert(tallies, added, merge={"amount": "{old}+{new}"})
