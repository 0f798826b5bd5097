"""Deleting what no run needs any more."""

import sqlalchemy as sa

from crawler.records.work import DOWNLOAD
from crawler.store.db.rows import JobRow
from crawler.store.db.schema import attempts, items, responses, runs, work
from crawler.store.db.transaction import Transaction
from crawler.store.runs import phases
from crawler.store.runs.phases import Phase


def prune(tx: Transaction, job: JobRow, keep: int) -> int:
    """Returns how many runs were forgotten. The one that readers get always stays."""
    found = phases.every(tx, job.id)
    oldest = min(found[-keep:][0].run, job.accepted)
    kept = [run.run for run in found if run.run >= oldest and run.phase == Phase.ACCEPTED]
    is_forgotten = items.c.removed <= min(kept, default=0)
    tx.execute(sa.delete(items).where(items.c.job == job.id, is_forgotten))
    return tx.execute(sa.delete(runs).where(runs.c.job == job.id, runs.c.run < oldest)).rowcount


def has_no_items() -> sa.ColumnElement[bool]:
    return ~sa.exists().where(items.c.work == work.c.id)


def forget_gone(tx: Transaction, job: JobRow, *, downloads: bool = False) -> None:
    """A page that is gone leaves only its items' history, and its row while that lasts.

    The row of a download waits for `prune`, which finds its file by it.
    """
    is_gone = (work.c.job == job.id, work.c.walk != job.walk, work.c.gives.is_(None))
    gone = sa.select(work.c.id).where(*is_gone)
    for table in (responses, attempts):
        tx.execute(sa.delete(table).where(table.c.work.in_(gone)))
    has_no_file = sa.true() if downloads else work.c.step != DOWNLOAD
    tx.execute(sa.delete(work).where(*is_gone, has_no_items(), has_no_file))
