"""Which pages a run requests. These rules read and write nothing.

A page with a `max_age` rests until its answer is that old. With no budget, every other page is
requested. With one, `plan` chooses among them:

1. The listings are read together, if they fit in half of the budget. Failing that, those of them
   that are start pages are, if they fit.
2. Each kind of page has a claim on the rest. If the claims are more than there is, the kinds get
   equal shares, so that none starves another.
3. A kind gives its share first to the pages that would otherwise turn stale, and then to those for
   which a request is worth the most.
4. What nobody claims goes to the most urgent pages of any kind.

Shares and claims are counted in requests, of which a page may take several.

Listings reveal new pages, so `waves.py` plans again whenever a run has nothing left to request.
While more may be found, step 4 waits, and its requests are *room* for new listings to use at once.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

from crawler.records.work import Gave
from crawler.store.runs.rates import Rates, Record

TURNS = 3  # the longest that a page should wait. In one turn, the budget could request every page.


class Kind(Enum):
    """A page is of the first kind that fits it."""

    START = auto()  # given by `start()`, or with a `max_age` of 0: wanted in every run
    DEAD = auto()  # it has no answer, and was missing or barred when it was last requested
    FAILED = auto()  # when it was last requested
    NEW = auto()  # it has never been requested
    DUE = auto()  # its `max_age` has passed, or its stored response no longer gives its answer
    LISTING = auto()  # its callback has yielded requests, tasks or several items
    OTHER = auto()


class Status(Enum):
    WAITING = auto()
    CHARGED = auto()  # this run has requested it, or is about to
    FREE = auto()  # this run chose it, but sent no request


class Page(NamedTuple):
    """All that the planner knows of a page, so that very many pages are one of these."""

    kind: Kind
    step: str = ""
    age: int = 0  # visits since it was last requested
    record: Record = Record()
    is_listing: bool = False  # whatever its kind
    is_hinted: bool = False  # its sitemap or its listing says that it has changed
    priority: int = 0  # of a new page
    status: Status = Status.WAITING
    cost: float = 1  # in requests, since its callback may make some of its own


class Plan(NamedTuple):
    amounts: Counter[Page]  # how many of each to request
    room: int  # for new listings that those may lead to


def max_age_of(given: float | None, gave: int | None) -> float | None:
    """A refresh begins with no cookies, so it needs a listing that brings one."""
    return 0 if (gave or 0) & Gave.COOKIE else given


def is_resting(max_age: float | None, seen: float, now: float) -> bool:
    return max_age is not None and now - seen < max_age


def patience(pages: int, budget: int | None) -> int:
    """Three turns, in visits. An item that goes unconfirmed for longer is stale."""
    return max(TURNS, math.ceil(TURNS * pages / budget)) if budget else TURNS


def plan(pages: Mapping[Page, int], budget: int, *, visit: int, is_first: bool) -> Plan:
    """`pages` says how many there are of each. The first plan of a run has yet to see new ones."""
    choice = _Choice(pages, budget)
    listings = [page for page in pages if page.is_listing and page.status is not Status.FREE]
    # A chain of cursors shows one new listing at a time.
    expects_more = is_first or any(page.kind is Kind.NEW for page in choice.waiting(listings))

    room = 0
    together = [page for page in listings if page.kind is Kind.START]
    if 2 * choice.count(listings) <= budget:
        together = listings
        if expects_more:
            room = budget // 2 - choice.count(listings)
    elif 2 * choice.count(together) > budget:
        together = []
    choice.take(together, choice.left)
    room = choice.reserve(room)
    served = set(together)
    others = [page for page in pages if page not in served]
    _serve_claims(choice, others, visit)

    unchosen = choice.count(choice.waiting(pages)) - choice.taken
    if unchosen <= choice.left or not expects_more:
        choice.take(choice.most_urgent_first(pages), choice.left)
    if expects_more:
        room += choice.reserve(choice.half - room)
    return Plan(choice.amounts, room)


def _serve_claims(choice: "_Choice", pages: list[Page], visit: int) -> None:
    """What earlier plans of this run gave a kind counts against its claim."""
    by_kind = {kind: [page for page in pages if page.kind is kind] for kind in Kind}
    had = {kind: choice.chosen_before(own) for kind, own in by_kind.items()}
    claims = {kind: max(0, _claim(kind, own, choice) - had[kind]) for kind, own in by_kind.items()}
    shares = _share_out(claims, choice.left, rotation=visit)
    unclaimed = choice.left - sum(shares.values())
    for kind, share in shares.items():
        own = by_kind[kind]
        overdue = _overdue(kind, own, choice, nightly=max(1, had[kind] + share + unclaimed))
        share -= choice.take(choice.oldest_first(own), min(share, overdue))
        choice.take(choice.most_urgent_first(own), share)


def _claim(kind: Kind, own: list[Page], choice: "_Choice") -> int:
    """How many requests a kind wants of this run."""
    amount = choice.count(own)
    match kind:
        case Kind.NEW:
            return amount
        case Kind.START | Kind.LISTING | Kind.DUE:
            return min(amount, choice.half)
        case Kind.FAILED:
            return min(amount, max(1, choice.half // 2))
        case Kind.DEAD:
            return math.ceil(amount / choice.patience)
        case Kind.OTHER:  # one that answered a night or two ago gives way to new pages
            pressing = (one for one in choice.waiting(own) if one.is_hinted or one.age >= TURNS)
            return choice.chosen_before(own) + choice.count(pressing)


def _share_out(claims: Mapping[Kind, int], total: int, *, rotation: int) -> dict[Kind, int]:
    """In equal parts, up to each claim. A remainder goes to other kinds from visit to visit."""
    shares = {kind: 0 for kind, claim in claims.items() if claim}
    while total > 0 and (wanting := [kind for kind in shares if shares[kind] < claims[kind]]):
        each = max(1, total // len(wanting))
        first = rotation % len(wanting)
        for kind in wanting[first:] + wanting[:first]:
            given = min(each, claims[kind] - shares[kind], total)
            shares[kind] += given
            total -= given
    return shares


def _overdue(kind: Kind, own: list[Page], choice: "_Choice", *, nightly: int) -> int:
    """How many of a kind's oldest pages must go now, if it gets `nightly` requests from now on."""
    longest = choice.patience
    if kind is Kind.LISTING:  # a pass lasts until each has been read
        longest = min(longest, patience(choice.count(own), nightly))
    overdue = as_old = 0
    for page in choice.oldest_first(own):
        as_old += choice.count([page])
        nights_left = max(0, longest - page.age)
        overdue = max(overdue, as_old - nights_left * nightly)  # those that later nights cannot fit
    return overdue


