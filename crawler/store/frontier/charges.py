"""Keeping a run within its budget. A page is charged once, when it is first claimed."""

from collections.abc import Sequence

import sqlalchemy as sa

from crawler.records.work import State
from crawler.store.db.rows import IS_REPLAYABLE, change_job, in_walk, job_row
from crawler.store.db.schema import work
from crawler.store.frontier.claims import ClaimRow
from crawler.store.frontier.counts import Counts


class Charges:
    """Lives for one round, and holds the job's lock, so that workers spend in turn."""

    def __init__(self, counts: Counts, budget: int) -> None:
        self._counts, self._budget = counts, budget
        self._job = job_row(counts.tx, counts.job, lock=True)

    def afford(self, found: Sequence[ClaimRow]) -> list[ClaimRow]:
        """Those of the rows that may be claimed."""
        job, tx = self._job, self._counts.tx
        unpaid = sorted(
            (r for r in found if r.url and r.charged != job.period), key=lambda r: r.turn
        )
        paid = {row.id for row in unpaid[: max(0, self._budget - job.spent)]}
        if paid:
            tx.set(work, paid, charged=job.period)
            self._job = change_job(tx, job, spent=job.spent + len(paid))
        return [row for row in found if row.id in paid or not row.url or row.charged == job.period]

    def spare_the_rest(self) -> None:
        """Once all is spent, a page is replayed if it can be, and else waits for the next run."""
        if self._job.spent < self._budget:
            return
        unpaid = (
            in_walk(self._job.id, State.READY),
            (work.c.replay == 0) & work.c.url.is_not(None),
            work.c.charged.is_distinct_from(self._job.period),
        )
        if self._counts.tx.scalar(sa.select(work.c.id).where(*unpaid).limit(1)):
            spared = (IS_REPLAYABLE, work.c.error.is_(None))  # a replay must not hide a failure
            self._counts.move_all(*unpaid, *spared, to=State.READY, replay=1, spared=1)
            self._counts.move_all(*unpaid, to=State.DEFERRED)
