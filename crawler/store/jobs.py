"""Operations on a whole job: beginning a run, starting over, and sending work round again."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from crawler.model import urls
from crawler.model.errors import UsageError
from crawler.model.settings import Settings
from crawler.model.text import is_secret, redact
from crawler.model.work import DOWNLOAD, Mode, State, digest, stage_of, stage_queue, task_digest
from crawler.store import roster
from crawler.store.database import Database
from crawler.store.intake import CONFLICTS
from crawler.store.ledger import Ledger
from crawler.store.schema import history, items, jobs, metadata, queues, responses, tallies, work
from crawler.store.transaction import Transaction

_START_OVER = "use --fresh to start over, or --job NAME for a separate job"
_ENDED = [int(State.DONE), int(State.FAILED), int(State.SKIPPED)]
_AFRESH = {"attempts": 0, "crashes": 0}
_IS_PAGE = work.c.url.is_not(None)


@dataclass(frozen=True)
class Definition:
    """What a run must agree on with the job it resumes."""

    name: str
    spider: str
    arguments: Mapping[str, Any]
    stages: tuple[str, ...]
    has_step: Callable[[str], bool]
    settings: Settings


def find(tx: Transaction, name: str, *, lock: bool = False) -> Any:
    query = sa.select(jobs).where(jobs.c.name == name)
    return tx.execute(query.with_for_update() if lock else query).first()


def require(db: Database, name: str) -> Any:
    if not db.exists():
        raise UsageError(f"the job '{name}' has not run yet: there is no crawl in {db.name}")
    if job := db.read(lambda tx: find(tx, name)):
        return job
    others = db.read(lambda tx: tx.execute(sa.select(jobs.c.name).limit(20)).scalars().all())
    raise UsageError(f"no job '{name}' in {db.name}; its jobs are: {', '.join(others) or 'none'}")


def recall_arguments(job: Any, given: Mapping[str, Any], check: bool = True) -> dict[str, Any]:
    """The arguments that the job began with. Secrets are not stored, so they come each time."""
    stored = json.loads(job.arguments)
    if check and (missing := [n for n in stored if is_secret(n) and n not in given]):
        raise UsageError(f"secret arguments are not stored: give -a {missing[0]}=... again")
    for name, value in _storable(given).items():
        if not is_secret(name) and (name not in stored or stored[name] != value):
            before = f"-a {name}={stored[name]}" if name in stored else f"no -a {name}"
            raise UsageError(
                redact(f"the job '{job.name}' began with {before}, not {value}; {_START_OVER}")
            )
    return {**{n: value for n, value in stored.items() if not is_secret(n)}, **given}


def _storable(arguments: Mapping[str, Any]) -> dict[str, Any]:
    shown = {name: None if is_secret(name) else value for name, value in arguments.items()}
    return dict(json.loads(json.dumps(shown, default=str)))


def is_empty(tx: Transaction, job: int) -> bool:
    return tx.scalar(sa.select(queues.c.id).where(queues.c.job == job).limit(1)) is None


def begin(db: Database, tx: Transaction, wanted: Definition, *, fresh: bool, seeds: bool) -> Any:
    """Create or check the job, and free the claims of workers that died. Returns its row."""
    facts = {
        "spider": wanted.spider,
        "arguments": json.dumps(_storable(wanted.arguments)),
        "stages": json.dumps(wanted.stages),
    }
    if not find(tx, wanted.name):
        row = (wanted.name, *facts.values())
        tx.insert(jobs, "name spider arguments stages", [row], ignore=True)
    running = roster.bury_dead(db, tx, find(tx, wanted.name).id)
    job = find(tx, wanted.name, lock=True)
    changes: dict[str, Any] = {"seeding": 1} if seeds else {}
    if fresh:
        if running:
            raise UsageError(f"the job '{job.name}' is running; stop it before using --fresh")
        _erase(tx, job.id)
        changes |= {"seeded": 0, "generation": 0, "refreshing": 0}
    if fresh or is_empty(tx, job.id):
        changes |= facts
    else:
        _check(tx, job, wanted, seeds)
    if not running:
        # A new run signs in anew, and has all its patience for hosts that were down.
        changes |= {"logins": 0, "login_worker": None}
        troubled = sa.update(queues).where(queues.c.job == job.id, queues.c.strikes > 0)
        tx.execute(troubled.values(strikes=0, down_since=None))
        _shorten_gaps(Ledger(tx, job.id), wanted.settings)
        # `start()` is about to yield the same keys again.
        tx.execute(sa.delete(tallies).where(tallies.c.job == job.id, tallies.c.name == CONFLICTS))
    tx.execute(
        sa.update(jobs).where(jobs.c.id == job.id).values({"stages": facts["stages"]} | changes)
    )
    return find(tx, wanted.name)


def _shorten_gaps(ledger: Ledger, settings: Settings) -> None:
    """A gap that an earlier run began must not outlast what today's settings allow."""
    now = ledger.tx.now
    waiting = sa.select(queues.c.id).where(queues.c.job == ledger.job, queues.c.next_at > now + 1)
    ledger.lock(ids=ledger.tx.execute(waiting).scalars())
    for queue in ledger.queues.values():
        stage, health = stage_of(queue.name), queue.health
        of_host = max(1.5 * settings.delay, health.crawl_delay * settings.robots, health.slowdown)
        gap = of_host if stage is None else settings.stage_gap(stage)
        queue.next_at, queue.due = min(queue.next_at, now + gap), None
    ledger.flush()


