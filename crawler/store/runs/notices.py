"""Which runs may be owed a message. Its text is never stored: it follows from the run.

A run is watched once a command with `notify` has begun it or worked on it. It is marked only after
its message has gone, so a kill can repeat a message but cannot lose one.
"""

import json
from collections import defaultdict
from typing import NamedTuple

import sqlalchemy as sa

from crawler.records.state import RunState
from crawler.store.db.rows import JobRow, RunRow
from crawler.store.db.schema import runs
from crawler.store.db.transaction import Transaction
from crawler.store.runs import changes
from crawler.store.runs.changes import Change
from crawler.store.runs.phases import Phase


class Mark(NamedTuple):
    """With its subject, since a held run that is mended or accepted has something new to say."""

    subject: str | None = None
    reached: tuple[int, ...] = ()  # places in `notify`, whose URLs may not be stored
    is_settled: bool = False


def watch(tx: Transaction, run: RunRow) -> None:
    which = (runs.c.job == run.job, runs.c.run == run.run, runs.c.notice.is_(None))
    tx.execute(sa.update(runs).where(*which).values(notice=json.dumps(Mark())))


def marks(tx: Transaction, job: JobRow) -> dict[int, Mark]:
    """Of the runs that are watched."""
    query = sa.select(*runs.c["run", "notice"]).where(runs.c.job == job.id)
    return {run: Mark(*json.loads(text)) for run, text in tx.execute(query) if text}


def mark(tx: Transaction, job: JobRow, run: RunState, sent: Mark) -> None:
    # After `--fresh`, another run may have its number.
    which = (runs.c.job == job.id, runs.c.run == run.number, runs.c.started == run.started)
    tx.execute(sa.update(runs).where(*which).values(notice=json.dumps(sent)))


def examples(tx: Transaction, job: JobRow, run: int, most: int) -> list[Change]:
    """Up to `most` changes of each kind. There are none once the run before is forgotten."""
    earlier = (runs.c.job == job.id, runs.c.run < run, runs.c.phase == Phase.ACCEPTED.value)
    before = tx.scalar(sa.select(sa.func.max(runs.c.run)).where(*earlier))
    found: dict[str, list[Change]] = defaultdict(list)
    for change in changes.between(tx, job, before, run) if before else ():
        if len(found[change.kind]) < most:
            found[change.kind].append(change)
    return [*found["changed"], *found["new"], *found["gone"]]
