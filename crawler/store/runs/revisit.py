"""What becomes of a known row when it is found again. These rules read and write nothing."""

from typing import Any, NamedTuple

from crawler.records.request import Spec
from crawler.records.work import Entry, Gave, State
from crawler.store.db.rows import KnownRow, is_replayable
from crawler.urls import TOO_DEEP
from crawler.urls.patterns import Matcher
from crawler.urls.scope import EXCLUDED, NOT_INCLUDED

BY_HAND = "by `crawl skip`"
NOT_JSON = "not JSON"
OUT_OF_SCOPE = (EXCLUDED, NOT_INCLUDED, TOO_DEEP)


class Walk(NamedTuple):
    """What a worker knows of the walk that it is in."""

    number: int
    visit: int
    run: int | None  # None until work ends, if the latest run was over when the worker joined
    accepted: int = 0
    hidden: bool = False
    offline: bool = False
    command: int = 0  # 0 for tasks that another program sends
    has_input: bool = False
    depth_matters: bool = False
    keeps_responses: bool = True
    budget: int | None = None
    skips: Matcher | None = None

    def is_skipped(self, entry: Entry) -> bool:
        return bool(self.skips and entry.url and self.skips(entry.url))


class Discovery(NamedTuple):
    """An entry, and the row that gave it. One from `start()` has no parent."""

    entry: Entry
    parent: int | None = None
    kept: bool = False  # it comes from an old page, and reaches only the old pages that it found
    yielding: bool = False  # it comes from an answer that another replaces, and displaces nothing


class Step(NamedTuple):
    state: State
    replay: bool = False
    spared: bool = False  # it is replayed although this visit has not requested it


FETCH, REPLAY = Step(State.READY), Step(State.READY, replay=True)
SPARE = REPLAY._replace(spared=True)

_FALSE_HINTS = 2  # in a row, after which a page's hints no longer count
_TURNS = 2**44  # in each group of `turn`: more than there are milliseconds since 1970


def is_reached(row: KnownRow, discovery: Discovery, walk: Walk) -> bool:
    return row.walk == walk.number and (discovery.kept or not row.kept)


def next_step(row: KnownRow, discovery: Discovery, walk: Walk, now: float = 0) -> Step:
    """A visit asks the site for a page once at most. Its later walks replay what came of that."""
    if discovery.kept:
        return REPLAY
    has_response = row.fetched >= walk.visit
    was_reached = row.walk >= walk.visit and not row.kept
    if not (walk.offline or asks_the_same(row, discovery.entry)):
        return FETCH
    if not (was_reached or has_response):
        return FETCH if is_due(row, discovery, walk, now) else SPARE
    if was_reached and row.spared:
        return SPARE
    if was_reached and row.state < State.DONE:
        return REPLAY if row.replay else FETCH
    if has_response or row.state == State.DONE:
        return REPLAY
    if row.state == State.SKIPPED:
        return FETCH if row.cause in OUT_OF_SCOPE else Step(State.SKIPPED)
    return REPLAY if Spec.unpack(discovery.entry.spec).errback else Step(State.FAILED)


def is_due(row: KnownRow, discovery: Discovery, walk: Walk, now: float) -> bool:
    """Whether a visit requests a page that it has just reached."""
    if not is_replayable(row):
        return True
    if discovery.entry.max_age is not None:
        return now - (row.seen or 0) >= discovery.entry.max_age
    if not walk.budget:
        return True
    is_hinted = heeds_hint(hints(row, discovery.entry, walk), row.false_hints)
    return bool(row.chosen) or is_hinted or _is_start(discovery, walk)


def _is_start(discovery: Discovery, walk: Walk) -> bool:
    """The rows of an input file are a job's pages, and not the way to them."""
    return discovery.parent is None and not walk.has_input


def hints(row: KnownRow, entry: Entry, walk: Walk) -> int:
    """How often its sitemap or its listing has said something new since it last answered."""
    has_moved = None not in (row.lastmod, entry.lastmod) and row.lastmod != entry.lastmod
    if walk.budget and row.walk < walk.visit and row.url and row.spec != entry.spec:
        has_moved |= _asked(row).meta != _asked(entry).meta
    return row.hints + has_moved


