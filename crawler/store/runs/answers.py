"""Storing a page's answer: its items, and the digests of the work that it leads to.

The rows with no `removed` are the page's latest answer, and those that the last accepted run had
are its last good one. A row that is in both is stored once, so a run writes only its difference.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple, TypeVar

import sqlalchemy as sa

from crawler.memory.grouping import chunks
from crawler.records.work import Item
from crawler.store.db.schema import items, links
from crawler.store.db.transaction import Transaction

New = TypeVar("New", bound=NamedTuple)

DIGEST = 16  # bytes

_PART = 2**20


class ItemKind(IntEnum):
    """The numbers are stored."""

    CALLBACK = 0
    ERRBACK = 1
    INPUT = 2  # what a redirected input row gave; only `--with-input` shows it


class Answer(NamedTuple):
    items: list[Item]
    links: bytes | None  # None leaves the stored links as they are
    kind: ItemKind = ItemKind.CALLBACK
    is_first: bool = False  # so the page has no rows to compare it with


class _NewItem(NamedTuple):
    job: int
    work: int
    key: bytes | None
    data: str
    types: str | None
    kind: int
    added: int


class _ItemRow(NamedTuple):
    id: int
    added: int
    removed: int | None
    work: int
    key: bytes | None
    data: str
    types: str | None
    kind: int
    missed: int


class _NewLinks(NamedTuple):
    job: int
    work: int
    digests: bytes
    added: int


class _LinksRow(NamedTuple):
    id: int
    added: int
    removed: int | None
    work: int
    digests: bytes


class _Removed(NamedTuple):
    id: int
    removed: int | None


class Answers:
    """Writes to `run`, and leaves what `accepted` had as it is."""

    def __init__(self, tx: Transaction, job: int, run: int, accepted: int) -> None:
        self._tx, self._job, self._run, self._accepted = tx, job, run, accepted

    def store(self, answers: dict[int, Answer]) -> None:
        self._store_items(answers)
        self._store_links({id_: one for id_, one in answers.items() if one.links is not None})

    def store_and_count(self, answers: dict[int, Answer]) -> int:
        """Returns by how much the number of items grew, with each key counted once."""
        old = [row for row in self._items_of(answers) if row.removed is None]
        new = [row for id_, answer in answers.items() for row in self._rows_of(id_, answer)]
        change = Counter(row.key for row in new if row.kind != ItemKind.INPUT)
        change.subtract(row.key for row in old if row.kind != ItemKind.INPUT)
        keys = [key for key, amount in change.items() if key and amount]
        before = self._present(keys)
        self.store(answers)
        return change[None] + self._present(keys) - before

    def _items_of(self, answers: dict[int, Answer]) -> Iterator[_ItemRow]:
        """An item that only doubt keeps is no longer part of its page's answer."""
        known = (id_ for id_, answer in answers.items() if not answer.is_first)
        found = self._tx.lookup(_ItemRow, items.c.work, known, in_force_after=self._accepted)
        return (row for row in found if not row.missed)

    def _rows_of(self, id_: int, answer: Answer) -> Iterator[_NewItem]:
        """Of a page's items with one key, the first stands."""
        keys: set[bytes | None] = set()
        for data, key, types in answer.items:
            if key is None or key not in keys:
                keys.add(key)
                own_key = None if answer.kind == ItemKind.INPUT else key
                yield _NewItem(self._job, id_, own_key, data, types, int(answer.kind), self._run)

    def _store_items(self, answers: dict[int, Answer]) -> None:
        old = [(row, _content(row)) for row in self._items_of(answers)]
        new = [row for id_, answer in answers.items() for row in self._rows_of(id_, answer)]
        self._replace(items, old, [(row, _content(row)) for row in new])

    def _store_links(self, answers: dict[int, Answer]) -> None:
        known = (id_ for id_, answer in answers.items() if not answer.is_first)
        old = self._tx.lookup(_LinksRow, links.c.work, known, in_force_after=self._accepted)
        new = [
            _NewLinks(self._job, id_, answer.links[at : at + _PART], self._run)
            for id_, answer in answers.items()
            if answer.links
            for at in range(0, len(answer.links), _PART)
        ]
        stored = [(row, (row.work, row.digests)) for row in old]
        self._replace(links, stored, [(row, (row.work, row.digests)) for row in new])

    def _replace(
        self,
        table: sa.Table,
        old: Iterable[tuple[_ItemRow | _LinksRow, Hashable]],
        new: Iterable[tuple[New, Hashable]],
    ) -> None:
        """Each row comes with its content. What comes again unchanged keeps its row."""
        spare: dict[Hashable, list[_ItemRow | _LinksRow]] = defaultdict(list)
        for stored, content in sorted(old, key=lambda pair: -pair[0].id):
            spare[content].append(stored)
        added, changed, dropped = [], [], []
        for row, content in new:
            if not (equal := spare.get(content)):
                added.append(row)
            elif (stored := equal.pop()).removed:
                changed.append(_Removed(stored.id, None))
        for stored in (stored for rows in spare.values() for stored in rows):
            if stored.added > self._accepted:
                dropped.append(stored.id)
            elif not stored.removed:
                changed.append(_Removed(stored.id, self._run))
        self._tx.delete(table.c.id, dropped)
        self._tx.update(table, changed)
        self._tx.insert(table, added)

    def _present(self, keys: list[bytes]) -> int:
        """Each key is one probe, however many pages repeat it."""
        tx = self._tx
        where = f"job={self._job} AND {tx.quote('key')}={tx.mark} AND removed IS NULL"
        probe = f"EXISTS(SELECT 1 FROM {items.name} WHERE {where})"
        return sum(
            sum(tx.sql(f"SELECT {','.join([probe] * len(chunk))}", chunk).fetchall()[0])
            for chunk in chunks(keys, 32)
        )


def _content(row: _NewItem | _ItemRow) -> Hashable:
    return row.work, row.key, row.data, row.types, row.kind


def latest_links(tx: Transaction, pages: Iterable[int], accepted: int) -> set[bytes]:
    found = tx.lookup(_LinksRow, links.c.work, pages, in_force_after=accepted)
    return _digests(row for row in found if row.removed is None)


def good_links(tx: Transaction, pages: Iterable[int], accepted: int) -> set[bytes]:
    found = tx.lookup(_LinksRow, links.c.work, pages, in_force_after=accepted)
    return _digests(row for row in found if row.added <= accepted)


def _digests(rows: Iterable[_LinksRow]) -> set[bytes]:
    parts = (row.digests for row in rows)
    return {part[at : at + DIGEST] for part in parts for at in range(0, len(part), DIGEST)}
