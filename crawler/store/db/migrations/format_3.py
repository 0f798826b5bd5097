"""From format 2 to format 3, in which what a run keeps is derived, and items have an age.

Format 2 had states for the rows outside the walk, and chose among items with one key at each
reading. Run N becomes visit N, and its walk is N + 1, which leaves N for the rows that it had
fetched before a reparse or an edit made it begin again.

`items.types` and `jobs.peak` begin empty: format 2 knew neither.
"""

import json
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

import sqlalchemy as sa

from crawler.memory.grouping import chunks, grouped
from crawler.records import jsontext
from crawler.records.work import WHEN_IDLE, Gave, lasting_key
from crawler.store.db.migrations import altering, legacy, tables_3
from crawler.store.db.migrations.legacy import items, jobs, work
from crawler.store.db.migrations.tables_3 import discoveries, links, responses, runs, tallies
from crawler.store.db.transaction import Transaction

# The states and modes of format 2. Format 3 numbers the states that it kept in the same way.
_READY, _WAITING, _CLAIMED, _SUSPECT, _REPLAY, _DONE, _FAILED, _SKIPPED = range(8)
_UNREACHED, _KEPT, _GONE = range(8, 11)
_HANDLED = 8
_VALUES = 4  # format 3's bit for an answer in which some item had a value
_NEW, _AGAIN, _REVISIT, _REPLAYING = range(4)


class _Answer(NamedTuple):
    id: int
    gave: int
    gives: int


class _Tally(NamedTuple):
    job: int
    kind: str
    name: str
    amount: int


def alter(tx: Transaction) -> None:
    altering.rename_table(tx, "crawler_history", tables_3.attempts.name)
    altering.rename_table(tx, "crawler_offers", discoveries.name)
    altering.drop_index(tx, tables_3.attempts, "crawler_history_work")
    altering.drop_index(tx, tables_3.work, "crawler_work_claim")
    altering.rename_column(tx, tables_3.work, "landing", "target")
    altering.rename_column(tx, tables_3.work, "landed", "redirected")
    altering.rename_column(tx, runs, "state", "phase")


def tidy(tx: Transaction) -> None:
    for table, names in legacy.COLUMNS.items():
        altering.drop_columns(tx, table.name, names)


def rewrite(tx: Transaction) -> None:
    """Changes rows only: on MySQL, a change to a table would commit half of the work."""
    for job in tx.execute(sa.select(jobs).where(jobs.c.run > 0)).all():
        latest, accepted = _rewrite_runs(tx, job)
        _choose_winners(tx, job.id, accepted)
        _move_links_to_targets(tx, job.id)
        _note_answers(tx, job, accepted)
        _rewrite_work(tx, job, accepted)
        _count(tx, job, accepted)
        overrides = json.loads(job.overrides or "{}")
        overrides.pop("max_drop", None)  # it now holds for one run alone
        has_discoveries = tx.execute(
            sa.delete(discoveries).where(discoveries.c.job == job.id)
        ).rowcount
        values = {"run": latest, "accepted": accepted, "accepted_visit": accepted}
        values["visits"] = accepted
        values |= {"walk": job.run + 1, "visit": job.run, "reparsing": job.replaying}
        # The links that were waiting are found again by a new walk, as after an edit.
        values["code"] = -1 if has_discoveries else job.code
        change = sa.update(jobs).where(jobs.c.id == job.id)
        tx.execute(change.values(**values, overrides=json.dumps(overrides)))


def _rewrite_runs(tx: Transaction, job: Any) -> tuple[int, int]:
    """Returns the numbers of the latest run and of the last accepted one."""
    latest = job.run
    accepted = job.accepted
    for run in tx.execute(sa.select(runs).where(runs.c.job == job.id)).all():
        is_refresh = run.run > 1 or (run.run == job.run and job.refreshing)
        values = {"kind": "refresh" if is_refresh else "crawl", "phase": run.phase}
        values["hidden"] = int(run.run > job.accepted or run.phase == "held")
        if run.phase == "running" and run.run == job.accepted and job.replaying:
            values |= {"phase": "accepted", "ended": tx.now}
        elif run.phase == "running" or (run.run == job.run > job.accepted and job.replaying):
            values["phase"] = "walking"
            accepted = min(accepted, run.run - 1)
        if run.drops:
            values["drops"] = json.dumps([*map(_with_reason, json.loads(run.drops))])
        tx.execute(
            sa.update(runs).where(runs.c.job == job.id, runs.c.run == run.run).values(values)
        )
    if job.replaying and job.accepted == job.run:  # a reparse is now a run of its own
        latest += 1
        new = {"kind": "reparse", "phase": "walking", "hidden": 1, "started": tx.now}
        tx.execute(sa.insert(runs).values(job=job.id, run=latest, **new))
    return latest, accepted


def _with_reason(drop: dict[str, Any]) -> dict[str, Any]:
    what = "items" if drop["field"] is None else f"items with '{drop['field']}'"
    return drop | {"reason": f"{what} fell from {drop['before']:,} to {drop['after']:,}"}


