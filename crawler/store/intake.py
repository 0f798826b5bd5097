"""Adding work: one row for each key, whoever finds it and however often."""

from collections.abc import Iterable
from typing import NamedTuple

import sqlalchemy as sa

from crawler.records.work import DOWNLOAD, Entry, Mode, State
from crawler.store.database import Raced
from crawler.store.ledger import Ledger
from crawler.store.rows import WorkRow
from crawler.store.schema import work

STRAY_STARTS = "start URLs outside allowed_domains"
CONFLICTS = "task keys came again with another payload; the first was kept"


class _New(NamedTuple):
    job: int
    digest: bytes
    queue: int
    state: int
    place: int
    key: str | None
    url: str | None
    step: str
    spec: str | None
    checksum: int | None
    parent: int | None
    depth: int
    confined: int
    local: int
    cause: str | None
    error: str | None
    created: float


class _Depth(NamedTuple):
    id: int
    depth: int


def known(ledger: Ledger, digests: Iterable[bytes]) -> dict[bytes, WorkRow]:
    found = ledger.tx.lookup(WorkRow, work.c.digest, digests, job=ledger.job)
    return {row.digest: row for row in found}


def add(
    ledger: Ledger,
    found: list[tuple[Entry, int | None]],
    *,
    state: State = State.READY,
    depth_matters: bool = False,
) -> None:
    """Store entries, each with the id of the row that found it.

    Their queues are locked, so the look-up settles nearly every case. The insert's own count
    catches the rest: one custom key that two workers found on different hosts.
    """
    existing = known(ledger, {entry.digest for entry, _ in found})
    new: dict[bytes, tuple[Entry, int | None]] = {}
    nearer: dict[int, int] = {}
    linked: dict[int, WorkRow] = {}
    for entry, parent in found:
        row = existing.get(entry.digest)
        first = row or new.setdefault(entry.digest, (entry, parent))[0]
        if row and row.checksum is None and entry.checksum is not None:
            _mend(ledger, row.id, entry)
        elif first.checksum != entry.checksum:
            ledger.tallies["warning", CONFLICTS] += 1
            ledger.conflicts.append(entry.key or "")
        if row and row.landed:
            linked[row.id] = row
        if depth_matters and entry.depth < first.depth:
            if row:
                nearer[row.id] = min(entry.depth, nearer.get(row.id, entry.depth))
            else:
                new[entry.digest] = (entry, parent)
    added = [_row(ledger, entry, parent, state) for entry, parent in new.values()]
    if ledger.tx.insert(work, added, ignore=True) != len(added):
        raise Raced
    # A link makes a page of its own out of one that only a redirect had reached.
    if linked:
        ledger.tx.execute(sa.update(work).where(work.c.id.in_(linked)).values(landed=0))
    ledger.move([row for row in linked.values() if row.state == State.SKIPPED], State.READY)
    if nearer:
        _bring_nearer(ledger, nearer)


def _row(ledger: Ledger, entry: Entry, parent: int | None, state: State) -> _New:
    queue = ledger.queues[entry.queue]
    cause = entry.error and "not JSON"
    state = State.FAILED if cause else state
    ledger.count(queue, state, +1, cause)
    ledger.tallies["step", entry.step] += 1
    return _New(
        *(ledger.job, entry.digest, queue.id, int(state), -entry.priority, entry.key, entry.url),
        *(entry.step, entry.spec, entry.checksum, parent, entry.depth),
        *(int(entry.confined), int(entry.local), cause, entry.error, ledger.tx.now),
    )


def _mend(ledger: Ledger, id_: int, entry: Entry) -> None:
    """A task whose payload was not JSON has come again with one that is."""
    ledger.move_all(
        work.c.id == id_,
        work.c.state == State.FAILED,
        to=State.READY,
        queue=ledger.queues[entry.queue].id,
        step=entry.step,
        spec=entry.spec,
        checksum=entry.checksum,
    )


def _bring_nearer(ledger: Ledger, depths: dict[int, int]) -> None:
    """A shorter road can arrive second. Links that were too deep from the longer now count."""
    ledger.tx.update(work, [_Depth(*pair) for pair in depths.items()])
    ledger.move_all(
        work.c.id.in_(depths),
        work.c.state == State.DONE,
        work.c.step != DOWNLOAD,
        to=State.REPLAY,
        mode=int(Mode.REPLAY),
        attempts=0,
    )
