"""What is left to do when the work has run dry, before the walk can end."""

import sqlalchemy as sa

from crawler.memory.grouping import chunks
from crawler.records.work import Mode, Road, State
from crawler.store.db.rows import JobRow, KnownRow, by_road
from crawler.store.db.schema import work
from crawler.store.frontier import intake
from crawler.store.frontier.counts import Counts
from crawler.store.frontier.walk import Step, Walk
from crawler.store.runs import lifecycle, past, phases
from crawler.store.runs.fates import Fates
from crawler.store.runs.keeping import STAYING
from crawler.store.runs.past import Past

_BATCH = 2000


def reach_stored_starts(counts: Counts, job: JobRow, walk: Walk) -> bool:
    """A reparse reads no input file, and its `start()` may need the network."""
    if not job.reparsing:
        return False
    earlier = (work.c.walk >= job.first_walk, work.c.walk < job.walk, work.c.mode != Mode.UNLINKED)
    is_start = (work.c.parent.is_(None), ~by_road(Road.INHERITED))
    query = sa.select(work.c.id).where(work.c.job == job.id, *earlier, *is_start)
    starts = counts.tx.execute(query.limit(50 * _BATCH)).scalars().all()
    for chunk in chunks(starts, _BATCH):
        rows = [*counts.tx.lookup(KnownRow, work.c.id, chunk)]
        counts.lock(ids={row.queue for row in rows})
        intake.reach(counts, walk, [(row, intake.as_discovery(counts, row)) for row in rows])
    return bool(starts)


def finish(counts: Counts, job: JobRow, walk: Walk) -> bool:
    """For a job that is locked. Returns whether that is the end, or there is now more to do."""
    if job.reparsing and _replay_kept(counts, job, walk):
        return False
    if job.reparsing or (job.seeded and not walk.offline):
        lifecycle.end_walk(counts.tx, job)
    return True


def _replay_kept(counts: Counts, job: JobRow, walk: Walk) -> bool:
    """Today's code also applies to the pages that the run keeps without reaching them."""
    tx = counts.tx
    has_any = False
    for chunk in chunks(Fates(tx, job, phases.latest(tx, job)).of.having(*STAYING), _BATCH):
        pasts = past.of(tx, chunk)
        rows = [
            r for r in tx.lookup(KnownRow, work.c.id, pasts) if _is_old_page(r, pasts[r.id], job)
        ]
        counts.lock(ids={row.queue for row in rows})
        taken = [(row, intake.as_discovery(counts, _as_asked(row, pasts[row.id]))) for row in rows]
        steps = [Step(State.READY, Mode.UNLINKED, pasts[row.id].response) for row in rows]
        intake.place(counts, walk, taken, steps)
        has_any |= bool(rows)
    return has_any


def _as_asked(row: KnownRow, known: Past) -> KnownRow:
    """With the request that its accepted answer came from, and not a later one that failed."""
    return row._replace(url=known.url, step=known.step or row.step, spec=known.spec)


def _is_old_page(row: KnownRow, known: Past, job: JobRow) -> bool:
    """A page with a newer reply than its accepted one is left alone, or that would be lost."""
    if row.url is None or row.walk == job.walk or row.road & Road.REDIRECTED:
        return False
    if (known.visit or 0) < job.varied:  # today's arguments were not its own
        return False
    is_asked = row.walk >= job.first_walk and row.mode <= Mode.REPLAY and row.state >= State.DONE
    is_accepted = known.visit == job.visit or row.response == known.response
    has_newer = is_asked and not (row.state == State.DONE and is_accepted)
    return known.response is not None and not has_newer
