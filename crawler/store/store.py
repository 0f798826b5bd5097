"""One job in one database, as commands see it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self, TypeVar, TypeVarTuple

from crawler.errors import UsageError
from crawler.records.summary import Totals
from crawler.records.work import State
from crawler.store import jobs, membership, redo, reports
from crawler.store.database import Database
from crawler.store.outputs import Outputs
from crawler.store.reports import Record
from crawler.store.rows import JobRow
from crawler.store.transaction import Transaction
from crawler.text import printable

Ts = TypeVarTuple("Ts")
T = TypeVar("T")

_MAX_NAME = 100


def locate(name: str, db: str | Path | None) -> str:
    """The database of the job called `name`."""
    if not 0 < len(name) <= _MAX_NAME or "/" in name or printable(name).strip() != name:
        raise UsageError(f"{name!r} cannot name a job: use up to {_MAX_NAME} characters, and no /")
    return str(db or Path(".crawl", f"{name}.db"))


class Store:
    """Each operation is one transaction. With `patience`, it waits out an outage."""

    def __init__(self, db: str, name: str, *, patience: float = 0) -> None:
        self.name = name
        self._db = Database(db, patience=patience)
        self._found: JobRow | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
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
        others = ", ".join(self._db.read(jobs.names)) or "none"
        raise UsageError(f"no job '{self.name}' in {self._db.name}; its jobs are: {others}")

    def largest_value(self) -> int:
        return self._db.largest_value()

    def is_empty(self) -> bool:
        return self._read(jobs.is_empty)

    def totals(self) -> Totals:
        return self._read(reports.totals)

    def tallies(self, kind: str) -> dict[str, int]:
        return self._read(reports.tally, kind)

    def paused_hosts(self) -> int:
        return self._read(reports.paused_hosts)

    def stranded_hosts(self, patience: float) -> list[str]:
        return self._read(reports.stranded_hosts, patience)

    def most_deaths(self) -> int:
        return self._read(membership.most_deaths) if self.find() else 0

    def status(self) -> Record:
        job = self.job()
        return self._db.read(lambda tx: reports.status(self._db, tx, job))

    def story(self, key: str) -> Record:
        return self._read(reports.story, key)

    def dead_letters(self, state: State) -> Iterator[Record]:
        job = self.job()
        with self._db.snapshot() as tx:
            yield from reports.dead_letters(tx, job.id, state)

    @contextmanager
    def outputs(self) -> Iterator[Outputs]:
        """Its items and responses, from one snapshot, while workers go on writing."""
        job = self.job()
        with self._db.snapshot() as tx:
            yield Outputs(tx, job)

    def retry(self, which: redo.Selection) -> int:
        job = self.job()
        return self._db.write(lambda tx: redo.retry(tx, job, which))

    def end_refresh(self) -> None:
        job = self.job()
        self._db.write(lambda tx: redo.end_refresh(tx, job.id))

    def report_death(self, pid: int, how: str) -> None:
        job = self.job()
        self._db.write(lambda tx: membership.reap_child(self._db, tx, job.id, pid, how))

    def _read(self, query: Callable[[Transaction, int, *Ts], T], *arguments: *Ts) -> T:
        job = self.job()
        return self._db.read(lambda tx: query(tx, job.id, *arguments))
