"""Where redirects lead. The results of a redirected page belong to the URL that it ended at.

A row that only redirects have reached is `landed`. It is never fetched for its own sake, since its
URL may be signed or temporary: its `parent` refreshes it, and retires it on leading elsewhere.
"""

from typing import NamedTuple

from crawler.records.work import Entry, Mode, Outcome, State, digest
from crawler.store.db.rows import KnownRow
from crawler.store.db.schema import offers, work
from crawler.store.frontier import intake
from crawler.store.frontier.counts import Counts
from crawler.store.runs import revisit
from crawler.store.runs.revisit import Walk

_KNOWN = "redirects to a page already crawled"


class Landing(NamedTuple):
    id: int
    digest: bytes
    takes_items: bool
    takes_page: bool


class _Redirect(NamedTuple):
    id: int
    landing: int | None


def settle(counts: Counts, walk: Walk, outcomes: list[Outcome]) -> dict[int, Landing]:
    """Where each redirected row landed."""
    landings, changed = {}, []
    for outcome in outcomes:
        claim, landing = outcome.claim, None
        if outcome.target:
            landings[claim.id] = _arrive(counts, walk, outcome, outcome.target)
            landing = landings[claim.id].id
        if landing != claim.landing and outcome.items is not None:
            changed.append(_Redirect(claim.id, landing))
            if claim.landing:
                orphan = (work.c.id == claim.landing, work.c.landed == 1, work.c.parent == claim.id)
                done = work.c.state == State.DONE
                counts.move_all(*orphan, done, to=State.UNREACHED, was=int(State.DONE))
    counts.tx.update(work, changed)
    return landings


def _arrive(counts: Counts, walk: Walk, outcome: Outcome, entry: Entry) -> Landing:
    source = outcome.claim.id
    row, entry = _find(counts, source, entry)
    if row is None:
        intake.add(counts, walk, [(entry, source)], state=State.DONE)
        row = intake.known(counts, [entry.digest])[entry.digest]
        landed = 1
    elif row.state == State.UNREACHED and row.parent != source:
        offer = intake.Offer(counts.job, row.id, entry.depth, source, None)
        counts.tx.insert(offers, [offer], ignore=True)
        return Landing(row.id, row.digest, takes_items=False, takes_page=True)
    elif revisit.is_dormant(row, walk):
        landed = 1
    elif row.state > State.DONE or (row.state == State.DONE and row.parent == source):
        landed = row.landed
    else:
        counts.tallies["dropped", _KNOWN] += 1
        return Landing(row.id, row.digest, takes_items=False, takes_page=False)
    done = revisit.as_request(counts, row.id, entry)._asdict()
    done |= {"parent": source, "landed": landed, "depth": entry.depth, "landing": None}
    done |= {"status": outcome.status, "updated": counts.tx.now, "cause": None, "error": None}
    run = walk.run if outcome.fetched else outcome.claim.run
    counts.move([row], State.DONE, **done, run=run, attempts=1, mode=int(Mode.AGAIN))
    return Landing(row.id, row.digest, takes_items=True, takes_page=True)


def _find(counts: Counts, source: int, entry: Entry) -> tuple[KnownRow | None, Entry]:
    """Another callback makes something else of the same page, and so has a row of its own."""
    key = f"{entry.step} {entry.key or entry.url}"
    variant = entry._replace(digest=digest(key), key=key)
    rows = intake.known(counts, [entry.digest, variant.digest])
    row, other = rows.get(entry.digest), rows.get(variant.digest)
    is_taken = row and row.step != entry.step and row.parent != source
    return (other, variant) if is_taken or (other and other.parent == source) else (row, entry)
