"""Sending ended work round again: refresh, reparse and retry."""

import json
from typing import Any, NamedTuple

import sqlalchemy as sa

from crawler.errors import UsageError
from crawler.records.work import DOWNLOAD, Mode, State, stage_queue
from crawler.store.jobs import Definition, check_steps, is_empty, lookup
from crawler.store.ledger import Ledger
from crawler.store.rows import JobRow
from crawler.store.schema import history, items, jobs, responses, work
from crawler.store.transaction import Transaction
from crawler.text import redact

_ENDED = [int(State.DONE), int(State.FAILED), int(State.SKIPPED)]
_AFRESH = {"attempts": 0, "crashes": 0}
_IS_PAGE = work.c.url.is_not(None)
_UNPARSED = (work.c.state == State.FAILED, work.c.mode != Mode.REVISIT)


def begin_refresh(tx: Transaction, job: JobRow, wanted: Definition) -> None:
    """Send every page round again, unless an interrupted refresh is still to finish."""
    if job.refreshing or is_empty(tx, job.id):
        return
    check_steps(tx, job.id, wanted.has_step, _ENDED)
    ledger = Ledger(tx, job.id)
    # A page that failed in its callback has no items to keep, so "not modified" would not do.
    pages = (_IS_PAGE, work.c.landed == 0)
    ledger.move_all(*pages, *_UNPARSED, to=State.READY, mode=int(Mode.AGAIN), **_AFRESH)
    ended = work.c.state.in_(_ENDED)
    ledger.move_all(*pages, ended, to=State.READY, mode=int(Mode.REVISIT), **_AFRESH)
    ledger.flush()
    tx.execute(sa.delete(items).where(items.c.job == job.id, items.c.removed.is_not(None)))
    begun = {"generation": job.generation + 1, "refreshing": 1}
    tx.execute(sa.update(jobs).where(jobs.c.id == job.id).values(begun))


def end_refresh(tx: Transaction, job: int) -> None:
    tx.execute(sa.update(jobs).where(jobs.c.id == job).values(refreshing=0))


def begin_reparse(tx: Transaction, job: int, wanted: Definition) -> None:
    ledger = Ledger(tx, job)
    stored = sa.exists().where(responses.c.work == work.c.id)
    pages = (work.c.step != DOWNLOAD, stored)
    # A page whose refresh failed stays failed: its stored response is not what it is waiting for.
    parsed = (work.c.state == State.DONE,)
    for which in (parsed, _UNPARSED):
        ledger.move_all(*which, *pages, to=State.REPLAY, mode=int(Mode.REPLAY), **_AFRESH)
    ledger.flush()
    if not ledger.select(work.c.state == State.REPLAY, limit=1):
        raise UsageError("this job has no stored responses to reparse (see keep_responses)")
    check_steps(tx, job, wanted.has_step, [int(State.REPLAY)])
    tx.execute(sa.update(jobs).where(jobs.c.id == job).values(code=wanted.code))


class Selection(NamedTuple):
    state: State
    key: str | None
    status: int | None
    pattern: str | None
    stage: str | None


def retry(tx: Transaction, job: JobRow, which: Selection) -> int:
    """Put work back as pending. One `key` with a `stage` may also be a finished task."""
    state, key, status, pattern, stage = which
    ledger = Ledger(tx, job.id)
    chosen = [work.c.state == state]
    if key is not None:
        row = lookup(tx, job.id, key)
        if row.state not in _ENDED or (row.state == State.DONE and not row.url and not stage):
            hint = "; add --from STAGE to run it again" if row.state == State.DONE else ""
            raise UsageError(f"{redact(key)!r} is {State(row.state).label}, not failed{hint}")
        if stage and row.url:
            raise UsageError("--from is for tasks, and this key is a page's")
        chosen = [work.c.id == row.id, work.c.state == row.state]
    if status is not None:
        chosen.append(work.c.status == status)
    if pattern is not None:
        like = pattern.replace("!", "!!").replace("%", "!%").replace("_", "!_").replace("*", "%")
        chosen.append(sa.func.coalesce(work.c.url, work.c.key).like(f"%{like}%", escape="!"))
    # A task whose payload could not be stored has nothing to run with.
    chosen.append(sa.or_(_IS_PAGE, work.c.spec.is_not(None)))
    if stage is None:
        replay = work.c.mode == Mode.REPLAY
        total = ledger.move_all(*chosen, replay, to=State.REPLAY, **_AFRESH)
        total += ledger.move_all(*chosen, to=State.READY, **_AFRESH)
    else:
        total = _rewind(ledger, job, chosen, stage)
        if key is not None and not total:
            raise UsageError(f"{key!r} has not reached the stage '{stage}', so it has no input")
    ledger.flush()
    return total


def _rewind(ledger: Ledger, job: JobRow, chosen: list[Any], stage: str) -> int:
    if stage not in (stages := json.loads(job.stages)):
        raise UsageError(f"unknown stage '{stage}'; the job's are: {', '.join(stages) or 'none'}")
    ledger.lock([stage_queue(stage)])
    target = ledger.queues[stage_queue(stage)]
    inputs = sa.select(history.c.spec).where(history.c.work == work.c.id, history.c.step == stage)
    last_input = sa.func.coalesce(
        inputs.order_by(history.c.id.desc()).limit(1).scalar_subquery(), work.c.spec
    )
    total = 0
    while rows := ledger.select(*chosen, ~_IS_PAGE, sa.or_(inputs.exists(), work.c.step == stage)):
        moved = {"queue": target.id, "step": stage, "spec": last_input}
        ledger.move(rows, State.READY, mode=int(Mode.AGAIN), **moved, **_AFRESH)
        total += len(rows)
    return total
