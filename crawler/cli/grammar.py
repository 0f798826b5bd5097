"""The options that several commands share, and how a command gets them."""

import dataclasses
import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from crawler.cli.invocation import Invocation
from crawler.options.settings import Settings
from crawler.spider import loader

Function = Callable[..., Any]
Decorator = Callable[[Function], Function]

FORMATS = (
    "A file (.jsonl, .json, .csv, each also with .gz; .xlsx, .parquet, .warc.gz), here or under "
    "s3://, gs:// or az://; or a database URL. FOLDER/ is a Markdown file for each item, and - is "
    "JSON Lines on stdout. It may be repeated, and may have {job}, {date}, {time} and {run} in it."
)

_NAME = re.compile(r"""^\s+name\s*=\s*["']([\w.-]+)["']""", re.MULTILINE)
_OF_INVOCATION = {field.name for field in dataclasses.fields(Invocation)}


def command(name: str, **attributes: Any) -> Callable[[Function], click.Command]:
    """The function gets an `Invocation`, and by name the options that are no part of one."""

    def decorate(function: Function) -> click.Command:
        @functools.wraps(function)
        def call(**given: Any) -> Any:
            shared = {key: given.pop(key) for key in _OF_INVOCATION.intersection(given)}
            words = click.get_current_context().obj
            return function(Invocation(command=name, words=words, **shared), **given)

        made: click.Command = click.command(name, **attributes)(call)
        return made

    return decorate


def together(*decorators: Decorator) -> Decorator:
    return lambda function: functools.reduce(lambda f, d: d(f), reversed(decorators), function)


def flag(name: str, text: str, *names: str) -> Decorator:
    return click.option(name, *names, is_flag=True, help=text)


def output(text: str, *, required: bool = False) -> Decorator:
    kind = click.Path(readable=False)
    names = ("-o", "--output")
    return click.option(
        *names, type=kind, multiple=True, required=required, metavar="FILE", help=text
    )


def job_names(_: click.Context, __: object, start: str) -> list[str]:
    """For completion. It imports no file, which might be slow or do anything."""
    files = [*loader.files(loader.FOLDER), *loader.files(loader.examples())]
    names = {name for path in files for name in _NAME.findall(path.read_text(errors="replace"))}
    names |= {path.stem for path in Path(".crawl").glob("*.db")}
    return sorted(name for name in names if name.startswith(start))


def _setting_names(_: click.Context, __: click.Parameter, start: str) -> list[CompletionItem]:
    names = Settings.__struct_fields__
    return [CompletionItem(f"{name}=") for name in names if name.startswith(start)]


class Pair(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    name = "NAME=VALUE"

    def convert(self, value: str, *where: Any) -> tuple[str, str]:
        name, equals, rest = value.partition("=")
        if not (name and equals):
            self.fail(f"expected NAME=VALUE, not {value[:40]!r}", *where)
        return name.strip(), rest


def target(name: str = "target", **attributes: Any) -> Decorator:
    attributes = {"metavar": "JOB", **attributes}
    return click.argument(name, shell_complete=job_names, **attributes)


database = click.option(
    "--db",
    type=click.Path(readable=False),
    metavar="DB",
    help="A SQLite path or a database URL (default: $CRAWL_DB, or .crawl/JOB.db).",
)
instance = click.option("--job", metavar="NAME", help="Keeps several crawls of one spider apart.")
on_a_job = together(target(), database, instance)
as_json = flag("--json", "Print JSON.", "as_json")
settings = click.option(
    "-s",
    "settings",
    type=Pair(),
    multiple=True,
    shell_complete=_setting_names,
    help="Change a setting.",
)
arguments = click.option(
    "-a", "args", type=Pair(), multiple=True, help="Set an attribute of the spider."
)
table = together(
    click.option("--table", metavar="NAME", help="The table that -o DATABASE_URL fills."),
    flag("--shared", "Other jobs fill that table too."),
)
