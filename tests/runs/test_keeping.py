"""What a run keeps, which item wins and when a run is held, as tables."""

import json
from collections import Counter

import pytest

from crawler.records.work import Census, Gave, Item, ItemKind, State, content_key
from crawler.store.runs import hold, keeping, rivals
from crawler.store.runs.keeping import Evidence, Fate, Page, Pass, Standing, StoredItem, Today
from crawler.store.runs.rivals import Rival
from crawler.worker import poor_answers

VISIT = 7
FAILED = Page(
    id=1,
    is_reached=True,
    is_task=False,
    step="listing",
    state=State.FAILED,
    status=500,
    has_errback_items=False,
    gave=Gave.LINKS,
    seen=1.0,
    visit=6,
    missing_since=0,
    first_failed=None,
    target=None,
    is_bypassed=False,
    is_replayed=False,
)


@pytest.mark.parametrize(
    ("page", "today", "casts_doubt"),
    [
        ({}, Today.FAILED, True),
        ({"state": State.DONE}, Today.ANSWERED, False),
        ({"state": State.READY, "status": 404}, Today.FAILED, True),
        ({"status": 404}, Today.NOT_THERE, False),
        ({"status": 410}, Today.NOT_THERE, False),
        ({"state": State.SKIPPED}, Today.NOT_THERE, False),
        ({"state": State.HANDLED}, Today.FAILED, True),
        ({"state": State.HANDLED, "has_errback_items": True}, Today.HANDLED, True),
        ({"state": State.HANDLED, "has_errback_items": True, "status": 404}, Today.HANDLED, False),
        ({"is_reached": False}, Today.UNREACHED, False),
        ({"step": "product"}, Today.FAILED, False),
        ({"is_task": True, "status": 404}, Today.FAILED, False),
        ({"first_failed": 3}, Today.FAILED, True),
        ({"gave": None}, Today.FAILED, True),
        ({"gave": None, "first_failed": VISIT}, Today.FAILED, True),
        ({"gave": None, "first_failed": 3}, Today.FAILED, False),
    ],
)
def test_what_happened_to_a_page(page, today, casts_doubt):
    page = FAILED._replace(**page)
    assert keeping.today(page) is today
    assert (
        evidence([page] if page.is_reached and page.state != State.DONE else []).has_failure
        == casts_doubt
    )


def evidence(troubled=(), oldest_listing=None, has_read_any=True):
    """Of a pass that began one visit ago."""
    of = Pass(number=4, began=VISIT - 1, visit=VISIT)
    return keeping.evidence(
        of,
        troubled,
        frozenset({"listing"}),
        oldest_listing=oldest_listing,
        has_read_any=has_read_any,
    )


NEW_PAGE = FAILED._replace(step="product", state=State.DEFERRED, gave=None, seen=None)


@pytest.mark.parametrize(
    ("troubled", "oldest_listing", "is_over", "is_clean"),
    [
        ([], None, True, True),
        ([], VISIT - 1, True, False),
        ([], VISIT - 2, False, False),
        ([FAILED], None, True, False),
        ([FAILED._replace(step="product")], None, True, True),
        ([FAILED._replace(status=429)], None, False, False),
        ([FAILED._replace(state=State.READY)], None, False, False),
        ([NEW_PAGE], None, False, False),
        ([NEW_PAGE._replace(state=State.READY)], None, True, False),  # its host is down
        ([NEW_PAGE._replace(state=State.READY, first_failed=1)], None, True, True),
        ([NEW_PAGE._replace(state=State.SKIPPED, status=302)], None, True, False),
        ([NEW_PAGE._replace(state=State.SKIPPED, status=301)], None, True, True),
    ],
)
def test_when_a_pass_is_over_and_when_it_is_clean(troubled, oldest_listing, is_over, is_clean):
    found = evidence(troubled, oldest_listing)
    assert (found.of.is_over, found.is_clean) == (is_over, is_clean)


def test_a_night_on_which_no_listing_answered_ends_no_pass():
    assert not evidence([FAILED], has_read_any=False).of.is_over


@pytest.mark.parametrize(("visits_a_pass", "gone_in"), [(1, 3), (2, 6), (3, 9)])
def test_three_whole_passes_must_miss_an_item(visits_a_pass, gone_in):
    last, since = Pass(), None
    for visit in range(1, gone_in + 1):
        last = last.continued(visit, items=0)._replace(is_over=visit % visits_a_pass == 0)
        found = Evidence(last, is_clean=False)
        assert found.is_gone(since) == (visit == gone_in)
        since = found.since(since)


