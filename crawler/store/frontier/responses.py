"""Stored responses. Each is known by its row and by the draft that fetched it."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import sqlalchemy as sa

from crawler.memory.grouping import chunks
from crawler.records.page import PackedPage, Page, StoredPage, is_redirects_only
from crawler.records.request import Spec
from crawler.records.work import DOWNLOAD, NOT_THERE, Claim, Lack, State
from crawler.store.db.rows import in_walk
from crawler.store.db.schema import responses, work, workers
from crawler.store.db.transaction import Transaction
from crawler.store.frontier.walk import Walk

_PART = 2**20
_SMALL = 2**17  # a body that travels with its claim
_IS_CURRENT = sa.and_(responses.c.work == work.c.id, responses.c.draft == work.c.response)
_PARTS = sa.select(responses.c.head, responses.c.body).order_by(responses.c.part)
_OF_ROW = _PARTS.join(work, _IS_CURRENT).where(work.c.id == sa.bindparam("work"))
_OF_DRAFT = _PARTS.where(
    responses.c.work == sa.bindparam("work"),
    responses.c.draft == sa.bindparam("draft"),
)


class StoredExchange(NamedTuple):
    request: Spec
    is_download: bool
    page: Page
    fetched: float


class _Source(NamedTuple):
    id: int
    walk: int
    state: int
    status: int | None
    target: int | None


class _Part(NamedTuple):
    work: int
    draft: int
    part: int
    head: str | None
    fetched: float
    body: bytes


def store(tx: Transaction, draft: int, pages: dict[int, tuple[PackedPage, float]]) -> None:
    """In place of those that this draft had for the same rows. Each comes with when it arrived."""
    for chunk in chunks(pages):
        where = f"draft={draft} AND work IN {tx.marks(len(chunk))}"
        tx.sql(f"DELETE FROM {responses.name} WHERE {where}", chunk)
    parts = [
        _Part(id_, draft, at // _PART, None if at else head, fetched, body[at : at + _PART])
        for id_, ((head, body), fetched) in pages.items()
        for at in range(0, len(body), _PART)
    ]
    tx.insert(responses, parts)


def attach(tx: Transaction, claims: list[Claim]) -> list[Claim]:
    """Give each claim that needs it its own response, or that of the row that it redirects to."""
    needy = (
        claim for claim in claims if claim.url and (claim.uses_stored or claim.gave is not None)
    )
    ids = [id_ for claim in needy for id_ in (claim.id, claim.target) if id_]
    query = (
        f"SELECT work, draft, head, CASE WHEN length(body) < {_SMALL} THEN body END, "
        "fetched, error IS NULL "
        f"FROM {work.name} JOIN {responses.name} ON work=id AND draft=response "
        "WHERE part=0 AND id IN "
    )
    found: dict[int | None, StoredPage] = {}
    sound: set[int | None] = set()
    for chunk in chunks(ids):
        for id_, draft, head, body, fetched, is_sound in tx.sql(
            query + tx.marks(len(chunk)), chunk
        ).fetchall():
            found[id_] = StoredPage(id_, draft, head, body or b"", fetched)
            if is_sound:
                sound.add(id_)

    def response(claim: Claim) -> StoredPage | None:
        own = found.get(claim.id)
        if not (own and is_redirects_only(own.head)):
            return own
        # The redirects of a failure led to no response, whatever their target has.
        if claim.id in sound and claim.target in sound:
            target = found[claim.target]
            return None if is_redirects_only(target.head) else target._replace(source=own.head)
        return None

    return [claim._replace(stored=response(claim)) for claim in claims] if found else claims


def one(tx: Transaction, row: int, draft: int | None = None) -> PackedPage | None:
    """The response that this draft fetched, or else the one that the row goes by."""
    query = _OF_ROW if draft is None else _OF_DRAFT
    parts = tx.execute(query, {"work": row, "draft": draft}).all()
    if not parts or is_redirects_only(parts[0].head):
        return None
    return PackedPage(parts[0].head, b"".join(part.body for part in parts))


def shared(tx: Transaction, job: int, walk: Walk, digest: bytes) -> PackedPage | Lack:
    """The response that gave this page its answer."""
    found = tx.lookup(_Source, work.c.digest, [digest], job=job)
    row = next((row for row in found if row.walk == walk.number), None)
    if row is None:
        return Lack.PENDING if _may_find_more(tx, job) else Lack.UNREQUESTED
    if row.state < State.DEFERRED:
        return Lack.PENDING
    if row.state == State.DONE:
        return one(tx, row.id) or one(tx, row.target or 0) or Lack.NOT_THERE
    if row.state in (State.DEFERRED, State.SKIPPED) or row.status in NOT_THERE:
        return Lack.NOT_THERE
    return Lack.HANDLED if row.state == State.HANDLED else Lack.FAILED


def _may_find_more(tx: Transaction, job: int) -> bool:
    """Whether `start()` or other work is under way, not counting what also waits for a response."""
    is_plain = work.c.spec.is_(None) | ~work.c.spec.contains('"reuse":true')
    is_pending = in_walk(job, State.READY, State.WAITING, State.CLAIMED)
    is_seeding = sa.exists().where(workers.c.job == job, workers.c.seeding == 1)
    return bool(tx.scalar(sa.select(sa.exists().where(is_pending, is_plain) | is_seeding)))


def every(
    tx: Transaction, draft: sa.ColumnElement[int], rows: sa.Select[int]
) -> Iterator[StoredExchange]:
    """For each of these rows the response of that draft, even if it holds only redirects."""
    is_its = (responses.c.work == work.c.id) & (responses.c.draft == draft)
    query = rows.with_only_columns(responses, work.c.spec, work.c.step).join(responses, is_its)
    query = query.order_by(responses.c.work, responses.c.part)
    for _, group in groupby(tx.stream(query, rows=16), lambda row: row.work):
        parts = [*group]
        packed = PackedPage(parts[0].head, b"".join(part.body for part in parts))
        request = Spec.unpack(parts[0].spec)
        is_download = parts[0].step == DOWNLOAD
        yield StoredExchange(request, is_download, Page.unpack(packed), parts[0].fetched)
