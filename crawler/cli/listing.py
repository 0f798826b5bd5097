"""`crawl list` and `crawl report --all`: the verdict on every job."""

import gc
import json
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

from crawler.cli import display
from crawler.cli.invocation import Invocation
from crawler.cli.wording import Commands
from crawler.errors import UsageError
from crawler.launch.catalog import Entry, jobs_under
from crawler.launch.survey import Health, survey
from crawler.options.settings import default_db
from crawler.records.finding import needs_user, verdict_of
from crawler.spider import loader
from crawler.store import JobRow, moment
from crawler.text.printing import presentable, printable
from crawler.text.units import count, minute


def list_jobs(invocation: Invocation, *, as_json: bool) -> None:
    own = _own_jobs()
    jobs = survey(own, invocation.db or default_db(), partial(_advice, invocation))
    for entry in own:
        if entry.error:
            print(presentable(entry.error), file=sys.stderr)
    for one in jobs:
        if verdict_of(one.findings) == "unreadable":
            print(presentable(one.findings[0].headline), file=sys.stderr)
    if as_json:
        print(json.dumps([*map(_record, jobs)], indent=2))
        return
    rows = [("job", "verdict", "run", "ended (UTC)", "items", "kind", "from"), *map(_row, jobs)]
    names = {one.job for one in jobs}
    for entry in jobs_under(loader.examples()):
        if entry.name not in names and not entry.error:
            rows.append((entry.name, "", "", "", "", entry.kind, "(example)"))
    print(printable("\n".join(display.table(rows, indent=""))))
    if any(verdict_of(one.findings) == "old format" for one in jobs):
        print("Any command on a job in an old format upgrades its database.", file=sys.stderr)
    if not jobs:
        print(
            "No jobs under ./spiders/. Try `crawl new NAME URL` or `crawl demo`.", file=sys.stderr
        )


def _own_jobs() -> list[Entry]:
    gc.freeze()  # or exiting would search all that was imported
    return jobs_under(loader.FOLDER)


def _record(one: Health) -> dict[str, Any]:
    state = one.state
    return {
        "job": one.job,
        "verdict": verdict_of(one.findings),
        "run": state and state.run.number,
        "ended": state and state.run.ended and moment(state.run.ended),
        "items": state and state.totals.items,
    }


def _row(one: Health) -> Sequence[Any]:
    record = _record(one)
    record["ended"] = minute(record["ended"])
    origin = (one.entry.kind, str(one.entry.path)) if one.entry else ("stored", one.db)
    return *("" if value is None else value for value in record.values()), *origin


def report_all(invocation: Invocation) -> None:
    from crawler.report import write_all

    if invocation.target or invocation.job:
        raise UsageError("--all reports on every job: name none")
    own = _own_jobs()
    for folder in invocation.output:
        jobs = write_all(own, invocation.db or default_db(), folder, partial(_advice, invocation))
        troubled = sum(needs_user(one.findings) for one in jobs)
        counts = f"{count(len(jobs), 'job')}, {troubled or 'none'} with trouble"
        print(printable(f"Wrote {folder}index.html: {counts}."), file=sys.stderr)


def _advice(invocation: Invocation, job: str, db: str | None, row: JobRow | None) -> Commands:
    return Commands(Invocation(target=job, db=db or invocation.db), row)
