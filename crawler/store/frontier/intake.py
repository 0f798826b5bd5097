"""Adding work: one row for each key, whoever finds it and however often.

`runs.revisit` decides what becomes of a row that is found again. This writes it down.
"""

import json
from collections.abc import Iterable
from typing import NamedTuple

import sqlalchemy as sa

from crawler.records.work import DOWNLOAD, Entry, State, digest
from crawler.store.db.database import Raced
from crawler.store.db.rows import KnownRow, is_replayable
from crawler.store.db.schema import attempts, discoveries, links, work
from crawler.store.frontier.counts import Counts
from crawler.store.runs import revisit
from crawler.store.runs.revisit import BY_HAND, NOT_JSON, Discovery, Step, Walk
from crawler.urls import TOO_DEEP

STRAY_STARTS = "start URLs outside allowed_domains"
CONFLICTS = "task keys came again with another payload; the first was kept"


class WaitingDiscovery(NamedTuple):
    job: int
    work: int
    depth: int
    parent: int
    entry: str


class _New(NamedTuple):
    job: int
    digest: bytes
    walk: int
    command: int
    queue: int
    place: int
    turn: int
    max_age: float | None
    lastmod: int | None
    key: str | None
    url: str | None
    step: str
    spec: str | None
    checksum: int | None
    parent: int | None
    depth: int
    exempt: int
    confined: int
    local: int
    state: int
    cause: str | None
    error: str | None
    created: float


class _Request(NamedTuple):
    id: int
    queue: int
    place: int
    key: str | None
    url: str | None
    step: str
    spec: str | None
    checksum: int | None
    exempt: int
    confined: int
    local: int
    max_age: float | None
    trusted: int
    altered: int


class _Reached(NamedTuple):
    id: int
    walk: int
    kept: int
    command: int
    parent: int | None
    depth: int
    state: int
    replay: int
    spared: int
    turn: int
    lastmod: int | None
    hints: int
    attempts: int
    outdated: int
    rechecked: int = 0
    redirected: int = 0
    due: None = None


class _Trouble(NamedTuple):
    id: int
    cause: str | None
    error: str | None


class _Road(NamedTuple):
    id: int
    parent: int | None
    depth: int
    command: int
    redirected: int
    lastmod: int | None
    hints: int


def known(counts: Counts, digests: Iterable[bytes]) -> dict[bytes, KnownRow]:
    """With their queues locked. That of a task or a custom key may not be the entry's."""
    wanted = [*digests]
    while True:
        found = [*counts.tx.lookup(KnownRow, work.c.digest, wanted, job=counts.job)]
        held = len(counts.queues)
        counts.lock(ids={row.queue for row in found})
        if len(counts.queues) == held:
            return {row.digest: row for row in found}


def add(counts: Counts, walk: Walk, found: list[Discovery], *, insist: bool = False) -> None:
    """Store what was found. With `insist`, no task's new payload waits.

    The entries' queues are locked, so the look-up settles nearly every case. The insert's own
    count catches the rest: one custom key that two workers found on different hosts.
    """
    existing = known(counts, {discovery.entry.digest for discovery in found})
    taken: dict[bytes, Discovery] = {}
    roads: dict[int, _Road] = {}
    waiting = []
    for discovery in found:
        entry, row = discovery.entry, existing.get(discovery.entry.digest)
        if row and row.redirected and _makes_way(counts, walk, row, discovery):
            del existing[entry.digest]
            row = None
        if first := taken.get(entry.digest):
            taken[entry.digest] = _better(counts, first, discovery)
        elif discovery.kept and not (row and is_old_page(row) and row.parent == discovery.parent):
            continue
        elif row is None:
            taken[entry.digest] = discovery
        elif not revisit.is_reached(row, discovery, walk):
            if discovery.parent and not insist and _may_be_a_rival(row, discovery):
                fields = json.dumps(entry[1:])
                waiting.append(WaitingDiscovery(counts.job, row.id, 0, discovery.parent, fields))
            else:
                taken[entry.digest] = discovery
        elif row.id in roads and discovery.parent is None:
            _note_conflict(counts, row, entry)  # this command has already given it
        elif revisit.replaces(discovery, row, walk):
            taken[entry.digest] = discovery
        else:
            _note_conflict(counts, row, entry)
            if not discovery.kept and (road := _road(roads.get(row.id), row, discovery, walk)):
                roads[row.id] = road
    new = [
        _new_row(counts, walk, discovery) for key, discovery in taken.items() if key not in existing
    ]
    if counts.tx.insert(work, new, ignore=True) != len(new):
        raise Raced
    counts.tx.insert(discoveries, waiting, ignore=True)
    others = [row for key, row in existing.items() if row.id in roads and key not in taken]
    counts.tx.update(work, [roads[row.id] for row in others])
    if walk.depth_matters:
        _bring_nearer(counts, [row for row in others if roads[row.id].depth < row.depth])
    reach(
        counts,
        walk,
        [(existing[key], discovery) for key, discovery in taken.items() if key in existing],
    )


