"""What a run was asked to do. It does not change once it is made."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from crawler.records.work import DOWNLOAD, SITEMAP
from crawler.settings import Settings
from crawler.spider.jobs import Job, name_of
from crawler.store.jobs import Definition
from crawler.store.store import Store

if TYPE_CHECKING:
    import httpx


@dataclass(frozen=True, kw_only=True)
class Plan:
    cls: type[Job]
    name: str
    db: str
    settings: Settings
    stages: tuple[str, ...]
    args: Mapping[str, Any]
    input: Path | None
    code: int | None  # a hash of the class's file, if it has one
    largest_value: int
    limit: int | None = None
    fresh: bool = False
    refresh: bool = False
    reparse: bool = False
    workers: int = 1
    broker: str | None = None
    transport: "httpx.AsyncBaseTransport | None" = None

    def store(self, *, patient: bool = True) -> Store:
        """For use in mid-run, when a restart of the server is waited out."""
        return Store(self.db, self.name, patience=self.settings.outage_patience * patient)

    @property
    def definition(self) -> Definition:
        return Definition(
            spider=name_of(self.cls),
            arguments=self.args,
            stages=self.stages,
            has_step=self.has_step,
            settings=self.settings,
            input=str(self.input.absolute()) if self.input else None,
            code=self.code,
            fresh=self.fresh,
            refresh=self.refresh,
            reparse=self.reparse,
        )

    def has_step(self, step: str) -> bool:
        return step in (SITEMAP, DOWNLOAD) or callable(getattr(self.cls, step, None))

    @property
    def seeds_once(self) -> bool:
        """Whether the first work comes from a stream that cannot be read a second time."""
        return not self.input.is_file() if self.input else self.cls._seeds_once
