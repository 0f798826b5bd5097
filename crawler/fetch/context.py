"""What the layers of one worker's chain share."""

from contextlib import AsyncExitStack
from dataclasses import dataclass, field

from crawler.fetch.cookies.session import Sessions
from crawler.fetch.notes import Notes
from crawler.fetch.prober import Prober
from crawler.fetch.proxies import Proxies
from crawler.fetch.refusals import Refusals
from crawler.folders import Folder
from crawler.hosts.scheduler import Scheduler
from crawler.memory.limit import MemoryLimit
from crawler.options.settings import Settings
from crawler.records.work import Tallies
from crawler.spider.hooks import Hooks


@dataclass(frozen=True)
class Context:
    settings: Settings
    hooks: Hooks
    scheduler: Scheduler
    sessions: Sessions
    notes: Notes
    proxies: Proxies
    prober: Prober
    refusals: Refusals
    closing: AsyncExitStack  # for what must be closed with the worker
    downloads: Folder
    memory: MemoryLimit = field(default_factory=MemoryLimit)
    tallies: Tallies = field(default_factory=Tallies)  # counted since the last round
