"""Adding work: one row for each key, whoever finds it and however often.

`requests` decides which request a row has, and the guide what becomes of it. This writes it down.
"""

import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from crawler.errors import CONFLICTS
from crawler.records.work import DOWNLOAD, Entry, Mode, Road, State, digest
from crawler.store.db.database import Raced
from crawler.store.db.rows import KnownRow, select
from crawler.store.db.schema import attempts, discoveries, links, work
from crawler.store.frontier import requests
from crawler.store.frontier.counts import Counts
from crawler.store.frontier.walk import BY_HAND, NOT_JSON, Discovery, Step, Walk
from crawler.urls import TOO_DEEP

STRAY_STARTS = "start URLs outside allowed_domains"

_BATCH = 2000


class _Waiting(NamedTuple):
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
    max_age: float | None
    key: str | None
    url: str | None
    step: str
    spec: str | None
    checksum: int | None
    parent: int | None
    depth: int
    road: int
    state: int
    tried: int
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
    max_age: float | None


class _Reached(NamedTuple):
    id: int
    walk: int
    command: int
    state: int
    mode: int
    response: int | None
    turn: int
    attempts: int
    road: int
    rechecked: int = 0
    due: None = None


class _Placed(NamedTuple):
    id: int
    parent: int | None
    depth: int


class _Trouble(NamedTuple):
    id: int
    cause: str | None
    error: str | None


class _Learnt(NamedTuple):
    """What a row may learn from a discovery that it does not take."""

    id: int
    parent: int | None
    depth: int
    command: int
    road: int
    checksum: int | None


def known(counts: Counts, digests: Iterable[bytes]) -> dict[bytes, KnownRow]:
    """With their queues locked. That of a task or a custom key may not be the entry's."""
    found = counts.lookup(KnownRow, work.c.digest, [*digests], counts.job)
    return {row.digest: row for row in found}


def add(counts: Counts, walk: Walk, found: list[Discovery], *, insist: bool = False) -> None:
    """Store what was found. With `insist`, no task's new payload waits."""
    existing = known(counts, {discovery.entry.digest for discovery in found})
    batch = _Batch(counts, walk, existing, insist=insist)
    weighed = walk.guide.weigh(counts, walk, found, existing)
    for given, discovery in zip(found, weighed, strict=True):
        if discovery.inherited:
            note_merge(counts, walk, given, discovery)
        batch.sort(discovery)
    batch.write()


class _Batch:
    """Discoveries, each of which is taken, waits, or only tells its row something."""

    def __init__(
        self, counts: Counts, walk: Walk, existing: dict[bytes, KnownRow], *, insist: bool
    ) -> None:
        self._counts = counts
        self._walk = walk
        self._existing = existing
        self._insist = insist
        self._taken: dict[bytes, Discovery] = {}
        self._learnt: dict[int, _Learnt] = {}
        self._waiting: list[_Waiting] = []

    def sort(self, discovery: Discovery) -> None:
        counts = self._counts
        entry = discovery.entry
        row = self._existing.get(entry.digest)
        if row and _makes_way(counts, self._walk, row, discovery):
            del self._existing[entry.digest]
            row = None
        if first := self._taken.get(entry.digest):
            self._taken[entry.digest] = better = _better(counts, first, discovery)
            note_merge(counts, self._walk, first if better is discovery else discovery, better)
        elif row is None:
            self._taken[entry.digest] = discovery
        elif self._walk.has_reached(row):
            self._contest(row, discovery)
        elif discovery.parent and not self._insist and _may_be_a_rival(row, discovery):
            fields = json.dumps(entry[1:])
            self._waiting.append(_Waiting(counts.job, row.id, 0, discovery.parent, fields))
        else:
            self._taken[entry.digest] = discovery

    def _contest(self, row: KnownRow, discovery: Discovery) -> None:
        """The walk has reached the row already, by another discovery."""
        counts = self._counts
        walk = self._walk
        entry = discovery.entry
        if row.id in self._learnt and discovery.parent is None and not row.road & Road.INHERITED:
            _note_conflict(counts, row, entry)  # this command has already given it
        elif requests.replaces(discovery, row, walk):
            self._taken[entry.digest] = discovery
            if row.parent != discovery.parent and not row.road & Road.INHERITED:
                note_merge(counts, walk, as_discovery(counts, row), discovery)
        elif not discovery.inherited:
            _note_conflict(counts, row, entry)
            if (row.url, row.step, row.spec) != (entry.url, entry.step, entry.spec):
                note_merge(counts, walk, discovery, as_discovery(counts, row))
            if news := _learn(self._learnt.get(row.id), row, discovery, walk):
                self._learnt[row.id] = news

    def write(self) -> None:
        counts = self._counts
        walk = self._walk
        existing = self._existing
        taken = self._taken
        learnt = self._learnt
        new = [discovery for key, discovery in taken.items() if key not in existing]
        create(counts, walk, new, walk.guide.admit(counts, walk, new))
        counts.tx.insert(discoveries, self._waiting, ignore=True)
        others = [row for key, row in existing.items() if row.id in learnt and key not in taken]
        counts.tx.update(work, [learnt[row.id] for row in others])
        if walk.depth_matters:
            _bring_nearer(counts, [row for row in others if learnt[row.id].depth < row.depth])
        again = [(existing[key], one) for key, one in taken.items() if key in existing]
        reach(counts, walk, again)


