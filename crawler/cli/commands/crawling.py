"""The commands that run jobs."""

import inspect
import sys

import click

from crawler.cli import grammar
from crawler.cli.grammar import command, flag, together
from crawler.cli.invocation import Invocation
from crawler.text.printing import printable

_of_any_run = together(
    grammar.settings,
    grammar.arguments,
    grammar.output(f"Export on stopping: {grammar.FORMATS}"),
    grammar.table,
    click.option("--workers", type=int, default=1, metavar="N", help="Processes on this machine."),
    click.option(
        "--log-level",
        type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
        default="warning",
    ),
    click.option("--log-format", type=click.Choice(["text", "json"]), default="text"),
)
_of_a_crawl = together(
    click.option(
        "--input",
        type=click.Path(readable=False),
        metavar="FILE",
        help="Tasks or start URLs: .txt, .csv, .xlsx or .json[l].",
    ),
    click.option("--limit", type=int, metavar="N", help="Stop after N pages or tasks."),
    click.option("--max-time", metavar="TIME", help="Stop after this long, as in 90, 30m or 2h."),
    flag("--fresh", "Erase the stored job and start over."),
    flag("--refresh", "Walk the site again, and keep the history."),
    click.option("--broker", metavar="URL", help="amqp://... or sqs://QUEUE, for a batch job."),
)


@command("run", add_help_option=False)
@grammar.target(required=False)
@grammar.database
@grammar.instance
@_of_any_run
@_of_a_crawl
@click.option(
    "--metrics-port", metavar="[HOST:]PORT", help="Serve Prometheus metrics (on 127.0.0.1)."
)
@flag("-h", "Show this, and the job's own arguments.", "--help", "wants_help")
def run(invocation: Invocation, wants_help: bool) -> int:
    """Start or resume a job."""
    context = click.get_current_context()
    if wants_help:
        about = _about(invocation.target) if invocation.target else []
        print(printable("\n\n".join([*about, context.get_help()])))
        return 0
    if not invocation.target:
        context.fail("name a JOB to run")
    from crawler.cli.running import Run

    return Run(invocation).main()


def _about(target: str) -> list[str]:
    """A job's docstring and its arguments."""
    from crawler.cli.display import table
    from crawler.options import arguments
    from crawler.spider import loader, parameters
    from crawler.spider.jobs import name_of

    cls = loader.load(target)
    about = inspect.cleandoc(cls.__doc__ or sys.modules[cls.__module__].__doc__ or "")
    defaults = parameters.declared(cls)
    shown = arguments.shown({k: v for k, v in defaults.items() if v is not parameters.REQUIRED})
    rows = [
        (f"-a {name}=...", f"default: {shown[name]!r:.60}" if name in shown else "no default")
        for name in defaults
    ]
    own = "\n".join([f"arguments of {name_of(cls)}:", *table(rows)]) if rows else ""
    return [*filter(None, [about, own])]


@command("all")
@grammar.target("targets", nargs=-1, metavar="[JOB]...")
@click.option(
    "--parallel",
    type=click.IntRange(1, 200),
    default=4,
    metavar="N",
    help="Jobs at a time (default: 4).",
)
@grammar.database
@_of_any_run
@_of_a_crawl
def run_all(invocation: Invocation, targets: tuple[str, ...], parallel: int) -> int:
    """Run several jobs, each in its own process.

    With no JOB, it runs all under ./spiders/.
    """
    from crawler.cli import many

    return many.run_all(invocation, targets, parallel, _words_of_run(invocation))


def _words_of_run(invocation: Invocation) -> list[str]:
    """The options that would give one job the same."""
    words = []
    for option in run.params:
        value = getattr(invocation, option.name or "", None)
        if not isinstance(option, click.Option) or value in (None, False, option.default):
            continue
        for one in value if option.multiple and value is not None else [value]:
            text = "=".join(one) if isinstance(one, tuple) else str(one)
            words += [option.opts[0]] if option.is_flag else [option.opts[0], text]
    return words


@command("reparse")
@grammar.on_a_job
@_of_any_run
def reparse(invocation: Invocation) -> int:
    """Run today's callbacks over the stored responses."""
    from crawler.cli.running import Run

    return Run(invocation).main()
