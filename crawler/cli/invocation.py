"""A command on a job, as it was typed."""

import gc
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from crawler.options.settings import default_db
from crawler.spider import loader
from crawler.spider.jobs import name_of

if TYPE_CHECKING:
    from crawler.exports import Delivery
    from crawler.launch.planning import Options
    from crawler.store import Store


@dataclass(frozen=True, kw_only=True)
class Invocation:
    """Each field but the first two is the option of that name, if the command has one."""

    command: str = ""
    words: Sequence[str] = ()  # all that came after `crawl`
    target: str = ""  # JOB
    db: str | None = None
    job: str | None = None
    args: Sequence[tuple[str, str]] = ()
    settings: Sequence[tuple[str, str]] = ()
    output: Sequence[str] = ()
    table: str | None = None
    shared: bool = False
    input: str | None = None
    limit: int | None = None
    max_time: str | None = None
    fresh: bool = False
    refresh: bool = False
    workers: int = 1
    broker: str | None = None
    metrics_port: str | None = None
    log_level: str = "warning"
    log_format: str = "text"

    def run_options(self) -> "Options":
        return {
            "db": self.db,
            "job": self.job,
            "args": dict(self.args),
            "settings": dict(self.settings),
            "input": self.input,
            "limit": self.limit,
            "max_time": self.max_time,
            "fresh": self.fresh,
            "refresh": self.refresh,
            "reparse": self.command == "reparse",
            "workers": self.workers,
            "broker": self.broker,
        }

    def delivery(self) -> "Delivery":
        from crawler.exports import Delivery

        return Delivery(self.output, self.table, self.shared)

    def store(self) -> "Store":
        """Reading a job needs only its name, so it works even while the spider's file is broken."""
        from crawler.store import Store, locate

        gc.freeze()  # or exiting would search all that was imported, several times
        name = self.job or self.target
        if not self.job and loader.is_path(name):
            name = name_of(loader.load(name))
        elif not (self.job or self.db or default_db() or Path(locate(name, None)).exists()):
            loader.load(name)  # which lists the known names
        return Store(locate(name, self.db), name)