def add_waiting(counts: Counts, walk: Walk) -> bool:
    """For when the work has run dry. Returns whether any discovery was waiting."""
    tx = counts.tx
    mine = discoveries.c.job == counts.job
    query = select(_Waiting, discoveries).where(mine).order_by(*discoveries.primary_key)
    if not (waiting := tx.rows(_Waiting, query.limit(_BATCH))):
        return False
    tx.execute(sa.delete(discoveries).where(mine, discoveries.c.work <= waiting[-1].work))
    tasks = {row.id: row for row in tx.lookup(KnownRow, work.c.id, {one.work for one in waiting})}
    found = [
        Discovery(Entry(tasks[one.work].digest, *json.loads(one.entry)), one.parent)
        for one in waiting
    ]
    counts.lock({discovery.entry.queue for discovery in found})
    add(counts, walk, found, insist=True)
    return True


def _better(counts: Counts, first: Discovery, second: Discovery) -> Discovery:
    """Of two discoveries of one key in one batch."""
    if first.inherited or second.inherited:
        return first if second.yielding else second
    _note_conflict(counts, first.entry, second.entry)
    if first.entry.url is None or first.parent is None or second.yielding:
        return first
    if first.yielding or requests.outranks(second, first.entry, first.parent):
        return second
    nearest = min(first.entry.depth, second.entry.depth)
    return first._replace(entry=first.entry._replace(depth=nearest))


def variant_key(request: Entry | KnownRow) -> str:
    """Of the row for a redirect's target, if another callback has the row of that URL."""
    return f"{request.step} {request.key or request.url}"


def _makes_way(counts: Counts, walk: Walk, row: KnownRow, discovery: Discovery) -> bool:
    """Give a redirect's target the key that it would have if this link had come first."""
    if not row.road & Road.REDIRECTED or row.walk != walk.number:
        return False
    key = variant_key(row)
    if row.step == discovery.entry.step or known(counts, [digest(key)]):
        return False
    counts.tx.set(work, [row.id], key=key, digest=digest(key))
    leads_here = (links.c.work == row.parent, links.c.digests == row.digest)
    counts.tx.execute(sa.update(links).where(*leads_here).values(digests=digest(key)))
    return True


def _may_be_a_rival(row: KnownRow, discovery: Discovery) -> bool:
    """The page that gave a task its payload may yet give it again, and so spare it a second run."""
    is_other = row.url is None and row.checksum not in (None, discovery.entry.checksum)
    return is_other and discovery.parent != row.parent


def _note_conflict(counts: Counts, held: KnownRow | Entry, entry: Entry) -> None:
    if held.url is None and held.checksum != entry.checksum:
        counts.tallies["warning", CONFLICTS] += 1
        counts.conflicts.append(entry.key or "")


