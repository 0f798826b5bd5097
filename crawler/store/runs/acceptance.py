"""Writing a run's result down, which happens once: when the run is accepted.

Afterwards each page has one answer, which is both its latest and its accepted one.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa

from crawler.memory.grouping import chunks
from crawler.records.work import NOT_THERE, TEMPORARY_REDIRECTS, State
from crawler.store.db.ids import ById
from crawler.store.db.rows import JobRow, in_walk
from crawler.store.db.schema import accepted, answers, items, links, queues, work
from crawler.store.db.transaction import KEYS, Transaction
from crawler.store.runs import forgetting, past
from crawler.store.runs.answers import roll_back
from crawler.store.runs.fates import Fates, is_linked
from crawler.store.runs.hold import Measure
from crawler.store.runs.keeping import STAYING, Fate, Standing, StoredItem
from crawler.store.runs.rates import FADING

_WITHOUT_ANSWER = (Fate.MOVED, Fate.GONE)
# What an errback's answer leaves as the callback's had it, for the next to be compared with.
_OF_CALLBACK = ("gives", "fingerprint")


class _Since(NamedTuple):
    id: int
    added: int


def write(tx: Transaction, measure: Measure) -> None:
    result = measure.result
    _write_items(tx, measure)
    _write_links(tx, result.job, result.fates)
    _drop_answers(tx, result.job, result.fates)
    _take_answers(tx, result.job)
    _write_fates(tx, result.job, result.fates, has_ended=result.run.ended is not None)
    if result.job.accepted:
        forgetting.forget_responses(tx, result.job)


def _write_items(tx: Transaction, measure: Measure) -> None:
    result = measure.result
    moves = measure.moves
    run = measure.run.run
    has_moved = ById()
    since = ById("L")
    for _, old in moves.items():
        has_moved[old] = True
    ids: dict[str, array[int]] = defaultdict(lambda: array("q"))
    for item in result.stored_items(tx):
        if has_moved[item.id]:
            since[item.id] = item.added
        for edit in _edits(item, measure, has_moved=has_moved[item.id]):
            ids[edit].append(item.id)

    columns = ["job", "work", "key", "data", "types", "kind", "added"]
    copies = sa.select(*items.c[*columns], sa.literal(run)).where(items.c.id.in_(KEYS))
    for chunk in chunks(ids["copy"]):
        tx.execute(sa.insert(items).from_select([*columns, "removed"], copies), {"keys": chunk})
    tx.delete(items.c.id, ids["delete"])
    tx.set(items, ids["end"], removed=run)
    tx.set(items, ids["restore"], removed=None)
    tx.set(items, ids["hide"], hidden=1)
    tx.set(items, ids["show"], hidden=0, added=run)
    tx.set(items, ids["miss"], **_missing(result.fates))
    tx.set(items, ids["doubt"], stale=1)
    tx.set(items, ids["trust"], stale=0)
    # An item that only moved stays one version, so the history does not grow.
    for pairs in chunks(moves.items(), 2000):
        tx.update(items, [_Since(new, since[old]) for new, old in pairs])


def _edits(item: StoredItem, measure: Measure, *, has_moved: bool) -> Iterator[str]:
    result = measure.result
    standing = result.standings[item.id]
    is_shown = result.shows(item.id)
    is_history = result.was_shown(item) and not is_shown and not has_moved
    if standing == Standing.OUT or (standing == Standing.MISSING and not is_shown):
        yield "end" if is_history else "delete"
        return
    if item.removed:
        yield "restore"
    if standing == Standing.MISSING:
        yield "doubt" if result.stale[item.id] else "trust"
        if not item.missing_since:
            yield "miss"
    if is_history:
        yield "copy"  # the row itself stays, hidden, in its page's answer
    if not is_shown and not item.hidden:
        yield "hide"
    elif is_shown and not result.was_shown(item) and item.added != measure.run.run:
        yield "show"


def _missing(fates: Fates) -> dict[str, Any]:
    """An item that its page no longer gives has an age of its own, and misses of its own."""

    def of_its_page(name: str) -> sa.ColumnElement[Any]:
        return sa.select(accepted.c[name]).where(accepted.c.work == items.c.work).scalar_subquery()

    since = sa.func.nullif(of_its_page("missing_since"), 0)
    return {
        "missing_since": sa.func.coalesce(since, fates.evidence.since(None)),
        "seen": of_its_page("seen"),
        "visit": of_its_page("visit"),
    }


def _write_links(tx: Transaction, job: JobRow, fates: Fates) -> None:
    # A page that is not there leads nowhere, even if its errback gives items.
    is_missing = (in_walk(job.id, State.HANDLED), work.c.status.in_(NOT_THERE))
    missing = set(tx.stream(sa.select(work.c.id).where(*is_missing), 2000).scalars())
    staying = fates.of.having(Fate.HANDLED, Fate.BYPASSED, *STAYING)
    for chunk in chunks(id_ for id_ in staying if not fates.replayed[id_] and id_ not in missing):
        roll_back(tx, links, KEYS, job.accepted, keys=chunk)
    tx.delete(links.c.work, fates.of.having(*_WITHOUT_ANSWER))
    if job.accepted:
        tx.execute(sa.delete(links).where(links.c.job == job.id, links.c.removed.is_not(None)))


def _drop_answers(tx: Transaction, job: JobRow, fates: Fates) -> None:
    """Those that do not stand. A task that loses its result must run again if it comes back."""
    losers = fates.of.having(Fate.BYPASSED, *STAYING, *_WITHOUT_ANSWER)
    is_taken = (accepted.c.work == answers.c.work) & (accepted.c.draft == answers.c.draft)
    is_new = sa.exists().select_from(answers.outerjoin(accepted, is_taken))
    is_new = is_new.where(answers.c.work == work.c.id, accepted.c.work.is_(None))
    is_lost_task = (work.c.url.is_(None), work.c.walk != job.walk)
    is_loser, is_gone = (work.c.id.in_(sa.bindparam(name)) for name in ("losers", "gone"))
    forget = sa.update(work).where(is_loser, *is_lost_task, is_new | is_gone).values(checksum=None)
    for chunk in chunks((id_ for id_ in losers if not fates.replayed[id_]), 2000):
        gone = [id_ for id_ in chunk if fates.of[id_] in _WITHOUT_ANSWER]
        tx.execute(forget, {"losers": chunk, "gone": gone})
        tx.delete(answers.c.work, chunk)


def _take_answers(tx: Transaction, job: JobRow) -> None:
    """The answers that are left become the accepted ones."""
    mine = answers.c.job == job.id
    names = [column.name for column in answers.c]
    is_callbacks = answers.c.by_errback == 0
    if job.accepted:
        is_newer = (mine, answers.c.work == accepted.c.work, answers.c.draft != accepted.c.draft)
        # In three statements, since MySQL assigns in no set order and each reads the old values.
        for values in (_learnt(), {"hinted": _is_still_hinted()}):
            tx.execute(sa.update(accepted).where(*is_newer, is_callbacks).values(values))
        copied: dict[str, Any] = {name: answers.c[name] for name in names[2:]}
        for name in _OF_CALLBACK:
            copied[name] = sa.case((is_callbacks, answers.c[name]), else_=accepted.c[name])
        tx.execute(sa.update(accepted).where(*is_newer).values(copied))
    columns = [
        sa.case((is_callbacks, column)) if column.name in _OF_CALLBACK else column
        for column in answers.c
    ]
    is_first = ~sa.exists().where(accepted.c.work == answers.c.work)
    tx.execute(sa.insert(accepted).from_select(names, sa.select(*columns).where(mine, is_first)))


def _learnt() -> dict[str, Any]:
    """What a request adds to its page's `rates.Record`."""
    span = answers.c.visit - accepted.c.visit
    is_comparable = accepted.c.seen.is_not(None) & accepted.c.fingerprint.is_not(None) & (span > 0)
    has_changed = answers.c.fingerprint != accepted.c.fingerprint

    def faded(column: sa.Column[Any], if_changed: Any, if_not: Any) -> sa.ColumnElement[Any]:
        added = sa.case((has_changed, if_changed), else_=if_not)
        return sa.case((is_comparable, column * FADING + added), else_=column)

    false_hints = sa.case((has_changed, 0), else_=accepted.c.false_hints + 1)
    was_hinted = is_comparable & past.has_hint(answers)
    return {
        "quiet": faded(accepted.c.quiet, 0, span),
        "changes": faded(accepted.c.changes, 1, 0),
        "busy": faded(accepted.c.busy, span, 0),
        "false_hints": sa.case((was_hinted, false_hints), else_=accepted.c.false_hints),
    }


