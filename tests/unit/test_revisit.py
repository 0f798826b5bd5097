"""How a known row is done again, and how a command opens a run, as tables."""

import json

import pytest

from crawler.records.work import Entry, State
from crawler.store.db.rows import KnownRow, RunRow
from crawler.store.runs import revisit
from crawler.store.runs.lifecycle import Command, Opening, opening
from crawler.store.runs.phases import Kind, Phase
from crawler.store.runs.revisit import FETCH, REPLAY, Discovery, Step, Walk

WALK = Walk(number=6, visit=5, run=3, command=2)
URL = "http://shop.test/a"
ROW = KnownRow(**dict.fromkeys(KnownRow._fields, 0))._replace(
    state=State.DONE, cause=None, key=None, url=URL, step="parse", spec=None, parent=7, depth=2
)
TODAY = {"walk": 5, "fetched": 5}


def discovery(parent=7, depth=2, step="parse", **spec):
    entry = Entry(b"", "shop.test", None, URL, step, json.dumps(spec) if spec else None, depth)
    return Discovery(entry, parent)


@pytest.mark.parametrize(
    ("row", "given", "step"),
    [
        ({"walk": 4, "fetched": 4}, discovery(), FETCH),
        ({"walk": 4}, discovery()._replace(kept=True), REPLAY),
        ({"walk": 5, "kept": 1}, discovery(), FETCH),
        (TODAY, discovery(meta={"a": 1}), REPLAY),
        (TODAY, discovery(headers={"A": "1"}), FETCH),
        (TODAY | {"state": State.READY}, discovery(), FETCH),
        (TODAY | {"state": State.READY, "replay": 1}, discovery(), REPLAY),
        (TODAY | {"state": State.FAILED}, discovery(), REPLAY),
        ({"walk": 5, "state": State.FAILED}, discovery(), Step(State.FAILED)),
        ({"walk": 5, "state": State.FAILED}, discovery(errback="failed"), REPLAY),
        (
            {"walk": 5, "state": State.SKIPPED, "cause": "robots.txt"},
            discovery(),
            Step(State.SKIPPED),
        ),
        ({"walk": 5, "state": State.SKIPPED, "cause": "too deep"}, discovery(), FETCH),
    ],
)
def test_how_a_page_is_done(row, given, step):
    assert revisit.next_step(ROW._replace(**row), given, WALK) == step


def test_a_reparse_replays_a_request_that_has_changed():
    offline = WALK._replace(offline=True)
    assert (
        revisit.next_step(ROW._replace(**TODAY), discovery(headers={"A": "1"}), offline) == REPLAY
    )


@pytest.mark.parametrize(
    ("given", "replaces"),
    [
        (discovery(parent=8, depth=1), False),  # the same request
        (discovery(meta={"a": 1}), True),  # its own parent has changed its mind
        (discovery(parent=8, depth=1, via="x"), True),
        (discovery(parent=8, via="x"), False),
        (discovery(parent=8, meta={"a": 1}), True),
        (discovery(parent=8, step="product"), True),
        (discovery(parent=8, depth=3, step="product"), False),
        (discovery(parent=None, depth=0, step="product"), True),
        (discovery(parent=8, depth=1, headers={"A": "1"}), False),
        (discovery(meta={"a": 1})._replace(yielding=True), False),
    ],
)
def test_which_of_two_requests_for_a_page_stands(given, replaces):
    assert revisit.replaces(given, ROW._replace(walk=6), WALK) == replaces


@pytest.mark.parametrize(
    ("row", "payload", "offline", "state"),
    [
        ({"walk": 4}, 1, False, State.DONE),
        ({"walk": 4}, 2, True, None),
        ({"walk": 5}, 2, False, None),
        ({"walk": 5}, 2, True, State.DONE),
        ({"walk": 4, "state": State.FAILED}, 1, False, State.READY),
        ({"walk": 5, "state": State.FAILED}, 1, False, State.FAILED),
        ({"walk": 4, "checksum": None}, 1, False, None),
    ],
)
def test_where_a_task_goes_on_from(row, payload, offline, state):
    task = ROW._replace(url=None, checksum=1)._replace(**row)
    entry = Entry(b"", "stage one", "key", None, "one", "{}", checksum=payload)
    assert revisit.task_state(task, entry, WALK._replace(offline=offline)) == state


UNFINISHED = RunRow(1, 2, Kind.REFRESH, Phase.WALKING, hidden=1, started=0)
REFRESH = Command(refresh=True, resume_within=60)


@pytest.mark.parametrize(
    ("run", "command", "facts", "how"),
    [
        ({}, REFRESH, {}, Opening.CONTINUE),
        ({}, REFRESH, {"idle_for": 61}, Opening.NEW_VISIT),
        ({}, REFRESH, {"idle_for": 61, "is_running": True}, Opening.CONTINUE),
        ({}, Command(), {"idle_for": 1e9}, Opening.CONTINUE),
        ({}, REFRESH, {"is_edited": True}, Opening.NEW_WALK),
        ({}, REFRESH, {"is_edited": True, "is_running": True}, Opening.CONTINUE),
        ({}, Command(reparse=True), {}, Opening.NEW_WALK),
        ({"phase": Phase.CHECKING}, REFRESH, {}, Opening.CONTINUE),
        ({"phase": Phase.ACCEPTED}, REFRESH, {}, Opening.NEW_VISIT),
        ({"phase": Phase.ACCEPTED}, Command(), {"is_edited": True}, Opening.CONTINUE),
        ({"drops": "[{}]"}, REFRESH, {}, Opening.NEW_VISIT),
        ({"kind": Kind.CRAWL}, REFRESH, {}, Opening.NEW_VISIT),
        ({"kind": Kind.RESUME}, Command(), {"is_edited": True}, Opening.CONTINUE),
    ],
)
def test_what_a_command_begins(run, command, facts, how):
    facts = {"idle_for": 0, "is_edited": False, "is_running": False} | facts
    assert opening(UNFINISHED._replace(**run), command, **facts) is how
