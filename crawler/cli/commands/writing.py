"""The commands that help to write a spider."""

import contextlib
import sys
import tempfile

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
@click.option(
    "--field",
    "fields",
    type=grammar.Pair(),
    multiple=True,
    metavar="NAME=EXAMPLE",
    help="A field, by its value on one record. It may be repeated.",
)
@click.option("--item", metavar="URL", help="The page of the record that the examples are from.")
@flag("--render", "Use the browser, as the spider then does.")
@grammar.settings
def new(
    invocation: Invocation,
    name: str,
    url: str,
    fields: tuple[tuple[str, str], ...],
    item: str | None,
    render: bool,
) -> None:
    """Draft a spider from a page that lists records."""
    from crawler import draft
    from crawler.cli import scaffold

    group = click.get_current_context().find_root().command
    assert isinstance(group, click.Group)
    path = scaffold.path_for(name, group.commands)
    order = draft.Order(
        url=scaffold.checked_url(url, "the start URL"),
        examples=scaffold.examples(fields),
        item=item and scaffold.checked_url(item, "the URL of --item"),
        render=render,
        settings=dict(invocation.settings),
    )
    drafted = draft.write(name, order)
    scaffold.save(path, drafted.source)
    print(presentable("\n".join(scaffold.preview(drafted))))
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
@click.argument("places", nargs=-1, required=True, metavar="[JOB] URL")
@flag("--render", "Load the page in a browser.")
@grammar.together(grammar.database, grammar.instance, grammar.settings, grammar.arguments)
def shell(invocation: Invocation, places: tuple[str, ...], render: bool) -> None:
    """Try selectors on a page: the job's stored one, or one fetched with its login."""
    from crawler.cli.shell import Shell, interact

    *named, url = places
    if len(named) > 1:
        raise click.UsageError("give a URL, or a job and a URL")
    options = invocation.run_options()
    with tempfile.TemporaryDirectory() as folder:
        if not named:
            options["db"] = f"{folder}/shell.db"
        interact(loader.load(named[0]) if named else Shell, url, options, render=render)