def note_merge(counts: Counts, walk: Walk, loser: Discovery, winner: Discovery) -> None:
    lost = loser.entry
    kept = winner.entry
    is_repeat = loser.inherited or (loser.parent is None and walk.repeats_starts)
    if lost.url and not (is_repeat or requests.is_same(lost, kept)):
        requests.extras(lost).count_loss(
            requests.extras(kept),
            lost.url,
            counts.tallies,
            is_sibling=loser.parent == winner.parent,
        )


def _learn(so_far: _Learnt | None, row: KnownRow, found: Discovery, walk: Walk) -> _Learnt | None:
    """None if there is nothing to learn."""
    stored = _Learnt(row.id, row.parent, row.depth, row.command, row.road, row.checksum)
    _, parent, depth, command, road, checksum = so_far or stored
    if road & Road.INHERITED and not found.yielding:
        parent = found.parent
        depth = found.entry.depth
        road &= ~Road.INHERITED
    if found.parent is None and parent is None and requests.may_be_corrected(row, walk):
        command = walk.command
    if row.url:
        parent = parent if found.parent else None
        depth = min(depth, found.entry.depth)
        road &= ~Road.REDIRECTED
        if checksum == row.checksum:  # the first sitemap to say something new is believed
            checksum = found.entry.checksum or checksum
    news = _Learnt(row.id, parent, depth, command, road, checksum)
    return news if news != stored else None


def _bring_nearer(counts: Counts, rows: list[KnownRow]) -> None:
    """A shorter road can arrive second. Links that were too deep from the longer now count."""
    pages = [row for row in rows if row.step != DOWNLOAD]
    done = [row for row in pages if row.state == State.DONE]
    counts.move([row for row in done if row.mode <= Mode.REPLAY], State.READY, mode=Mode.REPLAY)
    counts.move([row for row in done if row.mode > Mode.REPLAY], State.READY, mode=Mode.RENEW)
    too_deep = [row for row in pages if row.state == State.SKIPPED and row.cause == TOO_DEEP]
    counts.move(too_deep, State.READY, mode=Mode.FETCH)


def road_of(entry: Entry) -> int:
    return (Road.CONFINED if entry.confined else 0) | (Road.LOCAL if entry.local else 0)


def create(counts: Counts, walk: Walk, new: Sequence[Discovery], steps: Sequence[Step]) -> None:
    """The entries' queues are locked, so a look-up has settled nearly every case. The insert's
    own count catches the rest: one custom key that two workers found on different hosts."""
    rows = [_new_row(counts, walk, *pair) for pair in zip(new, steps, strict=True)]
    if counts.tx.insert(work, rows, ignore=True) != len(rows):
        raise Raced


def _new_row(counts: Counts, walk: Walk, discovery: Discovery, step: Step) -> _New:
    entry = discovery.entry
    queue = counts.queues[entry.queue]
    state = step.state
    cause = None
    error = None
    if entry.error:
        state = State.FAILED
        cause = NOT_JSON
        error = entry.error
    elif walk.is_skipped(entry):
        state = State.SKIPPED
        cause = BY_HAND
        error = BY_HAND
    counts.count(queue, state, +1, cause)
    counts.tallies["step", entry.step] += 1
    return _New(  # by position, since twenty keywords take over twice as long
        counts.job,
        entry.digest,
        walk.number,
        walk.command,
        queue.id,
        -entry.priority,
        entry.max_age,
        entry.key,
        entry.url,
        entry.step,
        entry.spec,
        entry.checksum,
        discovery.parent,
        entry.depth,
        road_of(entry),
        int(state),
        walk.draft if step.is_paid else 0,
        cause,
        error,
        counts.tx.now,
    )


def reach(counts: Counts, walk: Walk, taken: Sequence[tuple[KnownRow, Discovery]]) -> None:
    """Each row joins the walk, if it is not in it, and takes its discovery."""
    if taken:
        place(counts, walk, taken, walk.guide.reach(counts, walk, taken))


