"""`crawl run` and `crawl reparse`: one job, from its file to its outputs."""

import contextlib
import ctypes
import gc
import sys
from dataclasses import replace
from functools import partial

from crawler import exports, notify
from crawler.cli import confirming, display, logs
from crawler.cli.invocation import Invocation
from crawler.cli.progress import Draw, Progress
from crawler.cli.wording import Commands
from crawler.errors import Halted
from crawler.launch.launcher import WATCH_COMMAND, Launch
from crawler.launch.planning import make_plan
from crawler.process.signals import StopSignal
from crawler.records.summary import Summary
from crawler.spider import loader
from crawler.spider.jobs import Job, name_of
from crawler.worker.plan import Plan


class Run:
    """It has the terminal to itself. One among several overrides how it is stopped and shown."""

    stop: StopSignal | None = None
    draw: Draw | None = None

    def __init__(self, invocation: Invocation) -> None:
        self.invocation = invocation

    def load(self) -> type[Job]:
        return loader.load(self.invocation.target)

    def on_crawled(self, summary: Summary) -> None:
        """Only the outputs remain to be written."""

    def conclude(self, lines: list[str], summary: Summary, *, has_notes: bool) -> None:
        logs.conclude(lines, summary, self.invocation.log_format)

    def on_refusal(self, cls: type[Job] | None, error: Exception) -> None:
        """The job could not begin. `cls` is None if it could not be loaded."""
        invocation = self.invocation
        name = invocation.job or (name_of(cls) if cls else invocation.target)
        notify.after_refusal(name, cls, dict(invocation.settings), Commands(invocation), error)

    def main(self) -> int:
        invocation = self.invocation
        cls = None
        logs.configure(
            invocation.job or invocation.target, invocation.log_level, invocation.log_format
        )
        _tune_interpreter()
        try:
            with self._guarding_stdout():
                cls = self.load()
                plan = self.plan(cls)
        except Exception as error:
            self.on_refusal(cls, error)
            raise
        if plan.fresh and confirming.is_at_terminal():
            confirming.confirm_erasing([plan.name], plan.db)
        try:
            return self._crawl(plan).exit_code
        except Exception as error:
            if not isinstance(error, BrokenPipeError):  # `| head`
                notify.after_command(plan, Commands(invocation), error)
            raise

    def plan(self, cls: type[Job]) -> Plan:
        return make_plan(cls, self.invocation.run_options())

    def _guarding_stdout(self) -> contextlib.AbstractContextManager[object]:
        """A spider's prints must not get into the results."""
        is_taken = exports.STDOUT in self.invocation.output
        return contextlib.redirect_stdout(sys.stderr if is_taken else sys.stdout)

    def _crawl(self, plan: Plan) -> Summary:
        invocation = self.invocation
        logs.configure(plan.name, invocation.log_level, invocation.log_format)
        as_json = invocation.log_format == "json"
        progress = Progress(plan.name, plan.settings, as_json, invocation.metrics_port, self.draw)
        launch = Launch(
            plan, partial(Commands, invocation), progress.update, WATCH_COMMAND, self.stop
        )
        invocation.delivery().check(plan.name)
        notify.before_refresh(plan, Commands(invocation))
        with self._guarding_stdout(), progress:
            try:
                summary, state = launch.run()
            except Halted as error:
                error.add_note(f"What was stored is safe. To resume: {Commands(invocation).repeat}")
                raise
        self.on_crawled(summary)
        if state:
            self._finish(plan, summary, display.summary(summary, state), progress)
        return summary

    def _finish(self, plan: Plan, summary: Summary, lines: list[str], progress: Progress) -> None:
        invocation = self.invocation
        delivered = exports.Delivered([], [])
        with plan.store(patient=not summary.signal) as store:
            try:
                delivered = invocation.delivery().after_run(store, summary, Commands(invocation))
                lines[1:1] = delivered.lines()
            except BrokenPipeError:  # its reader has had enough
                store.end_command()
                raise
            finally:
                summary = replace(summary, written=delivered.written)
                self.conclude(lines, summary, has_notes=bool(delivered.written and delivered.notes))
            if not summary.signal:
                store.end_command()
            if delivered.error:
                raise delivered.error
            if not summary.signal:  # else the user is waiting, and the next command notifies
                notify.after_command(plan, Commands(invocation, store.job()))
                progress.end(store)


def _tune_interpreter() -> None:
    """Only the command does this. A program that calls `crawler.run` owns its interpreter."""
    gc.freeze()  # before the spider is loaded, or its open files would not be flushed at exit
    gc.set_threshold(50_000, 20, 20)
    _keep_freed_memory()
    sys.setswitchinterval(0.001)  # or a busy callback makes each database call wait 5 ms


def _keep_freed_memory() -> None:
    """glibc would give each page's tree back to the kernel, and fault it in again for the next."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        trim_threshold = -1  # these numbers are from malloc.h
        mmap_threshold = -3
        mallopt(trim_threshold, 16 * 2**20)
        mallopt(mmap_threshold, 2**20)
