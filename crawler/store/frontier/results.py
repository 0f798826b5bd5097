"""Settling finished attempts: each row's new state, its answer, its response and its attempt."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from crawler.records.page import PackedPage, Page, pack
from crawler.records.work import NOT_THERE, Outcome, State, Tallies, Trouble, stage_queue
from crawler.store.db.schema import attempts, work
from crawler.store.db.transaction import Transaction
from crawler.store.frontier import redirects, responses
from crawler.store.frontier.counts import Counts
from crawler.store.frontier.redirects import Target
from crawler.store.runs.answers import Answer, Answers, ItemKind
from crawler.store.runs.fates import LISTING
from crawler.store.runs.lifecycle import ITEMS
from crawler.store.runs.revisit import Discovery, Walk


class _Held(NamedTuple):
    """A claimed row as it is now. Another page's request or redirect may have taken it since."""

    id: int
    state: int
    worker: int | None
    outdated: int
    parent: int | None
    fetched: int
    trusted: int
    answered: float | None
    gives: int | None
    fingerprint: int | None
    spared: int


class _Settled(NamedTuple):
    id: int
    state: int
    replay: int
    attempts: int
    status: int | None
    cause: str | None
    error: str | None
    due: float | None
    updated: float
    fetched: int
    trusted: int
    answered: float | None
    gives: int | None
    fingerprint: int | None
    spared: int
    worker: None = None
    crashes: int = 0
    outdated: int = 0


class _Postponed(NamedTuple):
    id: int
    state: int
    replay: int
    trusted: int
    rechecked: int
    cause: str | None
    due: float | None
    worker: None = None
    outdated: int = 0


class _Handover(NamedTuple):
    id: int
    queue: int
    step: str
    spec: str


class _Redirect(NamedTuple):
    id: int
    target: int | None


class _Attempt(NamedTuple):
    work: int
    step: str
    attempt: int
    started: float
    ended: float
    status: int | None
    error: str | None
    spec: str | None


