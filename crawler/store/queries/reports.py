"""Reading a job: its counts, its failures and the story of one key."""

import json
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from crawler.records.rounds import PROXIES
from crawler.records.summary import Totals
from crawler.records.work import State, stage_of, stage_queue
from crawler.secrets import redact
from crawler.store import jobs
from crawler.store.db.database import Database
from crawler.store.db.rows import JobRow
from crawler.store.db.schema import history, items, queues, tallies, work
from crawler.store.db.transaction import Transaction
from crawler.store.frontier import membership, sessions, steering
from crawler.store.runs import lifecycle

Record = dict[str, Any]

_TOP = 10
_IS_STAGE = queues.c.name.startswith(stage_queue(""))


def is_stranded(now: float, patience: float) -> sa.ColumnElement[bool]:
    """`health.is_stranded`, in SQL."""
    down = sa.func.coalesce(queues.c.down_since, now) < now - patience
    return sa.or_(down, queues.c.paused_until > now + max(patience, 1))


def totals(tx: Transaction, job: int) -> Totals:
    sums = [sa.func.sum(column) for column in queues.c["unfinished", "done", "failed", "skipped"]]
    row = tx.execute(sa.select(*sums).where(queues.c.job == job)).one()
    unfinished, done, failed, skipped = (int(value or 0) for value in row)
    processing, stored = sum(_claimed(tx, job).values()), lifecycle.items_shown(tx, job)
    return Totals(unfinished - processing, processing, done, failed, skipped, stored)


def _claimed(tx: Transaction, job: int, by: Any = work.c.queue) -> dict[int, int]:
    query = sa.select(by, sa.func.count()).where(work.c.job == job, work.c.state == State.CLAIMED)
    return {group: count for group, count in tx.execute(query.group_by(by))}  # noqa: C416


def tally(tx: Transaction, job: int, kind: str, most: int = 100) -> dict[str, int]:
    query = sa.select(tallies.c.name, tallies.c.amount).order_by(tallies.c.amount.desc())
    query = query.where(tallies.c.job == job, tallies.c.kind == kind, tallies.c.amount > 0)
    return {name: amount for name, amount in tx.execute(query.limit(most))}  # noqa: C416


def paused_hosts(tx: Transaction, job: int) -> int:
    paused = sa.or_(queues.c.paused_until > tx.now, queues.c.down_since.is_not(None))
    query = sa.select(sa.func.count()).where(queues.c.job == job, queues.c.unfinished > 0, paused)
    return tx.scalar(query) or 0


def stranded_hosts(tx: Transaction, job: int, patience: float) -> list[str]:
    which = (queues.c.job == job, queues.c.unfinished > 0, is_stranded(tx.now, patience))
    return [*tx.execute(sa.select(queues.c.name).where(*which)).scalars()]


def status(db: Database, tx: Transaction, job: JobRow) -> Record:
    alive = [
        member for member in membership.members(tx, job.id) if membership.is_alive(db, tx, member)
    ]
    counts, held = totals(tx, job.id)._asdict(), _claimed(tx, job.id, work.c.worker)
    claimed = _claimed(tx, job.id) if alive else {}
    if not alive:  # what a killed run held is only waiting for the next
        counts |= {"pending": counts["pending"] + counts["processing"], "processing": 0}
    mine = sa.select(queues).where(queues.c.job == job.id)
    size = queues.c.unfinished + queues.c.done + queues.c.failed + queues.c.skipped
    largest = mine.where(~_IS_STAGE, size > 0).order_by(queues.c.unfinished.desc(), size.desc())
    by_stage = {stage_of(row.name): row for row in tx.execute(mine.where(_IS_STAGE))}
    hosts = sa.select(sa.func.count()).where(queues.c.job == job.id, ~_IS_STAGE, size > 0)
    return {
        "job": job.name,
        **counts,
        "seeded": bool(job.seeded),
        "run": lifecycle.describe(tx, job, lifecycle.latest(tx, job)),
        "bytes": _size(db, tx),
        "workers": [
            {"name": member.name, "processing": held.get(member.id, 0), "since": member.started}
            for member in alive
        ],
        "host_count": tx.scalar(hosts),
        "hosts": [
            {"host": row.name, **_counts(row, claimed), "state": _condition(row, tx.now)}
            for row in tx.execute(largest.limit(_TOP))
        ],
        "proxies": _proxies(tx, job.id),
        "stages": _stages(tx, job, by_stage, claimed),
        "failures": tally(tx, job.id, "failed", _TOP),
        "skips": tally(tx, job.id, "skipped", _TOP),
        "dropped": tally(tx, job.id, "dropped"),
        "postponed": tally(tx, job.id, "postponed"),
        "traps": tally(tx, job.id, "trap", _TOP),
        "skip_patterns": steering.skips(job),
        "warnings": tally(tx, job.id, "warning"),
    }


