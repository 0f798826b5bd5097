"""Beginning a command: creating or checking its job, and starting that over if asked."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from crawler import folders
from crawler.errors import CONFLICTS, UsageError
from crawler.options import arguments
from crawler.options.arguments import START_OVER
from crawler.options.settings import Settings
from crawler.records.last_run import LastRun
from crawler.records.work import PENDING, WHEN_IDLE, State, stage_of
from crawler.store.db import rows
from crawler.store.db.database import Database
from crawler.store.db.rows import JobRow, in_walk, job_row
from crawler.store.db.schema import jobs, logins, metadata, queues, tallies, work
from crawler.store.db.transaction import Transaction
from crawler.store.frontier import membership, steering
from crawler.store.frontier.counts import Counts
from crawler.store.frontier.intake import STRAY_STARTS
from crawler.store.jobs import find, get, is_empty
from crawler.store.runs import files, lifecycle, notices, peak, phases, waves
from crawler.store.runs.lifecycle import Opening
from crawler.store.runs.phases import RunRules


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
    run_overrides: Mapping[str, Any]  # those for this run alone
    input: Path | None
    code: int | None  # a hash of the spider's own code
    has_source: bool = True  # else that may miss an edit, as in another cell of a notebook
    fresh: bool = False
    refresh: bool = False
    reparse: bool = False
    varying: tuple[str, ...] = ()  # the arguments that a refresh may change
    last_run: LastRun | None = None

    def command(self, job: JobRow, *, signs_in: bool = False) -> lifecycle.Command:
        return lifecycle.Command(
            refresh=self.refresh,
            reparse=self.reparse,
            code=self.code,
            has_new_arguments=bool(arguments.changed(job.arguments, self.args)),
            last_run=self.last_run,
            resume_within=self.settings.resume_within,
            signs_in=signs_in,
            overrides=self.run_overrides,
        )


class _NewJob(NamedTuple):
    name: str
    spider: str
    arguments: str
    stages: str


def begin(
    db: Database, tx: Transaction, wanted: Definition, declared: RunRules
) -> tuple[JobRow, Opening]:
    """`declared` has the rules that are attributes of the spider, and not settings."""
    job, is_running = _admit(db, tx, wanted)
    files.publish(tx, job)
    settings = wanted.settings
    command = wanted.command(job, signs_in=declared.signs_in)
    how = lifecycle.begin(tx, job, command, is_running=is_running)
    rules = declared._replace(
        keeps_unlinked=settings.unlinked == "keep",
        max_drop=settings.max_drop,
        budget=settings.budget,
        max_stale=settings.max_stale,
        download_dir=folders.absolute(settings.download_dir),
    )
    job = rows.change_job(
        tx,
        job_row(tx, job.id),
        rules=json.dumps(rules._asdict()),
        arguments=arguments.renewed(job.arguments, wanted.args, wanted.varying),
    )
    if not (is_running or wanted.reparse) and (lost := files.missing(tx, job)):
        files.fetch_again(tx, job, lost)
        how = Opening.CONTINUE
    if settings.notify and not phases.is_over(run := phases.latest(tx, job)):
        notices.watch(tx, run)
    steering.apply_scope(tx, job, settings)
    if not (is_running or wanted.reparse or how is Opening.DELIVER):
        _apply_budget(Counts(tx, job.id), job, settings.budget, how)
    _check_steps(tx, job.id, wanted.has_step)
    return job, how


def _apply_budget(counts: Counts, job: JobRow, budget: int | None, how: Opening) -> None:
    if not budget:
        counts.move_all(work.c.state == State.DEFERRED, to=State.READY)
    elif how is Opening.NEW_VISIT:
        waves.first(counts, job, budget)
    else:
        waves.park(counts, job, renews=lifecycle.is_mid_refresh(phases.latest(counts.tx, job)))
    counts.flush()


def _admit(db: Database, tx: Transaction, wanted: Definition) -> tuple[JobRow, bool]:
    """Create or check the job, and free the claims of workers that died. Says if others live."""
    name = wanted.name
    stored = json.dumps(arguments.storable(wanted.args))
    source = str(wanted.input.absolute()) if wanted.input else None
    new = _NewJob(name, wanted.spider, stored, json.dumps(wanted.stages))
    fresh = wanted.fresh
    if not find(tx, name):
        tx.insert(jobs, [new], ignore=True)
    job = job_row(tx, get(tx, name).id, lock=True)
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
        peak.remember(tx, job)
        _erase(tx, job.id)
        changes |= {"input": source, "skips": None, "complete": None, "last_run": None}
        changes |= dict.fromkeys(("seeded", "run", "accepted", "reparsing", "room", "varied"), 0)
    if fresh or is_empty(tx, job.id):
        changes |= new._asdict() | {"code": wanted.code}
    else:
        _check(tx, job, wanted)
    if not running:
        # A new run signs in anew, and has all its patience for hosts that were down.
        changes |= {"logins": 0}
        tx.execute(sa.delete(logins).where(logins.c.job == job.id))
        troubled = sa.update(queues).where(queues.c.job == job.id, queues.c.strikes > 0)
        tx.execute(troubled.values(strikes=0, down_since=None))
        _shorten_gaps(Counts(tx, job.id), wanted.settings)
        # The clock has been set back since these backoffs began.
        is_ahead = (work.c.job == job.id, work.c.due < WHEN_IDLE, work.c.updated > tx.now)
        tx.execute(sa.update(work).where(*is_ahead).values(due=tx.now))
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
        stage = stage_of(queue.name)
        health = queue.health
        of_host = max(
            1.5 * settings.delay_at(queue.name),
            health.crawl_delay if settings.robots else 0,
            health.slowdown,
        )
        gap = of_host if stage is None else settings.stage_gap(stage)
        queue.next_at = min(queue.next_at, now + gap)
        queue.due = None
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
    arguments.check(job.name, job.arguments, wanted.args, wanted.varying, refresh=wanted.refresh)
    stages = json.loads(job.stages)
    if gone := [stage for stage in stages if stage not in wanted.stages]:
        raise UsageError(
            f"the job '{job.name}' was stored with the stage '{gone[0]}' ({', '.join(stages)}), "
            f"which the class no longer lists; restore it, or {START_OVER}"
        )


def _check_steps(tx: Transaction, job: int, has_step: Callable[[str], bool]) -> None:
    """Refuse to run if unfinished work names a callback that is gone."""
    used = sa.select(tallies.c.name).where(tallies.c.job == job, tallies.c.kind == "step")
    for step in tx.execute(used).scalars().all():
        stored = (in_walk(job, *PENDING), work.c.step == step)
        if not has_step(step) and tx.scalar(sa.select(work.c.id).where(*stored).limit(1)):
            raise UsageError(
                f"stored pages need the callback '{step}', which the spider no longer has; "
                f"restore it (`{step} = new_name` in the class will do), or use --refresh"
            )
