"""The items that the latest run would give if it were accepted now.

They are derived from each page's answers and from what happened to it in this walk. Nothing is
written, so a result cannot depend on which commands came before.
"""

import zlib
from collections.abc import Collection, Iterator
from functools import cache
from itertools import chain
from typing import Any

import sqlalchemy as sa

from crawler.memory.grouping import as_records, chunks, grouped
from crawler.records import jsontext
from crawler.records.state import Cases
from crawler.records.work import Gave, ItemKind, digest, lasting_key
from crawler.store.db.ids import ById
from crawler.store.db.rows import JobRow, RunRow
from crawler.store.db.schema import accepted, answers, items, work
from crawler.store.db.transaction import KEYS, Transaction
from crawler.store.runs import keeping, rivals
from crawler.store.runs.fates import Fates, shortest_depths
from crawler.store.runs.keeping import Fate, Standing, StoredItem
from crawler.store.runs.phases import Kind, rules_of
from crawler.store.runs.rivals import Rival
from crawler.text.secrets import redact

WITH_ANSWERS = (
    items.join(work, work.c.id == items.c.work)
    .outerjoin(accepted, accepted.c.work == items.c.work)
    .outerjoin(answers, answers.c.work == items.c.work)
)
# When an item of an accepted answer was last seen.
_IS_ON_ITS_OWN = items.c.missing_since > 0
LAST_SEEN = sa.case((_IS_ON_ITS_OWN, items.c.seen), else_=accepted.c.seen)
LAST_VISIT = sa.case((_IS_ON_ITS_OWN, items.c.visit), else_=accepted.c.visit)


def in_force(job: JobRow, table: sa.FromClause = items) -> sa.ColumnElement[bool]:
    """The items of each page's latest answer, and of its accepted one."""
    is_left = table.c.removed.is_(None) | (table.c.removed > job.accepted)
    return sa.and_(table.c.job == job.id, is_left)


def content_of(data: str, ignored: Collection[str]) -> bytes:
    return digest(jsontext.canonical(data, ignored))


