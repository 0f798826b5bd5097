"""The one thread on which a spider's code runs, which is the event loop's own.

A call may block it. Two things keep that harmless. Every deadline is read off `clock`, which stands
still meanwhile, so no other page times out. And a watchdog thread samples which task has the
thread, and interrupts one that has had it for `task_timeout` in all.
"""

import asyncio
import contextlib
import contextvars
import inspect
import logging
import signal
import sys
import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Iterator
from types import FrameType
from typing import Any, Self, TypeVar

from crawler.errors import LIBRARIES, CrawlerError, UsageError, explain
from crawler.process.signals import StopSignal
from crawler.process.threads import frames_from, ordinary, raise_in, stack_of

T = TypeVar("T")

log = logging.getLogger("crawler")

_TICK = 0.05
_LATE = 0.15  # the loop has gone this long without a turn
_LONG = 0.5
_UNWINDING = 1.0  # for `finally` blocks, before the next interrupt
_NOTICEABLE = 1.5
_ENGINE = ("crawler.fetch", "crawler.hosts", "crawler.store")
_SLOW = (
    "the spider's code has been blocked for most of this run, and only one call runs at a time; "
    "make it `async def` and await asyncio.to_thread(...), or move the slow part to a stage"
)

_inside: contextvars.ContextVar["SpiderThread | None"] = contextvars.ContextVar("in", default=None)


class Overdue(Exception):
    """The call ran past `task_timeout`."""


class _Interrupt(BaseException):
    """No `except Exception` of the user's catches this."""


