"""The transaction of a round: settle what a worker finished, add what it found, claim more."""

import logging
import time
from collections.abc import Callable
from functools import partial
from itertools import chain

import sqlalchemy as sa

from crawler.memory.grouping import chunks
from crawler.options.settings import Settings
from crawler.records.page import PackedPage
from crawler.records.rounds import Demand, Reply, Round
from crawler.records.work import REPLAYS, WHEN_IDLE, Mode, State, stage_of, stage_queue
from crawler.store.db.rows import in_walk, job_row
from crawler.store.db.schema import jobs, queues, work, workers
from crawler.store.db.transaction import Transaction
from crawler.store.frontier import claims, intake, membership, responses, sessions
from crawler.store.frontier.clock import Clock
from crawler.store.frontier.counts import Counts, Queue, stranded
from crawler.store.frontier.results import Settlement
from crawler.store.frontier.walk import Discovery, Walk

_Committed = tuple[Reply, Counts, Walk]

log = logging.getLogger("crawler")

_CHORES = 0.08  # how often to look for what other workers, or the clock, have changed
_NOTE_OVERLAP = 2.0  # a peer's transaction may commit this long after it read the clock
_CONFLICTS_SHOWN = 5
_INTAKE = 10_000  # entries at a time
_IS_REPLAY = work.c.mode.in_([*map(int, REPLAYS)])
_REPLAYS = claims.rows_where(_IS_REPLAY)
_SUSPECTS = claims.rows_where(work.c.due == WHEN_IDLE)
_SUSPECT_REPLAYS = _SUSPECTS.where(_IS_REPLAY)


