"""Beginning a walk. A refresh and a reparse both go from `start()` again, over the rows there are.

Every row becomes unreached, and comes back when today's code leads to it. `sweep` ends the walk.
"""

import sqlalchemy as sa

from crawler.errors import UsageError
from crawler.records.work import DOWNLOAD, State
from crawler.store.db.rows import JobRow
from crawler.store.db.schema import (
    history,
    items,
    jobs,
    links,
    offers,
    queues,
    responses,
    tallies,
    work,
)
from crawler.store.db.schema import runs as run_table
from crawler.store.db.transaction import Transaction
from crawler.store.jobs import Definition, is_empty
from crawler.store.runs import answers, lifecycle

_RECOUNTED = ("failed", "skipped", "dropped", "postponed", "warning", "trap")
_IS_PAGE = work.c.url.is_not(None)
_GONE = work.c.state == State.GONE


def begin(tx: Transaction, job: JobRow, wanted: Definition, *, is_running: bool) -> None:
    """Begin a walk if the command asks for one, and none is under way that would serve."""
    change, run = sa.update(jobs).where(jobs.c.id == job.id), lifecycle.latest(tx, job)
    if is_empty(tx, job.id) and not wanted.reparse:
        tx.execute(change.values(refreshing=int(wanted.refresh)))
        return
    in_refresh = run.state == lifecycle.RUNNING and (job.run > 1 or job.refreshing)
    is_next = wanted.refresh and not (in_refresh or job.refreshing)
    is_edited = in_refresh and not is_running and len({job.code, wanted.code} - {None}) > 1
    if not (is_next or is_edited or wanted.reparse):
        return
    if is_running:
        what = "reparse" if wanted.reparse else "refresh"
        raise UsageError(f"the job '{job.name}' is running; let it end before a {what}")
    if wanted.reparse and not tx.scalar(_with_response(job).limit(1)):
        raise UsageError("this job has no stored responses to reparse (see keep_responses)")
    if is_next and run.state == lifecycle.HELD:
        # They may be ban notices, whose validators would make the site confirm them.
        doubtful = responses.c.work.in_(_rows(job)), responses.c.fetched >= run.started
        tx.execute(sa.delete(responses).where(*doubtful))
    if is_next and job.accepted == job.run:
        forget_gone(tx, job)
    else:
        _recall_gone(tx, job)
    if is_next:
        lifecycle.begin_next(tx, job)
        tx.execute(sa.delete(history).where(history.c.work.in_(_rows(job, _IS_PAGE))))
        tx.execute(change.values(refreshing=1))
    _unreach(tx, job)
    # A reparse in mid-refresh replays what that has fetched, and leaves it the rest.
    replaying = wanted.reparse and not (in_refresh and job.run > 1)
    seeded = job.seeded if replaying else 0
    tx.execute(change.values(code=wanted.code, replaying=int(replaying), seeded=seeded))


def end_refresh(tx: Transaction, job: int, run: int) -> None:
    """From now on, `--refresh` begins another run."""
    this = (run_table.c.job == job, run_table.c.run == run)
    has_ended = sa.exists().where(*this, run_table.c.state != lifecycle.RUNNING)
    which = (jobs.c.id == job, jobs.c.run == run, has_ended)
    tx.execute(sa.update(jobs).where(*which).values(refreshing=0))


def is_over(tx: Transaction, job: JobRow) -> bool:
    unreached = _rows(job, work.c.state == State.UNREACHED).limit(1)
    return bool(job.seeded) and not job.replaying and not tx.scalar(unreached)


def _rows(job: JobRow, *conditions: sa.ColumnElement[bool]) -> sa.Select[int]:
    return sa.select(work.c.id).where(work.c.job == job.id, *conditions)


def _with_response(job: JobRow) -> sa.Select[int]:
    return _rows(job, work.c.step != DOWNLOAD, sa.exists().where(responses.c.work == work.c.id))


def forget_gone(tx: Transaction, job: JobRow) -> None:
    """What went in an accepted run leaves only its items' history, and its row while that lasts."""
    tx.execute(sa.delete(links).where(links.c.job == job.id, links.c.removed.is_not(None)))
    for table in (responses, history):
        tx.execute(sa.delete(table).where(table.c.work.in_(_rows(job, _GONE))))
    has_items = sa.exists().where(items.c.work == work.c.id)
    tx.execute(sa.delete(work).where(work.c.job == job.id, _GONE, ~has_items))


def _recall_gone(tx: Transaction, job: JobRow) -> None:
    """What went in a run that is being replaced or amended has another chance.

    A page gives its items again when it is reached. A task is not redone for them.
    """
    went = sa.and_(~_IS_PAGE, work.c.run == job.run)
    results = (items.c.work.in_(_rows(job, _GONE, went)), items.c.removed == job.run)
    last = sa.select(sa.func.max(items.c.id)).where(*results).group_by(items.c.work)
    answers.set_removed(tx, last, None)
    recalled = sa.or_(went, _IS_PAGE) if job.accepted < job.run else went
    change = sa.update(work).where(work.c.job == job.id, _GONE, recalled)
    tx.execute(change.values(state=int(State.UNREACHED)))


def _unreach(tx: Transaction, job: JobRow) -> None:
    change = sa.update(work).where(work.c.job == job.id)
    unreached = (work.c.state, int(State.UNREACHED))
    counted = change.where(work.c.state < State.UNREACHED)
    # MySQL assigns from left to right.
    tx.execute(counted.ordered_values((work.c.was, work.c.state), unreached, (work.c.due, None)))
    tx.execute(change.where(work.c.state == State.KEPT).ordered_values(unreached))
    counts = dict.fromkeys(("ready", "unfinished", "done", "failed", "skipped"), 0)
    tx.execute(sa.update(queues).where(queues.c.job == job.id).values(due=None, **counts))
    tx.execute(sa.delete(tallies).where(tallies.c.job == job.id, tallies.c.kind.in_(_RECOUNTED)))
    tx.execute(sa.delete(offers).where(offers.c.job == job.id))
