"""Who is working on a job, and what happens to the claims of one who stops.

A worker's id is the fence on its claims. Every transaction of a worker first updates its own row,
and goes no further if that is gone. Burying a worker deletes the row and frees its claims in one
transaction, so a claim is never both freed and committed.

A crash is not a failure. Work that was in flight in `WATCHED` deaths makes the next run fork its
workers, so that their parent sees how they end. Only a death that a parent witnessed takes work
further: to a process of its own, and if that dies too, to `failed`. A user who kills the command
kills the witness.
"""

import fcntl
import os
import secrets
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from crawler.records.work import Mode, State
from crawler.store.database import Database
from crawler.store.ledger import Ledger
from crawler.store.schema import work, workers
from crawler.store.transaction import Transaction

WATCHED = 2
CRASHED = "crashed the process"


def process_name(pid: int) -> str:
    return f"{socket.gethostname()}:{pid}"


def _lock_path(db: Database, worker: int) -> Path:
    return db.lock_folder / f"crawler-{worker:x}.lock"


class Membership:
    """A worker's identity, and a lock that the OS frees the instant its process ends."""

    def __init__(self, db: Database) -> None:
        self.id = secrets.randbits(62) + 1
        self._path = _lock_path(db, self.id)
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        self._lock = os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600)
        fcntl.flock(self._lock, fcntl.LOCK_EX)

    def enrol(self, tx: Transaction, job: int, lease: float, seeding: bool) -> None:
        row = (self.id, job, process_name(os.getpid()), tx.now, tx.now, lease, int(seeding))
        tx.insert(workers, "id job name started heartbeat lease seeding", [row], ignore=True)

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        os.close(self._lock)


def has_exited(db: Database, worker: int) -> bool:
    """Whether the worker is known to be gone. Of one on another machine, nothing is known."""
    try:
        with _lock_path(db, worker).open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return db.path is not None
    except OSError:
        return False
    return True


def members(tx: Transaction, job: int) -> Sequence[Any]:
    return tx.execute(sa.select(workers).where(workers.c.job == job)).all()


def is_alive(db: Database, tx: Transaction, member: Any) -> bool:
    return member.heartbeat + member.lease > tx.now and not has_exited(db, member.id)


def bury_dead(db: Database, tx: Transaction, job: int) -> int:
    """Returns how many workers remain."""
    everyone = members(tx, job)
    dead = [member for member in everyone if not is_alive(db, tx, member)]
    return len(everyone) - sum(bury(db, tx, member) for member in dead)


def bury(
    db: Database, tx: Transaction, member: Any, *, witnessed: str | None = None, alone: bool = False
) -> bool:
    """`witnessed` says how its process ended. It was `alone` if it held a single suspect."""
    unchanged = (workers.c.id == member.id, workers.c.rounds == member.rounds)
    if not tx.scalar(sa.select(workers.c.id).where(*unchanged).with_for_update(skip_locked=True)):
        return False
    ledger, crashes = Ledger(tx, member.job), work.c.crashes
    held = (work.c.state == State.CLAIMED, work.c.worker == member.id)
    if witnessed and alone:
        error = f"the process ended ({witnessed}) while this was the only work in it"
        ending = {"cause": CRASHED, "error": error, "updated": tx.now, "mode": int(Mode.AGAIN)}
        ledger.move_all(*held, to=State.FAILED, **ending)
    suspect = crashes >= WATCHED if witnessed else crashes > WATCHED
    ledger.move_all(*held, suspect, to=State.SUSPECT, crashes=WATCHED + 1)
    counted = sa.case((crashes < WATCHED, crashes + 1), else_=crashes)
    release(ledger, member.id, crashes=counted)
    _lock_path(db, member.id).unlink(missing_ok=True)
    return True


def release(ledger: Ledger, worker: int, **values: Any) -> None:
    """Free a worker's claims and strike it from the roster."""
    held = (work.c.state == State.CLAIMED, work.c.worker == worker)
    ledger.move_all(*held, work.c.mode == Mode.REPLAY, to=State.REPLAY, **values)
    ledger.move_all(*held, to=State.READY, **values)
    ledger.flush()
    ledger.tx.execute(sa.delete(workers).where(workers.c.id == worker))


def needs_witness(tx: Transaction, job: int) -> bool:
    """Whether any work has been in flight in enough deaths to be watched."""
    held = sa.and_(work.c.state == State.CLAIMED, work.c.crashes + 1 >= WATCHED)
    return has_suspects(tx, job) or _exists(tx, job, held)


def has_suspects(tx: Transaction, job: int) -> bool:
    return _exists(tx, job, work.c.state == State.SUSPECT)


def _exists(tx: Transaction, job: int, condition: Any) -> bool:
    return bool(tx.scalar(sa.select(work.c.id).where(work.c.job == job, condition).limit(1)))
