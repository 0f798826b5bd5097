"""How a known row is done again, and how a command opens a run, as tables."""

import json

import pytest

from crawler.records.work import Entry, Gave, Mode, Road, State
from crawler.store.db.rows import KnownRow, RunRow
from crawler.store.frontier import requests
from crawler.store.frontier.walk import Discovery, Walk
from crawler.store.runs import revisit
from crawler.store.runs.lifecycle import Command, Opening, opening
from crawler.store.runs.past import Past
from crawler.store.runs.phases import Kind, Phase
from crawler.store.runs.revisit import Visit

URL = "http://shop.test/a"
OLD, NEW = 3, 4  # the drafts of the accepted response, and of today's
VISIT = Visit(first_walk=5, draft=NEW, number=2, basis=1, now=100)
BUDGET = {"has_budget": True}
ROW = KnownRow(**dict.fromkeys(KnownRow._fields, 0))._replace(
    state=State.DONE, cause=None, key=None, url=URL, step="parse", spec=None, parent=7, depth=2
)
PAST = Past(
    0, URL, "parse", None, None, OLD, None, 90, visit=1, basis=1, gives=Gave.ITEMS, missing_since=0
)
YESTERDAY = {"walk": 4, "response": OLD}
TODAY = {"walk": 5, "response": NEW}
UNANSWERED = {"walk": 5, "response": None}
CONFIRM, FETCH = (State.READY, Mode.FETCH, OLD), (State.READY, Mode.FETCH, None)
REPLAY, RENEW = (State.READY, Mode.REPLAY, NEW), (State.READY, Mode.RENEW, OLD)
SPARE = State.DONE, Mode.SPARE, OLD


def discovery(parent=7, depth=2, step="parse", url=URL, max_age=None, **spec):
    entry = Entry(b"", "shop.test", None, url, step, json.dumps(spec) if spec else None, depth)
    return Discovery(entry._replace(max_age=max_age), parent)


@pytest.mark.parametrize(
    ("row", "given", "visit", "step"),
    [
        (YESTERDAY, discovery(), {}, CONFIRM),
        (YESTERDAY, discovery(headers={"A": "1"}), {}, FETCH),
        (TODAY | {"mode": Mode.UNLINKED}, discovery(), {}, CONFIRM),
        (TODAY, discovery(meta={"a": 1}), {}, REPLAY),
        (TODAY, discovery(headers={"A": "1"}), {}, FETCH),
        (TODAY, discovery(headers={"A": "1"}), {"offline": True}, REPLAY),
        (UNANSWERED | {"state": State.READY}, discovery(), {}, FETCH),
        (TODAY | {"state": State.READY, "mode": Mode.REPLAY}, discovery(), {}, REPLAY),
        (TODAY | {"state": State.FAILED}, discovery(), {}, REPLAY),
        (UNANSWERED | {"state": State.FAILED}, discovery(), {}, (State.FAILED, Mode.FETCH, None)),
        (UNANSWERED | {"state": State.FAILED}, discovery(errback="e"), {}, (*REPLAY[:2], None)),
        (UNANSWERED | {"state": State.SKIPPED}, discovery(), {}, (State.SKIPPED, Mode.FETCH, None)),
        (UNANSWERED | {"state": State.SKIPPED, "cause": "too deep"}, discovery(), {}, CONFIRM),
        (YESTERDAY, discovery(max_age=11), {}, SPARE),
        (YESTERDAY, discovery(max_age=10), {}, CONFIRM),
        (YESTERDAY, discovery(), BUDGET, SPARE),
        (YESTERDAY | {"tried": NEW}, discovery(), BUDGET, CONFIRM),
        (YESTERDAY, discovery(reuse=True), BUDGET, FETCH),
        (YESTERDAY, discovery(meta={"a": 1}), BUDGET, RENEW),
        (YESTERDAY, discovery(), BUDGET | {"basis": 2}, RENEW),
        (YESTERDAY, discovery(), BUDGET | {"basis": None}, RENEW),
        (YESTERDAY, discovery(headers={"A": "1"}), BUDGET, (*SPARE[:2], None)),
        (YESTERDAY | {"state": State.FAILED}, discovery(), BUDGET, (State.FAILED, *SPARE[1:])),
        (YESTERDAY | {"state": State.SKIPPED}, discovery(), BUDGET, SPARE),  # by a held run
    ],
)
def test_how_a_page_is_done(row, given, visit, step):
    found = revisit.page_step(ROW._replace(**row), PAST, given.entry, VISIT._replace(**visit))
    assert (found.state, found.mode, found.response) == step


@pytest.mark.parametrize(
    ("row", "given", "replaces"),
    [
        ({}, discovery(parent=8, depth=1), False),  # the same request
        ({}, discovery(meta={"a": 1}), True),  # its own parent has changed its mind
        ({}, discovery(parent=8, depth=1, via="x"), True),
        ({}, discovery(parent=8, via="x"), False),
        ({}, discovery(parent=8, meta={"a": 1}), True),
        ({}, discovery(parent=8, step="product"), True),
        ({}, discovery(parent=8, depth=3, step="product"), False),
        ({"road": Road.INHERITED}, discovery(parent=8, depth=3, step="product"), True),
        ({}, discovery(parent=None, depth=0, step="product"), True),
        ({}, discovery(parent=8, depth=1, headers={"A": "1"}), True),
        ({}, discovery(parent=8, url=URL + "?gclid=1"), False),
        ({"url": URL + "?gclid=1"}, discovery(parent=8), True),
        ({}, discovery(meta={"a": 1})._replace(yielding=True), False),
    ],
)
def test_which_of_two_requests_for_a_page_stands(row, given, replaces):
    walk = Walk(number=6, draft=NEW, guide=None, command=2)
    assert requests.replaces(given, ROW._replace(walk=6, **row), walk) == replaces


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
    step = revisit.task_step(task, entry, VISIT._replace(offline=offline))
    assert (step.state if step.goes_on else None) == state


UNFINISHED = RunRow(1, 2, Kind.REFRESH, Phase.WALKING, hidden=1, started=0)
UNDELIVERED = {"phase": Phase.ACCEPTED, "delivering": 1}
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
        (UNDELIVERED, REFRESH, {}, Opening.DELIVER),
        (UNDELIVERED, REFRESH, {"idle_for": 61}, Opening.NEW_VISIT),
        (UNDELIVERED, REFRESH, {"is_edited": True}, Opening.NEW_VISIT),
        ({"drops": "[{}]"}, REFRESH, {}, Opening.NEW_VISIT),
        ({"kind": Kind.CRAWL}, REFRESH, {}, Opening.NEW_VISIT),
        ({"kind": Kind.RESUME}, Command(), {"is_edited": True}, Opening.CONTINUE),
    ],
)
def test_what_a_command_begins(run, command, facts, how):
    facts = {"idle_for": 0, "is_edited": False, "is_running": False} | facts
    assert opening(UNFINISHED._replace(**run), command, **facts) is how
