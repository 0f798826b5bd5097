"""How a budget is spent."""

import random
from collections import Counter

import pytest

from crawler.store.runs.planner import Kind, Page, Status, patience, plan
from crawler.store.runs.rates import Rates, Record

QUIET, BUSY, FRANTIC = Record(quiet=60), Record(quiet=12, changes=8, busy=12), Record(0, 15, 15)


def product(record=QUIET, age=2, **facts):
    return Page(Kind.OTHER, "product", age, record)._replace(**facts)


SITE = {product(QUIET, 0): 50, product(BUSY, 0): 25, product(FRANTIC, 0): 25}
LISTING = Page(Kind.LISTING, "parse", age=1, is_listing=True)


def by_kind(pages, budget, visit=0, is_first=False):
    kinds = Counter()
    for page, amount in plan(pages, budget, visit=visit, is_first=is_first).amounts.items():
        kinds[page.kind] += amount
    return kinds


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (product(BUSY, age=3), product(QUIET, age=3)),
        (product(QUIET, age=9), product(QUIET, age=8)),
        (product(BUSY, age=9), product(FRANTIC, age=9)),
        (product(is_hinted=True), product(BUSY, age=9)),
        (product(age=1000), product(is_hinted=True)),
        (Page(Kind.NEW, priority=1), Page(Kind.NEW)),
        (product(age=1), product(age=0, kind=Kind.DEAD, status=Status.FREE)),
    ],
)
def test_which_of_two_pages_is_more_urgent(first, second):
    assert plan(SITE | {second: 1, first: 1}, 1, visit=0, is_first=False).amounts == {first: 1}


def test_pages_that_differ_only_by_luck_are_taken_in_turn():
    lucky = [Record(28, 0, 0)] * 43 + [Record(21, 1, 7)] * 40 + [Record(14, 2, 14)] * 15
    pages = Counter(product(record, age=1 + n % 7) for n, record in enumerate(lucky))
    assert {page.age for page in plan(pages, 14, visit=0, is_first=False).amounts} == {7}


def test_the_chance_of_being_current_follows_the_record():
    rates = Rates(Counter({(page.step, page.record): amount for page, amount in SITE.items()}))
    assert rates.is_current("product", BUSY, 0) == pytest.approx(1)
    assert rates.is_current("product", BUSY, 1) == pytest.approx(0.65, abs=0.1)
    assert rates.is_current("product", QUIET, 5) > 0.95


@pytest.mark.parametrize(("listings", "chosen"), [(10, 10), (11, 7)])
def test_listings_are_read_together_if_they_fit_in_half(listings, chosen):
    pages = {LISTING: listings, Page(Kind.NEW): 100, product(age=50): 100}
    assert by_kind(pages, 20)[Kind.LISTING] == chosen


@pytest.mark.parametrize("budget", [1, 2, 5, 40])
def test_no_kind_starves_another(budget):
    pages = {Page(kind, age=1000): 100 for kind in Kind}
    nights = sum((by_kind(pages, budget, visit) for visit in range(len(Kind))), Counter())
    assert nights.keys() == set(Kind)


def test_only_what_was_sent_is_charged():
    sent, barred = product(status=Status.CHARGED), Page(Kind.DEAD, status=Status.FREE)
    assert by_kind({sent: 3, barred: 50, product(): 100}, 10) == {Kind.OTHER: 7}


def test_a_chain_of_new_listings_has_room_up_to_half_of_the_budget():
    cursor = LISTING._replace(kind=Kind.NEW)
    pages = {LISTING._replace(status=Status.CHARGED): 2, cursor: 1, product(age=50): 100}
    chosen = plan(pages, 20, visit=0, is_first=False)
    assert (chosen.amounts[cursor], chosen.room) == (1, 7)


def test_a_quiet_page_is_requested_before_it_would_turn_stale():
    """They all answered on one night, so they cannot all wait until the last."""
    records = [BUSY] * 40 + [QUIET] * 160
    ages, budget = [0] * len(records), 20
    for visit in range(70):
        pages = [product(record, age + 1) for record, age in zip(records, ages, strict=True)]
        left = plan(Counter(pages), budget, visit=visit, is_first=False).amounts
        for n, page in enumerate(pages):
            ages[n] = 0 if left[page] > 0 else page.age
            left[page] -= 1
        assert max(ages) <= patience(len(pages), budget)


@pytest.mark.parametrize("seed", range(20))
def test_a_plan_keeps_to_the_budget_and_a_last_one_wastes_none(seed):
    chance = random.Random(seed)
    budget = chance.choice([1, 3, 10, 50, 500])
    pages = Counter()
    for kind in chance.choices([*Kind], k=6):
        is_listing = kind is Kind.LISTING or chance.random() < 0.2
        pages[Page(kind, age=chance.randrange(40), is_listing=is_listing)] += chance.randint(1, 60)
    for is_first in (True, False):
        amounts, room = plan(pages, budget, visit=seed, is_first=is_first)
        assert amounts <= pages and amounts.total() + room <= budget
    assert room or amounts.total() == min(budget, pages.total())
