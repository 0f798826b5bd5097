"""What the layers of one worker's chain share."""

from dataclasses import dataclass, field

from crawler.budget import Budget
from crawler.fetch.notes import Notes
from crawler.fetch.proxies import Proxies
from crawler.fetch.session import Sessions
from crawler.hosts.scheduler import Scheduler
from crawler.records.work import Tallies
from crawler.settings import Settings
from crawler.spider.hooks import Hooks


@dataclass(frozen=True)
class Context:
    settings: Settings
    hooks: Hooks
    scheduler: Scheduler
    sessions: Sessions
    notes: Notes
    proxies: Proxies
    budget: Budget = field(default_factory=Budget)
    tallies: Tallies = field(default_factory=Tallies)  # counted since the last round
    revived: list[int] = field(default_factory=list)  # rows to put back in the next round