def heeds_hint(amount: int, false_hints: int) -> bool:
    return amount > 0 and false_hints < _FALSE_HINTS


def turn(row: KnownRow | None, discovery: Discovery, walk: Walk) -> int:
    """The order among a host's pages of one priority, so that a cut-off starves none.

    Those that lead to others are below 0, new ones at 0, and the rest above.
    """
    if walk.budget and (discovery.entry.max_age == 0 or _is_start(discovery, walk)):
        return -3 * _TURNS
    if not (row and row.url and row.seen):
        return 0
    order = int(row.seen * 1000)
    if walk.budget and heeds_hint(amount := hints(row, discovery.entry, walk), row.false_hints):
        # One that moves every day says less than one that has moved once.
        return -2 * _TURNS + (amount + row.false_hints) * 2**32 + (row.chosen or 2**31)
    if walk.budget and row.chosen:
        order = row.chosen
    return order - _TURNS if (row.gave or 0) & Gave.LINKS else order


def task_state(row: KnownRow, entry: Entry, walk: Walk) -> State | None:
    """The state in which a task goes on from where it was, or None if it starts over."""
    if entry.error or row.checksum is None:
        return None
    is_settled = row.state >= State.DONE and row.walk >= walk.visit
    if row.checksum == entry.checksum:
        return State(row.state) if is_settled or row.state == State.DONE else State.READY
    return State.DONE if row.state == State.DONE and is_settled and walk.offline else None


def replaces(discovery: Discovery, row: KnownRow, walk: Walk) -> bool:
    """Whether a row that this walk has reached takes this discovery in place of its own."""
    entry = discovery.entry
    if discovery.yielding or (discovery.kept and not row.kept) or is_same(row, entry):
        return False
    if row.state == State.CLAIMED and not (row.url and asks_the_same(row, entry)):
        return False
    if row.cause == NOT_JSON:
        return True
    if discovery.parent is None and row.parent is None:
        return may_be_corrected(row, walk)
    if row.url is None:
        return discovery.parent == row.parent and row.state != State.DONE
    if discovery.parent == row.parent:
        return entry.depth <= row.depth
    if not walk.keeps_responses and _direct(row) == _direct(entry):
        return False  # which road led there is not worth a second request
    return outranks(discovery, row, row.parent)


def may_be_corrected(row: KnownRow, walk: Walk) -> bool:
    """Whether `start()` may replace it. Of one command's entries with one key, the first stands."""
    if not walk.command:
        return row.state == State.FAILED
    return row.state not in (State.DONE, State.HANDLED) and row.command < walk.command


def outranks(discovery: Discovery, other: Entry | KnownRow, parent: int | None) -> bool:
    """Between two pages' requests for one page. Which of them came first plays no part."""
    if not asks_the_same(other, discovery.entry):
        return False
    return _rank(discovery.entry, discovery.parent) < _rank(other, parent)


def _rank(request: Entry | KnownRow, parent: int | None) -> tuple[Any, ...]:
    """The nearest wins, then a link over a redirect, and then the request that says more."""
    asked = _asked(request)
    is_plain = request.step == "parse", not asked.meta
    text = request.step, asked.pack() or ""
    return parent is not None, request.depth, asked.via is not None, is_plain, text


def is_same(row: KnownRow | Entry, entry: Entry) -> bool:
    if row.url is None:
        return row.checksum == entry.checksum
    if row.url != entry.url or row.step != entry.step:
        return False
    return row.spec == entry.spec or _asked(row) == _asked(entry)


def asks_the_same(row: KnownRow | Entry, entry: Entry) -> bool:
    """Whether the site sees one request in both, so that one response serves either."""
    if row.key is not None and row.url != entry.url:
        return False
    return row.spec == entry.spec or _sent(row) == _sent(entry)


def _asked(request: KnownRow | Entry) -> Spec:
    return Spec.unpack(request.spec).as_asked()


def _direct(request: KnownRow | Entry) -> tuple[str, Spec]:
    return request.step, _asked(request)._replace(via=None)


def _sent(request: KnownRow | Entry) -> Spec:
    return Spec.unpack(request.spec).as_sent()