def _erase(tx: Transaction, job: int) -> None:
    rows = sa.select(work.c.id).where(work.c.job == job)
    for table in metadata.sorted_tables:
        if "job" not in table.c and "work" in table.c:
            tx.execute(sa.delete(table).where(table.c.work.in_(rows)))
    for table in metadata.sorted_tables:
        if "job" in table.c:
            tx.execute(sa.delete(table).where(table.c.job == job))


def _check(tx: Transaction, job: Any, wanted: Definition, unfinished_only: bool) -> None:
    if job.spider != wanted.spider:
        raise UsageError(f"the job '{job.name}' belongs to '{job.spider}'; {_START_OVER}")
    recall_arguments(job, wanted.arguments, check=False)
    stages = json.loads(job.stages)
    if gone := [stage for stage in stages if stage not in wanted.stages]:
        raise UsageError(
            f"the job '{job.name}' was stored with the stage '{gone[0]}' ({', '.join(stages)}), "
            f"which the class no longer lists; restore it, or {_START_OVER}"
        )
    states = [int(s) for s in State if s < State.DONE or not unfinished_only]
    check_steps(tx, job.id, wanted.has_step, states)


def check_steps(
    tx: Transaction, job: int, has_step: Callable[[str], bool], states: list[int]
) -> None:
    """Refuse to run if stored work in these states names a callback that is gone."""
    used = sa.select(tallies.c.name).where(tallies.c.job == job, tallies.c.kind == "step")
    for step in tx.execute(used).scalars().all():
        rows = (work.c.job == job, work.c.state.in_(states), work.c.step == step)
        if not has_step(step) and tx.scalar(sa.select(work.c.id).where(*rows).limit(1)):
            raise UsageError(
                f"stored pages need the callback '{step}', which the spider no longer has; "
                f"restore it (`{step} = new_name` in the class will do), or {_START_OVER}"
            )


def begin_refresh(tx: Transaction, job: Any, has_step: Callable[[str], bool]) -> None:
    """Send every page round again, unless an interrupted refresh is still to finish."""
    if job.refreshing or is_empty(tx, job.id):
        return
    check_steps(tx, job.id, has_step, _ENDED)
    ledger = Ledger(tx, job.id)
    # A page that failed in its callback has no items to keep, so "not modified" would not do.
    unparsed = (work.c.state == State.FAILED, work.c.mode != Mode.REVISIT)
    ledger.move_all(_IS_PAGE, *unparsed, to=State.READY, mode=int(Mode.AGAIN), **_AFRESH)
    ended = work.c.state.in_(_ENDED)
    ledger.move_all(_IS_PAGE, ended, to=State.READY, mode=int(Mode.REVISIT), **_AFRESH)
    ledger.flush()
    tx.execute(sa.delete(items).where(items.c.job == job.id, items.c.removed.is_not(None)))
    begun = {"generation": job.generation + 1, "refreshing": 1}
    tx.execute(sa.update(jobs).where(jobs.c.id == job.id).values(begun))


