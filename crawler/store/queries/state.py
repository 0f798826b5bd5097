"""Reading the `JobState` from which a job's findings follow."""

import json
from collections import Counter
from dataclasses import replace

import sqlalchemy as sa

from crawler.records.rounds import PROXIES
from crawler.records.state import Drop, JobState, Proxy, Remarks, RunState
from crawler.records.work import State
from crawler.store.db.database import Database
from crawler.store.db.rows import JobRow, RunRow, in_walk
from crawler.store.db.schema import queues, tallies, work
from crawler.store.db.transaction import Transaction
from crawler.store.frontier import membership, sessions, steering
from crawler.store.frontier.counts import is_paused, totals
from crawler.store.queries import blanks
from crawler.store.runs import phases, remarks, spending
from crawler.store.runs.phases import Kind, Phase
from crawler.text.secrets import redact

_TOP = 10


def job_state(db: Database, tx: Transaction, job: JobRow, *, brief: bool) -> JobState:
    """A `brief` one reads no item, and so lacks the warning of a blank field."""
    members = membership.members(tx, job.id)
    workers = sum(membership.is_alive(db, tx, member) for member in members)
    counts = totals(tx, job.id)
    if not workers:  # what a killed run held is only waiting for the next
        counts = counts._replace(pending=counts.unfinished, processing=0)
    latest = phases.latest(tx, job)
    accepted = phases.numbered(tx, job.id, job.accepted)
    run = run_state(latest)
    said = run.remarks._replace(is_unanswered=remarks.is_unanswered(tx, job))
    if not run.is_over:
        merged, hidden = remarks.so_far(tx, job)
        said = said._replace(merged=merged, hidden=hidden)
    failures = tally(tx, job.id, "failed", _TOP)
    dropped = Counter(tally(tx, job.id, "dropped")) + Counter(tally(tx, job.id, spending.DROPPED))
    mine = queues.c.job == job.id
    stages = json.loads(job.stages)
    return JobState(
        name=job.name,
        run=replace(run, remarks=said),
        accepted=accepted and run_state(accepted),
        now=tx.now,
        has_pages=not stages or any(step not in stages for step in tally(tx, job.id, "step")),
        stages=stages,
        item_fault=phases.rules_of(job).item_fault,
        totals=counts,
        deferred=int(tx.scalar(sa.select(sa.func.sum(queues.c.deferred)).where(mine)) or 0),
        is_seeded=bool(job.seeded),
        is_reparsing=bool(job.reparsing),
        workers=workers,
        stranded=_stranded(tx, job, latest),
        proxies=_proxies(tx, job.id),
        failure_example=_failure_example(tx, job.id, next(iter(failures))) if failures else "",
        blank_fields={} if brief else blanks.blank_fields(tx, job),
        failures=failures,
        skips=tally(tx, job.id, "skipped", _TOP),
        dropped=dict(dropped.most_common()),
        postponed=tally(tx, job.id, "postponed"),
        warnings=tally(tx, job.id, "warning"),
        traps=tally(tx, job.id, "trap", _TOP),
        skip_patterns=steering.skips(job),
    )


def run_state(run: RunRow) -> RunState:
    if not phases.is_over(run):  # what it was found to be before it got more work no longer holds
        run = RunRow(
            run.job, run.run, run.kind, run.phase, run.hidden, run.started, abandoned=run.abandoned
        )
    return RunState(
        number=run.run,
        phase=Phase(run.phase).label,
        is_refresh=run.kind == Kind.REFRESH,
        is_hidden=bool(run.hidden),
        started=run.started,
        ended=run.ended,
        abandoned=run.abandoned,
        items=run.total or 0,
        new=run.new,
        changed=run.changed,
        gone=run.gone,
        missing=run.missing or 0,
        stale=run.stale or 0,
        stale_since=run.stale_since,
        max_stale=1 if run.max_stale is None else run.max_stale,
        requested=run.requested or 0,
        replayed=run.replayed or 0,
        oldest=run.oldest,
        current=run.current,
        sampled=run.sampled or 0,
        unconfirmed=run.unconfirmed or 0,
        drops=[Drop(**reason) for reason in json.loads(run.drops or "[]")],
        remarks=Remarks.unpack(run.remarks),
    )


def tally(tx: Transaction, job: int, kind: str, most: int = 100) -> dict[str, int]:
    query = sa.select(tallies.c.name, tallies.c.amount)
    query = query.where(tallies.c.job == job, tallies.c.kind == kind, tallies.c.amount > 0)
    query = query.order_by(tallies.c.amount.desc(), tallies.c.name)
    return {name: amount for name, amount in tx.execute(query.limit(most))}  # noqa: C416


def _failure_example(tx: Transaction, job: int, cause: str) -> str:
    query = sa.select(sa.func.coalesce(work.c.url, work.c.key))
    query = query.where(in_walk(job, State.FAILED), work.c.cause.startswith(cause, autoescape=True))
    return redact(tx.scalar(query.limit(1)) or "")


def _stranded(tx: Transaction, job: JobRow, run: RunRow) -> list[str]:
    """A pause counts only if the run ended without waiting for it."""
    is_stuck = is_paused(tx.now) if phases.is_over(run) else queues.c.down_since.is_not(None)
    which = (queues.c.job == job.id, queues.c.unfinished > queues.c.deferred, is_stuck)
    return [*tx.execute(sa.select(queues.c.name).where(*which).order_by(queues.c.name)).scalars()]


def _proxies(tx: Transaction, job: int) -> list[Proxy]:
    found = []
    for note in sorted(sessions.load(tx, job, PROXIES)):
        if not (health := json.loads(note.value or "null")):
            continue
        if not health["strikes"]:
            found.append(Proxy(note.name, "ok", None, health["cause"]))
        elif health["host"]:
            found.append(Proxy(note.name, "banned", health["host"], health["cause"]))
        else:
            found.append(Proxy(note.name, "down", None, health["cause"]))
    return found
