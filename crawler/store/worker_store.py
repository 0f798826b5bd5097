"""A worker's side of the store. Each operation is one transaction, on a thread of its own.

Whatever instant a process dies at, each has happened whole or not at all. What it leaves behind
is claims, which `membership` gives back.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from crawler.errors import Halted
from crawler.records.message import Message, Verdict
from crawler.records.page import Page, pack
from crawler.records.rounds import Dismissed, Note, Reply, Round
from crawler.records.totals import Begun
from crawler.records.work import Claim, Entry, Lack, Trouble, number
from crawler.store.db.database import Database
from crawler.store.db.rows import job_row
from crawler.store.db.transaction import Transaction
from crawler.store.frontier import (
    clock,
    known_good,
    membership,
    messages,
    redirects,
    responses,
    results,
    sessions,
    steering,
)
from crawler.store.frontier.counts import totals
from crawler.store.frontier.exchange import Exchange
from crawler.store.frontier.walk import Walk
from crawler.store.frontier.writer import Writer
from crawler.store.runs import answers, beginning, lifecycle, past, phases
from crawler.store.runs.beginning import Definition
from crawler.store.runs.guide import RunGuide
from crawler.store.runs.lifecycle import Opening
from crawler.store.runs.phases import Phase, RunRules
from crawler.urls import patterns

T = TypeVar("T")

_HEEDING = 0.25
_REAPING = 0.5  # how often to look for dead peers


class WorkerStore:
    """`join` comes before all but `begin`. With `brokered`, tasks are claimed by message."""

    _member: membership.Member
    _exchange: Exchange

    def __init__(self, db: str, wanted: Definition, *, brokered: bool) -> None:
        self.clock = clock.Clock()
        self._set_back = 0.0  # seconds by which the stored times have yet to follow the clock
        self._wanted = wanted
        self._brokered = brokered
        self._settings = settings = wanted.settings
        self._db = Database(db, lease=settings.lease, patience=settings.outage_patience)
        self._writer = Writer(min(1, settings.lease / 6), self._heartbeat)
        self._joined = False
        self._reaped_at = self._heeded_at = 0.0

    def begin(self, sites: frozenset[str], declared: RunRules) -> Awaitable[Begun]:
        """Create or check the job, and make it ready for this command."""

        def begin(db: Database, tx: Transaction) -> Begun:
            job, how = beginning.begin(db, tx, self._wanted, declared)
            return Begun(
                job=job.id,
                totals=totals(tx, job.id),
                seeded=bool(job.seeded),
                start_sites=sites,
                command=job.commands,
                accepted=job.accepted,
                ended=phases.latest(tx, job).ended,
                only_delivers=how is Opening.DELIVER,
            )

        def create_and_begin() -> Begun:
            self._db.create()
            # It may accept a large run, which takes longer than a worker's session is allowed.
            with self._db.without_lease() as db:
                return db.write(partial(begin, db))

        return self._writer.call(create_and_begin)

    def join(self, begun: Begun, *, seeding: bool, is_first: bool) -> Awaitable[bool]:
        """Returns whether what this worker does is hidden until its run is accepted."""
        settings = self._settings
        wanted = self._wanted

        def enter(tx: Transaction) -> tuple[Walk, bool]:
            self.clock.follow(tx)
            job = job_row(tx, begun.job, lock=True)  # no walk begins while a worker lives
            self._member.join(tx, settings.lease, seeding)
            # If its peers have ended the walk without it, it must not end that a second time.
            run = phases.latest(tx, job)
            has_ended = run.phase != Phase.WALKING and run.ended != begun.ended
            is_late = (has_ended or job.accepted != begun.accepted) and not self._brokered
            if is_late or begun.only_delivers:
                self._member.dismiss(tx)
            self._skips = steering.skips(job)
            self._guide = guide = RunGuide(
                job=job,
                run=job.run if run.phase == Phase.WALKING else None,
                # A broker's work never ends, so it would never be shown.
                hidden=lifecycle.hides_work(tx, job, may_end=not self._brokered),
                basis=number(f"{wanted.code} {job.arguments} {job.scope}")
                if wanted.code and wanted.has_source
                else None,
                budget=settings.budget,
                scope=settings.scope(),
                overrides=wanted.run_overrides,
                notifies=bool(settings.notify),
            )
            walk = Walk(
                number=job.walk,
                draft=job.draft,
                guide=guide,
                offline=wanted.reparse,
                may_fetch=not (settings.budget or wanted.reparse),
                command=begun.command,
                repeats_starts=begun.seeded or not is_first,
                has_input=job.input is not None,
                depth_matters=settings.max_depth is not None,
                keeps_responses=settings.keep_responses,
                skips=patterns.matcher(self._skips),
            )
            return walk, guide.hidden

        def join() -> bool:
            self._job = begun.job
            self._member = membership.Member(self._db, begun.job)
            walk, is_hidden = self._db.write(enter)
            self._exchange = Exchange(self._job, self._member.id, walk, settings, self._brokered)
            self._joined = True
            return is_hidden

        return self._writer.call(join)

    async def close(self, patience: float) -> None:
        """Give back the claims. If the database is out of reach, the next run does that."""

        def leave() -> None:
            joined = self._joined
            self._joined = False
            with self._db:
                if joined:
                    with contextlib.closing(self._member):
                        self._db.write(self._member.leave)

        with contextlib.closing(self._writer), contextlib.suppress(Halted, TimeoutError):
            await asyncio.wait_for(self._writer.call(leave), patience)

    def exchange(self, round_: Round) -> Awaitable[Reply]:
        def exchange() -> Reply:
            self._reap_dead()
            self._heed_skips()
            pages = {o.claim.id: o.page for o in round_.outcomes if o.page}
            packed = dict(zip(pages, pack([*pages.values()]), strict=True))  # with no lock held
            reply = self._exchange.run(self._fenced, round_, packed, self.clock)
            if reply.ended:
                reply.ended = not self._brokered and self._fenced(self._exchange.finish)
                reply.is_busy = not (self._brokered or reply.ended)
            return reply

        def until_dismissed() -> Reply:
            try:
                return exchange()
            except Dismissed:
                if self._brokered:
                    raise
                return Reply(ended=True)

        return self._writer.call(until_dismissed)

    async def stored_page(self, work: int, draft: int | None = None) -> Page | None:
        packed = await self._read(lambda tx: responses.one(tx, work, draft))
        return packed and Page.unpack(packed)

    async def shared_page(self, digest: bytes) -> Page | Lack:
        walk = self._exchange.walk
        packed = await self._read(lambda tx: responses.shared(tx, self._job, walk, digest))
        return packed if isinstance(packed, Lack) else Page.unpack(packed)

    def stored_trouble(self, work: int) -> Awaitable[Trouble | None]:
        return self._read(lambda tx: results.trouble(tx, work))

    def last_gave(self, target: Entry) -> Awaitable[int]:
        """What the accepted answer at a redirect's target held, for this callback."""

        def read(tx: Transaction) -> int:
            found = past.of(tx, [redirects.row_of(tx, self._job, target) or 0])
            return sum(known.gives or 0 for known in found.values())

        return self._read(read)

    def last_filled(self, claim: Claim, target: Entry | None) -> Awaitable[set[str]]:
        """The fields in which the page's accepted items had a value, at any of its addresses."""

        def read(tx: Transaction) -> set[str]:
            rows = [claim.id, claim.target, target and redirects.row_of(tx, self._job, target)]
            run = job_row(tx, self._job).accepted
            found = answers.accepted_census(tx, filter(None, rows), run).values()
            return {name for census in found for name, amount in census.filled.items() if amount}

        return self._read(read)

    def has_just_given_items(self, claim: Claim) -> Awaitable[bool]:
        return self._read(lambda tx: self._guide.has_given_items(tx, self._exchange.walk, claim))

    def shared_values(self, step: str) -> Awaitable[dict[str, Any]]:
        return self._read(lambda tx: answers.shared_values(tx, job_row(tx, self._job), step))

    def notes(self, scope: str) -> Awaitable[list[Note]]:
        return self._read(lambda tx: sessions.load(tx, self._job, scope))

    def good_pages(self, host: str) -> Awaitable[list[Claim]]:
        return self._read(lambda tx: known_good.pages(tx, self._job, host))

    def good_origins(self) -> Awaitable[list[str]]:
        return self._read(lambda tx: known_good.origins(tx, self._job))

    def has_cookies(self) -> Awaitable[bool]:
        return self._read(lambda tx: sessions.has_cookies(tx, self._job))

    def clear_cookies(self, session: str) -> Awaitable[None]:
        return self._write(lambda tx: sessions.clear_cookies(tx, self._job, session))

    def begin_login(self, session: str, known: int) -> Awaitable[tuple[int, bool]]:
        who = self._job, self._member.id, session
        return self._write(lambda tx: sessions.begin_login(tx, *who, known))

    def end_login(self, session: str, notes: list[Note], *, shared: bool) -> Awaitable[int]:
        who = self._job, self._member.id, session
        return self._write(lambda tx: sessions.end_login(tx, *who, notes, shared=shared))

    def unsent(self, stages: tuple[str, ...]) -> Awaitable[list[Message]]:
        return self._write(lambda tx: messages.unsent(tx, self._job, stages))

    def presume_lost(self, stages: tuple[str, ...], silence: float) -> Awaitable[None]:
        return self._write(lambda tx: messages.presume_lost(tx, self._job, stages, silence))

    def receive(
        self, stages: tuple[str, ...], arrivals: list[tuple[Message, Entry]]
    ) -> Awaitable[list[Claim | Message | Verdict]]:
        who = self._job, self._member.id, self._exchange.walk
        return self._write(lambda tx: messages.receive(tx, *who, stages, arrivals))

    def _read(self, query: Callable[[Transaction], T]) -> Awaitable[T]:
        return self._writer.call(partial(self._db.read, query))

    def _write(self, operation: Callable[[Transaction], T]) -> Awaitable[T]:
        return self._writer.call(partial(self._fenced, operation))

    def _fenced(self, operation: Callable[[Transaction], T]) -> T:
        """Commit `operation` exactly once, or raise `Evicted` if our claims are no longer ours."""
        self._member.rounds += 1
        attempts: list[T] = []

        def attempt(tx: Transaction) -> T:
            self._set_back += self.clock.follow(tx)
            if self._set_back:
                clock.set_back(tx, self._job, self._member.id, self._set_back)
            # If it is already counted, the last attempt did commit, and only its answer was lost.
            if self._member.advance(tx):
                attempts.append(operation(tx))
            return attempts[-1]

        result = self._db.write(attempt, has_peers=self._joined and self._exchange.has_peers)
        self._set_back = 0
        return result

    def _heartbeat(self) -> None:
        if self._joined:
            self._fenced(lambda _: None)

    def _heed_skips(self) -> None:
        """`crawl skip` has trimmed the queue, but this worker may have added to it since."""
        if time.monotonic() > self._heeded_at + _HEEDING:
            self._heeded_at = time.monotonic()
            skips = self._db.read(lambda tx: steering.skips(job_row(tx, self._job)))
            if new := set(skips).difference(self._skips):
                self._fenced(lambda tx: steering.skip_queued(tx, self._job, new))
            if skips != self._skips:
                self._skips = skips
                self._exchange.walk = self._exchange.walk._replace(skips=patterns.matcher(skips))

    def _reap_dead(self) -> None:
        now = time.monotonic()
        # After an outage of the database, everyone looks silent. Give them a lease to return.
        is_due = now > max(self._reaped_at + _REAPING, self._db.troubled_at + self._settings.lease)
        if is_due and self._exchange.has_peers:
            self._reaped_at = now
            self._fenced(lambda tx: membership.reap_dead(self._db, tx, self._job))
