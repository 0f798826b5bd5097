"""What the layers of one worker's chain share."""

from dataclasses import dataclass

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
    tallies: Tallies  # counted since the last round
    proxies: Proxies
    revived: list[int]  # rows to put back in the next round
