"""How often pages change, and what a request is worth. These rules read and write nothing.

Time is counted in visits. A page is taken to change between two visits with some chance of its own,
which its few observations say little about. So the pages of one callback first show which chances
occur among them, and each page's record then weighs those. The worth of a request follows Azar and
others, "Tractable near-optimal policies for crawling" (2018).
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from operator import mul
from typing import NamedTuple

FADING = 0.95  # of a page's record at each observation, since pages change their habits

_CHANCES = tuple(0.95 * 0.6**n for n in range(16))
_CLEARLY_BETTER = 4.0  # in log-likelihood: what several chances must gain over a single one
_ROUNDS = 40
_KINDS = 500  # of record, the commonest, that the chances are fitted to


class Record(NamedTuple):
    """What a page's past requests found."""

    quiet: float = 0  # visits over which it did not change
    changes: float = 0  # requests that found a change
    busy: float = 0  # visits that those spanned

    def rounded(self) -> "Record":
        """Near enough, so that a million pages have few records between them."""
        changes = round(self.changes * 2) / 2
        span = round(self.busy / self.changes) if changes else 0
        return Record(float(f"{round(self.quiet):.2g}"), changes, changes * span)


class Rates:
    """How often the pages of each callback change."""

    def __init__(self, pages: Counter[tuple[str, Record]]) -> None:
        """`pages` counts those of each callback and record."""
        records: dict[str, Counter[Record]] = defaultdict(Counter)
        for (step, record), amount in pages.items():
            records[step][record] = amount
        self._priors = {step: _fit(found.most_common(_KINDS)) for step, found in records.items()}
        self.is_current = lru_cache(maxsize=100_000)(self._is_current)
        self.worth = lru_cache(maxsize=100_000)(self._worth)

    def _is_current(self, step: str, record: Record, age: int) -> float:
        """The chance that the page has not changed since it answered."""
        return sum(weight * (1 - chance) ** age for chance, weight in self._weigh(step, record))

    def _worth(self, step: str, record: Record, age: int) -> float:
        """How many visits of freshness a request now buys. That is little for a page which has
        probably not changed, and also for one that will change again at once."""
        return sum(
            weight * ((1 - (1 - chance) ** age) / chance - age * (1 - chance) ** age)
            for chance, weight in self._weigh(step, record)
        )

    def _weigh(self, step: str, record: Record) -> Iterator[tuple[float, float]]:
        chances, shares = self._priors[step]
        weights = [*map(mul, shares, _likelihoods(record, chances))]
        total = sum(weights)
        return ((chance, weight / total) for chance, weight in zip(chances, weights, strict=True))


def _log_likelihood(record: Record, chance: float) -> float:
    unchanged = record.quiet * math.log1p(-chance)
    if not record.changes:
        return unchanged
    span = max(record.busy / record.changes, 1)
    return unchanged + record.changes * math.log1p(-((1 - chance) ** span))


def _likelihoods(record: Record, chances: Sequence[float]) -> list[float]:
    """Relative to the greatest."""
    logs = [_log_likelihood(record, chance) for chance in chances]
    greatest = max(logs)
    return [math.exp(log - greatest) for log in logs]


def _fit(records: list[tuple[Record, int]]) -> tuple[Sequence[float], Sequence[float]]:
    """The chances that occur among these pages, and the share of each.

    Pages that show no clear differences get a single chance, and so are taken in turn.
    """
    if not (records := [(record, pages) for record, pages in records if any(record)]):
        return [0.05], [1]
    tables = [(_likelihoods(record, _CHANCES), pages) for record, pages in records]
    shares = [1 / len(_CHANCES)] * len(_CHANCES)
    for _ in range(_ROUNDS):  # expectation and maximisation
        amounts = [0.01] * len(_CHANCES)  # no chance is ever ruled out
        for likelihoods, pages in tables:
            scale = pages / sum(map(mul, shares, likelihoods))
            amounts = [
                a + scale * s * x for a, s, x in zip(amounts, shares, likelihoods, strict=True)
            ]
        total = sum(amounts)
        shares = [amount / total for amount in amounts]
    mixed = sum(
        pages
        * (
            math.log(sum(map(mul, shares, likelihoods)))
            + max(_log_likelihood(record, c) for c in _CHANCES)
        )
        for (record, pages), (likelihoods, _) in zip(records, tables, strict=True)
    )
    single, chance = max(
        (sum(pages * _log_likelihood(record, chance) for record, pages in records), chance)
        for chance in (0.95 * 0.9**n for n in range(75))
    )
    return (_CHANCES, shares) if mixed > single + _CLEARLY_BETTER else ([chance], [1])
