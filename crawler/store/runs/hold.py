"""Measuring a run against the accepted one before it, to tell whether it must be held."""

import json
from collections import Counter, defaultdict
from typing import Any, NamedTuple

import sqlalchemy as sa

from crawler import jsontext
from crawler.secrets import redact
from crawler.store.db.schema import work
from crawler.store.db.transaction import Transaction
from crawler.store.runs import answers, changes

_FEWEST = 20  # smaller counts are not checked
_EXAMPLES = 3
_SHOWN = 20


class Drop(NamedTuple):
    field: str | None  # None for the number of items
    before: int
    after: int
    examples: list[str]


class Measure(NamedTuple):
    new: int
    changed: int
    gone: int
    drops: list[Drop]


def measure(tx: Transaction, job: int, base: int, run: int, max_drop: float) -> Measure:
    kinds, lost = Counter[str](), Counter[str | None]()
    examples: dict[str | None, set[int]] = defaultdict(set)
    for kind, old, new, page in changes.between(tx, job, base, run):
        kinds[kind] += 1
        had = set() if kind == "new" else _filled(old)
        has = set() if kind == "gone" else _filled(new)
        lost.subtract(has - had)
        for field in had - has:
            lost[field] += 1
            if len(examples[field]) < _EXAMPLES:
                examples[field].add(page)
    drops = []
    # The difference alone clears nearly every run, with no need to read all the items.
    if max_drop < 1 and any(amount > max_drop * _FEWEST for amount in lost.values()):
        left = Counter(f for item in answers.read(tx, job, run) for f in _filled(json.loads(item)))
        for field, amount in lost.most_common():
            if (before := left[field] + amount) >= _FEWEST and amount > max_drop * before:
                drops.append(Drop(field, before, left[field], _names(tx, examples[field])))
    drops.sort(key=lambda drop: drop.field is not None)
    return Measure(kinds["new"], kinds["changed"], kinds["gone"], drops[:_SHOWN])


def _filled(item: dict[str, Any]) -> set[str | None]:
    return {None, *(name for name, value in item.items() if not jsontext.is_empty(value))}


def _names(tx: Transaction, ids: set[int]) -> list[str]:
    query = sa.select(sa.func.coalesce(work.c.url, work.c.key)).where(work.c.id.in_(ids))
    return [*map(redact, tx.execute(query.order_by(work.c.id)).scalars())]
