"""Which of two requests for one row stands. These rules read and write nothing."""

from typing import Any, Protocol

from crawler.records.request import Extras, Spec
from crawler.records.work import Entry, Road, State
from crawler.store.db.rows import KnownRow
from crawler.store.frontier.walk import NOT_JSON, Discovery, Walk


class Request(Protocol):
    """An entry, a row, a claim or an answer."""

    @property
    def url(self) -> str | None: ...
    @property
    def step(self) -> str | None: ...
    @property
    def spec(self) -> str | None: ...


class Keyed(Request, Protocol):
    @property
    def key(self) -> str | None: ...


def replaces(discovery: Discovery, row: KnownRow, walk: Walk) -> bool:
    """Whether a row that this walk has reached takes this discovery in place of its own."""
    entry = discovery.entry
    is_unchanged = is_same(row, entry) if row.url else row.checksum == entry.checksum
    if discovery.yielding or is_unchanged or (row.state == State.CLAIMED and not row.url):
        return False
    if row.cause == NOT_JSON or row.road & Road.INHERITED:
        return True
    if discovery.parent is None and row.parent is None:
        return may_be_corrected(row, walk)
    if row.url is None:
        # Under a budget, a page may be replayed first and requested afterwards.
        may_be_outdated = not (walk.may_fetch or walk.offline)
        return discovery.parent == row.parent and (row.state != State.DONE or may_be_outdated)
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
    return _rank(discovery.entry, discovery.parent) < _rank(other, parent)


def _rank(request: Entry | KnownRow, parent: int | None) -> tuple[Any, ...]:
    """The nearest wins, then a link over a redirect, more said, and the shorter URL."""
    asked = _asked(request)
    is_plain = request.step == "parse", not asked.meta
    text = request.step, asked.pack() or "", len(request.url or ""), request.url
    return parent is not None, request.depth, asked.via is not None, is_plain, text


def is_same(old: Request, new: Request) -> bool:
    """Whether a page's callback is given the same by both."""
    if old.url != new.url or old.step != new.step:
        return False
    return old.spec == new.spec or _asked(old) == _asked(new)


def asks_the_same(old: Request, new: Keyed) -> bool:
    """Whether the site sees one request in both, so that one response serves either."""
    if new.key is not None and old.url != new.url:
        return False
    return old.spec == new.spec or _sent(old) == _sent(new)


def extras(request: Keyed) -> Extras:
    spec = Spec.unpack(request.spec)
    has_own_key = spec.key if spec.session else request.key
    keyed_url = request.url if has_own_key else None
    return Extras.of(request.step or "", spec.meta, spec.headers, keyed_url)


def _asked(request: Request) -> Spec:
    return Spec.unpack(request.spec).as_asked()


def _direct(request: Request) -> tuple[str | None, str | None, Spec]:
    return request.url, request.step, _asked(request)._replace(via=None)


def _sent(request: Request) -> Spec:
    return Spec.unpack(request.spec).as_sent()
