"""The event loop of a process that we own."""

import asyncio
import contextlib
from collections.abc import Coroutine
from functools import partial
from typing import Any

import uvloop

from crawler.process.threads import Threads


class _Loop(uvloop.Loop):
    def __init__(self) -> None:
        super().__init__()
        self._threads = Threads(self)

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        """For `to_thread`. The default executor has few threads, and a stuck one prevents exit."""
        if executor is not None:
            return super().run_in_executor(executor, func, *args)
        return self._threads.submit(partial(func, *args))


def run(main: Coroutine[Any, Any, bool]) -> bool:
    """Returns false if `main` is cancelled."""
    with contextlib.closing(_Loop()) as loop:
        task = loop.create_task(main)
        task.add_done_callback(lambda _: loop.stop())
        while not task.done():
            with contextlib.suppress(SystemExit):  # a task of the spider's has it too
                loop.run_forever()
        loop.run_until_complete(_wind_down())
        return not task.cancelled() and task.result()


async def _wind_down() -> None:
    if strays := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in strays:
            task.cancel()
        await asyncio.wait(strays, timeout=1)
    await asyncio.get_running_loop().shutdown_asyncgens()
