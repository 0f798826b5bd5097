"""`crawl`: which command its words name, and how errors become exit codes."""

import difflib
import gc
import os
import re
import sys
from pathlib import Path

import click
from click.shell_completion import CompletionItem, shell_complete

from crawler.cli import grammar
from crawler.cli.commands import crawling, mending, reading, writing
from crawler.errors import CrawlerError, UsageError
from crawler.options import scrapy
from crawler.text.secrets import FILL_IN

_EPILOG = """\
JOB is the `name` of a spider or batch job under ./spiders/, or the path of a .py file.
`crawl JOB` is short for `crawl run JOB`. Try `crawl demo`.

Exit codes: 0 nothing failed, 1 could not go on, 2 usage error, 3 failed or stranded work,
4 the run is held, 5 the data is not getting current, 130 or 143 interrupted."""

_COMPLETION = "_CRAWL_COMPLETE"
_OWN_OPTIONS = ("-h", "--help", "--version", "--cheatsheet")
_SHORT_WITH_EQUALS = re.compile(r"^(-[aso])=")


class _Crawl(click.Group):
    def parse_args(self, context: click.Context, words: list[str]) -> list[str]:
        """Any first word that is no command's name is a job's."""
        words = [_SHORT_WITH_EQUALS.sub(r"\1", word) for word in words]
        if words and words[0] not in (*self.commands, *_OWN_OPTIONS):
            words = ["run", *words]
        return super().parse_args(context, words)

    def list_commands(self, _: click.Context) -> list[str]:
        return [*self.commands]

    def shell_complete(self, context: click.Context, start: str) -> list[CompletionItem]:
        jobs = map(CompletionItem, grammar.job_names(context, None, start))
        return [*super().shell_complete(context, start), *jobs]


def _print_cheatsheet(context: click.Context, _: click.Parameter, is_wanted: bool) -> None:
    if is_wanted and not context.resilient_parsing:
        click.echo(Path(__file__).with_name("cheatsheet.md").read_text("utf-8"), nl=False)
        context.exit()


@click.group(
    cls=_Crawl,
    epilog=_EPILOG,
    context_settings={"help_option_names": ["-h", "--help"]},
    commands=[
        *(crawling.run, crawling.run_all, reading.status, reading.failed, mending.retry),
        *(reading.export, crawling.reparse, reading.pending, mending.skip, reading.runs),
        *(reading.report, mending.accept, reading.repair, mending.prune, reading.list_jobs),
        *(writing.parse, writing.new, writing.shell),
    ],
)
@click.version_option(package_name="crawler", message="crawl %(version)s")
@click.option(
    "--cheatsheet",
    is_flag=True,
    expose_value=False,
    callback=_print_cheatsheet,
    help="Print a page on writing spiders, for a coding assistant.",
)
def crawl() -> None:
    """Run crawls and batch jobs that resume after any interruption."""


def main() -> int:
    if instruction := os.environ.get(_COMPLETION):
        return shell_complete(crawl, {}, "crawl", _COMPLETION, instruction)
    gc.set_threshold(200_000, 20, 20)  # importing makes no garbage worth a search
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # its own holds on to 20 MB
    try:
        code = _invoke(sys.argv[1:])
        sys.stdout.flush()
    except CrawlerError as error:
        from crawler.cli.logs import refuse

        return refuse(error)
    except (KeyboardInterrupt, click.Abort):
        return 130
    except BrokenPipeError:  # `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return code


def _invoke(words: list[str]) -> int:
    if any(FILL_IN in word for word in words):
        raise UsageError(f"replace {FILL_IN} in this command with the secret that it stands for")
    asked = ["--help"] if words[:1] in ([], ["help"]) else [*words]
    try:
        with crawl.make_context("crawl", asked, obj=words) as context:
            return crawl.invoke(context) or 0
    except click.exceptions.Exit as done:  # as after `--help`
        gc.freeze()  # or exiting would search all that was imported
        return done.exit_code
    except click.UsageError as error:
        where = error.ctx.command_path if error.ctx else "crawl"
        raise UsageError(f"{_explain(error, words[0])} (see `{where} --help`)") from None


def _explain(error: click.UsageError, first: str) -> str:
    """In one line. A first word that was taken for a job's name may be a misspelt command."""
    text = error.format_message().rstrip(".")
    near: list[str] = []
    if isinstance(error, click.NoSuchOption) and error.ctx:
        text = f"unknown option {error.option_name}"
        options = [name for one in error.ctx.command.get_params(error.ctx) for name in one.opts]
        near = difflib.get_close_matches(error.option_name.lower(), options, n=1)
    elif "extra argument" in text and first not in crawl.commands:
        like = difflib.get_close_matches(first, crawl.commands, n=1)
        near = [scrapy.COMMANDS[first]] if first in scrapy.COMMANDS else like
        text = f"unknown command {first}" if near else text
    return text[0].lower() + text[1:] + (f"; did you mean {near[0]}?" if near else "")
