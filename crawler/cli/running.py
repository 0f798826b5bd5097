"""`crawl run` and `crawl reparse`: one job, from its file to its outputs."""

import contextlib
import ctypes
import gc
import sys
from argparse import Namespace
from typing import Any

from crawler import export as exports
from crawler import notify
from crawler.cli import delivery, display, logs
from crawler.cli.progress import Draw, Progress
from crawler.cli.wording import Commands
from crawler.errors import Halted
from crawler.launch.launcher import WATCH_COMMAND, Launch
from crawler.launch.planning import Options, make_plan
from crawler.process.signals import StopSignal
from crawler.records.summary import Summary
from crawler.spider import loader
from crawler.spider.jobs import Job, name_of
from crawler.worker.plan import Plan


class Run:
    """It has the terminal to itself. One among several overrides how it is stopped and shown."""

    stop: StopSignal | None = None
    draw: Draw | None = None

    def __init__(self, options: Namespace) -> None:
        self.options = options

    def load(self) -> type[Job]:
        return loader.load(self.options.target)

    def on_crawled(self, summary: Summary) -> None:
        """Only the outputs remain to be written."""

    def conclude(self, lines: list[str], summary: Summary, *, has_notes: bool) -> None:
        logs.conclude(lines, summary, self.options.log_format)

    def on_refusal(self, cls: type[Job] | None, error: Exception) -> None:
        """The job could not begin. `cls` is None if it could not be loaded."""
        options = self.options
        name = options.job or (name_of(cls) if cls else options.target)
        notify.after_refusal(name, cls, dict(options.settings), Commands(options), error)

    def main(self) -> int:
        options, cls = self.options, None
        logs.configure(options.job or options.target, options.log_level, options.log_format)
        _tune_interpreter()
        try:
            with self._guarding_stdout():
                cls = self.load()
                plan = self.plan(cls)
        except Exception as error:
            self.on_refusal(cls, error)
            raise
        try:
            return self._crawl(plan).exit_code
        except Exception as error:
            if not isinstance(error, BrokenPipeError):  # `| head`
                notify.after_command(plan, Commands(options), error)
            raise

    def plan(self, cls: type[Job]) -> Plan:
        options = self.options
        asked: Any = {k: v for k, v in vars(options).items() if k in Options.__annotations__}
        asked |= {"args": dict(options.args), "settings": dict(options.settings)}
        asked["reparse"] = options.command == "reparse"
        return make_plan(cls, asked)

    def _guarding_stdout(self) -> contextlib.AbstractContextManager[object]:
        """A spider's prints must not get into the results."""
        is_taken = exports.STDOUT in self.options.output
        return contextlib.redirect_stdout(sys.stderr if is_taken else sys.stdout)

    def _crawl(self, plan: Plan) -> Summary:
        options = self.options
        logs.configure(plan.name, options.log_level, options.log_format)
        delivery.check(options, plan.name, exports.View())
        as_json, port = options.log_format == "json", getattr(options, "metrics_port", None)
        progress = Progress(plan.name, plan.settings, as_json, port, self.draw)
        with self._guarding_stdout(), progress:
            try:
                summary = Launch(plan, progress.update, WATCH_COMMAND, self.stop).run()
            except Halted as error:
                error.add_note(f"What was stored is safe. To resume: {Commands(options).resume}")
                raise
        self.on_crawled(summary)
        self._finish(plan, summary, progress)
        return summary

    def _finish(self, plan: Plan, summary: Summary, progress: Progress) -> None:
        options, notes, error = self.options, list[str](), None
        with plan.store(patient=not summary.signal) as store:
            if (job := store.find()) is None:
                return
            lines = display.summary(
                summary,
                store.status(),
                display.blank_fields(store.blank_fields()),
                Commands(options, job),
                edited=job.code != plan.code,
            )
            if summary.held or summary.too_stale:
                from crawler.repair import firsts, suggest

                lines += display.selectors(firsts(suggest(store)))
            try:
                if options.output and summary.held:
                    lines.insert(1, "Wrote nothing, since the run is held.")
                else:
                    written, notes, error = delivery.deliver(store, options, exports.View())
                    lines[1:1] = written + notes
            except BrokenPipeError:  # its reader has had enough
                store.end_command()
                raise
            finally:
                self.conclude(lines, summary, has_notes=bool(notes))
            if not summary.signal:
                store.end_command()
            if error:
                raise error
            if not summary.signal:  # else the user is waiting, and the next command notifies
                notify.after_command(plan, Commands(options, job))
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
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        mallopt(trim_threshold, 16 * 2**20)
        mallopt(mmap_threshold, 2**20)
