"""Looking at the queue, and trimming it."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import sqlalchemy as sa

from crawler import urls
from crawler.options.settings import Settings
from crawler.records.work import DOWNLOAD, PENDING, SITEMAP, State
from crawler.store.db.rows import JobRow, in_walk
from crawler.store.db.schema import jobs, queues, work
from crawler.store.db.transaction import Transaction
from crawler.store.frontier.counts import Counts
from crawler.store.runs.revisit import BY_HAND, OUT_OF_SCOPE
from crawler.text.secrets import redact
from crawler.urls import patterns
from crawler.urls.scope import EXCLUDED, NOT_INCLUDED
from crawler.urls.shapes import Shapes

_QUEUED = work.c.state.in_([int(State.READY), int(State.WAITING), int(State.DEFERRED)]) & (
    work.c.replay == 0
)


def pending(tx: Transaction, job: int) -> list[dict[str, Any]]:
    """Largest group first. Tasks are grouped by stage, and have no pattern."""
    shapes, mine = Shapes(), in_walk(job, *PENDING)
    for url in tx.stream(
        sa.select(work.c.url).where(mine, work.c.url.is_not(None)), 5000
    ).scalars():
        shapes.add(url)
    hosts = sa.select(sa.func.count()).where(queues.c.job == job, ~queues.c.name.contains(" "))
    is_one_site, groups = tx.scalar(hosts) == 1, []
    for origin, path, count, example in shapes:
        pattern = path if is_one_site or origin == "*" else origin + path
        groups.append(
            {"shape": pattern, "count": count, "example": redact(example), "pattern": pattern}
        )
    tasks = sa.select(work.c.step, sa.func.count(), sa.func.min(work.c.key)).group_by(work.c.step)
    for stage, count, key in tx.execute(tasks.where(mine, work.c.url.is_(None))):
        groups.append({"shape": f"stage {stage}", "count": count, "example": key, "pattern": None})
    return sorted(groups, key=lambda group: -group["count"])


def matches(tx: Transaction, pattern: str) -> sa.ColumnElement[bool]:
    """`patterns.matcher`, in SQL."""
    text: sa.ColumnElement[Any] = work.c.url
    if pattern.startswith("/"):
        find = sa.func.strpos if tx.dialect == "postgresql" else sa.func.instr
        text = sa.func.substr(text, find(sa.func.substr(text, 9), "/") + 8)
    if tx.dialect == "sqlite":  # where LIKE ignores case
        return text.bool_op("GLOB")(patterns.as_glob(pattern))
    return text.like(patterns.as_like(pattern), escape="!")


def _any(tx: Transaction, listed: Iterable[str]) -> sa.ColumnElement[bool]:
    return sa.or_(sa.false(), *(matches(tx, pattern) for pattern in listed))


def skips(job: JobRow) -> list[str]:
    return list(json.loads(job.skips or "[]"))


def set_skips(tx: Transaction, job: JobRow, listed: Iterable[str]) -> None:
    stored = json.dumps([*dict.fromkeys(listed)])
    tx.execute(sa.update(jobs).where(jobs.c.id == job.id).values(skips=stored))


def skip_queued(tx: Transaction, job: int, listed: Iterable[str]) -> int:
    return _skip(Counts(tx, job), {BY_HAND: _any(tx, listed)})


def _skip(counts: Counts, reasons: Mapping[str, sa.ColumnElement[bool]]) -> int:
    total = sum(
        counts.move_all(_QUEUED, which, to=State.SKIPPED, cause=cause, error=cause)
        for cause, which in reasons.items()
    )
    counts.flush()
    return total


def apply_scope(tx: Transaction, job: JobRow, settings: Settings) -> None:
    """Skip what is queued and now out of scope, and bring back what no longer is."""
    scope, counts = settings.scope(), Counts(tx, job.id)
    limits = {"include": scope.include, "exclude": scope.exclude, "max_depth": settings.max_depth}
    if (stored := json.dumps(limits | {"ignore_params": scope.ignored.names})) == job.scope:
        return
    tx.execute(sa.update(jobs).where(jobs.c.id == job.id).values(scope=stored))
    barred = (work.c.state == State.SKIPPED, work.c.cause.in_(OUT_OF_SCOPE))
    counts.move_all(*barred, to=State.READY, replay=0)
    found = sa.and_(work.c.parent.is_not(None), work.c.url.is_not(None))
    page = sa.and_(found, work.c.step.not_in([DOWNLOAD, SITEMAP]))
    reasons = {EXCLUDED: found & _any(tx, scope.exclude)} if scope.exclude else {}
    if scope.include:
        reasons[NOT_INCLUDED] = page & (work.c.exempt == 0) & ~_any(tx, scope.include)
    if settings.max_depth is not None:
        reasons[urls.TOO_DEEP] = page & (work.c.depth > settings.max_depth)
    _skip(counts, reasons)
