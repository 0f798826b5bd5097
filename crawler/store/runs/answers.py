"""Items and links, as each run left them.

A row belongs to the runs from `added` up to, and not including, `removed`. What comes again
unchanged keeps its row, so a run writes only its difference from the one before.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from crawler.records.work import Item, Tallies, lasting_key
from crawler.store.db.schema import items, links, tallies
from crawler.store.db.transaction import Transaction, chunks
from crawler.store.frontier.counts import Counts

ITEMS = ("total", "items")  # the tally of the latest run's, with each key counted once
DIGEST = 16

_PART = 2**20
_DEEPEST = 2**14


class _NewItem(NamedTuple):
    job: int
    work: int
    key: bytes | None
    data: str
    place: int
    added: int


class _ItemRow(NamedTuple):
    id: int
    work: int
    key: bytes | None
    data: str
    place: int
    added: int


class _NewLinks(NamedTuple):
    job: int
    work: int
    digests: bytes
    added: int


class _LinksRow(NamedTuple):
    id: int
    work: int
    digests: bytes
    added: int


class _Removed(NamedTuple):
    id: int
    removed: int | None


def visible(run: int, table: sa.FromClause = items) -> sa.ColumnElement[bool]:
    return sa.and_(table.c.added <= run, sa.or_(table.c.removed.is_(None), table.c.removed > run))


def replace_items(
    counts: Counts, run: int, fresh: dict[int, tuple[int, list[Item]]], replaced: Iterable[int]
) -> None:
    """`fresh` has each row's depth and items. Of those with one key, the shallowest stands."""
    tx = counts.tx
    old: dict[tuple[int, Item], list[_ItemRow]] = defaultdict(list)
    places = {}  # a new version keeps the place of the old, so the same page goes on winning
    for row in sorted(tx.lookup(_ItemRow, items.c.work, replaced, live=True), reverse=True):
        old[row.work, Item(row.data, row.key)].append(row)
        places[row.work, lasting_key(row.key)] = row.place
    added = []
    for id_, (depth, found) in fresh.items():
        place = min(depth, _DEEPEST) << 48 | id_
        for item in _first_of_each_key(found):
            if old and old.get((id_, item)):
                old[id_, item].pop()
            else:
                own = places.get((id_, lasting_key(item.key)), place)
                added.append(_NewItem(counts.job, id_, item.key, item.data, own, run))
    removed = [row for rows in old.values() for row in rows]

    change = Counter(row.key for row in added)
    change.subtract(row.key for row in removed)
    counts.tallies[ITEMS] += change.pop(None, 0)
    keys = [key for key, amount in change.items() if amount]
    if keys:
        # This lock makes workers take turns, so that two cannot both count a key as new.
        counts.add_tallies(Tallies({ITEMS: 0}))
    before = _present(counts, keys)
    _retire(tx, items, run, removed)
    tx.insert(items, added)
    counts.tallies[ITEMS] += _present(counts, keys) - before


def _first_of_each_key(found: list[Item]) -> Iterable[Item]:
    firsts: dict[bytes | int, Item] = {}
    for number, item in enumerate(found):
        firsts.setdefault(item.key or number, item)
    return firsts.values()


def _present(counts: Counts, keys: list[bytes | None]) -> int:
    """Each key is one probe, however many pages repeat it."""
    tx = counts.tx
    where = f"job={counts.job} AND {tx.quote('key')}={tx.mark} AND removed IS NULL"
    probe = f"EXISTS(SELECT 1 FROM {items.name} WHERE {where})"
    return sum(
        sum(tx.sql(f"SELECT {','.join([probe] * len(chunk))}", chunk).fetchall()[0])
        for chunk in chunks(keys, 32)
    )


def _retire(tx: Transaction, table: sa.Table, run: int, rows: Sequence[Any]) -> None:
    tx.delete(table.c.id, [row.id for row in rows if row.added == run])
    tx.update(table, [_Removed(row.id, run) for row in rows if row.added != run])


def replace_links(
    counts: Counts, run: int, fresh: dict[int, bytes], replaced: Iterable[int] = ()
) -> None:
    old = {(row.work, row.digests): row for row in _links(counts.tx, replaced)}
    parts = [
        (id_, digests[at : at + _PART])
        for id_, digests in fresh.items()
        for at in range(0, len(digests), _PART)
    ]
    added = [_NewLinks(counts.job, *part, run) for part in parts if not old.pop(part, None)]
    _retire(counts.tx, links, run, [*old.values()])
    counts.tx.insert(links, added)


def _links(tx: Transaction, ids: Iterable[int]) -> Iterable[_LinksRow]:
    return tx.lookup(_LinksRow, links.c.work, ids, live=True)


def linked_from(tx: Transaction, ids: Iterable[int]) -> set[bytes]:
    return _digests(row.digests for row in _links(tx, ids))


def with_past_links(tx: Transaction, id_: int, fresh: bytes) -> bytes:
    """These links, and all that the row has had since the last accepted run."""
    past = [row.digests for row in tx.lookup(_LinksRow, links.c.work, [id_])]
    return b"".join(sorted(_digests([fresh, *past])))


def _digests(parts: Iterable[bytes]) -> set[bytes]:
    return {part[at : at + DIGEST] for part in parts for at in range(0, len(part), DIGEST)}


def restore(tx: Transaction, run: int, ids: list[int]) -> None:
    """Give these rows the items and links that they had in that run."""
    for table in (items, links):
        theirs = table.c.work.in_(ids)
        tx.execute(sa.delete(table).where(theirs, table.c.added > run))
        tx.execute(sa.update(table).where(theirs, table.c.removed > run).values(removed=None))


def set_removed(tx: Transaction, query: sa.Select[Any], run: int | None) -> None:
    """Of the items whose ids the query gives."""
    tx.update(items, [_Removed(id_, run) for id_ in tx.execute(query).scalars().all()])


def recount(tx: Transaction, job: int) -> None:
    keyless = sa.func.count() - sa.func.count(items.c.key)
    query = sa.select(keyless + sa.func.count(items.c.key.distinct()))
    total = tx.scalar(query.where(items.c.job == job, items.c.removed.is_(None)))
    tally = (tallies.c.job == job, tallies.c.kind == ITEMS[0], tallies.c.name == ITEMS[1])
    tx.execute(sa.update(tallies).where(*tally).values(amount=total))


def read(tx: Transaction, job: int, run: int) -> Iterator[str]:
    """The items of a run, one for each key, in the order in which they were stored."""
    mine = items.c.job == job
    query = sa.select(items.c.data).where(mine, visible(run)).order_by(items.c.id)
    if tx.scalar(sa.select(items.c.id).where(mine, items.c.key.is_not(None)).limit(1)):
        order = items.c.place, items.c.id
        rank = sa.func.row_number().over(partition_by=items.c.key, order_by=order).label("n")
        ranked = sa.select(*items.c["id", "key"], rank).where(mine, visible(run)).subquery()
        first = sa.select(ranked.c.id).where(sa.or_(ranked.c.key.is_(None), ranked.c.n == 1))
        query = sa.select(items.c.data).where(items.c.id.in_(first)).order_by(items.c.id)
    yield from tx.stream(query).scalars()
