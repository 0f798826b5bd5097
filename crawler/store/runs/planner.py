"""Which pages a run requests. These rules read and write nothing.

A page with a `max_age` rests until its answer is that old. With no budget, every other page is
requested. With one, `plan` chooses among them:

1. The listings are read together, if they fit in half of the budget.
2. Each kind of page has a claim on the rest. If the claims are more than there is, the kinds get
   equal shares, so that none starves another.
3. A kind gives its share first to the pages that would otherwise turn stale, and then to those for
   which a request is worth the most.
4. What nobody claims goes to the most urgent pages of any kind.

`waves.py` calls it whenever a run has nothing left to request, since listings reveal new pages.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

from crawler.store.runs.rates import Rates, Record

TURNS = 3  # the longest that a page should wait, where one turn would request every page once


class Kind(Enum):
    START = auto()  # given by `start()`, or with `max_age=0`: wanted in every run
    LISTING = auto()  # its callback has yielded requests, tasks or several items
    NEW = auto()  # it has never been requested
    DUE = auto()  # its `max_age` has passed, or today's code cannot use its stored response
    FAILED = auto()  # when it was last requested
    DEAD = auto()  # it was missing or barred then
    OTHER = auto()


class Status(Enum):
    WAITING = auto()
    CHARGED = auto()  # this run has requested it, or is about to
    FREE = auto()  # it has had its turn, and no request was sent


class Page(NamedTuple):
    """All that the planner knows of a page, so that very many pages are one of these."""

    kind: Kind
    step: str = ""
    age: int = 0  # visits since it last had its turn
    record: Record = Record()
    is_listing: bool = False  # a start page, a new one or a failed one may be a listing too
    is_hinted: bool = False  # its sitemap or its listing says that it has changed
    priority: int = 0  # of a new page
    status: Status = Status.WAITING


class Plan(NamedTuple):
    amounts: Counter[Page]  # how many of each to request
    room: int  # for new listings that those may lead to


def is_resting(max_age: float | None, seen: float, now: float) -> bool:
    return max_age is not None and now - seen < max_age


def patience(pages: int, budget: int | None) -> int:
    """In visits. An item that goes unconfirmed for longer is stale."""
    return max(TURNS, math.ceil(TURNS * pages / budget)) if budget else TURNS


def plan(pages: Mapping[Page, int], budget: int, *, visit: int, is_first: bool) -> Plan:
    """`pages` says how many there are of each. The first plan of a run has yet to see new ones."""
    choice = _Choice(pages, budget)
    half = max(1, budget // 2)
    listings = [page for page in pages if page.is_listing and page.status is not Status.FREE]
    unused = half - sum(pages[page] for page in listings)
    are_together = unused >= 0
    if are_together:
        choice.take(listings, choice.left)
    # A chain of cursors shows one new listing at a time.
    is_unfolding = any(page.kind is Kind.NEW for page in choice.waiting(listings))
    expects_more = is_first or is_unfolding
    room = choice.reserve(unused) if are_together and expects_more else 0

    rivals = [page for page in pages if not (are_together and page.is_listing)]
    claims = {kind: _claim(kind, choice, rivals) for kind in Kind}
    together = half - unused + room if are_together else 0
    shares = _share_out(claims, budget - together, rotation=visit)
    for kind, share in shares.items():
        own = [page for page in rivals if page.kind is kind]
        nightly = max(1, budget - together - sum(shares.values()) + share)
        unspent = share - choice.spent_on(own)
        overdue = min(unspent, _overdue(choice, own, nightly))
        unspent -= choice.take(choice.oldest_first(own), overdue)
        choice.take(choice.most_urgent_first(own), unspent)

    is_all_affordable = choice.count(choice.waiting(pages)) - choice.amounts.total() <= choice.left
    if is_all_affordable or not expects_more:
        choice.take(choice.most_urgent_first(pages), choice.left)
    if expects_more:
        room += choice.reserve(half - room)
    return Plan(choice.amounts, room)


def _claim(kind: Kind, choice: "_Choice", rivals: list[Page]) -> int:
    """How many requests a kind wants of this run."""
    own = [page for page in rivals if page.kind is kind]
    amount = choice.count(own)
    match kind:
        case Kind.NEW:
            return amount
        case Kind.START | Kind.LISTING | Kind.DUE:
            return min(amount, max(1, choice.budget // 2))
        case Kind.FAILED:
            return min(amount, max(1, choice.budget // 4))
        case Kind.DEAD:
            return math.ceil(amount / choice.patience)
        case Kind.OTHER:
            turn = choice.patience / TURNS
            pressing = (one for one in choice.waiting(own) if one.is_hinted or one.age >= turn)
            return choice.spent_on(own) + choice.count(pressing)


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


def _overdue(choice: "_Choice", own: list[Page], nightly: int) -> int:
    """How many of a kind's oldest pages must go now, if none is to wait too long."""
    longest = choice.patience
    if own and own[0].kind is Kind.LISTING:  # a pass takes until each has been read
        longest = min(longest, patience(choice.count(own), nightly))
    most = older = 0
    for page in choice.oldest_first(own):
        older += choice.count([page])
        most = max(most, older - max(0, longest - page.age) * nightly)
    return most


class _Choice:
    """The pages that have been chosen so far, and what is left of the budget."""

    def __init__(self, pages: Mapping[Page, int], budget: int) -> None:
        self.budget = budget
        self.amounts = Counter[Page]()
        self.patience = patience(sum(pages.values()), budget)
        self.left = budget - sum(pages[one] for one in pages if one.status is Status.CHARGED)
        self._pages = pages
        records = Counter[tuple[str, Record]]()
        for page, amount in pages.items():
            records[page.step, page.record] += amount
        self._rates = Rates(records)

    def count(self, pages: Iterable[Page]) -> int:
        return sum(self._pages[page] for page in pages)

    def waiting(self, pages: Iterable[Page]) -> list[Page]:
        return [page for page in pages if page.status is Status.WAITING]

    def spent_on(self, pages: Iterable[Page]) -> int:
        """By earlier plans."""
        return self.count(page for page in pages if page.status is not Status.WAITING)

    def take(self, pages: Iterable[Page], most: int) -> int:
        """In their order. Returns how many."""
        taken = 0
        for page in self.waiting(pages):
            amount = min(self._pages[page] - self.amounts[page], most - taken, self.left)
            if amount > 0:
                self.amounts[page] += amount
                self.left -= amount
                taken += amount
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
