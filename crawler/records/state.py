"""All that decides how a job is doing, as plain values from one snapshot of its database."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

from crawler.records.totals import Totals
from crawler.text.units import count

FEWEST = 5  # smaller losses are ignored
MOST_OF_SAMPLE = 0.5  # the share of a budget's few pages that tells of a bad night, not of chance

RunPhase = Literal["running", "held", "accepted"]


class Cases(NamedTuple):
    """How often something happened, and where it once did."""

    amount: int = 0
    example: str = ""


class Drop(NamedTuple):
    """One reason for a hold."""

    reason: str
    field: str | None = None
    before: int | None = None
    after: int | None = None
    examples: Sequence[str] = ()


class Remarks(NamedTuple):
    """What a run hid or kept, which its other counts do not show."""

    is_unanswered: bool = False  # some pages have ended or are stranded, and none has answered
    merged: Cases = Cases()  # requests that lost something to another for the same page
    hidden: Cases = Cases()  # items behind a different one with their key
    copies: int = 0  # items behind an equal one
    kept_tasks: int = 0  # that had finished before this refresh, and did not run
    archived: int = 0  # items that it did not find, and that `unlinked` keeps
    is_reparse: bool = False

    def pack(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def unpack(cls, packed: str | None) -> Self:
        remarks = cls(**json.loads(packed or "{}"))
        return remarks._replace(merged=Cases(*remarks.merged), hidden=Cases(*remarks.hidden))


@dataclass(frozen=True, kw_only=True)
class RunState:
    """Times are seconds since the epoch. The counts of items are known once it is over."""

    number: int = 1
    phase: RunPhase = "accepted"
    is_refresh: bool = False
    is_hidden: bool = False  # readers get the accepted run in its place
    started: float = 0
    ended: float | None = None
    abandoned: int = 0  # the unfinished refreshes in a row whose place it took
    items: int = 0
    new: int | None = None
    changed: int | None = None
    gone: int | None = None
    missing: int = 0  # items that it did not find, and kept all the same
    stale: int = 0
    stale_since: float | None = None
    max_stale: float = 1
    requested: int = 0  # this and the next five are 0 unless it left some pages unrequested
    replayed: int = 0
    oldest: float | None = None  # of the answers behind its items
    current: float | None = None  # the estimated share of its items that are
    sampled: int = 0  # the items of its requested pages that were not stale before
    unconfirmed: int = 0  # those of them that now are
    drops: Sequence[Drop] = ()
    remarks: Remarks = field(default_factory=Remarks)

    @property
    def is_over(self) -> bool:
        return self.phase != "running"

    @property
    def has_changes(self) -> bool:
        """The first run has nothing to differ from."""
        has_any = any((self.new, self.changed, self.gone))
        return self.phase == "accepted" and self.number > 1 and has_any


class Proxy(NamedTuple):
    proxy: str  # its address, without its password
    state: Literal["ok", "banned", "down"]
    host: str | None  # that has banned it
    cause: str | None


class Selector(NamedTuple):
    field: str
    call: str
    support: str


@dataclass(frozen=True, kw_only=True)
class JobState:
    name: str
    run: RunState  # the latest
    accepted: RunState | None = None  # the latest that was
    now: float = 0
    has_pages: bool = True
    stages: Sequence[str] = ()
    item_fault: str | None = None  # what each item is, if items are bad news
    totals: Totals = field(default_factory=Totals)
    deferred: int = 0  # pending pages that the budget has left for another run
    is_seeded: bool = True  # `start()` has run to its end
    is_reparsing: bool = False
    workers: int = 0  # that are alive
    stranded: Sequence[str] = ()  # hosts and stages that have work, and stayed down or paused
    proxies: Sequence[Proxy] = ()
    failure_example: str = ""  # of the commonest cause
    blank_fields: Mapping[str, int] = field(default_factory=dict)  # with the items that were read
    # Amounts by cause, the largest first.
    failures: Mapping[str, int] = field(default_factory=dict)
    skips: Mapping[str, int] = field(default_factory=dict)
    dropped: Mapping[str, int] = field(default_factory=dict)
    postponed: Mapping[str, int] = field(default_factory=dict)
    warnings: Mapping[str, int] = field(default_factory=dict)
    traps: Mapping[str, int] = field(default_factory=dict)
    skip_patterns: Sequence[str] = ()
    selectors: Sequence[Selector] = ()  # for lost fields, if anyone has searched for them
    # Only a command that ran the job knows these.
    is_edited: bool = False  # its code has changed since some of its pages were parsed
    was_finished: bool = False  # the command found nothing to do

    @property
    def unit(self) -> str:
        return "task" if self.stages and not self.has_pages else "page"

    @property
    def yield_in_words(self) -> str:
        items = self.totals.items
        if not (self.item_fault and self.totals.done):
            return count(items, "item")
        found = count(items, self.item_fault) if items else f"no {self.item_fault}s"
        return f"{found} so far" if self.totals.unfinished else found

    @property
    def left(self) -> int:
        """The work that this run has yet to do."""
        return self.totals.unfinished - self.deferred

    @property
    def is_withheld(self) -> bool:
        return self.run.is_hidden and not self.run.is_over

    @property
    def is_unfinished(self) -> bool:
        return bool(self.left) or not self.is_seeded or self.is_withheld
