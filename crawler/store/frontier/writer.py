"""The thread that owns a worker's connection, so that no commit stalls the event loop."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from crawler.process.threads import settle

T = TypeVar("T")


class Writer:
    """Runs calls in order. After `interval` quiet seconds it runs `heartbeat`, so that a worker
    whose event loop is blocked by user code still counts as alive."""

    def __init__(self, interval: float, heartbeat: Callable[[], object]) -> None:
        self._interval = interval
        self._heartbeat = heartbeat
        self._loop = asyncio.get_running_loop()
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None]
        self._calls = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="writer", daemon=True)
        self._thread.start()

    def call(self, function: Callable[[], T]) -> asyncio.Future[T]:
        future = self._loop.create_future()
        self._calls.put((function, future))
        return future

    def close(self) -> None:
        self._calls.put(None)
        self._thread.join(0.1)

    def _serve(self) -> None:
        while True:
            try:
                call = self._calls.get(timeout=self._interval)
            except queue.Empty:
                with contextlib.suppress(Exception):  # the next round meets the same error
                    self._heartbeat()
                continue
            if call is None:
                return
            function, future = call
            result = None
            error = None
            try:
                result = function()
            except Exception as raised:
                error = raised
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(settle, future, result, error)
