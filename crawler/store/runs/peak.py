"""The most items that a job's database has had before its latest run.

A hold judges a run by the runs before it. An export needs this to tell whether a table is fuller
than anything that this database could have judged by. It outlives `--fresh` and `prune`.
"""

import sqlalchemy as sa

from crawler.store.db.rows import JobRow
from crawler.store.db.schema import jobs, runs, tallies
from crawler.store.db.transaction import Transaction
from crawler.store.frontier.counts import ITEMS


def earlier(tx: Transaction, job: JobRow, run: int) -> int:
    before = sa.select(sa.func.max(runs.c.total)).where(runs.c.job == job.id, runs.c.run < run)
    kept = sa.select(jobs.c.peak).where(jobs.c.id == job.id)
    return int(max(tx.scalar(before) or 0, tx.scalar(kept) or 0))


def remember(tx: Transaction, job: JobRow) -> None:
    """Before its runs are forgotten. The tally also counts a first run that never ended."""
    total = (tallies.c.job == job.id, sa.tuple_(tallies.c.kind, tallies.c.name) == ITEMS)
    now = tx.scalar(sa.select(tallies.c.amount).where(*total)) or 0
    most = max(now, earlier(tx, job, job.run))
    tx.execute(sa.update(jobs).where(jobs.c.id == job.id).values(peak=most))
