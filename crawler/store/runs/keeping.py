"""Why an item stays or goes. These rules read and write nothing.

An item goes on one of three kinds of evidence, and otherwise stays:

1. Its page says so: it is missing, raises `Gone`, or is skipped. A page of several items that only
   an old link led to may be an expired cursor, and so counts as not reached.
2. A clean pass missed it. Every listing was read in this one visit, none failed, no new page is
   waiting, and yet nothing leads to its page, or no page gives its key.
3. Three passes in a row missed it, each of which had a failure or took several visits.

What lies behind a failing page stays for as long as that fails. An item with no key goes when its
page answers without it, since nothing tells a missing one from a changed one. With the
setting `unlinked = "keep"`, only the first kind counts.
"""

from collections.abc import Iterable
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from crawler.records.work import NOT_THERE, TEMPORARY_REDIRECTS, ItemKind, State, lasting_key

MOST_MISSES = 3

_TOO_MANY_REQUESTS = 429


class Today(Enum):
    """What happened to a page in this walk. One that was not requested is as it was."""

    ANSWERED = auto()
    HANDLED = auto()  # it failed, and its errback gave items in place of its own
    FAILED = auto()  # or it is still pending
    NOT_THERE = auto()  # 404, 410, `Gone`, or skipped
    UNREACHED = auto()


class Fate(IntEnum):
    """Which answer stands for a page."""

    ANSWERED = 0  # its latest, which is its accepted one if it was not requested
    HANDLED = 1  # its errback's items, and its accepted links
    KEPT = 2  # its accepted one, since it has failed, or the way to it has
    MISSING = 3  # its accepted one: nothing leads to it, but that is no evidence yet
    ARCHIVED = 4  # its accepted one, by the setting `unlinked`
    BYPASSED = 5  # only its accepted links: the errback of a page that redirects to it has run
    MOVED = 6  # none, though its keys may be missing: its redirect now leads elsewhere
    GONE = 7  # none


STAYING = (Fate.KEPT, Fate.MISSING, Fate.ARCHIVED)


class Standing(IntEnum):
    """Why an item is in the run, whether or not a rival hides it."""

    OUT = 0
    GIVEN = 1  # by a page that the walk reached, and that has not failed
    KEPT = 2  # with its page
    MISSING = 3  # its page no longer gives its key, but that is no evidence yet


class Page(NamedTuple):
    id: int
    is_reached: bool
    is_task: bool
    step: str
    state: int
    status: int | None
    has_errback_items: bool
    gave: int | None  # None if it has never answered
    seen: float | None  # None if it has no accepted answer now, as when it is gone
    visit: int | None
    missing_since: int | None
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
    added: int  # by this run
    removed: int | None  # by this one, whose answer for its page lacks it
    hidden: int  # the accepted run shows a rival in its place
    missing_since: int


class Pass(NamedTuple):
    """One reading of every listing and every new page, which may take several visits."""

    number: int = 0
    began: int = 0  # in this visit
    visit: int = 0  # the latest that was part of it
    items: int = 0  # that readers had when it began
    is_over: bool = True
    patience: int = 0  # in its first visit, since a site that outgrows its budget has ever more

    def continued(self, visit: int, items: int) -> "Pass":
        """The pass that a run of this visit is part of, if the accepted run was part of this."""
        if self.is_over and visit != self.visit:
            return Pass(self.number + 1, visit, visit, items)
        return self._replace(visit=visit)


class Evidence(NamedTuple):
    """What a run can say of the pages and keys that it has not found."""

    of: Pass
    is_clean: bool = True
    has_failure: bool = False  # of a page that might have shown what is missing

    def since(self, before: int | None) -> int:
        """The first pass that counts against it. `before` is that, if it was missing already."""
        if before:
            return before
        was_seen_in_it = self.of.began != self.of.visit
        return self.of.number + 1 if was_seen_in_it else self.of.number

    def misses(self, before: int | None) -> int:
        last_ended = self.of.number if self.of.is_over else self.of.number - 1
        return last_ended - self.since(before) + 1

    def is_gone(self, before: int | None) -> bool:
        return self.is_clean or self.misses(before) >= MOST_MISSES

    def is_in_doubt(self, before: int | None) -> bool:
        """Whether it is stale for being missing. Between listings of two ages, it is not."""
        return self.has_failure or self.misses(before) > 0


