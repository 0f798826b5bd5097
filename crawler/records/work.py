"""A row of the frontier through its life: an `Entry`, then a `Claim`, then an `Outcome`."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import Final, NamedTuple

from crawler.records.jsontext import has_value
from crawler.records.page import Page, StoredPage

IN_SESSION = " session="  # joins an identity to the name of its session
# Steps that the framework supplies. No method can have these names.
SITEMAP = "<sitemap>"
DOWNLOAD = "<download>"
# Tallies by callback, of its runs on a new response and of the requests that those made.
ANSWERS = "answers"
PARTS = "parts"

# Kinds of tally. Each name is an example, which is credited with the cases that came with it.
MERGED = "merged"  # requests that lost their callback, `meta` or headers to another for one page
HIDDEN = "hidden"  # items that another of their own page hid

LAST = -(2**30)  # the priority of a URL whose shape multiplies
NOT_THERE = (404, 410)
TEMPORARY_REDIRECTS = (302, 303, 307)
WHEN_IDLE = 2.0**53  # the due time of work that must run with nothing beside it
LATENCY_BUCKETS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)  # tallied by index

_OVERHEAD = 600  # what a row costs on its way into the database
_STAGE = "stage "  # no host has a space in it


class State(IntEnum):
    """How far a row has got in the walk that last reached it. The numbers are stored."""

    READY = 0
    WAITING = 1  # until `due`; with a broker, until its message comes
    CLAIMED = 2
    DEFERRED = 3  # it waits for a place in the budget
    DONE = 5
    FAILED = 6
    SKIPPED = 7
    HANDLED = 8  # it failed, and its errback ended well

    @property
    def label(self) -> str:
        if self < State.DONE:
            return "processing" if self is State.CLAIMED else "pending"
        return "done" if self is State.HANDLED else self.name.lower()


PENDING = (State.READY, State.WAITING, State.CLAIMED, State.DEFERRED)


class Mode(IntEnum):
    """How a row gets its answer in the walk that last reached it. The numbers are stored.

    Up to REPLAY, the answer is from this visit's response. Past it, it is from an older one.
    """

    FETCH = 0  # from the site; a task's stage runs
    REPLAY = 1  # its callback runs on the response that this visit got
    RENEW = 2  # its callback runs on an older response, since the code or its request has changed
    UNLINKED = 3  # the same, for a kept page that a reparse finds no link to
    SPARE = 4  # its last answer stands, and no callback runs; while READY, its links are followed


REPLAYS = (Mode.REPLAY, Mode.RENEW, Mode.UNLINKED)


class Road:
    """The bits that say how a walk came to a row."""

    CONFINED: Final = 1  # by a link that may not leave its site
    LOCAL: Final = 2  # from a private host, so it may lead to another
    REDIRECTED: Final = 4  # by redirects alone
    INHERITED: Final = 8  # by the stored links of spared pages alone


class ItemKind(IntEnum):
    """The numbers are stored."""

    CALLBACK = 0
    ERRBACK = 1
    INPUT = 2  # what a redirected input row gave; only `--with-input` shows it


class Gave:
    """The bits that say what an answer held."""

    ITEMS: Final = 1
    KEYS: Final = 2  # some item had its `item_key`
    LINKS: Final = 8
    COPY: Final = 16  # its page names another as canonical
    COOKIE: Final = 32  # the pages that it leads to are requested with a cookie that it brings


class Lack(Enum):
    """Why a page has no response for another request to reuse."""

    PENDING = auto()
    NOT_THERE = auto()  # it is missing, skipped, or left for another run
    FAILED = auto()
    HANDLED = auto()  # it failed, and its errback ended well
    UNREQUESTED = auto()


def digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest()


def number(text: str) -> int:
    """A hash that fits a signed 64-bit column."""
    return int.from_bytes(digest(text)[:8]) >> 1


def checksum(payload: object) -> int:
    return number(json.dumps(payload, sort_keys=True, allow_nan=False))


_BY_CONTENT = b"copy"


def content_key(content: str) -> bytes:
    """A key that only hides its copies: an edit changes the key, and not which item it is."""
    return _BY_CONTENT + digest(content)[len(_BY_CONTENT) :]


def lasting_key(key: bytes | None) -> bytes | None:
    """The key, if it identifies its item from run to run."""
    return None if key is None or key.startswith(_BY_CONTENT) else key


def task_digest(key: str) -> bytes:
    """Tasks have a key space of their own, so a task may be keyed by a page's URL."""
    return digest(f"\0{key}")


def stage_queue(stage: str) -> str:
    return _STAGE + stage


def stage_of(queue: str) -> str | None:
    return queue.removeprefix(_STAGE) if queue.startswith(_STAGE) else None


class Entry(NamedTuple):
    """Work to add. A task has no URL."""

    digest: bytes
    queue: str  # a host, or a stage
    key: str | None  # None if it is the URL
    url: str | None
    step: str  # the name of the callback or stage
    spec: str | None  # JSON: the rest of the request, or the task
    depth: int = 0
    priority: int = 0
    confined: bool = False
    local: bool = False  # found on a private host, so it may lead to another
    checksum: int | None = None  # of a task's first payload, or of a page's `lastmod`
    error: str | None = None  # why it is failed from the start
    max_age: float | None = None


