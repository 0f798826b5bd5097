"""A command's outputs. One that cannot be written does not keep the others from it."""

import sys
from dataclasses import replace
from typing import NamedTuple

from crawler import exports
from crawler.cli.invocation import Invocation
from crawler.cli.wording import Commands
from crawler.errors import CrawlerError, Halted, UsageError
from crawler.store import Store
from crawler.text.printing import presentable, printable
from crawler.text.units import count

JOB = "{job}"


class Output(NamedTuple):
    target: str
    table: str | None = None
    shared: bool = False

    @property
    def words(self) -> list[str]:
        table = [] if self.table is None else ["--table", self.table]
        shared = ["--shared"] if self.shared else []
        return ["-o", self.target, *table, *shared]


class Delivered(NamedTuple):
    written: list[str]  # a line for each output
    notes: list[str]
    error: CrawlerError | None  # for all that could not be written


def outputs(invocation: Invocation, job: str) -> list[Output]:
    """`--table` and `--shared` are for those that are databases."""
    targets = [*dict.fromkeys(target.replace(JOB, job) for target in invocation.output if target)]
    table = invocation.table and invocation.table.replace(JOB, job)
    if not any(map(_is_database, targets)) and (table is not None or invocation.shared):
        flag = "--shared" if table is None else "--table"
        raise UsageError(f"{flag} needs -o with a database URL, such as sqlite:///items.db")
    return [Output(t, table, invocation.shared) if _is_database(t) else Output(t) for t in targets]


def _is_database(target: str) -> bool:
    return "://" in target


def check(invocation: Invocation, job: str, view: exports.View) -> None:
    for target, table, shared in outputs(invocation, job):
        exports.check(job, target, view, table, shared=shared)


def check_apart(invocation: Invocation) -> None:
    """Refuse an output in which each of several jobs would replace the one before."""
    for target, table, shared in outputs(invocation, JOB):
        if JOB in target or target == exports.STDOUT:
            continue
        if not _is_database(target):
            raise UsageError(f"each job would replace {target}: put {JOB} in its name")
        if table is not None and JOB not in table and not shared:
            raise UsageError(f"several jobs can fill the table '{table}' only with --shared")


def deliver(store: Store, invocation: Invocation, view: exports.View) -> Delivered:
    written, notes, errors = [], [], []
    for output in outputs(invocation, store.name):
        target, table, shared = output
        try:
            total, more = exports.export(store, target, view, table, shared=shared)
        except CrawlerError as error:
            if isinstance(error, Halted):
                error.add_note(f"To deliver: {Commands(invocation).delivery(output.words)}")
            errors.append(error)
            continue
        if target != exports.STDOUT:
            where = exports.describe(store.name, target, view, table)
            written.append(f"Wrote {count(total, 'record')} to {where}.")
            notes += more
    return Delivered(written, notes, _as_one(errors) if errors else None)


def _as_one(errors: list[CrawlerError]) -> CrawlerError:
    gravest, *others = sorted(errors, key=lambda error: -error.exit_code)
    for error in others:
        for line in [f"crawl: {presentable(str(error))}", *getattr(error, "__notes__", ())]:
            gravest.add_note(line)
    return gravest


def export(store: Store, invocation: Invocation, view: exports.View, caveats: list[str]) -> None:
    """For a command that does nothing else. A mistake in one output is found before any is made."""
    invocation = replace(invocation, output=[*filter(None, invocation.output)] or [exports.STDOUT])
    if len(invocation.output) > 1:
        check(invocation, store.name, view)
    written, notes, error = deliver(store, invocation, view)
    for line in written + notes + ([] if error and not written else caveats):
        print(printable(line), file=sys.stderr)
    if error:
        raise error
