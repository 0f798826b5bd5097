"""Settling finished attempts: the row's new state, its items, its response and its history."""

from dataclasses import replace
from typing import NamedTuple

from crawler.records.page import PackedPage, Page, pack
from crawler.records.work import DOWNLOAD, Item, Mode, Outcome, State, Trouble, stage_queue
from crawler.store.db.rows import WorkRow
from crawler.store.db.schema import history, work
from crawler.store.db.transaction import Transaction
from crawler.store.frontier import responses
from crawler.store.frontier.counts import Counts
from crawler.store.frontier.redirects import Landing
from crawler.store.runs import answers
from crawler.store.runs.revisit import Walk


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
    run: int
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


def settle(counts: Counts, walk: Walk, outcomes: list[Outcome]) -> None:
    """Move each row out of its claim."""
    tx = counts.tx
    ids = [outcome.claim.id for outcome in outcomes if walk.depth_matters]
    depths = {row.id: row.depth for row in tx.lookup(WorkRow, work.c.id, ids)}
    settled, postponed, handovers, attempts = [], [], [], []
    for outcome in outcomes:
        claim, state, mode = outcome.claim, outcome.state, outcome.mode
        queue = counts.queues[claim.queue]
        counts.count(queue, State.CLAIMED, -1)
        if outcome.handover:
            queue = counts.queues[stage_queue(outcome.handover[0])]
            handovers.append(_Handover(claim.id, queue.id, *outcome.handover))
        nearer = depths.get(claim.id, claim.depth) < claim.depth
        if nearer and state == State.DONE and claim.step != DOWNLOAD:
            state, mode = State.REPLAY, Mode.REPLAY  # a shorter road to it was found meanwhile
        counts.count(queue, state, +1, outcome.cause)
        if outcome.tallies:
            counts.tallies.add(outcome.tallies)
        if not outcome.ended:
            postponed.append(
                _Postponed(claim.id, int(state), int(mode), outcome.cause, outcome.due)
            )
            counts.tallies["postponed", outcome.cause or ""] += 1
            continue
        count = 0 if outcome.handover else outcome.attempts
        ending = outcome.status, outcome.cause, outcome.error, outcome.due, tx.now
        run = walk.run if outcome.fetched else claim.run
        settled.append(_Settled(claim.id, int(state), int(mode), count, *ending, run))
        if claim.url is None or outcome.error:
            attempt = outcome.attempts, outcome.started, outcome.ended, outcome.status
            spec = claim.spec if claim.url is None else None
            attempts.append(_Attempt(claim.id, claim.step, *attempt, outcome.error, spec))
    tx.update(work, settled)
    tx.update(work, postponed)
    tx.update(work, handovers)
    tx.insert(history, attempts)


def trouble(tx: Transaction, work_id: int) -> Trouble | None:
    found = tx.lookup(Trouble, work.c.id, [work_id])
    return next((row for row in found if row.error), None)


def keep(
    counts: Counts,
    walk: Walk,
    outcomes: list[Outcome],
    packed: dict[int, PackedPage],
    landings: dict[int, Landing],
) -> None:
    """Store items, links and responses, in place of those that the same rows gave before."""
    items: dict[int, tuple[int, list[Item]]] = {}
    links: dict[int, bytes] = {}
    pages: dict[int, PackedPage] = {}
    replaced, replaced_pages = set[int](), set[int]()
    for outcome in outcomes:
        claim, landing = outcome.claim, landings.get(outcome.claim.id)
        owner, keeper, is_redone = claim.id, claim.id, claim.mode != Mode.NEW
        if outcome.items is not None:
            links[owner] = outcome.links + landing.digest if landing else outcome.links
            if is_redone:
                replaced.add(owner)
                if outcome.is_in_doubt:
                    links[owner] = answers.with_past_links(counts.tx, owner, outcome.links)
        is_outdated = outcome.items is not None and not outcome.from_store
        if is_redone and (outcome.page or landing or is_outdated):
            replaced_pages.add(keeper)
        if landing:
            owner, keeper = landing.id * landing.takes_items, landing.id * landing.takes_page
            replaced.add(owner)
            replaced_pages.add(keeper * bool(outcome.page or is_outdated))
        if owner and outcome.items is not None:
            items[owner] = claim.depth, outcome.items
        if keeper and outcome.page:
            pages[keeper] = packed[claim.id]
        if keeper != claim.id and outcome.page and outcome.page.history:
            # Many URLs may redirect to one page, so each keeps its own way there.
            pages.setdefault(claim.id, *pack([Page.trail(outcome.page.history)]))
            if keeper:
                head = replace(outcome.page, history=()).head()
                pages[keeper] = pages[keeper]._replace(head=head)
    responses.replace(counts.tx, pages, replaced_pages)
    answers.replace_links(counts, walk.run, links, replaced)
    answers.replace_items(counts, walk.run, items, replaced)
