"""Storing a page's answer: its items, the digests of the work that it leads to, and their source.

The rows with no `removed` are the page's latest answer, and those that the last accepted run had
are its accepted one. A row that is in both is stored once, so a run writes only its difference.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from struct import iter_unpack
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa

from crawler.memory.grouping import chunks
from crawler.records.work import Census, Claim, Gave, ItemKind, Mode, State, Tallies
from crawler.store.db.rows import JobRow
from crawler.store.db.schema import accepted, answers, items, links, work
from crawler.store.db.transaction import KEYS, Transaction
from crawler.store.frontier.counts import ITEMS, Counts
from crawler.store.frontier.walk import Answer
from crawler.store.runs.past import LISTING

New = TypeVar("New", bound=NamedTuple)

DIGEST = 16  # bytes

_PART = 2**20
_MOST_COMPARED = 50_000  # items, in the search for the values that they share


class _Age(NamedTuple):
    work: int
    seen: float | None
    visit: int


class _AnswerRow(NamedTuple):
    work: int
    job: int
    draft: int
    url: str | None
    step: str
    spec: str | None
    checksum: int | None
    response: int | None
    target: int | None
    seen: float | None
    visit: int
    basis: int | None
    by_errback: int
    gives: int
    fingerprint: int | None
    dropped: str | None


class _NewItem(NamedTuple):
    job: int
    work: int
    key: bytes | None
    data: str
    types: str | None
    kind: int
    added: int
    appeared: int


class _ItemRow(NamedTuple):
    id: int
    added: int
    removed: int | None
    work: int
    key: bytes | None
    data: str
    types: str | None
    kind: int
    missing_since: int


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
    """Writes to `run`, and leaves what the accepted run had as it is."""

    def __init__(self, counts: Counts, job: JobRow, run: int, basis: int | None) -> None:
        self._counts = counts
        self._tx = counts.tx
        self._job = job
        self._run = run
        self._basis = basis

    def record(self, found: Mapping[int, Answer], *, is_counted: bool) -> None:
        """The items of a run that readers can see are counted as they come."""
        tx = self._tx
        latest = {row.work: row for row in tx.lookup(_Age, answers.c.work, found)}
        ages = self._ages(found, latest)
        given = {id_: one for id_, one in found.items() if one.items is not None}
        # Only a row that has answered before has items and links to compare with.
        known = [id_ for id_ in given if self._job.accepted or id_ in latest]
        old = tx.lookup(_ItemRow, items.c.work, known, in_force_after=self._job.accepted)
        own = [row for row in old if not row.missing_since]  # the rest are no longer its page's
        new = [row for id_, one in given.items() for row in self._items(id_, one, ages[one.source])]
        if is_counted:
            self._replace_and_count(own, new)
        else:
            self._replace_items(own, new)
        self._replace_links(given, known)

        tx.delete(answers.c.work, (id_ for id_ in given if id_ in latest))
        standing = {id_: one for id_, one in given.items() if _stands(one)}
        tx.insert(answers, [self._row(id_, one, ages[one.source]) for id_, one in standing.items()])
        if quiet := [id_ for id_ in latest if id_ not in given]:  # their errback gave nothing
            tx.set(
                answers, quiet, gives=sa.case((answers.c.by_errback == 1, 0), else_=answers.c.gives)
            )
        for one in standing.values():
            is_listing = one.links or len(one.items or ()) > 1
            if is_listing and one.kind == ItemKind.CALLBACK and one.asked:
                self._counts.tallies[LISTING, one.asked.step] += 1

    def _ages(self, found: Mapping[int, Answer], latest: dict[int, _Age]) -> dict[int, _Age]:
        """For each claimed row, when the site gave the response that its answer is made of."""
        tx = self._tx
        now = _Age(0, tx.now, self._job.visit)
        ages = {one.source: now._replace(seen=one.fetched or tx.now) for one in found.values()}
        older = {one.source for one in found.values() if one.mode > Mode.REPLAY}
        replayed = {one.source for one in found.values() if one.mode == Mode.REPLAY}
        ages |= {row.work: row for row in tx.lookup(_Age, accepted.c.work, older)}
        # The site may have confirmed a response in this visit that it gave in an earlier one.
        ages |= {
            id_: age for id_, age in latest.items() if id_ in replayed and age.visit == now.visit
        }
        return ages

    def _row(self, id_: int, answer: Answer, age: _Age) -> _AnswerRow:
        assert answer.asked
        return _AnswerRow(
            id_,
            self._job.id,
            self._job.draft,
            *answer.asked,
            response=answer.response,
            target=answer.target,
            seen=age.seen,
            visit=age.visit,
            basis=self._basis,
            by_errback=int(answer.kind == ItemKind.ERRBACK),
            gives=answer.gives,
            fingerprint=answer.fingerprint,
            dropped=answer.dropped,
        )

    def _items(self, id_: int, answer: Answer, age: _Age) -> Iterator[_NewItem]:
        """Of a page's items with one key, the first stands."""
        keys: set[bytes | None] = set()
        kind = int(answer.kind)
        for data, key, types in answer.items or ():
            if key is None or key not in keys:
                keys.add(key)
                own_key = None if kind == ItemKind.INPUT else key
                yield _NewItem(self._job.id, id_, own_key, data, types, kind, self._run, age.visit)

    def _replace_and_count(self, old: list[_ItemRow], new: list[_NewItem]) -> None:
        """Each key is counted once."""
        change = Counter(row.key for row in new if row.kind != ItemKind.INPUT)
        change.subtract(r.key for r in old if r.kind != ItemKind.INPUT and r.removed is None)
        keys = [key for key, amount in change.items() if key and amount]
        if keys:  # this lock makes workers take turns, so that two cannot both count a key as new
            self._counts.add_tallies(Tallies({ITEMS: 0}))
        before = self._present(keys)
        self._replace_items(old, new)
        self._counts.tallies[ITEMS] += change[None] + self._present(keys) - before

    def _replace_items(self, old: list[_ItemRow], new: list[_NewItem]) -> None:
        stored = [(row, _content(row)) for row in old]
        self._replace(items, stored, [(row, _content(row)) for row in new])

    def _replace_links(self, given: Mapping[int, Answer], known: list[int]) -> None:
        pages = (id_ for id_ in known if given[id_].links is not None)
        old = self._tx.lookup(_LinksRow, links.c.work, pages, in_force_after=self._job.accepted)
        new = [
            _NewLinks(self._job.id, id_, answer.links[at : at + _PART], self._run)
            for id_, answer in given.items()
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
        added = []
        changed = []
        dropped = []
        for row, content in new:
            if not (equal := spare.get(content)):
                added.append(row)
            elif (stored := equal.pop()).removed:
                changed.append(_Removed(stored.id, None))
        for stored in (stored for rows in spare.values() for stored in rows):
            if stored.added > self._job.accepted:
                dropped.append(stored.id)
            elif not stored.removed:
                changed.append(_Removed(stored.id, self._run))
        self._tx.delete(table.c.id, dropped)
        self._tx.update(table, changed)
        self._tx.insert(table, added)

    def _present(self, keys: list[bytes]) -> int:
        """Each key is one probe, however many pages repeat it."""
        tx = self._tx
        where = f"job={self._job.id} AND {tx.quote('key')}={tx.mark} AND removed IS NULL"
        probe = f"EXISTS(SELECT 1 FROM {items.name} WHERE {where})"
        return sum(
            sum(tx.sql(f"SELECT {','.join([probe] * len(chunk))}", chunk).fetchall()[0])
            for chunk in chunks(keys, 32)
        )


def _stands(answer: Answer) -> bool:
    """A page that is not there has no answer, unless its errback gave one."""
    return answer.state == State.DONE or (answer.state == State.HANDLED and bool(answer.items))


def _content(row: _NewItem | _ItemRow) -> Hashable:
    return row.work, row.key, row.data, row.types, row.kind


def withdraw(tx: Transaction, pages: Sequence[int], run: int) -> None:
    """These pages go back to their answers in the accepted `run`."""
    tx.delete(answers.c.work, pages)
    for table in (items, links):
        for chunk in chunks(pages):
            roll_back(tx, table, KEYS, run, keys=chunk)


def roll_back(tx: Transaction, table: sa.Table, pages: Any, run: int, **parameters: Any) -> None:
    """`pages` is a query, or `KEYS`."""
    which = table.c.work.in_(pages)
    tx.execute(sa.delete(table).where(which, table.c.added > run), parameters)
    restore = sa.update(table).where(which, table.c.removed > run).values(removed=None)
    tx.execute(restore, parameters)


def has_items(tx: Transaction, claim: Claim, *, draft: int, basis: int | None) -> bool:
    query = sa.select(answers.c.gives).where(
        answers.c.work == claim.id,
        answers.c.step == claim.step,
        answers.c.draft == draft,
        answers.c.basis.is_not_distinct_from(basis),
        answers.c.by_errback == 0,
    )
    return bool((tx.scalar(query) or 0) & Gave.ITEMS)


def latest_links(tx: Transaction, pages: Iterable[int], run: int) -> set[bytes]:
    found = tx.lookup(_LinksRow, links.c.work, pages, in_force_after=run)
    return _digests(row for row in found if row.removed is None)


def good_links(tx: Transaction, pages: Iterable[int], run: int) -> set[bytes]:
    """Those of the accepted `run`."""
    found = tx.lookup(_LinksRow, links.c.work, pages, in_force_after=run)
    return _digests(row for row in found if row.added <= run)


def _digests(rows: Iterable[_LinksRow]) -> set[bytes]:
    parts = (iter_unpack(f"{DIGEST}s", row.digests) for row in rows)
    return set(chain.from_iterable(chain.from_iterable(parts)))


def accepted_census(tx: Transaction, pages: Iterable[int], run: int) -> dict[int, Census]:
    """Of what their callbacks gave in the accepted `run`."""
    found: dict[int, list[str]] = {id_: [] for id_ in pages}
    for row in tx.lookup(_ItemRow, items.c.work, found, in_force_after=run):
        if row.added <= run and row.kind == ItemKind.CALLBACK and not row.missing_since:
            found[row.work].append(row.data)
    sizes = Counter[int]()
    for part in tx.lookup(_LinksRow, links.c.work, found, in_force_after=run):
        sizes[part.work] += len(part.digests) if part.added <= run else 0
    return {id_: Census.of(data, sizes[id_] // DIGEST) for id_, data in found.items()}


def shared_values(tx: Transaction, job: JobRow, step: str) -> dict[str, Any]:
    """The values that all of a callback's accepted items have, if there are several."""
    is_left = items.c.removed.is_(None) | (items.c.removed > job.accepted)
    query = sa.select(items.c.id, items.c.data).join(work, work.c.id == items.c.work)
    # In pages by id, so that it can stop early. The sum keeps planners to the primary key.
    query = query.where(items.c.job + 0 == job.id, items.c.added <= job.accepted, is_left)
    query = query.where(work.c.step == step, items.c.kind == ItemKind.CALLBACK)
    shared: dict[str, Any] = {}
    compared = after = 0
    while compared < _MOST_COMPARED and (shared or not compared):
        rows = tx.execute(query.where(items.c.id > after).order_by(items.c.id).limit(200)).all()
        for row in rows:
            item = json.loads(row.data)
            same = {name: value for name, value in shared.items() if item.get(name) == value}
            shared = same if compared else item
            compared += 1
        if len(rows) < 200:
            break
        after = rows[-1].id
    return shared if compared > 1 else {}
