"""A worker's side of the store. Each operation is one transaction, on a thread of its own.

Whatever instant a process dies at, each has happened whole or not at all. What it leaves behind
is claims, which `membership` gives back.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from crawler import patterns
from crawler.errors import Halted
from crawler.records.message import Message, Verdict
from crawler.records.page import Page, pack
from crawler.records.rounds import Note, Reply, Round
from crawler.records.summary import Begun
from crawler.records.work import Claim, Entry, Trouble
from crawler.settings import Settings
from crawler.store import jobs
from crawler.store.db.database import Database
from crawler.store.db.transaction import Transaction
from crawler.store.frontier import (
    known_good,
    membership,
    messages,
    responses,
    results,
    sessions,
    steering,
)
from crawler.store.frontier.exchange import Exchange
from crawler.store.frontier.writer import Writer
from crawler.store.queries import reports
from crawler.store.runs import walks
from crawler.store.runs.revisit import Walk

T = TypeVar("T")

_HEEDING = 0.25
_REAPING = 0.5  # how often to look for dead peers


class Frontier:
    """`join` comes before all but `begin`. With `brokered`, tasks are claimed by message."""

    _member: membership.Member
    _exchange: Exchange

    def __init__(self, db: str, settings: Settings, *, reparse: bool, brokered: bool) -> None:
        self.skew = 0.0  # the database's clock minus this machine's
        self._settings, self._reparse, self._brokered = settings, reparse, brokered
        self._db = Database(db, lease=settings.lease, patience=settings.outage_patience)
        self._writer = Writer(min(1, settings.lease / 6), self._heartbeat)
        self._joined = False
        self._reaped_at = self._heeded_at = 0.0

    def begin(self, wanted: jobs.Definition, sites: frozenset[str]) -> Awaitable[Begun]:
        """Create or check the job, and make it ready for this run."""

        def begin(tx: Transaction) -> Begun:
            job, is_running = jobs.begin(self._db, tx, wanted)
            walks.begin(tx, job, wanted, is_running=is_running)
            steering.apply_scope(tx, job, wanted.settings)
            jobs.check_steps(tx, job.id, wanted.has_step)
            job, totals = jobs.get(tx, job.name), reports.totals(tx, job.id)
            return Begun(job.id, totals, bool(job.seeded), sites, job.commands)

        def create_and_begin() -> Begun:
            self._db.create()
            return self._db.write(begin)

        return self._writer.call(create_and_begin)

    def join(self, begun: Begun, *, seeding: bool) -> Awaitable[None]:
        settings = self._settings

        def enter(tx: Transaction) -> Walk:
            job = jobs.locked(tx, begun.job)  # no walk begins while a worker lives
            self._member.join(tx, settings.lease, seeding)
            limits = settings.max_depth is not None, settings.keep_responses
            self._name, self._skips = job.name, steering.skips(job)
            skips = patterns.matcher(self._skips)
            return Walk(job.run, bool(job.replaying), begun.command, *limits, skips)

        def join() -> None:
            self._job, self._member = begun.job, membership.Member(self._db, begun.job)
            self._walk, self._joined = self._db.write(enter), True
            self._exchange = Exchange(
                self._job, self._member.id, self._walk, settings, self._reparse, self._brokered
            )

        return self._writer.call(join)

    async def close(self, patience: float) -> None:
        """Give back the claims. If the database is out of reach, the next run does that."""

        def leave() -> None:
            joined, self._joined = self._joined, False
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
            reply = self._exchange.run(self._fenced, round_, packed)
            reply.ended = reply.ended and not self._brokered and self._fenced(self._exchange.sweep)
            return reply

        return self._writer.call(exchange)

    async def stored_page(self, work: int) -> Page | None:
        packed = await self._read(lambda tx: responses.one(tx, work))
        return packed and Page.unpack(packed)

    def stored_trouble(self, work: int) -> Awaitable[Trouble | None]:
        return self._read(lambda tx: results.trouble(tx, work))

    def notes(self, scope: str) -> Awaitable[list[Note]]:
        return self._read(lambda tx: sessions.load(tx, self._job, scope))

    def served_pages(self, host: str) -> Awaitable[list[Claim]]:
        return self._read(lambda tx: known_good.pages(tx, self._job, host))

    def served_origins(self) -> Awaitable[list[str]]:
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
        who = self._job, self._member.id, self._walk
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
            # If it is already counted, the last attempt did commit, and only its answer was lost.
            if self._member.advance(tx):
                attempts.append(operation(tx))
            if abs(tx.skew - self.skew) > 0.1:
                self.skew = tx.skew
            return attempts[-1]

        return self._db.write(attempt)

    def _heartbeat(self) -> None:
        if self._joined:
            self._fenced(lambda _: None)

    def _heed_skips(self) -> None:
        """`crawl skip` has trimmed the queue, but this worker may have added to it since."""
        if time.monotonic() > self._heeded_at + _HEEDING:
            self._heeded_at = time.monotonic()
            skips = self._db.read(lambda tx: steering.skips(jobs.get(tx, self._name)))
            if new := set(skips).difference(self._skips):
                self._fenced(lambda tx: steering.skip_queued(tx, self._job, new))
            if skips != self._skips:
                self._skips = skips
                self._exchange.walk = self._walk._replace(skips=patterns.matcher(skips))

    def _reap_dead(self) -> None:
        now = time.monotonic()
        # After an outage of the database, everyone looks silent. Give them a lease to return.
        is_due = now > max(self._reaped_at + _REAPING, self._db.troubled_at + self._settings.lease)
        if is_due and self._exchange.has_peers:
            self._reaped_at = now
            self._fenced(lambda tx: membership.reap_dead(self._db, tx, self._job))
