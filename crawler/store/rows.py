"""The rows that several operations read. Each field is the column of that name."""

from functools import cache
from typing import Any, NamedTuple

import sqlalchemy as sa


@cache
def select(kind: type[NamedTuple], table: sa.Table) -> sa.Select[Any]:
    return sa.select(*table.c[kind._fields])


class JobRow(NamedTuple):
    id: int
    name: str
    spider: str
    arguments: str
    stages: str
    input: str | None
    code: int | None
    seeded: int
    generation: int
    refreshing: int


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


class WorkRow(NamedTuple):
    """What it takes to move a row from one state to another."""

    id: int
    queue: int
    state: int
    cause: str | None
    digest: bytes
    step: str
    checksum: int | None
    depth: int
    landed: int
