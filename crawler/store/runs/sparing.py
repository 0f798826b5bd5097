"""Walking on through the pages that are not requested, by the links that they last had."""

from collections.abc import Mapping
from functools import cache

import sqlalchemy as sa

from crawler.memory.grouping import chunks
from crawler.records.work import Mode, Road, State
from crawler.store.db.rows import KnownRow, WorkRow, in_walk, select
from crawler.store.db.schema import work
from crawler.store.db.transaction import Transaction
from crawler.store.frontier import intake, requests
from crawler.store.frontier.counts import Counts
from crawler.store.frontier.walk import Discovery, Walk
from crawler.store.runs import answers, past

_BATCH = 2000
_MOST = 20_000  # pages in one round, so that no transaction is long
_WAITING = (
    select(WorkRow, work)
    .where(in_walk(sa.bindparam("job"), State.READY), work.c.mode == Mode.SPARE)
    .limit(_BATCH)
    .with_for_update(skip_locked=True)
)


def follow(counts: Counts, walk: Walk, accepted: int) -> bool:
    """Reach what some spared pages lead to. Returns whether there were any."""
    tx = counts.tx
    met: set[bytes] = set()
    total = 0
    while total < _MOST and (pages := tx.rows(WorkRow, _WAITING, job=counts.job)):
        total += len(pages)
        counts.move(pages, State.DONE)
        plain = answers.latest_links(tx, (p.id for p in pages if not p.target), accepted)
        _reach(counts, walk, plain - met, by_link=True)
        met |= plain
        landed = answers.latest_links(tx, (page.id for page in pages if page.target), accepted)
        _reach(counts, walk, landed, by_link=False)
    return total > 0


def _reach(counts: Counts, walk: Walk, digests: set[bytes], *, by_link: bool) -> None:
    for chunk in chunks(digests, _BATCH):
        rows = [*intake.known(counts, chunk).values()]
        if by_link and (landings := [row for row in rows if row.road & Road.REDIRECTED]):
            unmarked = work.c.road - Road.REDIRECTED
            counts.tx.set(work, (row.id for row in landings), road=unmarked)
            rows = [*intake.known(counts, chunk).values()]
        rows = _as_accepted(counts.tx, [row for row in rows if not walk.has_reached(row)])
        found = [(row, intake.as_discovery(counts, row, inherited=True)) for row in rows]
        intake.reach(counts, walk, found)


def _as_accepted(tx: Transaction, rows: list[KnownRow]) -> list[KnownRow]:
    """Without the tasks and the targets of redirects that have nothing accepted to stand on.

    Only the page that gives them can tell what they should be, and it is not being read.
    """
    pasts = past.of(tx, (row.id for row in rows if not row.url or row.road & Road.REDIRECTED))

    def stands(row: KnownRow) -> bool:
        known = pasts.get(row.id)
        has_answer = known is not None and known.seen is not None
        if row.url:
            return has_answer or not row.road & Road.REDIRECTED
        if known and has_answer:
            return known.checksum == row.checksum
        return row.checksum is not None

    return [*filter(stands, rows)]


def defended(
    counts: Counts,
    walk: Walk,
    found: list[Discovery],
    rows: Mapping[bytes, KnownRow],
    *,
    accepted: int,
) -> set[int]:
    """The places in `found` of requests that lose to that of a page which is not being read.

    Two pages that both led to a row before settle it as they did then, whichever is read tonight.
    Any other request is news, and the newest wins.
    """
    contests = {
        place: (discovery, row)
        for place, discovery in enumerate(found)
        if (row := rows.get(discovery.entry.digest))
        and row.parent not in (None, discovery.parent)
        and discovery.parent is not None
        and _would_lose(discovery, row, walk)
    }
    parents = {row.parent or 0 for _, row in contests.values()}
    pasts = past.of(counts.tx, parents)
    unread = {
        parent.id
        for parent in counts.tx.lookup(KnownRow, work.c.id, parents)
        if parent.tried != walk.draft
        and (parent.max_age or not walk.may_fetch)
        and parent.id in pasts
        and not pasts[parent.id].missing_since
    }

    @cache
    def links_of(page: int | None) -> set[bytes]:
        return answers.good_links(counts.tx, [page or 0], accepted)

    return {
        place
        for place, (discovery, row) in contests.items()
        if row.parent in unread
        and row.digest in links_of(row.parent)
        and row.digest in links_of(discovery.parent)
    }


def _would_lose(discovery: Discovery, row: KnownRow, walk: Walk) -> bool:
    if walk.has_reached(row) and not row.road & Road.INHERITED:
        return False  # the frontier compares the requests of pages that were both read
    if row.url is None:
        return row.checksum != discovery.entry.checksum
    is_other = not requests.is_same(row, discovery.entry)
    return is_other and not requests.outranks(discovery, row, row.parent)
