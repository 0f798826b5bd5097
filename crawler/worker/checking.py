"""Checking a run whose walk has ended, and accepting or holding it."""

import asyncio
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from crawler.errors import Fail, Halted
from crawler.records import fieldtypes
from crawler.records.state import Drop
from crawler.records.work import Item
from crawler.spider.hooks import Hooks
from crawler.spider.jobs import Run, hook
from crawler.spider.thread import outside_loop, stopping_on_error
from crawler.store import Outputs, Result, Store
from crawler.text.printing import presentable
from crawler.worker.plan import Plan


class _StoredRun(Run):
    def __init__(self, store: Store, result: Result) -> None:
        self.number = result.run.run
        self._store = store
        self._result = result

    def items(self) -> Iterator[dict[str, Any]]:
        return self._read(Outputs.items)

    def previous(self) -> Iterator[dict[str, Any]]:
        return self._read(Outputs.accepted_items)

    def changes(self) -> Iterator[dict[str, Any]]:
        return self._read(Outputs.changes)

    def _read(self, rows: Callable[[Outputs], Iterator[Item]]) -> Iterator[dict[str, Any]]:
        with self._store.outputs(self._result) as outputs:
            yield from map(fieldtypes.load, rows(outputs))


async def conclude(plan: Plan, hooks: Hooks) -> bool:
    """Returns false if another command has given the run more work while it was checked.

    Nothing is written before the verdict, so after a kill the next command checks again.
    """
    with plan.store() as store:
        if not (measure := await asyncio.to_thread(store.measure)):
            return True
        drops = measure.drops or await _ask_spider(hooks, _StoredRun(store, measure.result))
        return await asyncio.to_thread(store.conclude, measure, drops) or plan.seeds_once


async def _ask_spider(hooks: Hooks, run: Run) -> list[Drop]:
    with stopping_on_error("check_run()", Halted):
        try:
            if check := hook(hooks.job, "check_run"):
                await hooks.thread.call(partial(outside_loop, check, run))
        except Fail as reason:
            return [Drop(f"check_run: {presentable(str(reason))[:1000]}")]
    return []
