"""What each command does."""

import contextlib
import gc
import inspect
import json
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from crawler import arguments, patterns
from crawler import export as exports
from crawler.amounts import count, size
from crawler.cli import display, logs, scaffold
from crawler.cli.progress import Progress
from crawler.cli.wording import Commands
from crawler.errors import Halted, UsageError
from crawler.records.work import State
from crawler.spider import loader, parameters
from crawler.spider.jobs import Spider, name_of
from crawler.store.frontier.retry import Selection
from crawler.store.store import Store, locate
from crawler.text import presentable, printable

_SAMPLE = 1000


def run(options: Namespace) -> int:
    from crawler.launch.launcher import WATCH_COMMAND, Launch
    from crawler.launch.planning import Options, make_plan

    asked: Any = {k: v for k, v in vars(options).items() if k in Options.__annotations__}
    asked |= {"args": dict(options.args), "settings": dict(options.settings)}
    asked["reparse"] = options.command == "reparse"
    logs.configure(options.job or options.target, options.log_level, options.log_format)
    # A spider's prints must not get into the results.
    with contextlib.redirect_stdout(sys.stderr if options.output == "-" else sys.stdout):
        plan = make_plan(loader.load(options.target), asked)
        logs.configure(plan.name, options.log_level, options.log_format)
        exports.check(plan.name, options.output or exports.STDOUT, table=options.table)
        _tune_interpreter()
        commands, port = Commands(options), getattr(options, "metrics_port", None)
        with Progress(plan.name, plan.settings, options.log_format == "json", port) as progress:
            try:
                summary = Launch(plan, progress.update, WATCH_COMMAND).run()
            except Halted as error:
                error.add_note(f"What was stored is safe. To resume: {commands.resume}")
                raise
    with plan.store(patient=not summary.signal) as store:
        if (job := store.find()) is None:
            return summary.exit_code
        with store.outputs() as outputs:
            empty = display.empty_fields(outputs.sample(_SAMPLE))
        lines = display.summary(
            summary, store.status(), empty, Commands(options, job), edited=job.code != plan.code
        )
        if summary.held or summary.too_stale:
            from crawler.repair import firsts, suggest

            lines += display.selectors(firsts(suggest(store)))
        try:
            if options.output and summary.held:
                lines.insert(1, "Wrote nothing, since the run is held.")
            elif options.output:
                lines[1:1] = _export(store, options, exports.View())
        finally:
            logs.conclude(lines, summary, options.log_format)
        if not summary.signal:
            progress.end(store)
    return summary.exit_code


def _tune_interpreter() -> None:
    """Only the command does this. A program that calls `crawler.run` owns its interpreter."""
    gc.freeze()
    sys.setswitchinterval(0.001)  # or a busy callback makes each database call wait 5 ms


def _store(options: Namespace) -> Store:
    """Reading a job needs only its name, so it works even while the spider's file is broken."""
    name = options.job or options.target
    if not options.job and loader.is_path(name):
        name = name_of(loader.load(name))
    elif not (options.job or options.db or Path(locate(name, None)).exists()):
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
    if options.output or options.table:
        return _deliver(options, exports.View(state=state))
    with _store(options) as store:
        for total, record in enumerate(store.dead_letters(state), 1):
            if options.json:
                print("[" if total == 1 else ",", json.dumps(record), sep="")
            else:
                print(printable("\n".join(display.dead_letter(record))))
    if options.json:
        print("]" if total else "[]")
    elif total:
        again = Commands(options).of("retry") + " --skipped" * options.skipped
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
    asked = {
        name: vars(options)[name]
        for name in ("changes", "since", "history", "with_input", "with_source")
    }
    return _deliver(options, exports.View(**asked))


def _deliver(options: Namespace, view: exports.View) -> int:
    with _store(options) as store:
        lines = _export(store, options, view)
        if options.command == "export":
            lines += display.caveats(*store.latest_and_accepted())
        for line in lines:
            print(printable(line), file=sys.stderr)
    return 0


def _export(store: Store, options: Namespace, view: exports.View) -> list[str]:
    """Returns the lines that report it."""
    target = options.output or exports.STDOUT
    total, notes = exports.export(store, target, view, options.table)
    where = exports.describe(store.name, target, view, options.table)
    wrote = f"Wrote {count(total, 'record')} to {where}."
    return [] if target == exports.STDOUT else [wrote, *notes]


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
    from crawler.report import write

    with _store(options) as store:
        write(store, options.output, Commands(options).of)
    print(printable(f"Wrote {options.output}."), file=sys.stderr)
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


def list_jobs(_: Namespace) -> int:
    own, examples = _jobs_under(loader.FOLDER), _jobs_under(loader.examples())
    names = {name for name, *_ in own}
    rows = own + [(name, kind, "(example)") for name, kind, _ in examples if name not in names]
    # They stay unopened, since opening an old one upgrades it.
    rows += [(path.stem, "stored", str(path)) for path in sorted(Path(".crawl").glob("*.db"))]
    print(printable("\n".join(display.table(rows, indent=""))))
    if not own:
        print(
            "No jobs under ./spiders/. Try `crawl new NAME URL` or `crawl demo`.", file=sys.stderr
        )
    return 0


def _jobs_under(folder: Path) -> list[tuple[str, str, str]]:
    rows = []
    for path, found in loader.survey(folder):
        if isinstance(found, UsageError):
            print(printable(str(found)), file=sys.stderr)
        else:
            kind = "spider" if issubclass(found, Spider) else "batch"
            rows.append((name_of(found), kind, str(path)))
    return rows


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
