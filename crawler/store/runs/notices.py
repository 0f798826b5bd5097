"""Which runs are owed a message. Its text is never stored: it follows from the run.

A run is watched from the transaction that holds or accepts it, if its command had `notify`. It is
marked only after its message has gone, so a kill can repeat a message but cannot lose one.
"""

import json
from collections import defaultdict
from enum import StrEnum
from typing import NamedTuple

import sqlalchemy as sa

from crawler.store.db.rows import JobRow, RunRow
from crawler.store.db.schema import runs
from crawler.store.db.transaction import Transaction
from crawler.store.runs import changes, phases
from crawler.store.runs.changes import Change
from crawler.store.runs.phases import Phase


class Verdict(StrEnum):
    HELD = "held"
    STALE = "stale"
    CHANGED = "changed"


class Mark(NamedTuple):
    """With the verdict, since a held run that is mended or accepted has something new to say."""

    verdict: str | None = None
    reached: tuple[int, ...] = ()  # places in `notify`, whose URLs may not be stored
    is_settled: bool = False


class Notice(NamedTuple):
    run: RunRow
    verdict: Verdict
    reached: tuple[int, ...]
    latest: int  # the job's latest run


def verdict_of(run: RunRow) -> Verdict | None:
    if run.phase == Phase.HELD:
        return Verdict.HELD
    if phases.is_too_stale(run):
        return Verdict.STALE
    return Verdict.CHANGED if has_changes(run) else None


def has_changes(run: RunRow) -> bool:
    """The first run has nothing to differ from."""
    return run.phase == Phase.ACCEPTED and run.run > 1 and any((run.new, run.changed, run.gone))


def watch(tx: Transaction, job: JobRow) -> None:
    if phases.rules_of(job).notifies:
        which = (runs.c.job == job.id, runs.c.run == job.run, runs.c.notice.is_(None))
        tx.execute(sa.update(runs).where(*which).values(notice=json.dumps(Mark())))


def owed(tx: Transaction, job: JobRow) -> list[Notice]:
    """Oldest first."""
    query = sa.select(*runs.c["run", "notice"]).where(runs.c.job == job.id)
    marks = {run: Mark(*json.loads(text)) for run, text in tx.execute(query) if text}
    found = []
    for run in phases.every(tx, job.id):
        if run.run in marks and (verdict := verdict_of(run)):
            known = marks[run.run] if marks[run.run].verdict == verdict else Mark()
            if not known.is_settled:
                found.append(Notice(run, verdict, tuple(known.reached), job.run))
    return found


def mark(tx: Transaction, run: RunRow, sent: Mark) -> None:
    # After `--fresh`, another run may have its number.
    which = (runs.c.job == run.job, runs.c.run == run.run, runs.c.started == run.started)
    tx.execute(sa.update(runs).where(*which).values(notice=json.dumps(sent)))


def examples(tx: Transaction, job: JobRow, run: RunRow, most: int) -> list[Change]:
    """Up to `most` changes of each kind. There are none once the run before is forgotten."""
    if not has_changes(run):
        return []
    earlier = (runs.c.job == job.id, runs.c.run < run.run, runs.c.phase == Phase.ACCEPTED.value)
    before = tx.scalar(sa.select(sa.func.max(runs.c.run)).where(*earlier))
    found: dict[str, list[Change]] = defaultdict(list)
    for change in changes.between(tx, job, before, run.run) if before else ():
        if len(found[change.kind]) < most:
            found[change.kind].append(change)
    return [*found["changed"], *found["new"], *found["gone"]]