def _choose_winners(tx: Transaction, job: int, accepted: int) -> None:
    """A row that was hidden in any accepted run leaves a row of history for each span it won."""
    known = (runs.c.job == job, runs.c.phase == "accepted")
    numbers = [*tx.execute(sa.select(runs.c.run).where(*known).order_by(runs.c.run)).scalars()]
    other = tables_3.items.alias()
    shared = sa.select(other.c.key).where(other.c.job == job, other.c.key.is_not(None))
    shared = shared.group_by(other.c.key).having(sa.func.count() > 1)
    query = sa.select(*items.c["id", "key", "place", "added", "removed"])
    query = query.where(items.c.job == job, items.c.added <= accepted, items.c.key.in_(shared))
    for rivals in grouped(map(tuple, tx.stream(query)), lambda row: row[1]):
        taken: set[int] = set()
        for id_, _, _, added, removed in sorted(rivals, key=lambda row: (row[2], row[0])):
            stop = len(numbers) if removed is None else bisect_left(numbers, removed)
            present = range(bisect_left(numbers, added), stop)
            if won := [n for n in present if n not in taken]:
                taken.update(won)
            if len(won) < len(present):
                is_in_force = stop == len(numbers)
                _split(tx, id_, [*_spans(won, numbers)], is_in_force=is_in_force)


def _spans(won: list[int], numbers: list[int]) -> Iterator[tuple[int, int | None]]:
    """The first run of each, and the run after its last."""
    for _, group in groupby(enumerate(won), lambda pair: pair[1] - pair[0]):
        indexes = [index for _, index in group]
        after = indexes[-1] + 1
        yield numbers[indexes[0]], numbers[after] if after < len(numbers) else None


def _split(
    tx: Transaction, id_: int, spans: list[tuple[int, int | None]], *, is_in_force: bool
) -> None:
    this = items.c.id == id_
    copied = ["job", "work", "key", "data"]
    for added, removed in spans:
        if removed is None:
            tx.execute(sa.update(items).where(this).values(added=added))
            return
        past = sa.select(*items.c[*copied], sa.literal(added), sa.literal(removed)).where(this)
        tx.execute(sa.insert(items).from_select([*copied, "added", "removed"], past))
    tx.execute(
        sa.update(items).where(this).values(hidden=1)
        if is_in_force
        else sa.delete(items).where(this)
    )


def _move_links_to_targets(tx: Transaction, job: int) -> None:
    """Format 2 kept the links of a redirected page with the row that was requested."""
    theirs = links.alias()
    targets = sa.select(links.c.job, work.c.target, *links.c["digests", "added", "removed"])
    targets = targets.join(work, work.c.id == links.c.work).where(
        work.c.job == job,
        work.c.target.is_not(None),
        ~sa.exists().where(theirs.c.work == work.c.target),
    )
    tx.execute(
        sa.insert(links).from_select(["job", "work", "digests", "added", "removed"], targets)
    )


def _note_answers(tx: Transaction, job: Any, accepted: int) -> None:
    """What each page's answers held, and which callbacks are listings."""
    # A task that went in a run which was then held still has its result.
    went = sa.select(work.c.id).where(
        work.c.job == job.id, work.c.url.is_(None), work.c.state == _GONE
    )
    for chunk in chunks(tx.execute(went).scalars().all()):
        is_draft = (items.c.work.in_(chunk), items.c.added <= accepted, items.c.removed > accepted)
        tx.execute(sa.update(items).where(*is_draft).values(removed=None))
    is_answered = (work.c.state == _DONE) | (
        work.c.state.in_([_UNREACHED, _KEPT]) & (work.c.was == _DONE)
    )
    is_answered |= (work.c.mode == _REVISIT) & (work.c.state != _GONE)
    mine = sa.update(work).where(work.c.job == job.id)
    tx.execute(mine.where(is_answered).values(gives=0, gave=0 if accepted else None))
    listings = set[str]()
    after = 0
    pages = sa.select(work.c.id, work.c.step, work.c.target).where(work.c.job + 0 == job.id)
    while rows := tx.execute(pages.where(work.c.id > after).order_by(work.c.id).limit(500)).all():
        after = rows[-1].id
        held = _held(tx, {id_ for row in rows for id_ in (row.id, row.target) if id_}, accepted)
        answers = []
        for row in rows:
            if own := held.get(row.target) or held.get(row.id):
                good, latest = (_bits(one) for one in own)
                answers.append(_Answer(row.id, good, latest))
                if good & Gave.LINKS or latest & Gave.LINKS or max(map(len, own)) > 1:
                    listings.add(row.step)
        tx.update(tables_3.work, answers)
    if not accepted:
        tx.execute(mine.values(gave=None))
    tx.insert(tallies, [_Tally(job.id, "listing", step[:190], 1) for step in listings], ignore=True)


