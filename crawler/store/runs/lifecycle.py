"""The life of a run. Every change of its phase is a function here, called with the job locked.

    walking -> checking -> accepted
       ^          |           ^
       +------- held ---------+

An accepted run never changes: later work makes the next run. docs/architecture.md has the rest.
"""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from enum import Enum, auto
from typing import Any, NamedTuple

import sqlalchemy as sa

from crawler.errors import UsageError
from crawler.records.last_run import LastRun
from crawler.records.state import Drop
from crawler.records.work import DOWNLOAD, HIDDEN, MERGED, NOT_THERE, PENDING, State
from crawler.store.db.rows import JobRow, RunRow, TallyRow, change_job, in_walk
from crawler.store.db.schema import (
    accepted,
    attempts,
    discoveries,
    queues,
    responses,
    runs,
    tallies,
    work,
    workers,
)
from crawler.store.db.transaction import Transaction
from crawler.store.frontier import sessions
from crawler.store.frontier.counts import ITEMS, Counts
from crawler.store.runs import acceptance, forgetting, hold, past, phases, spending
from crawler.store.runs.fates import IS_UNREQUESTED
from crawler.store.runs.hold import Measure
from crawler.store.runs.phases import Kind, Phase
from crawler.store.runs.result import Result

_RECOUNTED = (
    "failed",
    "skipped",
    "dropped",
    "postponed",
    "warning",
    "trap",
    spending.DROPPED,
    MERGED,
    HIDDEN,
)


class Command(NamedTuple):
    refresh: bool = False
    reparse: bool = False
    code: int | None = None
    has_new_arguments: bool = False
    last_run: LastRun | None = None  # that the spider has been told of
    resume_within: float = 0
    signs_in: bool = False  # the spider has a `login`, whose cookies outlast a visit
    overrides: Mapping[str, Any] = {}  # for this run alone; None forgets one


class Opening(Enum):
    CONTINUE = auto()
    DELIVER = auto()  # what a command that was killed had accepted
    NEW_WALK = auto()  # over the responses that this visit has stored
    NEW_VISIT = auto()


def opening(
    run: RunRow, command: Command, *, idle_for: float, is_edited: bool, is_running: bool
) -> Opening:
    is_unfinished = run.phase in (Phase.WALKING, Phase.CHECKING)
    is_resumable = is_unfinished and run.kind == Kind.REFRESH and not run.drops
    if command.reparse:
        return Opening.NEW_WALK
    if command.refresh and command.has_new_arguments:
        return Opening.NEW_VISIT
    is_undelivered = run.delivering and run.kind == Kind.REFRESH and not is_edited
    if command.refresh and is_undelivered and idle_for < command.resume_within:
        return Opening.DELIVER
    if command.refresh and not (is_resumable and (is_running or idle_for < command.resume_within)):
        return Opening.NEW_VISIT
    promises_one_code = is_unfinished and run.kind in (Kind.REFRESH, Kind.REPARSE)
    if promises_one_code and is_edited and not is_running:
        return Opening.NEW_WALK
    return Opening.CONTINUE


def begin(tx: Transaction, job: JobRow, command: Command, *, is_running: bool) -> Opening:
    """Make the job ready for a command, with a new walk or run if it needs one."""
    if not job.run:
        job = change_job(tx, job, walk=1, first_walk=1, visit=1, draft=1, visit_began=tx.now)
        _add(tx, job, Kind.REFRESH if command.refresh else Kind.CRAWL, False, command.overrides)
        return Opening.CONTINUE
    run = phases.latest(tx, job)
    how = _opening(tx, job, run, command, is_running=is_running)
    if how in (Opening.NEW_WALK, Opening.NEW_VISIT):
        _check_may_walk(tx, job, command, is_running=is_running)
        job, run = _run_for_walk(tx, job, run, command, how)
        _begin_walk(tx, job, run, command, how)
    if run.phase != Phase.ACCEPTED and command.overrides:
        _change(tx, run, overrides=_merged(run.overrides, command.overrides))
    return how


def last_run(tx: Transaction, job: JobRow, command: Command, *, is_running: bool) -> LastRun | None:
    """It is fixed for a visit, so that `start()` gives the same work however often that resumes."""
    if not job.run:
        return None
    how = _opening(tx, job, phases.latest(tx, job), command, is_running=is_running)
    return LastRun.unpack(job.complete if how is Opening.NEW_VISIT else job.last_run)


def _opening(
    tx: Transaction, job: JobRow, run: RunRow, command: Command, *, is_running: bool
) -> Opening:
    return opening(
        run,
        command,
        idle_for=_idle_for(tx, job, run) if command.refresh else 0,
        is_edited=len({job.code, command.code} - {None}) > 1,
        is_running=is_running,
    )


def is_abandoned(tx: Transaction, job: JobRow, resume_within: float) -> bool:
    """Whether the latest run is unfinished, and too old for a refresh to resume."""
    run = phases.latest(tx, job)
    return not phases.is_over(run) and _idle_for(tx, job, run) >= resume_within


