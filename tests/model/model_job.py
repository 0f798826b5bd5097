"""The model of a job: each command gives the next `Job`, and changes none.

A *visit* is one look at the live site: the first crawl or a refresh, with the retries, resumes
and reparses that follow it. A page's *good answer* is the one in the last accepted run.
"""

from itertools import pairwise
from typing import NamedTuple

from model_result import Result, content
from model_walk import Undecided, Walk, file_of, held_in, valued
from random_shop import HANG_UP
from shop_spider import Code, callback_of, is_absurd


class Options(NamedTuple):
    key: str | None
    unlinked: str
    max_drop: float | None
    max_stale: float


class Run(NamedTuple):
    number: int
    state: str
    rows: list


class Pass(NamedTuple):
    """One reading of every listing. A visit that leaves one pending is continued by the next."""

    number: int = 0
    began: int = 0  # in this visit
    items: int = 0  # that readers had then
    is_over: bool = True


class Past(NamedTuple):
    """All that the accepted runs leave behind."""

    good: dict = {}
    rows: list = []
    visit: int = 0
    latest_pass: Pass = Pass()
    gave: dict = {}  # what each page's callback last gave, if it has ever answered
    linked: frozenset = frozenset()  # when they last answered, and not only redirected to
    first_failed: dict = {}  # a visit
    first_missing: dict = {}  # the reply in which an accepted run first had 404 or 410
    missing_since: dict = {}  # a pass, for each page that is kept though nothing leads to it
    unexplained: frozenset = frozenset()  # those of them that no failure or setting keeps


