"""The thread that owns a worker's connection, so that no commit stalls the event loop."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class Writer:
    """Runs calls in order. After `interval` quiet seconds it runs `heartbeat`, so that a worker
    whose event loop is blocked by user code still counts as alive."""

    def __init__(self, interval: float) -> None:
        self.heartbeat: Callable[[], object] | None = None
        self._interval = interval
        self._loop = asyncio.get_running_loop()
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None]
        self._calls = queue.SimpleQueue()
        threading.Thread(target=self._serve, name="writer", daemon=True).start()

    def call(self, function: Callable[[], T]) -> asyncio.Future[T]:
        future = self._loop.create_future()
        self._calls.put((function, future))
        return future

    def close(self) -> None:
        self.heartbeat = None
        self._calls.put(None)

    def _serve(self) -> None:
        while True:
            try:
                call = self._calls.get(timeout=self._interval)
            except queue.Empty:
                with contextlib.suppress(Exception):  # the next round meets the same error
                    if self.heartbeat:
                        self.heartbeat()
                continue
            if call is None:
                return
            function, future = call
            try:
                answer = (future, function(), None)
            except BaseException as error:
                answer = (future, None, error)  # type: ignore[assignment]
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(_deliver, *answer)


def _deliver(future: asyncio.Future[Any], result: Any, error: BaseException | None) -> None:
    if future.done():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)
