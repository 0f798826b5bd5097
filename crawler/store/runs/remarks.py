"""Counting what a run hid or kept, so that its user hears of it."""

import sqlalchemy as sa

from crawler.records.state import Cases, Remarks
from crawler.records.work import HIDDEN, MERGED, Mode, State
from crawler.store.db.rows import JobRow, RunRow, in_walk
from crawler.store.db.schema import queues, tallies, work
from crawler.store.db.transaction import Transaction
from crawler.store.frontier.counts import IS_STAGE, is_paused
from crawler.store.runs import phases
from crawler.store.runs.phases import Kind
from crawler.store.runs.result import Result


def of(tx: Transaction, result: Result) -> Remarks:
    job = result.job
    merged, on_page = so_far(tx, job)
    hidden = Cases(on_page.amount + result.hidden.amount, result.hidden.example or on_page.example)
    has_spared = sa.exists().where(in_walk(job.id, State.DONE), work.c.mode == Mode.SPARE)
    if (last := phases.numbered(tx, job.id, job.accepted)) and tx.scalar(sa.select(has_spared)):
        # What the unread pages lose is still lost, though no callback has counted it tonight.
        before = Remarks.unpack(last.remarks)
        merged = max(merged, before.merged)
        hidden = max(hidden, before.hidden)
    return Remarks(
        is_unanswered=is_unanswered(tx, job),
        merged=merged,
        hidden=hidden,
        copies=result.copies,
        kept_tasks=_kept_tasks(tx, job, result.run),
        archived=result.archived(tx),
        is_reparse=result.run.kind == Kind.REPARSE,
    )


def so_far(tx: Transaction, job: JobRow) -> tuple[Cases, Cases]:
    """The requests that were merged, and the items that another of their own page hid."""

    def cases(kind: str) -> Cases:
        query = sa.select(sa.func.sum(tallies.c.amount), sa.func.min(tallies.c.name))
        query = query.where(tallies.c.job == job.id, tallies.c.kind == kind)
        amount, example = tx.execute(query).one()
        return Cases(int(amount or 0), example or "")

    return cases(MERGED), cases(HIDDEN)


def is_unanswered(tx: Transaction, job: JobRow) -> bool:
    """Whether some pages have ended or are stranded, and none has answered.

    A page that the site served has answered, even if its callback then failed.
    """
    is_host = (queues.c.job == job.id, ~IS_STAGE)
    has_ended = queues.c.done + queues.c.failed + queues.c.skipped > 0
    was_tried = has_ended | (is_paused(tx.now) & (queues.c.unfinished > 0))
    is_done = (in_walk(job.id, State.DONE), work.c.url.is_not(None))
    was_served = (in_walk(job.id), work.c.url.is_not(None), work.c.status.between(200, 299))

    def exists(*which: sa.ColumnElement[bool]) -> bool:
        return bool(tx.scalar(sa.select(sa.exists().where(*which))))

    return exists(*is_host, was_tried) and not (exists(*is_done) or exists(*was_served))


def _kept_tasks(tx: Transaction, job: JobRow, run: RunRow) -> int:
    if run.kind != Kind.REFRESH or job.stages == "[]":
        return 0
    is_kept = (in_walk(job.id, State.DONE), work.c.url.is_(None), work.c.updated < run.started)
    return tx.scalar(sa.select(sa.func.count()).where(*is_kept)) or 0
