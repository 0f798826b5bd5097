"""Adding work: one row for each key, whoever finds it and however often.

In a refresh, two pages may offer one request with different `meta`. The page that won last time
wins again, so that an unchanged site shows no change. The other's offer waits in `offers`, and is
taken only if the walk runs dry first.
"""

import json
from collections.abc import Iterable
from typing import NamedTuple

from crawler.records.work import DOWNLOAD, Entry, Mode, State
from crawler.store.db.database import Raced
from crawler.store.db.rows import KnownRow
from crawler.store.db.schema import offers, work
from crawler.store.db.transaction import chunks
from crawler.store.frontier.counts import Counts
from crawler.store.runs import revisit
from crawler.store.runs.revisit import Walk
from crawler.urls import TOO_DEEP

STRAY_STARTS = "start URLs outside allowed_domains"


class Offer(NamedTuple):
    job: int
    work: int
    depth: int
    parent: int
    entry: str | None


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
    command: int


class _Depth(NamedTuple):
    id: int
    depth: int


class _Seeded(NamedTuple):
    id: int
    command: int


class _Linked(NamedTuple):
    id: int
    landed: int = 0


def known(counts: Counts, digests: Iterable[bytes]) -> dict[bytes, KnownRow]:
    """With their queues locked. That of a task or a custom key may not be the entry's."""
    wanted = [*digests]
    while True:
        found = [*counts.tx.lookup(KnownRow, work.c.digest, wanted, job=counts.job)]
        held = len(counts.queues)
        counts.lock(ids={row.queue for row in found})
        if len(counts.queues) == held:
            return {row.digest: row for row in found}


def add(
    counts: Counts,
    walk: Walk,
    found: list[tuple[Entry, int | None]],
    *,
    state: State = State.READY,
    insist: bool = False,
) -> None:
    """Store entries, each with the id of the row that found it. With `insist`, none waits.

    Their queues are locked, so the look-up settles nearly every case. The insert's own count
    catches the rest: one custom key that two workers found on different hosts.
    """
    existing = known(counts, {entry.digest for entry, _ in found})
    won: dict[bytes, tuple[Entry, int | None]] = {}
    waiting, nearer = [], dict[int, int]()
    seeded, linked = set[int](), set[int]()
    for entry, parent in found:
        row = existing.get(entry.digest)
        if entry.digest in won:
            first, first_parent = won[entry.digest]
            if first.checksum != entry.checksum:
                revisit.conflict(counts, entry)
            if walk.depth_matters and entry.depth < first.depth:
                won[entry.digest] = first._replace(depth=entry.depth), first_parent
        elif row is None:
            won[entry.digest] = entry, parent
        elif revisit.is_dormant(row, walk):
            is_free = insist or row.state != State.UNREACHED or parent == row.parent
            if parent is None or is_free or revisit.is_same(row, entry):
                won[entry.digest] = entry, parent
            else:
                waiting.append(
                    Offer(counts.job, row.id, entry.depth, parent, json.dumps(entry[1:]))
                )
        elif row.id not in seeded and _is_corrected(row, entry, parent, walk):
            won[entry.digest] = entry, parent
        else:
            if row.checksum != entry.checksum:
                revisit.conflict(counts, entry)
            if parent == row.parent and (parent or _is_open(row, walk)):
                seeded.add(row.id)
            if row.landed:
                linked.add(row.id)
            if walk.depth_matters and entry.depth < nearer.get(row.id, row.depth):
                nearer[row.id] = entry.depth
    tx = counts.tx
    new = [_row(counts, walk, *won[key], state) for key in won if key not in existing]
    if tx.insert(work, new, ignore=True) != len(new):
        raise Raced
    revisit.take(counts, walk, [(existing[key], *won[key]) for key in won if key in existing])
    tx.insert(offers, waiting, ignore=True)
    tx.update(work, [_Seeded(id_, walk.command) for id_ in seeded])
    tx.update(work, [*map(_Linked, linked)])
    if nearer:
        _bring_nearer(counts, nearer)


def _is_open(row: KnownRow, walk: Walk) -> bool:
    """Whether a seed may replace it. Of one command's seeds with one key, the first stands."""
    if not walk.command:
        return row.state == State.FAILED
    return row.state != State.DONE and row.command < walk.command


def _is_corrected(row: KnownRow, entry: Entry, parent: int | None, walk: Walk) -> bool:
    """Whether the source that gave this row now gives it otherwise, in time to matter."""
    if row.state == State.CLAIMED or revisit.is_same(row, entry):
        return False
    if row.cause == revisit.NOT_JSON:
        return True
    if parent != row.parent:
        return False
    return _is_open(row, walk) if parent is None else bool(row.url) or row.state != State.DONE


def _row(counts: Counts, walk: Walk, entry: Entry, parent: int | None, state: State) -> _New:
    queue = counts.queues[entry.queue]
    cause = error = entry.error
    if error:
        state, cause = State.FAILED, revisit.NOT_JSON
    elif state == State.READY and walk.is_skipped(entry):
        state, cause, error = State.SKIPPED, revisit.BY_HAND, revisit.BY_HAND
    counts.count(queue, state, +1, cause)
    counts.tallies["step", entry.step] += 1
    return _New(
        *(counts.job, entry.digest, queue.id, int(state), -entry.priority, entry.key, entry.url),
        *(entry.step, entry.spec, entry.checksum, parent, entry.depth),
        *(int(entry.confined), int(entry.local), cause, error, counts.tx.now),
        command=walk.command,
    )


def _bring_nearer(counts: Counts, depths: dict[int, int]) -> None:
    """A shorter road can arrive second. Links that were too deep from the longer now count."""
    counts.tx.update(work, [_Depth(*pair) for pair in depths.items()])
    for chunk in chunks(depths, 2000):
        rows = [*counts.tx.lookup(KnownRow, work.c.id, chunk)]
        parsed = [row for row in rows if row.state == State.DONE and row.step != DOWNLOAD]
        counts.move(parsed, State.REPLAY, mode=int(Mode.REPLAY))
        too_deep = [row for row in rows if row.state == State.SKIPPED and row.cause == TOO_DEEP]
        counts.move(too_deep, State.READY)
