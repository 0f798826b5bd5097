"""All that a report says of a job, in a size that does not grow with the job."""

import json
from collections import Counter
from typing import NamedTuple

import sqlalchemy as sa

from crawler import jsontext
from crawler.records.work import State
from crawler.store.db.database import Database
from crawler.store.db.rows import JobRow
from crawler.store.db.schema import items, work
from crawler.store.db.transaction import Transaction
from crawler.store.frontier import steering
from crawler.store.queries import reports
from crawler.store.queries.reports import Record
from crawler.store.runs import lifecycle
from crawler.store.runs.answers import visible

_SAMPLE = 10_000  # items
_FIELDS = 1000
_CAUSES = 10
# Multiples of the golden ratio spread evenly, where every nth id would fall in step with pages
# that each give the same kinds of item.
_PRIME, _GOLDEN = 10_000_019, 6_180_352


class Fill(NamedTuple):
    run: int
    total: int
    read: int
    is_sample: bool
    filled: dict[str, int]  # of those read


class Example(NamedTuple):
    name: str  # a URL, or a task's key
    found_on: str | None
    error: str | None


class Failure(NamedTuple):
    cause: str
    amount: int
    examples: list[Example]


class Overview(NamedTuple):
    moment: str
    status: Record
    runs: list[Record]
    accepted: Fill
    held: Fill | None
    failures: list[Failure]
    waiting_for: list[str]  # hosts that have work, and are down or paused
    latency: dict[str, int]
    pending: list[Record]


def overview(db: Database, tx: Transaction, job: JobRow) -> Overview:
    status = reports.status(db, tx, job)
    is_held = status["run"]["state"] == lifecycle.HELD
    return Overview(
        moment=lifecycle.moment(tx.now),
        status=status,
        runs=[lifecycle.describe(tx, job, run) for run in lifecycle.every(tx, job.id)],
        accepted=_fill(tx, job.id, job.accepted, status["items"]),
        held=_fill(tx, job.id, job.run, status["run"]["items"]) if is_held else None,
        failures=_failures(tx, job.id),
        waiting_for=reports.stranded_hosts(tx, job.id, patience=0),
        latency=reports.tally(tx, job.id, "latency"),
        pending=steering.pending(tx, job.id),
    )


def _fill(tx: Transaction, job: int, run: int, total: int) -> Fill:
    """Unlike `versions.read`, it ranks only the items that it picks."""
    rival = items.alias()
    is_hidden = sa.exists().where(
        rival.c.job == job,
        rival.c.key == items.c.key,
        visible(run, rival),
        sa.tuple_(rival.c.place, rival.c.id) < sa.tuple_(items.c.place, items.c.id),
    )
    query = sa.select(items.c.data).where(items.c.job == job, visible(run))
    if is_sample := total > _SAMPLE:
        query = query.where(items.c.id * _GOLDEN % _PRIME < _PRIME * _SAMPLE // total)
    read, filled = 0, Counter[str]()
    for data in tx.stream(query.where(items.c.key.is_(None) | ~is_hidden)).scalars():
        read += 1
        for name, value in json.loads(data).items():
            if name in filled or len(filled) < _FIELDS:
                filled[name] += not jsontext.is_empty(value)
    return Fill(run, total, read, is_sample, filled)


def _failures(tx: Transaction, job: int) -> list[Failure]:
    """The commonest causes, each with its first and last row."""
    amount, ends = sa.func.count(), (sa.func.min(work.c.id), sa.func.max(work.c.id))
    query = sa.select(work.c.cause, amount, *ends).group_by(work.c.cause)
    query = query.where(work.c.job == job, work.c.state == State.FAILED)
    return [
        Failure(cause or "", number, _examples(tx, ids))
        for cause, number, *ids in tx.execute(
            query.order_by(amount.desc(), ends[0]).limit(_CAUSES)
        ).all()
    ]


def _examples(tx: Transaction, ids: list[int]) -> list[Example]:
    parent = work.alias()
    query = sa.select(sa.func.coalesce(work.c.url, work.c.key), parent.c.url, work.c.error)
    query = query.outerjoin_from(work, parent, parent.c.id == work.c.parent)
    return [*map(Example._make, tx.execute(query.where(work.c.id.in_(ids)).order_by(work.c.id)))]
