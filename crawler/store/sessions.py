"""What sites have told us (cookies and robots.txt), and whose turn it is to sign in."""

from typing import NamedTuple

import sqlalchemy as sa

from crawler.records.rounds import COOKIES, Note
from crawler.records.work import digest
from crawler.store.schema import jobs, notes, workers
from crawler.store.transaction import Transaction
from crawler.text import printable

_LOAD = sa.select(*notes.c["scope", "name", "value", "changed"]).where(
    notes.c.job == sa.bindparam("job"), notes.c.scope_digest == sa.bindparam("scope")
)
_ARE_COOKIES = notes.c.scope.startswith(COOKIES)
_REPLACE = dict.fromkeys(("value", "changed", "stored", "worker"), "{new}")


class _NoteRow(NamedTuple):
    job: int
    scope_digest: bytes
    name_digest: bytes
    scope: str
    name: str
    value: str | None
    changed: float
    stored: float
    worker: int


def load(tx: Transaction, job: int, scope: str) -> list[Note]:
    return [Note(*row) for row in tx.execute(_LOAD, {"job": job, "scope": digest(scope)})]


def save(tx: Transaction, job: int, worker: int, changed: list[Note]) -> None:
    latest = {(digest(note.scope), digest(note.name)): note for note in changed}
    rows = [
        _NoteRow(job, *key, scope, printable(name), value, changed_at, tx.now, worker)
        for key, (scope, name, value, changed_at) in sorted(latest.items())
    ]
    tx.insert(notes, rows, merge=_REPLACE)


def has_cookies(tx: Transaction, job: int) -> bool:
    cookies = (notes.c.job == job, _ARE_COOKIES)
    return tx.scalar(sa.select(notes.c.job).where(*cookies).limit(1)) is not None


def changed_by_peers(tx: Transaction, job: int, worker: int, since: float) -> dict[str, float]:
    """Each scope of cookies that changed, with a figure that changes again if it does."""
    recent = (notes.c.job == job, notes.c.stored >= since, notes.c.worker != worker)
    query = sa.select(notes.c.scope, sa.func.sum(notes.c.stored)).group_by(notes.c.scope)
    return {row[0]: row[1] for row in tx.execute(query.where(*recent, _ARE_COOKIES))}


def login_state(tx: Transaction, job: int, *, lock: bool = False) -> tuple[int, int | None]:
    """How many logins there have been, and the live worker that is doing the next."""
    query = sa.select(jobs.c.logins, jobs.c.login_worker).where(jobs.c.id == job)
    logins, worker = tx.execute(query.with_for_update() if lock else query).one()
    return logins, worker and tx.scalar(sa.select(workers.c.id).where(workers.c.id == worker))


def begin_login(tx: Transaction, job: int, worker: int, known: int) -> tuple[int, bool]:
    """The number of logins, and whether this worker is to do another."""
    logins, busy = login_state(tx, job, lock=True)
    if logins != known or busy not in (None, worker):
        return logins, False
    tx.execute(sa.update(jobs).where(jobs.c.id == job).values(login_worker=worker))
    return logins, True


def end_login(tx: Transaction, job: int, worker: int, logins: int, changed: list[Note]) -> None:
    save(tx, job, worker, changed)
    mine = (jobs.c.id == job, jobs.c.login_worker == worker)
    tx.execute(sa.update(jobs).where(*mine).values(login_worker=None, logins=logins))