class Result:
    """Holds a few bytes for each page and item, and no transaction."""

    def __init__(self, tx: Transaction, job: JobRow, run: RunRow) -> None:
        self.job = job
        self.run = run
        self._ignored = rules_of(job).ignore_fields
        self._keeps_unlinked = rules_of(job).keeps_unlinked
        self.fates = fates = Fates(tx, job, run)
        self.standings = ById()
        self.stale = ById()  # of the items that are missing; any other is as stale as its page
        self.hidden = Cases()  # items behind a different one with their key
        self.copies = 0  # items behind an equal one
        self._shown = ById()
        keeps_keyless = False
        for item in self.stored_items(tx):
            page = item.work
            standing = keeping.standing(
                item,
                fates.of[page],
                accepted=job.accepted,
                is_replayed=fates.replayed[page],
                keeps_unlinked=self._keeps_unlinked,
            )
            self.standings[item.id] = standing
            self._shown[item.id] = standing != Standing.OUT and item.kind != ItemKind.INPUT
            keeps_keyless |= standing == Standing.KEPT and item.key is None
        self._judge_missing(tx)
        self._hide_rivals(tx)
        if keeps_keyless:
            self._hide_doubles(tx)
        if not fates.evidence.of.is_over:
            self._drop_husks(tx)

    def shows(self, item: int) -> bool:
        return bool(self._shown[item])

    def is_stale(self, item: int, page: int) -> bool:
        is_missing = self.standings[item] == Standing.MISSING
        return bool(self.stale[item] if is_missing else self.fates.stale[page])

    def total(self) -> int:
        return self._shown.count()

    def missing(self, tx: Transaction) -> int:
        """How many items it shows without having found them, or a failure that explains that."""
        return 0 if self._keeps_unlinked else self._unfound(tx, self.fates.of.having(Fate.MISSING))

    def archived(self, tx: Transaction) -> int:
        """How many it shows by the setting `unlinked` alone, and has not made anew."""
        pages = (id_ for id_ in self.fates.of.having(Fate.ARCHIVED) if not self.fates.replayed[id_])
        return self._unfound(tx, pages) if self._keeps_unlinked else 0

    def _unfound(self, tx: Transaction, pages: Iterator[int]) -> int:
        """The items of these pages, and those whose key no page gives."""
        theirs = (
            item.id for item in tx.lookup(StoredItem, items.c.work, pages) if not item.missing_since
        )
        return sum(map(self.shows, chain(self.standings.having(Standing.MISSING), theirs)))

    def staleness(self, tx: Transaction) -> tuple[int, float | None]:
        """How many items are stale, and when the oldest of them was last seen."""
        if not (self.stale.count() or self.fates.stale.count()):
            return 0, None
        query = sa.select(items.c.id, items.c.work, LAST_SEEN)
        query = query.join(accepted, accepted.c.work == items.c.work).where(in_force(self.job))
        amount = 0
        oldest = None
        for id_, page, time in tx.stream(query, 2000):
            if self.shows(id_) and self.is_stale(id_, page):
                amount += 1
                oldest = min(time, oldest or time)
        return amount, oldest

    def stored_items(self, tx: Transaction) -> Iterator[StoredItem]:
        query = sa.select(*items.c[StoredItem._fields]).where(in_force(self.job))
        return as_records(StoredItem, tx.stream(query, 2000))

    def was_shown(self, item: Any) -> bool:
        """By the last accepted run, for a row that is in force."""
        return bool(item.added <= self.job.accepted and not item.hidden)

    def _judge_missing(self, tx: Transaction) -> None:
        """A key's misses go on from its page's."""
        fates = self.fates
        since = sa.case((_IS_ON_ITS_OWN, items.c.missing_since), else_=accepted.c.missing_since)
        # Then the code has dropped the key, and not the site.
        is_renewed = ~_IS_ON_ITS_OWN & (answers.c.seen == accepted.c.seen)
        query = sa.select(items.c.id, since, LAST_VISIT, is_renewed).select_from(WITH_ANSWERS)
        query = query.where(items.c.id.in_(KEYS))
        for chunk in chunks(self.standings.having(Standing.MISSING), 2000):
            for id_, before, visit, by_code in tx.execute(query, {"keys": chunk}):
                if self._keeps_unlinked and not (by_code and self.run.kind == Kind.REPARSE):
                    continue
                if by_code or fates.evidence.is_gone(before):
                    self.standings[id_] = Standing.OUT
                    self._shown[id_] = False
                else:
                    self.stale[id_] = fates.is_stale(before, visit)

    def _hide_rivals(self, tx: Transaction) -> None:
        other = items.alias()
        shared = sa.select(other.c.key).where(in_force(self.job, other), other.c.key.is_not(None))
        shared = shared.group_by(other.c.key).having(sa.func.count() > 1)
        query = sa.select(
            *items.c["id", "work", "key", "data", "kind", "added", "hidden", "appeared"],
            *work.c["depth", "url"],
            sa.func.coalesce(work.c.url, work.c.key).label("name"),
            sa.func.coalesce(answers.c.gives, accepted.c.gives, 0).label("gives"),
            answers.c.visit.label("latest_visit"),
            LAST_VISIT.label("visit"),
        ).select_from(WITH_ANSWERS)
        found = (
            (row.key, self._placed(row))
            for row in tx.stream(query.where(in_force(self.job), items.c.key.in_(shared)))
            if self.standings[row.id] or self._may_outlast(row)
        )
        depths = cache(lambda: shortest_depths(tx, self.job))

        def shortest(rival: Rival) -> int:
            return int(depths()[rival.page] or rival.depth + 1)

        for group in grouped(found, lambda pair: pair[0]):
            winner = rivals.winner([rival for _, rival in group], shortest)
            for _, rival in group:
                self._shown[rival.id] = rival is winner
            if winner:
                self._count_hidden(
                    winner, [rival for _, rival in group], is_keyed=bool(lasting_key(group[0][0]))
                )
            if winner and not winner.standing:  # it waits for the older page to be read again
                self.standings[winner.id] = Standing.MISSING
                others = (rival for _, rival in group if rival.standing)
                self.stale[winner.id] = all(self.is_stale(one.id, one.page) for one in others)

    def _count_hidden(self, winner: Rival, rivals: list[Rival], *, is_keyed: bool) -> None:
        """One from an older visit is only out of date."""
        for rival in rivals:
            if rival is winner or rival.standing != Standing.GIVEN or rival.visit != winner.visit:
                continue
            if is_keyed and rival.essence != winner.essence:
                example = f"{redact(rival.name)} behind {redact(winner.name)}"
                self.hidden = Cases(self.hidden.amount + 1, self.hidden.example or example)
            else:
                self.copies += 1

    def _may_outlast(self, row: Any) -> bool:
        """Whether an item that is out still keeps an older one from taking its place."""
        return self.was_shown(row) and row.kind == ItemKind.CALLBACK and bool(lasting_key(row.key))

    def _placed(self, row: Any) -> Rival:
        rival = self._rival(row)
        visit = row.visit or 0
        if rival.standing == Standing.GIVEN:
            # A task that is done stays true for as long as its payload does.
            visit = (row.latest_visit or visit) if row.url else self.job.visit
        return rival._replace(
            visit=visit,
            appeared=min(row.appeared, visit),
            depth=row.depth,
            name=row.name,
            is_copy=bool(row.gives & Gave.COPY),
            content=zlib.crc32(row.data.encode(errors="surrogatepass")),
            essence=hash(jsontext.canonical(row.data, self._ignored)),
        )

    def _hide_doubles(self, tx: Transaction) -> None:
        query = sa.select(*items.c["id", "work", "data", "added", "hidden"])
        keyless = (in_force(self.job), items.c.key.is_(None), items.c.kind != ItemKind.INPUT)
        found = (
            (
                content_of(row.data, self._ignored),
                self._rival(row)._replace(was_shown=self.was_shown(row)),
            )
            for row in tx.stream(query.where(*keyless))
        )
        for group in grouped(found, lambda pair: pair[0]):
            for double in rivals.doubles([rival for _, rival in group]):
                self._shown[double.id] = False
                self.copies += 1

    def _rival(self, row: Any) -> Rival:
        """An item that a reparse made of an old page takes the place of the one it had."""
        standing = self.standings[row.id]
        was_shown = not row.hidden if standing == Standing.KEPT else self.was_shown(row)
        return Rival(row.id, row.work, standing, was_shown)

    def _drop_husks(self, tx: Transaction) -> None:
        """A missing page goes if readers get none of its items, or cursors would pile up."""
        query = sa.select(work.c.id, work.c.url, items.c.id).outerjoin(
            items, (items.c.work == work.c.id) & in_force(self.job)
        )
        for chunk in chunks([*self.fates.of.having(Fate.MISSING)], 2000):
            rows = tx.execute(query.where(work.c.id.in_(KEYS)), {"keys": chunk}).all()
            needed = {page for page, url, item in rows if not url or self.shows(item or 0)}
            for page, _, item in rows:
                if page not in needed:
                    self.fates.of[page] = Fate.GONE
                    self.standings[item or 0] = Standing.OUT