def test_the_pass_that_last_saw_an_item_does_not_count_against_it():
    assert Evidence(Pass(4, began=1, visit=2), is_clean=False).misses(None) == 0
    assert Evidence(Pass(4, began=2, visit=2), is_clean=False).misses(None) == 1


def test_a_retry_is_part_of_its_visits_pass():
    over = Pass(4, began=2, visit=2, is_over=True)
    assert (over.continued(2, 0).number, over.continued(3, 0).number) == (4, 5)


@pytest.mark.parametrize(
    ("today", "facts", "fate"),
    [
        (Today.ANSWERED, {"is_behind_failure": True}, Fate.ANSWERED),
        (Today.FAILED, {}, Fate.KEPT),
        (Today.HANDLED, {}, Fate.HANDLED),
        (Today.NOT_THERE, {"is_gone": False, "keeps_unlinked": True}, Fate.GONE),
        (Today.UNREACHED, {}, Fate.GONE),
        (Today.UNREACHED, {"is_gone": False}, Fate.MISSING),
        (Today.UNREACHED, {"is_behind_failure": True}, Fate.KEPT),
        (Today.UNREACHED, {"keeps_unlinked": True, "is_gone": False}, Fate.ARCHIVED),
        (Today.UNREACHED, {"keeps_unlinked": True, "is_behind_failure": True}, Fate.KEPT),
        (Today.UNREACHED, {"source": Today.HANDLED, "is_behind_failure": True}, Fate.BYPASSED),
        (Today.UNREACHED, {"source": Today.NOT_THERE, "is_gone": False}, Fate.GONE),
        (Today.UNREACHED, {"source": Today.ANSWERED, "keeps_unlinked": True}, Fate.MOVED),
    ],
)
def test_which_answer_stands(today, facts, fate):
    assert keeping.fate(today, **facts) is fate


UNCHANGED = StoredItem(1, 1, b"key", ItemKind.CALLBACK, 1, None, hidden=0, missing_since=0)
NEW, LOST = {"added": 3}, {"removed": 3}


@pytest.mark.parametrize(
    ("item", "page", "is_replayed", "standing"),
    [
        ({}, Fate.ANSWERED, False, Standing.GIVEN),
        (NEW, Fate.HANDLED, False, Standing.GIVEN),
        (LOST, Fate.ANSWERED, False, Standing.MISSING),
        (LOST, Fate.HANDLED, False, Standing.OUT),
        ({}, Fate.MOVED, False, Standing.MISSING),
        ({}, Fate.GONE, False, Standing.OUT),
        (LOST | {"key": None}, Fate.ANSWERED, False, Standing.OUT),
        (LOST | {"key": content_key("text")}, Fate.ANSWERED, False, Standing.OUT),
        (LOST | {"hidden": 1}, Fate.ANSWERED, False, Standing.OUT),
        (LOST | {"kind": ItemKind.ERRBACK}, Fate.ANSWERED, False, Standing.OUT),
        ({"missing_since": 1}, Fate.KEPT, False, Standing.MISSING),
        ({"missing_since": 1}, Fate.ANSWERED, False, Standing.MISSING),
        (LOST, Fate.KEPT, False, Standing.KEPT),
        ({}, Fate.MISSING, False, Standing.KEPT),
        (NEW, Fate.KEPT, False, Standing.OUT),
        (NEW, Fate.ARCHIVED, True, Standing.KEPT),
        (LOST, Fate.ARCHIVED, True, Standing.OUT),
    ],
)
def test_why_an_item_is_in_a_run(item, page, is_replayed, standing):
    item = UNCHANGED._replace(**item)
    assert keeping.standing(item, page, accepted=2, is_replayed=is_replayed) is standing


def rival(standing, was_shown=False, **more):
    return Rival(0, 0, standing, was_shown, **more)


GIVEN, KEPT, OUT = Standing.GIVEN, Standing.KEPT, Standing.OUT


@pytest.mark.parametrize(
    ("winner", "loser"),
    [
        (rival(GIVEN, visit=2, depth=9), rival(KEPT, was_shown=True)),
        (rival(GIVEN, visit=2, depth=9), rival(Standing.MISSING, was_shown=True)),
        (rival(GIVEN, depth=1, name="z"), rival(GIVEN, was_shown=True, depth=2, name="a")),
        (rival(GIVEN, name="a"), rival(GIVEN, was_shown=True, name="b")),
        (rival(KEPT, was_shown=True, depth=9), rival(KEPT)),
        (rival(KEPT, visit=2, depth=9), rival(KEPT, visit=1)),
        # The nearer page is waiting for its turn. The other has news, or only repeats itself.
        (rival(GIVEN, visit=5, appeared=5, depth=9), rival(GIVEN, True, visit=4)),
        (rival(GIVEN, True, visit=4), rival(GIVEN, visit=5, appeared=1, depth=9)),
        # Its page has dropped it, and what is left is older.
        (rival(OUT, True, visit=5, content=2), rival(GIVEN, visit=4, content=1)),
        (rival(GIVEN, visit=4, content=2), rival(OUT, True, visit=5, content=2)),
        (rival(GIVEN, visit=6, content=1), rival(OUT, True, visit=5, content=2)),
    ],
)
def test_which_item_of_a_key_wins(winner, loser):
    for order in ([winner, loser], [loser, winner]):
        assert rivals.winner(order, lambda one: one.depth) is winner