def _idle_for(tx: Transaction, job: JobRow, run: RunRow) -> float:
    if run.phase == Phase.ACCEPTED:
        return abs(tx.now - (run.ended or 0))
    of_this_visit = (work.c.job == job.id, work.c.walk >= job.first_walk)
    progress = tx.scalar(sa.select(sa.func.max(work.c.updated)).where(*of_this_visit))
    return abs(tx.now - max(run.started, progress or 0))


def _check_may_walk(tx: Transaction, job: JobRow, command: Command, *, is_running: bool) -> None:
    if is_running:
        what = "reparse" if command.reparse else "refresh"
        raise UsageError(f"the job '{job.name}' is running; let it end before a {what}")
    has_response = sa.exists().where(responses.c.work == work.c.id)
    stored = sa.select(work.c.id).where(work.c.job == job.id, work.c.step != DOWNLOAD, has_response)
    if command.reparse and not tx.scalar(stored.limit(1)):
        raise UsageError("this job has no stored responses to reparse (see keep_responses)")


def _run_for_walk(
    tx: Transaction, job: JobRow, run: RunRow, command: Command, how: Opening
) -> tuple[JobRow, RunRow]:
    kind = Kind.REPARSE if command.reparse else Kind.REFRESH
    abandons = how is Opening.NEW_VISIT and is_mid_refresh(run)
    abandoned = run.abandoned + 1 if abandons else 0
    if phases.is_readable_as_it_goes(run):  # readers have it, however far it got
        job, run = accept(tx, hold.measure(tx, Result(tx, job, run)))
    if run.phase == Phase.ACCEPTED:
        if how is Opening.NEW_VISIT:
            forgetting.forget_answers(tx, job)
            forgetting.forget_gone(tx, job)
        return _add(tx, job, kind, True, {}, abandoned)
    if how is Opening.NEW_WALK:
        return job, _change(tx, run, phase=Phase.WALKING.value)
    forgetting.discard_draft(tx, job)
    job = change_job(tx, job, draft=job.draft + 1)
    if run.drops:
        _change(tx, run, phase=Phase.HELD.value)
        return _add(tx, job, kind, True, {})
    tx.execute(sa.delete(runs).where(runs.c.job == job.id, runs.c.run == run.run))
    return _add(tx, job._replace(run=job.run - 1), kind, True, {}, abandoned)


def _begin_walk(tx: Transaction, job: JobRow, run: RunRow, command: Command, how: Opening) -> None:
    """No row is in the new walk until something leads to it, so none needs changing."""
    # A reparse in mid-refresh replays what that has fetched, and leaves it the rest.
    reparsing = command.reparse and not is_mid_refresh(run)
    change_job(
        tx,
        job,
        walk=job.walk + 1,
        code=command.code,
        reparsing=int(reparsing),
        seeded=job.seeded if reparsing else 0,
    )
    if how is Opening.NEW_VISIT:
        change_job(
            tx,
            job,
            visit=job.visit + 1,
            first_walk=job.walk + 1,
            room=0,
            visit_began=tx.now,
            varied=job.visit + 1 if command.has_new_arguments else job.varied,
            last_run=command.last_run and command.last_run.pack(),
        )
        sessions.forget(tx, job.id, cookies=not command.signs_in)  # as a fresh crawl begins
        pages = sa.select(work.c.id).where(work.c.job == job.id, work.c.url.is_not(None))
        tx.execute(sa.delete(attempts).where(attempts.c.work.in_(pages)))
    tx.execute(
        sa.update(work).where(work.c.job == job.id, work.c.due.is_not(None)).values(due=None)
    )
    amounts = dict.fromkeys(("ready", "unfinished", "deferred", "done", "failed", "skipped"), 0)
    tx.execute(sa.update(queues).where(queues.c.job == job.id).values(due=None, **amounts))
    tx.execute(sa.delete(tallies).where(tallies.c.job == job.id, tallies.c.kind.in_(_RECOUNTED)))
    tx.execute(sa.delete(discoveries).where(discoveries.c.job == job.id))


def is_mid_refresh(run: RunRow) -> bool:
    return run.kind == Kind.REFRESH and run.ended is None


def hides_work(tx: Transaction, job: JobRow, *, may_end: bool) -> bool:
    """Whether work that ends now will be hidden: it is, if it can replace what readers have."""
    run = phases.latest(tx, job)
    if run.phase != Phase.ACCEPTED:
        return bool(run.hidden)
    pending = sa.select(work.c.id).where(in_walk(job.id, *PENDING)).limit(1)
    if job.visit == 1:
        has_answer = (accepted.c.work == work.c.id) & accepted.c.seen.is_not(None)
        pending = pending.where(sa.exists().where(has_answer))
    return may_end and bool(run.stale or tx.scalar(pending))


def reopen(tx: Transaction, job: JobRow, hidden: bool, overrides: Mapping[str, Any]) -> RunRow:
    """The run that takes work which has just ended. A command that finds none makes no run."""
    run = phases.latest(tx, job)
    if run.phase == Phase.ACCEPTED:
        return _add(tx, job, Kind.RESUME, hidden, overrides)[1]
    return _change(tx, run, phase=Phase.WALKING.value)


