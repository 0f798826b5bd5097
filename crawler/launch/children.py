"""A forked process whose messages come to its parent, and which dies with it.

The parent must have no connection open, and no thread that may hold a lock.
"""

import contextlib
import fcntl
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from multiprocessing import connection
from typing import Any, TextIO

from crawler.errors import Halted, UsageError

Send = Callable[[Any], None]

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_CHUNK = 2**20  # no pipe holds more, so one read empties it

_lifelines: set[int] = set()  # the parent's ends, which no other process may keep open


class Stream(Enum):
    STDOUT = auto()
    STDERR = auto()
    MESSAGES = auto()


def can_fork() -> bool:
    """A worker of a `multiprocessing.Pool` cannot."""
    return not multiprocessing.current_process().daemon


class Child:
    """Runs `main`, which may send picklable messages.

    What it prints comes to the parent in whole lines if that `captures` it.
    """

    def __init__(
        self, main: Callable[[Send], None], *, captures: bool = False, has_stdin: bool = False
    ) -> None:
        if not can_fork():
            raise UsageError(
                "a daemon process, such as a worker of a multiprocessing.Pool, "
                "cannot start processes: use workers=1"
            )
        self.code: int | None = None  # once it has ended; negative for a signal
        self._main = main
        self._outputs: dict[int, Stream] = {}
        self._partial = dict.fromkeys(Stream, b"")
        try:
            self._start([Stream.STDOUT, Stream.STDERR] if captures else [], has_stdin=has_stdin)
        except OSError as error:
            raise Halted(f"cannot start a process: {error.strerror}") from None

    def _start(self, streams: list[Stream], *, has_stdin: bool) -> None:
        context = multiprocessing.get_context("fork")
        self._messages, sender = context.Pipe(duplex=False)
        lifeline, self._lifeline = os.pipe()
        _lifelines.add(self._lifeline)
        outputs = [self._capture(stream) for stream in streams]
        stdin = sys.stdin if has_stdin else None
        self._process = context.Process(target=self._serve, args=(sender, lifeline, stdin, outputs))
        with _holding_signals(), _sparing_stdin():
            self._process.start()
        self.pid = self._process.pid or 0
        sender.close()
        for end in (lifeline, *outputs):
            os.close(end)

    def _capture(self, stream: Stream) -> int:
        """Returns the child's end."""
        ours, theirs = os.pipe()
        os.set_blocking(ours, False)
        self._outputs[ours] = stream
        return theirs

    def _serve(
        self,
        sender: "connection.Connection[Any, Any]",
        lifeline: int,
        stdin: TextIO | None,
        outputs: list[int],
    ) -> None:
        _die_with_parent(lifeline)
        sys.stdin = stdin or open(os.devnull)  # noqa: SIM115
        if not stdin:
            os.dup2(sys.stdin.fileno(), 0)
        for number, end in enumerate(outputs, 1):
            os.dup2(end, number)
            os.close(end)
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
        self._main(sender.send)

    def signal(self, number: int) -> None:
        if self._process.is_alive():
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def read(self) -> list[tuple[Stream, Any]]:
        """The whole lines and the messages that have come. It sets `code` with the last of them."""
        # Its pipes need not close when it ends, since a process that it started may have them.
        code = self._process.exitcode
        has_ended = code is not None
        found: list[tuple[Stream, Any]] = [(Stream.MESSAGES, one) for one in self._received()]
        for end, stream in self._outputs.items():
            found += [(stream, line) for line in self._lines(end, is_last=has_ended)]
        if has_ended:
            self.code = code
            self._messages.close()
            _lifelines.discard(self._lifeline)
            for end in (*self._outputs, self._lifeline):
                os.close(end)
        return found

    def _received(self) -> Iterator[Any]:
        with contextlib.suppress(EOFError, OSError):  # it has died, perhaps in mid-message
            while self._messages.poll():
                yield self._messages.recv()

    def _lines(self, end: int, *, is_last: bool) -> list[bytes]:
        stream = self._outputs[end]
        data = self._partial[stream]
        with contextlib.suppress(BlockingIOError):
            data += os.read(end, _CHUNK)
        *lines, self._partial[stream] = data.split(b"\n")
        return [*lines, self._partial[stream]] if is_last and self._partial[stream] else lines

    @property
    def ends(self) -> list[int]:
        """One of these is readable when there is something to `read`."""
        return [self._process.sentinel, self._messages.fileno(), *self._outputs]

    @property
    def death(self) -> str:
        code = self.code or 0
        return f"exit code {code}" if code >= 0 else signal.strsignal(-code) or f"signal {-code}"


def wait(children: Iterable[Child], seconds: float) -> None:
    """Until one of them has something to read, or has ended."""
    connection.wait([end for child in children for end in child.ends], seconds)


@contextlib.contextmanager
def _holding_signals() -> Iterator[None]:
    """Until the child has dropped its parent's handlers, a signal would run them."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextlib.contextmanager
def _sparing_stdin() -> Iterator[None]:
    """multiprocessing would close it in the child, whose `start()` may be reading it."""
    stdin = sys.stdin
    sys.stdin = None
    try:
        yield
    finally:
        sys.stdin = stdin


def _die_with_parent(lifeline: int) -> None:
    """The kernel sends SIGIO when the parent's end closes. A thread would make forking unsafe."""
    # On Linux it kills by itself, even in the middle of C code.
    signal.signal(signal.SIGIO, signal.SIG_DFL if sys.platform == "linux" else _leave)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    if connection.wait([lifeline], 0):  # the parent has died already
        _leave()


def _leave(*_: object) -> None:
    os._exit(1)


def _drop_lifelines() -> None:
    while _lifelines:
        os.close(_lifelines.pop())


os.register_at_fork(after_in_child=_drop_lifelines)
