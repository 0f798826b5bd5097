"""What a run was asked to do. It does not change once it is made."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from crawler.spider.jobs import Job
from crawler.store import Definition, Store

if TYPE_CHECKING:
    import httpx


@dataclass(frozen=True, kw_only=True)
class Plan(Definition):
    cls: type[Job]
    db: str
    largest_value: int
    limit: int | None = None
    max_time: float | None = None  # seconds
    workers: int = 1
    broker: str | None = None
    transport: "httpx.AsyncBaseTransport | None" = None

    def store(self, *, patient: bool = True) -> Store:
        """For use in mid-run, when a restart of the server is waited out."""
        return Store(self.db, self.name, patience=self.settings.outage_patience * patient)

    @property
    def seeds_once(self) -> bool:
        """Whether the first work comes from a stream that cannot be read a second time."""
        return not self.input.is_file() if self.input else self.cls._seeds_once
