"""Applying the rules of `freshness` to a job's pages: before a visit, and to count it after."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import sqlalchemy as sa

from crawler.memory.grouping import chunks
from crawler.records.work import State
from crawler.store.db.rows import IS_REPLAYABLE, JobRow, change_job, in_walk
from crawler.store.db.schema import items, work
from crawler.store.db.transaction import Transaction
from crawler.store.runs import rates as freshness
from crawler.store.runs.rates import Candidate, Rates, Record
from crawler.store.runs.result import Result, in_force
from crawler.store.runs.revisit import heeds_hint

_RECORD = work.c["quiet", "changes", "busy"]


class _Chosen(NamedTuple):
    id: int
    chosen: int


class _Page(NamedTuple):
    id: int
    step: str
    parent: int | None
    seen: float | None
    seen_at: int
    max_age: float | None
    hints: int
    false_hints: int
    quiet: float
    changes: float
    busy: float
    is_replayable: bool


class Spending(NamedTuple):
    """Each field is a column of the run."""

    requested: int
    replayed: int
    oldest: float | None
    current: float | None
    judged: int


@lru_cache(maxsize=10_000)
def _record(quiet: float, changes: float, busy: float) -> Record:
    return Record(quiet, changes, busy).rounded()


def plan(tx: Transaction, job: JobRow, budget: int) -> None:
    """Rank the pages that this visit is to request, once. The others will be replayed."""
    if job.planned == job.visit:
        return
    mine = work.c.job == job.id
    tx.execute(sa.update(work).where(mine, work.c.chosen > 0).values(chosen=0))
    ranked = enumerate(freshness.choose(_candidates(tx, job), budget), 1)
    for chunk in chunks(ranked, 2000):
        tx.update(work, [_Chosen(id_, rank) for rank, id_ in chunk])
    change_job(tx, job, planned=job.visit)


def _candidates(tx: Transaction, job: JobRow) -> Iterator[Candidate]:
    """The pages that the last accepted run reached, and any that have been found since."""
    query = sa.select(*work.c[_Page._fields[:-1]], IS_REPLAYABLE).where(
        work.c.job == job.id,
        work.c.url.is_not(None),
        work.c.walk >= job.accepted_visit,
        work.c.missed + work.c.redirected == 0,
        work.c.seen.is_not(None) | (work.c.state < State.DONE),
    )
    for page in map(_Page._make, tx.stream(query, 2000)):
        if page.is_replayable and page.max_age and tx.now - (page.seen or 0) < page.max_age:
            continue
        is_hinted = heeds_hint(page.hints, page.false_hints)
        yield Candidate(
            page.id,
            page.step,
            _record(page.quiet, page.changes, page.busy),
            age=job.visits + 1 - page.seen_at if page.seen else 0,
            is_forced=(page.parent is None and not job.input) or page.max_age == 0,
            is_needed=not page.is_replayable or bool(page.max_age) or is_hinted,
        )


def spending(tx: Transaction, result: Result) -> Spending | None:
    """None for a run that requested every page."""
    job = result.job
    pages = (in_walk(job.id), work.c.url.is_not(None), work.c.kept + work.c.redirected == 0)
    has_ended = work.c.state >= State.DONE
    query = sa.select(work.c.spared, sa.func.count()).where(*pages, has_ended)
    amounts: dict[int, int] = {row[0]: row[1] for row in tx.execute(query.group_by(work.c.spared))}
    if not amounts.get(1):
        return None
    records = tx.stream(sa.select(work.c.step, *_RECORD).where(work.c.job == job.id), 2000)
    rates = Rates(Counter((step, _record(*record)) for step, *record in records))
    total = judged = 0
    current, oldest = 0.0, tx.now
    for row in _shown_items(tx, result):
        total, judged = total + 1, judged + (not row.spared)
        if row.seen and (
            row.spared or result.fates.of[row.work] or result.is_stale(row.id, row.work)
        ):
            age = job.visits + result.fates.is_new_visit - row.seen_at
            current += rates.is_current(row.step, _record(row.quiet, row.changes, row.busy), age)
            oldest = min(oldest, row.seen)
        else:
            current += 1
    share = current / total if total else None
    return Spending(amounts.get(0, 0), amounts[1], oldest if total else None, share, judged)


def _shown_items(tx: Transaction, result: Result) -> Iterator[Any]:
    """Each with the facts of its page."""
    is_spared = in_walk(result.job.id) & (work.c.spared == 1)
    facts = (*work.c["step", "seen", "seen_at"], *_RECORD, is_spared.label("spared"))
    query = sa.select(items.c.id, items.c.work, *facts).join(work, work.c.id == items.c.work)
    found = tx.stream(query.where(in_force(result.job)), 2000)
    return (row for row in found if result.shows(row.id))
