"""The rows that several operations read. Each field is the column of that name."""

from functools import cache
from typing import Any, NamedTuple

import sqlalchemy as sa

from crawler.store.db.schema import jobs, work
from crawler.store.db.transaction import Transaction


@cache
def select(kind: type[NamedTuple], table: sa.Table) -> sa.Select[Any]:
    return sa.select(*table.c[kind._fields])


class JobRow(NamedTuple):
    id: int
    name: str
    spider: str
    arguments: str
    overrides: str | None
    stages: str
    input: str | None
    code: int | None
    rules: str | None
    seeded: int
    run: int
    accepted: int
    walk: int
    visit: int
    first_walk: int
    draft: int
    room: int
    reparsing: int
    commands: int
    scope: str | None
    skips: str | None
    visit_began: float | None
    varied: int
    complete: str | None
    last_run: str | None
    filed: int


class RunRow(NamedTuple):
    job: int
    run: int
    kind: str
    phase: str
    hidden: int
    started: float
    ended: float | None = None
    overrides: str | None = None
    total: int | None = None
    new: int | None = None
    changed: int | None = None
    gone: int | None = None
    stale: int | None = None
    missing: int | None = None
    stale_since: float | None = None
    max_stale: float | None = None
    requested: int | None = None
    replayed: int | None = None
    oldest: float | None = None
    current: float | None = None
    sampled: int | None = None
    unconfirmed: int | None = None
    passing: str | None = None
    delivering: int = 0
    drops: str | None = None
    remarks: str | None = None
    abandoned: int = 0


class TallyRow(NamedTuple):
    job: int
    kind: str
    name: str
    amount: int


class WorkerRow(NamedTuple):
    id: int
    job: int
    name: str
    started: float
    heartbeat: float
    lease: float
    rounds: int = 0
    seeding: int = 0


class QueueRow(NamedTuple):
    id: int
    name: str
    named: int
    ready: int
    unfinished: int
    deferred: int
    done: int
    failed: int
    skipped: int
    due: float | None
    next_at: float
    holders: str | None
    answered: str | None
    paused_until: float
    down_since: float | None
    strikes: int
    slowdown: float
    crawl_delay: float
    banned: int


class WorkRow(NamedTuple):
    """What it takes to move a row from one state to another."""

    id: int
    queue: int
    state: int
    mode: int
    cause: str | None
    target: int | None


class KnownRow(NamedTuple):
    """What it takes to compare a row with an entry that has its key."""

    id: int
    queue: int
    state: int
    mode: int
    cause: str | None
    digest: bytes
    walk: int
    command: int
    place: int
    key: str | None
    url: str | None
    step: str
    spec: str | None
    checksum: int | None
    max_age: float | None
    parent: int | None
    depth: int
    road: int
    attempts: int
    status: int | None
    tried: int
    response: int | None
    target: int | None


def by_road(bit: int) -> sa.ColumnElement[bool]:
    """The rows that have this bit of `Road`."""
    return work.c.road.bitwise_and(bit) != 0


def in_walk(job: int | sa.BindParameter[int], *states: int) -> sa.ColumnElement[bool]:
    """The rows of the job's latest walk, or those of them in these states."""
    latest = sa.select(jobs.c.walk).where(jobs.c.id == job).scalar_subquery()
    in_state = [work.c.state.in_([*map(int, states)])] if states else []
    return sa.and_(work.c.job == job, work.c.walk == latest, *in_state)


_JOB = select(JobRow, jobs).where(jobs.c.id == sa.bindparam("job"))
_LOCKED_JOB = _JOB.with_for_update()


def job_row(tx: Transaction, job: int, *, lock: bool = False) -> JobRow:
    return tx.rows(JobRow, _LOCKED_JOB if lock else _JOB, job=job)[0]


def change_job(tx: Transaction, job: JobRow, **values: Any) -> JobRow:
    tx.execute(sa.update(jobs).where(jobs.c.id == job.id).values(values))
    return job._replace(**values)