def _is_still_hinted() -> sa.ColumnElement[int]:
    """A hint lasts until its page is requested."""
    return sa.case(((answers.c.seen == accepted.c.seen) & past.has_hint(answers), 1), else_=0)


def _write_fates(tx: Transaction, job: JobRow, fates: Fates, *, has_ended: bool) -> None:
    mine = accepted.c.job == job.id
    is_reached = sa.exists().where(work.c.id == accepted.c.work, is_linked(job))
    if job.accepted:
        tx.execute(sa.update(accepted).where(mine, accepted.c.stale == 1).values(stale=0))
        is_found = (mine, accepted.c.missing_since > 0, is_reached)
        tx.execute(sa.update(accepted).where(*is_found).values(missing_since=0))
    tx.set(accepted, fates.stale.having(True), stale=1)
    newly = (
        id_ for id_ in fates.of.having(Fate.BYPASSED, *STAYING) if not fates.missing_since[id_]
    )
    since = sa.case((is_reached, 0), else_=fates.evidence.since(None))
    tx.set(accepted, newly, missing_since=since)
    gave = sa.case((accepted.c.gives.is_not(None), 0))
    gone = {"seen": None, "response": None, "target": None, "by_errback": 0, "missing_since": 0}
    tx.set(accepted, fates.of.having(*_WITHOUT_ANSWER), gives=gave, stale=0, **gone)
    _note_first_failures(tx, job, has_ended=has_ended)


def _note_first_failures(tx: Transaction, job: JobRow, *, has_ended: bool) -> None:
    """That includes a page that was diverted, or that waited in vain for a host which is down."""
    has_failed = in_walk(job.id, State.FAILED, State.HANDLED)
    has_failed |= in_walk(job.id, State.SKIPPED) & work.c.status.in_(TEMPORARY_REDIRECTS)
    if has_ended:
        is_down = (queues.c.job == job.id, queues.c.down_since.is_not(None))
        down = sa.select(queues.c.id).where(*is_down)
        has_failed |= in_walk(job.id, State.READY, State.WAITING) & work.c.queue.in_(down)
    failed = sa.select(work.c.id).where(has_failed)
    is_first = (accepted.c.work.in_(failed), accepted.c.first_failed.is_(None))
    tx.execute(sa.update(accepted).where(*is_first).values(first_failed=job.visit))
    unknown = failed.where(~sa.exists().where(accepted.c.work == work.c.id))
    rows = unknown.add_columns(work.c.job, sa.literal(job.visit))
    tx.execute(sa.insert(accepted).from_select(["work", "job", "first_failed"], rows))
    missing = failed.where(work.c.status.in_(NOT_THERE))
    is_first = (accepted.c.work.in_(missing), accepted.c.missing_in.is_(None))
    tx.execute(sa.update(accepted).where(*is_first).values(missing_in=job.draft))
