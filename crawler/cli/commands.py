"""What each command does."""

import contextlib
import gc
import json
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from crawler import export as exports
from crawler.cli import display, logs, scaffold
from crawler.cli.progress import Progress
from crawler.cli.wording import Commands, count
from crawler.errors import Halted, UsageError
from crawler.records.work import State
from crawler.spider import loader
from crawler.spider.jobs import Spider, name_of
from crawler.store import jobs, outputs, redo, reports
from crawler.store.database import Database
from crawler.text import printable
from crawler.worker.plan import Options, Plan, locate

_SAMPLE = 1000


def run(options: Namespace) -> int:
    from crawler.launch.launcher import Launch

    if options.output:
        exports.check(options.output)
    asked: Any = {k: v for k, v in vars(options).items() if k in Options.__annotations__}
    asked |= {"args": dict(options.args), "settings": dict(options.settings)}
    asked["reparse"] = options.command == "reparse"
    # A spider's prints must not get into the results.
    with contextlib.redirect_stdout(sys.stderr if options.output == "-" else sys.stdout):
        plan = Plan.make(loader.load(options.target), asked)
        logs.configure(plan.name, options.log_level, options.log_format)
        _tune_interpreter()
        commands = Commands(options)
        with Progress(
            plan.name, options.log_format == "json", getattr(options, "metrics_port", None)
        ) as progress:
            try:
                summary = Launch(plan, progress.update).run()
            except Halted as error:
                raise Halted(
                    f"{error}\nWhat was stored is safe. To resume: {commands.resume}"
                ) from None
    with plan.database(patient=not summary.signal) as db:
        job = db.read(lambda tx: jobs.find(tx, plan.name)) if db.exists() else None
        if job is None:
            return summary.exit_code
        facts = db.read(lambda tx: reports.status(db, tx, job))
        sample = db.stream(lambda tx: outputs.latest_items(tx, job.id, _SAMPLE))
        lines = display.summary(
            summary, facts, display.empty_fields(sample), commands, edited=job.code != plan.code
        )
        try:
            if options.output:
                written = exports.export(db, job, options.output)
                lines[1:1] = _written(written, options.output)
        finally:
            logs.conclude(lines, summary, options.log_format)
    return summary.exit_code


def _tune_interpreter() -> None:
    """Only the command does this. A program that calls `crawler.run` owns its interpreter."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
    sys.setswitchinterval(0.001)  # or a busy callback makes each database call wait 5 ms


@contextlib.contextmanager
def _stored_job(options: Namespace) -> Iterator[tuple[Database, Any]]:
    """Reading a job needs only its name, so it works even while the spider's file is broken."""
    name = options.job or options.target
    if not options.job and loader.is_path(name):
        name = name_of(loader.load(name))
    elif not (options.job or options.db or Path(locate(name, None)).exists()):
        loader.load(name)
    with Database(locate(name, options.db)) as db:
        yield db, jobs.require(db, name)


def status(options: Namespace) -> int:
    with _stored_job(options) as (db, job):
        if options.key is None:
            facts = db.read(lambda tx: reports.status(db, tx, job))
            lines = display.status(facts)
        else:
            facts = db.read(lambda tx: reports.story(tx, job.id, options.key))
            lines = display.story(facts)
    print(json.dumps(facts, indent=2) if options.json else printable("\n".join(lines)))
    return 0


def failed(options: Namespace) -> int:
    state, total = State.SKIPPED if options.skipped else State.FAILED, 0
    with _stored_job(options) as (db, job):
        for total, record in enumerate(
            db.stream(lambda tx: reports.dead_letters(tx, job.id, state)), 1
        ):
            if options.json:
                print("[" if total == 1 else ",", json.dumps(record), sep="")
            else:
                print(printable("\n".join(display.dead_letter(record))))
    if options.json:
        print("]" if total else "[]")
    elif total:
        again = Commands(options).of("retry") + " --skipped" * options.skipped
        print(f"\n{total:,} {state.label}. To try again: {again}", file=sys.stderr)
    else:
        print(f"Nothing has {'been skipped' if options.skipped else 'failed'}.", file=sys.stderr)
    return 0


def retry(options: Namespace) -> int:
    filters = {"key": options.key, "status": options.status, "pattern": options.match}
    state = State.SKIPPED if options.skipped else State.FAILED
    with _stored_job(options) as (db, job):
        total = db.write(
            lambda tx: redo.retry(tx, job, stage=options.stage, state=state, **filters)
        )
    if total:
        print(f"{total:,} put back as pending. Next: {Commands(options).of('')}")
    else:
        print("Nothing to retry.")
    return 0


def export(options: Namespace) -> int:
    exports.check(options.output)
    with _stored_job(options) as (db, job):
        written = exports.export(db, job, options.output, changes=options.changes)
    for line in _written(written, options.output):
        print(printable(line), file=sys.stderr)
    return 0


def _written(records: int, target: str) -> list[str]:
    return [] if target == exports.STDOUT else [f"Wrote {count(records, 'record')} to {target}."]


def list_jobs(_: Namespace) -> int:
    rows = []
    for path, found in loader.survey(loader.FOLDER):
        if isinstance(found, UsageError):
            print(printable(str(found)), file=sys.stderr)
        else:
            rows.append(
                (name_of(found), "spider" if issubclass(found, Spider) else "batch", str(path))
            )
    if rows:
        print(printable("\n".join(display.table(rows, indent=""))))
    else:
        print(
            "No jobs under ./spiders/. Try `crawl new NAME URL` or `crawl demo`.", file=sys.stderr
        )
    return 0


def new(options: Namespace) -> int:
    path = scaffold.create(options.name, options.url, COMMANDS)
    print(f"Wrote {path}. Next: crawl {options.name} --limit 10 -o {options.name}.csv")
    return 0


def shell(options: Namespace) -> int:
    from crawler.cli.shell import interact

    interact(options.url, dict(options.settings), render=options.render)
    return 0


COMMANDS: dict[str, Callable[[Namespace], int]] = {
    "run": run,
    "reparse": run,
    "status": status,
    "failed": failed,
    "retry": retry,
    "export": export,
    "list": list_jobs,
    "new": new,
    "shell": shell,
}
