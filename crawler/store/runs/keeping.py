"""What a run keeps. These rules read and write nothing; docs/monitoring.md has them as a table."""

from enum import Enum, IntEnum, auto
from typing import NamedTuple

from crawler.records.work import NOT_THERE, Gave, State, lasting_key
from crawler.store.runs.answers import ItemKind

MOST_MISSES = 3  # visits in a row, after which doubt keeps nothing


class Today(Enum):
    """What happened to a page in this walk."""

    ANSWERED = auto()
    HANDLED = auto()  # it failed, and its errback gave items in place of its own
    FAILED = auto()  # or it is still pending
    NOT_THERE = auto()
    UNREACHED = auto()


class Fate(IntEnum):
    """Which answer stands for a page."""

    ANSWERED = 0  # today's
    HANDLED = 1  # its errback's items, and its last good links
    KEPT = 2  # its last good one, which is stale
    ARCHIVED = 3  # its last good one, by the setting `unlinked`
    BYPASSED = 4  # only its last good links: the errback of a page that redirects to it has run
    MOVED = 5  # none: the page that redirected to it now answers otherwise
    GONE = 6  # none


class Standing(IntEnum):
    """Why an item is in the run, whether or not a rival hides it."""

    OUT = 0
    TODAY = 1
    KEPT = 2  # with its page
    MISSING = 3  # its page no longer gives its key, but the run is in doubt


class Page(NamedTuple):
    id: int
    is_reached: bool
    is_task: bool
    step: str
    state: int
    status: int | None
    gives: int | None
    gave: int | None
    seen: float | None
    missed: int
    first_failed: int | None
    target: int | None
    is_bypassed: bool  # only a redirect led here, from a page that has answered in this walk
    is_replayed: bool  # a reparse has made a newer answer of its old response
    redirected_from: int | None = None  # if only redirects have led to it


class StoredItem(NamedTuple):
    id: int
    work: int
    key: bytes | None
    kind: int
    added: int
    removed: int | None
    hidden: int
    missed: int
    page_missed: int = 0  # until this visit, so that a key's misses go on from its page's


def has_failed(page: Page) -> bool:
    """Whether what the page leads to is unknown, because it failed or is still pending."""
    if not page.is_reached or page.state in (State.DONE, State.SKIPPED):
        return False
    return page.state < State.DONE or page.is_task or page.status not in NOT_THERE


def today(page: Page) -> Today:
    if not page.is_reached:
        return Today.UNREACHED
    if page.state == State.DONE:
        return Today.ANSWERED
    if page.state == State.HANDLED and (page.gives or 0) & Gave.ITEMS:
        return Today.HANDLED
    return Today.FAILED if has_failed(page) else Today.NOT_THERE


def casts_doubt(page: Page, listings: frozenset[str], visit: int) -> bool:
    """`listings` are the callbacks that have ever yielded requests or several items."""
    is_hopeless = page.gave is None and page.first_failed not in (None, visit)
    return has_failed(page) and not page.is_task and page.step in listings and not is_hopeless


def misses(before: int, *, is_new_visit: bool) -> int:
    """The retries and reparses of one visit miss a page only once between them."""
    return before + 1 if is_new_visit else max(before, 1)


def fate(
    own: Today,
    *,
    source: Today | None = None,
    is_behind_failure: bool = False,
    in_doubt: bool = False,
    missed: int = 1,
    keeps_unlinked: bool = False,
) -> Fate:
    """`source` is what happened to the page that redirects to this one, or used to."""
    if own is not Today.UNREACHED:
        return _OF_REACHED[own]
    if source is Today.HANDLED:
        return Fate.BYPASSED
    if is_behind_failure:
        return Fate.KEPT
    if source is Today.NOT_THERE:
        return Fate.GONE
    if source is Today.ANSWERED:
        return Fate.MOVED
    if keeps_unlinked:
        return Fate.ARCHIVED
    return Fate.KEPT if in_doubt and missed < MOST_MISSES else Fate.GONE


_OF_REACHED = {
    Today.ANSWERED: Fate.ANSWERED,
    Today.HANDLED: Fate.HANDLED,
    Today.FAILED: Fate.KEPT,
    Today.NOT_THERE: Fate.GONE,
}


def standing(
    item: StoredItem,
    page: int,
    *,
    accepted: int,
    is_replayed: bool = False,
    in_doubt: bool = False,
    is_new_visit: bool = True,
) -> Standing:
    """For an item of its page's latest answer, or of its last good one. `page` is its `Fate`."""
    is_latest, is_good = item.removed is None, item.added <= accepted
    if is_latest and not item.missed and page in (Fate.ANSWERED, Fate.HANDLED):
        return Standing.TODAY
    if page in (Fate.HANDLED, Fate.BYPASSED, Fate.GONE):
        return Standing.OUT
    if not item.missed and page in (Fate.KEPT, Fate.ARCHIVED):
        return Standing.KEPT if (is_latest if is_replayed else is_good) else Standing.OUT
    was_shown = is_good and not item.hidden
    may_have_moved = item.kind == ItemKind.CALLBACK and lasting_key(item.key) is not None
    has_time = misses(item.missed or item.page_missed, is_new_visit=is_new_visit) < MOST_MISSES
    return (
        Standing.MISSING if in_doubt and was_shown and may_have_moved and has_time else Standing.OUT
    )
