"""`crawl all`: several jobs at once, each in a process of its own."""

import signal
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from crawler.cli import confirming, display, logs
from crawler.cli.board import Board
from crawler.cli.invocation import Invocation
from crawler.cli.member import Drawn, Ended, Loaded, Member, Witness
from crawler.cli.wording import spelled, to_run
from crawler.errors import UsageError
from crawler.launch.catalog import Entry, jobs_in, jobs_under
from crawler.launch.children import Child, Stream, wait
from crawler.process.limits import allow_open_files
from crawler.process.signals import FINISHING, LAST_RESORT
from crawler.records.finding import FINE, GRAVEST_FIRST, needs_user
from crawler.records.summary import Summary
from crawler.spider import loader
from crawler.text.printing import printable
from crawler.text.units import count, duration

_FILES_PER_JOB = 8  # that the parent keeps open
_TICK = 0.25
_RESULTS = {2: "refused", 1: "could not go on"}  # of a job that an error ended


@dataclass
class _Job:
    target: str
    entry: Entry | None = None
    child: Child | None = None
    progress: str = "starting"
    is_loaded: bool = False
    death: str | None = None  # how its process died
    summary: Summary | None = None
    code: int | None = None  # None until it has ended in good order

    @property
    def is_cut_short(self) -> bool:
        return self.code not in GRAVEST_FIRST

    @property
    def rank(self) -> int:
        return GRAVEST_FIRST.index(1 if self.is_cut_short else self.code)

    @property
    def has_trouble(self) -> bool:
        return bool(self.code != 0 or (self.summary and needs_user(self.summary.findings)))

    @property
    def result(self) -> str:
        if not self.child:
            return "not started"
        if self.death or self.is_cut_short:
            return "crashed" if self.death else "interrupted"
        if not self.summary or self.code != self.summary.exit_code:
            return _RESULTS.get(self.code or 0, "stopped")
        if self.summary.verdict != FINE:
            return self.summary.verdict
        return "already finished" if self.summary.already_finished else "finished"


def run_all(
    invocation: Invocation, targets: Sequence[str], parallel: int, run_words: list[str]
) -> int:
    """`run_words` are the options, as they would be given to one job."""
    jobs = [_Job(target) for target in dict.fromkeys(targets)]
    jobs = jobs or [_Job(entry.name, entry) for entry in jobs_under(loader.FOLDER)]
    if not jobs:
        raise UsageError("there are no jobs under ./spiders/; try `crawl new NAME URL`")
    if len(jobs) > 1:
        invocation.delivery().check_apart()
    if invocation.fresh and confirming.is_at_terminal():
        confirming.confirm_erasing(_names(jobs), invocation.db)
    allow_open_files(_FILES_PER_JOB * parallel)
    return _Pool(invocation, jobs, parallel, run_words).run()


def _names(jobs: list[_Job]) -> list[str]:
    paths = [Path(job.target) for job in jobs if loader.is_path(job.target)]
    in_files = [entry.name for entry in jobs_in(paths) if not entry.error]
    return [job.target for job in jobs if not loader.is_path(job.target)] + in_files