def evidence(
    of: Pass,
    troubled: Iterable[Page],
    listings: frozenset[str],
    *,
    oldest_listing: int | None,
    has_read_any: bool,
    had_missing: bool = False,
) -> Evidence:
    """`troubled` are the pages that the walk reached, and that did not answer in it.

    `oldest_listing` is the earliest visit that an unrequested listing's answer is from, and
    `has_read_any` says whether any listing answered in this visit. `had_missing` says whether the
    last accepted run kept items that it did not find.
    """
    is_over = oldest_listing is None or oldest_listing >= of.began
    has_failure = False
    for page in troubled:
        has_never_answered = page.gave is None
        is_listing = page.step in listings
        if page.is_task:
            continue
        if has_never_answered and page.first_failed not in (None, of.visit):
            # A link that has never worked hides nothing, unless it is a new cursor to those items.
            has_failure |= is_listing and had_missing and has_failed(page)
            continue
        is_refused = page.state < State.DONE or page.status == _TOO_MANY_REQUESTS
        is_diverted = page.status in TEMPORARY_REDIRECTS
        if page.state == State.DEFERRED:
            is_new = page.seen is None
            is_over &= not (is_new or is_listing)
        elif is_listing and (is_refused or is_diverted or has_failed(page)):
            has_failure = True
            # A site that turns us away has shown nothing.
            is_over &= has_read_any and not is_refused
        elif has_never_answered and (is_refused or is_diverted):
            has_failure = True  # it may be a missing item's new address
    is_in_one_visit = oldest_listing is None
    is_clean = is_over and is_in_one_visit and not has_failure
    return Evidence(of._replace(is_over=is_over), is_clean, has_failure)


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
    if page.state == State.HANDLED and page.has_errback_items:
        return Today.HANDLED
    return Today.FAILED if has_failed(page) else Today.NOT_THERE


def fate(
    own: Today,
    *,
    source: Today | None = None,
    is_behind_failure: bool = False,
    keeps_unlinked: bool = False,
    is_gone: bool = True,
) -> Fate:
    """`source` is what happened to the page that redirects to this one, or used to.

    `is_gone` is what the evidence says, if nothing leads to it.
    """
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
    return Fate.GONE if is_gone else Fate.MISSING


_OF_REACHED = {
    Today.ANSWERED: Fate.ANSWERED,
    Today.HANDLED: Fate.HANDLED,
    Today.FAILED: Fate.KEPT,
    Today.NOT_THERE: Fate.GONE,
}


def standing(
    item: StoredItem, page: int, *, accepted: int, is_replayed: bool, keeps_unlinked: bool = False
) -> Standing:
    """For an item of its page's latest answer, or of its accepted one. `page` is its `Fate`.

    One that is `MISSING` is out too, if the evidence says that it is gone.
    """
    is_latest = item.removed is None
    is_accepted = item.added <= accepted
    is_in_an_answer = not item.missing_since
    is_archived = keeps_unlinked and not is_in_an_answer  # its page no longer speaks for it
    is_in_kept_answer = is_latest if is_replayed else is_accepted
    was_shown = is_accepted and not item.hidden
    may_have_moved = item.kind == ItemKind.CALLBACK and lasting_key(item.key) is not None
    match page:
        case Fate.ANSWERED | Fate.HANDLED if is_in_an_answer and is_latest:
            return Standing.GIVEN
        case _ if page in STAYING and is_in_an_answer:
            return Standing.KEPT if is_in_kept_answer else Standing.OUT
        case Fate.HANDLED | Fate.BYPASSED | Fate.GONE if not is_archived:
            return Standing.OUT
        case _:
            return Standing.MISSING if was_shown and may_have_moved else Standing.OUT
