"""Asking before a history is erased."""

import sys
from collections.abc import Iterable

import click

from crawler.errors import UsageError
from crawler.store import Store, locate
from crawler.text.printing import printable
from crawler.text.units import count, minute


def is_at_terminal() -> bool:
    return bool(sys.stdin) and sys.stdin.isatty() and (sys.stderr.isatty() or sys.stdout.isatty())


def confirm_erasing(jobs: Iterable[str], db: str | None) -> None:
    """A job with one run loses nothing that crawling again does not bring back."""
    losses = []
    for name in jobs:
        with Store(locate(name, db), name) as store:
            runs = store.runs() if store.find() else []
        if len(runs) > 1:
            since = minute(runs[0]["started"])
            losses.append(f"{name} has {count(len(runs), 'run')}, since {since} UTC.")
    question = "--fresh erases that history, and --refresh keeps it. Erase it?"
    text = printable("\n".join([*losses, question]))
    if losses and not click.confirm(text, err=sys.stderr.isatty()):
        raise UsageError("nothing was erased")
