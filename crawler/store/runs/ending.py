"""What is left to do when the work has run dry, before the walk can end."""

import json

import sqlalchemy as sa

from crawler.memory.grouping import chunks
from crawler.records.work import Entry
from crawler.store.db import rows
from crawler.store.db.rows import JobRow, KnownRow
from crawler.store.db.schema import discoveries, work
from crawler.store.frontier import intake
from crawler.store.frontier.counts import Counts
from crawler.store.runs import lifecycle, phases
from crawler.store.runs.fates import Fates
from crawler.store.runs.keeping import Fate
from crawler.store.runs.revisit import Discovery, Walk

_BATCH = 2000


def finish(counts: Counts, job: JobRow, walk: Walk) -> bool:
    """For a job that is locked. Returns whether that is the end, or there is now more to do."""
    if job.reparsing and _reach_stored_starts(counts, job, walk):
        return False
    if _take_waiting_discoveries(counts, walk):
        return False
    if job.reparsing and _replay_kept(counts, job, walk):
        return False
    if job.reparsing or (job.seeded and not walk.offline):
        lifecycle.end_walk(counts.tx, job)
    return True


def _take_waiting_discoveries(counts: Counts, walk: Walk) -> bool:
    tx, mine = counts.tx, discoveries.c.job == counts.job
    query = (
        rows.select(intake.WaitingDiscovery, discoveries)
        .where(mine)
        .order_by(*discoveries.primary_key)
    )
    if not (waiting := tx.rows(intake.WaitingDiscovery, query.limit(_BATCH))):
        return False
    tx.execute(sa.delete(discoveries).where(mine, discoveries.c.work <= waiting[-1].work))
    tasks = {row.id: row for row in tx.lookup(KnownRow, work.c.id, {one.work for one in waiting})}
    found = [
        Discovery(Entry(tasks[o.work].digest, *json.loads(o.entry)), o.parent) for o in waiting
    ]
    counts.lock({discovery.entry.queue for discovery in found})
    intake.add(counts, walk, found, insist=True)
    return True


def _reach_stored_starts(counts: Counts, job: JobRow, walk: Walk) -> bool:
    """A reparse reads no input file, and its `start()` may need the network."""
    earlier = (work.c.walk >= job.visit, work.c.walk < job.walk, work.c.kept == 0)
    query = sa.select(work.c.id).where(work.c.job == job.id, *earlier, work.c.parent.is_(None))
    starts = counts.tx.execute(query.limit(50 * _BATCH)).scalars().all()
    for chunk in chunks(starts, _BATCH):
        _reach(counts, walk, [*counts.tx.lookup(KnownRow, work.c.id, chunk)], kept=False)
    return bool(starts)


def _replay_kept(counts: Counts, job: JobRow, walk: Walk) -> bool:
    """Today's code also applies to the pages that the run keeps without reaching them."""
    fates, has_any = Fates(counts.tx, job, phases.latest(counts.tx, job)), False
    for chunk in chunks(fates.of.having(Fate.KEPT, Fate.ARCHIVED), _BATCH):
        found = counts.tx.lookup(KnownRow, work.c.id, chunk)
        pages = [
            r for r in found if r.walk != job.walk and intake.is_old_page(r) and not r.redirected
        ]
        _reach(counts, walk, pages, kept=True)
        has_any |= bool(pages)
    return has_any


def _reach(counts: Counts, walk: Walk, found: list[KnownRow], *, kept: bool) -> None:
    """With the requests that they have."""
    counts.lock(ids={row.queue for row in found})
    taken = [(row, Discovery(intake.as_entry(counts, row), row.parent, kept)) for row in found]
    intake.reach(counts, walk, taken)
