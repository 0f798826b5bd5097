"""A walk as the frontier sees it, and the guide that it asks whenever the past matters.

The frontier keeps one row for each request, and hands the rows to workers. It does not know what a
page gave before, or what becomes of an answer.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from crawler.records.work import Claim, Entry, Item, ItemKind, Mode, State
from crawler.store.db.rows import JobRow, KnownRow
from crawler.store.db.transaction import Transaction
from crawler.store.frontier.counts import Counts
from crawler.urls import TOO_DEEP
from crawler.urls.patterns import Matcher
from crawler.urls.scope import EXCLUDED, NOT_INCLUDED

BY_HAND = "by `crawl skip`"
FORSAKEN = "the redirect that led here now leads elsewhere"
NOT_JSON = "not JSON"
OUT_OF_SCOPE = (EXCLUDED, NOT_INCLUDED, TOO_DEEP)
LEFT_OUT = (BY_HAND, *OUT_OF_SCOPE)  # the causes of skips for which no request was sent


class Discovery(NamedTuple):
    """An entry, and the row that gave it. One from `start()` has no parent."""

    entry: Entry
    parent: int | None = None
    yielding: bool = False  # it displaces no other request
    inherited: bool = False  # it only repeats what the row has, since a stored link leads there


class Step(NamedTuple):
    """What becomes of a row that a walk reaches."""

    state: State
    mode: Mode = Mode.FETCH
    response: int | None = None
    turn: int = 0
    skip: str | None = None  # why it is skipped
    is_paid: bool = False  # a new page has its place in the budget
    goes_on: bool = False  # a task continues from its own stage and payload


class Asked(NamedTuple):
    """The part of a request that an answer depends on."""

    url: str | None
    step: str
    spec: str | None
    checksum: int | None


class Answer(NamedTuple):
    """What an attempt made of a row. `state` is how the attempt ended."""

    state: State
    items: list[Item] | None  # None leaves the stored ones as they are
    links: bytes | None  # the same
    asked: Asked | None = None
    kind: ItemKind = ItemKind.CALLBACK
    mode: Mode = Mode.FETCH
    source: int = 0  # the row that was claimed, which is another after a redirect
    fetched: float | None = None  # when its response arrived
    response: int | None = None
    target: int | None = None
    gives: int = 0
    fingerprint: int | None = None
    dropped: str | None = None


class Walk(NamedTuple):
    number: int
    draft: int  # what is stored now bears this number
    guide: "Guide"
    offline: bool = False
    may_fetch: bool = True  # whether a spared page may be requested with no word from the guide
    command: int = 0  # 0 for tasks that another program sends
    repeats_starts: bool = False  # an earlier command or another worker gives them too
    has_input: bool = False
    depth_matters: bool = False
    keeps_responses: bool = True
    skips: Matcher | None = None

    def is_skipped(self, entry: Entry) -> bool:
        return bool(self.skips and entry.url and self.skips(entry.url))

    def has_reached(self, row: KnownRow) -> bool:
        return row.walk == self.number and row.mode != Mode.UNLINKED


class Guide(Protocol):
    """Each method is part of a round's transaction, and so may be called again."""

    def open(self, tx: Transaction, walk: Walk) -> Walk:
        """Some work has ended. Returns the walk under which to store it."""

    def weigh(
        self, counts: Counts, walk: Walk, found: list[Discovery], rows: Mapping[bytes, KnownRow]
    ) -> list[Discovery]:
        """The discoveries, with an inherited one for each that must leave its row as it is."""

    def admit(self, counts: Counts, walk: Walk, new: Sequence[Discovery]) -> list[Step]:
        """For each discovery that has no row yet."""

    def reach(
        self, counts: Counts, walk: Walk, found: Sequence[tuple[KnownRow, Discovery]]
    ) -> list[Step]:
        """For each row that joins the walk, or takes another request."""

    def advance(self, counts: Counts, walk: Walk, *, is_chore: bool) -> bool:
        """Do the work that needs no worker. Returns whether more of it is waiting."""

    def equip(self, tx: Transaction, claims: list[Claim]) -> list[Claim]:
        """Add what a worker needs to know of each page's past."""

    def record(self, counts: Counts, walk: Walk, found: Mapping[int, Answer]) -> None:
        """They take the place of those that the same rows gave before."""

    def withdraw(self, tx: Transaction, pages: Sequence[int]) -> None:
        """These pages go back to the answers that they had."""

    def on_dry(self, counts: Counts, job: JobRow, walk: Walk) -> bool:
        """No work is left, and the job is locked. Returns whether the walk is over."""
