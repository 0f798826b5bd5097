"""Running jobs, and reading their items, from Python.

The engine is imported on first use, so that importing `crawler` in a spider stays quick.
"""

import gc
import os
import signal
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from crawler.errors import UsageError
from crawler.records.summary import Summary, Written
from crawler.records.work import State
from crawler.spider.jobs import Batch, Job, name_of
from crawler.spider.request import Task

if TYPE_CHECKING:
    from crawler.exports import View
    from crawler.program import RunOptions
    from crawler.store import Store

Tasks = Mapping[Any, Any] | Iterable[Task | tuple[Any, Any]]


class Choices(TypedDict, total=False):
    """Which rows to give. They match the options of `crawl export`, and `crawl failed`."""

    changes: bool
    since: int | None
    history: bool
    with_input: bool
    with_source: bool
    callback: str | None
    links: bool
    failed: bool
    skipped: bool


def run(job_class: type[Job] | str, /, **options: "Unpack[RunOptions]") -> Summary:
    """Start or resume a job, given as its class or as the command takes it: by name or file.

    Ctrl-C stops it cleanly, and is then raised as usual.
    """
    with _importing():
        from crawler.program import Call

    call = Call(job_class, options)
    try:
        call.prepare()
        summary = call.launch.run().summary
        if summary.signal == signal.SIGINT:
            raise KeyboardInterrupt
        if summary.signal:
            raise SystemExit(summary.exit_code)
        return call.end(summary)
    except Exception as error:
        call.report(error)
        raise


async def arun(job_class: type[Job] | str, /, **options: "Unpack[RunOptions]") -> Summary:
    """`run`, on the caller's event loop."""
    import asyncio

    with _importing():
        from crawler.program import Call

    call = Call(job_class, options)
    try:
        await asyncio.to_thread(call.prepare)
        summary = (await call.launch.arun()).summary
        return await asyncio.to_thread(call.end, summary)
    except Exception as error:
        await asyncio.to_thread(call.report, error)
        raise


def run_tasks(
    function: Callable[[Task], Any], tasks: Tasks, /, **options: "Unpack[RunOptions]"
) -> Summary:
    """Call `function` once for each key of `tasks`. The job is named after the function."""
    return run(_batch(function, tasks, options), **options)


async def arun_tasks(
    function: Callable[[Task], Any], tasks: Tasks, /, **options: "Unpack[RunOptions]"
) -> Summary:
    """`run_tasks`, on the caller's event loop."""
    return await arun(_batch(function, tasks, options), **options)


def items(
    job: type[Job] | str, /, *, db: str | Path | None = None, **choices: Unpack[Choices]
) -> Iterator[dict[str, Any]]:
    """A job's stored items, streamed, with their values as they were yielded.

    `job` is its class or its name.
    """
    view = _view(choices)
    with _store(job, db) as store, view.open(store) as source:
        yield from source.records()


def export(
    job: type[Job] | str,
    /,
    target: str | os.PathLike[str],
    *,
    db: str | Path | None = None,
    table: str | None = None,
    shared: bool = False,
    **choices: Unpack[Choices],
) -> Written:
    """Write a job's items to a file, a bucket, a folder or a table, as `crawl export` does."""
    with _importing():
        from crawler import program
        from crawler.exports import Delivery

    if not (name := os.fspath(target)):
        raise UsageError("export needs a target, such as items.jsonl")
    with _store(job, db) as store:
        return program.export(store, db, Delivery([name], table, shared, _view(choices)))


@contextmanager
def _importing() -> Iterator[None]:
    """Importing the engine makes no garbage, and the search for some would take a fifth longer."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _store(job: type[Job] | str, db: str | Path | None) -> "Store":
    from crawler.store import Store, locate

    name = job if isinstance(job, str) else name_of(job)
    return Store(locate(name, db), name)


def _view(choices: Choices) -> "View":
    with _importing():
        from crawler.exports import View

    given: dict[str, Any] = {**choices}
    if unknown := given.keys() - Choices.__annotations__.keys():
        raise TypeError(f"unknown option '{unknown.pop()}'")
    states = [state for state in (State.FAILED, State.SKIPPED) if given.pop(state.label, False)]
    if len(states) > 1:
        raise UsageError("failed and skipped are different exports: choose one")
    return View(**given, state=next(iter(states), None))


def _batch(function: Callable[[Task], Any], tasks: Tasks, options: "RunOptions") -> type[Batch]:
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
