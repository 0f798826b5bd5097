"""Applying the rules of `keeping` to a job's pages. It reads, and writes nothing."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from crawler.memory.grouping import chunks
from crawler.records.work import SITEMAP, State
from crawler.store.db.ids import ById
from crawler.store.db.rows import JobRow, RunRow, in_walk
from crawler.store.db.schema import tallies, work
from crawler.store.db.transaction import Transaction
from crawler.store.runs import answers, keeping
from crawler.store.runs.keeping import Fate, Page, Today
from crawler.store.runs.phases import rules_of
from crawler.store.runs.revisit import BY_HAND, OUT_OF_SCOPE

LISTING = "listing"  # the tally of the callbacks that have yielded requests or several items


class _Found(NamedTuple):
    """The index of digests has this much, so a lookup reads no row."""

    id: int


class _Linked(NamedTuple):
    id: int
    walk: int
    step: str
    state: int
    target: int | None


class Fates:
    """Only the pages that did not simply answer are read, so a clean night costs little."""

    def __init__(self, tx: Transaction, job: JobRow, run: RunRow) -> None:
        self.of, self.replayed, self.seen = ById(), ById(), ById("d")
        self.in_doubt, self.is_new_visit = False, job.visit != job.accepted_visit
        self._job = job
        self._behind_failure, self._sources, self._today = ById(), ById(), ById()
        if run.hidden:
            self._follow_failures(tx, self._find_failures(tx))
        # A run that readers can see takes nothing away.
        keeps_unlinked = rules_of(job).keeps_unlinked or not run.hidden
        for page in self._pages(tx, unreached_only=not run.hidden):
            self.of[page.id] = self._fate(page, keeps_unlinked)
            self.replayed[page.id], self.seen[page.id] = page.is_replayed, page.seen or 0

    def _fate(self, page: Page, keeps_unlinked: bool) -> Fate:
        if not page.is_reached and page.seen is None:
            return Fate.GONE
        if not page.is_reached and self._sources[page.id] == Today.NOT_THERE.value:
            return Fate.GONE  # it said so itself, at the end of a redirect
        return keeping.fate(
            keeping.today(page),
            source=self._source(page),
            is_behind_failure=self._behind_failure[page.id],
            in_doubt=self.in_doubt,
            missed=keeping.misses(page.missed, is_new_visit=self.is_new_visit),
            keeps_unlinked=keeps_unlinked,
        )

    def _source(self, page: Page) -> Today | None:
        """What happened to the page that redirects to this one.

        Both ends are asked, since a run that was not accepted may have cleared its `target`.
        """
        found = self._sources[page.id], self._today[page.redirected_from or 0]
        for today in (Today.HANDLED, Today.NOT_THERE):
            if today.value in found:
                return today
        return Today.ANSWERED if page.is_bypassed else None

    def _find_failures(self, tx: Transaction) -> Sequence[int]:
        job, failed = self._job, array("q")
        named = sa.select(tallies.c.name).where(tallies.c.job == job.id, tallies.c.kind == LISTING)
        listings = frozenset(tx.execute(named).scalars())
        for page in self._pages(tx):
            self.in_doubt |= keeping.casts_doubt(page, listings, job.visit)
            if keeping.has_failed(page):
                failed.append(page.id)
            self._today[page.id] = keeping.today(page).value
            if page.is_reached and page.target:
                self._sources[page.target] = self._today[page.id]
                if keeping.has_failed(page):
                    self._behind_failure[page.target] = True
        return failed

    def _follow_failures(self, tx: Transaction, failed: Sequence[int]) -> None:
        """Mark the unreached pages that the last good links of these lead to."""
        job, pages = self._job, array("q", failed)
        pages.extend(filter(self._is_unreached, self._behind_failure.having(True)))
        while pages:
            behind = array("q")
            for chunk in chunks(pages):
                digests = answers.good_links(tx, chunk, job.accepted)
                for row in tx.lookup(_Found, work.c.digest, digests, job=job.id):
                    if self._is_unreached(row.id) and not self._behind_failure[row.id]:
                        self._behind_failure[row.id] = True
                        behind.append(row.id)
            pages = behind

    def _is_unreached(self, page: int) -> bool:
        return bool(self._today[page] == Today.UNREACHED.value)

    def _pages(self, tx: Transaction, *, unreached_only: bool = False) -> Iterator[Page]:
        """Those that went long ago have no answer stored, and are left out."""
        job, source = self._job, work.alias()
        is_reached = sa.and_(work.c.walk == job.walk, work.c.kept == 0)
        has_answered = sa.exists().where(
            source.c.id == work.c.parent,
            (source.c.walk == job.walk) & (source.c.kept == 0) & (source.c.state == State.DONE),
        )
        is_left_out = (work.c.state == State.SKIPPED) & work.c.cause.in_([BY_HAND, *OUT_OF_SCOPE])
        derived = {
            "target": sa.case((is_left_out, None), else_=work.c.target),
            "is_reached": is_reached,
            "is_task": work.c.url.is_(None),
            "is_bypassed": (work.c.redirected == 1) & has_answered,
            "redirected_from": sa.case((work.c.redirected == 1, work.c.parent)),
            "is_replayed": (work.c.walk == job.walk) & ~is_reached & (work.c.state == State.DONE),
        }
        columns = [derived[name] if name in derived else work.c[name] for name in Page._fields]
        wanted = ~is_reached & work.c.gives.is_not(None)
        if not unreached_only:
            wanted |= is_reached & (work.c.state != State.DONE)
        if unreached_only and job.walk == 1:
            return iter(())
        return map(Page._make, tx.stream(sa.select(*columns).where(work.c.job == job.id, wanted)))


def shortest_depths(tx: Transaction, job: JobRow) -> ById:
    """One more than each page's distance from the start, by today's links; 0 if none leads there.

    A row's own `depth` is that of the road which happened to be found first.
    """
    depths, queued, depth = ById("L"), ById(), 1
    starts = sa.select(work.c.id).where(in_walk(job.id), work.c.parent.is_(None), work.c.kept == 0)
    level = array("q", tx.stream(starts).scalars())

    def linked(pages: Iterable[int]) -> Iterator[int]:
        digests = answers.latest_links(tx, pages, job.accepted)
        found = tx.lookup(_Found, work.c.digest, digests, job=job.id)
        return (row.id for row in found if not depths[row.id])

    while level:
        deeper = array("q")
        while level:
            rows = [*tx.lookup(_Linked, work.c.id, level[-200:])]
            del level[-200:]
            rows = [row for row in rows if not depths[row.id]]
            for row in rows:
                depths[row.id] = depth
            rows = [row for row in rows if row.walk == job.walk and row.state == State.DONE]
            # A redirect's target, and a sitemap's pages, are as near as it is.
            level.extend(linked(row.id for row in rows if row.target or row.step == SITEMAP))
            for id_ in linked(row.id for row in rows):
                if not queued[id_]:
                    queued[id_] = True
                    deeper.append(id_)
        level, depth = deeper, depth + 1
    return depths