def end_walk(tx: Transaction, job: JobRow) -> None:
    """The work has run dry. Workers are dismissed, so that none writes to what is checked."""
    if (run := phases.latest(tx, job)).phase in (Phase.WALKING, Phase.HELD):
        _change(tx, run, phase=Phase.CHECKING.value, ended=tx.now)
        change_job(tx, job, reparsing=0)
        tx.execute(sa.update(workers).where(workers.c.job == job.id).values(dismissed=1))
        if job.accepted:
            is_theirs = (tallies.c.job == job.id, tallies.c.kind == spending.DROPPED)
            tx.execute(sa.delete(tallies).where(*is_theirs))
            Counts(tx, job.id).add_tallies(spending.dropped(tx, job))


def conclude(tx: Transaction, job: JobRow, measure: Measure, drops: list[Drop]) -> bool:
    """Hold the run for these reasons, or accept it. Returns whether it is over.

    Another command may have got there first, or have given it more work.
    """
    run = phases.latest(tx, job)
    measured = measure.run
    if (run.run, run.phase, run.ended) != (measured.run, Phase.CHECKING, measured.ended):
        return run.run != measured.run or phases.is_over(run)
    if not drops:
        _change(tx, accept(tx, measure)[1], delivering=1)
        return True
    reasons = json.dumps([drop._asdict() for drop in drops])
    _change(tx, run, **measured._replace(phase=Phase.HELD.value, hidden=1, drops=reasons)._asdict())
    before = phases.numbered(tx, job.id, job.accepted)
    _count_items(tx, job, (before and before.total) or 0)
    return True


def end_command(tx: Transaction, job: JobRow) -> None:
    """It has delivered the run, or said why it could not. The next refresh is a new one."""
    tx.execute(
        sa.update(runs).where(runs.c.job == job.id, runs.c.delivering == 1).values(delivering=0)
    )


def accept_held(tx: Transaction, job: JobRow) -> RunRow:
    run = phases.latest(tx, job)
    if run.phase != Phase.HELD:
        label = Phase(run.phase).label
        raise UsageError(f"nothing is held: run {run.run} of '{job.name}' is {label}")
    return accept(tx, hold.measure(tx, Result(tx, job, run)))[1]


def accept(tx: Transaction, measure: Measure) -> tuple[JobRow, RunRow]:
    job = measure.result.job
    run = measure.run
    acceptance.write(tx, measure)
    done = run._replace(phase=Phase.ACCEPTED.value, hidden=0, ended=run.ended or tx.now)
    _count_items(tx, job, run.total or 0)
    if run.ended is not None and job.visit_began and _is_complete(tx, job):
        started = datetime.fromtimestamp(job.visit_began, UTC)
        job = change_job(tx, job, complete=LastRun(run.run, started).pack())
    job = change_job(tx, job, accepted=run.run, draft=job.draft + 1, room=0)
    return job, _change(tx, run, **done._asdict())


def _is_complete(tx: Transaction, job: JobRow) -> bool:
    """Whether every page was requested and has answered. A dead link hides nothing."""

    def has(*which: sa.ColumnElement[bool]) -> bool:
        return tx.scalar(sa.select(work.c.id).where(*which).limit(1)) is not None

    is_dead = work.c.url.is_not(None) & sa.func.coalesce(work.c.status, 0).in_(NOT_THERE)
    is_listing = work.c.step.in_(past.listings(tx, job.id))
    is_undone = (
        has(in_walk(job.id, *PENDING))
        or has(in_walk(job.id, State.FAILED, State.HANDLED), ~is_dead | is_listing)
        or has(in_walk(job.id, State.SKIPPED), is_dead, is_listing)
        or has(in_walk(job.id, State.DONE), IS_UNREQUESTED)
    )
    return not is_undone and has(in_walk(job.id, State.DONE))


def _add(
    tx: Transaction,
    job: JobRow,
    kind: Kind,
    hidden: bool,
    overrides: Mapping[str, Any],
    abandoned: int = 0,
) -> tuple[JobRow, RunRow]:
    run = RunRow(job.id, job.run + 1, kind.value, Phase.WALKING.value, int(hidden), tx.now)
    run = run._replace(overrides=_merged(None, overrides), abandoned=abandoned)
    tx.insert(runs, [run])
    return change_job(tx, job, run=run.run), run


def _change(tx: Transaction, row: RunRow, /, **values: Any) -> RunRow:
    tx.execute(sa.update(runs).where(runs.c.job == row.job, runs.c.run == row.run).values(values))
    return row._replace(**values)


def _merged(stored: str | None, given: Mapping[str, Any]) -> str:
    merged = {**json.loads(stored or "{}"), **given}
    return json.dumps({name: value for name, value in merged.items() if value is not None})


def _count_items(tx: Transaction, job: JobRow, total: int) -> None:
    tx.insert(tallies, [TallyRow(job.id, *ITEMS, total)], merge={"amount": "{new}"})
