"""A worker's side of the database: one transaction for each round.

Whatever instant a process dies at, each round has happened whole or not at all. What it leaves
behind is claims, which `roster` gives back.
"""

import logging
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import sqlalchemy as sa

from crawler.records.page import PackedPage
from crawler.records.rounds import Evicted, Interest, Reply, Role, Round
from crawler.records.work import State, stage_of, stage_queue
from crawler.settings import Settings
from crawler.store import claims, intake, membership, redirects, results, sessions
from crawler.store.database import Database
from crawler.store.ledger import Ledger, Queue
from crawler.store.schema import jobs, queues, work, workers
from crawler.store.transaction import Transaction

T = TypeVar("T")

log = logging.getLogger("crawler")

_CHORES = 0.08  # how often to look for what other workers, or the clock, have changed
_BURIALS = 0.5
_NOTE_OVERLAP = 2.0  # a peer's transaction may commit this long after it read the clock
_ADVANCE = (
    sa.update(workers)
    .where(workers.c.id == sa.bindparam("worker"), workers.c.rounds < sa.bindparam("number"))
    .values(heartbeat=sa.bindparam("now"), rounds=sa.bindparam("number"))
)


def is_stranded(now: float, patience: float) -> sa.ColumnElement[bool]:
    """A host that has been down, or asks us to stay away, for longer than we wait."""
    down = sa.func.coalesce(queues.c.down_since, now) < now - patience
    return sa.or_(down, queues.c.paused_until > now + max(patience, 1))


