"""Writing a run's result down, which happens once: when the run is accepted.

Afterwards each page has one answer, which is both its latest and its last good one.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa

from crawler.memory.grouping import chunks
from crawler.records.work import PENDING, State
from crawler.store.db.ids import ById
from crawler.store.db.rows import JobRow, in_walk
from crawler.store.db.schema import items, links, work
from crawler.store.db.transaction import Transaction
from crawler.store.runs.fates import Fates
from crawler.store.runs.hold import Measure
from crawler.store.runs.keeping import Fate, Standing, StoredItem
from crawler.store.runs.rates import FADING
from crawler.store.runs.result import of_its_page

_LINKS_STAY = (Fate.HANDLED, Fate.KEPT, Fate.ARCHIVED, Fate.BYPASSED)


class _Since(NamedTuple):
    id: int
    added: int


def write(tx: Transaction, measure: Measure) -> None:
    result = measure.result
    _write_items(tx, measure)
    _write_links(tx, result.job, result.fates)
    _write_pages(tx, result.job, result.fates, is_hidden=bool(result.run.hidden))


def _write_items(tx: Transaction, measure: Measure) -> None:
    result, moves, run = measure.result, measure.moves, measure.run.run
    has_moved, since = ById(), ById("L")
    for _, old in moves.items():
        has_moved[old] = True
    ids: dict[str, array[int]] = defaultdict(lambda: array("q"))
    for item in result.stored_items(tx):
        if has_moved[item.id]:
            since[item.id] = item.added
        for edit in _edits(item, measure, has_moved=has_moved[item.id]):
            ids[edit].append(item.id)

    columns = ["job", "work", "key", "data", "types", "kind", "added"]
    for chunk in chunks(ids["copy"]):
        past = sa.select(*items.c[*columns], sa.literal(run)).where(items.c.id.in_(chunk))
        tx.execute(sa.insert(items).from_select([*columns, "removed"], past))
    tx.delete(items.c.id, ids["delete"])
    tx.set(items, ids["end"], removed=run)
    tx.set(items, ids["restore"], removed=None)
    tx.set(items, ids["hide"], hidden=1)
    tx.set(items, ids["show"], hidden=0, added=run)
    before = sa.case((items.c.missed > 0, items.c.missed), else_=of_its_page(work.c.missed))
    seen = sa.func.coalesce(items.c.seen, of_its_page(work.c.seen))
    tx.set(items, ids["miss"], missed=_missed(before, result.fates), seen=seen)
    # An item that only moved stays one version, so the history does not grow.
    for pairs in chunks(moves.items(), 2000):
        tx.update(items, [_Since(new, since[old]) for new, old in pairs])


def _edits(item: StoredItem, measure: Measure, *, has_moved: bool) -> Iterator[str]:
    result = measure.result
    standing, is_shown = result.standings[item.id], result.shows(item.id)
    is_history = result.was_shown(item) and not is_shown and not has_moved
    if standing == Standing.OUT or (standing == Standing.MISSING and not is_shown):
        yield "end" if is_history else "delete"
        return
    if item.removed:
        yield "restore"
    if standing == Standing.MISSING:
        yield "miss"
    if is_history:
        yield "copy"  # the row itself stays, hidden, in its page's answer
    if not is_shown and not item.hidden:
        yield "hide"
    elif is_shown and not result.was_shown(item) and item.added != measure.run.run:
        yield "show"


def _write_links(tx: Transaction, job: JobRow, fates: Fates) -> None:
    for chunk in chunks(id_ for id_ in fates.of.having(*_LINKS_STAY) if not fates.replayed[id_]):
        theirs = links.c.work.in_(chunk)
        tx.execute(sa.delete(links).where(theirs, links.c.added > job.accepted))
        tx.execute(sa.update(links).where(theirs, links.c.removed > 0).values(removed=None))
    tx.delete(links.c.work, fates.of.having(Fate.MOVED, Fate.GONE))
    if job.accepted:
        tx.execute(sa.delete(links).where(links.c.job == job.id, links.c.removed.is_not(None)))


def _write_pages(tx: Transaction, job: JobRow, fates: Fates, *, is_hidden: bool) -> None:
    def change(*which: sa.ColumnElement[bool], **values: object) -> None:
        tx.execute(sa.update(work).where(work.c.kept == 0, *which).values(values))

    visits = job.visits + fates.is_new_visit
    seen = {"seen": work.c.answered, "seen_at": visits}
    answered = in_walk(job.id, State.DONE), work.c.kept == 0
    has_new_response = work.c.seen.is_distinct_from(work.c.answered)
    good = {"gave": work.c.gives, "good_fingerprint": work.c.fingerprint}
    # MySQL assigns from left to right, and the record is made of the old values.
    values = {**_record(visits), "hints": 0, **good, **seen}
    tx.execute(sa.update(work).where(*answered, has_new_response).ordered_values(*values.items()))
    if job.accepted:
        change(
            *answered,
            sa.or_(*(work.c[name].is_distinct_from(new) for name, new in good.items())),
            **good,
        )
    is_altered = in_walk(job.id, State.DONE), work.c.altered == 1
    tx.execute(sa.update(work).where(*is_altered).values(altered=0))
    change(in_walk(job.id), work.c.stale + work.c.missed > 0, stale=0, missed=0)
    has_failed = in_walk(job.id, State.FAILED, State.HANDLED)
    change(has_failed, work.c.first_failed.is_(None), first_failed=job.visit)
    change(in_walk(job.id, State.HANDLED), work.c.gives > 0, **seen)
    if not is_hidden:  # readers have had whatever a page gave, even if it was then sent round again
        change(in_walk(job.id, *PENDING, State.FAILED), work.c.gives > 0, **seen)

    is_unreached = (work.c.walk != job.walk) | (work.c.kept == 1)
    # Its latest answer is dropped, so its response vouches for nothing, and a task must run again.
    is_dropped = is_unreached & work.c.answered.is_distinct_from(work.c.seen)
    kept = {
        "missed": sa.case((is_unreached, _missed(work.c.missed, fates)), else_=0),
        "trusted": sa.case((is_dropped, 0), else_=work.c.trusted),
        "checksum": sa.case((is_dropped, None), else_=work.c.checksum),
    }
    tx.set(work, fates.of.having(Fate.KEPT), stale=1, **kept)
    tx.set(work, fates.of.having(Fate.ARCHIVED, Fate.BYPASSED), stale=0, **kept)
    gave = sa.case((work.c.gave.is_not(None), 0))
    checksum = sa.case((is_unreached, None), else_=work.c.checksum)
    gone = {
        "seen": None,
        "gives": None,
        "gave": gave,
        "checksum": checksum,
        "stale": 0,
        "missed": 0,
    }
    tx.set(work, fates.of.having(Fate.MOVED, Fate.GONE), **gone)


def _record(visits: int) -> dict[str, Any]:
    """What a request adds to its page's `freshness.Record`."""
    span = visits - work.c.seen_at
    is_comparable = work.c.seen.is_not(None) & work.c.good_fingerprint.is_not(None) & (span > 0)
    has_changed = work.c.fingerprint != work.c.good_fingerprint

    def faded(column: sa.Column[Any], if_changed: Any, if_not: Any) -> sa.ColumnElement[Any]:
        added = sa.case((has_changed, if_changed), else_=if_not)
        return sa.case((is_comparable, column * FADING + added), else_=column)

    false_hints = sa.case((has_changed, 0), else_=work.c.false_hints + 1)
    return {
        "quiet": faded(work.c.quiet, 0, span),
        "changes": faded(work.c.changes, 1, 0),
        "busy": faded(work.c.busy, span, 0),
        "false_hints": sa.case((work.c.hints > 0, false_hints), else_=work.c.false_hints),
    }


def _missed(column: sa.ColumnElement[int], fates: Fates) -> sa.ColumnElement[int]:
    """`keeping.misses`, in SQL."""
    return column + 1 if fates.is_new_visit else sa.case((column == 0, 1), else_=column)