class Exchange:
    """What it remembers between rounds only saves queries."""

    def __init__(
        self, job: int, worker: int, walk: Walk, settings: Settings, brokered: bool
    ) -> None:
        self._job = job
        self._worker = worker
        self.walk = walk
        self._settings = settings
        self._reparse = walk.offline
        self._brokered = brokered
        self._live: set[int] = set()
        self._held: dict[str, int] = {}
        self._chores_at = self._notes_at = 0.0
        self._more_hosts = self._more_replays = False
        self._conflicts_left = _CONFLICTS_SHOWN
        self._note_stamps: dict[str, float] = {}

    @property
    def has_peers(self) -> bool:
        return len(self._live) > 1

    def run(
        self,
        commit: Callable[[Callable[[Transaction], _Committed]], _Committed],
        round_: Round,
        packed: dict[int, PackedPage],
        clock: Clock,
    ) -> Reply:
        if chores := time.monotonic() - self._chores_at > _CHORES:
            self._chores_at = time.monotonic()
        reply, counts, self.walk = commit(
            lambda tx: self._run(tx, clock.to_store(round_), packed, chores)
        )
        if reply.is_busy:
            self._chores_at = 0
        for share in reply.shares:
            if share.kept:
                self._held[share.queue] = counts.queues[share.queue].id
            else:
                self._held.pop(share.queue, None)
        for key in counts.conflicts[: self._conflicts_left]:
            self._conflicts_left -= 1
            log.warning("the task key %r came again with another payload, which was ignored", key)
        return clock.from_store(reply)

    def _run(
        self, tx: Transaction, round_: Round, packed: dict[int, PackedPage], chores: bool
    ) -> _Committed:
        counts = Counts(tx, self._job)
        reply = Reply()
        walk = self.walk
        if any(outcome.state >= State.DONE for outcome in round_.outcomes):
            walk = walk.guide.open(tx, walk)
        wakes = chores and not (self._reparse or self._brokered)
        due = counts.select_due() if wakes else []
        counts.lock(self._touched(round_, chores), {row.queue for row in due})
        counts.move(due, State.READY)

        results = Settlement(counts, walk, self._worker, round_.outcomes)
        results.settle()
        for revived in chunks(id_ for outcome in round_.outcomes for id_ in outcome.revives):
            refused = (work.c.id.in_(revived), work.c.state == State.FAILED)
            # A task keeps an attempt, by which it is known not to be untried.
            attempts = sa.case((work.c.url.is_(None), 1), else_=0)
            counts.move_all(
                *refused, to=State.READY, mode=Mode.FETCH, response=None, attempts=attempts
            )
        seeds = round_.seeds
        if self._reparse:  # it has nothing stored for a start that is new
            known = intake.known(counts, [entry.digest for entry in seeds])
            seeds = [entry for entry in seeds if entry.digest in known]
        for batch in chunks(chain(map(Discovery, seeds), results.discoveries()), _INTAKE):
            intake.add(counts, walk, batch)
        for entry in seeds:
            counts.queues[entry.queue].named = True

        self._claim(counts, round_, reply, chores)
        results.store(packed)
        reply.is_busy = walk.guide.advance(counts, walk, is_chore=chores or round_.idle)
        reply.claims = responses.attach(tx, walk.guide.equip(tx, reply.claims))
        counts.tallies.add(round_.tallies)
        counts.flush()
        self._share_notes(tx, round_, reply, chores)
        if round_.seeded:
            if not self._reparse:
                tx.execute(sa.update(jobs).where(jobs.c.id == self._job).values(seeded=1))
            tx.execute(sa.update(workers).where(workers.c.id == self._worker).values(seeding=0))
        may_have_ended = (round_.idle or round_.is_last) and not reply.claims
        reply.ended = may_have_ended and self._has_run_dry(tx)
        return reply, counts, walk

    def finish(self, tx: Transaction) -> bool:
        """For when the work has run dry. Returns whether that is the end."""
        job = job_row(tx, self._job, lock=True)
        counts = Counts(tx, self._job)
        is_over = self._has_run_dry(tx) and self.walk.guide.on_dry(counts, job, self.walk)
        counts.flush()
        self._chores_at = 0  # the guide may have found work on any host
        return is_over

    def _touched(self, round_: Round, chores: bool) -> set[str]:
        everything = chores and self.has_peers
        names = {name for name, demand in round_.demands.items() if demand.urgent or everything}
        names.update(entry.queue for entry in round_.seeds)
        for outcome in round_.outcomes:
            names.add(outcome.claim.queue)
            names.update(entry.queue for entry in outcome.entries)
            if outcome.target:
                names.add(outcome.target.queue)
            if outcome.handover:
                names.add(stage_queue(outcome.handover[0]))
        return names

    def _claim(self, counts: Counts, round_: Round, reply: Reply, chores: bool) -> None:
        sharing = claims.Sharing(counts, self.walk, self._worker, self._settings, round_.task_room)
        held = [counts.queues[name] for name in round_.demands if name in counts.queues]
        new = [
            queue
            for name, queue in counts.queues.items()
            if name not in round_.demands and sharing.is_open(queue) and not stage_of(name)
        ][: round_.host_room]
        if (most := round_.host_room - len(new)) and (chores or self._more_hosts):
            taken = {*self._held.values(), *(queue.id for queue in counts.queues.values())}
            discovered = claims.discover(counts, taken, most)
            self._more_hosts = len(discovered) == most
            new += [queue for queue in discovered if queue.name not in round_.demands]
        self._forget_dead(counts.tx, held + new, chores)
        for queue in held:
            sharing.share(queue, round_.demands[queue.name])
        for queue in new:
            sharing.share(queue, Demand(holding=0, wanted=round_.rows_per_host))
        found = sharing.first_rows()
        reply.shares = sharing.shares
        reply.claims = claims.take(counts, self._worker, found)
        take = partial(claims.take_any, counts, self.walk, self._worker)
        has_nothing = round_.idle and not reply.claims
        is_replaying = self._more_replays or self._reparse or has_nothing
        if round_.replay_room and (chores or is_replaying):
            replays = take(_REPLAYS, State.READY, round_.replay_room)
            self._more_replays = bool(replays)
            reply.claims += replays
        if round_.idle and not reply.claims:
            reply.claims = take(_SUSPECT_REPLAYS if self._reparse else _SUSPECTS, State.WAITING, 1)
            reply.alone = bool(reply.claims)

    def _forget_dead(self, tx: Transaction, shared: list[Queue], chores: bool) -> None:
        # A holder that we have not heard of may have just joined, so ask before dropping it.
        if chores or any(queue.holders.keys() - self._live for queue in shared):
            self._live = {member.id for member in membership.members(tx, self._job)}
        for queue in shared:
            queue.holders = {w: slots for w, slots in queue.holders.items() if w in self._live}

    def _share_notes(self, tx: Transaction, round_: Round, reply: Reply, chores: bool) -> None:
        notes = round_.notes
        if self.has_peers and (notes or chores):
            notes, reply.logins = sessions.reconcile(tx, self._job, self._worker, round_)
        sessions.save(tx, self._job, self._worker, notes)
        # A link that a peer found may need the cookie that came with it.
        if chores or (self.has_peers and reply.claims):
            since = (self._notes_at or tx.now) - _NOTE_OVERLAP
            stamps = sessions.changed_by_peers(tx, self._job, self._worker, since)
            reply.stale_scopes = [s for s, at in stamps.items() if self._note_stamps.get(s) != at]
            self._notes_at = tx.now
            self._note_stamps = stamps

    def _has_run_dry(self, tx: Transaction) -> bool:
        # As literals, since they may be more than a statement can have parameters.
        given_up = sa.bindparam(
            None,
            stranded(tx, self._job, self._settings),
            literal_execute=True,
            expanding=True,
            type_=sa.BigInteger,
        )
        left = sa.exists().where(
            queues.c.job == self._job,
            queues.c.unfinished > queues.c.deferred,
            queues.c.id.not_in(given_up),
        )
        if self._reparse:
            held = in_walk(self._job, State.READY, State.CLAIMED)
            left = sa.exists().where(held, work.c.mode != Mode.FETCH)
        seeding = sa.exists().where(workers.c.job == self._job, workers.c.seeding == 1)
        # One statement is one snapshot, on every database.
        return not any(tx.execute(sa.select(left, seeding)).one())
