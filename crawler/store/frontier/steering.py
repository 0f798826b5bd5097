"""Looking at the queue, and trimming it."""

import json
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import sqlalchemy as sa

from crawler.options.settings import Settings
from crawler.records.request import Spec
from crawler.records.work import DOWNLOAD, PENDING, SITEMAP, Mode, State
from crawler.store.db.rows import JobRow, KnownRow, in_walk, select
from crawler.store.db.schema import jobs, queues, work
from crawler.store.db.transaction import Transaction
from crawler.store.frontier.counts import Counts
from crawler.store.frontier.walk import BY_HAND, OUT_OF_SCOPE
from crawler.text.secrets import redact
from crawler.urls import patterns
from crawler.urls.scope import Scope
from crawler.urls.shapes import Shapes

_QUEUED = (State.READY, State.WAITING, State.DEFERRED)


class Placed(NamedTuple):
    """What it takes to tell whether a page is in scope."""

    id: int
    url: str
    step: str
    spec: str | None
    parent: int | None
    depth: int


def pending(tx: Transaction, job: int) -> list[dict[str, Any]]:
    """Largest group first. Tasks are grouped by stage, and have no pattern."""
    shapes = Shapes()
    mine = in_walk(job, *PENDING)
    for url in tx.stream(
        sa.select(work.c.url).where(mine, work.c.url.is_not(None)), 5000
    ).scalars():
        shapes.add(url)
    hosts = sa.select(sa.func.count()).where(queues.c.job == job, ~queues.c.name.contains(" "))
    is_one_site = tx.scalar(hosts) == 1
    groups = []
    for origin, path, count, example in shapes:
        pattern = path if is_one_site or origin == "*" else origin + path
        groups.append(
            {"shape": pattern, "count": count, "example": redact(example), "pattern": pattern}
        )
    tasks = sa.select(work.c.step, sa.func.count(), sa.func.min(work.c.key)).group_by(work.c.step)
    for stage, count, key in tx.execute(tasks.where(mine, work.c.url.is_(None))):
        groups.append({"shape": f"stage {stage}", "count": count, "example": key, "pattern": None})
    return sorted(groups, key=lambda group: -group["count"])


def skips(job: JobRow) -> list[str]:
    return list(json.loads(job.skips or "[]"))


def set_skips(tx: Transaction, job: JobRow, listed: Iterable[str]) -> None:
    stored = json.dumps([*dict.fromkeys(listed)])
    tx.execute(sa.update(jobs).where(jobs.c.id == job.id).values(skips=stored))


def skip_queued(tx: Transaction, job: int, listed: Iterable[str]) -> int:
    matches = patterns.matcher(listed)
    return _skip(Counts(tx, job), lambda page: BY_HAND if matches and matches(page.url) else None)


def _skip(counts: Counts, reason: Callable[[Placed], str | None]) -> int:
    """Skip the queued pages for which there is a reason."""
    is_queued = in_walk(counts.job, *_QUEUED), work.c.mode == Mode.FETCH, work.c.url.is_not(None)
    ids: dict[str, array[int]] = defaultdict(lambda: array("q"))
    for page in map(Placed._make, counts.tx.stream(select(Placed, work).where(*is_queued), 5000)):
        if cause := reason(page):
            ids[cause].append(page.id)
    total = sum(
        counts.move_each(
            ids[cause], _QUEUED, State.SKIPPED, cause=cause, error=cause, response=None
        )
        for cause in ids
    )
    counts.flush()
    return total


def out_of_scope(page: Placed | KnownRow, scope: Scope) -> str | None:
    """Why a link to this page would be dropped today. Start pages are always in scope."""
    if page.parent is None or page.url is None:
        return None
    is_exempt = page.step == SITEMAP or Spec.unpack(page.spec).ignore_include
    return scope.bar_link(page.url, page.depth, is_file=page.step == DOWNLOAD, is_exempt=is_exempt)


def apply_scope(tx: Transaction, job: JobRow, settings: Settings) -> None:
    """Skip what is queued and now out of scope, and bring back what no longer is."""
    scope = settings.scope()
    counts = Counts(tx, job.id)
    limits = {"include": scope.include, "exclude": scope.exclude, "max_depth": settings.max_depth}
    if (stored := json.dumps(limits | {"ignore_params": scope.ignored.names})) == job.scope:
        return
    tx.execute(sa.update(jobs).where(jobs.c.id == job.id).values(scope=stored))
    barred = (work.c.state == State.SKIPPED, work.c.cause.in_(OUT_OF_SCOPE))
    counts.move_all(*barred, to=State.READY, mode=Mode.FETCH)
    _skip(counts, partial(out_of_scope, scope=scope))
