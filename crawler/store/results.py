"""Settling finished attempts: the row's new state, its items, its response and its history."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

import sqlalchemy as sa

from crawler.records.page import PackedPage
from crawler.records.work import DOWNLOAD, Item, Mode, Outcome, State, Tallies, stage_queue
from crawler.store.ledger import Ledger
from crawler.store.redirects import Targets
from crawler.store.rows import WorkRow
from crawler.store.schema import history, items, jobs, responses, work
from crawler.store.transaction import Transaction

ITEMS = ("total", "items")

_PART = 2**20
_PAGE = (
    sa.select(responses.c.head, responses.c.body)
    .where(responses.c.work == sa.bindparam("work"))
    .order_by(responses.c.part)
)


class _Settled(NamedTuple):
    id: int
    state: int
    mode: int
    attempts: int
    status: int | None
    cause: str | None
    error: str | None
    due: float | None
    updated: float
    worker: None = None
    crashes: int = 0


class _Postponed(NamedTuple):
    id: int
    state: int
    mode: int
    cause: str | None
    due: float | None
    worker: None = None


class _Handover(NamedTuple):
    id: int
    queue: int
    step: str
    spec: str


class _Attempt(NamedTuple):
    work: int
    step: str
    attempt: int
    started: float
    ended: float
    status: int | None
    error: str | None
    spec: str | None


class _Part(NamedTuple):
    work: int
    part: int
    head: str | None
    fetched: float
    body: bytes


class _NewItem(NamedTuple):
    job: int
    work: int
    key: bytes | None
    data: str
    added: int


class _ItemRow(NamedTuple):
    id: int
    work: int
    key: bytes | None
    data: str
    added: int
    removed: int | None


class _Removed(NamedTuple):
    id: int
    removed: int


def settle(ledger: Ledger, outcomes: list[Outcome], depth_matters: bool) -> None:
    """Move each row out of its claim."""
    tx = ledger.tx
    ids = [outcome.claim.id for outcome in outcomes if depth_matters]
    depths = {row.id: row.depth for row in tx.lookup(WorkRow, work.c.id, ids)}
    settled, postponed, handovers, attempts = [], [], [], []
    for outcome in outcomes:
        claim, state, mode = outcome.claim, outcome.state, outcome.mode
        queue = ledger.queues[claim.queue]
        ledger.count(queue, State.CLAIMED, -1)
        if outcome.handover:
            queue = ledger.queues[stage_queue(outcome.handover[0])]
            handovers.append(_Handover(claim.id, queue.id, *outcome.handover))
        nearer = depths.get(claim.id, claim.depth) < claim.depth
        if nearer and state == State.DONE and claim.step != DOWNLOAD:
            state, mode = State.REPLAY, Mode.REPLAY  # a shorter road to it was found meanwhile
        ledger.count(queue, state, +1, outcome.cause)
        if outcome.tallies:
            ledger.tallies.add(outcome.tallies)
        if not outcome.ended:
            postponed.append(
                _Postponed(claim.id, int(state), int(mode), outcome.cause, outcome.due)
            )
            ledger.tallies["postponed", outcome.cause or ""] += 1
            continue
        count = 0 if outcome.handover else outcome.attempts
        ending = outcome.status, outcome.cause, outcome.error, outcome.due, tx.now
        settled.append(_Settled(claim.id, int(state), int(mode), count, *ending))
        if claim.url is None or outcome.error:
            attempt = outcome.attempts, outcome.started, outcome.ended, outcome.status
            spec = claim.spec if claim.url is None else None
            attempts.append(_Attempt(claim.id, claim.step, *attempt, outcome.error, spec))
    tx.update(work, settled)
    tx.update(work, postponed)
    tx.update(work, handovers)
    tx.insert(history, attempts)


def keep(
    ledger: Ledger, outcomes: list[Outcome], packed: dict[int, PackedPage], targets: Targets
) -> None:
    """Store items and responses, in place of those that the same rows gave before."""
    fresh: dict[int, list[Item]] = {}
    pages: dict[int, PackedPage] = {}
    replaced_items, replaced_pages = [*targets.cleared], [*targets.cleared]
    for outcome in outcomes:
        id_, mode = outcome.claim.id, outcome.claim.mode
        if mode != Mode.NEW:
            if outcome.items is not None:
                replaced_items.append(id_)
            if (
                outcome.page
                or outcome.target
                or (outcome.items is not None and mode != Mode.REPLAY)
            ):
                replaced_pages.append(id_)
        if owner := targets.owners.get(id_, id_):
            fresh[owner] = outcome.items or []
            if outcome.page:
                pages[owner] = packed[id_]
    ledger.tx.delete(responses.c.work, replaced_pages)
    parts = [
        _Part(id_, at // _PART, None if at else head, ledger.tx.now, body[at : at + _PART])
        for id_, (head, body) in pages.items()
        for at in range(0, len(body), _PART)
    ]
    ledger.tx.insert(responses, parts)
    if replaced_items or any(fresh.values()):
        _replace_items(ledger, fresh, replaced_items)


def _replace_items(ledger: Ledger, fresh: dict[int, list[Item]], replaced: list[int]) -> None:
    """An item that comes again unchanged keeps its row, so what is left is the change."""
    tx = ledger.tx
    generation = tx.value(f"SELECT generation FROM {jobs.name} WHERE id={ledger.job}")
    old: dict[tuple[int, Item], list[Any]] = defaultdict(list)
    for row in sorted(tx.lookup(_ItemRow, items.c.work, replaced)):
        if row.removed is None:
            old[row.work, Item(row.data, row.key)].append(row)
    added = []
    for id_, found in fresh.items():
        for item in found:
            if old and old.get((id_, item)):
                old[id_, item].pop(0)
            else:
                added.append(_NewItem(ledger.job, id_, item.key, item.data, generation))
    removed = [row for rows in old.values() for row in rows]

    change = Counter(row.key for row in added)
    change.subtract(row.key for row in removed)
    ledger.tallies[ITEMS] += change.pop(None, 0)
    if change:
        # This lock makes workers take turns, so that two cannot both count a key as new.
        ledger.add_tallies(Tallies({ITEMS: 0}))
    before = _distinct(ledger, change)
    tx.delete(items.c.id, [row.id for row in removed if row.added == generation])
    tx.update(items, [_Removed(row.id, generation) for row in removed])
    tx.insert(items, added)
    ledger.tallies[ITEMS] += _distinct(ledger, change) - before


def _distinct(ledger: Ledger, keys: Counter[bytes | None]) -> int:
    found = ledger.tx.lookup(_ItemRow, items.c.key, keys, job=ledger.job)
    return len({row.key for row in found if row.removed is None})


def stored_page(tx: Transaction, work_id: int) -> PackedPage | None:
    parts = tx.execute(_PAGE, {"work": work_id}).all()
    return PackedPage(parts[0].head, b"".join(part.body for part in parts)) if parts else None
