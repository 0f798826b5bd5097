"""A job's runs: the first crawl, and each refresh. Readers get the last one that was accepted.

The first is accepted from its start, since there is nothing that it could replace.
"""

import json
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from crawler.errors import UsageError
from crawler.store.db import rows
from crawler.store.db.rows import JobRow, RunRow
from crawler.store.db.schema import items, jobs, runs, tallies
from crawler.store.db.transaction import Transaction
from crawler.store.runs import hold
from crawler.store.runs.answers import ITEMS

RUNNING, ACCEPTED, HELD = "running", "accepted", "held"


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def every(tx: Transaction, job: int) -> list[RunRow]:
    return tx.rows(RunRow, rows.select(RunRow, runs).where(runs.c.job == job).order_by(runs.c.run))


def latest(tx: Transaction, job: JobRow) -> RunRow:
    return tx.rows(RunRow, rows.select(RunRow, runs).where(*_is(job, job.run)))[0]


def accepted(tx: Transaction, job: JobRow) -> dict[int, float]:
    """When each began."""
    found = every(tx, job.id)
    return {r.run: r.started for r in found if r.state == ACCEPTED or r.run == job.accepted}


def base(accepted_runs: list[int], run: int) -> int | None:
    """The run that this one is compared with: 0 for the first, and None if it is forgotten."""
    return max((one for one in accepted_runs if one < run), default=0 if run == 1 else None)


def _is(job: JobRow, run: int) -> tuple[sa.ColumnElement[bool], ...]:
    return runs.c.job == job.id, runs.c.run == run


def _item_count(tx: Transaction, job: int) -> int:
    tally = (tallies.c.job == job, tallies.c.kind == ITEMS[0], tallies.c.name == ITEMS[1])
    return tx.scalar(sa.select(tallies.c.amount).where(*tally)) or 0


def items_shown(tx: Transaction, job: int) -> int:
    is_shown = sa.and_(runs.c.job == jobs.c.id, runs.c.run == jobs.c.accepted)
    behind = (jobs.c.id == job, jobs.c.accepted < jobs.c.run)
    total = tx.scalar(sa.select(runs.c.total).join(jobs, is_shown).where(*behind))
    return _item_count(tx, job) if total is None else total


def begin_next(tx: Transaction, job: JobRow) -> None:
    if job.accepted == job.run:  # however far it got
        ending = {"state": ACCEPTED, "ended": sa.func.coalesce(runs.c.ended, tx.now)}
        total = _item_count(tx, job.id)
        tx.execute(sa.update(runs).where(*_is(job, job.run)).values(**ending, total=total))
    tx.insert(runs, [RunRow(job.id, job.run + 1, RUNNING, tx.now)])
    tx.execute(sa.update(jobs).where(jobs.c.id == job.id).values(run=job.run + 1))


def measured(tx: Transaction, job: JobRow, run: RunRow, max_drop: float = 1) -> RunRow:
    """The run with its counts, and the state that they earn it."""
    total = _item_count(tx, job.id) if run.run == job.run else run.total
    run = run._replace(total=total, state=ACCEPTED, drops=None)
    if (before := base([*accepted(tx, job)], run.run)) is None:
        return run
    if not before:
        return run._replace(new=total, changed=0, gone=0)
    allowed = 1 if run.run <= job.accepted else max_drop
    new, changed, gone, drops = hold.measure(tx, job.id, before, run.run, allowed)
    if drops:
        run = run._replace(state=HELD, drops=json.dumps([drop._asdict() for drop in drops]))
    return run._replace(new=new, changed=changed, gone=gone)


def end(tx: Transaction, job: JobRow, run: RunRow) -> None:
    """`job` is locked. Another command may have accepted the run, or begun the next."""
    if run.run == job.run and (run.state == ACCEPTED or job.accepted < job.run):
        ended = run._replace(ended=run.ended or tx.now)._asdict()
        tx.execute(sa.update(runs).where(*_is(job, run.run)).values(ended))
        if run.state == ACCEPTED:
            tx.execute(sa.update(jobs).where(jobs.c.id == job.id).values(accepted=run.run))


def accept(tx: Transaction, job: JobRow) -> RunRow:
    run = latest(tx, job)
    if run.state != HELD:
        raise UsageError(f"nothing is held: run {run.run} of '{job.name}' is {run.state}")
    end(tx, job, run := run._replace(state=ACCEPTED))
    return run


def describe(tx: Transaction, job: JobRow, run: RunRow) -> dict[str, Any]:
    if run.new is None and run.run <= job.accepted:
        run = measured(tx, job, run)._replace(state=run.state)
    return {
        "run": run.run,
        "started": moment(run.started),
        "ended": run.ended and moment(run.ended),
        "state": run.state,
        "items": run.total,
        **{name: getattr(run, name) for name in ("new", "changed", "gone")},
        "drops": json.loads(run.drops or "[]"),
    }


def prune(tx: Transaction, job: JobRow, keep: int) -> int:
    """Returns how many runs were forgotten. The one that readers get always stays."""
    numbers = [run.run for run in every(tx, job.id)]
    oldest = min(numbers[-keep:][0], job.accepted)
    shown = min(run for run in accepted(tx, job) if run >= oldest)
    tx.execute(sa.delete(items).where(items.c.job == job.id, items.c.removed <= shown))
    return tx.execute(sa.delete(runs).where(runs.c.job == job.id, runs.c.run < oldest)).rowcount
