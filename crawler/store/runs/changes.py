"""What differs between runs, as a reader sees it. Nothing of this is stored.

An item is known by its content, so one that only moves to another page does not change.
"""

import json
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import Any, NamedTuple

import sqlalchemy as sa

from crawler.grouping import grouped
from crawler.records.work import digest, lasting_key
from crawler.store.db.schema import items
from crawler.store.db.transaction import Transaction


class Version(NamedTuple):
    """An item, in the runs `[start:stop]` of those that were asked about."""

    data: str
    key: bytes | None
    work: int
    start: int
    stop: int


class Change(NamedTuple):
    kind: str  # new, changed or gone
    old: dict[str, Any]
    new: dict[str, Any]
    work: int


def between(tx: Transaction, job: int, before: int, after: int) -> Iterator[Change]:
    """Items pair up by key. A page that lost one without a key, and gained one, has changed it."""

    def touched(table: sa.FromClause) -> sa.ColumnElement[bool]:
        edits = [table.c[name].between(before + 1, after) for name in ("added", "removed")]
        return sa.and_(table.c.job == job, sa.or_(*edits))

    def identity(version: Version) -> bytes:
        key = lasting_key(version.key)
        return b"\0" + key if key else b"\1" + version.work.to_bytes(8)

    edited = items.alias()
    keys = sa.select(edited.c.key).where(touched(edited), edited.c.key.is_not(None))
    keyed = sa.and_(items.c.job == job, items.c.key.in_(keys))
    found = _versions(tx, keyed, touched(items), [before, after])
    for group in grouped((one for one in found if one.stop - one.start == 1), identity):
        if len(group) == 2 and group[0].start != group[1].start:
            old, new = sorted(group, key=lambda one: one.start)
            yield Change("changed", json.loads(old.data), json.loads(new.data), new.work)
            continue
        yield from (Change("gone", json.loads(v.data), {}, v.work) for v in group if not v.start)
        yield from (Change("new", {}, json.loads(v.data), v.work) for v in group if v.start)


def history(tx: Transaction, job: int, runs: Sequence[int]) -> Iterator[Version]:
    """Oldest first."""
    mine = items.c.job == job
    found = _versions(tx, sa.and_(mine, items.c.key.is_not(None)), mine, runs)
    return chain.from_iterable(grouped(found, lambda one: one.start << 44 | one.work))


def canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def _versions(
    tx: Transaction,
    keyed: sa.ColumnElement[bool],
    keyless: sa.ColumnElement[bool],
    runs: Sequence[int],
) -> Iterator[Version]:
    query = sa.select(*items.c["data", "key", "work", "added", "removed"])
    query = query.where(sa.or_(items.c.removed.is_(None), items.c.removed > runs[0]))
    queries = (
        query.where(keyed).order_by(*items.c["key", "place", "id"]),
        query.where(keyless, items.c.key.is_(None)),
    )
    shown = _shown(chain.from_iterable(map(tx.stream, queries)), runs)
    for equal in grouped(shown, lambda one: digest(canonical(json.loads(one.data)))):
        yield from _joined(equal)


def _shown(rows: Iterable[Any], runs: Sequence[int]) -> Iterator[Version]:
    """In each run, the first row of a key hides the others. A mask has a bit for each run."""
    for key, rivals in groupby(rows, lambda row: row.key):
        taken = 0
        for data, _, work, added, removed in rivals:
            stop = len(runs) if removed is None else bisect_left(runs, removed)
            mask = max(0, (1 << stop) - (1 << bisect_left(runs, added))) & ~taken
            taken |= mask if key else 0
            while mask:
                carried = mask + (mask & -mask)
                yield Version(data, key, work, _lowest_bit(mask), _lowest_bit(carried))
                mask &= carried


def _lowest_bit(mask: int) -> int:
    return (mask & -mask).bit_length() - 1


def _joined(equal: list[Version]) -> Iterator[Version]:
    """A version that begins where an equal one ends is the same version."""
    by_stop: dict[int, list[Version]] = defaultdict(list)
    for version in sorted(equal, key=lambda one: one.start):
        if earlier := by_stop[version.start]:
            version = version._replace(start=earlier.pop().start)
        by_stop[version.stop].append(version)
    return chain.from_iterable(by_stop.values())