class _Pool:
    def __init__(
        self, invocation: Invocation, jobs: list[_Job], parallel: int, run_words: list[str]
    ) -> None:
        self._invocation = invocation
        self._jobs = jobs
        self._parallel = parallel
        self._run_words = run_words
        self._board = Board(as_json=invocation.log_format == "json")
        self._waiting = jobs[::-1]
        self._running = list[_Job]()
        self._signals: list[int] = []
        self._started = time.monotonic()
        self._stop_by = float("inf")

    def run(self) -> int:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, _: self._signals.append(number))
        while self._running or (self._waiting and not self._signals):
            if self._signals:
                self._stop()
            elif self._waiting and len(self._running) < self._parallel:
                self._start(self._waiting.pop())
                continue
            wait([job.child for job in self._running if job.child], _TICK)
            for job in [*self._running]:
                self._tend(job)
            ended = len(self._jobs) - len(self._waiting) - len(self._running)
            headline = f"{ended:,} of {count(len(self._jobs), 'job')} ended"
            self._board.draw(headline, {job.target: job.progress for job in self._running})
        self._close()
        if self._signals:
            return 128 + self._signals[0]
        return GRAVEST_FIRST[min(job.rank for job in self._jobs)]

    def _start(self, job: _Job) -> None:
        words = [*to_run(job.target), *self._run_words]
        invocation = replace(self._invocation, command="run", target=job.target, words=words)
        member = Member(invocation, job.entry, is_live=self._board.is_live)
        if job.death:
            member = Witness(invocation, job.entry, job.death, job.is_loaded)
        job.child = Child(member.serve, captures=True)
        self._running.append(job)

    def _stop(self) -> None:
        """As for one job: the first signal asks, and a second ends it, which loses nothing."""
        is_first = self._stop_by == float("inf")
        if is_first:
            self._stop_by = time.monotonic() + LAST_RESORT
            self._say("warning", FINISHING)
        for job in self._running:
            assert job.child
            if len(self._signals) > 1 or (time.monotonic() > self._stop_by and not job.summary):
                job.child.signal(signal.SIGKILL)
            elif is_first:
                job.child.signal(self._signals[0])

    def _tend(self, job: _Job) -> None:
        assert job.child
        for stream, content in job.child.read():
            if stream is Stream.STDOUT:
                self._board.give(content)
            elif stream is Stream.STDERR:
                self._board.say(content.decode(errors="replace"), job.target)
            elif isinstance(content, Loaded):
                job.is_loaded = True
            elif isinstance(content, Drawn):
                job.progress = content.text
            elif isinstance(content, Ended):
                job.code = content.code
            else:
                job.summary = content
                job.progress = "finishing"
        if job.child.code is None:
            return
        self._running.remove(job)
        if job.code is None and not (self._signals or job.death):
            job.death = job.child.death
            self._start(job)

    def _say(self, level: str, text: str, **facts: object) -> None:
        as_json = self._invocation.log_format == "json"
        self._board.say(logs.as_json(level, printable(text), facts) if as_json else printable(text))

    def _close(self) -> None:
        sys.stdout.flush()
        jobs = sorted(self._jobs, key=lambda job: job.rank)
        results = {job.target: job.result for job in jobs}
        head = ("job", "result", "items", "new", "changed", "gone", "failed", "time")
        rows = [head, *((job.target, results[job.target], *_counts(job.summary)) for job in jobs)]
        took = duration(time.monotonic() - self._started)
        troubled = sum(job.has_trouble for job in jobs)
        if self._signals:
            ending = [f"Interrupted after {took}.", *self._next_steps()]
        else:
            trouble = f"{troubled:,} with trouble" if troubled else "none with trouble"
            ending = [f"{count(len(jobs), 'job')} in {took}, {trouble}."]
        self._say("info", "\n".join([*display.table(rows, indent=""), *ending]), results=results)

    def _next_steps(self) -> list[str]:
        """They name the jobs, since `--refresh` or `--fresh` would begin the others again."""
        begun = [job.target for job in self._jobs if job.child and job.is_cut_short]
        rest = [job.target for job in self._jobs if not job.child]
        if not self._invocation.fresh:
            begun = begun + rest
            rest = []
        given = self._run_words
        steps = [
            ("To resume:", begun, [word for word in given if word != "--fresh"]),
            ("To start the rest:", rest, given),
        ]
        parallel = ["--parallel", str(self._parallel)]
        return [
            f"{purpose} {spelled(['all', *names, *parallel, *words])}"
            for purpose, names, words in steps
            if names
        ]


def _counts(summary: Summary | None) -> Sequence[Any]:
    if not summary:
        return [""] * 6
    changes = summary.new, summary.changed, summary.gone
    shown = ("" if number is None or summary.already_finished else number for number in changes)
    return summary.items, *shown, summary.failed, duration(summary.seconds)
