"""One job in one database, as commands see it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self, TypeVar, TypeVarTuple

from crawler.errors import Halted, UsageError
from crawler.options.settings import Settings, default_db
from crawler.records.last_run import LastRun
from crawler.records.state import Drop, JobState, RunState
from crawler.records.totals import Totals
from crawler.records.work import State
from crawler.store import jobs
from crawler.store.db.database import Database
from crawler.store.db.rows import JobRow, RunRow, job_row
from crawler.store.db.transaction import Transaction
from crawler.store.frontier import counts, membership, retry, steering
from crawler.store.queries import layouts, lost, reports, state, waits
from crawler.store.queries.outputs import Outputs
from crawler.store.queries.overview import Overview, overview
from crawler.store.queries.reports import Record
from crawler.store.runs import files, forgetting, hold, lifecycle, notices, peak, phases
from crawler.store.runs.beginning import Definition
from crawler.store.runs.changes import Change
from crawler.store.runs.hold import Measure
from crawler.store.runs.notices import Mark
from crawler.store.runs.phases import Phase
from crawler.store.runs.result import Result
from crawler.text.printing import printable

Ts = TypeVarTuple("Ts")
T = TypeVar("T")

FOLDER = Path(".crawl")

_MAX_NAME = 100


def locate(name: str, db: str | Path | None) -> str:
    """The database of the job called `name`."""
    if not 0 < len(name) <= _MAX_NAME or "/" in name or printable(name).strip() != name:
        raise UsageError(f"{name!r} cannot name a job: use up to {_MAX_NAME} characters, and no /")
    return str(db or default_db() or FOLDER / f"{name}.db")


def stores_in(db: str) -> tuple[bool, list["Store"]]:
    """Whether the database has an old format, which this leaves alone, and its jobs."""
    with Database(db) as database:
        if not ((is_outdated := database.is_outdated()) or database.exists()):
            return False, []
        return is_outdated, [Store(database, name) for name in database.read(jobs.names)]


class Store:
    """Each operation is one transaction. With `patience`, it waits out an outage."""

    def __init__(self, db: str | Database, name: str, *, patience: float = 0) -> None:
        self.name = name
        self._db = Database(db, patience=patience) if isinstance(db, str) else db
        self._found: JobRow | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._db.close()

    def find(self) -> JobRow | None:
        if not self._found and self._db.exists():
            self._found = self._db.read(lambda tx: jobs.find(tx, self.name))
        return self._found

    def job(self) -> JobRow:
        if job := self.find():
            return job
        if not self._db.exists():
            where = self._db.name
            raise UsageError(f"the job '{self.name}' has not run yet: there is no crawl in {where}")
        others = ", ".join(self._db.read(jobs.names)[:20]) or "none"
        raise UsageError(f"no job '{self.name}' in {self._db.name}; its jobs are: {others}")

    def largest_value(self) -> int:
        return self._db.largest_value()

    def is_empty(self) -> bool:
        return self._read(jobs.is_empty)

    def totals(self) -> Totals:
        return self._read(counts.totals)

    def tallies(self, kind: str) -> dict[str, int]:
        return self._read(state.tally, kind)

    def paused_hosts(self) -> int:
        return self._read(reports.paused_hosts)

    def waits(self, settings: Settings, *, has_room: bool) -> set[str]:
        return self._read(waits.current, settings, has_room)

    def most_deaths(self) -> int:
        return self._read(membership.most_deaths) if self.find() else 0

    def state(self, *, brief: bool = False) -> JobState:
        self.job()
        return self._db.read(lambda tx: state.job_state(self._db, tx, self._now(tx), brief=brief))

    def status(self) -> tuple[JobState, Record]:
        def read(tx: Transaction) -> tuple[JobState, Record]:
            job = self._now(tx)
            found = state.job_state(self._db, tx, job, brief=False)
            return found, reports.status(self._db, tx, job, found)

        self.job()
        return self._db.read(read)

    def size(self) -> int:
        return self._db.read(lambda tx: reports.size_on_disk(self._db, tx))

    def runs(self) -> list[Record]:
        self.job()
        return self._db.read(lambda tx: reports.every_run(tx, self._now(tx)))

    def overview(self) -> Overview:
        self.job()
        return self._db.read(lambda tx: overview(self._db, tx, self._now(tx)))

    def losses(self) -> list[lost.Loss]:
        self.job()
        return self._db.read(lambda tx: lost.losses(tx, self._now(tx)))

    def latest_run(self) -> RunRow:
        return self._db.read(lambda tx: phases.latest(tx, self._now(tx)))

    def is_abandoned(self, resume_within: float) -> bool:
        self.job()
        return self._db.read(lambda tx: lifecycle.is_abandoned(tx, self._now(tx), resume_within))

    def story(self, key: str) -> Record:
        job = self.job()
        return self._db.read(lambda tx: reports.story(tx, job, key))

    def pending(self) -> list[Record]:
        return self._read(steering.pending)

    def skip(self, pattern: str) -> int:
        """Returns how many queued pages it matched."""

        def skip(tx: Transaction) -> int:
            job = job_row(tx, id_, lock=True)
            steering.set_skips(tx, job, [*steering.skips(job), pattern])
            return steering.skip_queued(tx, id_, [pattern])

        id_ = self.job().id
        return self._db.write(skip)

    def dead_letters(self, state: State) -> Iterator[Record]:
        job = self.job()
        with self._db.snapshot() as tx:
            yield from reports.dead_letters(tx, job.id, state)

    @contextmanager
    def outputs(
        self, result: Result | None = None, callback: str | None = None
    ) -> Iterator[Outputs]:
        """Its items and responses, from one snapshot, while workers go on writing."""
        self._publish_files()
        with self._db.snapshot() as tx:
            yield Outputs(tx, self._now(tx), result, callback)

    def remember_layout(self, name: str, shapes: str) -> None:
        with suppress(Halted):  # a reader may have no right to write
            self._db.write(lambda tx: layouts.remember(tx, self._now(tx), name, shapes))

    def last_run(self, wanted: Definition) -> LastRun | None:
        """The one that this command's run will have."""

        def read(tx: Transaction) -> LastRun | None:
            job = self._now(tx)
            workers = membership.members(tx, job.id)
            is_running = any(membership.is_alive(self._db, tx, one) for one in workers)
            return lifecycle.last_run(tx, job, wanted.command(job), is_running=is_running)

        return self._db.read(read) if self.find() else None

    def retry(self, which: retry.Selection) -> int:
        job = self.job()
        return self._db.write(lambda tx: retry.retry(tx, job_row(tx, job.id, lock=True), which))

    def measure(self) -> Measure | None:
        """The latest run's result, counts and losses, if it is waiting for its check."""
        with self._db.snapshot() as tx:
            job = self._now(tx)
            run = phases.latest(tx, job)
            return hold.measure(tx, Result(tx, job, run)) if run.phase == Phase.CHECKING else None

    def conclude(self, measure: Measure, drops: list[Drop]) -> bool:
        """Returns whether the run is over."""
        id_ = self.job().id
        is_over = self._db.write(
            lambda tx: lifecycle.conclude(tx, job_row(tx, id_, lock=True), measure, drops)
        )
        self._publish_files()
        return is_over

    def end_command(self) -> None:
        """Until then, the same refresh would deliver this run again, and begin no other."""
        if self.find() and self.latest_run().delivering:
            self._db.write(lambda tx: lifecycle.end_command(tx, self._now(tx)))

    def accept(self) -> RunRow:
        def accept(tx: Transaction) -> RunRow:
            job = job_row(tx, id_, lock=True)
            lost = files.missing(tx, job)
            run = lifecycle.accept_held(tx, job)
            files.fetch_again(tx, job, lost)
            return run

        id_ = self.job().id
        run = self._db.write(accept)
        self._publish_files()
        return run

    def watched_runs(self) -> list[tuple[RunState, RunState | None, Mark]]:
        """Oldest first, each with the run that readers got when it was the latest."""

        def read(tx: Transaction) -> Iterator[tuple[RunState, RunState | None, Mark]]:
            marks = notices.marks(tx, job := self._now(tx))
            accepted = None
            for run in map(state.run_state, phases.every(tx, job.id)):
                accepted = run if run.phase == "accepted" else accepted
                if run.number in marks:
                    yield run, accepted, marks[run.number]

        return self._db.read(lambda tx: [*read(tx)]) if self.find() else []

    def mark_notice(self, run: RunState, sent: Mark) -> None:
        self._db.write(lambda tx: notices.mark(tx, self._now(tx), run, sent))

    def example_changes(self, run: int, most: int) -> list[Change]:
        with self._db.snapshot() as tx:
            return notices.examples(tx, self._now(tx), run, most)

    def _publish_files(self) -> None:
        """With the job locked, or the next run could begin meanwhile and lose its files."""
        job = self.job()
        if files.has_pending(self._db.read(self._now)):
            try:
                self._db.write(lambda tx: files.publish(tx, job_row(tx, job.id, lock=True)))
            except Halted as error:
                error.add_note("The run is accepted. The next command moves its files into place.")
                raise

    def prune(self, keep: int) -> int:
        """Returns how many runs were forgotten. No worker may wait while the file is rewritten."""

        def prune(tx: Transaction) -> tuple[int, bool]:
            job = job_row(tx, id_, lock=True)
            peak.remember(tx, job)
            forgotten = forgetting.prune(tx, job, keep)
            if job.accepted == job.run:
                files.remove_gone(tx, job)
                forgetting.forget_gone(tx, job, downloads=True)
            return forgotten, membership.any_alive(self._db, tx)

        id_ = self.job().id
        forgotten, is_in_use = self._db.write(prune)
        if not is_in_use:
            self._db.compact()
        return forgotten

    def report_death(self, pid: int, how: str) -> None:
        job = self.job()
        self._db.write(lambda tx: membership.reap_child(self._db, tx, job.id, pid, how))

    def _now(self, tx: Transaction) -> JobRow:
        """`job` is remembered, and its runs move on."""
        return jobs.get(tx, self.name)

    def _read(self, query: Callable[[Transaction, int, *Ts], T], *arguments: *Ts) -> T:
        job = self.job()
        return self._db.read(lambda tx: query(tx, job.id, *arguments))
