"""The columns that a job's files have had."""

from typing import NamedTuple

import sqlalchemy as sa

from crawler.records.work import digest
from crawler.store.db.rows import JobRow
from crawler.store.db.schema import layouts
from crawler.store.db.transaction import Transaction


class Layout(NamedTuple):
    shapes: str
    is_current: bool  # the code that gave its items is still the job's


class _Row(NamedTuple):
    job: int
    digest: bytes
    code: int | None
    shapes: str


def find(tx: Transaction, job: JobRow, name: str) -> Layout | None:
    query = sa.select(layouts.c.shapes, layouts.c.code)
    row = tx.execute(query.where(layouts.c.job == job.id, layouts.c.digest == digest(name))).first()
    return row and Layout(row.shapes, row.code == job.code)


def remember(tx: Transaction, job: JobRow, name: str, shapes: str) -> None:
    row = _Row(job.id, digest(name), job.code, shapes)
    tx.insert(layouts, [row], merge={"code": "{new}", "shapes": "{new}"})
