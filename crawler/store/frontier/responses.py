"""Stored responses. Each row has its latest."""

from collections.abc import Iterator
from itertools import groupby
from typing import Literal, NamedTuple

import sqlalchemy as sa

from crawler.memory.grouping import chunks
from crawler.records.page import PackedPage, Page, StoredPage, is_redirects_only
from crawler.records.request import Spec
from crawler.records.work import DOWNLOAD, Claim, State
from crawler.store.db.rows import in_walk
from crawler.store.db.schema import responses, work
from crawler.store.db.transaction import Transaction
from crawler.store.runs.revisit import Walk

_PART = 2**20
_SMALL = 2**17  # a body that travels with its claim
_PAGE = (
    sa.select(responses.c.head, responses.c.body)
    .where(responses.c.work == sa.bindparam("work"))
    .order_by(responses.c.part)
)


class Exchange(NamedTuple):
    request: Spec
    is_download: bool
    page: Page
    fetched: float


class _Source(NamedTuple):
    id: int
    walk: int
    state: int
    fetched: int
    trusted: int
    spared: int
    target: int | None


class _Part(NamedTuple):
    work: int
    part: int
    head: str | None
    fetched: float
    body: bytes


def replace(tx: Transaction, pages: dict[int, PackedPage | None]) -> None:
    tx.delete(responses.c.work, pages)
    parts = [
        _Part(id_, at // _PART, None if at else page.head, tx.now, page.body[at : at + _PART])
        for id_, page in pages.items()
        if page
        for at in range(0, len(page.body), _PART)
    ]
    tx.insert(responses, parts)


def attach(tx: Transaction, claims: list[Claim]) -> list[Claim]:
    """Give each claim that needs it its own response, or that of the row that it redirects to."""
    ids = [id_ for c in claims if c.replay or c.trusted for id_ in (c.id, c.target) if id_]
    query = (
        f"SELECT work, head, CASE WHEN length(body) < {_SMALL} THEN body END, trusted "
        f"FROM {responses.name} JOIN {work.name} ON id=work WHERE part=0 AND work IN "
    )
    found: dict[int | None, StoredPage] = {}
    for chunk in chunks(ids):
        for id_, head, body, trusted in tx.sql(query + tx.marks(len(chunk)), chunk).fetchall():
            found[id_] = StoredPage(id_, head, body or b"", bool(trusted))
    if not found:
        return claims
    return [c._replace(stored=_response(found.get(c.id), found.get(c.target))) for c in claims]


def _response(own: StoredPage | None, target: StoredPage | None) -> StoredPage | None:
    if own and not is_redirects_only(own.head):
        return own
    if target and not is_redirects_only(target.head):
        return target._replace(source=own.head if own else None)
    return None


def one(tx: Transaction, work_id: int) -> PackedPage | None:
    parts = tx.execute(_PAGE, {"work": work_id}).all()
    if not parts or is_redirects_only(parts[0].head):
        return None
    return PackedPage(parts[0].head, b"".join(part.body for part in parts))


def shared(
    tx: Transaction, job: int, walk: Walk, digest: bytes
) -> PackedPage | Literal[False] | None:
    """The response that gave this page its answer. False if that is yet to come."""
    for row in tx.lookup(_Source, work.c.digest, [digest], job=job):
        if row.trusted and (row.fetched >= walk.visit or (row.spared and row.walk >= walk.visit)):
            return one(tx, row.id) or one(tx, row.target or 0)
        if row.walk == walk.number and row.state < State.DONE:
            return False
    return None


def every(tx: Transaction, job: int) -> Iterator[Exchange]:
    """Those that hold only redirects too, and none of a page that is gone."""
    query = sa.select(responses, work.c.spec, work.c.step).join(work, work.c.id == responses.c.work)
    query = query.where(work.c.job == job, in_walk(job) | work.c.gives.is_not(None))
    ordered = tx.stream(query.order_by(responses.c.work, responses.c.part), rows=16)
    for _, group in groupby(ordered, lambda row: row.work):
        parts = [*group]
        packed = PackedPage(parts[0].head, b"".join(part.body for part in parts))
        request, is_download = Spec.unpack(parts[0].spec), parts[0].step == DOWNLOAD
        yield Exchange(request, is_download, Page.unpack(packed), parts[0].fetched)
