"""What differs between runs, as a reader sees it. Nothing of this is stored.

An item is known by its content, so one that only moves to another page does not change. Where a
`Result` is given, it stands for the last of the runs, which is not accepted yet.
"""

import json
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import sqlalchemy as sa

from crawler.memory.grouping import grouped
from crawler.records.work import lasting_key
from crawler.store.db.rows import JobRow
from crawler.store.db.schema import items
from crawler.store.db.transaction import Transaction
from crawler.store.runs.phases import rules_of
from crawler.store.runs.result import Result, content_of

SAME = "same"


class Version(NamedTuple):
    """An item, in the runs `[start:stop]` of those that were asked about."""

    id: int
    data: str
    types: str | None
    key: bytes | None
    work: int
    start: int
    stop: int

    @property
    def fields(self) -> dict[str, Any]:
        return dict(json.loads(self.data))


class Change(NamedTuple):
    kind: str  # new, changed, gone or `SAME`
    old: Version | None
    new: Version | None


def between(
    tx: Transaction, job: JobRow, before: int, after: int, result: Result | None = None
) -> Iterator[Change]:
    """Items pair up by content, and then by key.

    A page that lost one item without a key, and gained one, has changed it.
    """
    edits = [items.c[name].between(before + 1, after) for name in ("added", "removed")]
    touched = sa.true() if result else sa.or_(*edits)
    found = _versions(tx, job, [before, after], result, touched)
    moved = (version for version in found if version.stop - version.start == 1)
    pairs = (pair for equal in _by_content(job, moved) for pair in _paired(equal))
    for group in grouped(pairs, _identity):
        kinds = sorted(change.kind for change in group)
        if kinds == ["gone", "new"]:
            gone, new = sorted(group, key=lambda change: change.kind)
            yield Change("changed", gone.old, new.new)
        else:
            yield from group


def history(
    tx: Transaction, job: JobRow, runs: Sequence[int], result: Result | None = None
) -> Iterator[Version]:
    """Oldest first."""
    found = _versions(tx, job, runs, result, sa.true())
    joined = chain.from_iterable(map(_joined, _by_content(job, found)))
    return chain.from_iterable(grouped(joined, lambda one: one.start << 44 | one.work))


def _versions(
    tx: Transaction,
    job: JobRow,
    runs: Sequence[int],
    result: Result | None,
    which: sa.ColumnElement[bool],
) -> Iterator[Version]:
    query = sa.select(*items.c["id", "data", "types", "key", "work", "added", "removed", "hidden"])
    is_left = items.c.removed.is_(None) | (items.c.removed > runs[0])
    last = len(runs) - 1
    for row in tx.stream(query.where(items.c.job == job.id, is_left, which)):
        start = len(runs) if row.hidden else bisect_left(runs, row.added)
        stop = len(runs) if row.removed is None else bisect_left(runs, row.removed)
        if result and result.shows(row.id):
            start = min(start, last)
            stop = len(runs)
        elif result:
            stop = min(stop, last)
        if start < stop:
            yield Version(row.id, row.data, row.types, row.key, row.work, start, stop)


def _by_content(job: JobRow, versions: Iterable[Version]) -> Iterator[list[Version]]:
    ignored = rules_of(job).ignore_fields
    return grouped(versions, lambda version: content_of(version.data, ignored))


def _paired(equal: list[Version]) -> Iterator[Change]:
    old = [version for version in equal if not version.start]
    new = [version for version in equal if version.start]
    yield from (Change(SAME, *pair) for pair in zip(old, new, strict=False))
    yield from (Change("gone", version, None) for version in old[len(new) :])
    yield from (Change("new", None, version) for version in new[len(old) :])


def _identity(change: Change) -> bytes:
    version = change.new or change.old
    assert version
    if change.kind == SAME:
        return b"=" + version.id.to_bytes(8)
    key = lasting_key(version.key)
    return b"\0" + key if key else b"\1" + version.work.to_bytes(8)


def _joined(equal: list[Version]) -> Iterator[Version]:
    """A version that begins where an equal one ends is the same version."""
    by_stop: dict[int, list[Version]] = defaultdict(list)
    for version in sorted(equal, key=lambda one: one.start):
        if earlier := by_stop[version.start]:
            version = version._replace(start=earlier.pop().start)
        by_stop[version.stop].append(version)
    return chain.from_iterable(by_stop.values())
