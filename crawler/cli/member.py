"""One job of `crawl all`, in its own process, and what it tells the parent."""

import contextlib
import ctypes
import signal
import sys
from typing import NamedTuple

from crawler.cli import logs
from crawler.cli.invocation import Invocation
from crawler.cli.running import Run
from crawler.cli.wording import Commands
from crawler.errors import CrawlerError, Halted, UsageError
from crawler.launch.catalog import Entry
from crawler.launch.children import Send
from crawler.process.signals import StopSignal
from crawler.records.finding import Gravity
from crawler.records.summary import Summary
from crawler.spider.jobs import Job
from crawler.worker.plan import Plan


class Loaded(NamedTuple):
    """The job's file can be imported."""


class Drawn(NamedTuple):
    text: str


class Ended(NamedTuple):
    """Without this, the process has crashed, whatever its exit code."""

    code: int


class Member(Run):
    """It sends a `Loaded`, a `Drawn` as it goes, a `Summary` of its crawl, and an `Ended`."""

    stop: StopSignal

    def __init__(self, invocation: Invocation, entry: Entry | None, *, is_live: bool) -> None:
        super().__init__(invocation)
        self._entry = entry
        self._is_live = is_live

    def serve(self, send: Send) -> None:
        self._send = send
        self.stop = StopSignal()  # here, since it counts this process's children
        if self._is_live:
            self.draw = lambda text, *_: send(Drawn(text))
        try:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, self._on_signal)
            code = self.main()
        except CrawlerError as error:
            code = logs.refuse(error)
        except KeyboardInterrupt:
            code = 128 + (self.stop.signal or signal.SIGINT)
        self.stop.signal = signal.SIGINT  # there is nothing left to interrupt
        with contextlib.suppress(ValueError):  # the spider closed it
            sys.stdout.flush()
        send(Ended(code))
        # As `crawl JOB` ends. A plain child would flush no open file, and run no `atexit` hook.
        ctypes.pythonapi.Py_Exit(code)

    def _on_signal(self, number: int, _: object) -> None:
        """Before and after the crawl. A signal may come twice: from a terminal, and the parent."""
        if not self.stop.is_interrupted:
            self.stop.signal = number
            raise KeyboardInterrupt

    def load(self) -> type[Job]:
        cls = self._entry.load() if self._entry else super().load()
        self._send(Loaded())
        return cls

    def on_refusal(self, cls: type[Job] | None, error: Exception) -> None:
        if not (self._is_live and isinstance(error, UsageError)):  # or its owner is watching
            super().on_refusal(cls, error)

    def on_crawled(self, summary: Summary) -> None:
        self._send(summary)

    def conclude(self, lines: list[str], summary: Summary, *, has_notes: bool) -> None:
        """For a job that went well, its row in the closing table says enough."""
        is_notable = any(finding.gravity >= Gravity.WARNING for finding in summary.findings)
        has_more = has_notes or summary.stopped is not None or self.invocation.log_format == "json"
        if (is_notable and not summary.signal) or has_more:
            super().conclude(lines, summary, has_notes=has_notes)


class Witness(Member):
    """Reports and notifies for a job whose process died. The job's class may say whom to tell."""

    def __init__(
        self, invocation: Invocation, entry: Entry | None, death: str, can_load: bool
    ) -> None:
        super().__init__(invocation, entry, is_live=False)
        self._can_load = can_load
        self._error = Halted(f"the job's process died ({death})")
        self._error.add_note(f"What was stored is safe. To resume: {Commands(invocation).repeat}")

    def load(self) -> type[Job]:
        if not self._can_load:
            raise self._error
        return super().load()

    def plan(self, cls: type[Job]) -> Plan:
        raise self._error