def end_refresh(tx: Transaction, job: int) -> None:
    tx.execute(sa.update(jobs).where(jobs.c.id == job).values(refreshing=0))


def begin_reparse(tx: Transaction, job: int) -> None:
    ledger = Ledger(tx, job)
    stored = sa.exists().where(responses.c.work == work.c.id)
    pages = (work.c.step != DOWNLOAD, stored)
    # A page whose refresh failed stays failed: its stored response is not what it is waiting for.
    parsed = (work.c.state == State.DONE,)
    unparsed = (work.c.state == State.FAILED, work.c.mode != Mode.REVISIT)
    for which in (parsed, unparsed):
        ledger.move_all(*which, *pages, to=State.REPLAY, mode=int(Mode.REPLAY), **_AFRESH)
    ledger.flush()
    if not ledger.select(work.c.state == State.REPLAY, limit=1):
        raise UsageError("this job has no stored responses to reparse (see keep_responses)")


def lookup(tx: Transaction, job: int, key: str) -> Any:
    """The row of a task's key, a request's key, or a URL in any of its spellings."""
    digests = [task_digest(key), digest(key)]
    try:
        url = urls.canonical(urls.resolve(key))
        digests += [digest(url), digest(f"download {url}")]
    except ValueError:
        pass
    for candidate in digests:
        query = sa.select(work).where(work.c.job == job, work.c.digest == candidate)
        if row := tx.execute(query).first():
            return row
    raise UsageError(f"nothing in this job has the key or URL {redact(key)!r}")


def retry(
    tx: Transaction,
    job: Any,
    *,
    key: str | None = None,
    status: int | None = None,
    pattern: str | None = None,
    stage: str | None = None,
    state: State = State.FAILED,
) -> int:
    """Put work in `state` back as pending. One `key` with a `stage` may also be a finished task."""
    ledger = Ledger(tx, job.id)
    chosen = [work.c.state == state]
    if key is not None:
        row = lookup(tx, job.id, key)
        if row.state not in _ENDED or (row.state == State.DONE and not row.url and not stage):
            hint = "; add --from STAGE to run it again" if row.state == State.DONE else ""
            raise UsageError(f"{redact(key)!r} is {State(row.state).label}, not failed{hint}")
        if stage and row.url:
            raise UsageError("--from is for tasks, and this key is a page's")
        chosen = [work.c.id == row.id, work.c.state == row.state]
    if status is not None:
        chosen.append(work.c.status == status)
    if pattern is not None:
        like = pattern.replace("!", "!!").replace("%", "!%").replace("_", "!_").replace("*", "%")
        chosen.append(sa.func.coalesce(work.c.url, work.c.key).like(f"%{like}%", escape="!"))
    # A task whose payload could not be stored has nothing to run with.
    chosen.append(sa.or_(_IS_PAGE, work.c.spec.is_not(None)))
    if stage is None:
        replay = work.c.mode == Mode.REPLAY
        total = ledger.move_all(*chosen, replay, to=State.REPLAY, **_AFRESH)
        total += ledger.move_all(*chosen, to=State.READY, **_AFRESH)
    else:
        total = _rewind(ledger, job, chosen, stage)
        if key is not None and not total:
            raise UsageError(f"{key!r} has not reached the stage '{stage}', so it has no input")
    ledger.flush()
    return total


def _rewind(ledger: Ledger, job: Any, chosen: list[Any], stage: str) -> int:
    if stage not in (stages := json.loads(job.stages)):
        raise UsageError(f"unknown stage '{stage}'; the job's are: {', '.join(stages) or 'none'}")
    ledger.lock([stage_queue(stage)])
    target = ledger.queues[stage_queue(stage)]
    inputs = sa.select(history.c.spec).where(history.c.work == work.c.id, history.c.step == stage)
    last_input = sa.func.coalesce(
        inputs.order_by(history.c.id.desc()).limit(1).scalar_subquery(), work.c.spec
    )
    total = 0
    while rows := ledger.select(*chosen, ~_IS_PAGE, sa.or_(inputs.exists(), work.c.step == stage)):
        moved = {"queue": target.id, "step": stage, "spec": last_input}
        ledger.move(rows, State.READY, mode=int(Mode.AGAIN), **moved, **_AFRESH)
        total += len(rows)
    return total
