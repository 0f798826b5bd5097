"""Where redirects lead. The answer of a redirected page belongs to the URL that it ended at.

A redirect gives its target like a link, with the answer attached, and is ranked like one. A row
that only redirects have reached is never fetched for its own sake, since its URL may be signed.
"""

from typing import NamedTuple

import sqlalchemy as sa

from crawler.records.work import Entry, Outcome, State, digest
from crawler.store.db.rows import KnownRow
from crawler.store.db.schema import work
from crawler.store.db.transaction import Transaction
from crawler.store.frontier import intake
from crawler.store.frontier.counts import Counts
from crawler.store.runs import revisit
from crawler.store.runs.revisit import Discovery, Walk

_KNOWN = "redirects to a page already crawled"
_LEFT = "the redirect that led here now leads elsewhere"


class Target(NamedTuple):
    id: int
    digest: bytes
    takes_answer: bool = False
    takes_page: bool = False


def arrive(counts: Counts, walk: Walk, outcome: Outcome, entry: Entry) -> Target | None:
    """The row at which a page's redirects ended. A failure only looks it up."""
    source = outcome.claim
    row, entry = _find(counts, source.id, entry)
    discovery = Discovery(entry, source.id, source.kept)
    if outcome.state != State.DONE:
        return row and Target(row.id, row.digest)
    if row is None:
        intake.add(counts, walk._replace(skips=None), [discovery._replace(kept=False)])
        row = intake.known(counts, [entry.digest])[entry.digest]._replace(redirected=1)
    elif source.kept and (row.parent != source.id or (row.walk == walk.number and not row.kept)):
        return Target(row.id, row.digest)
    elif not revisit.is_reached(row, discovery, walk):
        row = row._replace(redirected=1)
    elif not _gives_way(row, discovery):
        counts.tallies["dropped", _KNOWN] += 1
        return Target(row.id, row.digest, takes_page=row.fetched < walk.visit)
    if row.walk == walk.number:
        counts.uncount(row)
    counts.count(counts.queues[entry.queue], State.DONE, +1)
    values = intake.as_request(counts, row, entry)._asdict()
    values |= {"walk": walk.number, "kept": int(source.kept), "redirected": row.redirected}
    values |= {"parent": source.id, "depth": entry.depth, "target": None}
    values |= {"state": int(State.DONE), "replay": 0, "outdated": 0, "attempts": 1}
    values |= {"worker": None, "due": None, "cause": None, "error": None}
    counts.tx.set(work, [values.pop("id")], **values, status=outcome.status, updated=counts.tx.now)
    return Target(row.id, row.digest, takes_answer=True, takes_page=True)


def _gives_way(row: KnownRow, discovery: Discovery) -> bool:
    is_own = row.parent == discovery.parent
    return is_own or row.state > State.DONE or revisit.outranks(discovery, row, row.parent)


def _find(counts: Counts, source: int, entry: Entry) -> tuple[KnownRow | None, Entry]:
    key = intake.variant_key(entry)
    variant = entry._replace(digest=digest(key), key=key)
    rows = intake.known(counts, [entry.digest, variant.digest])
    row, other = rows.get(entry.digest), rows.get(variant.digest)
    is_taken = row.step != entry.step and (other or row.parent != source) if row else other
    return (other, variant) if is_taken else (row, entry)


def last_gave(tx: Transaction, job: int, entry: Entry) -> int:
    """What the last good answer at a redirect's target held, for this callback."""
    names = work.c.digest.in_([entry.digest, digest(intake.variant_key(entry))])
    query = sa.select(work.c.gave).where(work.c.job == job, names, work.c.step == entry.step)
    return tx.scalar(query) or 0


def leave(counts: Counts, source: int, target: int) -> bool:
    """A page that is done again no longer leads to its target. Returns whether that ends it."""
    is_orphan = (work.c.id == target, work.c.redirected == 1, work.c.parent == source)
    ending = {"cause": _LEFT, "error": _LEFT}
    return bool(counts.move_all(*is_orphan, work.c.state == State.DONE, to=State.SKIPPED, **ending))
