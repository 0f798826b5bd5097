"""What a run that left some pages unrequested has bought."""

import json
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

import sqlalchemy as sa

from crawler.records.work import Mode, Road, State, Tallies
from crawler.store.db.rows import JobRow, by_road, in_walk
from crawler.store.db.schema import accepted, answers, items, work
from crawler.store.db.transaction import Transaction
from crawler.store.runs.fates import IS_UNREQUESTED
from crawler.store.runs.keeping import Fate, Standing
from crawler.store.runs.past import WITH_PAST
from crawler.store.runs.rates import Rates, Record
from crawler.store.runs.result import LAST_SEEN, LAST_VISIT, Result, in_force
from crawler.store.runs.waves import IS_UNSENT

DROPPED = "dropped before"  # the tally of what the unrequested pages dropped when they were read


class Spending(NamedTuple):
    """Each field is a column of the run."""

    requested: int
    replayed: int
    oldest: float | None
    current: float | None
    sampled: int
    unconfirmed: int


def is_requested(job: JobRow) -> sa.ColumnElement[bool]:
    return in_walk(job.id) & (work.c.mode <= Mode.REPLAY) & (work.c.state != State.DEFERRED)


def spending(tx: Transaction, result: Result) -> Spending | None:
    """None for a run that requested every page."""
    job = result.job
    pages = sa.select(sa.func.count()).where(work.c.url.is_not(None), ~by_road(Road.REDIRECTED))
    if not (replayed := tx.scalar(pages.where(in_walk(job.id), IS_UNREQUESTED))):
        return None
    is_sent = (in_walk(job.id), work.c.tried == job.draft, work.c.state >= State.DONE, ~IS_UNSENT)
    requested = tx.scalar(pages.where(*is_sent)) or 0

    query = sa.select(
        items.c.id,
        items.c.work,
        is_requested(job),
        accepted.c.stale + items.c.stale,
        LAST_SEEN,
        LAST_VISIT,
        work.c.step,
        *accepted.c["quiet", "changes", "busy"],
    )
    # A task's result is as old as the page that gave its payload.
    own = work.alias()
    page_id = sa.case(
        (own.c.url.is_(None), sa.func.coalesce(own.c.parent, own.c.id)), else_=own.c.id
    )
    query = query.select_from(
        items.join(own, own.c.id == items.c.work)
        .join(work, work.c.id == page_id)
        .outerjoin(accepted, accepted.c.work == work.c.id)
    )
    ages = Counter[tuple[int, str, float, float, float]]()
    sampled = unconfirmed = 0
    oldest = tx.now
    for id_, page, is_asked, was_stale, seen, *facts in tx.stream(query.where(in_force(job)), 2000):
        if not result.shows(id_):
            continue
        if is_asked and not was_stale:
            sampled += 1
            unconfirmed += result.fates.of[page] == Fate.KEPT
        if seen and not (is_asked and result.standings[id_] == Standing.GIVEN):
            ages[*facts] += 1
            oldest = min(oldest, seen)
    if not (total := result.total()):
        return Spending(requested, replayed, None, None, 0, 0)
    rates = _rates(tx, job)
    outdated = sum(
        amount * (1 - rates.is_current(step, _record(*record), job.visit - visit))
        for (visit, step, *record), amount in ages.items()
    )
    return Spending(requested, replayed, oldest, 1 - outdated / total, sampled, unconfirmed)


@lru_cache(maxsize=10_000)
def _record(quiet: float, changes: float, busy: float) -> Record:
    return Record(quiet, changes, busy).rounded()


def _rates(tx: Transaction, job: JobRow) -> Rates:
    alike = (work.c.step, *accepted.c["quiet", "changes", "busy"])
    query = sa.select(*alike, sa.func.count()).join(accepted, accepted.c.work == work.c.id)
    records = Counter[tuple[str, Record]]()
    for step, *record, amount in tx.stream(query.where(work.c.job == job.id).group_by(*alike)):
        records[step, _record(*record)] += amount
    return Rates(records)


def dropped(tx: Transaction, job: JobRow) -> Tallies:
    """No callback has counted these in this walk."""
    said = sa.case((answers.c.work.is_(None), accepted.c.dropped), else_=answers.c.dropped)
    tables = WITH_PAST.outerjoin(answers, answers.c.work == work.c.id)
    query = sa.select(said).select_from(tables).where(in_walk(job.id, State.DONE), IS_UNREQUESTED)
    amounts = Tallies()
    for texts in tx.stream(query.where(said.is_not(None)), 2000).scalars().partitions(10_000):
        for text, pages in Counter(texts).items():
            for reason, amount in json.loads(text).items():
                amounts[DROPPED, reason] += pages * amount
    return amounts