class Census(NamedTuple):
    """How much an answer held."""

    items: int
    links: int
    filled: Mapping[str, int]  # for each field, the items that have a value in it

    @classmethod
    def of(cls, items: Sequence[str], links: int = 0) -> "Census":
        """The items are JSON."""
        filled: dict[str, int] = {}
        for data in items:
            for name, value in json.loads(data).items():
                filled[name] = filled.get(name, 0) + has_value(value)
        return cls(len(items), links, filled)


class Claim(NamedTuple):
    """Work that one worker holds."""

    id: int
    queue: str
    key: str | None
    url: str | None
    step: str
    spec: str | None
    depth: int
    priority: int
    confined: bool
    local: bool
    attempts: int
    mode: Mode = Mode.FETCH
    rechecked: bool = False  # it has already been fetched again for a poor answer
    target: int | None = None  # the row that it last redirected to
    found_on: str | None = None  # the URL of the page that led to it
    stored: StoredPage | None = None  # to replay, or for the site to confirm
    gave: int | None = None  # the `Gave` bits of its accepted answer; None if it never had one
    missing_in: int | None = None  # the first accepted draft in which it gave 404 or 410
    seen: float | None = None  # when the site last confirmed the response of its accepted answer
    census: Census | None = None  # of that answer, if this attempt is on an older response

    @property
    def uses_stored(self) -> bool:
        """Whether it is done from its stored response, with no request."""
        return self.mode is not Mode.FETCH

    @property
    def uses_older(self) -> bool:
        """Whether that response is from an earlier visit."""
        return self.mode > Mode.REPLAY


class Trouble(NamedTuple):
    """How a row's last attempt failed."""

    status: int | None
    cause: str
    error: str


class Item(NamedTuple):
    data: str  # JSON
    key: bytes | None = None
    types: str | None = None  # of the fields whose JSON does not show them


class Tallies(dict[tuple[str, str], int]):
    """Amounts by kind and name. A `Counter` takes ten times as long to make, once for each page."""

    def __missing__(self, _: tuple[str, str]) -> int:
        return 0

    def add(self, others: "Tallies") -> None:
        for key, amount in others.items():
            if key[0] in (MERGED, HIDDEN):
                self.count_case(*key, amount)
            else:
                self[key] += amount

    def count_case(self, kind: str, example: str, amount: int = 1) -> None:
        """Only the first example of a kind is kept, so that a million cases make few rows."""
        first = next((name for other, name in self if other == kind), example)
        self[kind, first] += amount


@dataclass(slots=True)
class Outcome:
    """All that one attempt changes. It holds only plain text and bytes, so it always commits."""

    claim: Claim
    state: State
    attempts: int
    started: float = 0
    ended: float = 0  # 0 if the work was put off, for `cause`
    status: int | None = None
    cause: str | None = None
    error: str | None = None
    due: float | None = None
    can_replay: bool = False  # whether its next attempt can use the stored response
    distrusts: bool = False  # the stored response must not be confirmed by a 304
    rechecks: bool = False  # it is put off because its answer was poor
    items: list[Item] | None = None  # None leaves the stored items as they are
    links: bytes | None = None  # the digests of all the work that it leads to, or the same
    gives: int = 0  # the `Gave` bits of this answer
    dropped: str | None = None  # JSON: the links and items that it dropped, by reason
    fingerprint: int | None = None  # by which a later request tells whether the answer changed
    page: Page | None = None
    refused: Page | None = None  # the response that a failure is about, even if it is not kept
    from_store: bool = False  # its response is the stored one
    fetched: bool = False  # the site gave or confirmed its response just now
    revives: Sequence[int] = ()  # rows that failed as a ban or an outage began
    entries: list[Entry] = field(default_factory=list)
    tallies: Tallies | None = None
    target: Entry | None = None  # the page that a redirect led to, which owns the answer
    handover: tuple[str, str] | None = None  # the next stage, and its spec

    def clear_answer(self) -> None:
        """The page is not there, so it has no items and leads nowhere."""
        self.items = []
        self.links = b""

    def size(self) -> int:
        """Roughly, in bytes of memory."""
        size = len(self.page.content) if self.page else 0
        size += sum(len(part.content) for part in self.page.parts) if self.page else 0
        size += len(self.links or b"") + (len(self.handover[1]) if self.handover else 0)
        for entry in self.entries:
            size += _OVERHEAD + len(entry.url or "") + len(entry.spec or "")
        for item in self.items or ():
            size += _OVERHEAD + len(item.data)
        return size

    @classmethod
    def unstarted(cls, claim: Claim, reason: str) -> "Outcome":
        """Give a claim back as it came."""
        return cls(
            claim, State.READY, claim.attempts, cause=str(reason), can_replay=claim.uses_stored
        )
