"""Reading what a job gathered, in flat memory: its items, their changes and its responses."""

import json
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import sqlalchemy as sa

from crawler.records.page import PackedPage, Page
from crawler.records.work import DOWNLOAD
from crawler.store.rows import JobRow
from crawler.store.schema import items, responses, work
from crawler.store.transaction import Transaction

_rival = items.alias("rival")


def _stream(tx: Transaction, query: sa.Select[Any], rows: int = 200) -> Iterator[Any]:
    yield from tx.execute(query.execution_options(yield_per=rows))


def _current(job: int) -> sa.Select[Any]:
    """Of items with one key, the first found stands, until a refresh brings a newer one."""
    earlier = sa.and_(_rival.c.added == items.c.added, _rival.c.id < items.c.id)
    outranked = sa.exists().where(
        _rival.c.job == job,
        _rival.c.key == items.c.key,
        _rival.c.removed.is_(None),
        sa.or_(_rival.c.added > items.c.added, earlier),
    )
    live = (items.c.job == job, items.c.removed.is_(None))
    return sa.select(items.c.data).where(*live, sa.or_(items.c.key.is_(None), ~outranked))


class Outputs:
    """Each item comes as JSON."""

    def __init__(self, tx: Transaction, job: JobRow) -> None:
        self._tx, self._job = tx, job

    def items(self) -> Iterator[str]:
        query = _current(self._job.id).order_by(items.c.id)
        return (row.data for row in _stream(self._tx, query))

    def latest_items(self, most: int) -> Iterator[str]:
        query = _current(self._job.id).order_by(items.c.id.desc()).limit(most)
        return (row.data for row in _stream(self._tx, query))

    def changes(self) -> Iterator[str]:
        return _changes(self._tx, self._job)

    def pages(self) -> Iterator[tuple[Page, float]]:
        return _pages(self._tx, self._job.id)


def _changes(tx: Transaction, job: JobRow) -> Iterator[str]:
    """What the latest refresh changed, each item marked with `_change`."""
    generation = job.generation

    def touched(table: Any) -> Any:
        now = sa.or_(table.c.added == generation, table.c.removed == generation)
        return sa.and_(table.c.job == job.id, now)

    in_play = sa.exists().where(touched(_rival), _rival.c.key == items.c.key)
    keyed = sa.select(items).where(items.c.job == job.id, items.c.key.is_not(None), in_play)
    ranked = keyed.order_by(items.c.key, items.c.added.desc(), items.c.id)
    for _, group in groupby(_stream(tx, ranked), lambda row: row.key):
        rows = [*group]
        before = [row.data for row in rows if row.added < generation]
        yield from _compare(before[:1], [row.data for row in rows if row.removed is None][:1])
    loose = sa.select(items).where(touched(items), items.c.key.is_(None))
    for _, group in groupby(
        _stream(tx, loose.order_by(items.c.work, items.c.id)), lambda r: r.work
    ):
        rows = [*group]
        before = [row.data for row in rows if row.removed is not None]
        yield from _compare(before, [row.data for row in rows if row.removed is None])


def _compare(before: list[str], after: list[str]) -> Iterator[str]:
    if len(before) == len(after) == 1:
        marked = [("changed", after[0])] if before != after else []
    else:
        marked = [("gone", data) for data in before] + [("new", data) for data in after]
    for change, data in marked:
        yield f'{{"_change":{json.dumps(change)}{"," if data != "{}" else ""}{data[1:]}'


def _pages(tx: Transaction, job: int) -> Iterator[tuple[Page, float]]:
    """Each stored response, with the time it was fetched."""
    query = sa.select(responses).join(work, work.c.id == responses.c.work)
    query = query.where(work.c.job == job, work.c.step != DOWNLOAD)
    ordered = _stream(tx, query.order_by(responses.c.work, responses.c.part), rows=16)
    for _, group in groupby(ordered, lambda row: row.work):
        parts = [*group]
        packed = PackedPage(parts[0].head, b"".join(part.body for part in parts))
        yield Page.unpack(packed), parts[0].fetched
