"""`crawl list` and `crawl report --all`: the health of every job."""

import json
import sys
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from typing import Any

from crawler.cli import display
from crawler.cli.wording import Commands
from crawler.errors import UsageError
from crawler.launch.catalog import jobs_under
from crawler.options.settings import default_db
from crawler.report import write_all
from crawler.report.health import Health, survey
from crawler.report.markup import minute
from crawler.report.verdict import Command
from crawler.spider import loader
from crawler.text.printing import presentable, printable
from crawler.text.units import count


def list_jobs(options: Namespace) -> int:
    own = jobs_under(loader.FOLDER)
    jobs = survey(own, options.db or default_db(), partial(_command, options))
    for entry in own:
        if entry.error:
            print(presentable(entry.error), file=sys.stderr)
    for one in jobs:
        if one.finding.word == "Unreadable":
            print(presentable(one.finding.headline), file=sys.stderr)
    if options.json:
        print(json.dumps([*map(_record, jobs)], indent=2))
        return 0
    rows = [("job", "verdict", "run", "ended (UTC)", "items", "kind", "from"), *map(_row, jobs)]
    names = {one.job for one in jobs}
    for entry in jobs_under(loader.examples()):
        if entry.name not in names and not entry.error:
            rows.append((entry.name, "", "", "", "", entry.kind, "(example)"))
    print(printable("\n".join(display.table(rows, indent=""))))
    if any(one.finding.word == "Old format" for one in jobs):
        print("Any command on a job in an old format upgrades its database.", file=sys.stderr)
    if not jobs:
        print(
            "No jobs under ./spiders/. Try `crawl new NAME URL` or `crawl demo`.", file=sys.stderr
        )
    return 0


def _record(one: Health) -> dict[str, Any]:
    status = one.facts.status if one.facts else {"run": {}}
    return {
        "job": one.job,
        "verdict": one.finding.word.lower(),
        "run": status["run"].get("run"),
        "ended": status["run"].get("ended"),
        "items": status.get("items"),
    }


def _row(one: Health) -> Sequence[Any]:
    record = _record(one)
    record["ended"] = minute(record["ended"] or "")
    origin = (one.entry.kind, str(one.entry.path)) if one.entry else ("stored", one.db)
    return *("" if value is None else value for value in record.values()), *origin


def report_all(options: Namespace) -> int:
    if options.target or options.job:
        raise UsageError("--all reports on every job: name none")
    own, db = jobs_under(loader.FOLDER), options.db or default_db()
    for folder in options.output:
        jobs = write_all(own, db, folder, partial(_command, options))
        troubled = sum(one.needs_you for one in jobs)
        counts = f"{count(len(jobs), 'job')}, {troubled or 'none'} with trouble"
        print(printable(f"Wrote {folder}index.html: {counts}."), file=sys.stderr)
    return 0


def _command(options: Namespace, job: str, db: str | None) -> Command:
    return Commands(Namespace(target=job, job=None, db=db or options.db)).of