class Job(NamedTuple):
    options: Options
    code: Code
    past: Past = Past()
    runs: tuple = ()
    result: Result | None = None  # of the latest run
    visit: int = 1
    fetched: dict = {}  # in this visit
    done: dict = {}  # the answers of finished tasks, which outlast a run that is discarded
    files: dict = {}  # in the folder, each with its checksum
    branching: frozenset = frozenset()
    is_hidden: bool = False  # the latest run
    # A command that was stopped may have finished these or not.
    unsure_pages: frozenset = frozenset()
    unsure_tasks: frozenset = frozenset()

    @property
    def state(self):
        return self.runs[-1].state if self.runs else None

    @property
    def readable(self):
        """The runs that readers can get. Only an unfinished first crawl is ever `running` here."""
        return [run for run in self.runs if run.state != "held"]

    @property
    def has_responses(self):
        is_stored = any(one.reply != HANG_UP for one in self.fetched.values())
        return is_stored or any(answer.body for answer in self.past.good.values())

    @property
    def current_pass(self):
        past = self.past
        if past.latest_pass.is_over and self.visit != past.visit:
            return Pass(past.latest_pass.number + 1, self.visit, len(past.rows))
        return past.latest_pass

    @property
    def exit_code(self):
        rows = self.runs[-1].rows
        if self.state == "held":
            return 4
        if rows and sum(row.stale for row in rows) / len(rows) > self.options.max_stale:
            return 5
        walk = self.result.walk
        is_served = any(one.reply.status == 200 for one in walk.fetched.values())
        if not (rows or is_served):
            return 5
        return 3 if walk.failed else 0

    def is_blank(self, path, final, items, meta):
        """Whether its items have lost their key, or have lost a value and need no page."""
        past = self.past
        had = past.gave.get(path, frozenset()) | past.gave.get(final, frozenset())
        if not (items and "items" in had):
            return False
        if "keys" in had - held_in(self.options.key, items):
            return True
        shared = self._shared_by(callback_of(path))
        values = [(name, item[name]) for item in items for name in valued(item)]
        if any(value not in meta.values() and shared.get(name) != value for name, value in values):
            return False
        addresses = {path, final, past.good[path].moved_to if path in past.good else None}
        answers = [past.good[one] for one in addresses & past.good.keys()]
        before = [item for one in answers if not one.by_errback for item in one.items]
        filled = {name for item in before for name in valued(item)}
        present = {name for item in items for name in item if item[name] is not None}
        return bool(filled - present if values else filled)

    def _shared_by(self, callback):
        """The values that all of its accepted items have, if there are several."""
        answers = {path: one for path, one in self.past.good.items() if not one.by_errback}
        found = [(path, item) for path, one in answers.items() for item in one.items]
        found += [(row.page, row.item) for row in self.past.rows if row.missing_since]
        items = [item for path, item in found if callback_of(path) == callback]
        if len(items) < 2:
            return {}
        is_shared = lambda name: all(item.get(name) == items[0][name] for item in items)
        return {name: value for name, value in items[0].items() if is_shared(name)}

    def stop_first_crawl(self, site, settled):
        return self._run(Walk(self, site, settled), is_hidden=False, ends=False)

    def resume(self, site):
        if self.state in (None, "running"):
            return self._run(Walk(self, site), is_hidden=False)
        before = self.result.walk
        if not (waiting := before.pending | (before.failed - self.fetched.keys())):
            return self
        is_hidden = (
            self.state == "held"
            or self.visit > 1
            or bool(waiting & self.past.good.keys())
            or any(row.stale for row in self.past.rows)
        )
        return self._run(Walk(self, site), is_hidden, replayed=self.result.replayed)

    def refresh(self, site):
        job = self._as_read()
        if job.state == "accepted":
            job = job._forget_gone()
        job = job._replace(visit=job.visit + 1, fetched={}, unsure_pages=frozenset())
        return job._run(Walk(job, site), is_hidden=True, amends=False)

    def reparse(self):
        job = self._as_read()
        return job._run(Walk(job, {}, settled=()), is_hidden=True, replays=True)

    def retry(self):
        failed = self.result.walk.failed
        return self._replace(fetched=_without(self.fetched, failed))

    def forsake(self, unfinished):
        """This job, once some of the refresh that would have given `unfinished` was done."""
        if unfinished.branching != self.branching:
            raise Undecided("whether a callback had yielded requests before it was stopped")
        started = _started_tasks(unfinished.result.walk)
        return self._as_read()._replace(unsure_tasks=self.unsure_tasks | started)

    def accept(self):
        result = self.result
        walk = result.walk
        past = Past(
            good=result.good,
            rows=result.rows,
            visit=self.visit,
            latest_pass=result.latest_pass,
            gave=self._gave(),
            linked=self.past.linked - self._answered().keys() | walk.linked,
            first_failed=dict.fromkeys(walk.failed | walk.handled, self.visit)
            | self.past.first_failed,
            first_missing=walk.missing | self.past.first_missing,
            missing_since=result.missing_since,
            unexplained=result.unexplained,
        )
        # A task's result that no accepted run has is not worth keeping.
        lost = {path for path, answer in self.done.items() if result.good.get(path) != answer}
        return self._replace(
            past=past,
            runs=(*self.runs[:-1], self.runs[-1]._replace(state="accepted")),
            fetched=_without(self.fetched, lost),
            done=_without(self.done, lost),
            files=self.files | _files(result.rows),
        )

    def prune(self, keep):
        """The run that readers get always stays. While a later one is held, all else waits."""
        oldest = min(run.number for run in [self.runs[-keep:][0], *self.readable[-1:]])
        job = self._replace(runs=tuple(run for run in self.runs if run.number >= oldest))
        if job.state != "accepted":
            return job
        described = _files(row for run in job.runs for row in run.rows)
        gone = {file_of(path) for path in job.past.gave} - described.keys()
        return job._replace(files=_without(job.files, gone))._forget_gone(files=True)

    def _as_read(self):
        """What readers have had of a first crawl counts as a run, however far it got."""
        return self.accept() if self.state == "running" else self

    def _answered(self):
        return {path: one for path, one in self.result.walk.today.items() if not one.by_errback}

    def _gave(self):
        good = self.result.good
        gave = {
            path: held if path in good else frozenset() for path, held in self.past.gave.items()
        }
        answers = self._answered() | self.result.replayed
        for path, answer in answers.items():
            gave[path] = held_in(self.options.key, answers.get(answer.moved_to, answer).items)
        return gave

    def _forget_gone(self, *, files=False):
        """A page that is gone is remembered for as long as the history has one of its items."""
        past = self.past
        present = self.result.walk.reached | past.good.keys()
        remembered = set(present)
        for run, following in pairwise(self.readable):
            left = {content(row.item) for row in following.rows}
            remembered |= {row.page for row in run.rows if content(row.item) not in left}
        known = past.gave.keys() | past.first_failed.keys()
        forgotten = {
            path for path in known - remembered if files or callback_of(path) != "download"
        }
        past = past._replace(
            gave=_without(past.gave, forgotten),
            first_failed=_without(past.first_failed, forgotten),
            first_missing=_without(past.first_missing, forgotten),
        )
        return self._replace(
            past=past, fetched=_without(self.fetched, self.fetched.keys() - present)
        )

    def _run(self, walk, is_hidden, *, amends=True, ends=True, replays=False, replayed=None):
        is_amended = amends and self.state in ("held", "running")
        earlier = self.runs[:-1] if is_amended else self.runs
        number = self.runs[-1].number + (not is_amended) if self.runs else 1
        result = Result(self, walk, number, replays=replays, replayed=replayed or {})
        is_held = is_absurd(row.item for row in result.rows) or (is_hidden and result.has_dropped())
        started = _started_tasks(walk)
        finished = {path: walk.today[path] for path in started & walk.today.keys()}
        job = self._replace(
            runs=(*earlier, Run(number, "held" if ends and is_held else "running", result.rows)),
            result=result,
            fetched=walk.fetched,
            done=_without(self.done, started) | finished,
            files=self.files if is_hidden else self.files | _files(result.rows),
            branching=self.branching | walk.branching,
            is_hidden=is_hidden,
            unsure_tasks=self.unsure_tasks - started,
        )
        return job.accept() if ends and not is_held else job


def _started_tasks(walk):
    return {path for path in walk.reached - walk.spared_tasks if callback_of(path) == "label"}


def _files(rows):
    return {row.item["path"]: row.item["sha256"] for row in rows if "path" in row.item}


def _without(mapping, keys):
    return {key: value for key, value in mapping.items() if key not in keys}
