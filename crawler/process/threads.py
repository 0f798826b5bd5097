"""Blocking calls off the event loop, on threads that cannot keep the process alive."""

import asyncio
import contextlib
import ctypes
import dis
import gc
import queue
import sys
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")

_IDLE = 2.0
_NEXT_LOOK = 0.1


@dataclass(slots=True)
class _Call:
    function: Callable[[], Any]
    future: asyncio.Future[Any]
    thread: int | None = None  # while it runs
    abandoned: bool = False  # its thread has been told to end
    result: Any = None
    error: BaseException | None = None


class Threads:
    """A pool with a thread for each call that is waiting, so its callers must be bounded."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._waiting: queue.SimpleQueue[_Call] = queue.SimpleQueue()
        self._finished: deque[_Call] = deque()
        self._lock = threading.Lock()
        self._idle = 0
        self._delivering = False

    def submit(self, function: Callable[[], T]) -> asyncio.Future[T]:
        return self._begin(function).future

    async def run(self, function: Callable[[], T]) -> T:
        """If this is cancelled, the thread ends at its next line, and has no more side effects."""
        call = self._begin(function)
        try:
            result: T = await call.future
        finally:
            self._end(call)
        return result

    def _begin(self, function: Callable[[], Any]) -> _Call:
        with self._lock:
            if self._idle:
                self._idle -= 1
            else:
                threading.Thread(target=self._serve, daemon=True).start()
            call = _Call(function, self._loop.create_future())
            self._waiting.put(call)
        return call

    def _end(self, call: _Call) -> None:
        with self._lock:
            if call.thread is None:
                return
            # Between `lock.acquire()` and its `try`, an exception would leave the lock held.
            if _is_acquiring(stack_of(call.thread)[0]):
                self._loop.call_later(_NEXT_LOOK, self._end, call)
            else:
                call.abandoned = True
                raise_in(call.thread, SystemExit)

    def _serve(self) -> None:
        while True:
            try:
                call = self._waiting.get(timeout=_IDLE)
            except queue.Empty:
                with self._lock:
                    if self._idle:
                        self._idle -= 1
                        return
                continue
            self._perform(call)
            if call.abandoned:
                return
            del call  # it may hold a large result

    def _perform(self, call: _Call) -> None:
        try:
            call.thread = threading.get_ident()
            call.result = None if call.future.done() else call.function()
        except BaseException as error:
            call.error = error
        with self._lock:
            call.thread = None
            self._idle += not call.abandoned
        self._finished.append(call)
        if not self._delivering:
            self._delivering = True
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._delivering = False
        while self._finished:
            call = self._finished.popleft()
            settle(call.future, call.result, call.error)


def _is_acquiring(frame: FrameType) -> bool:
    """Whether the running line seems to take a lock. Python cannot say what a thread waits for."""
    line = frame.f_lineno
    return any(
        "acquire" in step.argrepr and step.opcode not in dis.hasconst
        for step in dis.get_instructions(frame.f_code)
        if step.positions and step.positions.lineno == line
    )


def settle(future: asyncio.Future[T], result: T, error: BaseException | None) -> None:
    if future.done():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(ordinary(error))


def ordinary(error: BaseException) -> Exception:
    """asyncio would take SystemExit, StopIteration and the like for its own."""
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        return error
    return RuntimeError(f"{error!r} was raised").with_traceback(error.__traceback__)


def stack_of(thread: int) -> list[FrameType]:
    """Where a thread is, innermost first. Python 3.11 may hang if it collects garbage meanwhile."""
    collects = gc.isenabled()
    gc.disable()
    try:
        return frames_from(sys._current_frames()[thread])
    finally:
        if collects:
            gc.enable()


def frames_from(innermost: FrameType) -> list[FrameType]:
    stack = [innermost]
    while caller := stack[-1].f_back:
        stack.append(caller)
    return stack


def raise_in(thread: int, error: type[BaseException]) -> None:
    """Raise `error` in a thread, at its next line of Python."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(error))
