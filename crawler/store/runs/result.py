"""The items that the latest run would give if it were accepted now.

They are derived from each page's answers and from what happened to it in this walk. Nothing is
written, so a result cannot depend on which commands came before.
"""

import json
from collections.abc import Collection, Iterator
from functools import cache
from typing import Any

import sqlalchemy as sa

from crawler.memory.grouping import grouped
from crawler.records.work import Gave, digest
from crawler.store.db.ids import ById
from crawler.store.db.rows import JobRow, RunRow
from crawler.store.db.schema import items, work
from crawler.store.db.transaction import Transaction
from crawler.store.runs import keeping, rivals
from crawler.store.runs.answers import ItemKind
from crawler.store.runs.fates import Fates, shortest_depths
from crawler.store.runs.keeping import Fate, Standing, StoredItem
from crawler.store.runs.phases import rules_of
from crawler.store.runs.rivals import Rival


def in_force(job: JobRow, table: sa.FromClause = items) -> sa.ColumnElement[bool]:
    """The items of each page's latest answer, and of its last good one."""
    is_left = table.c.removed.is_(None) | (table.c.removed > job.accepted)
    return sa.and_(table.c.job == job.id, is_left)


def of_its_page(column: sa.Column[Any]) -> sa.ColumnElement[Any]:
    return sa.select(column).where(work.c.id == items.c.work).scalar_subquery()


def compared(item: dict[str, Any], ignored: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in item.items() if name not in ignored} if ignored else item


def content_of(data: str, ignored: Collection[str]) -> bytes:
    """Equal for two items that differ only in the order of their fields, or in ignored ones."""
    return digest(json.dumps(compared(json.loads(data), ignored), sort_keys=True))


class Result:
    """Holds a few bytes for each page and item, and no transaction."""

    def __init__(self, tx: Transaction, job: JobRow, run: RunRow) -> None:
        self.job, self.run, self.fates = job, run, Fates(tx, job, run)
        self.standings, self._shown = ById(), ById()
        keeps_keyless = False
        for item in self.stored_items(tx):
            self.standings[item.id] = standing = self._standing(item)
            self._shown[item.id] = standing != Standing.OUT and item.kind != ItemKind.INPUT
            keeps_keyless |= standing == Standing.KEPT and item.key is None
        self._hide_rivals(tx)
        if keeps_keyless:
            self._hide_doubles(tx)

    def shows(self, item: int) -> bool:
        return bool(self._shown[item])

    def is_stale(self, item: int, page: int) -> bool:
        standing = self.standings[item]
        is_kept = standing == Standing.KEPT and self.fates.of[page] == Fate.KEPT
        return bool(is_kept or standing == Standing.MISSING)

    def total(self) -> int:
        return sum(1 for _ in self._shown.having(True))

    def staleness(self, tx: Transaction) -> tuple[int, float | None]:
        """How many items are stale, and when the oldest of them was last seen."""
        if next(self.standings.having(Standing.KEPT, Standing.MISSING), None) is None:
            return 0, None
        seen = sa.func.coalesce(items.c.seen, work.c.seen)
        query = sa.select(items.c.id, items.c.work, seen).join(work, work.c.id == items.c.work)
        amount, oldest = 0, None
        for id_, page, time in tx.stream(query.where(in_force(self.job))):
            if self.shows(id_) and self.is_stale(id_, page):
                amount, oldest = amount + 1, min(time, oldest or time)
        return amount, oldest

    def stored_items(self, tx: Transaction) -> Iterator[StoredItem]:
        page_missed = of_its_page(work.c.missed) if self.fates.in_doubt else sa.literal(0)
        query = sa.select(*items.c[StoredItem._fields[:-1]], page_missed).where(in_force(self.job))
        return map(StoredItem._make, tx.stream(query, 2000))

    def was_shown(self, item: Any) -> bool:
        """By the last accepted run, for a row that is in force."""
        return bool(item.added <= self.job.accepted and not item.hidden)

    def _standing(self, item: StoredItem) -> Standing:
        fates = self.fates
        return keeping.standing(
            item,
            fates.of[item.work],
            accepted=self.job.accepted,
            is_replayed=fates.replayed[item.work],
            in_doubt=fates.in_doubt,
            is_new_visit=fates.is_new_visit,
        )

    def _hide_rivals(self, tx: Transaction) -> None:
        other = items.alias()
        shared = sa.select(other.c.key).where(in_force(self.job, other), other.c.key.is_not(None))
        shared = shared.group_by(other.c.key).having(sa.func.count() > 1)
        name = sa.func.coalesce(work.c.url, work.c.key).label("name")
        query = sa.select(
            *items.c["id", "work", "key", "added", "hidden"],
            *work.c["seen_at", "depth", "gives"],
            name,
        ).join(work, work.c.id == items.c.work)

        def placed(row: Any) -> Rival:
            is_copy = bool((row.gives or 0) & Gave.COPY)
            rival = self._rival(row)
            return rival._replace(
                seen_at=row.seen_at, depth=row.depth, name=row.name, is_copy=is_copy
            )

        found = (
            (row.key, placed(row))
            for row in tx.stream(query.where(in_force(self.job), items.c.key.in_(shared)))
            if self.standings[row.id]
        )
        depths = cache(lambda: shortest_depths(tx, self.job))

        def shortest(rival: Rival) -> int:
            return int(depths()[rival.page] or rival.depth + 1)

        for group in grouped(found, lambda pair: pair[0]):
            winner = rivals.winner([rival for _, rival in group], shortest)
            for _, rival in group:
                self._shown[rival.id] = rival.id == winner.id

    def _hide_doubles(self, tx: Transaction) -> None:
        ignored = rules_of(self.job).ignore_fields
        query = sa.select(*items.c["id", "work", "data", "added", "hidden"])
        keyless = (in_force(self.job), items.c.key.is_(None), items.c.kind != ItemKind.INPUT)
        found = (
            (
                content_of(row.data, ignored),
                self._rival(row)._replace(was_shown=self.was_shown(row)),
            )
            for row in tx.stream(query.where(*keyless))
        )
        for group in grouped(found, lambda pair: pair[0]):
            for double in rivals.doubles([rival for _, rival in group]):
                self._shown[double.id] = False

    def _rival(self, row: Any) -> Rival:
        """An item that a reparse made of an old page takes the place of the one it had."""
        standing = self.standings[row.id]
        was_shown = not row.hidden if standing == Standing.KEPT else self.was_shown(row)
        return Rival(row.id, row.work, standing, was_shown)
