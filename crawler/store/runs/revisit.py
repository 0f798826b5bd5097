"""What becomes of a known row when a walk reaches it. These rules read and write nothing."""

from typing import NamedTuple

from crawler.records.request import Spec
from crawler.records.work import DOWNLOAD, Entry, Gave, Mode, State
from crawler.store.db.rows import KnownRow
from crawler.store.frontier import requests
from crawler.store.frontier.walk import LEFT_OUT, Step
from crawler.store.runs import planner
from crawler.store.runs.past import Past

_LEADERS = -(2**44)  # more than there are milliseconds since 1970


class Visit(NamedTuple):
    first_walk: int
    draft: int
    number: int = 0
    basis: int | None = None  # of the answers that it makes; None if the code is unknown
    has_budget: bool = False
    offline: bool = False
    now: float = 0

    def has_reached(self, row: KnownRow) -> bool:
        return row.walk >= self.first_walk and row.mode != Mode.UNLINKED


def page_step(row: KnownRow, past: Past | None, entry: Entry, visit: Visit) -> Step:
    """A visit asks the site for a page once at most. Its later walks replay what came of that."""
    has_asked = visit.has_reached(row) and row.mode <= Mode.REPLAY and row.state != State.DEFERRED
    is_left_out = row.state == State.SKIPPED and row.cause in LEFT_OUT
    if has_asked and not is_left_out and (visit.offline or requests.asks_the_same(row, entry)):
        return _again(row, past, entry)
    past = past if past and past.seen is not None else None
    is_alike = past and (visit.offline or requests.asks_the_same(past, entry))
    response = past.response if past and is_alike else None
    if past and past.visit == visit.number and row.mode == Mode.UNLINKED and response is not None:
        return Step(State.READY, Mode.REPLAY, response)  # a reparse had dropped the link to it
    if _is_requested(row, past, entry, visit, has_response=response is not None):
        return Step(State.READY, Mode.FETCH, response, _turn(past))
    if _has_failed(row, past):
        return Step(State(row.state), Mode.SPARE, row.response)
    if not past:
        return Step(State.DEFERRED)
    if response is not None and _needs_callback(row, past, entry, visit):
        return Step(State.READY, Mode.RENEW, response)
    return spared(past)._replace(response=response)


def spared(past: Past) -> Step:
    has_links = (past.gives or 0) & Gave.LINKS or past.target
    return Step(State.READY if has_links else State.DONE, Mode.SPARE, past.response)


def _again(row: KnownRow, past: Past | None, entry: Entry) -> Step:
    if row.state < State.DONE:
        return Step(State.READY, Mode(row.mode), row.response, _turn(past))
    if row.state == State.SKIPPED:
        is_redirected = 300 <= (row.status or 0) < 400  # and so it has nothing to replay
        if row.response is None or is_redirected:
            return Step(State.SKIPPED, response=row.response)
    elif row.state > State.DONE and row.response is None and not Spec.unpack(entry.spec).errback:
        return Step(State.FAILED)
    return Step(State.READY, Mode.REPLAY, row.response)


def _is_requested(
    row: KnownRow, past: Past | None, entry: Entry, visit: Visit, *, has_response: bool
) -> bool:
    if is_free(entry.spec):
        return True
    if visit.has_budget:
        return row.tried == visit.draft  # the planner has chosen it
    if visit.offline and visit.has_reached(row) and row.mode > Mode.REPLAY:
        return False
    if not (past and has_response) or row.state > State.DONE:
        return True
    max_age = planner.max_age_of(entry.max_age, past.gives)
    return not planner.is_resting(max_age, past.seen or 0, visit.now)


def is_free(spec: str | None) -> bool:
    """A request with `reuse` sends nothing."""
    return spec is not None and '"reuse"' in spec and Spec.unpack(spec).reuse


def _has_failed(row: KnownRow, past: Past | None) -> bool:
    """It stays so until it is requested again. Only an accepted run can say that it is gone."""
    if row.state == State.SKIPPED:
        return past is None and row.cause not in LEFT_OUT
    return row.state > State.DONE


def _needs_callback(row: KnownRow, past: Past, entry: Entry, visit: Visit) -> bool:
    """Whether today's code might make something else of its stored response."""
    if visit.offline or visit.basis is None or past.basis != visit.basis:
        return True
    is_renewed = row.mode == Mode.RENEW and visit.has_reached(row)
    # A download has no callback, and this notices if its file has been deleted.
    return is_renewed or entry.step == DOWNLOAD or not requests.is_same(past, entry)


def _turn(past: Past | None) -> int:
    """The order among a host's pages of one priority, so that a cut-off starves none.

    Those that lead to others are below 0, new ones at 0, and the rest above. The oldest go first.
    """
    if not (past and past.seen):
        return 0
    return int(past.seen * 1000) + (_LEADERS if (past.gives or 0) & Gave.LINKS else 0)


def task_step(row: KnownRow, entry: Entry, visit: Visit) -> Step:
    """A task goes on from where it was, unless its payload has changed."""
    is_done = row.state == State.DONE
    is_settled = row.state >= State.DONE and row.walk >= visit.first_walk
    if entry.error:
        return Step(State.FAILED)
    if row.checksum == entry.checksum:
        return Step(State(row.state) if is_settled or is_done else State.READY, goes_on=True)
    if row.checksum is not None and is_done and is_settled and visit.offline:
        return Step(State.DONE, goes_on=True)
    return Step(State.READY)