class Results:
    """The outcomes of one round. `settle` comes before `discoveries` and `store`."""

    def __init__(self, counts: Counts, walk: Walk, worker: int, outcomes: list[Outcome]) -> None:
        self._counts, self._tx, self._walk, self._all = counts, counts.tx, walk, outcomes
        found = self._tx.lookup(_Held, work.c.id, [outcome.claim.id for outcome in outcomes])
        self._held = {r.id: r for r in found if r.state == State.CLAIMED and r.worker == worker}
        self._outcomes = [*{o.claim.id: o for o in outcomes if o.claim.id in self._held}.values()]
        self._settled: dict[int, _Settled] = {}
        self._targets: dict[int, Target] = {}
        self._left: list[int] = []  # targets that their redirect no longer leads to

    def settle(self) -> None:
        """Move each row out of its claim."""
        counts, postponed, handovers, tried = self._counts, [], [], []
        for outcome in self._outcomes:
            claim, held = outcome.claim, self._held[outcome.claim.id]
            queue, state, replay = counts.queues[claim.queue], outcome.state, outcome.replay
            counts.count(queue, State.CLAIMED, -1)
            if outcome.handover:
                queue = counts.queues[stage_queue(outcome.handover[0])]
                handovers.append(_Handover(claim.id, queue.id, *outcome.handover))
            if held.outdated and state in (State.DONE, State.HANDLED):
                state, replay = State.READY, True
            counts.count(queue, state, +1, outcome.cause, replay)
            if outcome.tallies:
                counts.tallies.add(outcome.tallies)
            if not outcome.ended:
                postponed.append(_postponed(outcome, held))
                counts.tallies["postponed", outcome.cause or ""] += 1
                continue
            self._settled[claim.id] = self._ended(outcome, held, state, replay)
            if claim.url is None or outcome.error:
                tried.append(_attempt(outcome))
        for changed in ([*self._settled.values()], postponed, handovers):
            self._tx.update(work, changed)
        self._tx.insert(attempts, tried)
        self._follow_redirects()

    def _ended(self, outcome: Outcome, held: _Held, state: State, replay: bool) -> _Settled:
        has_response = outcome.from_store or bool(outcome.page and outcome.page.url)
        trusted = bool(held.trusted) and not outcome.distrusts
        if outcome.fetched or outcome.state == State.DONE:
            trusted = has_response and outcome.state == State.DONE
        is_news = outcome.fetched or (outcome.items is not None and not outcome.claim.replay)
        has_answer = outcome.items is not None or outcome.state == State.HANDLED
        return _Settled(
            id=held.id,
            state=int(state),
            replay=int(replay),
            attempts=0 if outcome.handover else outcome.attempts,
            status=outcome.status,
            cause=outcome.cause,
            error=outcome.error,
            due=outcome.due,
            updated=self._tx.now,
            fetched=self._walk.number if outcome.fetched and has_response else held.fetched,
            trusted=int(trusted),
            answered=self._tx.now if is_news or not held.answered else held.answered,
            gives=outcome.gives if has_answer else held.gives,
            fingerprint=held.fingerprint if outcome.fingerprint is None else outcome.fingerprint,
            spared=held.spared,
        )

    def _follow_redirects(self) -> None:
        changed = []
        for outcome in self._outcomes:
            claim = outcome.claim
            entry = outcome.target
            if target := entry and redirects.arrive(self._counts, self._walk, outcome, entry):
                self._targets[claim.id] = target
                self._share_response(self._settled[claim.id], target)
            leads_to = target.id if target else None
            has_answered = outcome.state == State.DONE or outcome.items == []
            if leads_to != claim.target and (target or has_answered):
                changed.append(_Redirect(claim.id, leads_to))
            has_left = leads_to != claim.target or outcome.state != State.DONE
            old = claim.target if has_left and outcome.items is not None else None
            if old and redirects.leave(self._counts, claim.id, old):
                self._left.append(old)
        self._tx.update(work, changed)

    def _share_response(self, source: _Settled, target: Target) -> None:
        response = {"fetched": source.fetched, "trusted": source.trusted}
        if target.takes_answer:
            shared = ("answered", "gives", "fingerprint", "spared")
            self._tx.set(
                work, [target.id], **response, **{name: getattr(source, name) for name in shared}
            )
        elif target.takes_page:
            self._tx.set(work, [target.id], **response)

    def discoveries(self) -> Iterator[Discovery]:
        """Even those of an answer that does not stand, since the worker takes them for stored."""
        for outcome in self._all:
            claim, held = outcome.claim, self._held.get(outcome.claim.id)
            target = self._targets.get(claim.id) if outcome.state == State.DONE else None
            stands = held and not held.outdated and (not target or target.takes_answer)
            parent = target.id if target else claim.id
            yield from (
                Discovery(entry, parent, claim.kept, not stands) for entry in outcome.entries
            )

    def store(self, packed: dict[int, PackedPage]) -> None:
        """Answers and responses take the place of those that the same rows gave before."""
        self._store_responses(packed)
        walk, counts, found = self._walk, self._counts, self._answers()
        if not found:
            return
        assert walk.run
        answers = Answers(self._tx, counts.job, walk.run, walk.accepted)
        if walk.hidden:
            answers.store(found)
            return
        if any(item.key for answer in found.values() for item in answer.items):
            # This lock makes workers take turns, so that two cannot both count a key as new.
            counts.add_tallies(Tallies({ITEMS: 0}))
        counts.tallies[ITEMS] += answers.store_and_count(found)

    def _answers(self) -> dict[int, Answer]:
        own, given = {id_: Answer([], b"") for id_ in self._left}, {}
        for outcome in self._outcomes:
            if outcome.items is None:
                continue
            held, target = self._held[outcome.claim.id], self._targets.get(outcome.claim.id)
            answer = Answer(outcome.items, outcome.links, is_first=held.gives is None)
            if outcome.state == State.HANDLED:
                links = b"" if outcome.status in NOT_THERE else None
                answer = answer._replace(links=links, kind=ItemKind.ERRBACK)
            elif outcome.links or len(outcome.items) > 1:
                self._counts.tallies[LISTING, outcome.claim.step] += 1
            if target and outcome.state == State.DONE:
                if target.takes_answer:
                    given[target.id] = answer._replace(is_first=False)
                is_input = self._walk.has_input and held.parent is None
                items = outcome.items if is_input else []
                answer = answer._replace(items=items, links=target.digest, kind=ItemKind.INPUT)
            own[held.id] = answer
        return own | given

    def _store_responses(self, packed: dict[int, PackedPage]) -> None:
        own: dict[int, PackedPage | None] = {}
        given: dict[int, PackedPage | None] = {}
        for outcome in self._outcomes:
            id_, page = outcome.claim.id, outcome.page
            target = self._targets.get(id_) if outcome.state == State.DONE else None
            if not page and not (outcome.fetched and not outcome.from_store):
                continue
            own[id_] = packed.get(id_)
            if target and target.takes_page:
                given[target.id] = _without_history(page, packed[id_]) if page else None
            if page and target:
                # Many URLs may redirect to one page, so each keeps its own way there.
                [own[id_]] = pack([Page.redirects_only(page.history)])
        responses.replace(self._tx, own | given)


def _without_history(page: Page, packed: PackedPage) -> PackedPage:
    return packed._replace(head=replace(page, history=()).head())


def _postponed(outcome: Outcome, held: _Held) -> _Postponed:
    return _Postponed(
        id=held.id,
        state=int(outcome.state),
        replay=int(outcome.replay),
        trusted=int(held.trusted and not outcome.distrusts),
        rechecked=int(outcome.claim.rechecked or outcome.rechecks),
        cause=outcome.cause,
        due=outcome.due,
    )


def _attempt(outcome: Outcome) -> _Attempt:
    claim = outcome.claim
    return _Attempt(
        work=claim.id,
        step=claim.step,
        attempt=outcome.attempts,
        started=outcome.started,
        ended=outcome.ended,
        status=outcome.status,
        error=outcome.error,
        spec=claim.spec if claim.url is None else None,
    )


def trouble(tx: Transaction, work_id: int) -> Trouble | None:
    found = tx.lookup(Trouble, work.c.id, [work_id])
    return next((row for row in found if row.error), None)
