"""Everything that one run was asked to do, checked before the stored job is touched."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict

import httpx

from crawler import arguments
from crawler.errors import UsageError
from crawler.records.work import DOWNLOAD, SITEMAP, number
from crawler.settings import Settings, load_settings
from crawler.spider.jobs import Job, Spider, name_of, stages_of
from crawler.store import jobs
from crawler.store.database import Database
from crawler.store.transaction import Transaction
from crawler.text import printable

MAX_WORKERS = 256
_MAX_NAME = 100


class Options(TypedDict, total=False):
    """The keyword arguments of `crawler.run`, which match the command's options."""

    db: str | Path | None
    job: str | None
    args: Mapping[str, Any]
    settings: Mapping[str, Any]
    input: str | Path | None
    limit: int | None
    fresh: bool
    refresh: bool
    reparse: bool
    workers: int
    broker: str | None
    transport: httpx.AsyncBaseTransport | None


def locate(name: str, db: str | Path | None) -> str:
    """The database of the job called `name`."""
    if not 0 < len(name) <= _MAX_NAME or "/" in name or printable(name).strip() != name:
        raise UsageError(f"{name!r} cannot name a job: use up to {_MAX_NAME} characters, and no /")
    return str(db or Path(".crawl", f"{name}.db"))


@dataclass
class Plan:
    cls: type[Job]
    name: str
    db: str
    settings: Settings
    stages: tuple[str, ...]
    args: dict[str, Any] = field(default_factory=dict)
    input: Path | None = None
    limit: int | None = None
    fresh: bool = False
    refresh: bool = False
    reparse: bool = False
    workers: int = 1
    broker: str | None = None
    transport: httpx.AsyncBaseTransport | None = None
    largest_value: int = 0

    @classmethod
    def make(cls, job_class: type[Job], options: Options) -> "Plan":
        if not (isinstance(job_class, type) and issubclass(job_class, Job)):
            raise UsageError(f"expected a subclass of Spider or Batch, not {job_class!r}")
        rest: dict[str, Any] = dict(options)
        if unknown := rest.keys() - Options.__annotations__.keys():
            raise UsageError(f"unknown option '{unknown.pop()}'")
        name = rest.pop("job", None) or name_of(job_class)
        db = locate(name, rest.pop("db", None))
        settings = load_settings(job_class.settings, rest.pop("settings", {}))
        rest["input"] = rest.get("input") and Path(rest["input"])
        plan = cls(job_class, name, db, settings, stages_of(job_class), **rest)
        plan._check()
        plan._consult_database()
        return plan

    def _check(self) -> None:
        if not 1 <= self.workers <= MAX_WORKERS:
            raise UsageError(f"workers must be between 1 and {MAX_WORKERS}")
        if self.limit is not None and self.limit < 1:
            raise UsageError("the limit must be at least 1")
        if self.limit:
            self.workers = 1  # so that the count is exact
        if self.fresh and self.refresh:
            raise UsageError("--fresh starts over and --refresh revisits: choose one")
        if self.broker and issubclass(self.cls, Spider):
            raise UsageError("--broker is for batch jobs; a spider's workers share --db alone")
        limited = self.settings.rate_limit
        for stage in limited if isinstance(limited, dict) else ():
            if stage not in self.stages:
                raise UsageError(f"rate_limit names '{stage}', which is not one of the stages")
        for name in self.args:
            if name.startswith("_") or callable(getattr(self.cls, name, None)):
                raise UsageError(f"-a {name} would replace a part of {self.cls.__name__}")
            if name in ("settings", "stages") or not name.isidentifier():
                raise UsageError(f"'{name}' cannot be the name of an argument")

    def _consult_database(self) -> None:
        with Database(self.db) as db:
            if self.reparse:
                jobs.require(db, self.name)
            if db.exists() and not self.fresh:
                db.read(self._recall)
            self.largest_value = db.largest_value()

    def _recall(self, tx: Transaction) -> None:
        if (job := jobs.find(tx, self.name)) and not jobs.is_empty(tx, job.id):
            self.args = arguments.recall(
                job.name, job.arguments, self.args, need_secrets=not self.reparse
            )
            if job.input and not self.input and (Path(job.input).is_file() or not job.seeded):
                self.input = Path(job.input)

    def database(self, *, patient: bool = True) -> Database:
        """For use in mid-run, when a restart of the server is waited out."""
        return Database(self.db, patience=self.settings.outage_patience * patient)

    @property
    def definition(self) -> jobs.Definition:
        return jobs.Definition(
            self.name,
            name_of(self.cls),
            self.args,
            self.stages,
            self.has_step,
            self.settings,
            str(self.input.absolute()) if self.input else None,
            self.code,
        )

    def has_step(self, step: str) -> bool:
        return step in (SITEMAP, DOWNLOAD) or callable(getattr(self.cls, step, None))

    @cached_property
    def code(self) -> int | None:
        """A hash of the class's file, if it has one."""
        try:
            return number(Path(inspect.getfile(self.cls)).read_text(errors="replace"))
        except (OSError, TypeError):
            return None

    @property
    def seeds_once(self) -> bool:
        """Whether the first work comes from a stream that cannot be read a second time."""
        return not self.input.is_file() if self.input else self.cls._seeds_once
