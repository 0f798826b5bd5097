"""Where redirects lead. The answer of a redirected page belongs to the URL that it ended at.

A redirect gives its target like a link, with the answer attached, and is ranked like one. A row
that only redirects have reached is never fetched for its own sake, since its URL may be signed.
"""

from typing import NamedTuple

import sqlalchemy as sa

from crawler.records.work import Entry, Mode, Outcome, Road, State, digest
from crawler.store.db.rows import KnownRow, by_road
from crawler.store.db.schema import work
from crawler.store.db.transaction import Transaction
from crawler.store.frontier import intake, requests
from crawler.store.frontier.counts import Counts
from crawler.store.frontier.walk import FORSAKEN, Asked, Discovery, Step, Walk

_KNOWN = "redirects to a page already crawled"


class Target(NamedTuple):
    id: int
    digest: bytes
    asked: Asked | None = None  # its request, if it takes the answer
    takes_page: bool = False


def arrive(counts: Counts, walk: Walk, outcome: Outcome, entry: Entry) -> Target | None:
    """The row at which a page's redirects ended. A failure only looks it up."""
    source = outcome.claim
    row, entry = _find(counts, source.id, entry)
    discovery = Discovery(entry, source.id)
    if outcome.state != State.DONE:
        return row and Target(row.id, row.digest)
    road = intake.road_of(entry) | Road.REDIRECTED
    if row is None:
        intake.create(counts, walk._replace(skips=None), [discovery], [Step(State.READY)])
        row = intake.known(counts, [entry.digest])[entry.digest]
    elif source.mode is Mode.UNLINKED and (row.parent != source.id or walk.has_reached(row)):
        return Target(row.id, row.digest)
    elif walk.has_reached(row):
        # A replay that is under way cannot be given another response.
        is_overtaken = row.state == State.CLAIMED and _is_news(outcome, row, entry)
        if not (is_overtaken or _gives_way(counts, walk, row, discovery)):
            counts.tallies["dropped", _KNOWN] += 1
            intake.note_merge(counts, walk, discovery, intake.as_discovery(counts, row))
            if _is_news(outcome, row, entry):  # its own request gets the newer response
                counts.move([row], State.READY, mode=Mode.REPLAY)
                return Target(row.id, row.digest, takes_page=True)
            is_unfetched = row.mode == Mode.FETCH and row.state < State.DONE
            return Target(row.id, row.digest, takes_page=is_unfetched or row.response is None)
        if row.parent != source.id and not row.road & Road.INHERITED:
            intake.note_merge(counts, walk, intake.as_discovery(counts, row), discovery)
        road = intake.road_of(entry) | row.road & Road.REDIRECTED
    if row.walk == walk.number:
        counts.uncount(row)
    counts.count(counts.queues[entry.queue], State.DONE, +1)
    values = intake.as_request(counts, row, entry)._asdict()
    values |= {"walk": walk.number, "road": road, "parent": source.id, "depth": entry.depth}
    values |= {"state": int(State.DONE), "mode": int(source.mode), "attempts": 1, "target": None}
    values |= {"worker": None, "due": None, "cause": None, "error": None}
    counts.tx.set(work, [values.pop("id")], **values, status=outcome.status, updated=counts.tx.now)
    asked = Asked(entry.url, entry.step, entry.spec, values["checksum"])
    return Target(row.id, row.digest, asked, takes_page=True)


def _gives_way(counts: Counts, walk: Walk, row: KnownRow, discovery: Discovery) -> bool:
    if row.parent == discovery.parent or row.state > State.DONE:
        return True
    is_alike = requests.asks_the_same(row, discovery.entry)
    if is_alike and row.road & Road.INHERITED:  # the page that gave its request may be gone
        [weighed] = walk.guide.weigh(counts, walk, [discovery], {row.digest: row})
        return not weighed.inherited
    return is_alike and requests.outranks(discovery, row, row.parent)


def _is_news(outcome: Outcome, row: KnownRow, entry: Entry) -> bool:
    """Whether a redirect has brought today's response to a page that was not to be requested."""
    is_unrequested = row.mode > Mode.REPLAY or row.state == State.DEFERRED
    is_todays = outcome.claim.mode <= Mode.REPLAY and outcome.page is not None
    return is_unrequested and is_todays and requests.asks_the_same(row, entry)


def _find(counts: Counts, source: int, entry: Entry) -> tuple[KnownRow | None, Entry]:
    key = intake.variant_key(entry)
    variant = entry._replace(digest=digest(key), key=key)
    rows = intake.known(counts, [entry.digest, variant.digest])
    row = rows.get(entry.digest)
    other = rows.get(variant.digest)
    is_taken = row.step != entry.step and (other or row.parent != source) if row else other
    return (other, variant) if is_taken else (row, entry)


def row_of(tx: Transaction, job: int, entry: Entry) -> int | None:
    """The row that this callback has at a redirect's target."""
    names = work.c.digest.in_([entry.digest, digest(intake.variant_key(entry))])
    query = sa.select(work.c.id).where(work.c.job == job, names, work.c.step == entry.step)
    return tx.execute(query).scalars().first()


def leave(counts: Counts, source: int, target: int) -> bool:
    """A page that is done again no longer leads to its target. Returns whether that ends it."""
    is_orphan = (work.c.id == target, by_road(Road.REDIRECTED), work.c.parent == source)
    ending = {"cause": FORSAKEN, "error": FORSAKEN}
    has_answer = (work.c.state == State.DONE) | (work.c.mode == Mode.SPARE)
    return bool(counts.move_all(*is_orphan, has_answer, to=State.SKIPPED, **ending))
