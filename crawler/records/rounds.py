"""What a worker and the store say to each other.

A worker sends one `Round` at a time and gets one `Reply`. A round is one transaction: it commits
finished work, renews the worker's share of each queue, and claims more.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from crawler.records.work import Claim, Entry, Outcome, Tallies

REST = 2.0  # seconds; a host that we give up on is paused this long, and a new command sits it out
HORIZON = 0.5  # work is claimed at most this many seconds before its host is due
PROXIES = "proxies"  # the scope of the notes on their health
ROBOTS = "robots "  # how the scope of the note of a robots.txt begins
COOKIES = "cookies "  # how the scope of a cookie's note begins


def cookie_scope(site: str, session: str) -> str:
    """`site` is the scope of the default session, whose name is empty."""
    return f"{site} {session}" if session else site


def session_of(scope: str) -> str | None:
    """Whose cookies a scope holds, if it holds any."""
    return scope[len(COOKIES) :].partition(" ")[2] if scope.startswith(COOKIES) else None


class Health(NamedTuple):
    """What is known of a host. Times are on the database's clock."""

    answered: str = ""  # the endpoints at which it has ever answered
    paused_until: float = 0
    down_since: float | None = None
    strikes: int = 0  # failed probes in a row
    slowdown: float = 0  # the gap between requests since it pushed back
    crawl_delay: float = 0
    banned: bool = False
    # These two date a worker's own requests, and are not stored.
    struck_at: float = 0
    back_at: float = 0  # when its last outage ended


class Demand(NamedTuple):
    """What a worker asks of one queue."""

    holding: int  # slots that it may be using
    wanted: int  # rows
    busy: bool = False  # it needs its slots, even if it gets no rows
    urgent: bool = True  # look at this queue even if the round does not otherwise touch it
    next_at: float = 0
    health: Health | None = None  # if it changed


class Share(NamedTuple):
    """What a worker gets of one queue."""

    queue: str
    kept: bool  # it is still among the queue's workers
    slots: int
    position: int  # among those workers
    workers: int
    next_at: float
    health: Health
    named: bool  # the spider itself named this host
    more: bool  # ready rows remain
    has_untried: bool = True  # false if a stage is down, and each of its tasks has failed


class Note(NamedTuple):
    """A cookie, a robots.txt or a proxy's health: something learnt, and kept with the job."""

    scope: str
    name: str
    value: str | None
    changed: float


@dataclass(slots=True)
class Round:
    outcomes: list[Outcome] = field(default_factory=list)
    seeds: list[Entry] = field(default_factory=list)
    seeded: bool = False  # these are the last seeds
    notes: list[Note] = field(default_factory=list)
    logins: dict[str, int] = field(default_factory=dict)  # under which each session took its notes
    last_login: int = 0  # that it has heard of; a job numbers those of all its sessions in turn
    tallies: Tallies = field(default_factory=Tallies)
    demands: dict[str, Demand] = field(default_factory=dict)
    host_room: int = 0  # how many more hosts it can use
    rows_per_host: int = 0  # to claim of each of those
    task_room: int = 0
    replay_room: int = 0
    idle: bool = False  # if so, it can take a suspect, or else the job may have ended
    is_last: bool = False  # the worker is stopping, and may have done the last of the work


@dataclass(slots=True)
class Reply:
    shares: list[Share] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    alone: bool = False  # the one claim is a suspect, and nothing may run beside it
    logins: dict[str, int] = field(default_factory=dict)  # since `last_login`, by session
    stale_scopes: list[str] = field(default_factory=list)  # notes that peers changed
    is_busy: bool = False  # the store has more to do, and needs another round at once
    ended: bool = False  # no work is left that could run, and none is being seeded


class Evicted(Exception):
    """This worker was silent past its lease, and its claims went to others."""


class Dismissed(Evicted):
    """The walk has ended, so nothing more may be written to it."""
