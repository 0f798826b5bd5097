"""The runs' side of a walk: all that the frontier asks when the past matters."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import sqlalchemy as sa

from crawler.records.work import LAST, Claim, Mode, Road, State
from crawler.store.db.rows import JobRow, KnownRow, change_job, job_row
from crawler.store.db.schema import queues, workers
from crawler.store.db.transaction import Transaction
from crawler.store.frontier import intake, steering
from crawler.store.frontier.counts import IS_STAGE, Counts
from crawler.store.frontier.walk import BY_HAND, Answer, Discovery, Step, Walk
from crawler.store.runs import (
    answers,
    ending,
    lifecycle,
    notices,
    past,
    phases,
    revisit,
    sparing,
    waves,
)
from crawler.store.runs.answers import Answers
from crawler.store.runs.past import Past
from crawler.store.runs.revisit import Visit
from crawler.urls.scope import Scope

_MOST_WAVES = 30  # each reads every page, and a flood of barred links could ask for thousands
_PAUSE = 1.0  # seconds, at least, between waves while some hosts are busy


@dataclass
class _Pace:
    """What a worker remembers of its waves. It only saves work."""

    dry: int = 0
    next_at: float = field(default_factory=lambda: time.monotonic() + _PAUSE)
    idle: tuple[Any, ...] = ()


@dataclass(frozen=True, kw_only=True)
class RunGuide:
    job: JobRow
    run: int | None  # None until work ends, if the latest run was over when the worker joined
    hidden: bool
    basis: int | None
    budget: int | None
    scope: Scope
    overrides: Mapping[str, Any]  # for a run that this worker begins
    notifies: bool
    pace: _Pace = field(default_factory=_Pace)

    def open(self, tx: Transaction, walk: Walk) -> Walk:
        if self.run:
            return walk
        job = job_row(tx, self.job.id, lock=True)
        run = lifecycle.reopen(tx, job, self.hidden, self.overrides)
        if self.notifies:
            notices.watch(tx, run)
        guide = replace(self, job=job, run=run.run, hidden=bool(run.hidden))
        return walk._replace(guide=guide, draft=job.draft)

    def weigh(
        self, counts: Counts, walk: Walk, found: list[Discovery], rows: Mapping[bytes, KnownRow]
    ) -> list[Discovery]:
        if not self.job.accepted:
            return found
        weighed = [*found]
        for place in sparing.defended(counts, walk, found, rows, accepted=self.job.accepted):
            defender = rows[found[place].entry.digest]
            weighed[place] = intake.as_discovery(counts, defender, inherited=True)
        if self.budget and walk.depth_matters:  # its shortest road may be among those not read
            for place, one in enumerate(weighed):
                if (row := rows.get(one.entry.digest)) and row.depth < one.entry.depth:
                    weighed[place] = one._replace(entry=one.entry._replace(depth=row.depth))
        return weighed

    def admit(self, counts: Counts, walk: Walk, new: Sequence[Discovery]) -> list[Step]:
        """Under a budget, a new page waits for a wave, unless the last one left room for it."""
        steps = [Step(State.READY)] * len(new)
        if not (self.budget and new):
            return steps
        tx = counts.tx
        job = job_row(tx, counts.job, lock=True)
        room = 0 if walk.offline else job.room
        listings = past.listings(tx, job.id) if room else frozenset()
        for place, (entry, *_) in enumerate(new):
            if entry.url is None or revisit.is_free(entry.spec):
                continue
            steps[place] = Step(State.DEFERRED)
            if room and entry.step in listings and entry.priority != LAST:
                steps[place] = Step(State.READY, is_paid=True)
                room -= 1
        if listings and room != job.room:
            change_job(tx, job, room=room)
        return steps

    def reach(
        self, counts: Counts, walk: Walk, found: Sequence[tuple[KnownRow, Discovery]]
    ) -> list[Step]:
        tx = counts.tx
        pasts = past.of(tx, (row.id for row, _ in found if row.url)) if self.job.accepted else {}
        visit = Visit(
            first_walk=self.job.first_walk,
            draft=walk.draft,
            number=self.job.visit,
            basis=self.basis,
            has_budget=bool(self.budget),
            offline=walk.offline,
            now=tx.now,
        )
        return [self._step(row, pasts.get(row.id), one, walk, visit) for row, one in found]

    def _step(
        self, row: KnownRow, known: Past | None, found: Discovery, walk: Walk, visit: Visit
    ) -> Step:
        if row.url is None:
            return revisit.task_step(row, found.entry, visit)
        if known and found.inherited and row.road & Road.REDIRECTED:
            return revisit.spared(known)  # as its source is: its URL may be signed
        step = revisit.page_step(row, known, found.entry, visit)
        is_settled = step.mode == Mode.REPLAY or (
            step.mode == Mode.FETCH and step.state > State.DONE
        )
        if not is_settled and walk.is_skipped(found.entry):
            return Step(State.SKIPPED, skip=BY_HAND)
        # No callback has judged a stored link by today's scope.
        if (
            found.inherited
            and self.scope.is_limited
            and (bar := steering.out_of_scope(row, self.scope))
        ):
            return Step(State.SKIPPED, skip=bar)
        return step

    def advance(self, counts: Counts, walk: Walk, *, is_chore: bool) -> bool:
        may_spare = self.job.accepted and (is_chore or self.budget)
        if may_spare and sparing.follow(counts, walk, self.job.accepted):
            return True
        return is_chore and not walk.offline and self._serve_idle_hosts(counts)

    def _serve_idle_hosts(self, counts: Counts) -> bool:
        """A wave for the hosts that have run dry, so that a slow one holds up no other."""
        started = time.monotonic()
        if not self.budget or started < self.pace.next_at:
            return False
        tx = counts.tx
        counts.flush()
        is_busy = queues.c.unfinished > queues.c.deferred
        mine = queues.c.job == counts.job
        is_idle_host = (mine, ~is_busy, ~IS_STAGE)
        sizes = sa.select(sa.func.count(), sa.func.sum(queues.c.deferred)).where(*is_idle_host)
        idle = tuple(tx.execute(sizes).one())
        is_seeding = sa.exists().where(workers.c.job == counts.job, workers.c.seeding == 1)
        is_waiting = tx.scalar(sa.select(sa.exists().where(mine, is_busy) | is_seeding))
        has_chosen = False
        if idle[0] and is_waiting and idle != self.pace.idle:
            self.pace.idle = idle
            has_chosen = self._wave(counts, job_row(tx, counts.job, lock=True), is_dry=False)
        self.pace.next_at = time.monotonic() + max(_PAUSE, 10 * (time.monotonic() - started))
        return has_chosen

    def _wave(self, counts: Counts, job: JobRow, *, is_dry: bool) -> bool:
        assert self.budget
        if job.draft != self.job.draft:
            return False  # the run that this worker joined is over, and its budget with it
        renews = lifecycle.is_mid_refresh(phases.latest(counts.tx, job))
        return waves.further(counts, job, self.budget, is_dry=is_dry, renews=renews)

    def equip(self, tx: Transaction, claims: list[Claim]) -> list[Claim]:
        if not (self.job.accepted and claims):
            return claims
        pasts = past.of(tx, (claim.id for claim in claims if claim.url))
        older = {c.id: c.target or c.id for c in claims if c.mode in (Mode.RENEW, Mode.UNLINKED)}
        censuses = answers.accepted_census(tx, older.values(), self.job.accepted)
        return [
            claim._replace(
                gave=known.gives,
                missing_in=known.missing_in,
                seen=known.seen,
                census=censuses.get(older.get(claim.id, 0)),
            )
            if (known := pasts.get(claim.id))
            else claim
            for claim in claims
        ]

    def has_given_items(self, tx: Transaction, walk: Walk, claim: Claim) -> bool:
        """Whether the same code and callback gave items for this page earlier in this draft."""
        return answers.has_items(tx, claim, draft=walk.draft, basis=self.basis)

    def record(self, counts: Counts, walk: Walk, found: Mapping[int, Answer]) -> None:
        assert self.run
        store = Answers(counts, self.job, self.run, self.basis)
        store.record(found, is_counted=not self.hidden)

    def withdraw(self, tx: Transaction, pages: Sequence[int]) -> None:
        answers.withdraw(tx, pages, self.job.accepted)

    def on_dry(self, counts: Counts, job: JobRow, walk: Walk) -> bool:
        if ending.reach_stored_starts(counts, job, walk) or intake.add_waiting(counts, walk):
            return False
        if self.budget and not walk.offline and self.pace.dry < _MOST_WAVES:
            self.pace.dry += 1
            if self._wave(counts, job, is_dry=True):
                return False
        return ending.finish(counts, job, walk)
