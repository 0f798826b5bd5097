"""The command line: its grammar, and how errors become exit codes."""

import argparse
import difflib
import gc
import os
import sys
from typing import Any, NoReturn

from crawler.errors import CrawlerError, UsageError
from crawler.options import scrapy
from crawler.text.secrets import FILL_IN

_EPILOG = """\
JOB is the `name` of a spider or batch job under ./spiders/, or the path of
a .py file. `crawl JOB` is short for `crawl run JOB`. Try `crawl demo`.

exit codes: 0 nothing failed, 1 could not go on, 2 usage error,
3 failed or stranded work, 4 the run is held, 5 many items are stale,
130 or 143 interrupted"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        self.flags: list[str] = []  # for "did you mean"; argparse keeps its own list private
        self.options: list[argparse.Action] = []
        super().__init__(**options)

    def add_argument(self, *names: str, **options: Any) -> argparse.Action:
        action = super().add_argument(*names, **options)
        self.flags += action.option_strings
        if action.option_strings:
            self.options.append(action)
        return action

    def words_of(self, given: argparse.Namespace) -> list[str]:
        """This command's options, with the values that another was given."""
        words = []
        for action in self.options:
            flag, value = action.option_strings[0], getattr(given, action.dest, action.default)
            if value == action.default:
                continue
            for one in value if isinstance(value, list) else [value]:
                text = "=".join(one) if isinstance(one, tuple) else str(one)
                words += [flag] if one is True else [flag, text]
        return words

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

    def command(name: str, summary: str, *, of_job: bool = True, of_db: bool = False) -> _Parser:
        parser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        add, hidden = parser.add_argument, argparse.SUPPRESS
        if of_job:
            add("target", metavar="JOB", nargs="?" if name == "report" else None)
        db = "a SQLite path or a database URL (default: $CRAWL_DB, or .crawl/JOB.db)"
        add("--db", help=db if of_job or of_db else hidden)
        add("--job", help="keeps several crawls of one spider apart" if of_job else hidden)
        return parser

    run = command("run", "start or resume a job")
    every = command("all", "run several jobs, each in its own process", of_job=False, of_db=True)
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
    list_ = command("list", "list your jobs with their health", of_job=False, of_db=True)
    parse = command("parse", "run one callback on a stored or live page, and store nothing")
    new = command("new", "write a spider to start from", of_job=False)
    shell = command("shell", "fetch a page and try selectors on it", of_job=False)

    pairs = {"action": "append", "type": _pair, "default": [], "metavar": "NAME=VALUE"}
    formats = (
        ".jsonl, .jsonl.gz, .json, .csv, .xlsx, .parquet, .warc.gz or a database URL; "
        "FOLDER/ is a Markdown file for each item; - is JSON Lines on stdout. "
        "It may be repeated, and {job} in it is the job's name"
    )
    outputs: dict[str, Any] = {"action": "append", "default": [], "metavar": "FILE"}
    for parser in (run, every, reparse, parse, shell):
        parser.add_argument("-s", dest="settings", help="change a setting", **pairs)
    for parser in (run, every, reparse, parse):
        parser.add_argument("-a", dest="args", help="set an attribute of the spider", **pairs)
    for parser in (run, every, reparse):
        add = parser.add_argument
        add("-o", "--output", help=f"export on stopping: {formats}", **outputs)
        add("--workers", type=int, default=1, metavar="N", help="processes on this machine")
        levels = ("debug", "info", "warning", "error")
        add("--log-level", type=str.lower, choices=levels, default="warning")
        add("--log-format", choices=("text", "json"), default="text")
    for parser in (run, every):
        add = parser.add_argument
        add("--input", metavar="FILE", help="tasks or start URLs: .txt, .csv, .xlsx or .json[l]")
        add("--limit", type=int, metavar="N", help="stop after N pages or tasks")
        add("--max-time", metavar="TIME", help="stop after this long, as in 90, 30m or 2h")
        add("--fresh", action="store_true", help="erase the stored job and start over")
        add("--refresh", action="store_true", help="walk the site again, and keep the history")
        add("--broker", metavar="URL", help="amqp://... or sqs://QUEUE, for a batch job")
        metrics = "serve Prometheus metrics (on 127.0.0.1)" if parser is run else argparse.SUPPRESS
        add("--metrics-port", metavar="[HOST:]PORT", help=metrics)
    add = every.add_argument
    add("targets", metavar="JOB", nargs="*", default=[], help="default: all under ./spiders/")
    add("--parallel", type=int, default=4, metavar="N", help="jobs at a time (default: 4)")
    for parser in (status, failed, runs, pending, repair, list_):
        parser.add_argument("--json", action="store_true")
    status.add_argument("--key", help="one URL or task")
    failed.add_argument("-o", "--output", help="write them in any export format", **outputs)
    for parser in (run, every, reparse, export, failed):
        parser.add_argument("--table", help="the table that -o DATABASE_URL fills")
        parser.add_argument("--shared", action="store_true", help="other jobs fill that table too")
    for parser in (failed, retry):
        parser.add_argument("--skipped", action="store_true", help="skipped work, not failed")
    add = retry.add_argument
    add("--key", action="append", default=[], help="a URL or task; may be repeated")
    add("--status", type=int, metavar="CODE", help="only this HTTP status")
    add("--match", metavar="PATTERN", help="only URLs or keys that contain this; * is any text")
    add("--from", dest="stage", help="run tasks again from this stage")
    add("--all", action="store_true", help="with --from: finished tasks too")
    add("--refetch", action="store_true", help="fetch pages again, whatever is stored")
    export.add_argument("-o", "--output", help=formats, **outputs)
    export.add_argument("--callback", metavar="NAME", help="only this callback's or stage's items")
    views = export.add_mutually_exclusive_group()
    for flag, summary in {
        "--changes": "what the last refresh changed",
        "--history": "every version of every item",
        "--with-input": "each row of the input, with its result",
        "--with-source": "each item with its page, its age and its run",
        "--links": "each link: from, to and the status of to",
    }.items():
        views.add_argument(flag, action="store_true", help=summary)
        export.flags.append(flag)
    export.add_argument("--since", type=int, metavar="RUN", help="with --changes: since this run")
    skip.add_argument("--match", metavar="PATTERN", required=True, help="as in '/search?*'")
    add = report.add_argument
    add("-o", "--output", required=True, help="FILE.html, or with --all FOLDER/", **outputs)
    add("--all", action="store_true", help="a page for each job, and index.html, worst first")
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
    parser = commands[name]
    parse = parser.parse_known_intermixed_args if name == "all" else parser.parse_known_args
    options, unknown = parse(rest, argparse.Namespace(command=name))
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
    if name == "all":
        options.run_words = commands["run"].words_of(options)
    return options


def main() -> int:
    try:
        if (options := _parse(sys.argv[1:])) is None:
            return 0
        gc.set_threshold(200_000, 20, 20)  # importing makes no garbage worth a search
        from crawler.cli.commands import COMMANDS

        gc.freeze()  # or exiting would search all that was imported, several times
        code = COMMANDS[options.command](options)
        sys.stdout.flush()
    except CrawlerError as error:
        from crawler.cli.logs import refuse

        return refuse(error)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return code
