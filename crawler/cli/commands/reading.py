"""The commands that show or write out what is stored."""

import json
import sys
from typing import Any

import click

from crawler.cli import display, grammar
from crawler.cli.grammar import command, flag
from crawler.cli.invocation import Invocation
from crawler.cli.wording import Commands
from crawler.errors import UsageError
from crawler.records.finding import verdict_of
from crawler.records.work import State
from crawler.text.printing import printable


def _show(value: object, lines: list[str], *, as_json: bool) -> None:
    print(json.dumps(value, indent=2) if as_json else printable("\n".join(lines)))


@command("status")
@grammar.on_a_job
@click.option("--key", metavar="KEY", help="What happened to one URL or task.")
@grammar.as_json
def status(invocation: Invocation, key: str | None, as_json: bool) -> None:
    """Show a job's verdict, counts, hosts, stages and failures."""
    from crawler.verdict import findings

    with invocation.store() as store:
        if key is not None:
            story = store.story(key)
            return _show(story, display.story(story), as_json=as_json)
        state, facts = store.status()
        found = findings(state, Commands(invocation, store.job()))
    facts |= {"verdict": verdict_of(found), "findings": [one.as_record() for one in found]}
    return _show(facts, display.status(state, found, facts), as_json=as_json)


@command("failed")
@grammar.on_a_job
@flag("--skipped", "Skipped work, not failed.")
@grammar.as_json
@grammar.output("Write them in any export format.")
@grammar.table
def failed(invocation: Invocation, skipped: bool, as_json: bool) -> None:
    """List failed work, with the reasons."""
    from crawler.cli import delivery
    from crawler.exports import View

    state = State.SKIPPED if skipped else State.FAILED
    total = 0
    with invocation.store() as store:
        if invocation.output or invocation.table or invocation.shared:
            delivery.export(store, invocation, View(state=state), [])
            return
        for total, record in enumerate(store.dead_letters(state), 1):
            if as_json:
                print("[" if total == 1 else ",", json.dumps(record), sep="")
            else:
                print(printable("\n".join(display.dead_letter(record))))
    if as_json:
        print("]" if total else "[]")
    elif total:
        again = Commands(invocation).of("retry") + (" --skipped" if skipped else "")
        print(f"\n{total:,} {state.label}. To try again: {again}", file=sys.stderr)
    else:
        print(f"Nothing has {'been skipped' if skipped else 'failed'}.", file=sys.stderr)


@command("export")
@grammar.on_a_job
@grammar.output(grammar.FORMATS)
@grammar.table
@click.option("--callback", metavar="NAME", help="Only this callback's or stage's items.")
@flag("--changes", "What the last refresh changed.")
@click.option("--since", type=int, metavar="RUN", help="With --changes: since this run.")
@flag("--history", "Every version of every item.")
@flag("--with-input", "Each row of the input, with its result.")
@flag("--with-source", "Each item with its page, its age and its run.")
@flag("--links", "Each link: from, to and the status of to.")
def export(invocation: Invocation, **choices: Any) -> None:
    """Write a job's items or responses to a file, folder or table."""
    from crawler.cli import delivery
    from crawler.exports import View
    from crawler.verdict import findings

    view = View(**choices)
    with invocation.store() as store:
        found = findings(store.state(brief=True), Commands(invocation))
        caveats = [line for finding in found if finding.is_caveat for line in finding.lines()]
        delivery.export(store, invocation, view, caveats)


@command("pending")
@grammar.on_a_job
@grammar.as_json
def pending(invocation: Invocation, as_json: bool) -> None:
    """Show the queue, grouped by the shape of its URLs."""
    with invocation.store() as store:
        groups = store.pending()
    _show(groups, display.pending(groups, Commands(invocation)), as_json=as_json)


@command("runs")
@grammar.on_a_job
@grammar.as_json
def runs(invocation: Invocation, as_json: bool) -> None:
    """List the first crawl and the refreshes, with what each changed."""
    with invocation.store() as store:
        found = store.runs()
    _show(found, display.runs(found), as_json=as_json)


@command("report")
@grammar.target(required=False, metavar="[JOB]")
@grammar.database
@grammar.instance
@grammar.output("FILE.html, or with --all FOLDER/.", required=True)
@flag("--all", "A page for each job, and index.html, worst first.", "of_all")
def report(invocation: Invocation, of_all: bool) -> None:
    """Write a page that shows how a job is doing."""
    from crawler.cli import listing
    from crawler.exports.targets import JOB
    from crawler.report import write

    if of_all:
        listing.report_all(invocation)
        return
    if not invocation.target:
        raise UsageError("name a JOB to report on, or give --all")
    with invocation.store() as store:
        for target in (one.replace(JOB, store.name) for one in invocation.output):
            write(store, target, Commands(invocation, store.job()))
            print(printable(f"Wrote {target}."), file=sys.stderr)


@command("list")
@grammar.database
@grammar.as_json
def list_jobs(invocation: Invocation, as_json: bool) -> None:
    """List your jobs, each with its verdict."""
    from crawler.cli import listing

    listing.list_jobs(invocation, as_json=as_json)


@command("repair")
@grammar.on_a_job
@grammar.as_json
def repair(invocation: Invocation, as_json: bool) -> None:
    """Find selectors for the fields that a held run lost."""
    from crawler.repair import suggest

    with invocation.store() as store:
        found = suggest(store)
        lost = {loss.field for loss in store.losses()}
    lines = display.selectors(found)
    for field in sorted(lost - {one.field for one in found}):
        lines.append(f"No selector gives the last accepted values of {field!r}.")
    if found:
        lines.append(f"Edit the spider, and then run: {Commands(invocation).of('reparse')}")
    elif not lost:
        lines.append("The latest run has lost no field on a page whose response is stored.")
    _show([one.as_json() for one in found], lines, as_json=as_json)
