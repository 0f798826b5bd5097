"""Finding a job, and its row for a key or URL."""

import contextlib
import json
from typing import Any

import sqlalchemy as sa

from crawler import urls
from crawler.errors import UsageError
from crawler.options.settings import TRACKING_PARAMS, as_list
from crawler.records.work import IN_SESSION, digest, task_digest
from crawler.store.db import rows
from crawler.store.db.rows import JobRow
from crawler.store.db.schema import jobs, queues, work
from crawler.store.db.transaction import Transaction
from crawler.text.printing import printable
from crawler.text.secrets import redact
from crawler.urls.scope import IgnoredParams


def find(tx: Transaction, name: str) -> JobRow | None:
    return next(iter(tx.rows(JobRow, rows.select(JobRow, jobs).where(jobs.c.name == name))), None)


def names(tx: Transaction) -> list[str]:
    return [*tx.execute(sa.select(jobs.c.name).order_by(jobs.c.name)).scalars()]


def is_empty(tx: Transaction, job: int) -> bool:
    return tx.scalar(sa.select(queues.c.id).where(queues.c.job == job).limit(1)) is None


def get(tx: Transaction, name: str) -> JobRow:
    job = find(tx, name)
    assert job
    return job


def ignored_params(job: JobRow) -> IgnoredParams:
    """Those of the latest command."""
    return IgnoredParams(
        json.loads(job.scope)["ignore_params"] if job.scope else as_list(TRACKING_PARAMS)
    )


def matching(tx: Transaction, job: JobRow, key: str) -> list[Any]:
    """The row of a key, or of a URL in any spelling. Failing that, its row in each session."""
    names = [key]
    with contextlib.suppress(ValueError):
        base, mark, session = key.partition(IN_SESSION)
        url = ignored_params(job).identity(urls.resolve(base)) + mark + session
        names += [url, f"download {url}"]
    query = sa.select(work).where(work.c.job == job.id)
    for candidate in [task_digest(key), *map(digest, names)]:
        if row := tx.execute(query.where(work.c.digest == candidate)).first():
            return [row]
    starts = [printable(name) + IN_SESSION for name in names]
    theirs = sa.or_(*(sa.func.substr(work.c.key, 1, len(start)) == start for start in starts))
    return [*tx.execute(query.where(theirs).order_by(work.c.key))]


def find_one(tx: Transaction, job: JobRow, key: str) -> Any:
    """The row that a key stands for, if any."""
    rows = matching(tx, job, key)
    if len(rows) > 1:
        raise UsageError(
            f"{redact(key)!r} is in {len(rows):,} sessions; name one, as in {redact(rows[0].key)!r}"
        )
    return rows[0] if rows else None


def lookup(tx: Transaction, job: JobRow, key: str) -> Any:
    if row := find_one(tx, job, key):
        return row
    raise UsageError(f"nothing in this job has the key or URL {redact(key)!r}")
