"""Measuring a run against the last accepted one, to tell whether it must be held."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa

from crawler.records import jsontext
from crawler.records.work import Gave, State
from crawler.store.db.ids import ById
from crawler.store.db.rows import RunRow, in_walk
from crawler.store.db.schema import items, work
from crawler.store.db.transaction import Transaction
from crawler.store.runs import budget, changes
from crawler.store.runs.phases import rules_of
from crawler.store.runs.result import Result, compared, in_force
from crawler.text.secrets import redact

FEWEST = 5  # smaller losses are ignored
MOST_EMPTIED = 0.2  # of the pages that had items

_EXAMPLES = 3
_SHOWN = 20

Pages = sa.ColumnElement[bool]
Census = Counter[tuple[str, str | None]]  # items by callback and filled field; None counts them all


class Drop(NamedTuple):
    """One reason for a hold."""

    reason: str
    field: str | None = None
    before: int | None = None
    after: int | None = None
    examples: Collection[str] = ()


class Measure(NamedTuple):
    result: Result
    run: RunRow  # with its counts
    drops: list[Drop]
    moves: ById  # for the new row of an item that only moved, its old row


def has_fallen(before: int, after: int, share: float) -> bool:
    return before - after >= FEWEST and before - after > share * before


def losses(before: Census, after: Census, max_drop: float) -> Iterator[Drop]:
    all_before, all_after = _of_all_callbacks(before), _of_all_callbacks(after)
    if has_fallen(all_before[None], all_after[None], max_drop):
        yield _fall("items", None, all_before[None], all_after[None])
    reported = set()
    for (step, field), had in before.most_common():
        if field is None or field in reported or 2 * had <= before[step, None]:
            continue
        # What has only moved to another callback is not lost.
        left = max(after[step, field], had - all_before[field] + all_after[field])
        if has_fallen(had, left, max_drop):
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
    job, run = result.job, result.run
    rules, total = rules_of(job, run), result.total()
    kinds, moves = Counter[str](), ById("q")
    examples: dict[str | None, set[int]] = defaultdict(set)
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
    spending = budget.spending(tx, result) if job.accepted else None
    drops: list[Drop] = []
    if run.hidden and rules.max_drop < 1:
        lost = examples if kinds["changed"] + kinds["gone"] >= FEWEST else None
        drops = _drops(tx, result, sa.true(), lost)
        if spending and not drops:  # the replayed pages would hide any loss among the others
            requested = in_walk(job.id) & (work.c.spared + work.c.kept == 0)
            drops = [
                drop._replace(reason=f"of the requested pages, {drop.reason}")
                for drop in _drops(tx, result, requested, lost)
            ]
    stale, since = result.staleness(tx)
    counted = run._replace(
        total=total,
        new=kinds["new"] if job.accepted else total,
        changed=kinds["changed"],
        gone=kinds["gone"],
        stale=stale,
        stale_since=since,
        max_stale=rules.max_stale,
        **(spending._asdict() if spending else dict.fromkeys(budget.Spending._fields)),
    )
    return Measure(result, counted, drops[:_SHOWN], moves)


def _drops(
    tx: Transaction, result: Result, pages: Pages, examples: dict[str | None, set[int]] | None
) -> list[Drop]:
    """Without `examples`, too few items have changed for counting the rest to matter."""
    rules, drops = rules_of(result.job, result.run), []
    if examples is not None:
        for drop in losses(*_censuses(tx, result, pages, rules.ignore_fields), rules.max_drop):
            drops.append(drop._replace(examples=_names(tx, examples[drop.field])))
    return [*drops, *_emptied(tx, result.job.id, pages)]


def _filled(item: dict[str, Any], ignored: Collection[str]) -> set[str | None]:
    fields = compared(item, ignored)
    return {None, *(name for name, value in fields.items() if jsontext.has_value(value))}


def _censuses(
    tx: Transaction, result: Result, pages: Pages, ignored: Collection[str]
) -> tuple[Census, Census]:
    before, after = Census(), Census()
    query = sa.select(*items.c["id", "data", "added", "hidden"], work.c.step)
    query = query.join(work, work.c.id == items.c.work).where(in_force(result.job), pages)
    for row in tx.stream(query):
        filled = [(row.step, field) for field in _filled(json.loads(row.data), ignored)]
        before.update(filled if result.was_shown(row) else ())
        after.update(filled if result.shows(row.id) else ())
    return before, after


def _emptied(tx: Transaction, job: int, pages: Pages) -> Iterator[Drop]:
    """Pages that had items and answer with none. A redirect counts once, at its source."""

    def has_items(gave: sa.ColumnElement[int]) -> sa.ColumnElement[bool]:
        return gave.bitwise_and(Gave.ITEMS) != 0

    had_items = (pages, work.c.url.is_not(None), work.c.redirected == 0, has_items(work.c.gave))
    has_none = (in_walk(job, State.DONE), work.c.kept == 0, ~has_items(work.c.gives), *had_items)
    if (emptied := tx.scalar(sa.select(sa.func.count()).where(*has_none)) or 0) < FEWEST:
        return
    before = tx.scalar(sa.select(sa.func.count()).where(work.c.job == job, *had_items)) or 0
    if has_fallen(before, before - emptied, MOST_EMPTIED):
        ids = tx.execute(sa.select(work.c.id).where(*has_none).limit(_EXAMPLES)).scalars().all()
        drop = _fall("pages with items", None, before, before - emptied)
        yield drop._replace(examples=_names(tx, ids))


def _names(tx: Transaction, ids: Collection[int]) -> list[str]:
    query = sa.select(sa.func.coalesce(work.c.url, work.c.key)).where(work.c.id.in_(ids))
    return [*map(redact, tx.execute(query.order_by(work.c.id)).scalars())]