def _held(
    tx: Transaction, ids: set[int], accepted: int
) -> dict[int | None, tuple[list[int], list[int]]]:
    """For each row, the bits of each item and part of its links: the last good, and the latest."""
    found: dict[int | None, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for table, columns in ((items, items.c["key", "data"]), (links, ())):
        in_force = table.c.removed.is_(None) | (table.c.removed > accepted)
        query = sa.select(*table.c["work", "added", "removed"], *columns)
        for row in tx.stream(query.where(table.c.work.in_(ids), in_force)):
            bits = Gave.LINKS if table is links else _item_bits(row.key, row.data)
            good, latest = found[row.work]
            if row.added <= accepted:
                good.append(bits)
            if row.removed is None:
                latest.append(bits)
    return found


def _item_bits(key: bytes | None, data: str) -> int:
    if lasting_key(key):
        return Gave.ITEMS | Gave.KEYS | _VALUES
    has_value = any(map(jsontext.has_value, json.loads(data).values()))
    return Gave.ITEMS | _VALUES if has_value else Gave.ITEMS


def _bits(each: list[int]) -> int:
    return sum(
        bit for bit in (Gave.ITEMS, Gave.KEYS, _VALUES, Gave.LINKS) if any(b & bit for b in each)
    )


def _rewrite_work(tx: Transaction, job: Any, accepted: int) -> None:
    def change(*which: Any, **values: Any) -> None:
        tx.execute(sa.update(work).where(work.c.job == job.id, *which).values(values))

    state = work.c.state
    is_page = work.c.url.is_not(None)
    # Ages. A page that was last fetched by an earlier run was seen no later than that run ended.
    is_over = (runs.c.job == job.id, runs.c.run <= accepted, runs.c.run <= work.c.run)
    by_run = sa.select(sa.func.max(runs.c.started)).where(*is_over).scalar_subquery()
    is_confirmed = (
        (state == _DONE) & (work.c.run <= accepted) & (~is_page | (work.c.run == job.run))
    )
    seen = sa.case((is_confirmed | ~is_page, work.c.updated), else_=by_run)
    change(answered=work.c.updated, fetched=work.c.run)
    seen_at = sa.case((work.c.run < accepted, work.c.run), else_=accepted)
    change(work.c.gave.is_not(None), seen=sa.func.coalesce(seen, work.c.created), seen_at=seen_at)
    change(work.c.seen.is_not(None), work.c.run <= accepted, answered=work.c.seen)
    if accepted == job.run:
        is_kept = (state != _DONE) | (is_page & (work.c.run < job.run))
        change(work.c.gave > 0, is_kept, state != _UNREACHED, stale=1)
        change(state == _GONE, checksum=None)
    change(state == _GONE, work.c.gives.is_(None), checksum=None)
    change(state.in_([_SKIPPED, _GONE]), work.c.gave == 0, work.c.gives == 0, seen=None)

    # Walks, and the states that said whether a row was in one.
    was_in_visit = (state == _UNREACHED) & (
        (work.c.run == job.run) | sa.literal(bool(job.replaying))
    )
    change(
        walk=sa.case((state < _UNREACHED, job.run + 1), (was_in_visit, job.run), else_=job.run - 1)
    )
    change(state == _DONE, is_page, work.c.run < job.run, kept=int(not job.replaying))
    change(state >= _UNREACHED, state=sa.func.coalesce(work.c.was, _DONE))
    has_response = sa.exists().where(responses.c.work == work.c.id)
    is_good = (state == _DONE) & work.c.cause.is_(None)
    change(
        is_good | (work.c.mode == _REVISIT), has_response | work.c.target.is_not(None), trusted=1
    )
    change(work.c.mode == _REPLAYING, state != _DONE, state != _SKIPPED, replay=1)
    change(work.c.mode == _REPLAYING, state.in_([_READY, _WAITING]), replay=0)
    change(state == _REPLAY, state=_READY, replay=1)
    change(state == _SUSPECT, state=_WAITING, due=WHEN_IDLE)
    change(state == _DONE, work.c.cause.is_not(None), state=_HANDLED, fetched=0)
    change(work.c.walk <= job.run, due=None)


def _count(tx: Transaction, job: Any, accepted: int) -> None:
    """The tally was of the latest run's items, and is now of those that readers get."""
    if not accepted:
        return
    is_left = items.c.removed.is_(None) | (items.c.removed > accepted)
    shown = (items.c.job == job.id, items.c.added <= accepted, is_left, items.c.hidden == 0)
    total = tx.scalar(sa.select(sa.func.count()).select_from(items).where(*shown))
    tx.insert(tallies, [_Tally(job.id, "total", "items", total or 0)], merge={"amount": "{new}"})
    of_stale = sa.select(sa.func.count(), sa.func.min(work.c.seen))
    of_stale = of_stale.select_from(items.join(work, work.c.id == items.c.work))
    stale, since = tx.execute(of_stale.where(*shown, work.c.stale == 1)).one()
    this = (runs.c.job == job.id, runs.c.run == accepted)
    tx.execute(sa.update(runs).where(*this).values(total=total, stale=stale, stale_since=since))
