"""All that a report says of a job, in a size that does not grow with the job."""

import json
from collections import Counter
from typing import NamedTuple

import sqlalchemy as sa

from crawler.records import jsontext
from crawler.records.state import JobState
from crawler.records.work import State
from crawler.store.db.database import Database
from crawler.store.db.rows import JobRow, in_walk
from crawler.store.db.schema import items, work
from crawler.store.db.transaction import Transaction
from crawler.store.frontier import steering
from crawler.store.queries import reports
from crawler.store.queries.outputs import Outputs
from crawler.store.queries.reports import Record
from crawler.store.queries.state import job_state, tally
from crawler.store.runs import phases
from crawler.store.runs.phases import Phase
from crawler.store.runs.result import Result

_SAMPLE = 10_000  # items
_FIELDS = 1000
_CAUSES = 10
# Multiples of the golden ratio spread evenly, where every nth id would fall in step with pages
# that each give the same kinds of item.
_PRIME = 10_000_019
_GOLDEN = 6_180_352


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
    state: JobState
    status: Record
    runs: list[Record]
    accepted: Fill
    held: Fill | None
    failures: list[Failure]
    latency: dict[str, int]
    pending: list[Record]


def overview(db: Database, tx: Transaction, job: JobRow) -> Overview:
    state = job_state(db, tx, job, brief=False)
    latest = phases.latest(tx, job)
    held = Outputs(tx, job, Result(tx, job, latest)) if latest.phase == Phase.HELD else None
    return Overview(
        state=state,
        status=reports.status(db, tx, job, state),
        runs=reports.every_run(tx, job),
        accepted=_fill(Outputs(tx, job), state.totals.items),
        held=_fill(held, state.run.items) if held else None,
        failures=_failures(tx, job.id) if state.totals.failed else [],
        latency=tally(tx, job.id, "latency"),
        pending=steering.pending(tx, job.id),
    )


def _fill(outputs: Outputs, total: int) -> Fill:
    is_sample = total > _SAMPLE
    read = 0
    filled = Counter[str]()
    is_picked = items.c.id * _GOLDEN % _PRIME < _PRIME * _SAMPLE // max(total, _SAMPLE)
    for row in outputs.rows(items.c.data, only=is_picked):
        read += 1
        for name, value in json.loads(row.data).items():
            if name in filled or len(filled) < _FIELDS:
                filled[name] += not jsontext.is_empty(value)
    return Fill(outputs.run, total, read, is_sample, filled)


def _failures(tx: Transaction, job: int) -> list[Failure]:
    """The commonest causes, each with its first and last row."""
    amount = sa.func.count()
    ends = (sa.func.min(work.c.id), sa.func.max(work.c.id))
    query = sa.select(work.c.cause, amount, *ends).group_by(work.c.cause)
    query = query.where(in_walk(job, State.FAILED))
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
