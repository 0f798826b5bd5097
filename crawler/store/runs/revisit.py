"""What becomes of a known row that is offered again, and takes today's request or payload."""

import json
from typing import NamedTuple

from crawler.patterns import Matcher
from crawler.records.work import Entry, Mode, State
from crawler.store.db.rows import KnownRow
from crawler.store.db.schema import history, work
from crawler.store.frontier.counts import Counts

CONFLICTS = "task keys came again with another payload; the first was kept"
BY_HAND = "by `crawl skip`"
NOT_JSON = "not JSON"


class Walk(NamedTuple):
    """What holds for as long as a worker lives."""

    run: int
    replaying: bool
    command: int  # 0 for tasks that another program sends
    depth_matters: bool
    keeps_responses: bool
    skips: Matcher | None = None  # the one thing that may change

    def is_skipped(self, entry: Entry) -> bool:
        return bool(self.skips and entry.url and self.skips(entry.url))


class _Reached(NamedTuple):
    id: int
    state: int
    mode: int
    attempts: int
    parent: int | None
    depth: int
    command: int
    landed: int = 0
    due: None = None


class _Request(NamedTuple):
    id: int
    queue: int
    key: str | None
    url: str | None
    step: str
    spec: str | None
    place: int
    confined: int
    local: int
    checksum: int | None


class _Trouble(NamedTuple):
    id: int
    cause: str | None
    error: str | None


def is_dormant(row: KnownRow, walk: Walk) -> bool:
    """Whether it is outside this walk. So is a page that a reparse took from an earlier run."""
    is_old = row.state == State.DONE and row.run < walk.run and row.url and not walk.replaying
    return row.state >= State.UNREACHED or bool(is_old)


def is_same(row: KnownRow, entry: Entry) -> bool:
    if row.url is None:
        return row.checksum == entry.checksum
    if row.url != entry.url or row.step != entry.step:
        return False
    return row.spec == entry.spec or _asked(row.spec) == _asked(entry.spec)


def _asked(spec: str | None) -> dict[str, object]:
    """A request is the same from whichever page it comes."""
    return {**json.loads(spec or "{}"), "referrer": None}


def conflict(counts: Counts, entry: Entry) -> None:
    counts.tallies["warning", CONFLICTS] += 1
    counts.conflicts.append(entry.key or "")


def take(counts: Counts, walk: Walk, offers: list[tuple[KnownRow, Entry, int | None]]) -> None:
    """Each row takes its entry, from that parent."""
    reached, requests, restarted, skipped = [], [], [], []
    for row, entry, parent in offers:
        was = State(row.was or 0 if row.state >= State.UNREACHED else row.state)
        queue, cause, mode = counts.queue(row.queue), row.cause, row.mode
        counts.count(queue, row.state, -1, cause)
        if row.url:
            state, mode = _of_page(row, was, entry, walk)
            if state == State.READY and walk.is_skipped(entry):
                state = State.SKIPPED
                skipped.append(_Trouble(row.id, cause := BY_HAND, BY_HAND))
        elif (resumed := _of_task(counts, row, was, entry, walk)) is not None:
            state = resumed
        else:
            state, mode = State.FAILED if entry.error else State.READY, Mode.AGAIN
            restarted.append(_Trouble(row.id, cause := entry.error and NOT_JSON, entry.error))
        if row.url or (restarted and restarted[-1].id == row.id):
            queue, request = counts.queues[entry.queue], as_request(counts, row.id, entry)
            if request != (row.id, row.queue, *row[6:14]):
                requests.append(request)
                counts.tallies["step", entry.step] += row.url is not None and row.step != entry.step
        counts.count(queue, state, +1, cause)
        attempts = row.attempts if state >= State.DONE else 0
        place = parent, entry.depth, walk.command
        reached.append(_Reached(row.id, int(state), int(mode), attempts, *place))
    counts.tx.update(work, reached)
    counts.tx.update(work, requests)
    counts.tx.update(work, restarted + skipped)
    counts.tx.delete(history.c.work, [row.id for row in restarted])  # no stage may reuse its input


def as_request(counts: Counts, id_: int, entry: Entry) -> _Request:
    what = counts.queues[entry.queue].id, entry.key, entry.url, entry.step, entry.spec
    place = -entry.priority, int(entry.confined), int(entry.local)
    return _Request(id_, *what, *place, entry.checksum)


def _of_page(row: KnownRow, was: State, entry: Entry, walk: Walk) -> tuple[State, int]:
    is_current = row.run == walk.run and row.mode != Mode.REVISIT
    was_parsed = was == State.DONE or row.mode == Mode.REPLAY or (was > State.DONE and is_current)
    asks_the_same = is_same(row, entry) or (
        (row.key is None or row.url == entry.url) and _sent(row.spec) == _sent(entry.spec)
    )
    if was_parsed and (walk.replaying or (is_current and asks_the_same and walk.keeps_responses)):
        return State.REPLAY, Mode.REPLAY
    if walk.replaying:
        return (was if was > State.DONE else State.READY), row.mode
    if row.mode == Mode.NEW:
        return State.READY, Mode.NEW
    # A body that its callback refused may be a captcha, which no validator should vouch for.
    has_failed = was == State.FAILED or (was == State.DONE and row.cause)
    was_refused = has_failed and row.mode != Mode.REVISIT
    return State.READY, Mode.REVISIT if asks_the_same and not was_refused else Mode.AGAIN


def _sent(spec: str | None) -> dict[str, object]:
    """The part of a request that the site sees."""
    return {**_asked(spec), "meta": None, "via": None, "errback": None}


def _of_task(counts: Counts, row: KnownRow, was: State, entry: Entry, walk: Walk) -> State | None:
    """Its state if it goes on from where it was, or else None."""
    if row.state == State.GONE or entry.error:
        return None
    if row.checksum == entry.checksum:
        return was if was == State.DONE or (was > State.DONE and walk.replaying) else State.READY
    if was == State.DONE and walk.replaying:
        conflict(counts, entry)
        return was
    return None
