"""Who is working on a job, and what happens to the claims of one who stops.

A worker's id is the fence on its claims. Every transaction of a worker first updates its own row,
and goes no further if that is gone. Reaping a worker deletes the row and frees its claims in one
transaction, so a claim is never both freed and committed.

A crash is not a failure. Work that was in flight in `_SUSPECT` deaths runs with nothing beside it,
and fails only if a parent process sees its worker die then. A user who kills the command kills
that parent too.
"""

import fcntl
import os
import secrets
import socket
from pathlib import Path

import sqlalchemy as sa

from crawler.records.rounds import Dismissed, Evicted
from crawler.records.work import WHEN_IDLE, Mode, State
from crawler.store.db import rows
from crawler.store.db.database import Database
from crawler.store.db.rows import WorkerRow, in_walk
from crawler.store.db.schema import work, workers
from crawler.store.db.transaction import Transaction
from crawler.store.frontier.counts import Counts

_SUSPECT = 3
_MEMBERS = rows.select(WorkerRow, workers).where(workers.c.job == sa.bindparam("job"))
_locks: set[int] = set()


def _drop_locks() -> None:
    while _locks:
        os.close(_locks.pop())


# Or a process pool that outlives its worker would keep that worker looking alive.
os.register_at_fork(after_in_child=_drop_locks)


class Member:
    """A worker's identity, and a lock that the OS frees the instant its process ends."""

    def __init__(self, db: Database, job: int) -> None:
        self.id = secrets.randbits(62) + 1
        self.rounds = 0
        self._job = job
        self._path = _lock_path(db, self.id)
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        self._lock = os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600)
        _locks.add(self._lock)
        fcntl.flock(self._lock, fcntl.LOCK_EX)

    def join(self, tx: Transaction, lease: float, seeding: bool) -> None:
        name = _process_name(os.getpid())
        row = WorkerRow(self.id, self._job, name, tx.now, tx.now, lease, seeding=int(seeding))
        tx.insert(workers, [row], ignore=True)

    def advance(self, tx: Transaction) -> bool:
        """The fence. Returns false if the database has already counted this many `rounds`."""
        update = f"UPDATE {workers.name} SET heartbeat={tx.mark}, rounds={tx.mark}"
        where = f" WHERE id={tx.mark} AND rounds<{tx.mark} AND dismissed=0"
        if tx.sql(update + where, (tx.now, self.rounds, self.id, self.rounds)).rowcount:
            return True
        dismissed = tx.scalar(sa.select(workers.c.dismissed).where(workers.c.id == self.id))
        if dismissed != 0:
            raise Dismissed if dismissed else Evicted
        return False

    def dismiss(self, tx: Transaction) -> None:
        tx.set(workers, [self.id], dismissed=1)

    def leave(self, tx: Transaction) -> None:
        _release(Counts(tx, self._job), self.id, deaths=0)

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        _locks.discard(self._lock)
        os.close(self._lock)


def members(tx: Transaction, job: int) -> list[WorkerRow]:
    return tx.rows(WorkerRow, _MEMBERS, job=job)


def is_alive(db: Database, tx: Transaction, member: WorkerRow) -> bool:
    """Of a worker on another machine, only its heartbeat is known."""
    if member.heartbeat + member.lease <= tx.now:
        return False
    try:
        with _lock_path(db, member.id).open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return db.path is None
    except OSError:
        return True
    return False


def any_alive(db: Database, tx: Transaction) -> bool:
    """Of any job."""
    return any(is_alive(db, tx, one) for one in tx.rows(WorkerRow, rows.select(WorkerRow, workers)))


def reap_dead(db: Database, tx: Transaction, job: int) -> int:
    """Returns how many workers remain."""
    everyone = members(tx, job)
    dead = [member for member in everyone if not is_alive(db, tx, member)]
    return len(everyone) - sum(_reap(db, tx, member) for member in dead)


def reap_child(db: Database, tx: Transaction, job: int, pid: int, how: str) -> None:
    for member in members(tx, job):
        if member.name == _process_name(pid):
            _reap(db, tx, member, how)


def most_deaths(tx: Transaction, job: int) -> int:
    """The most that any work has been in flight in, if no worker is now alive."""
    deaths = work.c.crashes + sa.case((work.c.state == State.CLAIMED, 1), else_=0)
    suspect = sa.and_(work.c.job == job, work.c.due == WHEN_IDLE)
    most = sa.select(sa.func.max(deaths))
    return max(
        tx.scalar(most.where(which)) or 0 for which in (in_walk(job, State.CLAIMED), suspect)
    )


def _reap(db: Database, tx: Transaction, member: WorkerRow, seen: str | None = None) -> bool:
    """`seen` says how its parent saw its process end."""
    unchanged = (workers.c.id == member.id, workers.c.rounds == member.rounds)
    if not tx.scalar(sa.select(workers.c.id).where(*unchanged).with_for_update(skip_locked=True)):
        return False
    counts = Counts(tx, member.job)
    held = _held_by(member.id)
    if seen and len(counts.select(held, limit=2)) == 1:
        error = f"the process ended ({seen}) while this was the only work in it"
        ending = {
            "cause": "crashed the process",
            "error": error,
            "updated": tx.now,
            "response": None,
        }
        suspect = work.c.crashes >= _SUSPECT
        counts.move_all(held, suspect, to=State.FAILED, mode=Mode.FETCH, **ending)
    deaths = work.c.crashes + 1
    counts.move_all(held, deaths >= _SUSPECT, to=State.WAITING, due=WHEN_IDLE, crashes=deaths)
    _release(counts, member.id, deaths=1)
    _lock_path(db, member.id).unlink(missing_ok=True)
    return True


def _release(counts: Counts, worker: int, *, deaths: int) -> None:
    held = _held_by(worker)
    crashes = work.c.crashes + deaths
    counts.move_all(held, to=State.READY, crashes=crashes)
    counts.flush()
    counts.tx.execute(sa.delete(workers).where(workers.c.id == worker))


def _held_by(worker: int) -> sa.ColumnElement[bool]:
    return sa.and_(work.c.state == State.CLAIMED, work.c.worker == worker)


def _process_name(pid: int) -> str:
    return f"{socket.gethostname()}:{pid}"


def _lock_path(db: Database, worker: int) -> Path:
    return db.lock_folder / f"crawler-{worker:x}.lock"
