"""Running an event loop so that quick blocking calls need no second thread.

Passing each page to another thread makes the two fight over the GIL, which costs a fifth of a fast
crawl. Instead the thread that drives the loop steps out of it, makes the calls, and steps back in.
If a call keeps it out for long, a new thread takes the loop over and the old one is left to finish.
So a call is never inside the loop, and holds it up for moments at most.
"""

import asyncio
import concurrent.futures
import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import uvloop

T = TypeVar("T")

_SLICE = 0.02  # of calls, before the loop has its turn
_PATIENCE = 0.05  # with one call
_COOLING = 2.0  # for which calls are turned away, once they have been seen to block


class DrivenLoop(uvloop.Loop):
    def __init__(self) -> None:
        super().__init__()
        self._calls: deque[tuple[Callable[[], None], Callable[[], None]]] = deque()
        self._lock = threading.Lock()
        self._driver: threading.Thread | None = None
        self._out_since: float | None = None
        self._blocked_until = 0.0
        self._over = threading.Event()

    def call_between(self, call: Callable[[], None], otherwise: Callable[[], None]) -> None:
        """Make `call` between turns of the loop. If calls are blocking, call `otherwise`."""
        if self._blocked_until > time.monotonic():
            return otherwise()
        self._calls.append((call, otherwise))
        return self.stop()

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        """Python waits at exit for the default executor, where `to_thread` may be stuck."""
        if executor is not None:
            return super().run_in_executor(executor, func, *args)
        future: concurrent.futures.Future[Any] = concurrent.futures.Future()

        def perform() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(func(*args))
                except BaseException as error:
                    future.set_exception(error)

        threading.Thread(target=perform, daemon=True).start()
        return asyncio.wrap_future(future, loop=self)

    def drive(self, main: Coroutine[Any, Any, T]) -> T:
        """The calling thread only keeps watch, so it is always free to take a signal."""
        task = self.create_task(main)
        self._replace_driver(task)
        while not self._over.wait(_PATIENCE / 2):
            with self._lock:
                if self._out_since and time.monotonic() - self._out_since > _PATIENCE:
                    self._out_since, self._blocked_until = None, time.monotonic() + _COOLING
                    self._replace_driver(task)
        return task.result()

    def _replace_driver(self, task: asyncio.Task[Any]) -> None:
        task.add_done_callback(lambda _: self.stop())
        self._driver = threading.Thread(target=self._take_turns, args=[task], daemon=True)
        self._driver.start()

    def _take_turns(self, task: asyncio.Task[Any]) -> None:
        while not task.done():
            while self._calls and self._blocked_until > time.monotonic():
                self.call_soon(self._calls.popleft()[1])
            if self._calls:
                self.call_soon(self.stop)
            with contextlib.suppress(SystemExit, KeyboardInterrupt):  # its task has it too
                self.run_forever()
            if not self._make_calls():
                return
        try:
            self.run_until_complete(_wind_down())
            self.close()
        finally:
            self._over.set()

    def _make_calls(self) -> bool:
        """Returns whether this thread is still the driver."""
        started, cpu = time.monotonic(), time.process_time()
        while self._calls and (now := time.monotonic()) - started < _SLICE:
            call = self._calls.popleft()[0]
            self._out_since = now
            call()
            with self._lock:
                if self._driver is not threading.current_thread():
                    return False
                self._out_since = None
        spent = time.monotonic() - started
        if spent >= _SLICE and time.process_time() - cpu < spent / 4:
            self._blocked_until = time.monotonic() + _COOLING  # many short waits
        return True


async def _wind_down() -> None:
    if strays := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in strays:
            task.cancel()
        await asyncio.wait(strays, timeout=1)
    await asyncio.get_running_loop().shutdown_asyncgens()
