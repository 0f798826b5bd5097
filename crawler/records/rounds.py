"""What a worker and the store say to each other.

A worker sends one `Round` at a time and gets one `Reply`. A round is one transaction: it commits
finished work, renews the worker's share of each host, and claims more.
"""

from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple, Protocol

from crawler.records.work import Claim, Entry, Outcome, Tallies

HORIZON = 0.5  # work is claimed at most this many seconds before its host is due
COOKIES = "cookies "  # how the scope of a cookie's note begins


class Role(Enum):
    CRAWL = "crawl"
    REPARSE = "reparse"  # stored responses only
    TRIAL = "trial"  # suspects only, one at a time


@dataclass(slots=True)
class Health:
    """What all workers know of a host. Times are on the database's clock."""

    answered: str = ""  # the schemes over which it has ever answered
    paused_until: float = 0
    down_since: float | None = None
    strikes: int = 0  # failed probes in a row
    slowdown: float = 0  # the gap between requests since it pushed back
    crawl_delay: float = 0


class Interest(NamedTuple):
    """A worker's stake in one queue."""

    holding: int  # permits that it may be using
    wanted: int  # rows
    busy: bool  # it needs its permits, even if it gets no rows
    urgent: bool  # look at this queue even if the round does not otherwise touch it
    next_at: float
    health: Health | None  # if it changed


class Grant(NamedTuple):
    queue: str
    kept: bool  # the worker is still among the queue's sharers
    permits: int
    seat: int  # its place among the sharers
    sharers: int
    next_at: float
    health: Health
    named: bool  # the spider itself named this host
    more: bool  # ready rows remain


class Note(NamedTuple):
    """A cookie or a robots.txt: something a site told us, kept with the job."""

    scope: str
    name: str
    value: str | None
    changed: float


class Notes(Protocol):
    async def load(self, scope: str) -> list[Note]: ...

    def save(self, note: Note) -> None: ...


@dataclass(slots=True)
class Round:
    outcomes: list[Outcome] = field(default_factory=list)
    seeds: list[Entry] = field(default_factory=list)
    seeded: bool = False  # these are the last seeds
    notes: list[Note] = field(default_factory=list)
    logins: int = 0  # the login under which the notes were taken
    tallies: Tallies = field(default_factory=Tallies)
    interests: dict[str, Interest] = field(default_factory=dict)
    openings: int = 0  # how many more hosts it can use
    first_helping: int = 0  # rows to claim of each new host
    task_room: int = 0
    loose_room: int = 0  # for replays and suspects, which are claimed whatever their host
    idle: bool = False  # if so, find out whether the job has ended


@dataclass(slots=True)
class Reply:
    grants: list[Grant] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    logins: int = 0
    stale_scopes: list[str] = field(default_factory=list)  # notes that peers changed
    drained: bool = False  # no work is left that could run
    seeding: bool = False  # some process has yet to finish `start()`


class Evicted(Exception):
    """This worker was silent past its lease, and its claims went to others."""