def place(
    counts: Counts, walk: Walk, taken: Sequence[tuple[KnownRow, Discovery]], steps: Sequence[Step]
) -> None:
    reached = []
    placed = []
    changed = []
    troubles = []
    restarted = []
    for (row, discovery), step in zip(taken, steps, strict=True):
        entry = discovery.entry
        queue = counts.queue(row.queue)
        is_in_walk = row.walk == walk.number
        if is_in_walk:
            step = _taken_back(counts, row, step)
        if trouble := _trouble(row, entry, step):
            troubles.append(trouble)
        if step.goes_on:
            _note_conflict(counts, row, entry)
        elif not discovery.inherited:
            queue = counts.queues[entry.queue]
            if request := _new_request(counts, row, entry):
                changed.append(request)
            if not row.url:
                restarted.append(row.id)
        if (row.parent, row.depth) != (discovery.parent, entry.depth):
            placed.append(_Placed(row.id, discovery.parent, entry.depth))
        counts.count(queue, step.state, +1, trouble.cause if trouble else row.cause, step.mode)
        # A replay that has attempts is one whose dropped links this walk has already counted.
        repeats = step.mode == Mode.REPLAY and (is_in_walk or row.state > State.DONE)
        is_afresh = step.state in (State.READY, State.DEFERRED) and not repeats
        reached.append(
            _Reached(
                id=row.id,
                walk=walk.number,
                command=walk.command,
                state=int(step.state),
                mode=int(step.mode),
                response=step.response,
                turn=step.turn,
                attempts=0 if is_afresh else row.attempts,
                road=row.road | Road.INHERITED if discovery.inherited else road_of(entry),
            )
        )
    for rows in (reached, placed, changed, troubles):
        counts.tx.update(work, rows)
    counts.tx.delete(attempts.c.work, restarted)  # no stage may reuse its input


def _taken_back(counts: Counts, row: KnownRow, step: Step) -> Step:
    """The walk has counted the row. If a worker holds it, it stays held."""
    counts.uncount(row)
    if row.state == State.CLAIMED:  # its outcome will find the request changed
        return Step(State.CLAIMED, Mode(row.mode), row.response, step.turn)
    return step


def _new_request(counts: Counts, row: KnownRow, entry: Entry) -> _Request | None:
    """None if the row has it already."""
    if row.url and row.step != entry.step:
        counts.tallies["step", entry.step] += 1
    request = as_request(counts, row, entry)
    return request if request != _request_of(row) else None


def _trouble(row: KnownRow, entry: Entry, step: Step) -> _Trouble | None:
    """None leaves that of its last attempt."""
    if step.skip:
        return _Trouble(row.id, step.skip, step.skip)
    if not (row.url or step.goes_on):
        return _Trouble(row.id, entry.error and NOT_JSON, entry.error)
    is_past = row.cause and step.mode > Mode.REPLAY and step.state <= State.DONE
    return _Trouble(row.id, None, None) if is_past else None


def _request_of(row: KnownRow) -> _Request:
    return _Request(
        row.id,
        row.queue,
        row.place,
        row.key,
        row.url,
        row.step,
        row.spec,
        row.checksum,
        row.max_age,
    )


def as_request(counts: Counts, row: KnownRow, entry: Entry) -> _Request:
    return _Request(
        id=row.id,
        queue=counts.queues[entry.queue].id,
        place=-entry.priority,
        key=entry.key,
        url=entry.url,
        step=entry.step,
        spec=entry.spec,
        checksum=entry.checksum or (row.checksum if row.url else None),
        max_age=entry.max_age,
    )


def as_discovery(counts: Counts, row: KnownRow, *, inherited: bool = False) -> Discovery:
    """With the request that the row has."""
    entry = Entry(
        digest=row.digest,
        queue=counts.queue(row.queue).name,
        key=row.key,
        url=row.url,
        step=row.step,
        spec=row.spec,
        depth=row.depth,
        priority=-row.place,
        confined=bool(row.road & Road.CONFINED),
        local=bool(row.road & Road.LOCAL),
        checksum=row.checksum,
        max_age=row.max_age,
    )
    return Discovery(entry, row.parent, yielding=inherited, inherited=inherited)
