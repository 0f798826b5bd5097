"""What surrounds a run or an export that a program asks for: its outputs, logs and messages."""

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from crawler import notify
from crawler.errors import CrawlerError
from crawler.exports import Delivery
from crawler.launch.launcher import Launch
from crawler.launch.planning import Options, make_plan
from crawler.records.finding import Gravity
from crawler.records.summary import Summary, Written
from crawler.spider.jobs import Job, name_of
from crawler.spider.loader import load
from crawler.store import Store
from crawler.text.printing import printable
from crawler.verdict import ProgramAdvice, findings
from crawler.worker.plan import Plan

log = logging.getLogger("crawler")

Target = str | os.PathLike[str]


class RunOptions(Options, total=False):
    """The keyword arguments of `crawler.run`, which match the command's options."""

    output: Target | Sequence[Target] | None
    table: str | None
    shared: bool


class Call:
    """One call of `run` or `arun`."""

    def __init__(self, job_class: type[Job] | str, given: RunOptions) -> None:
        options: Any = {**given}
        output = options.pop("output", None) or ()
        targets: Any = [output] if isinstance(output, str | os.PathLike) else output
        self._delivery = Delivery(
            [*map(os.fspath, targets)], options.pop("table", None), options.pop("shared", False)
        )
        self._plan = _plan(load(job_class) if isinstance(job_class, str) else job_class, options)
        self._advice = advice = ProgramAdvice(self._plan.name, options.get("db"))
        self.launch = Launch(self._plan, lambda _: advice)

    def prepare(self) -> None:
        self._delivery.check(self._plan.name)
        notify.before_refresh(self._plan, self._advice)

    def end(self, summary: Summary) -> Summary:
        plan = self._plan
        _warn(plan.name, (one for one in summary.findings if one.gravity >= Gravity.NOTE))
        with plan.store() as store:
            if store.find():
                delivered = self._delivery.after_run(store, summary, self._advice)
                store.end_command()
                _warn(plan.name, delivered.notes)
                if delivered.error:
                    raise delivered.error
                summary = replace(summary, written=delivered.written)
        notify.after_command(plan, self._advice)
        return summary

    def report(self, error: Exception) -> None:
        notify.after_command(self._plan, self._advice, error)


def export(store: Store, db: str | Path | None, delivery: Delivery) -> Written:
    advice = ProgramAdvice(store.name, db, is_exporting=True)
    found = findings(store.state(brief=True), advice)
    delivery.check(store.name)
    delivered = delivery.write(store, advice)
    if delivered.error:
        raise delivered.error
    _warn(store.name, [*delivered.notes, *(one for one in found if one.is_caveat)])
    return delivered.written[0]


def _plan(job_class: type[Job], options: Options) -> Plan:
    try:
        return make_plan(job_class, options, amends="settings" not in options)
    except CrawlerError as error:
        if isinstance(job_class, type) and issubclass(job_class, Job):
            name = options.get("job") or name_of(job_class)
            advice = ProgramAdvice(name, options.get("db"))
            notify.after_refusal(name, job_class, options.get("settings", {}), advice, error)
        raise


def _warn(job: str, remarks: Iterable[object]) -> None:
    for remark in remarks:
        log.warning("%s: %s", job, printable(str(remark)))
