"""The model of a job: each command gives the next `Job`, and changes none.

A *visit* is one pass over the live site: the first crawl or a refresh, with the retries, resumes
and reparses that follow it. A page's *good answer* is the one in the last accepted run.
"""

from typing import NamedTuple

from model_result import Result
from model_walk import Undecided, Walk
from shop_spider import Code, is_absurd


class Options(NamedTuple):
    key: str | None
    unlinked: str
    max_drop: float
    max_stale: float


class Run(NamedTuple):
    number: int
    state: str
    rows: list


class Past(NamedTuple):
    """All that the accepted runs leave behind."""

    good: dict = {}
    rows: list = []
    visits: frozenset = frozenset()
    answered: frozenset = frozenset()
    gave_items: frozenset = frozenset()
    linked: frozenset = frozenset()  # when they last answered, and not only redirected to
    first_failed: dict = {}  # these three give visits
    last_reached: dict = {}
    last_found: dict = {}


class Job(NamedTuple):
    options: Options
    code: Code
    past: Past = Past()
    runs: tuple = ()
    result: Result | None = None  # of the latest run
    visit: int = 1
    fetched: dict = {}  # in this visit
    branching: frozenset = frozenset()
    is_hidden: bool = False  # the latest run
    was_reparsed: bool = False
    # The rest only tells what the rules leave open.
    disturbed: frozenset = frozenset()  # fetched or run since their good answer
    tasks_run: frozenset = frozenset()
    unsure: frozenset = frozenset()
    pruned: frozenset = frozenset()

    @property
    def state(self):
        return self.runs[-1].state if self.runs else None

    @property
    def readable(self):
        """The runs that readers can get. Only an unfinished first crawl is ever `running` here."""
        return [run for run in self.runs if run.state != "held"]

    @property
    def exit_code(self):
        rows = self.runs[-1].rows
        if self.state == "held":
            return 4
        if rows and sum(row.stale for row in rows) / len(rows) > self.options.max_stale:
            return 5
        return 3 if self.result.walk.failed else 0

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
        return self._run(Walk(self, site), is_hidden)

    def refresh(self, site, *, was_reparsed=False):
        job = self.accept() if self.state == "running" else self
        job = job._replace(visit=job.visit + 1, fetched={}, unsure=frozenset())
        job = job._replace(was_reparsed=was_reparsed)
        return job._run(Walk(job, site), is_hidden=True, amends=False)

    def reparse(self):
        if not any(one.reply.body for one in self.fetched.values()):
            raise Undecided("whether a reparse with nothing to replay is refused")
        job = self.accept() if self.state == "running" else self
        return job._run(Walk(job, {}, settled=()), is_hidden=True, replays=True)

    def retry(self):
        walk = self.result.walk
        fetched = {path: one for path, one in self.fetched.items() if path not in walk.failed}
        return self._replace(fetched=fetched, unsure=self.unsure | (fetched.keys() - walk.reached))

    def forsake(self, unfinished):
        """This job, once some of the refresh that would have given `unfinished` was done."""
        if unfinished.branching != self.branching:
            raise Undecided("whether a callback has yielded requests by now")
        job = self.accept() if self.state == "running" else self
        disturbed = self.disturbed | _requested(unfinished.fetched)
        return job._replace(disturbed=disturbed, tasks_run=unfinished.tasks_run)

    def accept(self):
        past, result, walk, visit = self.past, self.result, self.result.walk, self.visit
        answered = {path for path, answer in walk.today.items() if not answer.errback}
        gave_items = past.gave_items | {path for path, one in walk.today.items() if one.items}
        remembered = walk.reached | result.good.keys() | gave_items  # the others leave no trace
        failed_before = {path: n for path, n in past.first_failed.items() if path in remembered}
        past = Past(
            good=result.good,
            rows=result.rows,
            visits=past.visits | {visit},
            answered=past.answered & remembered | answered,
            gave_items=gave_items,
            linked=past.linked - answered | walk.linked,
            first_failed=dict.fromkeys(walk.failed | walk.handled, visit) | failed_before,
            last_reached=past.last_reached | dict.fromkeys(walk.reached, visit),
            last_found=past.last_found | dict.fromkeys(result.found, visit),
        )
        dropped = {path for path, one in self.fetched.items() if one.payload} - walk.reached
        return self._replace(
            past=past,
            unsure=self.unsure | dropped,
            runs=(*self.runs[:-1], self.runs[-1]._replace(state="accepted")),
            disturbed=self.disturbed - answered,
            pruned=self.pruned - answered,
            was_reparsed=False,
        )

    def prune(self, keep):
        """The run that readers get always stays."""
        oldest = min(self.runs[-keep:][0].number, self.readable[-1].number)
        present = self.result.walk.reached | self.past.good.keys()
        return self._replace(
            runs=tuple(run for run in self.runs if run.number >= oldest),
            pruned=self.pruned | (self.past.last_reached.keys() - present),
            unsure=self.unsure | (self.fetched.keys() - self.result.walk.reached),
        )

    def _run(self, walk, is_hidden, *, amends=True, replays=False, ends=True):
        earlier, number = self.runs, self.runs[-1].number + 1 if self.runs else 1
        if amends and self.state in ("held", "running"):
            earlier, number = self.runs[:-1], number - 1
        result = Result(self, walk, number, replays)
        may_replay = self.was_reparsed and not replays
        if may_replay and Result(self, walk, number, replays=True).good != result.good:
            raise Undecided("which of the pages that are kept now were replayed then")
        if not is_hidden and is_absurd(row.item for row in result.rows):
            raise Undecided("whether check_run sees a run that is readable as it goes")
        is_held = is_hidden and result.is_held()
        new = {path: one for path, one in walk.fetched.items() if path not in self.fetched}
        tasks = {(path, one.payload["text"]) for path, one in new.items() if one.payload}
        job = self._replace(
            runs=(*earlier, Run(number, "held" if is_held else "running", result.rows)),
            result=result,
            fetched=walk.fetched,
            branching=self.branching | walk.branching,
            is_hidden=is_hidden,
            was_reparsed=self.was_reparsed or replays,
            disturbed=self.disturbed | _requested(new),
            tasks_run=self.tasks_run | tasks,
        )
        return job.accept() if ends and not is_held else job


def _requested(fetched):
    return {hop for one in fetched.values() for hop in one.hops}
