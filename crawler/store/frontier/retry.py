"""`retry`: sending ended work round again."""

import json
from array import array
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import sqlalchemy as sa

from crawler.errors import UsageError
from crawler.records.work import Mode, State, stage_queue
from crawler.store.db.rows import JobRow, in_walk
from crawler.store.db.schema import attempts, work
from crawler.store.db.transaction import Transaction
from crawler.store.frontier import steering
from crawler.store.frontier.counts import Counts
from crawler.store.jobs import lookup, matching
from crawler.text.secrets import redact
from crawler.urls import patterns
from crawler.urls.patterns import Matcher

_ENDED = [int(state) for state in State if state >= State.DONE]
_AFRESH = {"attempts": 0, "crashes": 0, "rechecked": 0}
_WHOLE = {"mode": Mode.FETCH, "response": None}
_IS_PAGE = work.c.url.is_not(None)
_CALLBACK_FAILED = (work.c.state == int(State.FAILED)) & (work.c.mode == int(Mode.REPLAY))


class Selection(NamedTuple):
    state: State
    keys: list[str]
    status: int | None
    pattern: str | None
    stage: str | None
    finished_too: bool
    refetch: bool


def retry(tx: Transaction, job: JobRow, which: Selection) -> int:
    """Put work back as pending. A key may also be a finished page's, or with a stage a task's."""
    counts = Counts(tx, job.id)
    stage = which.stage
    if which.finished_too and not stage:
        raise UsageError("--all runs finished tasks again, so it needs --from STAGE")
    # A task whose payload could not be stored has nothing to run with.
    filters = [sa.or_(_IS_PAGE, work.c.spec.is_not(None))]
    if which.status is not None:
        filters.append(work.c.status == which.status)
    if stage:
        filters += [~_IS_PAGE, _inputs(stage).exists() | (work.c.step == stage)]
    matches = _matcher(which.pattern)
    if which.state == State.SKIPPED and not which.keys and which.status is None:
        steering.set_skips(tx, job, (one for one in steering.skips(job) if not matches(one)))
    keyed = {id_: key for key in which.keys for id_ in _ended_rows(tx, job, key, which)}
    if not keyed:
        filters.append(work.c.state.in_(_ENDED if which.finished_too else [int(which.state)]))
    total = 0
    for id_ in keyed or [None]:
        chosen = [*filters, work.c.id == id_] if id_ else filters
        find = partial(_matching, tx, job, matches, *chosen)
        moved = _rewind(counts, job, find(), stage) if stage else _requeue(counts, find, which)
        if id_ and stage and not moved:
            raise UsageError(
                f"{keyed[id_]!r} has not reached the stage '{stage}', so it has no input"
            )
        total += moved
    counts.flush()
    return total


def fetch_again(tx: Transaction, job: JobRow, pages: Sequence[int]) -> None:
    counts = Counts(tx, job.id)
    counts.move_each(pages, _ENDED, State.READY, **_WHOLE, **_AFRESH)
    counts.flush()


def _matcher(pattern: str | None) -> Matcher:
    """The pattern may stand anywhere in a URL, or in a task's key."""
    if pattern is None:
        return lambda _: True
    found = patterns.matcher({f"*{pattern}*", f"*{patterns.spelled(pattern)}*"})
    assert found
    return found


def _matching(tx: Transaction, job: JobRow, matches: Matcher, *chosen: Any) -> Sequence[int]:
    query = sa.select(work.c.id, sa.func.coalesce(work.c.url, work.c.key))
    found = tx.stream(query.where(in_walk(job.id), *chosen), 5000)
    return array("q", (id_ for id_, name in found if matches(name)))


def _ended_rows(tx: Transaction, job: JobRow, key: str, which: Selection) -> list[int]:
    """Of one URL in several sessions, those that failed, or else all."""
    rows = matching(tx, job, key) or [lookup(tx, job, key)]
    rows = [row for row in rows if row.state == which.state] or rows
    if not (reached := [row for row in rows if row.walk == job.walk]):
        raise UsageError(f"nothing has led to {redact(key)!r} since the latest refresh or reparse")
    return [_ended_row(row, key, which.stage) for row in reached]


def _ended_row(row: Any, key: str, stage: str | None) -> int:
    if row.state not in _ENDED or (row.state == State.DONE and not row.url and not stage):
        hint = "; add --from STAGE to run it again" if row.state == State.DONE else ""
        raise UsageError(f"{redact(key)!r} is {State(row.state).label}, not failed{hint}")
    if stage and row.url:
        raise UsageError("--from is for tasks, and this key is a page's")
    return int(row.id)


def _requeue(counts: Counts, find: Callable[..., Sequence[int]], which: Selection) -> int:
    """A page whose callback failed is replayed. Any other is fetched whole."""
    replays = [] if which.refetch else find(_CALLBACK_FAILED)
    total = counts.move_each(replays, _ENDED, State.READY, **_AFRESH)
    return total + counts.move_each(find(), _ENDED, State.READY, **_WHOLE, **_AFRESH)


def _inputs(stage: str) -> sa.Select[Any]:
    """What a task was given at each of its attempts at a stage."""
    return sa.select(attempts.c.spec).where(attempts.c.work == work.c.id, attempts.c.step == stage)


def _rewind(counts: Counts, job: JobRow, ids: Sequence[int], stage: str) -> int:
    if stage not in (stages := json.loads(job.stages)):
        raise UsageError(f"unknown stage '{stage}'; the job's are: {', '.join(stages) or 'none'}")
    counts.lock([stage_queue(stage)])
    target = counts.queues[stage_queue(stage)]
    inputs = _inputs(stage)
    last_input = sa.func.coalesce(
        inputs.order_by(attempts.c.id.desc()).limit(1).scalar_subquery(), work.c.spec
    )
    moved = {"queue": target.id, "step": stage, "spec": last_input}
    return counts.move_each(ids, _ENDED, State.READY, **moved, **_AFRESH)
