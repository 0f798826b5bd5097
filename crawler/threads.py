"""Blocking calls off the event loop, on threads that cannot keep the process alive."""

import asyncio
import contextlib
import ctypes
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from crawler.driver import DrivenLoop

T = TypeVar("T")

_WATCH = 0.02
_STARVED = 0.25
_IDLE = 2.0


class Overdue(Exception):
    """The call ran past its deadline."""


@dataclass(slots=True, eq=False)
class _Call:
    function: Callable[[], Any]
    future: asyncio.Future[Any]
    timeout: float | None
    started: float = 0
    thread: int = 0


class Threads:
    """A pool whose calls have deadlines, counted from when they start.

    An eager pool starts a thread for each waiting call. A thrifty one expects quick calls: it lets
    a `DrivenLoop` make them if it can, and adds threads only while those it has are blocked.
    """

    def __init__(self, most: int, *, thrifty: bool = False) -> None:
        self._loop = asyncio.get_running_loop()
        self._most = most
        self._thrifty = thrifty
        self._waiting: queue.SimpleQueue[_Call] = queue.SimpleQueue()
        self._finished: deque[tuple[_Call, Any, BaseException | None]] = deque()
        self._open: set[_Call] = set()
        self._threads: set[int] = set()
        self._lock = threading.Lock()
        self._delivering = False
        self._watching = False
        self._last_start = 0.0

    def run(self, function: Callable[[], T], timeout: float | None = None) -> asyncio.Future[T]:
        call = _Call(function, self._loop.create_future(), timeout)
        self._open.add(call)
        if self._thrifty and isinstance(self._loop, DrivenLoop):
            self._loop.call_between(partial(self._perform, call), partial(self._enqueue, call))
        else:
            self._enqueue(call)
        if not self._watching:
            self._watching = True
            self._last_start = time.monotonic()
            self._loop.call_later(_WATCH, self._watch, time.monotonic(), time.process_time())
        return call.future

    def _enqueue(self, call: _Call) -> None:
        self._waiting.put(call)
        self._grow(1 if self._thrifty else len(self._open))

    def _grow(self, size: int) -> None:
        with self._lock:
            for _ in range(min(size, self._most) - len(self._threads)):
                thread = threading.Thread(target=self._serve, daemon=True)
                thread.start()
                self._threads.add(thread.ident or 0)

    def _serve(self) -> None:
        me = threading.get_ident()
        with self._lock:  # wait to be counted
            pass
        with contextlib.suppress(SystemExit):  # abandoned
            while me in self._threads:
                try:
                    call = self._waiting.get(timeout=_IDLE)
                except queue.Empty:
                    with self._lock:
                        if self._waiting.empty():
                            self._threads.discard(me)
                    continue
                self._perform(call)
                del call  # it may hold a large page

    def _perform(self, call: _Call) -> None:
        call.thread = threading.get_ident()
        call.started = self._last_start = time.monotonic()
        try:
            self._finished.append((call, None if call.future.done() else call.function(), None))
        except BaseException as error:
            self._finished.append((call, None, error))
        call.started = 0
        if not self._delivering:
            self._delivering = True
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._delivering = False
        while self._finished:
            call, result, error = self._finished.popleft()
            self._open.discard(call)
            if call.future.done():
                continue
            if error is None:
                call.future.set_result(result)
            elif isinstance(error, Exception) and not isinstance(error, StopIteration):
                call.future.set_exception(error)
            else:  # asyncio would take these for its own
                wrapped = RuntimeError(f"{error!r} was raised")
                call.future.set_exception(wrapped.with_traceback(error.__traceback__))

    def _watch(self, then: float, cpu_then: float) -> None:
        now, cpu = time.monotonic(), time.process_time()
        for call in [c for c in self._open if c.timeout and 0 < c.started < now - c.timeout]:
            self._abandon(call)
        if not self._waiting.empty():
            blocked = cpu - cpu_then < (now - then) / 4 or now - self._last_start > _STARVED
            size = 2 * len(self._threads) if blocked else 1
            self._grow(min(max(size, 1), len(self._open)) if self._thrifty else len(self._open))
        self._watching = bool(self._open)
        if self._watching:
            self._loop.call_later(_WATCH, self._watch, now, cpu)

    def _abandon(self, call: _Call) -> None:
        self._open.discard(call)
        self._threads.discard(call.thread)
        if not call.future.done():
            call.future.set_exception(Overdue())
        # Ends the thread at its next line of Python, so that it has no more side effects.
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(call.thread), ctypes.py_object(SystemExit)
        )
