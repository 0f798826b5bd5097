"""The policy that spends a budget."""

from collections import Counter

import pytest

from crawler.store.runs.rates import Candidate, Rates, Record, choose

QUIET, BUSY, FRANTIC = Record(quiet=60), Record(quiet=12, changes=8, busy=12), Record(0, 15, 15)
SITE = [Candidate(n, "product", [QUIET, QUIET, BUSY, FRANTIC][n % 4], age=0) for n in range(100)]


def page(id_, record=QUIET, age=2, **facts):
    return Candidate(id_, "product", record, age, **facts)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (page(101, BUSY, age=3), page(102, QUIET, age=3)),
        (page(101, QUIET, age=9), page(102, QUIET, age=8)),
        (page(101, BUSY, age=9), page(102, FRANTIC, age=9)),
        (page(101, is_needed=True), page(102, BUSY, age=9)),
        (page(101, age=1000), page(102, is_needed=True)),
        (page(101, is_forced=True), page(102, age=1000)),
    ],
)
def test_which_of_two_pages_is_more_urgent(first, second):
    chosen = [*choose([*SITE, second, first], budget=30)]
    assert first.id in chosen[: chosen.index(second.id) if second.id in chosen else None]


def test_pages_that_differ_only_by_luck_are_taken_in_turn():
    lucky = [Record(28, 0, 0)] * 43 + [Record(21, 1, 7)] * 40 + [Record(14, 2, 14)] * 15
    pages = [page(n, record, age=1 + n % 7) for n, record in enumerate(lucky)]
    assert {pages[n].age for n in choose(pages, budget=14)} == {7}


def test_the_chance_of_being_current_follows_the_record():
    rates = Rates(Counter((one.step, one.record) for one in SITE))
    assert rates.is_current("product", BUSY, 0) == pytest.approx(1)
    assert rates.is_current("product", BUSY, 1) == pytest.approx(0.65, abs=0.1)
    assert rates.is_current("product", QUIET, 5) > 0.95
