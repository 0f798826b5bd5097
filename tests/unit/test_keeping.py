"""What a run keeps, which item wins and when a run is held, as tables."""

from collections import Counter

import pytest

from crawler.records.work import Gave, State, content_key
from crawler.store.runs import hold, keeping, rivals
from crawler.store.runs.answers import ItemKind
from crawler.store.runs.keeping import Fate, Page, Standing, StoredItem, Today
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
    gives=Gave.LINKS,
    gave=Gave.LINKS,
    seen=1.0,
    missed=0,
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
        ({"state": State.HANDLED, "gives": Gave.ITEMS}, Today.HANDLED, True),
        ({"state": State.HANDLED, "gives": Gave.ITEMS, "status": 404}, Today.HANDLED, False),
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
    assert keeping.casts_doubt(page, frozenset({"listing"}), VISIT) == casts_doubt


@pytest.mark.parametrize(
    ("today", "facts", "fate"),
    [
        (Today.ANSWERED, {"is_behind_failure": True}, Fate.ANSWERED),
        (Today.FAILED, {}, Fate.KEPT),
        (Today.HANDLED, {}, Fate.HANDLED),
        (Today.NOT_THERE, {"in_doubt": True, "keeps_unlinked": True}, Fate.GONE),
        (Today.UNREACHED, {}, Fate.GONE),
        (Today.UNREACHED, {"in_doubt": True, "missed": 2}, Fate.KEPT),
        (Today.UNREACHED, {"in_doubt": True, "missed": 3}, Fate.GONE),
        (Today.UNREACHED, {"is_behind_failure": True, "missed": 9}, Fate.KEPT),
        (Today.UNREACHED, {"keeps_unlinked": True, "in_doubt": True}, Fate.ARCHIVED),
        (Today.UNREACHED, {"keeps_unlinked": True, "is_behind_failure": True}, Fate.KEPT),
        (Today.UNREACHED, {"source": Today.HANDLED, "is_behind_failure": True}, Fate.BYPASSED),
        (Today.UNREACHED, {"source": Today.NOT_THERE, "in_doubt": True}, Fate.GONE),
        (Today.UNREACHED, {"source": Today.ANSWERED, "keeps_unlinked": True}, Fate.MOVED),
    ],
)
def test_which_answer_stands(today, facts, fate):
    assert keeping.fate(today, **facts) is fate


UNCHANGED = StoredItem(1, 1, b"key", ItemKind.CALLBACK, added=1, removed=None, hidden=0, missed=0)
NEW, LOST, DOUBT = {"added": 3}, {"removed": 3}, {"in_doubt": True}


@pytest.mark.parametrize(
    ("item", "page", "facts", "standing"),
    [
        ({}, Fate.ANSWERED, {}, Standing.TODAY),
        (NEW, Fate.HANDLED, {}, Standing.TODAY),
        (LOST, Fate.ANSWERED, {}, Standing.OUT),
        (LOST, Fate.ANSWERED, DOUBT, Standing.MISSING),
        (LOST, Fate.HANDLED, DOUBT, Standing.OUT),
        ({}, Fate.MOVED, DOUBT, Standing.MISSING),
        ({}, Fate.GONE, DOUBT, Standing.OUT),
        (LOST | {"key": None}, Fate.ANSWERED, DOUBT, Standing.OUT),
        (LOST | {"key": content_key("text")}, Fate.ANSWERED, DOUBT, Standing.OUT),
        (LOST | {"hidden": 1}, Fate.ANSWERED, DOUBT, Standing.OUT),
        (LOST | {"kind": ItemKind.ERRBACK}, Fate.ANSWERED, DOUBT, Standing.OUT),
        (LOST | {"page_missed": 2}, Fate.ANSWERED, DOUBT, Standing.OUT),
        ({"missed": 1}, Fate.KEPT, DOUBT, Standing.MISSING),
        ({"missed": 1}, Fate.ANSWERED, {}, Standing.OUT),
        ({"missed": 2}, Fate.ANSWERED, DOUBT, Standing.OUT),
        ({"missed": 2}, Fate.ANSWERED, DOUBT | {"is_new_visit": False}, Standing.MISSING),
        (LOST, Fate.KEPT, {}, Standing.KEPT),
        (NEW, Fate.KEPT, {}, Standing.OUT),
        (NEW, Fate.ARCHIVED, {"is_replayed": True}, Standing.KEPT),
        (LOST, Fate.ARCHIVED, {"is_replayed": True}, Standing.OUT),
    ],
)
def test_why_an_item_is_in_a_run(item, page, facts, standing):
    assert keeping.standing(UNCHANGED._replace(**item), page, accepted=2, **facts) is standing


