"""What a command that ran a job has to say of it."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from crawler.errors import Stop
from crawler.records.finding import Finding, Gravity
from crawler.records.state import JobState, RunState
from crawler.records.summary import Summary
from crawler.records.totals import Begun
from crawler.store import JobRow
from crawler.verdict import Advice, findings, is_too_stale
from crawler.worker.plan import Plan

Advise = Callable[[JobRow], Advice]  # a command must repeat the secrets that its job was given


class Course(NamedTuple):
    """How the command went."""

    begun: Begun | None
    has_ended: bool  # the work ran dry
    seconds: float
    signal: int | None
    stopped: Stop | None


class Ending(NamedTuple):
    summary: Summary
    state: JobState | None  # None if nothing is stored


def conclude(plan: Plan, course: Course, advise: Advise) -> Ending:
    with plan.store(patient=not course.signal) as store:
        if (job := store.find()) is None:
            return Ending(_summary(JobState(name=plan.name, run=RunState()), [], course), None)
        state = store.state()
        before = course.begun.totals if course.begun else state.totals
        is_as_before = state.totals == before and any(before)
        state = replace(
            state,
            is_edited=job.code not in (None, plan.code) and before.done > 0,
            was_finished=course.has_ended and is_as_before and not before.unfinished,
        )
        found = findings(state, advise(job))
        if found and found[0].gravity is Gravity.ALARM:  # the search may take seconds
            from crawler.repair import with_selectors

            found = findings(state := with_selectors(state, store), advise(job))
    return Ending(_summary(state, found, course), state)


def _summary(state: JobState, found: list[Finding], course: Course) -> Summary:
    totals = state.totals
    run = state.run
    already_done = min(course.begun.totals.done, totals.done) if course.begun else totals.done
    return Summary(
        job=state.name,
        total=totals.unfinished + totals.ended,
        already_done=already_done,
        succeeded=totals.done - already_done,
        failed=totals.failed,
        skipped=totals.skipped,
        pending=totals.unfinished,
        items=totals.items,
        seconds=course.seconds,
        stranded=[*state.stranded],
        already_finished=state.was_finished,
        signal=course.signal,
        stopped=str(course.stopped) if course.stopped else None,
        run=run.number,
        new=run.new,
        changed=run.changed,
        gone=run.gone,
        held=run.phase == "held",
        stale=run.stale,
        too_stale=is_too_stale(run),
        item_fault=state.item_fault,
        findings=found,
    )
