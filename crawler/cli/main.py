"""The command line: its grammar, and how errors become exit codes."""

import argparse
import difflib
import gc
import os
import sys
from typing import Any, NoReturn

from crawler import scrapy
from crawler.errors import CrawlerError, UsageError
from crawler.secrets import FILL_IN
from crawler.text import presentable, printable

_EPILOG = """\
JOB is the `name` of a spider or batch job under ./spiders/, or the path of
a .py file. `crawl JOB` is short for `crawl run JOB`. Try `crawl demo`.

exit codes: 0 nothing failed, 1 could not go on, 2 usage error,
3 failed or stranded work, 4 the run is held, 5 many items are stale,
130 or 143 interrupted"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        self.flags: list[str] = []  # for "did you mean"; argparse keeps its own list private
        super().__init__(**options)

    def add_argument(self, *names: str, **options: Any) -> argparse.Action:
        action = super().add_argument(*names, **options)
        self.flags += action.option_strings
        return action

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text[:40]!r}")
    return name.strip(), value


def _parsers() -> tuple[_Parser, dict[str, _Parser]]:
    top = _Parser(
        prog="crawl",
        description="Run crawls and batch jobs that resume after any interruption.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = top.add_subparsers(dest="command", metavar="COMMAND", parser_class=_Parser)

    def command(name: str, summary: str, *, of_job: bool = True) -> _Parser:
        parser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if of_job:
            parser.add_argument("target", metavar="JOB")
        hidden = None if of_job else argparse.SUPPRESS
        add = parser.add_argument
        add("--db", help=hidden or "a SQLite path or a database URL (default: .crawl/JOB.db)")
        add("--job", help=hidden or "keeps several crawls of one spider apart")
        return parser

    run = command("run", "start or resume a job")
    status = command("status", "show a job's counts, hosts, stages and failures")
    failed = command("failed", "list failed work, with the reasons")
    retry = command("retry", "put failed work back as pending")
    export = command("export", "write a job's items or responses to a file, folder or table")
    reparse = command("reparse", "run today's callbacks over the stored responses")
    pending = command("pending", "show the queue, grouped by the shape of its URLs")
    skip = command("skip", "skip the pages that match a pattern, queued and future")
    runs = command("runs", "list the first crawl and the refreshes, with what each changed")
    report = command("report", "write a page that shows how a job is doing")
    command("accept", "accept a run that was held")
    repair = command("repair", "find selectors for the fields that a held run lost")
    prune = command("prune", "forget old runs, and delete the files of gone downloads")
    command("list", "list your jobs, the examples and the stored jobs", of_job=False)
    parse = command("parse", "run one callback on a stored or live page, and store nothing")
    new = command("new", "write a spider to start from", of_job=False)
    shell = command("shell", "fetch a page and try selectors on it", of_job=False)

    pairs = {"action": "append", "type": _pair, "default": [], "metavar": "NAME=VALUE"}
    formats = (
        ".jsonl, .jsonl.gz, .json, .csv, .xlsx, .parquet, .warc.gz or a database URL; "
        "FOLDER/ is a Markdown file for each item; - is JSON Lines on stdout"
    )
    for parser in (run, reparse, parse, shell):
        parser.add_argument("-s", dest="settings", help="change a setting", **pairs)
    for parser in (run, reparse, parse):
        parser.add_argument("-a", dest="args", help="set an attribute of the spider", **pairs)
    for parser in (run, reparse):
        add = parser.add_argument
        add("-o", "--output", metavar="FILE", help=f"export on stopping: {formats}")
        add("--workers", type=int, default=1, metavar="N", help="processes on this machine")
        levels = ("debug", "info", "warning", "error")
        add("--log-level", type=str.lower, choices=levels, default="warning")
        add("--log-format", choices=("text", "json"), default="text")
    add = run.add_argument
    add("--input", metavar="FILE", help="tasks or start URLs: .txt, .csv, .xlsx, .json or .jsonl")
    add("--limit", type=int, metavar="N", help="stop after N pages or tasks")
    add("--max-time", metavar="TIME", help="stop after this long, as in 90, 30m or 2h")
    add("--fresh", action="store_true", help="erase the stored job and start over")
    add("--refresh", action="store_true", help="walk the site again, and keep the history")
    add("--broker", metavar="URL", help="amqp://... or sqs://QUEUE, for a batch job")
    add("--metrics-port", metavar="[HOST:]PORT", help="serve Prometheus metrics (on 127.0.0.1)")
    for parser in (status, failed, runs, pending, repair):
        parser.add_argument("--json", action="store_true")
    status.add_argument("--key", help="one URL or task")
    failed.add_argument("-o", "--output", metavar="FILE", help="write them in any export format")
    for parser in (run, reparse, export, failed):
        parser.add_argument("--table", help="the table that -o DATABASE_URL fills")
    for parser in (failed, retry):
        parser.add_argument("--skipped", action="store_true", help="skipped work, not failed")
    add = retry.add_argument
    add("--key", action="append", default=[], help="a URL or task; may be repeated")
    add("--status", type=int, metavar="CODE", help="only this HTTP status")
    add("--match", metavar="PATTERN", help="only URLs or keys that contain this; * is any text")
    add("--from", dest="stage", help="run tasks again from this stage")
    add("--all", action="store_true", help="with --from: finished tasks too")
    add("--refetch", action="store_true", help="fetch pages again, whatever is stored")
    export.add_argument("-o", "--output", metavar="FILE", default="-", help=formats)
    views = export.add_mutually_exclusive_group()
    for flag, summary in {
        "--changes": "what the last refresh changed",
        "--history": "every version of every item",
        "--with-input": "each row of the input, with its result",
        "--with-source": "each item with its page, its age and its run",
    }.items():
        views.add_argument(flag, action="store_true", help=summary)
        export.flags.append(flag)
    export.add_argument("--since", type=int, metavar="RUN", help="with --changes: since this run")
    skip.add_argument("--match", metavar="PATTERN", required=True, help="as in '/search?*'")
    report.add_argument("-o", "--output", metavar="FILE.html", required=True, help="the page")
    prune.add_argument("--keep", type=int, metavar="N", required=True, help="runs to keep")
    new.add_argument("name", metavar="NAME")
    parse.add_argument("--callback", metavar="NAME", help="default: the stored one, or parse")
    for parser in (new, parse, shell):
        parser.add_argument("url", metavar="URL")
    shell.add_argument("--render", action="store_true", help="load the page in a browser")
    return top, dict(commands.choices)


def _parse(words: list[str]) -> argparse.Namespace | None:
    top, commands = _parsers()
    if not words or words[0] in ("-h", "--help", "help"):
        top.print_help()
        return None
    if words == ["--version"]:
        from importlib.metadata import version

        print(f"crawl {version('crawler')}")
        return None
    name, rest = (words[0], words[1:]) if words[0] in commands else ("run", words)
    if name == "run" and {"-h", "--help"} & {*rest[1:]} and not rest[0].startswith("-"):
        return argparse.Namespace(
            command="help", target=rest[0], usage=commands[name].format_help()
        )
    if any(FILL_IN in word for word in words):
        raise UsageError(f"replace {FILL_IN} in this command with the secret that it stands for")
    options, unknown = commands[name].parse_known_args(rest, argparse.Namespace(command=name))
    if unknown:
        word = unknown[0].partition("=")[0]
        if word.startswith("-"):
            near = difflib.get_close_matches(word.lower(), commands[name].flags, n=1)
        else:
            word = words[0] if name != words[0] else word
            near = (
                [scrapy.COMMANDS[word]]
                if word in scrapy.COMMANDS
                else difflib.get_close_matches(word, commands, n=1)
            )
            word = word if near else unknown[0].partition("=")[0]
        hint = f"; did you mean {near[0]}?" if near else ""
        commands[name].error(f"unknown option or argument {word}{hint}")
    options.words = words
    return options


def main() -> int:
    try:
        if (options := _parse(sys.argv[1:])) is None:
            return 0
        gc.set_threshold(50_000, 20, 20)
        from crawler.cli.commands import COMMANDS

        code = COMMANDS[options.command](options)
        sys.stdout.flush()
    except CrawlerError as error:
        print(f"crawl: {presentable(str(error))}", file=sys.stderr)
        for note in getattr(error, "__notes__", ()):  # these hide their own secrets
            print(printable(note), file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return code
