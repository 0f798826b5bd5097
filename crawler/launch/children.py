"""A forked process whose output and messages come to its parent, and which dies with it.

The parent must have no thread and no connection open. The child ends by `SystemExit`, through its
parent's frames, so that a spider's files are flushed and its `atexit` hooks run. So no `with` or
`finally` may surround a fork.
"""

import contextlib
import fcntl
import os
import pickle
import selectors
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from typing import Any, NoReturn

from crawler.errors import Halted

Send = Callable[[Any], None]

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_CHUNK = 2**20  # no pipe holds more, so one read empties it

_parents_ends: set[int] = set()  # of every child's pipes; a sibling must not keep them open


class Stream(Enum):
    STDOUT = auto()
    STDERR = auto()
    MESSAGES = auto()


class Child:
    """Runs `main`, which may send picklable messages, and returns the exit code."""

    def __init__(self, main: Callable[[Send], int]) -> None:
        self.code: int | None = None  # once it has ended; negative for a signal
        sys.stdout.flush()
        sys.stderr.flush()
        # Until the child has dropped its parent's handlers, a signal would run them.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        try:
            pipes = {stream: os.pipe() for stream in Stream}
            lifeline, self._lifeline = os.pipe()
            self._pid = os.fork()
        except OSError as error:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            raise Halted(f"cannot start a process: {error.strerror}") from None
        self.ends = {ours: stream for stream, (ours, _) in pipes.items()}
        theirs = {stream: end for stream, (_, end) in pipes.items()}
        _parents_ends.update([*self.ends, self._lifeline])
        if not self._pid:
            _die_with_parent(lifeline)
            for number in _SIGNALS:
                signal.signal(number, signal.SIG_DFL)
            _serve(main, theirs, mask)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for end in (lifeline, *theirs.values()):
            os.close(end)
        for end in self.ends:
            os.set_blocking(end, False)
        self._partial = dict.fromkeys(Stream, b"")

    def signal(self, number: int) -> None:
        if self.code is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, number)

    def read(self) -> list[tuple[Stream, Any]]:
        """The whole lines and the messages that have come. It sets `code` with the last of them."""
        pid, status = os.waitpid(self._pid, os.WNOHANG)
        # Its pipes need not close when it ends, since a process that it started may have them.
        found = [(self.ends[end], one) for end in [*self.ends] for one in self._read(end, pid > 0)]
        if pid:
            self.code = os.waitstatus_to_exitcode(status)
            for end in (*self.ends, self._lifeline):
                _parents_ends.discard(end)
                os.close(end)
        return found

    def _read(self, end: int, is_last: bool) -> Iterator[Any]:
        stream, data = self.ends[end], b""
        with contextlib.suppress(BlockingIOError):
            data = os.read(end, _CHUNK)
        *lines, self._partial[stream] = (self._partial[stream] + data).split(b"\n")
        if stream is Stream.MESSAGES:
            yield from (pickle.loads(bytes.fromhex(line.decode())) for line in lines)
        else:
            yield from lines
            if is_last and self._partial[stream]:
                yield self._partial[stream]

    @property
    def death(self) -> str:
        code = self.code or 0
        return f"exit code {code}" if code >= 0 else signal.strsignal(-code) or f"signal {-code}"


def wait(children: Iterable[Child], seconds: float) -> None:
    """Until one of them has something to read, or has ended."""
    with selectors.DefaultSelector() as selector:
        for end in (end for child in children for end in child.ends):
            selector.register(end, selectors.EVENT_READ)
        selector.select(seconds)


def _die_with_parent(lifeline: int) -> None:
    """The kernel sends SIGIO when the parent's end closes. A thread would make forking unsafe."""
    if sys.platform != "linux":  # where SIGIO kills by itself, even in the middle of C code
        signal.signal(signal.SIGIO, lambda *_: os._exit(1))
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    while _parents_ends:  # only now, so that a parent that has died already is noticed too
        os.close(_parents_ends.pop())


def _serve(main: Callable[[Send], int], ends: dict[Stream, int], mask: Iterable[int]) -> NoReturn:
    standard = os.open(os.devnull, os.O_RDONLY), ends[Stream.STDOUT], ends[Stream.STDERR]
    for number, end in enumerate(standard):
        os.dup2(end, number)
        os.close(end)

    def send(message: Any) -> None:
        line = pickle.dumps(message).hex().encode() + b"\n"
        while line:
            line = line[os.write(ends[Stream.MESSAGES], line) :]

    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    raise SystemExit(main(send))