def rival(standing, was_shown=False, **more):
    return Rival(0, 0, standing, was_shown, **more)


TODAY, KEPT, OUT = Standing.TODAY, Standing.KEPT, Standing.OUT


@pytest.mark.parametrize(
    ("winner", "loser"),
    [
        (rival(TODAY, depth=9), rival(KEPT, was_shown=True)),
        (rival(TODAY, depth=9), rival(Standing.MISSING, was_shown=True)),
        (rival(TODAY, depth=1, name="z"), rival(TODAY, was_shown=True, depth=2, name="a")),
        (rival(TODAY, name="a"), rival(TODAY, was_shown=True, name="b")),
        (rival(KEPT, was_shown=True, depth=9), rival(KEPT)),
        (rival(KEPT, seen_at=2, depth=9), rival(KEPT, seen_at=1)),
    ],
)
def test_which_item_of_a_key_wins(winner, loser):
    for order in ([winner, loser], [loser, winner]):
        assert rivals.winner(order, lambda one: one.depth) is winner


@pytest.mark.parametrize(
    ("equal", "hidden"),
    [
        ([rival(KEPT, True), rival(TODAY)], 1),  # it moved from a page that failed
        ([rival(KEPT, True), rival(TODAY, True)], 0),  # readers always had two
        ([rival(KEPT, True), rival(KEPT)], 1),
        ([rival(KEPT), rival(OUT, True)], 0),
        ([rival(KEPT), rival(KEPT), rival(TODAY)], 2),  # a reparse changed them all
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
        ({"a": (20, 0)}, {"a": (10, 0)}, []),
        ({"a": (20, 0)}, {"a": (9, 0)}, [None]),
        ({"a": (4, 4)}, {}, []),
        ({"a": (5, 5)}, {}, [None, "price"]),
        ({"a": (200, 25)}, {"a": (200, 0)}, []),
        ({"a": (200, 101)}, {"a": (200, 50)}, ["price"]),
        ({"a": (200, 200), "b": (9, 9)}, {"a": (200, 200), "b": (9, 0)}, ["price"]),
        ({"a": (50, 50)}, {"b": (50, 50)}, []),
    ],
)
def test_which_losses_hold_a_run(before, after, fields):
    assert [drop.field for drop in hold.losses(census(**before), census(**after), 0.5)] == fields


NULLS = Gave.ITEMS
VALUES = NULLS | Gave.VALUES
KEYS = VALUES | Gave.KEYS


@pytest.mark.parametrize(
    ("before", "now", "emptied", "blanked"),
    [
        (KEYS, KEYS, False, None),
        (KEYS, Gave.LINKS, True, None),
        (KEYS, VALUES, False, "their item_key"),
        (VALUES, NULLS, False, "some value"),
        (NULLS, NULLS, False, None),
        (Gave.LINKS, 0, True, None),
        (KEYS | Gave.LINKS, KEYS, False, None),
    ],
)
def test_which_answers_are_doubted(before, now, emptied, blanked):
    assert poor_answers.has_emptied(before, now) == emptied
    assert poor_answers.blanked(before, now, has_item_key=True) == blanked
