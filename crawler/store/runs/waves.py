"""Carrying out the planner's choice, a wave at a time.

A page that is chosen gets this draft's number as its `tried`. That is its ticket and its charge, so
a kill loses no count. Every other page is spared as the walk reaches it, and may yet be chosen by
a later wave. Pages that lead nowhere wait for their host's listings, which may find new ones.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from heapq import nsmallest
from typing import Any, NamedTuple

import sqlalchemy as sa

from crawler.errors import UsageError
from crawler.memory.grouping import chunks
from crawler.records.work import NOT_THERE, Mode, Road, State
from crawler.store.db.rows import JobRow, by_road, change_job, in_walk
from crawler.store.db.schema import accepted, items, queues, work
from crawler.store.db.transaction import Transaction
from crawler.store.frontier.counts import Counts
from crawler.store.runs import past, planner, revisit
from crawler.store.runs.fates import IS_LEFT_OUT, is_linked
from crawler.store.runs.past import WITH_PAST
from crawler.store.runs.planner import Kind, Page, Status
from crawler.store.runs.rates import Record

IS_UNSENT = IS_LEFT_OUT | ((work.c.state == State.SKIPPED) & work.c.status.is_(None))

Candidates = Mapping[Page, Sequence[int]]  # the ids of the pages that are alike

_AFRESH = {"mode": Mode.FETCH, "attempts": 0, "rechecked": 0}
_BATCH = 2000
_MIXED = (
    "a budget of {budget:,} would read some of the {pages:,} pages that give several items tonight "
    "and the rest on other nights, so an item that moves between them would be doubled or lost. "
    "Set item_key, so that it can be recognised, or raise the budget"
)


class _Facts(NamedTuple):
    """Of a page. Very many pages have the same."""

    step: str
    state: int
    mode: int
    place: int
    tried: int
    status: int | None
    is_in_walk: bool
    is_start: bool
    is_unsent: bool
    is_left_out: bool
    has_response: bool
    has_answer: bool
    heeds_hint: bool
    was_tried_in_vain: bool  # it has been requested since its answer was accepted
    gave: int | None
    visit: int | None
    quiet: float  # these are null if it has never ended
    changes: float
    busy: float
    max_age: float | None
    seen: float | None  # only with a `max_age`
    spec: str | None  # only if it may have `reuse`


class _Chosen(NamedTuple):
    id: int
    queue: int
    state: int
    mode: int
    cause: str | None
    walk: int


def park(counts: Counts, job: JobRow, *, renews: bool) -> None:
    """Pages that are pending with no ticket, as after `retry`, wait for a place.

    In a run that `renews` its answers, one that has an answer is spared meanwhile.
    """
    is_unpaid = (work.c.url.is_not(None), work.c.mode == Mode.FETCH, work.c.tried != job.draft)
    queued = (State.READY, State.WAITING)
    query = sa.select(work.c.id, work.c.spec, accepted.c.seen).select_from(WITH_PAST)
    spared = array("q")
    deferred = array("q")
    for id_, spec, seen in counts.tx.stream(query.where(in_walk(job.id, *queued), *is_unpaid)):
        if not revisit.is_free(spec):
            (spared if seen and renews else deferred).append(id_)
    counts.move_each(spared, queued, State.READY, mode=Mode.SPARE)
    counts.move_each(deferred, queued, State.DEFERRED)


def first(counts: Counts, job: JobRow, budget: int) -> None:
    """Before a visit has reached anything, so that the chosen listings are never spared."""
    pages = _candidates(counts.tx, job, expects_unreached=True, renews=True)
    _refuse_mixing(counts.tx, job, pages, budget)
    _release(counts, job, pages, budget, is_first=True)


def further(counts: Counts, job: JobRow, budget: int, *, is_dry: bool, renews: bool) -> bool:
    """Returns whether it chose any page. Unless it `renews`, only pending pages are chosen."""
    tx = counts.tx
    counts.flush()
    has_ticket = (work.c.job == job.id, work.c.tried == job.draft, work.c.url.is_not(None))
    if is_dry:  # nothing led to these after all
        tx.execute(sa.update(work).where(*has_ticket, work.c.walk < job.first_walk).values(tried=0))
    spent = tx.scalar(sa.select(sa.func.count()).where(*has_ticket, ~(IS_UNSENT & in_walk(job.id))))
    waiting = tx.scalar(sa.select(sa.func.sum(queues.c.deferred)).where(queues.c.job == job.id))
    if (spent or 0) >= budget or not (renews or waiting):
        return False
    pages = _candidates(tx, job, expects_unreached=renews and not is_dry, renews=renews)
    return _release(counts, job, pages, budget, is_first=False)


def _release(
    counts: Counts, job: JobRow, pages: Candidates, budget: int, *, is_first: bool
) -> bool:
    tx = counts.tx
    sizes = {page: len(ids) for page, ids in pages.items()}
    plan = planner.plan(sizes, budget, visit=job.visit, is_first=is_first)
    change_job(tx, job, room=plan.room)
    listings = array("q")
    others = array("q")
    for page, amount in plan.amounts.items():
        (listings if page.is_listing else others).extend(nsmallest(amount, pages[page]))
    busy = sa.select(queues.c.id).where(
        queues.c.job == job.id, queues.c.unfinished > queues.c.deferred
    )
    leading = set(tx.execute(busy).scalars())
    released = 0
    for chunk in _rows(tx, listings):
        leading.update(row.queue for row in chunk)
        released += _give_tickets(counts, job, chunk)
    for chunk in _rows(tx, others):
        ready = [row for row in chunk if row.walk == job.walk and row.queue not in leading]
        released += _give_tickets(counts, job, ready)
    return released > 0


def _rows(tx: Transaction, ids: Sequence[int]) -> Iterator[list[_Chosen]]:
    for chunk in chunks(ids, _BATCH):
        yield [*tx.lookup(_Chosen, work.c.id, chunk)]


def _give_tickets(counts: Counts, job: JobRow, chosen: list[_Chosen]) -> int:
    counts.tx.set(work, (row.id for row in chosen if row.walk != job.walk), tried=job.draft)
    reached = [row for row in chosen if row.walk == job.walk]
    waiting = (State.DEFERRED, State.DONE)
    ticket = {"tried": job.draft, **_AFRESH}
    counts.move_each((row.id for row in reached), waiting, State.READY, **ticket)
    failed = (State.FAILED, State.SKIPPED, State.HANDLED)  # what they got is not worth confirming
    counts.move_each((row.id for row in reached), failed, State.READY, response=None, **ticket)
    return len(chosen)


def _candidates(
    tx: Transaction, job: JobRow, *, expects_unreached: bool, renews: bool
) -> Candidates:
    listings = past.listings(tx, job.id)
    costs = past.costs(tx, job.id)

    @lru_cache(maxsize=50_000)
    def describe(*facts: object) -> Page | None:
        page = _describe(_Facts._make(facts), job, listings, tx.now, renews=renews)
        return page and page._replace(cost=1 if page.kind is Kind.DEAD else costs.get(page.step, 1))

    found: dict[Page | None, array[int]] = defaultdict(lambda: array("q"))
    for id_, *facts in tx.stream(_facts(job, expects_unreached), _BATCH):
        found[describe(*facts)].append(id_)
    return {page: ids for page, ids in found.items() if page}


def _facts(job: JobRow, expects_unreached: bool) -> sa.Select[*tuple[Any, ...]]:
    is_in_walk = is_linked(job)
    has_answer = accepted.c.seen.is_not(None)
    derived = {
        "is_in_walk": is_in_walk,
        "is_start": work.c.parent.is_(None) & ~(is_in_walk & by_road(Road.INHERITED)),
        "is_unsent": IS_UNSENT,
        "is_left_out": IS_LEFT_OUT,
        "has_response": work.c.response.is_not(None),
        "has_answer": has_answer,
        "was_tried_in_vain": work.c.tried > accepted.c.draft,
        "gave": accepted.c.gives,
        "heeds_hint": past.HEEDS_HINT,
        "seen": sa.case((work.c.max_age.is_not(None), accepted.c.seen)),
        "spec": sa.case((work.c.spec.contains('"reuse"'), work.c.spec)),
        **{name: accepted.c[name] for name in ("visit", "quiet", "changes", "busy")},
    }
    columns = [derived[name] if name in derived else work.c[name] for name in _Facts._fields]
    wanted = is_in_walk | (work.c.tried == job.draft)
    if expects_unreached:
        was_linked = (work.c.walk == job.first_walk - 1) | has_answer
        wanted |= was_linked & (sa.func.coalesce(accepted.c.missing_since, 0) == 0)
    is_page = (work.c.job == job.id, work.c.url.is_not(None), ~by_road(Road.REDIRECTED))
    return sa.select(work.c.id, *columns).select_from(WITH_PAST).where(*is_page, wanted)


def _describe(
    facts: _Facts, job: JobRow, listings: frozenset[str], now: float, *, renews: bool
) -> Page | None:
    """None for a page that the budget has nothing to do with."""
    if facts.is_left_out or revisit.is_free(facts.spec):
        return None
    facts = facts._replace(max_age=planner.max_age_of(facts.max_age, facts.gave))
    if facts.was_tried_in_vain and facts.tried != job.draft:
        # Or the pages that a run was held for would be the most urgent of every later one.
        facts = facts._replace(heeds_hint=False, has_response=True, max_age=facts.max_age and None)
    kind = _kind(facts, job, listings)
    status = Status.WAITING
    if facts.tried == job.draft:
        status = Status.FREE if facts.is_unsent and facts.is_in_walk else Status.CHARGED
    elif not _may_be_chosen(facts, now, renews=renews):
        return None
    # A night that was held moves the next one on, though it leaves no answer.
    age = job.draft - facts.tried
    if facts.has_answer:
        age = min(age, job.visit - (facts.visit or 0))
    record = Record(facts.quiet, facts.changes, facts.busy) if facts.has_answer else Record()
    return Page(
        kind=kind,
        step=facts.step,
        age=0 if kind is Kind.NEW else age,
        record=record.rounded(),
        is_listing=facts.step in listings and kind is not Kind.DEAD,
        is_hinted=bool(facts.has_answer and facts.heeds_hint),
        priority=-facts.place if kind is Kind.NEW else 0,
        status=status,
    )


def _may_be_chosen(facts: _Facts, now: float, *, renews: bool) -> bool:
    if facts.is_in_walk and facts.state == State.DEFERRED:
        return True
    has_ended = facts.state >= State.DONE and facts.mode > Mode.REPLAY
    if not renews or (facts.is_in_walk and not has_ended):
        return False
    can_rest = facts.has_answer and facts.has_response and facts.state == State.DONE
    return not (can_rest and planner.is_resting(facts.max_age, facts.seen or 0, now))


def _kind(facts: _Facts, job: JobRow, listings: frozenset[str]) -> Kind:
    # The rows of an input file are a job's pages, and not the way to them.
    if (facts.is_start and not job.input) or facts.max_age == 0:
        return Kind.START
    has_failed = facts.state > State.DONE
    is_missing = facts.state == State.SKIPPED or facts.status in NOT_THERE
    if has_failed and is_missing and not facts.has_answer:
        return Kind.DEAD
    if has_failed:
        return Kind.FAILED
    if not facts.has_answer:
        return Kind.NEW
    if facts.max_age or not facts.has_response:
        return Kind.DUE
    return Kind.LISTING if facts.step in listings else Kind.OTHER


def _keyless_listings(tx: Transaction, job: JobRow) -> set[str]:
    """The callbacks that give several items with no key on one page."""
    keyless = (items.c.job == job.id, items.c.key.is_(None), items.c.removed.is_(None))
    several = sa.select(items.c.work).where(*keyless).group_by(items.c.work)
    steps = sa.select(work.c.step).where(work.c.id.in_(several.having(sa.func.count() > 1)))
    return set(tx.execute(steps.distinct()).scalars())


def has_mixed(tx: Transaction, job: JobRow) -> bool:
    """Whether such pages have grown past the budget in mid-run, too late for a refusal."""
    waiting = sa.select(work.c.step).where(in_walk(job.id, State.DEFERRED)).distinct()
    steps = set(tx.execute(waiting).scalars())
    return bool(steps and steps & _keyless_listings(tx, job))


def _refuse_mixing(tx: Transaction, job: JobRow, pages: Candidates, budget: int) -> None:
    """Nothing tells an item with no key from its own copy on a page of another age."""
    if not (steps := _keyless_listings(tx, job)):
        return
    theirs = [page for page in pages if page.step in steps and page.kind is not Kind.DEAD]
    sizes = {page: len(ids) for page, ids in pages.items()}
    amounts = planner.plan(sizes, budget, visit=job.visit, is_first=True).amounts
    total = sum(sizes[page] for page in theirs)
    if total > 1 and sum(amounts[page] for page in theirs) < total:
        raise UsageError(_MIXED.format(budget=budget, pages=total))
