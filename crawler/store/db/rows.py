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
    overrides: str | None
    stages: str
    input: str | None
    code: int | None
    seeded: int
    run: int
    accepted: int
    refreshing: int
    replaying: int
    commands: int
    scope: str | None
    skips: str | None


class RunRow(NamedTuple):
    job: int
    run: int
    state: str
    started: float
    ended: float | None = None
    total: int | None = None
    new: int | None = None
    changed: int | None = None
    gone: int | None = None
    drops: str | None = None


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
    banned: int


class WorkRow(NamedTuple):
    """What it takes to move a row from one state to another."""

    id: int
    queue: int
    state: int
    cause: str | None
    depth: int


class KnownRow(NamedTuple):
    """What it takes to compare a row with an entry that has its key."""

    id: int
    queue: int
    state: int
    cause: str | None
    depth: int
    digest: bytes
    key: str | None
    url: str | None
    step: str
    spec: str | None
    place: int
    confined: int
    local: int
    checksum: int | None
    parent: int | None
    landed: int
    was: int | None
    mode: int
    attempts: int
    run: int
    command: int
