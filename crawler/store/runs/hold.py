"""Measuring a run against the last accepted one, to tell whether it must be held."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa

from crawler.records import jsontext
from crawler.records.state import FEWEST, MOST_OF_SAMPLE, Drop
from crawler.records.work import Gave, Mode, Road, State
from crawler.store.db.ids import ById
from crawler.store.db.rows import RunRow, by_road, in_walk
from crawler.store.db.schema import accepted, answers, items, work
from crawler.store.db.transaction import Transaction
from crawler.store.runs import changes, phases, remarks, spending, waves
from crawler.store.runs.keeping import Standing
from crawler.store.runs.past import WITH_PAST
from crawler.store.runs.phases import rules_of
from crawler.store.runs.result import Result, in_force
from crawler.text.secrets import redact

MOST_ITEMS = 0.2  # that may be lost, unless `max_drop` says otherwise
MOST_VALUES = 0.5  # of one field, likewise
MOST_EMPTIED = 0.2  # of the pages that had items

_MIXED = (
    "the budget left new pages unread, to which items may have moved: set item_key, or raise it"
)
_EXAMPLES = 3
_SHOWN = 20

Pages = sa.ColumnElement[bool]
Examples = dict[str | None, set[int]]  # for each field, some pages that lost it
Census = Counter[tuple[str, str | None]]  # items by callback and filled field; None counts them all


class Measure(NamedTuple):
    result: Result
    run: RunRow  # with its counts
    drops: list[Drop]
    moves: ById  # for the new row of an item that only moved, its old row


class Limits(NamedTuple):
    items: float = MOST_ITEMS
    values: float = MOST_VALUES
    fewest: int = FEWEST
    doubled: int = 0  # items of the last run whose loss was to be expected

    def has_fallen(self, before: int, after: int, share: float) -> bool:
        return before - after >= self.fewest and before - after > share * before


def losses(before: Census, after: Census, limits: Limits) -> Iterator[Drop]:
    all_before = _of_all_callbacks(before)
    all_after = _of_all_callbacks(after)
    if limits.has_fallen(all_before[None] - limits.doubled, all_after[None], limits.items):
        yield _fall("items", None, all_before[None], all_after[None])
    reported = set()
    for (step, field), had in before.most_common():
        if field is None or field in reported or 2 * had <= before[step, None]:
            continue
        # What has only moved to another callback is not lost.
        left = max(after[step, field], had - all_before[field] + all_after[field])
        if limits.has_fallen(had, left, limits.values):
            reported.add(field)
            yield _fall(f"items with '{field}'", field, had, left)


def _of_all_callbacks(census: Census) -> Counter[str | None]:
    total = Counter[str | None]()
    for (_, field), amount in census.items():
        total[field] += amount
    return total


def _fall(what: str, field: str | None, before: int, after: int) -> Drop:
    return Drop(f"{what} fell from {before:,} to {after:,}", field, before, after)


def measure(tx: Transaction, result: Result) -> Measure:
    job = result.job
    run = result.run
    rules = rules_of(job, run)
    total = result.total()
    kinds = Counter[str]()
    moves = ById("q")
    examples: Examples = defaultdict(set)
    found = changes.between(tx, job, job.accepted, run.run, result) if job.accepted else ()
    for kind, old, new in found:
        kinds[kind] += 1
        if kind == changes.SAME and old and new:
            moves[new.id] = old.id
        elif old:
            has = _filled(new.fields, rules.ignore_fields) if new else set()
            for field in _filled(old.fields, rules.ignore_fields) - has:
                if len(examples[field]) < _EXAMPLES:
                    examples[field].add((new or old).work)
    spent = spending.spending(tx, result) if job.accepted else None
    drops: list[Drop] = []
    if run.hidden and rules.max_drop != 1:
        touched = kinds["changed"] + kinds["gone"]
        drops = _judge(tx, result, examples, touched, has_sample=spent is not None)
    if run.hidden and job.visit > 1 and waves.has_mixed(tx, job):
        drops.append(Drop(_MIXED))
    stale, since = result.staleness(tx)
    counted = run._replace(
        total=total,
        new=kinds["new"] if job.accepted else total,
        changed=kinds["changed"],
        gone=kinds["gone"],
        missing=result.missing(tx),
        remarks=remarks.of(tx, result).pack(),
        stale=stale,
        stale_since=since,
        max_stale=rules.max_stale,
        passing=json.dumps(result.fates.evidence.of),
        **(spent._asdict() if spent else dict.fromkeys(spending.Spending._fields)),
    )
    return Measure(result, counted, drops[:_SHOWN], moves)


def _judge(
    tx: Transaction, result: Result, examples: Examples, touched: int, *, has_sample: bool
) -> list[Drop]:
    """`touched` items have changed or gone. With few of those, counting the rest cannot matter."""

    def drops(pages: Pages, limits: Limits) -> list[Drop]:
        found = []
        if touched >= limits.fewest:
            before, after = _censuses(tx, result, pages, rules.ignore_fields)
            for drop in losses(before, after, limits):
                found.append(drop._replace(examples=_names(tx, examples[drop.field])))
        return [*found, *_emptied(tx, result.job.id, pages, limits)]

    rules = rules_of(result.job, result.run)
    limits = Limits() if rules.max_drop is None else Limits(rules.max_drop, rules.max_drop)
    whole = drops(sa.true(), limits._replace(doubled=_doubled(tx, result) if touched else 0))
    if rules.keeps_unlinked and not whole:
        whole = _among_found(tx, result, limits)
    if whole or not (has_sample or rules.budget):
        return whole
    # The pages that were not requested would hide any loss among the others.
    requested = spending.is_requested(result.job)
    has_enough = _count_with_items(tx, result.job.id, requested) >= FEWEST
    of_sample = Limits(
        max(limits.items, MOST_OF_SAMPLE), limits.values, FEWEST if has_enough else 1
    )
    if has_sample and (found := drops(requested, of_sample)):
        return [drop._replace(reason=f"of the requested pages, {drop.reason}") for drop in found]
    # A budget may have bought only a few items so far, and a night may request none of them.
    is_small = not has_enough and result.total() < FEWEST
    return drops(sa.true(), of_sample) if is_small else []


def _among_found(tx: Transaction, result: Result, limits: Limits) -> list[Drop]:
    """An archive would hide any loss among the items that were found. Their number may vary."""
    ignored = rules_of(result.job).ignore_fields
    before, after = _censuses(tx, result, sa.true(), ignored, found_only=True)
    expected = Census(
        {
            (step, field): amount * after[step, None] // before[step, None]
            for (step, field), amount in before.items()
        }
    )
    return [
        Drop(f"only {drop.after:,} of the items found have '{drop.field}'", *drop[1:])
        for drop in losses(+expected, after, limits)
    ]


def _doubled(tx: Transaction, result: Result) -> int:
    """A long pass adds items at their new addresses before it removes those at the old."""
    job = result.job
    last = phases.numbered(tx, job.id, job.accepted)
    this_pass = result.fates.evidence.of
    growth = ((last and last.total) or 0) - this_pass.items
    if growth <= 0 or this_pass.began == this_pass.visit:
        return 0
    was_shown = (in_force(job), items.c.added <= job.accepted, items.c.hidden == 0)
    was_missing = items.c.missing_since + accepted.c.missing_since > 0
    query = sa.select(sa.func.count()).join_from(items, accepted, accepted.c.work == items.c.work)
    return min(growth, tx.scalar(query.where(*was_shown, was_missing)) or 0)


def _filled(item: dict[str, Any], ignored: Collection[str]) -> set[str | None]:
    fields = jsontext.compared(item, ignored)
    return {None, *(name for name, value in fields.items() if jsontext.has_value(value))}


def _censuses(
    tx: Transaction,
    result: Result,
    pages: Pages,
    ignored: Collection[str],
    *,
    found_only: bool = False,
) -> tuple[Census, Census]:
    before = Census()
    after = Census()
    query = sa.select(*items.c["id", "data", "added", "hidden"], work.c.step)
    query = query.join(work, work.c.id == items.c.work).where(in_force(result.job), pages)
    for row in tx.stream(query):
        filled = [(row.step, field) for field in _filled(json.loads(row.data), ignored)]
        before.update(filled if result.was_shown(row) else ())
        if not found_only or result.standings[row.id] == Standing.GIVEN:
            after.update(filled if result.shows(row.id) else ())
    return before, after


def _has_items(answer: sa.Table) -> sa.ColumnElement[bool]:
    return answer.c.gives.bitwise_and(Gave.ITEMS) != 0


# A redirect counts once, at its source.
_HAD_ITEMS = (work.c.url.is_not(None), ~by_road(Road.REDIRECTED), _has_items(accepted))


def _count_with_items(tx: Transaction, job: int, pages: Pages) -> int:
    query = sa.select(sa.func.count()).select_from(WITH_PAST)
    return tx.scalar(query.where(work.c.job == job, pages, *_HAD_ITEMS)) or 0


def _emptied(tx: Transaction, job: int, pages: Pages, limits: Limits) -> Iterator[Drop]:
    """Pages that had items and answer with none."""
    has_answered = (in_walk(job, State.DONE), work.c.mode < Mode.UNLINKED, ~_has_items(answers))
    tables = WITH_PAST.join(answers, answers.c.work == work.c.id)
    query = sa.select(work.c.id).select_from(tables).where(pages, *has_answered, *_HAD_ITEMS)
    emptied = tx.scalar(query.with_only_columns(sa.func.count())) or 0
    if emptied < limits.fewest:
        return
    before = _count_with_items(tx, job, pages)
    if limits.has_fallen(before, before - emptied, MOST_EMPTIED):
        ids = tx.execute(query.limit(_EXAMPLES)).scalars().all()
        drop = _fall("pages with items", None, before, before - emptied)
        yield drop._replace(examples=_names(tx, ids))


def _names(tx: Transaction, ids: Collection[int]) -> list[str]:
    query = sa.select(sa.func.coalesce(work.c.url, work.c.key)).where(work.c.id.in_(ids))
    return [*map(redact, tx.execute(query.order_by(work.c.id)).scalars())]