def _proxies(tx: Transaction, job: int) -> list[Record]:
    found = []
    for note in sorted(sessions.load(tx, job, PROXIES)):
        if health := json.loads(note.value or "null"):
            state = "ok" if not health["strikes"] else "banned" if health["host"] else "down"
            host = health["host"] if state == "banned" else None
            found.append(
                {"proxy": note.name, "state": state, "host": host, "cause": health["cause"]}
            )
    return found


def _stages(
    tx: Transaction, job: JobRow, queues_: dict[Any, Any], claimed: dict[int, int]
) -> Record:
    """A task at a later stage is done with this one, unless it began after it."""
    stages = {name: _counts(queues_.get(name), claimed) for name in json.loads(job.stages)}
    begun, beyond = tally(tx, job.id, "step", most=10_000), 0
    for name, counts in reversed(stages.items()):
        here = sum(counts.values()) - begun.get(name, 0)
        counts["done"] += beyond
        beyond = max(0, beyond + here)
    return stages


def _counts(queue: Any, claimed: dict[int, int]) -> dict[str, int]:
    processing = claimed.get(queue.id, 0) if queue else 0
    counts = {"pending": queue.unfinished - processing if queue else 0, "processing": processing}
    return counts | {name: getattr(queue, name, 0) for name in ("done", "failed", "skipped")}


def _condition(queue: Any, now: float) -> str:
    if queue.banned:
        return "banned"
    if queue.down_since:
        return "down"
    if queue.paused_until > now:
        return f"paused {queue.paused_until - now:.0f}s"
    return "slowed" if queue.slowdown else "ok" if queue.answered else "no answer yet"


def _size(db: Database, tx: Transaction) -> int:
    """Of the whole database, which other jobs may share."""
    if db.path:
        files = (db.path, db.path.with_name(f"{db.path.name}-wal"))
        return sum(file.stat().st_size for file in files if file.exists())
    if tx.dialect == "postgresql":
        return int(tx.value("SELECT pg_database_size(current_database())"))
    tables = "information_schema.tables WHERE table_schema = database()"
    return int(tx.value(f"SELECT sum(data_length + index_length) FROM {tables}"))


def _describe(row: Any) -> Record:
    record = {
        "key": redact(row.key or row.url) if row.url else row.key,
        "url": row.url and redact(row.url),
        "stage": None if row.url else row.step,
        "callback": row.step if row.url else None,
        "attempts": row.attempts,
        "status": row.status,
        "cause": row.cause,
        "error": row.error,
    }
    return record if row.url else record | {"payload": _payload(row.spec)}


def _payload(spec: str | None) -> Any:
    return json.loads(spec)["payload"] if spec else None


def dead_letters(tx: Transaction, job: int, state: State) -> Iterator[Record]:
    query = sa.select(work).where(work.c.job == job, work.c.state == state)
    order = work.c["queue", "place", "id"]
    yield from map(_describe, tx.stream(query.order_by(*order)))


def story(tx: Transaction, job: JobRow, key: str) -> Record:
    row = jobs.lookup(tx, job, key)
    parent = tx.execute(sa.select(work).where(work.c.id == row.parent)).first()
    landing = tx.scalar(sa.select(work.c.url).where(work.c.id == row.landing))
    attempts = sa.select(history).where(history.c.work == row.id).order_by(history.c.id)
    live = sa.select(sa.func.count()).where(items.c.work == row.id, items.c.removed.is_(None))
    return _describe(row) | {
        "state": State(row.state).label,
        "redirects_to": landing and redact(landing),
        "found_on": parent and _describe(parent)["key"],
        "depth": row.depth,
        "created": row.created,
        "updated": row.updated,
        "due": row.due,
        "items": tx.scalar(live),
        "history": [
            {
                "stage": None if row.url else past.step,
                **{name: getattr(past, name) for name in ("attempt", "started", "ended")},
                "status": past.status,
                "error": past.error,
                "input": _payload(past.spec),
            }
            for past in tx.execute(attempts)
        ],
    }
