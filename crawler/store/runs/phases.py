"""A run's row, and what its job asks of it. Only `lifecycle` changes either."""

import json
from datetime import UTC, datetime
from enum import StrEnum
from typing import NamedTuple

from crawler.records.state import RunPhase
from crawler.store.db import rows
from crawler.store.db.rows import JobRow, RunRow
from crawler.store.db.schema import runs
from crawler.store.db.transaction import Transaction
from crawler.store.runs.keeping import Pass


class Phase(StrEnum):
    WALKING = "walking"
    CHECKING = "checking"
    HELD = "held"
    ACCEPTED = "accepted"

    @property
    def label(self) -> RunPhase:
        return "held" if self is Phase.HELD else "accepted" if self is Phase.ACCEPTED else "running"


class Kind(StrEnum):
    CRAWL = "crawl"
    REFRESH = "refresh"
    REPARSE = "reparse"
    RESUME = "resume"  # work that came after an accepted run


class RunRules(NamedTuple):
    """Stored with the job, since `accept`, `export` and `prune` do not load the spider."""

    keeps_unlinked: bool = False
    ignore_fields: tuple[str, ...] = ()
    max_drop: float | None = None
    budget: int | None = None
    max_stale: float = 0.2
    download_dir: str | None = None  # absolute
    key_column: str | None = None
    item_fault: str | None = None
    signs_in: bool = False


def rules_of(job: JobRow, run: RunRow | None = None) -> RunRules:
    given = json.loads(run.overrides or "{}") if run else {}
    return RunRules(**json.loads(job.rules or "{}") | given)


def every(tx: Transaction, job: int) -> list[RunRow]:
    return tx.rows(RunRow, rows.select(RunRow, runs).where(runs.c.job == job).order_by(runs.c.run))


def numbered(tx: Transaction, job: int, run: int) -> RunRow | None:
    query = rows.select(RunRow, runs).where(runs.c.job == job, runs.c.run == run)
    return next(iter(tx.rows(RunRow, query)), None)


def latest(tx: Transaction, job: JobRow) -> RunRow:
    run = numbered(tx, job.id, job.run)
    assert run
    return run


def is_over(run: RunRow) -> bool:
    return run.phase in (Phase.ACCEPTED, Phase.HELD)


def is_readable_as_it_goes(run: RunRow) -> bool:
    return run.phase != Phase.ACCEPTED and not run.hidden


def current_pass(tx: Transaction, job: JobRow) -> Pass:
    """The one that the latest run is part of."""
    last = numbered(tx, job.id, job.accepted)
    before = Pass(*json.loads(last.passing)) if last and last.passing else Pass()
    return before.continued(job.visit, (last and last.total) or 0)


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
