"""The commands that help to write a spider."""

import contextlib
import sys

import click

from crawler.cli import grammar
from crawler.cli.grammar import command, flag
from crawler.cli.invocation import Invocation
from crawler.spider import loader
from crawler.text.printing import presentable
from crawler.text.units import count


@command("new")
@click.argument("name")
@click.argument("url")
def new(_: Invocation, name: str, url: str) -> None:
    """Write a spider to start from."""
    from crawler.cli import scaffold

    group = click.get_current_context().find_root().command
    assert isinstance(group, click.Group)
    path = scaffold.create(name, url, group.commands)
    print(f"Wrote {path}. Next: crawl {name} --limit 10 -o {name}.csv")


@command("parse")
@grammar.on_a_job
@click.argument("url")
@click.option("--callback", metavar="NAME", help="Default: the stored one, or parse.")
@grammar.settings
@grammar.arguments
def parse(invocation: Invocation, url: str, callback: str | None) -> None:
    """Run one callback on a stored or live page, and store nothing."""
    from crawler.cli import logs
    from crawler.launch import trial

    logs.configure(invocation.job or invocation.target, "warning", "text")
    with contextlib.redirect_stdout(sys.stderr):
        cls = loader.load(invocation.target)
        result = trial.parse(cls, url, callback, invocation.run_options())
    yields = result.yields
    for item in yields.items:
        print(item.data)
    lines = [f"{entry.url or entry.key} -> {entry.step}" for entry in yields.entries]
    lines += [f"{kind} {n:,}: {why}" for (kind, why), n in yields.tallies.items() if n]
    lines.append(
        f"{result.callback}() gave {count(len(yields.items), 'item')} and "
        f"{count(len(yields.entries), 'request')} from the "
        f"{'stored' if result.is_stored else 'live'} response."
    )
    print(presentable("\n".join(lines)), file=sys.stderr)


@command("shell")
@click.argument("url")
@flag("--render", "Load the page in a browser.")
@grammar.settings
def shell(invocation: Invocation, url: str, render: bool) -> None:
    """Fetch a page and try selectors on it."""
    from crawler.cli.shell import interact

    interact(url, dict(invocation.settings), render=render)