def _better(counts: Counts, first: Discovery, second: Discovery) -> Discovery:
    """Of two discoveries of one key in one batch."""
    _note_conflict(counts, first.entry, second.entry)
    if first.entry.url is None or first.parent is None or second.yielding or second.kept:
        return first
    if first.yielding or first.kept or revisit.outranks(second, first.entry, first.parent):
        return second
    nearest = min(first.entry.depth, second.entry.depth)
    return first._replace(entry=first.entry._replace(depth=nearest))


def variant_key(request: Entry | KnownRow) -> str:
    """Of the row for a redirect's target, if another callback has the row of that URL."""
    return f"{request.step} {request.key or request.url}"


def _makes_way(counts: Counts, walk: Walk, row: KnownRow, discovery: Discovery) -> bool:
    """Give a redirect's target the key that it would have if this link had come first."""
    if row.walk != walk.number or row.step == discovery.entry.step or discovery.kept:
        return False
    key = variant_key(row)
    if known(counts, [digest(key)]):
        return False
    counts.tx.set(work, [row.id], key=key, digest=digest(key))
    leads_here = (links.c.work == row.parent, links.c.digests == row.digest)
    counts.tx.execute(sa.update(links).where(*leads_here).values(digests=digest(key)))
    return True


def is_old_page(row: KnownRow) -> bool:
    """Whether its request and stored response are those that its last good answer came from."""
    return bool(row.url and is_replayable(row) and not row.altered)


def _may_be_a_rival(row: KnownRow, discovery: Discovery) -> bool:
    """The page that gave a task its payload may yet give it again, and so spare it a second run."""
    return row.checksum not in (None, discovery.entry.checksum) and discovery.parent != row.parent


def _note_conflict(counts: Counts, held: KnownRow | Entry, entry: Entry) -> None:
    if held.checksum != entry.checksum:
        counts.tallies["warning", CONFLICTS] += 1
        counts.conflicts.append(entry.key or "")


def _road(road: _Road | None, row: KnownRow, discovery: Discovery, walk: Walk) -> _Road | None:
    """What a row learns from a discovery that it does not take, if anything."""
    stored = _Road(
        row.id, row.parent, row.depth, row.command, row.redirected, row.lastmod, row.hints
    )
    road = road or stored
    if discovery.parent is None and row.parent is None and revisit.may_be_corrected(row, walk):
        road = road._replace(command=walk.command)
    if row.url:
        parent = road.parent if discovery.parent else None
        road = road._replace(
            parent=parent, depth=min(road.depth, discovery.entry.depth), redirected=0
        )
    if discovery.entry.lastmod and road.lastmod == row.lastmod:
        road = road._replace(
            lastmod=discovery.entry.lastmod, hints=revisit.hints(row, discovery.entry, walk)
        )
    return road if road != stored else None


def _bring_nearer(counts: Counts, rows: list[KnownRow]) -> None:
    """A shorter road can arrive second. Links that were too deep from the longer now count."""
    pages = [row for row in rows if row.step != DOWNLOAD]
    counts.move([row for row in pages if row.state == State.DONE], State.READY, replay=1)
    counts.tx.set(work, (row.id for row in pages if row.state == State.CLAIMED), outdated=1)
    too_deep = [row for row in pages if row.state == State.SKIPPED and row.cause == TOO_DEEP]
    counts.move(too_deep, State.READY, replay=0)


