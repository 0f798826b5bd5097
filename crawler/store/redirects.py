"""Where redirects lead. The results of a redirected page belong to the URL that it ended at.

A row that only redirects have reached is `landed`. It is never fetched for its own sake, since its
URL may be signed or temporary: its `parent` refreshes it, and retires it on leading elsewhere.
"""

from typing import Any, NamedTuple

from crawler.records.work import Entry, Mode, Outcome, State, digest
from crawler.store import intake
from crawler.store.ledger import Ledger
from crawler.store.schema import work

_KNOWN = "redirects to a page already crawled"


class Targets(NamedTuple):
    owners: dict[int, int | None]  # for each redirected row, the row that gets its results
    cleared: list[int]  # rows whose old results are to go


class _Redirect(NamedTuple):
    id: int
    landing: int | None


def settle(ledger: Ledger, outcomes: list[Outcome]) -> Targets:
    targets, led_to = Targets({}, []), {}
    redone = [o for o in outcomes if o.claim.mode != Mode.NEW and o.items is not None]
    before = ledger.tx.lookup(_Redirect, work.c.id, [o.claim.id for o in redone if o.claim.url])
    previous = {row.id: row.landing for row in before if row.landing}
    for outcome in outcomes:
        if outcome.target:
            source = outcome.claim.id
            led_to[source], owns = _arrive(ledger, outcome, outcome.target, targets)
            targets.owners[source] = led_to[source] if owns else None
    for source, old in previous.items():
        if led_to.setdefault(source, None) != old:
            orphan = ledger.select(work.c.id == old, work.c.landed == 1, work.c.parent == source)
            ledger.move(orphan, State.SKIPPED, cause="no longer redirected to")
            targets.cleared.extend(row.id for row in orphan)
    ledger.tx.update(work, [_Redirect(*pair) for pair in led_to.items()])
    return targets


def _arrive(ledger: Ledger, outcome: Outcome, entry: Entry, targets: Targets) -> tuple[Any, bool]:
    """The id of the row at the end of the road, and whether it takes this outcome's results."""
    row = _find(ledger, entry)
    if row and row.step != entry.step:  # another callback makes something else of that page
        key = f"{entry.step} {entry.url}"
        row = _find(ledger, entry := entry._replace(digest=digest(key), key=key))
    done = {"parent": outcome.claim.id, "status": outcome.status, "updated": ledger.tx.now}
    done |= {"attempts": 1, "mode": int(Mode.AGAIN), "cause": None, "error": None}
    if row is None:
        intake.add(ledger, [(entry, None)], state=State.DONE)
        row, done["landed"] = _find(ledger, entry), 1
    elif row.state > State.DONE or (
        row.state == State.DONE and row.landed and outcome.claim.mode != Mode.NEW
    ):
        targets.cleared.append(row.id)
        for source in [s for s, owner in targets.owners.items() if owner == row.id]:
            targets.owners[source] = None
    else:
        ledger.tallies["dropped", _KNOWN] += outcome.claim.mode == Mode.NEW
        return row.id, False
    ledger.move([row], State.DONE, **done)
    return row.id, True


def _find(ledger: Ledger, entry: Entry) -> Any:
    return intake.known(ledger, [entry.digest]).get(entry.digest)
