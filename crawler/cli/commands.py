"""What each command does."""

import contextlib
import inspect
import json
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from crawler import export as exports
from crawler.cli import delivery, display, logs, scaffold
from crawler.cli.wording import Commands
from crawler.errors import UsageError
from crawler.options import arguments
from crawler.options.settings import default_db
from crawler.records.work import State
from crawler.spider import loader, parameters
from crawler.spider.jobs import name_of
from crawler.store import Selection, Store, locate
from crawler.text.printing import presentable, printable
from crawler.text.units import count, size
from crawler.urls import patterns


def run(options: Namespace) -> int:
    from crawler.cli.running import Run

    return Run(options).main()


def run_all(options: Namespace) -> int:
    from crawler.cli import many

    return many.run_all(options)


def _store(options: Namespace) -> Store:
    """Reading a job needs only its name, so it works even while the spider's file is broken."""
    name = options.job or options.target
    if not options.job and loader.is_path(name):
        name = name_of(loader.load(name))
    elif not (options.job or options.db or default_db() or Path(locate(name, None)).exists()):
        loader.load(name)
    return Store(locate(name, options.db), name)


def status(options: Namespace) -> int:
    with _store(options) as store:
        facts = store.status() if options.key is None else store.story(options.key)
    lines = display.status(facts) if options.key is None else display.story(facts)
    print(json.dumps(facts, indent=2) if options.json else printable("\n".join(lines)))
    return 0


def failed(options: Namespace) -> int:
    state, total = State.SKIPPED if options.skipped else State.FAILED, 0
    with _store(options) as store:
        if options.output or options.table or options.shared:
            delivery.export(store, options, exports.View(state=state), [])
            return 0
        for total, record in enumerate(store.dead_letters(state), 1):
            if options.json:
                print("[" if total == 1 else ",", json.dumps(record), sep="")
            else:
                print(printable("\n".join(display.dead_letter(record))))
    if options.json:
        print("]" if total else "[]")
    elif total:
        again = Commands(options).of("retry") + (" --skipped" if options.skipped else "")
        print(f"\n{total:,} {state.label}. To try again: {again}", file=sys.stderr)
    else:
        print(f"Nothing has {'been skipped' if options.skipped else 'failed'}.", file=sys.stderr)
    return 0


def retry(options: Namespace) -> int:
    state = State.SKIPPED if options.skipped else State.FAILED
    with _store(options) as store:
        filters = options.key, options.status, options.match, options.stage
        total = store.retry(Selection(state, *filters, options.all, options.refetch))
        commands = Commands(options, store.job())
    if total:
        print(f"{total:,} put back as pending. Next: {commands.of('')}")
    else:
        print("Nothing to retry.")
    return 0


def export(options: Namespace) -> int:
    names = ("changes", "since", "history", "with_input", "with_source", "links", "callback")
    view = exports.View(**{name: vars(options)[name] for name in names})
    with _store(options) as store:
        delivery.export(store, options, view, display.caveats(*store.latest_and_accepted()))
    return 0


def pending(options: Namespace) -> int:
    with _store(options) as store:
        groups = store.pending()
    lines = display.pending(groups, Commands(options))
    print(json.dumps(groups, indent=2) if options.json else printable("\n".join(lines)))
    return 0


def skip(options: Namespace) -> int:
    pattern = patterns.checked(options.match)
    with _store(options) as store:
        total = store.skip(pattern)
    done = f"Skipped {count(total, 'queued page')}" if total else "Nothing queued matches"
    undo = Commands(options).of("retry", "--skipped", "--match", pattern)
    print(printable(f"{done}; later matches of {pattern} will be skipped.\nTo undo: {undo}"))
    return 0


def runs(options: Namespace) -> int:
    with _store(options) as store:
        found = store.runs()
    print(json.dumps(found, indent=2) if options.json else "\n".join(display.runs(found)))
    return 0


def report(options: Namespace) -> int:
    from crawler.cli.listing import report_all
    from crawler.report import write

    if options.all:
        return report_all(options)
    if not options.target:
        raise UsageError("name a JOB to report on, or give --all")
    with _store(options) as store:
        for target in (one.replace(delivery.JOB, store.name) for one in options.output):
            write(store, target, Commands(options).of)
            print(printable(f"Wrote {target}."), file=sys.stderr)
    return 0


def accept(options: Namespace) -> int:
    with _store(options) as store:
        run = store.accept()
    print(f"Accepted run {run.run}. Readers now get its {count(run.total or 0, 'item')}.")
    print(f"To update a file or table: {Commands(options).of('export')} -o ...")
    return 0


def repair(options: Namespace) -> int:
    from crawler.repair import suggest

    with _store(options) as store:
        found, lost = suggest(store), {loss.field for loss in store.losses()}
    lines = display.selectors(found)
    for field in sorted(lost - {one.field for one in found}):
        lines.append(f"No selector gives the last accepted values of {field!r}.")
    if found:
        lines.append(f"Edit the spider, and then run: {Commands(options).of('reparse')}")
    elif not lost:
        lines.append("The latest run has lost no field on a page whose response is stored.")
    as_json = json.dumps([one._asdict() for one in found], indent=2)
    print(as_json if options.json else printable("\n".join(lines)))
    return 0


def prune(options: Namespace) -> int:
    if options.keep < 1:
        raise UsageError("--keep must be at least 1")
    with _store(options) as store:
        forgotten, left = store.prune(options.keep), store.status()["bytes"]
    print(f"Forgot {count(forgotten, 'run')}. The database has {size(left)}.")
    return 0


def list_jobs(options: Namespace) -> int:
    from crawler.cli import listing

    return listing.list_jobs(options)


def describe(options: Namespace) -> int:
    cls = loader.load(options.target)
    about = inspect.cleandoc(cls.__doc__ or sys.modules[cls.__module__].__doc__ or "")
    defaults = parameters.declared(cls)
    shown = arguments.shown({k: v for k, v in defaults.items() if v is not parameters.REQUIRED})
    rows = [
        (f"-a {name}=...", f"default: {shown[name]!r:.60}" if name in shown else "no default")
        for name in defaults
    ]
    own = "\n".join([f"arguments of {name_of(cls)}:", *display.table(rows)]) if rows else ""
    print(printable("\n\n".join(filter(None, [about, own, options.usage]))), end="")
    return 0


def parse(options: Namespace) -> int:
    from crawler.launch import trial

    logs.configure(options.job or options.target, "warning", "text")
    asked: Any = {"db": options.db, "job": options.job}
    asked |= {"args": dict(options.args), "settings": dict(options.settings)}
    with contextlib.redirect_stdout(sys.stderr):
        result = trial.parse(loader.load(options.target), options.url, options.callback, asked)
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
    return 0


def new(options: Namespace) -> int:
    path = scaffold.create(options.name, options.url, COMMANDS)
    print(f"Wrote {path}. Next: crawl {options.name} --limit 10 -o {options.name}.csv")
    return 0


def shell(options: Namespace) -> int:
    from crawler.cli.shell import interact

    interact(options.url, dict(options.settings), render=options.render)
    return 0


COMMANDS: dict[str, Callable[[Namespace], int]] = {
    "run": run,
    "all": run_all,
    "reparse": run,
    "status": status,
    "failed": failed,
    "retry": retry,
    "export": export,
    "pending": pending,
    "skip": skip,
    "runs": runs,
    "report": report,
    "accept": accept,
    "repair": repair,
    "prune": prune,
    "list": list_jobs,
    "help": describe,
    "parse": parse,
    "new": new,
    "shell": shell,
}