@pytest.mark.parametrize(
    ("equal", "hidden"),
    [
        ([rival(KEPT, True), rival(GIVEN)], 1),  # it moved from a page that failed
        ([rival(KEPT, True), rival(GIVEN, True)], 0),  # readers always had two
        ([rival(KEPT, True), rival(KEPT)], 1),
        ([rival(KEPT), rival(OUT, True)], 0),
        ([rival(KEPT), rival(KEPT), rival(GIVEN)], 2),  # a reparse changed them all
        ([rival(KEPT), rival(KEPT)], 0),
    ],
)
def test_a_kept_item_with_no_key_doubles_nothing(equal, hidden):
    assert len(rivals.doubles(equal)) == hidden


def census(**callbacks):
    return Counter(
        {
            (step, field): amount
            for step, (total, filled) in callbacks.items()
            for field, amount in ((None, total), ("price", filled))
        }
    )


@pytest.mark.parametrize(
    ("before", "after", "fields"),
    [
        ({"a": (50, 0)}, {"a": (40, 0)}, []),
        ({"a": (50, 0)}, {"a": (39, 0)}, [None]),
        ({"a": (4, 4)}, {}, []),
        ({"a": (5, 5)}, {}, [None, "price"]),
        ({"a": (200, 25)}, {"a": (200, 0)}, []),
        ({"a": (200, 101)}, {"a": (200, 50)}, ["price"]),
        ({"a": (200, 200), "b": (9, 9)}, {"a": (200, 200), "b": (9, 0)}, ["price"]),
        ({"a": (50, 50)}, {"b": (50, 50)}, []),
    ],
)
def test_which_losses_hold_a_run(before, after, fields):
    drops = hold.losses(census(**before), census(**after), hold.Limits())
    assert [drop.field for drop in drops] == fields


KEYS = Gave.ITEMS | Gave.KEYS


@pytest.mark.parametrize(
    ("before", "now", "emptied", "has_lost_keys"),
    [
        (KEYS, KEYS, False, False),
        (KEYS, Gave.LINKS, True, False),
        (KEYS, Gave.ITEMS, False, True),
        (Gave.LINKS, 0, True, False),
        (KEYS | Gave.LINKS, KEYS, False, False),
    ],
)
def test_which_answers_are_doubted(before, now, emptied, has_lost_keys):
    assert poor_answers.has_emptied(before, now) == emptied
    assert poor_answers.has_lost_keys(before, now) == has_lost_keys


@pytest.mark.parametrize(
    ("item", "present"),
    [
        ({"url": "/a", "price": 5}, None),
        ({"url": "/a", "price": None}, {"url"}),
        ({"shelf": "tea", "currency": "EUR", "price": ""}, {"shelf", "currency"}),
        ({"currency": "USD", "price": None}, None),
        ({"url": "/a", "in_stock": False}, {"url", "in_stock"}),
        ({"name": None, "in_stock": False, "at": 9}, set()),
    ],
)
def test_what_a_blank_item_has(item, present):
    known = poor_answers.known_values(["/a"], {"item": {"shelf": "tea"}})
    items = [Item(json.dumps(item), None)]
    assert poor_answers.if_blank(items, known, {"currency": "EUR"}, ["at"]) == present


@pytest.mark.parametrize(
    ("now", "if_linked", "if_unlinked"),
    [
        (Census(2, 3, {"name": 2, "price": 2}), False, False),
        (Census(2, 3, {"name": 2, "cost": 2}), False, False),
        (Census(2, 3, {"name": 2, "price": 1, "new": 2}), True, True),
        (Census(2, 3, {"name": 2}), True, False),
        (Census(2, 2, {"name": 2, "price": 2}), True, False),
        (Census(0, 3, {}), True, True),
    ],
)
def test_when_new_code_loses_something_of_an_old_response(now, if_linked, if_unlinked):
    before = Census(2, 3, {"name": 2, "price": 2})
    assert poor_answers.has_shrunk(before, now, is_linked=True) == if_linked
    assert poor_answers.has_shrunk(before, now, is_linked=False) == if_unlinked
