"""Deleting what no run needs any more."""

from array import array

import sqlalchemy as sa

from crawler.memory.grouping import chunks
from crawler.records.work import DOWNLOAD
from crawler.store.db.rows import JobRow
from crawler.store.db.schema import accepted, answers, attempts, items, links, responses, runs, work
from crawler.store.db.transaction import KEYS, Transaction
from crawler.store.runs import phases
from crawler.store.runs.answers import roll_back
from crawler.store.runs.phases import Phase


def prune(tx: Transaction, job: JobRow, keep: int) -> int:
    """Returns how many runs were forgotten. The one that readers get always stays."""
    found = phases.every(tx, job.id)
    oldest = min(found[-keep:][0].run, job.accepted)
    kept = [run.run for run in found if run.run >= oldest and run.phase == Phase.ACCEPTED]
    is_forgotten = items.c.removed <= min(kept, default=0)
    tx.execute(sa.delete(items).where(items.c.job == job.id, is_forgotten))
    return tx.execute(sa.delete(runs).where(runs.c.job == job.id, runs.c.run < oldest)).rowcount


def has_no_items() -> sa.ColumnElement[bool]:
    return ~sa.exists().where(items.c.work == work.c.id)


def forget_gone(tx: Transaction, job: JobRow, *, downloads: bool = False) -> None:
    """A page that is gone leaves only its items' history, and its row while that lasts.

    The row of a download waits for `prune`, which finds its file by it.
    """
    has_answer = sa.exists().where(accepted.c.work == work.c.id, accepted.c.seen.is_not(None))
    is_gone = (work.c.job == job.id, work.c.walk != job.walk, ~has_answer)
    gone = array("q", tx.stream(sa.select(work.c.id).where(*is_gone), 2000).scalars())
    has_no_file = sa.true() if downloads else work.c.step != DOWNLOAD
    for chunk in chunks(gone, 2000):
        for table in (responses, attempts):
            tx.delete(table.c.work, chunk)
        tx.set(work, chunk, response=None)
        query = sa.select(work.c.id).where(work.c.id.in_(KEYS), has_no_items(), has_no_file)
        unneeded = tx.execute(query, {"keys": chunk}).scalars().all()
        tx.delete(accepted.c.work, unneeded)
        tx.delete(work.c.id, unneeded)


def forget_responses(tx: Transaction, job: JobRow) -> None:
    """Those that this draft has made needless: neither an answer nor a row goes by them."""
    is_accepted = (accepted.c.work == responses.c.work) & (accepted.c.response == responses.c.draft)
    is_current = (work.c.id == responses.c.work) & (work.c.response == responses.c.draft)
    is_needless = ~sa.exists().where(is_accepted), ~sa.exists().where(is_current)
    is_touched = (work.c.tried == job.draft) | (work.c.response == job.draft)
    touched = sa.select(work.c.id).where(work.c.job == job.id, is_touched)
    tx.execute(sa.delete(responses).where(responses.c.work.in_(touched), *is_needless))


def discard_draft(tx: Transaction, job: JobRow) -> None:
    """Put each page back as the accepted run had it, since a bad night must leave no trace.

    A task keeps its result, which depends on its payload alone and may have been costly.
    """
    is_page = (work.c.job == job.id) & work.c.url.is_not(None)
    pages = sa.select(work.c.id).where(is_page)
    for table in (items, links):
        roll_back(tx, table, pages, job.accepted)
    tx.execute(sa.delete(answers).where(answers.c.work.in_(pages)))
    tx.execute(
        sa.delete(responses).where(responses.c.work.in_(pages), responses.c.draft == job.draft)
    )
    tx.execute(sa.update(work).where(is_page, work.c.response == job.draft).values(response=None))
    was_reached = (is_page, work.c.walk >= job.first_walk)
    has_answer = (accepted.c.work == work.c.id, accepted.c.seen.is_not(None))
    names = ("url", "step", "spec", "checksum", "response", "target")
    differs = sa.or_(*(work.c[name].is_distinct_from(accepted.c[name]) for name in names))
    restored = {name: accepted.c[name] for name in names}
    tx.execute(sa.update(work).where(*was_reached, *has_answer, differs).values(restored))


def forget_answers(tx: Transaction, job: JobRow) -> None:
    """Those of a visit that is over, if they were accepted."""
    tx.execute(sa.delete(answers).where(answers.c.job == job.id))
