"""Tasks that travel by broker. The row is the truth, and a message is only a prompt to run it.

A `READY` task has no message yet. Sending one makes it `WAITING`. A message that finds its row at
another stage or attempt, or already taken, is a double and does nothing.
"""

import json
from typing import NamedTuple

import sqlalchemy as sa

from crawler.records.message import Message, Verdict
from crawler.records.work import WHEN_IDLE, Claim, Entry, State, stage_queue
from crawler.store.db.schema import queues, work
from crawler.store.db.transaction import Transaction
from crawler.store.frontier import claims, intake
from crawler.store.frontier.counts import Counts
from crawler.store.frontier.walk import Discovery, Walk

_BATCH = 200
_EARLY = 0.5  # brokers time delays in whole seconds


class _TaskRow(NamedTuple):
    id: int
    state: int
    step: str
    spec: str
    attempts: int
    due: float | None


def _in_stages(job: int, stages: tuple[str, ...]) -> sa.ColumnElement[bool]:
    names = queues.c.name.in_([stage_queue(stage) for stage in stages])
    return work.c.queue.in_(sa.select(queues.c.id).where(queues.c.job == job, names))


def _message(row: _TaskRow, now: float) -> Message:
    spec = json.loads(row.spec)
    delay = max(0, (row.due or 0) - now)
    return Message(spec["key"], spec["payload"], row.step, row.attempts + 1, delay)


def unsent(tx: Transaction, job: int, stages: tuple[str, ...]) -> list[Message]:
    """Mark ready tasks as sent. If the sending then fails, `presume_lost` mends it."""
    counts = Counts(tx, job)
    counts.lock(map(stage_queue, stages))
    ready = [queue.id for queue in counts.queues.values() if queue.ready]
    which = (work.c.state == State.READY, work.c.queue.in_(ready))
    found = counts.select(*which, limit=_BATCH) if ready else []
    due = sa.case((work.c.due > tx.now, work.c.due), else_=tx.now)
    counts.move(found, State.WAITING, due=due)
    counts.flush()
    sent = tx.lookup(_TaskRow, work.c.id, [row.id for row in found])
    return [_message(row, tx.now) for row in sent]


def presume_lost(tx: Transaction, job: int, stages: tuple[str, ...], silence: float) -> None:
    """Called when the broker has run dry: whatever is overdue by now is not coming."""
    counts = Counts(tx, job)
    counts.lock(map(stage_queue, stages))
    overdue = (work.c.state == State.WAITING, work.c.due < tx.now - silence)
    counts.move_all(*overdue, _in_stages(job, stages), to=State.READY)
    counts.flush()


def receive(
    tx: Transaction,
    job: int,
    worker: int,
    walk: Walk,
    stages: tuple[str, ...],
    arrivals: list[tuple[Message, Entry]],
) -> list[Claim | Message | Verdict]:
    """For each message: the claim to run, the message to send again later, or what else to do."""
    counts = Counts(tx, job)
    counts.lock(map(stage_queue, stages))
    submitted = [entry for sent, entry in arrivals if sent.attempt is None]
    new = {entry.digest for entry in submitted}
    new -= intake.known(counts, new).keys()
    intake.add(counts, walk._replace(command=0), [*map(Discovery, submitted)])
    answers: list[Claim | Message | Verdict] = []
    for message, entry in arrivals:
        row = next(tx.lookup(_TaskRow, work.c.digest, [entry.digest], job=job), None)
        attempt = 1 if entry.digest in new else message.attempt
        if row is None or row.step != entry.step or attempt is None:
            answers.append(Verdict.DOUBLE)
        elif row.state == State.FAILED and row.attempts == attempt and message.redelivered:
            answers.append(Verdict.FAILED)
        elif row.state > State.WAITING or row.due == WHEN_IDLE or row.attempts + 1 != attempt:
            answers.append(Verdict.DOUBLE)
        elif row.due and row.due > tx.now + _EARLY:
            answers.append(_message(row, tx.now))
        else:
            its_row = claims.rows_where(work.c.id == row.id)
            taken = claims.take_any(counts, walk, worker, its_row, State(row.state), 1)
            answers.append(taken[0] if taken else Verdict.DOUBLE)
    counts.flush()
    return answers
