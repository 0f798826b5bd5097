"""Settling finished attempts: each row's new state, its response, its answer and its attempt."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from crawler.records.page import PackedPage, Page, pack
from crawler.records.work import NOT_THERE, ItemKind, Mode, Outcome, State, Trouble, stage_queue
from crawler.store.db.schema import attempts, work
from crawler.store.db.transaction import Transaction
from crawler.store.frontier import redirects, requests, responses
from crawler.store.frontier.counts import Counts
from crawler.store.frontier.redirects import Target
from crawler.store.frontier.walk import Answer, Asked, Discovery, Step, Walk


class _Held(NamedTuple):
    """A claimed row as it is now. Another page's request or redirect may have taken it since."""

    id: int
    state: int
    worker: int | None
    queue: int
    key: str | None
    url: str | None
    step: str
    spec: str | None
    checksum: int | None
    parent: int | None
    depth: int
    tried: int
    response: int | None


class _Settled(NamedTuple):
    id: int
    state: int
    mode: int
    response: int | None
    tried: int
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
    response: int | None
    rechecked: int
    cause: str | None
    due: float | None
    worker: None = None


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


class Settlement:
    """The outcomes of one round. `settle` comes before `discoveries` and `store`."""

    def __init__(self, counts: Counts, walk: Walk, worker: int, outcomes: list[Outcome]) -> None:
        self._counts = counts
        self._tx = counts.tx
        self._walk = walk
        self._all = outcomes
        found = self._tx.lookup(_Held, work.c.id, [outcome.claim.id for outcome in outcomes])
        self._held = {r.id: r for r in found if r.state == State.CLAIMED and r.worker == worker}
        self._outcomes = [*{o.claim.id: o for o in outcomes if o.claim.id in self._held}.values()]
        self._outdated = {o.claim.id for o in self._outcomes if self._is_outdated(o)}
        self._targets: dict[int, Target] = {}
        self._left: list[int] = []  # targets that their redirect no longer leads to
        self._declined: list[int] = []  # pages whose older response gave no answer
        counts.lock(ids={row.queue for row in self._held.values()})

    def _is_outdated(self, outcome: Outcome) -> bool:
        """Whether a better request, or a shorter road, reached the page while it was claimed."""
        claim = outcome.claim
        held = self._held[claim.id]
        is_nearer = self._walk.depth_matters and held.depth < claim.depth
        return claim.url is not None and (is_nearer or not requests.is_same(claim, held))

    def settle(self) -> None:
        """Move each row out of its claim."""
        counts = self._counts
        settled = []
        postponed = []
        handovers = []
        tried = []
        for outcome in self._outcomes:
            claim = outcome.claim
            held = self._held[claim.id]
            step = self._next(outcome, held)
            queue = counts.queue(held.queue)
            counts.count(queue, State.CLAIMED, -1)
            if outcome.handover:
                queue = counts.queues[stage_queue(outcome.handover[0])]
                handovers.append(_Handover(claim.id, queue.id, *outcome.handover))
            counts.count(queue, step.state, +1, outcome.cause, step.mode)
            if outcome.tallies:
                counts.tallies.add(outcome.tallies)
            if not outcome.ended:
                postponed.append(_postponed(outcome, step))
                counts.tallies["postponed", outcome.cause or ""] += 1
                continue
            settled.append(self._settled(outcome, held, step))
            if claim.url is None or outcome.error:
                tried.append(_attempt(outcome))
        for changed in (settled, postponed, handovers):
            self._tx.update(work, changed)
        self._tx.insert(attempts, tried)
        self._follow_redirects()

    def _next(self, outcome: Outcome, held: _Held) -> Step:
        """The outcome's state, unless the row got another request while it was claimed."""
        claim = outcome.claim
        state = outcome.state
        replay = claim.mode if claim.uses_stored else Mode.REPLAY
        if claim.id in self._outdated and not requests.asks_the_same(claim, held):
            return self._unanswered(outcome, State.READY)
        if claim.id in self._outdated and state in (State.DONE, State.HANDLED):
            return Step(State.READY, replay, self._response(outcome, held))
        if state == State.DONE:
            return Step(state, claim.mode, self._response(outcome, held))
        if outcome.can_replay:
            return Step(state, replay, self._response(outcome, held))
        if state < State.DONE and (claim.uses_stored or outcome.distrusts):
            return self._unanswered(outcome, state)
        return Step(state, Mode.FETCH, self._response(outcome, held))

    def _unanswered(self, outcome: Outcome, state: State) -> Step:
        """The stored response will not do, so the page is due for a request."""
        mode = outcome.claim.mode
        if mode in (Mode.RENEW, Mode.UNLINKED):
            self._declined.append(outcome.claim.id)
        if mode is Mode.UNLINKED:
            return Step(State.DONE, mode)
        if mode is Mode.RENEW and not self._walk.may_fetch:
            return Step(State.READY, Mode.SPARE)
        return Step(state)

    def _response(self, outcome: Outcome, held: _Held) -> int | None:
        """The one that the row goes by from now on."""
        if outcome.page:
            return self._walk.draft
        has_used_it = outcome.from_store or outcome.claim.uses_stored
        return held.response if has_used_it or outcome.state < State.DONE else None

    def _settled(self, outcome: Outcome, held: _Held, step: Step) -> _Settled:
        is_uncharged = (
            self._walk.may_fetch and not outcome.claim.uses_stored
        )  # else the guide marks it
        return _Settled(
            id=held.id,
            state=int(step.state),
            mode=int(step.mode),
            response=step.response,
            tried=self._walk.draft if is_uncharged else held.tried,
            attempts=0 if outcome.handover else outcome.attempts,
            status=outcome.status,
            cause=outcome.cause,
            error=outcome.error,
            due=outcome.due,
            updated=self._tx.now,
        )

    def _follow_redirects(self) -> None:
        changed = []
        for outcome in self._outcomes:
            claim = outcome.claim
            entry = outcome.target
            if not (entry or claim.target):
                continue
            if target := entry and redirects.arrive(self._counts, self._walk, outcome, entry):
                self._targets[claim.id] = target
                if target.takes_page:
                    self._tx.set(work, [target.id], response=outcome.page and self._walk.draft)
            leads_to = target.id if target else None
            has_answered = outcome.state == State.DONE or outcome.items == []
            if leads_to != claim.target and (target or has_answered):
                changed.append(_Redirect(claim.id, leads_to))
            has_left = leads_to != claim.target or outcome.state != State.DONE
            old = claim.target if has_left and outcome.items is not None else None
            if old and redirects.leave(self._counts, claim.id, old):
                self._left.append(old)
        self._tx.update(work, changed)

    def _target_of(self, outcome: Outcome) -> Target | None:
        return self._targets.get(outcome.claim.id) if outcome.state == State.DONE else None

    def discoveries(self) -> Iterator[Discovery]:
        """Even those of an answer that does not stand, since the worker takes them for stored."""
        for outcome in self._all:
            claim = outcome.claim
            target = self._target_of(outcome)
            is_current = claim.id in self._held and claim.id not in self._outdated
            stands = is_current and (not target or target.asked)
            parent = target.id if target else claim.id
            yield from (Discovery(entry, parent, not stands) for entry in outcome.entries)

    def store(self, packed: dict[int, PackedPage]) -> None:
        """Responses and answers take the place of those that the same rows gave before."""
        walk = self._walk
        if self._declined:
            walk.guide.withdraw(self._tx, self._declined)
        if answers := self._answers():
            walk.guide.record(self._counts, walk, answers)
        responses.store(self._tx, walk.draft, self._responses(packed))

    def _answers(self) -> dict[int, Answer]:
        own = {id_: Answer(State.SKIPPED, [], b"", source=id_) for id_ in self._left}
        given = {}
        for outcome in self._outcomes:
            held = self._held[outcome.claim.id]
            has_answer = outcome.items is not None or outcome.state == State.HANDLED
            if not has_answer or held.id in self._declined:
                continue
            answer = self._answer(outcome, held)
            if target := self._target_of(outcome):
                if target.asked:
                    given[target.id] = answer._replace(asked=target.asked)
                is_input = self._walk.has_input and held.parent is None
                answer = answer._replace(
                    items=outcome.items if is_input else [],
                    links=target.digest,
                    kind=ItemKind.INPUT,
                    target=target.id,
                    dropped=None,
                )
            own[held.id] = answer
        return own | given

    def _answer(self, outcome: Outcome, held: _Held) -> Answer:
        claim = outcome.claim
        is_errbacks = outcome.state == State.HANDLED
        keeps_links = is_errbacks and outcome.status not in NOT_THERE
        return Answer(
            state=outcome.state,
            items=outcome.items,
            links=None if keeps_links else b"" if is_errbacks else outcome.links,
            asked=Asked(claim.url, claim.step, claim.spec if claim.url else None, held.checksum),
            kind=ItemKind.ERRBACK if is_errbacks else ItemKind.CALLBACK,
            mode=claim.mode,
            source=claim.id,
            fetched=self._fetched(outcome),
            response=None if is_errbacks else self._response(outcome, held),
            gives=outcome.gives,
            fingerprint=outcome.fingerprint,
            dropped=outcome.dropped,
        )

    def _fetched(self, outcome: Outcome) -> float:
        """A replay may store its response anew, which makes it no newer."""
        claim = outcome.claim
        return claim.stored.fetched if claim.uses_stored and claim.stored else self._tx.now

    def _responses(self, packed: dict[int, PackedPage]) -> dict[int, tuple[PackedPage, float]]:
        own = {}
        given = {}
        for outcome in self._outcomes:
            if not (page := outcome.page):
                continue
            id_ = outcome.claim.id
            fetched = self._fetched(outcome)
            own[id_] = packed[id_], fetched
            if target := self._target_of(outcome):
                # Many URLs may redirect to one page, so each keeps only its own way there.
                [way] = pack([Page.redirects_only(page.history)])
                own[id_] = way, fetched
                if target.takes_page:
                    landed = packed[id_]._replace(head=replace(page, history=()).head())
                    given[target.id] = landed, fetched
        return own | given


def _postponed(outcome: Outcome, step: Step) -> _Postponed:
    return _Postponed(
        id=outcome.claim.id,
        state=int(step.state),
        mode=int(step.mode),
        response=step.response,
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
