"""The commands that change a stored job without running it."""

import click

from crawler.cli import grammar
from crawler.cli.grammar import command, flag
from crawler.cli.invocation import Invocation
from crawler.cli.wording import Commands
from crawler.records.work import State
from crawler.text.printing import printable
from crawler.text.units import count, size
from crawler.urls import patterns


@command("retry")
@grammar.on_a_job
@flag("--skipped", "Skipped work, not failed.")
@click.option("--key", "keys", multiple=True, metavar="KEY", help="A URL or task; may be repeated.")
@click.option("--status", type=int, metavar="CODE", help="Only this HTTP status.")
@click.option(
    "--match", metavar="PATTERN", help="Only URLs or keys that contain this; * is any text."
)
@click.option("--from", "stage", metavar="STAGE", help="Run tasks again from this stage.")
@flag("--all", "With --from: finished tasks too.", "finished_too")
@flag("--refetch", "Fetch pages again, whatever is stored.")
def retry(
    invocation: Invocation,
    skipped: bool,
    keys: tuple[str, ...],
    status: int | None,
    match: str | None,
    stage: str | None,
    finished_too: bool,
    refetch: bool,
) -> None:
    """Put failed work back as pending."""
    from crawler.store import Selection

    state = State.SKIPPED if skipped else State.FAILED
    with invocation.store() as store:
        total = store.retry(Selection(state, [*keys], status, match, stage, finished_too, refetch))
        resume = Commands(invocation, store.job()).resume
    print(f"{total:,} put back as pending. Next: {resume}" if total else "Nothing to retry.")


@command("skip")
@grammar.on_a_job
@click.option("--match", metavar="PATTERN", required=True, help="As in '/search?*'.")
def skip(invocation: Invocation, match: str) -> None:
    """Skip the pages that match a pattern, queued and future."""
    pattern = patterns.checked(match)
    with invocation.store() as store:
        total = store.skip(pattern)
    done = f"Skipped {count(total, 'queued page')}" if total else "Nothing queued matches"
    undo = Commands(invocation).of("retry", "--skipped", "--match", pattern)
    print(printable(f"{done}; later matches of {pattern} will be skipped.\nTo undo: {undo}"))


@command("accept")
@grammar.on_a_job
def accept(invocation: Invocation) -> None:
    """Accept a run that was held."""
    with invocation.store() as store:
        run = store.accept()
    print(f"Accepted run {run.run}. Readers now get its {count(run.total or 0, 'item')}.")
    print(f"To update a file or table: {Commands(invocation).of('export')} -o ...")


@command("prune")
@grammar.on_a_job
@click.option("--keep", type=click.IntRange(1), metavar="N", required=True, help="Runs to keep.")
def prune(invocation: Invocation, keep: int) -> None:
    """Forget old runs, and delete the files of gone downloads."""
    with invocation.store() as store:
        forgotten = store.prune(keep)
        print(f"Forgot {count(forgotten, 'run')}. The database has {size(store.size())}.")
