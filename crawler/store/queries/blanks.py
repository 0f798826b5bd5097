"""Fields that no item fills, which usually means a wrong selector."""

import json
from collections import Counter
from typing import Any

import sqlalchemy as sa

from crawler.records import jsontext
from crawler.records.work import ItemKind
from crawler.store.db.rows import JobRow
from crawler.store.db.schema import items
from crawler.store.db.transaction import Transaction
from crawler.store.runs import phases
from crawler.store.runs.phases import Kind, Phase

_SAMPLE = 1000
_MOST = 20_000  # items that are searched for a rare field's value
_ENOUGH_ITEMS = 5
_FIELDS = 100
_RARE = 0.1


def blank_fields(tx: Transaction, job: JobRow) -> dict[str, int]:
    """Each with the number of recent items that have it, whether or not their run is accepted.

    A refresh leaves out a field that was rare before it: that one is optional.
    """
    present, filled = _count(tx, job, items.c.removed.is_(None))
    blank = _blank(present, filled)
    if not blank or phases.latest(tx, job).kind != Kind.REFRESH:
        return blank
    accepted = [run.run for run in phases.every(tx, job.id) if run.phase == Phase.ACCEPTED]
    before = max((run for run in accepted if run < job.run), default=0)
    lasted = sa.or_(items.c.removed.is_(None), items.c.removed > before)
    present, filled = _count(tx, job, items.c.added <= before, lasted)
    return {name: total for name, total in blank.items() if filled[name] >= _RARE * present[name]}


def _count(tx: Transaction, job: JobRow, *which: Any) -> tuple[Counter[str], Counter[str]]:
    """How many items have each field, and how many fill it."""
    present = Counter[str]()
    filled = Counter[str]()
    query = sa.select(items.c.data).where(items.c.job == job.id, items.c.kind != ItemKind.INPUT)
    query = query.where(*which).order_by(items.c.id.desc())
    for part in (query.limit(_SAMPLE), query.offset(_SAMPLE).limit(_MOST - _SAMPLE)):
        for data in tx.stream(part).scalars():
            for name, value in json.loads(data).items():
                present[name] += 1
                filled[name] += not jsontext.is_empty(value)
        if not _blank(present, filled):
            break
    return present, filled


def _blank(present: Counter[str], filled: Counter[str]) -> dict[str, int]:
    common = present.most_common(_FIELDS)
    return {name: total for name, total in common if total >= _ENOUGH_ITEMS and not filled[name]}
