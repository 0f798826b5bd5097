"""Stored responses. Each row has its latest."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import sqlalchemy as sa

from crawler.records.page import PackedPage, Page, StoredPage, is_trail
from crawler.records.work import Claim, Mode, State
from crawler.store.db.schema import responses, work
from crawler.store.db.transaction import Transaction, chunks

_PART = 2**20
_SMALL = 2**15  # a body that travels with its claim
_PAGE = (
    sa.select(responses.c.head, responses.c.body)
    .where(responses.c.work == sa.bindparam("work"))
    .order_by(responses.c.part)
)


class Exchange(NamedTuple):
    spec: str | None  # of its request
    page: Page
    fetched: float


class _Part(NamedTuple):
    work: int
    part: int
    head: str | None
    fetched: float
    body: bytes


def replace(tx: Transaction, pages: dict[int, PackedPage], replaced: Iterable[int]) -> None:
    tx.delete(responses.c.work, replaced)
    parts = [
        _Part(id_, at // _PART, None if at else head, tx.now, body[at : at + _PART])
        for id_, (head, body) in pages.items()
        for at in range(0, len(body), _PART)
    ]
    tx.insert(responses, parts)


def attach(tx: Transaction, claims: list[Claim]) -> list[Claim]:
    """Give each claim that needs it its own response, or that of the row that it redirects to."""
    ids = [i for c in claims if c.mode >= Mode.REVISIT for i in (c.id, c.landing) if i]
    columns = f"work, head, CASE WHEN length(body) < {_SMALL} THEN body END"
    found: dict[int | None, StoredPage] = {}
    for chunk in chunks(ids):
        where = f"part=0 AND work IN {tx.marks(len(chunk))}"
        rows = tx.sql(f"SELECT {columns} FROM {responses.name} WHERE {where}", chunk).fetchall()
        found |= {id_: StoredPage(id_, head, body or b"") for id_, head, body in rows}
    if not found:
        return claims
    return [c._replace(stored=_response(found.get(c.id), found.get(c.landing))) for c in claims]


def _response(own: StoredPage | None, landing: StoredPage | None) -> StoredPage | None:
    if own and not is_trail(own.head):
        return own
    if landing and not is_trail(landing.head):
        return landing._replace(trail=own.head if own else None)
    return None


def one(tx: Transaction, work_id: int) -> PackedPage | None:
    parts = tx.execute(_PAGE, {"work": work_id}).all()
    if not parts or is_trail(parts[0].head):
        return None
    return PackedPage(parts[0].head, b"".join(part.body for part in parts))


def every(tx: Transaction, job: int) -> Iterator[Exchange]:
    """Trails too."""
    query = sa.select(responses, work.c.spec).join(work, work.c.id == responses.c.work)
    query = query.where(work.c.job == job, work.c.state != State.GONE)
    ordered = tx.stream(query.order_by(responses.c.work, responses.c.part), rows=16)
    for _, group in groupby(ordered, lambda row: row.work):
        parts = [*group]
        packed = PackedPage(parts[0].head, b"".join(part.body for part in parts))
        yield Exchange(parts[0].spec, Page.unpack(packed), parts[0].fetched)
