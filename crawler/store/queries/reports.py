"""Reading a job: its counts, its failures and the story of one key."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from crawler.records.state import JobState
from crawler.records.work import WHEN_IDLE, ItemKind, State, stage_of
from crawler.store import jobs
from crawler.store.db.database import Database
from crawler.store.db.rows import JobRow, RunRow, in_walk
from crawler.store.db.schema import attempts, items, queues, work
from crawler.store.db.transaction import Transaction
from crawler.store.frontier import membership
from crawler.store.frontier.counts import IS_STAGE, claimed_by, is_paused, totals
from crawler.store.queries.state import run_state, tally
from crawler.store.runs import changes, past, phases
from crawler.store.runs.phases import Phase, moment
from crawler.text.secrets import redact
from crawler.verdict import is_too_stale

Record = dict[str, Any]

_TOP = 10


def paused_hosts(tx: Transaction, job: int) -> int:
    which = (queues.c.job == job, queues.c.unfinished > 0, is_paused(tx.now))
    return tx.scalar(sa.select(sa.func.count()).where(*which)) or 0


def status(db: Database, tx: Transaction, job: JobRow, state: JobState) -> Record:
    """What `crawl status --json` gives, but for the findings."""
    members = membership.members(tx, job.id)
    alive = [member for member in members if membership.is_alive(db, tx, member)]
    held = claimed_by(tx, job.id, work.c.worker)
    claimed = claimed_by(tx, job.id) if alive else {}
    mine = sa.select(queues).where(queues.c.job == job.id)
    size = queues.c.unfinished + queues.c.done + queues.c.failed + queues.c.skipped
    largest = mine.where(~IS_STAGE, size > 0).order_by(queues.c.unfinished.desc(), size.desc())
    by_stage = {stage_of(row.name): row for row in tx.execute(mine.where(IS_STAGE))}
    hosts = sa.select(sa.func.count()).where(queues.c.job == job.id, ~IS_STAGE, size > 0)
    accepted = phases.numbered(tx, job.id, job.accepted)
    return {
        "job": job.name,
        **state.totals._asdict(),
        "deferred": state.deferred,
        "item_fault": state.item_fault,
        "seeded": state.is_seeded,
        "run": describe_run(tx, phases.latest(tx, job)),
        "accepted": accepted and describe_run(tx, accepted),
        "bytes": size_on_disk(db, tx),
        "workers": [
            {"name": member.name, "processing": held.get(member.id, 0), "since": member.started}
            for member in alive
        ],
        "host_count": tx.scalar(hosts),
        "hosts": [
            {"host": row.name, **_counts(row, claimed), "state": _condition(row, tx.now)}
            for row in tx.execute(largest.limit(_TOP))
        ],
        "proxies": [proxy._asdict() for proxy in state.proxies],
        "stages": _stages(tx, job, by_stage, claimed),
        "failures": state.failures,
        "skips": state.skips,
        "dropped": state.dropped,
        "postponed": state.postponed,
        "traps": state.traps,
        "skip_patterns": state.skip_patterns,
        "warnings": state.warnings,
    }


def every_run(tx: Transaction, job: JobRow) -> list[Record]:
    """A run that format 1 stored has no counts of its changes, so they are made here."""
    described = []
    before = 0
    for run in phases.every(tx, job.id):
        if run.phase == Phase.ACCEPTED and run.new is None and (before or run.run == 1):
            kinds = Counter(change.kind for change in changes.between(tx, job, before, run.run))
            run = run._replace(new=kinds["new"], changed=kinds["changed"], gone=kinds["gone"])
        before = run.run if run.phase == Phase.ACCEPTED else before
        described.append(describe_run(tx, run))
    return described


def describe_run(tx: Transaction, run: RunRow) -> Record:
    is_over = phases.is_over(run)
    counts = {"items": run.total, "new": run.new, "changed": run.changed, "gone": run.gone}
    counts = counts | {"stale": run.stale} if is_over else dict.fromkeys([*counts, "stale"])
    if phases.is_readable_as_it_goes(run):
        counts["items"] = totals(tx, run.job).items
        if run.run == 1:
            counts |= {"new": counts["items"], "changed": 0, "gone": 0}
    return {
        "run": run.run,
        "kind": run.kind,
        "started": moment(run.started),
        "ended": moment(run.ended) if run.ended and is_over else None,
        "state": Phase(run.phase).label,
        "hidden": bool(run.hidden),
        **counts,
        "stale_since": moment(run.stale_since) if run.stale_since and is_over else None,
        "missing": run.missing if is_over else None,
        "requested": run.requested,
        "replayed": run.replayed,
        "oldest": run.oldest and moment(run.oldest),
        "current": run.current and round(run.current, 4),
        "too_stale": is_too_stale(run_state(run)),
        "drops": json.loads(run.drops or "[]") if is_over else [],
    }


def _stages(
    tx: Transaction, job: JobRow, queues_: dict[Any, Any], claimed: dict[int, int]
) -> Record:
    """A task at a later stage is done with this one, unless it began after it."""
    stages = {name: _counts(queues_.get(name), claimed) for name in json.loads(job.stages)}
    begun = tally(tx, job.id, "step", most=10_000)
    beyond = 0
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
    if queue.slowdown:
        return "slowed"
    return "ok" if queue.answered else "no answer yet"


def size_on_disk(db: Database, tx: Transaction) -> int:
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
    query = sa.select(work).where(in_walk(job, state))
    order = work.c["queue", "place", "id"]
    yield from map(_describe, tx.stream(query.order_by(*order)))


def _state(job: JobRow, row: Any, seen: float | None) -> str:
    if row.walk == job.walk:
        return State(row.state).label
    if job.accepted < job.run and seen:
        return "unreached"
    return "kept" if seen else "gone"


def story(tx: Transaction, job: JobRow, key: str) -> Record:
    row = jobs.lookup(tx, job, key)
    seen = next((known.seen for known in past.of(tx, [row.id]).values()), None)
    parent = tx.execute(sa.select(work).where(work.c.id == row.parent)).first()
    target = tx.scalar(sa.select(work.c.url).where(work.c.id == row.target))
    tried = sa.select(attempts).where(attempts.c.work == row.id).order_by(attempts.c.id)
    live = sa.select(sa.func.count()).where(
        items.c.work == row.id, items.c.removed.is_(None), items.c.kind != ItemKind.INPUT
    )
    return _describe(row) | {
        "state": _state(job, row, seen),
        "redirects_to": target and redact(target),
        "found_on": parent and _describe(parent)["key"],
        "depth": row.depth,
        "created": row.created,
        "updated": row.updated,
        "seen": seen,
        "due": None if row.due == WHEN_IDLE else row.due,
        "items": tx.scalar(live),
        "history": [
            {
                "stage": None if row.url else past.step,
                **{name: getattr(past, name) for name in ("attempt", "started", "ended")},
                "status": past.status,
                "error": past.error,
                "input": _payload(past.spec),
            }
            for past in tx.execute(tried)
        ],
    }
