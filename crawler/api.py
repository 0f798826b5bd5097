"""Running jobs, and reading their items, from Python.

The engine is imported on first use, so that importing `crawler` in a spider stays quick.
"""

import signal
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from crawler.errors import CrawlerError, UsageError
from crawler.records.finding import Gravity
from crawler.records.summary import Summary
from crawler.spider.jobs import Batch, Job, name_of
from crawler.spider.request import Task
from crawler.text.printing import printable

if TYPE_CHECKING:
    from crawler.launch.planning import Options
    from crawler.verdict import Advice
    from crawler.worker.plan import Plan

Tasks = Mapping[Any, Any] | Iterable[Task | tuple[Any, Any]]


def run(job_class: type[Job] | str, /, **options: "Unpack[Options]") -> Summary:
    """Start or resume a job, given as its class or as the command takes it: by name or file.

    Ctrl-C stops it cleanly, and is then raised as usual.
    """
    from crawler import notify
    from crawler.launch.launcher import Launch

    plan = _plan(job_class, options)
    advice = _advice(plan.name, options)
    notify.before_refresh(plan, advice)
    try:
        summary = Launch(plan, lambda _: advice).run().summary
    except Exception as error:
        notify.after_command(plan, advice, error)
        raise
    if summary.signal == signal.SIGINT:
        raise KeyboardInterrupt
    if summary.signal:
        raise SystemExit(summary.exit_code)
    _end(plan, summary, advice)
    return summary


async def arun(job_class: type[Job] | str, /, **options: "Unpack[Options]") -> Summary:
    """`run`, on the caller's event loop."""
    import asyncio

    from crawler import notify
    from crawler.launch.launcher import Launch

    plan = _plan(job_class, options)
    advice = _advice(plan.name, options)
    await asyncio.to_thread(notify.before_refresh, plan, advice)
    try:
        summary = (await Launch(plan, lambda _: advice).arun()).summary
    except Exception as error:
        await asyncio.to_thread(notify.after_command, plan, advice, error)
        raise
    await asyncio.to_thread(_end, plan, summary, advice)
    return summary


def run_tasks(
    function: Callable[[Task], Any], tasks: Tasks, /, **options: "Unpack[Options]"
) -> Summary:
    """Call `function` once for each key of `tasks`. The job is named after the function."""
    return run(_batch(function, tasks, options), **options)


async def arun_tasks(
    function: Callable[[Task], Any], tasks: Tasks, /, **options: "Unpack[Options]"
) -> Summary:
    """`run_tasks`, on the caller's event loop."""
    return await arun(_batch(function, tasks, options), **options)


def items(
    job: type[Job] | str,
    /,
    *,
    db: str | Path | None = None,
    changes: bool = False,
    since: int | None = None,
    history: bool = False,
    with_input: bool = False,
    with_source: bool = False,
    callback: str | None = None,
    links: bool = False,
) -> Iterator[dict[str, Any]]:
    """A job's stored items, streamed, as `crawl export` gives them. `job` is its class or name."""
    from crawler.exports import View
    from crawler.store import Store, locate

    name = job if isinstance(job, str) else name_of(job)
    view = View(
        changes=changes,
        since=since,
        history=history,
        with_input=with_input,
        with_source=with_source,
        callback=callback,
        links=links,
    )
    with Store(locate(name, db), name) as store, view.open(store) as source:
        yield from source.records()


def _plan(job_class: type[Job] | str, options: "Options") -> "Plan":
    from crawler import notify
    from crawler.launch.planning import make_plan
    from crawler.spider.loader import load

    if isinstance(job_class, str):
        job_class = load(job_class)
    try:
        return make_plan(job_class, options, amends="settings" not in options)
    except CrawlerError as error:
        if isinstance(job_class, type) and issubclass(job_class, Job):
            name = options.get("job") or name_of(job_class)
            advice = _advice(name, options)
            notify.after_refusal(name, job_class, options.get("settings", {}), advice, error)
        raise


def _advice(job: str, options: "Options") -> "Advice":
    from crawler.verdict import ProgramAdvice

    return ProgramAdvice(job, options.get("db"))


def _end(plan: "Plan", summary: Summary, advice: "Advice") -> None:
    import logging

    from crawler import notify

    for finding in summary.findings:
        if finding.gravity >= Gravity.NOTE:
            logging.getLogger("crawler").warning("%s: %s", plan.name, printable(str(finding)))
    with plan.store() as store:
        store.end_command()
    notify.after_command(plan, advice)


def _batch(function: Callable[[Task], Any], tasks: Tasks, options: "Options") -> type[Batch]:
    called = getattr(function, "__name__", "")
    if not called.isidentifier() and not options.get("job"):
        raise UsageError("this function has no name to store its job under: pass job='a-name'")

    class Tasked(Batch):
        name = options.get("job") or called
        process = staticmethod(function)
        _seeds_once = isinstance(tasks, Iterator)

        def start(self) -> Iterator[Task]:
            for one in tasks.items() if isinstance(tasks, Mapping) else tasks:
                if not isinstance(one, Task | tuple | list):
                    raise UsageError(f"expected a Task or a (key, payload) pair, not {one!r:.50}")
                yield one if isinstance(one, Task) else Task(*one)

    return Tasked
