"""What the accepted runs say of a page."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import sqlalchemy as sa

from crawler.records.work import ANSWERS, PARTS
from crawler.store.db.schema import accepted, tallies, work
from crawler.store.db.transaction import Transaction

LISTING = "listing"  # the tally of the callbacks that have yielded requests or several items
WITH_PAST = work.outerjoin(accepted, accepted.c.work == work.c.id)

_FALSE_HINTS = 2  # in a row, after which a page's hints no longer count


class Past(NamedTuple):
    """Its accepted answer. There is none if it has no `seen`."""

    work: int
    url: str | None
    step: str | None
    spec: str | None
    checksum: int | None
    response: int | None
    target: int | None
    seen: float | None
    visit: int | None
    basis: int | None
    gives: int | None
    missing_since: int
    missing_in: int | None = None


def of(tx: Transaction, rows: Iterable[int]) -> dict[int, Past]:
    return {past.work: past for past in tx.lookup(Past, accepted.c.work, rows)}


def listings(tx: Transaction, job: int) -> frozenset[str]:
    named = sa.select(tallies.c.name).where(tallies.c.job == job, tallies.c.kind == LISTING)
    return frozenset(tx.execute(named).scalars())


def costs(tx: Transaction, job: int) -> dict[str | None, float]:
    """The requests that a page of each callback has taken on average, with those of `self.fetch`.

    None is for all callbacks together. One that has made no such request is left out.
    """
    query = sa.select(*tallies.c["kind", "name", "amount"]).where(tallies.c.job == job)
    amounts = Counter[tuple[str, str | None]]()
    for kind, step, amount in tx.execute(query.where(tallies.c.kind.in_([ANSWERS, PARTS]))):
        amounts.update({(kind, step): amount, (kind, None): amount})
    steps = [step for kind, step in amounts if kind == PARTS]
    return {step: 1 + amounts[PARTS, step] / max(1, amounts[ANSWERS, step]) for step in steps}


def has_hint(request: sa.Table) -> sa.ColumnElement[bool]:
    """Whether a page's `meta` or `lastmod` has changed since it was last requested."""
    has_new_date = sa.func.coalesce(request.c.checksum != accepted.c.checksum, False)
    has_new_meta = request.c.spec.is_distinct_from(accepted.c.spec)
    return sa.or_(accepted.c.hinted == 1, has_new_date, has_new_meta)


HEEDS_HINT = has_hint(work) & (accepted.c.false_hints < _FALSE_HINTS)