class Frontier:
    """Used from one thread. With `brokered`, tasks are claimed by message and not in order."""

    def __init__(
        self, db: Database, job: int, settings: Settings, role: Role, *, brokered: bool, seeds: bool
    ) -> None:
        self.db = db
        self.job = job
        self.skew = 0.0
        self._settings = settings
        self._role = role
        self._brokered = brokered
        self._number = 0
        self._live: set[int] = set()
        self._held: dict[str, int] = {}
        self._chores_at = self._burials_at = self._notes_at = 0.0
        self._more_hosts = self._more_loose = False
        self._conflicts_shown = 0
        self._note_stamps: dict[str, float] = {}
        self._member = membership.Membership(db)
        self.worker = self._member.id
        db.write(partial(self._member.enrol, job=job, lease=settings.lease, seeding=seeds))

    def leave(self) -> None:
        try:
            self.db.write(lambda tx: membership.release(Ledger(tx, self.job), self.worker))
        finally:
            self._member.close()

    def fenced(self, operation: Callable[[Transaction], T]) -> T:
        """Commit `operation` exactly once, or raise `Evicted` if our claims are no longer ours."""
        self._number += 1
        attempts: list[T] = []

        def attempt(tx: Transaction) -> T:
            values = {"worker": self.worker, "number": self._number, "now": tx.now}
            if abs(tx.skew - self.skew) > 0.1:
                self.skew = tx.skew
            if tx.execute(_ADVANCE, values).rowcount:
                attempts.append(operation(tx))
            elif not tx.scalar(sa.select(workers.c.id).where(workers.c.id == self.worker)):
                raise Evicted
            # Otherwise the last attempt did commit, and only the answer was lost.
            return attempts[-1]

        return self.db.write(attempt)

    def exchange(self, round_: Round) -> Reply:
        now = time.monotonic()
        chores = now - self._chores_at > _CHORES
        if chores:
            self._chores_at = now
        if now - self._burials_at > _BURIALS:
            self._burials_at = now
            self._bury_dead()
        # Compressing frees the GIL, so here it runs beside the crawl, and before any lock is held.
        packed = {o.claim.id: o.page.pack() for o in round_.outcomes if o.page}
        reply, ledger = self.fenced(
            partial(self._exchange, round_=round_, packed=packed, chores=chores)
        )
        for grant in reply.grants:
            if grant.kept:
                self._held[grant.queue] = ledger.queues[grant.queue].id
            else:
                self._held.pop(grant.queue, None)
        for key in ledger.conflicts[: max(0, 5 - self._conflicts_shown)]:
            self._conflicts_shown += 1
            log.warning("the task key %r came again with another payload, which was ignored", key)
        return reply

    def _bury_dead(self) -> None:
        # After an outage of the database, everyone looks silent. Give them a lease to return.
        if len(self._live) > 1 and time.monotonic() - self.db.troubled_at > self._settings.lease:
            self.fenced(partial(membership.bury_dead, self.db, job=self.job))

    def _exchange(
        self, tx: Transaction, round_: Round, packed: dict[int, PackedPage], chores: bool
    ) -> tuple[Reply, Ledger]:
        ledger, reply = Ledger(tx, self.job), Reply()
        outcomes, depth_matters = round_.outcomes, self._settings.max_depth is not None
        due = self._due_rows(ledger) if chores else []
        ledger.lock(self._touched(round_, chores), {row.queue for row in due})
        ledger.move(due, State.READY)

        results.settle(ledger, outcomes, depth_matters)
        landed = redirects.land(ledger, outcomes)
        found = [
            (e, landed.owners.get(o.claim.id) or o.claim.id) for o in outcomes for e in o.entries
        ]
        seeds = [(entry, None) for entry in round_.seeds]
        intake.add(ledger, [*seeds, *found], depth_matters=depth_matters)
        for entry in round_.seeds:
            ledger.queues[entry.queue].named = True

        self._allot(ledger, round_, reply, chores)
        results.keep(ledger, outcomes, packed, landed)
        ledger.tallies.add(round_.tallies)
        ledger.flush()
        self._share_notes(tx, round_, reply, chores)
        if round_.seeded:
            tx.execute(sa.update(jobs).where(jobs.c.id == self.job).values(seeded=1))
            tx.execute(sa.update(workers).where(workers.c.id == self.worker).values(seeding=0))
        if round_.idle and not reply.claims:
            self._look_for_end(tx, reply)
        return reply, ledger

    def _due_rows(self, ledger: Ledger) -> list[sa.Row[tuple[int]]]:
        if self._role is not Role.CRAWL or self._brokered:
            return []
        return [*ledger.select(work.c.due <= ledger.tx.now, wait=False)]

    def _touched(self, round_: Round, chores: bool) -> set[str]:
        everything = chores and len(self._live) > 1
        names = {name for name, stake in round_.interests.items() if stake.urgent or everything}
        names.update(entry.queue for entry in round_.seeds)
        for outcome in round_.outcomes:
            names.add(outcome.claim.queue)
            names.update(entry.queue for entry in outcome.entries)
            if outcome.landing:
                names.add(outcome.landing.queue)
            if outcome.handover:
                names.add(stage_queue(outcome.handover[0]))
        return names

    def _allot(self, ledger: Ledger, round_: Round, reply: Reply, chores: bool) -> None:
        allotment = claims.Allotment(ledger, self.worker, self._settings, round_)
        held = [ledger.queues[name] for name in round_.interests if name in ledger.queues]
        new = [
            queue
            for name, queue in ledger.queues.items()
            if name not in round_.interests and allotment.is_open(queue) and not stage_of(name)
        ][: round_.openings]
        if (most := round_.openings - len(new)) and (chores or self._more_hosts):
            taken = {*self._held.values(), *(queue.id for queue in ledger.queues.values())}
            discovered = claims.discover(ledger, taken, most)
            self._more_hosts = len(discovered) == most
            new += [queue for queue in discovered if queue.name not in round_.interests]
        self._forget_dead(ledger.tx, held + new, chores)
        for queue in held:
            allotment.share(queue, round_.interests[queue.name])
        for queue in new:
            allotment.share(queue, Interest(0, round_.first_helping, False, True, 0, None))
        reply.grants, reply.claims = allotment.grants, allotment.claim()
        if round_.loose_room and (chores or self._more_loose or self._role is not Role.CRAWL):
            state = State.SUSPECT if self._role is Role.TRIAL else State.REPLAY
            loose = claims.take_any(ledger, self.worker, state, round_.loose_room)
            self._more_loose = bool(loose)
            reply.claims += loose

    def _forget_dead(self, tx: Transaction, shared: list[Queue], chores: bool) -> None:
        # A holder that we have not heard of may have just joined, so ask before dropping it.
        if chores or any(queue.holders.keys() - self._live for queue in shared):
            self._live = {member.id for member in membership.members(tx, self.job)}
        for queue in shared:
            queue.holders = {w: permits for w, permits in queue.holders.items() if w in self._live}

    def _share_notes(self, tx: Transaction, round_: Round, reply: Reply, chores: bool) -> None:
        notes = round_.notes
        if len(self._live) > 1 and (notes or chores):
            reply.logins, busy = sessions.login_state(tx, self.job, lock=bool(notes))
            if reply.logins > round_.logins or busy not in (None, self.worker):
                notes = []  # a sign-in page's cookies must not replace a peer's new session
        sessions.save(tx, self.job, self.worker, notes)
        # A link that a peer found may need the cookie that came with it.
        if chores or (len(self._live) > 1 and reply.claims):
            since = (self._notes_at or tx.now) - _NOTE_OVERLAP
            stamps = sessions.changed_by_peers(tx, self.job, self.worker, since)
            reply.stale_scopes = [s for s, at in stamps.items() if self._note_stamps.get(s) != at]
            self._notes_at, self._note_stamps = tx.now, stamps

    def _look_for_end(self, tx: Transaction, reply: Reply) -> None:
        if self._role is not Role.CRAWL:
            reply.drained = True
            return
        stranded = is_stranded(tx.now, self._settings.outage_patience)
        unfinished = sa.select(sa.func.coalesce(sa.func.sum(queues.c.unfinished), 0))
        suspects = sa.select(sa.func.count()).where(work.c.state == State.SUSPECT)
        # One statement is one snapshot, on every database.
        query = sa.select(
            unfinished.where(queues.c.job == self.job, ~stranded).scalar_subquery(),
            suspects.where(work.c.job == self.job).scalar_subquery(),
            sa.exists().where(workers.c.job == self.job, workers.c.seeding == 1),
        )
        left, set_aside, seeding = tx.execute(query).one()
        reply.drained, reply.seeding = left <= set_aside, bool(seeding)
