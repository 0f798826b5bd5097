"""Stored responses. Each row has its latest."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import sqlalchemy as sa

from crawler.records.page import PackedPage, Page, StoredPage
from crawler.records.work import DOWNLOAD, Claim, Mode, State
from crawler.store.schema import responses, work
from crawler.store.transaction import Transaction, chunks

_PART = 2**20
_SMALL = 2**15  # a body that travels with its claim
_PAGE = (
    sa.select(responses.c.head, responses.c.body)
    .where(responses.c.work == sa.bindparam("work"))
    .order_by(responses.c.part)
)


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
    return [
        claim._replace(stored=found.get(claim.id) or found.get(claim.landing)) for claim in claims
    ]


def one(tx: Transaction, work_id: int) -> PackedPage | None:
    parts = tx.execute(_PAGE, {"work": work_id}).all()
    return PackedPage(parts[0].head, b"".join(part.body for part in parts)) if parts else None


def every(tx: Transaction, job: int) -> Iterator[tuple[Page, float]]:
    """Each with the time at which it was fetched."""
    query = sa.select(responses).join(work, work.c.id == responses.c.work)
    query = query.where(work.c.job == job, work.c.step != DOWNLOAD, work.c.state != State.GONE)
    ordered = tx.stream(query.order_by(responses.c.work, responses.c.part), rows=16)
    for _, group in groupby(ordered, lambda row: row.work):
        parts = [*group]
        packed = PackedPage(parts[0].head, b"".join(part.body for part in parts))
        yield Page.unpack(packed), parts[0].fetched