def _new_row(counts: Counts, walk: Walk, discovery: Discovery) -> _New:
    entry, queue = discovery.entry, counts.queues[discovery.entry.queue]
    state, cause, error = State.READY, None, None
    if entry.error:
        state, cause, error = State.FAILED, NOT_JSON, entry.error
    elif walk.is_skipped(entry):
        state, cause, error = State.SKIPPED, BY_HAND, BY_HAND
    counts.count(queue, state, +1, cause)
    counts.tallies["step", entry.step] += 1
    return _New(
        job=counts.job,
        digest=entry.digest,
        walk=walk.number,
        command=walk.command,
        queue=queue.id,
        place=-entry.priority,
        turn=revisit.turn(None, discovery, walk),
        max_age=entry.max_age,
        lastmod=entry.lastmod,
        key=entry.key,
        url=entry.url,
        step=entry.step,
        spec=entry.spec,
        checksum=entry.checksum,
        parent=discovery.parent,
        depth=entry.depth,
        exempt=int(entry.exempt),
        confined=int(entry.confined),
        local=int(entry.local),
        state=int(state),
        cause=cause,
        error=error,
        created=counts.tx.now,
    )


def reach(counts: Counts, walk: Walk, taken: list[tuple[KnownRow, Discovery]]) -> None:
    """Each row joins the walk, if it is not in it, and takes its discovery."""
    reached, requests, troubles, restarted = [], [], [], []
    for row, discovery in taken:
        entry, queue, cause = discovery.entry, counts.queue(row.queue), row.cause
        is_in_walk, takes_request = row.walk == walk.number, True
        if is_in_walk:
            counts.uncount(row)
        if is_in_walk and row.state == State.CLAIMED:
            step = Step(State.CLAIMED, bool(row.replay), bool(row.spared))
        elif row.url:
            step = revisit.next_step(row, discovery, walk, counts.tx.now)
            if step in (revisit.FETCH, revisit.SPARE) and walk.is_skipped(entry):
                step, cause = Step(State.SKIPPED), BY_HAND
                troubles.append(_Trouble(row.id, BY_HAND, BY_HAND))
        elif (state := revisit.task_state(row, entry, walk)) is not None:
            step, takes_request = Step(state), False
            _note_conflict(counts, row, entry)
        else:
            step = Step(State.FAILED if entry.error else State.READY)
            cause = entry.error and NOT_JSON
            troubles.append(_Trouble(row.id, cause, entry.error))
            restarted.append(row.id)
        if takes_request:
            queue, request = counts.queues[entry.queue], as_request(counts, row, entry)
            if request != _Request._make(getattr(row, name) for name in _Request._fields):
                requests.append(request)
                if row.url and row.step != entry.step:
                    counts.tallies["step", entry.step] += 1
        counts.count(queue, step.state, +1, cause, step.replay)
        # A replay that has attempts is one whose dropped links this walk has already counted.
        repeats = step.replay and (is_in_walk or row.state > State.DONE)
        reached.append(
            _Reached(
                id=row.id,
                walk=walk.number,
                kept=int(discovery.kept),
                command=walk.command,
                parent=discovery.parent,
                depth=entry.depth,
                state=int(step.state),
                replay=int(step.replay),
                spared=int(step.spared),
                turn=revisit.turn(row, discovery, walk),
                lastmod=entry.lastmod or row.lastmod,
                hints=revisit.hints(row, entry, walk),
                attempts=row.attempts if repeats or step.state != State.READY else 0,
                outdated=int(step.state == State.CLAIMED),
            )
        )
    for changed in (reached, requests, troubles):
        counts.tx.update(work, changed)
    counts.tx.delete(attempts.c.work, restarted)  # no stage may reuse its input


def as_request(counts: Counts, row: KnownRow, entry: Entry) -> _Request:
    return _Request(
        id=row.id,
        queue=counts.queues[entry.queue].id,
        place=-entry.priority,
        key=entry.key,
        url=entry.url,
        step=entry.step,
        spec=entry.spec,
        checksum=entry.checksum,
        exempt=int(entry.exempt),
        confined=int(entry.confined),
        local=int(entry.local),
        max_age=entry.max_age,
        trusted=int(bool(row.trusted) and revisit.asks_the_same(row, entry)),
        altered=int(bool(row.altered) or not revisit.is_same(row, entry)),
    )


def as_entry(counts: Counts, row: KnownRow) -> Entry:
    return Entry(
        digest=row.digest,
        queue=counts.queue(row.queue).name,
        key=row.key,
        url=row.url,
        step=row.step,
        spec=row.spec,
        depth=row.depth,
        priority=-row.place,
        exempt=bool(row.exempt),
        confined=bool(row.confined),
        local=bool(row.local),
        checksum=row.checksum,
        max_age=row.max_age,
    )
