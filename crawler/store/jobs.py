"""Operations on a whole job: finding it, beginning a run of it, and starting it over."""

import contextlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from crawler import arguments, urls
from crawler.arguments import START_OVER
from crawler.errors import UsageError
from crawler.records.work import IN_SESSION, State, digest, stage_of, task_digest
from crawler.scope import IgnoredParams
from crawler.secrets import redact
from crawler.settings import TRACKING_PARAMS, Settings, as_list
from crawler.store.db import rows
from crawler.store.db.database import Database
from crawler.store.db.rows import JobRow, RunRow
from crawler.store.db.schema import jobs, logins, metadata, queues, runs, tallies, work
from crawler.store.db.transaction import Transaction
from crawler.store.frontier import membership
from crawler.store.frontier.counts import Counts
from crawler.store.frontier.intake import STRAY_STARTS
from crawler.store.runs.revisit import CONFLICTS
from crawler.text import printable


@dataclass(frozen=True, kw_only=True)
class Definition:
    """What a run must agree on with the job it resumes."""

    name: str
    spider: str
    args: Mapping[str, Any]
    stages: tuple[str, ...]
    has_step: Callable[[str], bool]
    settings: Settings
    overrides: Mapping[str, Any]  # the settings to remember, with secrets hidden
    input: Path | None
    code: int | None  # a hash of the class's file, if it has one
    fresh: bool = False
    refresh: bool = False
    reparse: bool = False


class _NewJob(NamedTuple):
    name: str
    spider: str
    arguments: str
    stages: str


def find(tx: Transaction, name: str) -> JobRow | None:
    return next(iter(tx.rows(JobRow, rows.select(JobRow, jobs).where(jobs.c.name == name))), None)


def names(tx: Transaction) -> list[str]:
    return [*tx.execute(sa.select(jobs.c.name).limit(20)).scalars()]


def is_empty(tx: Transaction, job: int) -> bool:
    return tx.scalar(sa.select(queues.c.id).where(queues.c.job == job).limit(1)) is None


def get(tx: Transaction, name: str) -> JobRow:
    job = find(tx, name)
    assert job
    return job


def locked(tx: Transaction, job: int) -> JobRow:
    return tx.rows(JobRow, rows.select(JobRow, jobs).where(jobs.c.id == job).with_for_update())[0]


def begin(db: Database, tx: Transaction, wanted: Definition) -> tuple[JobRow, bool]:
    """Create or check the job, and free the claims of workers that died. Says if others live."""
    name, stored = wanted.name, json.dumps(arguments.storable(wanted.args))
    source = str(wanted.input.absolute()) if wanted.input else None
    new, fresh = _NewJob(name, wanted.spider, stored, json.dumps(wanted.stages)), wanted.fresh
    if not find(tx, name):
        tx.insert(jobs, [new], ignore=True)
    job = locked(tx, get(tx, name).id)
    running = membership.reap_dead(db, tx, job.id)
    changes: dict[str, Any] = {
        "commands": job.commands + 1,
        "overrides": json.dumps(wanted.overrides),
    }
    if source and source != job.input:
        changes |= {"input": source, "seeded": 0}
    if fresh:
        if running:
            raise UsageError(f"the job '{job.name}' is running; stop it before using --fresh")
        _erase(tx, job.id)
        changes |= {"seeded": 0, "input": source, "refreshing": 0, "replaying": 0}
        changes |= {"skips": None}
    if fresh or not job.run:
        changes |= {"run": 1, "accepted": 1}
        tx.insert(runs, [RunRow(job.id, 1, "running", tx.now)])
    if fresh or is_empty(tx, job.id):
        changes |= new._asdict() | {"code": wanted.code}
    else:
        _check(tx, job, wanted)
        changes["arguments"] = arguments.renewed(job.arguments, wanted.args)
    if not running:
        # A new run signs in anew, and has all its patience for hosts that were down.
        changes |= {"logins": 0}
        tx.execute(sa.delete(logins).where(logins.c.job == job.id))
        troubled = sa.update(queues).where(queues.c.job == job.id, queues.c.strikes > 0)
        tx.execute(troubled.values(strikes=0, down_since=None))
        _shorten_gaps(Counts(tx, job.id), wanted.settings)
        # `start()` is about to yield the same keys again.
        recounted = tallies.c.name.in_([CONFLICTS, STRAY_STARTS])
        tx.execute(sa.delete(tallies).where(tallies.c.job == job.id, recounted))
    tx.execute(sa.update(jobs).where(jobs.c.id == job.id).values({"stages": new.stages} | changes))
    return get(tx, name), running > 0


def _shorten_gaps(counts: Counts, settings: Settings) -> None:
    """A gap that an earlier run began must not outlast what today's settings allow."""
    now = counts.tx.now
    waiting = sa.select(queues.c.id).where(queues.c.job == counts.job, queues.c.next_at > now + 1)
    counts.lock(ids=counts.tx.execute(waiting).scalars())
    for queue in counts.queues.values():
        stage, health = stage_of(queue.name), queue.health
        of_host = max(1.5 * settings.delay, health.crawl_delay * settings.robots, health.slowdown)
        gap = of_host if stage is None else settings.stage_gap(stage)
        queue.next_at, queue.due = min(queue.next_at, now + gap), None
    counts.flush()


def _erase(tx: Transaction, job: int) -> None:
    owned = sa.select(work.c.id).where(work.c.job == job)
    for table in metadata.sorted_tables:
        if "job" not in table.c and "work" in table.c:
            tx.execute(sa.delete(table).where(table.c.work.in_(owned)))
    for table in metadata.sorted_tables:
        if "job" in table.c:
            tx.execute(sa.delete(table).where(table.c.job == job))


def _check(tx: Transaction, job: JobRow, wanted: Definition) -> None:
    if job.spider != wanted.spider:
        raise UsageError(f"the job '{job.name}' belongs to '{job.spider}'; {START_OVER}")
    arguments.recall(job.name, job.arguments, wanted.args, need_secrets=False)
    stages = json.loads(job.stages)
    if gone := [stage for stage in stages if stage not in wanted.stages]:
        raise UsageError(
            f"the job '{job.name}' was stored with the stage '{gone[0]}' ({', '.join(stages)}), "
            f"which the class no longer lists; restore it, or {START_OVER}"
        )


def check_steps(tx: Transaction, job: int, has_step: Callable[[str], bool]) -> None:
    """Refuse to run if unfinished work names a callback that is gone."""
    states = [int(state) for state in State if state < State.DONE]
    used = sa.select(tallies.c.name).where(tallies.c.job == job, tallies.c.kind == "step")
    for step in tx.execute(used).scalars().all():
        stored = (work.c.job == job, work.c.state.in_(states), work.c.step == step)
        if not has_step(step) and tx.scalar(sa.select(work.c.id).where(*stored).limit(1)):
            raise UsageError(
                f"stored pages need the callback '{step}', which the spider no longer has; "
                f"restore it (`{step} = new_name` in the class will do), or use --refresh"
            )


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
