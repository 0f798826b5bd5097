"""A worker's time, which never runs backwards.

It follows the database's clock. If that is set back, the worker's runs ahead of it from then on,
and times are converted on their way to and from the store.
"""

import time
from dataclasses import replace

import sqlalchemy as sa

from crawler.records.rounds import Health, Reply, Round
from crawler.records.work import WHEN_IDLE
from crawler.store.db.rows import job_row
from crawler.store.db.schema import queues, work, workers
from crawler.store.db.transaction import Transaction

_TOLERANCE = 0.1  # seconds
_JUMP = 0.5


class Clock:
    def __init__(self) -> None:
        self._origin = time.time() - time.monotonic()
        self._ahead = 0.0
        self._is_set = False

    def __call__(self) -> float:
        return self._origin + time.monotonic()

    def follow(self, tx: Transaction) -> float:
        """Returns by how much the database's clock has been set back, if it has."""
        before = self()
        now = tx.now + self._ahead
        after = self()
        if not self._is_set or now > after + _TOLERANCE:
            self._origin += now - after
            self._is_set = True
        elif before > now + _JUMP:
            self._ahead += before - now
            return before - now
        return 0

    def to_store(self, round_: Round) -> Round:
        if not (shift := -self._ahead):
            return round_
        outcomes = [
            replace(
                one,
                due=_at(one.due, shift),
                started=one.started + shift,
                ended=one.ended and one.ended + shift,
            )
            for one in round_.outcomes
        ]
        demands = {
            name: one._replace(
                next_at=one.next_at + shift, health=one.health and _health(one.health, shift)
            )
            for name, one in round_.demands.items()
        }
        return replace(round_, outcomes=outcomes, demands=demands)

    def from_store(self, reply: Reply) -> Reply:
        if shift := self._ahead:
            reply.shares = [
                one._replace(next_at=one.next_at + shift, health=_health(one.health, shift))
                for one in reply.shares
            ]
        return reply


def _at(moment: float | None, shift: float) -> float | None:
    return moment and moment + shift


def _health(health: Health, shift: float) -> Health:
    paused_until = health.paused_until + shift
    down_since = _at(health.down_since, shift)
    return health._replace(paused_until=paused_until, down_since=down_since)


def set_back(tx: Transaction, job: int, worker: int, seconds: float) -> None:
    """Move the job's stored times with the clock. The first worker to notice does that for all."""
    job_row(tx, job, lock=True)
    heartbeat = tx.scalar(sa.select(workers.c.heartbeat).where(workers.c.id == worker))
    if not heartbeat or heartbeat <= tx.now:
        return
    for table, names, which in (
        (workers, ["heartbeat"], workers.c.heartbeat > tx.now),
        (queues, ["due", "next_at", "paused_until", "down_since"], sa.true()),
        (work, ["due"], work.c.due < WHEN_IDLE),
    ):
        moved = {name: table.c[name] - seconds for name in names}
        tx.execute(sa.update(table).where(table.c.job == job, which).values(moved))