class SpiderThread:
    def __init__(self, timeout: float, stop: StopSignal, *, advises: bool = True) -> None:
        self.is_stoppable = True
        self._timeout = timeout
        self._stop = stop
        self._advises = advises
        self._loop = asyncio.get_running_loop()
        self._thread = threading.current_thread()
        self._beat_at = time.monotonic()
        self._awake = 0.0
        self._blocked_at = float("-inf")
        self._waiting: dict[asyncio.Timeout, float] = {}  # oldest first
        self._caller: asyncio.Task[Any] | None = None  # of the `def` that is running
        self._held = weakref.WeakKeyDictionary[asyncio.Task[Any], float]()
        self._interrupted_at = 0.0
        self._has_quit = False  # from the debugger, which should not open again
        self._closed = threading.Event()
        self._watchdog = threading.Thread(target=self._watch, name="watchdog", daemon=True)

    def __enter__(self) -> Self:
        if self._thread is threading.main_thread():
            # A regex keeps the GIL from every other thread, but does run signal handlers.
            signal.signal(signal.SIGVTALRM, _on_signal)
            signal.setitimer(signal.ITIMER_VIRTUAL, _LATE, _LATE)
        self._beat()
        self._watchdog.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._watchdog.join()
        self._timer.cancel()
        if self._thread is threading.main_thread():
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def clock(self) -> float:
        return self._awake + min(time.monotonic() - self._beat_at, _LATE)

    def blocked_within(self, seconds: float) -> bool:
        now = time.monotonic()
        return now - self._beat_at > _LONG or now - self._blocked_at < seconds

    async def call(self, function: Callable[[], Any], *, patient: bool = False) -> Any:
        """Call `function`, and await what it returns if need be. Raises `Overdue`.

        A `patient` call may await for as long as it likes, though not block.
        """
        while time.monotonic() - self._beat_at > _LATE:  # commits and signals come first
            await asyncio.sleep(0.001)
        if self._has_quit and self.is_stoppable:
            raise asyncio.CancelledError
        task = asyncio.current_task(self._loop)
        assert task
        if _inside.get() is None:  # a hook under `self.fetch` goes on its caller's time
            self._held.pop(task, None)
        token = _inside.set(self)
        try:
            try:
                self._caller = task
                result = function()
            finally:
                self._caller = None
            if result is not None and inspect.isawaitable(result):
                result = await (result if patient else self._by_deadline(result))
            if self._interrupted_at and self._held.get(task, 0) > self._timeout:
                raise _Interrupt  # a bare `except` swallowed it
        except BaseException as error:
            if (translated := self._translate(error, task)) is error:
                raise
            raise translated from None
        finally:
            _inside.reset(token)
        return result

    def _translate(self, error: BaseException, task: asyncio.Task[Any]) -> BaseException:
        if isinstance(error, KeyboardInterrupt) or type(error).__name__ == "BdbQuit":
            self._has_quit = True
            self._stop.ask()
            return asyncio.CancelledError()
        if isinstance(error, _Interrupt):
            if self.is_stoppable and self._stop.is_overdue:
                return asyncio.CancelledError()
            return self._overdue().with_traceback(error.__traceback__)
        is_ours = isinstance(error, asyncio.CancelledError) and task.cancelling()
        return error if is_ours or isinstance(error, GeneratorExit) else ordinary(error)

    def _overdue(self) -> Overdue:
        return Overdue(f"ran past task_timeout ({self._timeout:g} s)")

    async def _by_deadline(self, awaitable: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(None) as deadline:
                self._waiting[deadline] = self.clock() + self._timeout
                return await awaitable
        except TimeoutError:
            if deadline.expired():
                raise self._overdue() from None
            raise
        finally:
            self._waiting.pop(deadline, None)

    def _beat(self) -> None:
        self._awake = self.clock()
        now = time.monotonic()
        if now - self._beat_at > _LONG:
            self._blocked_at = now
        self._beat_at = now
        while self._waiting and self._waiting[oldest := next(iter(self._waiting))] < self._awake:
            del self._waiting[oldest]
            oldest.reschedule(0)
        self._timer = self._loop.call_later(_TICK, self._beat)

    def _holder(self) -> asyncio.Task[Any] | None:
        return self._caller or asyncio.current_task(self._loop)

    def _watch(self) -> None:
        began = then = time.monotonic()
        cpu_then = time.process_time()
        idle = 0.0
        while not self._closed.wait(_TICK):
            now = time.monotonic()
            cpu = time.process_time()
            if (holder := self._holder()) and not self._is_in_debugger():
                spent = min(now - then, _LONG)  # more, and the whole process was suspended
                self._held[holder] = self._held.get(holder, 0) + spent
                # A busy machine also leaves us idle, but it delays the watchdog too.
                if cpu - cpu_then < spent / 8 and spent < 2 * _TICK and self._is_in_spider():
                    idle += spent
                if self._is_due(holder):
                    self._interrupt()
            if self._advises and idle > max(_NOTICEABLE, (now - began) / 2):
                self._advises = False
                log.warning(_SLOW)
            then = now
            cpu_then = cpu

    def _is_in_debugger(self) -> bool:
        if "bdb" not in sys.modules:
            return False
        return any(_module(frame) == "bdb" for frame in stack_of(self._thread.ident or 0))

    def _is_in_spider(self) -> bool:
        """Whether the thread is in the user's code, or in a library that this has called."""
        for frame in stack_of(self._thread.ident or 0):
            if _module(frame).startswith("crawler."):
                return False
            if not frame.f_code.co_filename.startswith(LIBRARIES):
                return True
        return False

    def _is_due(self, holder: asyncio.Task[Any]) -> bool:
        is_over = self._held.get(holder, 0) > self._timeout
        is_over = is_over or (self.is_stoppable and self._stop.is_overdue)
        return is_over and time.monotonic() - self._interrupted_at > _UNWINDING

    def _interrupt(self) -> None:
        assert self._thread.ident
        if self._thread is threading.main_thread():
            signal.pthread_kill(self._thread.ident, signal.SIGVTALRM)  # which also ends a sleep
        elif self._caller:
            self._interrupted_at = time.monotonic()
            raise_in(self._thread.ident, _Interrupt)

    def _answer_signal(self, frame: FrameType) -> None:
        if time.monotonic() - self._beat_at > _LATE:
            time.sleep(0.002)  # lets the watchdog and the heartbeat run
        if (holder := self._holder()) and self._is_due(holder) and not _is_in_engine(frame):
            self._interrupted_at = time.monotonic()
            raise _Interrupt


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def _is_in_engine(innermost: FrameType) -> bool:
    """Whether the nearest code that is no helper keeps state which an interrupt would tear."""
    for frame in frames_from(innermost):
        module = _module(frame)
        if module.startswith(_ENGINE) or module == __name__:
            return module != __name__ or frame is innermost
        if not module.startswith("crawler.") and not frame.f_code.co_filename.startswith(LIBRARIES):
            break
    return False


def _on_signal(_: int, frame: FrameType | None) -> None:
    if frame and (thread := _inside.get()):
        thread._answer_signal(frame)


def outside_loop(function: Callable[..., T], *arguments: Any) -> T:
    """Call plain code with the event loop hidden, so that it may run one of its own.

    The only public way is another thread, where the spider's connections would not work.
    tests/libraries/test_private_names.py checks what we expect of these private names.
    """
    loop = asyncio.get_running_loop()
    task = asyncio.current_task(loop)
    assert task
    asyncio._leave_task(loop, task)
    asyncio._set_running_loop(None)
    try:
        return function(*arguments)
    finally:
        asyncio._set_running_loop(loop)
        asyncio._enter_task(loop, task)


@contextlib.contextmanager
def stopping_on_error(what: str, kind: type[CrawlerError] = UsageError) -> Iterator[None]:
    """For hooks whose failure belongs to no page, and so ends the run."""
    try:
        yield
    except CrawlerError:
        raise
    except Exception as error:
        if isinstance(error, Overdue):
            raise kind(f"{what} {error}") from None
        raise kind(f"{what} failed:\n{explain(error)[1]}") from None
