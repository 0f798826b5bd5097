"""Applying the rules of `keeping` to a job's pages. It reads, and writes nothing."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from crawler.memory.grouping import chunks
from crawler.records.work import NOT_THERE, SITEMAP, Gave, Mode, Road, State
from crawler.store.db.ids import ById
from crawler.store.db.rows import JobRow, RunRow, by_road, in_walk
from crawler.store.db.schema import accepted, items, queues, work
from crawler.store.db.schema import answers as latest
from crawler.store.db.transaction import Transaction
from crawler.store.frontier.counts import IS_STAGE
from crawler.store.frontier.walk import FORSAKEN, LEFT_OUT
from crawler.store.runs import answers, keeping, past, phases, planner
from crawler.store.runs.keeping import Evidence, Fate, Page, Today
from crawler.store.runs.past import WITH_PAST
from crawler.store.runs.phases import rules_of

IS_LEFT_OUT = (work.c.state == State.SKIPPED) & work.c.cause.in_(LEFT_OUT)
IS_UNREQUESTED = work.c.mode.in_([int(Mode.RENEW), int(Mode.SPARE)])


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
        self.of = ById()  # a page that was not read has 0, which is ANSWERED
        self.replayed = ById()
        self.stale = ById()
        self.missing_since = ById("L")
        self._job = job
        self._behind_failure = ById()
        self._sources = ById()
        self._today = ById()
        requests = round(_count_pages(tx, job) * past.costs(tx, job.id).get(None, 1))
        self._patience = planner.patience(requests, rules_of(job).budget)
        this_pass = phases.current_pass(tx, job)
        self.evidence = Evidence(this_pass._replace(patience=this_pass.patience or self._patience))
        if run.hidden:
            failed = array("q")
            self._weigh_evidence(tx, failed)
            self._follow_failures(tx, failed)
            self._find_overdue(tx)
        # A run that readers can see takes nothing away.
        keeps_unlinked = rules_of(job).keeps_unlinked or not run.hidden
        for page in self._pages(tx, unreached_only=not run.hidden):
            self.of[page.id] = fate = self._fate(page, keeps_unlinked)
            self.replayed[page.id] = page.is_replayed
            self.missing_since[page.id] = page.missing_since or 0
            is_old = fate == Fate.MISSING and self.is_stale(page.missing_since, page.visit or 0)
            self.stale[page.id] = fate == Fate.KEPT or is_old

    def is_stale(self, missing_since: int | None, visit: int) -> bool:
        """Of a page or a key that is missing, and was last seen in that visit."""
        is_overdue = self._job.visit - visit > min(self._patience, self.evidence.of.patience)
        return is_overdue or self.evidence.is_in_doubt(missing_since)

    def _fate(self, page: Page, keeps_unlinked: bool) -> Fate:
        if not page.is_reached and page.seen is None:
            return Fate.GONE
        if not page.is_reached and self._sources[page.id] == Today.NOT_THERE.value:
            return Fate.GONE  # it said so itself, at the end of a redirect
        return keeping.fate(
            keeping.today(page),
            source=self._source(page),
            is_behind_failure=self._behind_failure[page.id],
            keeps_unlinked=keeps_unlinked,
            is_gone=self.evidence.is_gone(page.missing_since),
        )

    def _source(self, page: Page) -> Today | None:
        """What happened to the page that redirects to this one, or that last did."""
        found = self._sources[page.id], self._today[page.redirected_from or 0]
        for today in (Today.HANDLED, Today.NOT_THERE):
            if today.value in found:
                return today
        return Today.ANSWERED if page.is_bypassed else None

    def _weigh_evidence(self, tx: Transaction, failed: "array[int]") -> None:
        job = self._job
        listings = past.listings(tx, job.id)
        unread = (in_walk(job.id, State.DONE), IS_UNREQUESTED, work.c.step.in_(listings))
        oldest = tx.scalar(
            sa.select(sa.func.min(accepted.c.visit)).select_from(WITH_PAST).where(*unread)
        )

        is_read = (
            in_walk(job.id, State.DONE),
            work.c.mode <= Mode.REPLAY,
            work.c.step.in_(listings),
        )
        has_read_any = tx.scalar(sa.select(work.c.id).where(*is_read).limit(1)) is not None

        def troubled() -> Iterator[Page]:
            for page in self._pages(tx):
                self._note(page)
                if keeping.has_failed(page):
                    failed.append(page.id)
                if page.is_reached:
                    yield page

        last = phases.numbered(tx, job.id, job.accepted)
        self.evidence = keeping.evidence(
            self.evidence.of,
            troubled(),
            listings,
            oldest_listing=oldest,
            has_read_any=has_read_any,
            had_missing=bool(last and last.missing),
        )

    def _note(self, page: Page) -> None:
        self._today[page.id] = keeping.today(page).value
        if page.is_reached and page.target:
            self._sources[page.target] = self._today[page.id]
            if keeping.has_failed(page):
                self._behind_failure[page.target] = True

    def _find_overdue(self, tx: Transaction) -> None:
        """The pages that the budget has passed over for too long."""
        is_old = accepted.c.visit < self._job.visit - self._patience
        query = sa.select(work.c.id, work.c.max_age, accepted.c.seen).select_from(WITH_PAST)
        unrequested = (in_walk(self._job.id, State.DONE), IS_UNREQUESTED)
        for id_, max_age, seen in tx.stream(query.where(*unrequested, is_old), 2000):
            self.stale[id_] = not planner.is_resting(max_age, seen, tx.now)

    def _follow_failures(self, tx: Transaction, failed: Sequence[int]) -> None:
        """Mark the unreached pages that the last good links of these lead to."""
        job = self._job
        pages = array("q", failed)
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
        job = self._job
        source = work.alias()
        if unreached_only and job.walk == 1:
            return iter(())
        is_reached = is_linked(job)
        is_reached &= work.c.cause.is_distinct_from(FORSAKEN)  # it has said nothing itself
        is_reached &= ~_has_expired(job)
        has_answered = sa.exists().where(
            source.c.id == work.c.parent,
            source.c.walk == job.walk,
            source.c.mode != Mode.UNLINKED,
            source.c.state == State.DONE,
        )
        has_latest = latest.c.work.is_not(None)
        by_errback = (latest.c.by_errback == 1) & (latest.c.gives.bitwise_and(Gave.ITEMS) != 0)
        derived = {
            "target": sa.case((IS_LEFT_OUT, None), else_=work.c.target),
            "is_reached": is_reached,
            "is_task": work.c.url.is_(None),
            "has_errback_items": sa.case(
                (work.c.mode == Mode.SPARE, accepted.c.by_errback == 1), else_=by_errback
            ),
            "gave": accepted.c.gives,
            "is_bypassed": by_road(Road.REDIRECTED) & has_answered,
            "redirected_from": sa.case((by_road(Road.REDIRECTED), work.c.parent)),
            "is_replayed": (work.c.walk == job.walk) & ~is_reached & has_latest,
            **{
                name: accepted.c[name]
                for name in ("seen", "visit", "missing_since", "first_failed")
            },
        }
        columns = [derived[name] if name in derived else work.c[name] for name in Page._fields]
        wanted = ~is_reached & (accepted.c.seen.is_not(None) | has_latest)
        is_odd = ~is_reached
        if not unreached_only:
            wanted |= is_reached
            is_odd |= work.c.state != State.DONE
        tables = WITH_PAST.outerjoin(latest, latest.c.work == work.c.id)
        query = sa.select(*columns).select_from(tables).where(work.c.job == job.id, is_odd, wanted)
        return map(Page._make, tx.stream(query))


def is_linked(job: JobRow) -> sa.ColumnElement[bool]:
    """Whether something in this walk led to the row."""
    return (work.c.walk == job.walk) & (work.c.mode != Mode.UNLINKED)


def _has_expired(job: JobRow) -> sa.ColumnElement[bool]:
    """A cursor that only an old link led to, and that gives 404, says nothing of its rows."""
    is_missing = (work.c.state == State.SKIPPED) & sa.func.coalesce(work.c.status, 0).in_(NOT_THERE)
    rows = sa.select(sa.func.count()).where(
        items.c.work == work.c.id, items.c.removed > job.accepted
    )
    return is_missing & by_road(Road.INHERITED) & (rows.correlate(work).scalar_subquery() > 1)


def _count_pages(tx: Transaction, job: JobRow) -> int:
    """Those of the walk."""
    size = queues.c.unfinished + queues.c.done + queues.c.failed + queues.c.skipped
    hosts = (queues.c.job == job.id, ~IS_STAGE)
    return int(tx.scalar(sa.select(sa.func.sum(size)).where(*hosts)) or 0)


def shortest_depths(tx: Transaction, job: JobRow) -> ById:
    """One more than each page's distance from the start, by today's links; 0 if none leads there.

    A row's own `depth` is that of the road which happened to be found first.
    """
    depths = ById("L")
    queued = ById()
    depth = 1
    is_start = (work.c.parent.is_(None), work.c.mode != Mode.UNLINKED, ~by_road(Road.INHERITED))
    starts = sa.select(work.c.id).where(in_walk(job.id), *is_start)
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
        level = deeper
        depth += 1
    return depths