class _Choice:
    """The pages that have been chosen so far, and what is left of the budget."""

    def __init__(self, pages: Mapping[Page, int], budget: int) -> None:
        self.half = max(1, budget // 2)
        self.amounts = Counter[Page]()
        self.taken = 0
        self._pages = pages
        self._budget = budget
        self.patience = patience(self.count(pages), budget)
        self.left = budget - self.count(one for one in pages if one.status is Status.CHARGED)
        records = Counter[tuple[str, Record]]()
        for page, amount in pages.items():
            records[page.step, page.record] += amount
        self._rates = Rates(records)

    def count(self, pages: Iterable[Page]) -> int:
        """The requests that they take."""
        return round(sum(self._pages[page] * self._cost(page) for page in pages))

    def _cost(self, page: Page) -> float:
        """A page that takes more than the whole budget gets a run to itself."""
        return min(page.cost, self._budget)

    def waiting(self, pages: Iterable[Page]) -> list[Page]:
        return [page for page in pages if page.status is Status.WAITING]

    def chosen_before(self, pages: Iterable[Page]) -> int:
        """By earlier plans of this run, whether or not they were charged."""
        return self.count(page for page in pages if page.status is not Status.WAITING)

    def take(self, pages: Iterable[Page], most: int) -> int:
        """In their order. Returns how many requests that takes, which may be a little over."""
        taken = 0
        for page in self.waiting(pages):
            cost = self._cost(page)
            wanted = min(math.ceil((most - taken) / cost), int(self.left / cost))
            if (amount := min(self._pages[page] - self.amounts[page], wanted)) > 0:
                self.amounts[page] += amount
                self.left -= round(amount * cost)
                taken += round(amount * cost)
        self.taken += taken
        return taken

    def reserve(self, most: int) -> int:
        amount = max(0, min(most, self.left))
        self.left -= amount
        return amount

    def oldest_first(self, pages: Iterable[Page]) -> list[Page]:
        return sorted(self.most_urgent_first(pages), key=lambda page: -page.age)

    def most_urgent_first(self, pages: Iterable[Page]) -> list[Page]:
        return sorted(self.waiting(pages), key=self._urgency, reverse=True)

    def _urgency(self, page: Page) -> tuple[Any, ...]:
        is_needed = page.kind in (Kind.NEW, Kind.DUE) or page.is_hinted
        worth = round(self._rates.worth(page.step, page.record, page.age), 6)
        is_alive = page.kind is not Kind.DEAD
        return is_alive, page.kind is Kind.START, is_needed, page.priority, worth, page.age
