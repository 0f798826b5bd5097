"""What sites have told us (cookies and robots.txt), and whose turn it is to sign in."""

from typing import Any, NamedTuple

import sqlalchemy as sa

from crawler.records.rounds import COOKIES, ROBOTS, Note, Round, session_of
from crawler.records.work import digest
from crawler.store.db.schema import jobs, logins, notes, workers
from crawler.store.db.transaction import Transaction
from crawler.text.printing import printable

_LOAD = sa.select(*notes.c["scope", "name", "value", "changed"]).where(
    notes.c.job == sa.bindparam("job"), notes.c.scope_digest == sa.bindparam("scope")
)
_ARE_COOKIES = notes.c.scope.startswith(COOKIES)
_CHANGED = (
    sa.select(notes.c.scope, sa.func.sum(notes.c.stored))
    .where(notes.c.job == sa.bindparam("job"), notes.c.worker != sa.bindparam("worker"))
    .where(notes.c.stored >= sa.bindparam("since"), _ARE_COOKIES)
    .group_by(notes.c.scope)
)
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
    session: bytes | None


class _LoginRow(NamedTuple):
    job: int
    digest: bytes
    session: str
    worker: int


def _owner(session: str | None) -> bytes | None:
    return digest(session) if session else None


def load(tx: Transaction, job: int, scope: str) -> list[Note]:
    return [Note(*row) for row in tx.execute(_LOAD, {"job": job, "scope": digest(scope)})]


def save(tx: Transaction, job: int, worker: int, changed: list[Note]) -> None:
    latest = {(digest(note.scope), digest(note.name)): note for note in changed}
    rows = [
        _NoteRow(
            job, *key, scope, printable(name), value, at, tx.now, worker, _owner(session_of(scope))
        )
        for key, (scope, name, value, at) in sorted(latest.items())
    ]
    tx.insert(notes, rows, merge=_REPLACE)


def has_cookies(tx: Transaction, job: int) -> bool:
    cookies = (notes.c.job == job, _ARE_COOKIES)
    return tx.scalar(sa.select(notes.c.job).where(*cookies).limit(1)) is not None


def changed_by_peers(tx: Transaction, job: int, worker: int, since: float) -> dict[str, float]:
    """Each scope of cookies that changed, with a figure that changes again if it does."""
    found = tx.execute(_CHANGED, {"job": job, "worker": worker, "since": since})
    return {row[0]: row[1] for row in found}


def clear_cookies(tx: Transaction, job: int, session: str) -> None:
    theirs = (notes.c.job == job, notes.c.session == _owner(session), _ARE_COOKIES)
    tx.execute(sa.delete(notes).where(*theirs))


def forget(tx: Transaction, job: int, *, cookies: bool) -> None:
    """Each robots.txt, and with `cookies` those of every session."""
    which = notes.c.scope.startswith(ROBOTS) | (_ARE_COOKIES if cookies else sa.false())
    tx.execute(sa.delete(notes).where(notes.c.job == job, which))


def _last_login(tx: Transaction, job: int, *, lock: bool) -> int:
    query = sa.select(jobs.c.logins).where(jobs.c.id == job)
    return int(tx.scalar(query.with_for_update() if lock else query))


def _states(job: int) -> sa.Select[Any, Any, Any]:
    """Each session's latest login, and the live worker that is doing its next."""
    query = sa.select(logins.c.session, logins.c.number, workers.c.id).where(logins.c.job == job)
    return query.outerjoin_from(logins, workers, workers.c.id == logins.c.worker)


def is_signing_in(tx: Transaction, job: int) -> bool:
    return tx.execute(_states(job).where(workers.c.id.is_not(None)).limit(1)).first() is not None


def reconcile(
    tx: Transaction, job: int, worker: int, round_: Round
) -> tuple[list[Note], dict[str, int]]:
    """The round's notes that still hold, and the logins that its worker has not heard of."""
    news: dict[str, int] = {}
    if _last_login(tx, job, lock=bool(round_.logins)) > round_.last_login:
        found = tx.execute(_states(job).where(logins.c.number > round_.last_login))
        news = {session: number for session, number, _ in found}
    if not round_.logins:
        return round_.notes, news
    # A sign-in page's cookies must not replace those of a peer's new login.
    noted = _states(job).where(logins.c.digest.in_([*map(digest, round_.logins)]))
    outdated = {
        session
        for session, number, busy in tx.execute(noted)
        if number > round_.logins[session] or busy not in (None, worker)
    }
    return [note for note in round_.notes if session_of(note.scope) not in outdated], news


def begin_login(
    tx: Transaction, job: int, worker: int, session: str, known: int
) -> tuple[int, bool]:
    """The number of the session's latest login, and whether this worker is to do another."""
    _last_login(tx, job, lock=True)
    found = tx.execute(_states(job).where(logins.c.digest == digest(session))).first()
    _, number, busy = found or (session, 0, None)
    if number != known or busy not in (None, worker):
        return number, False
    tx.insert(logins, [_LoginRow(job, digest(session), session, worker)], merge={"worker": "{new}"})
    return number, True


def end_login(
    tx: Transaction, job: int, worker: int, session: str, changed: list[Note], *, shared: bool
) -> int:
    """The number of the session's latest login, which is this one if peers can use it."""
    number = _last_login(tx, job, lock=True) + 1
    save(tx, job, worker, changed)
    this = (logins.c.job == job, logins.c.digest == digest(session))
    tx.execute(sa.update(logins).where(*this).values(worker=None))
    if shared:
        tx.execute(sa.update(logins).where(*this).values(number=number))
        tx.execute(sa.update(jobs).where(jobs.c.id == job).values(logins=number))
    return int(tx.scalar(sa.select(logins.c.number).where(*this)))
