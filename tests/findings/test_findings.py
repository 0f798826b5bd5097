"""The pure function from a job's state to its findings."""

import random

import pytest

from crawler.records.finding import GRAVEST_FIRST, Gravity, exit_code_of, verdict_of
from crawler.records.state import Cases, Drop, JobState, Remarks, RunState
from crawler.records.totals import Totals
from crawler.verdict import ProgramAdvice, findings

ADVICE = ProgramAdvice("job", None)
GOOD = RunState(items=10)
UNFINISHED = {"number": 2, "phase": "running", "is_hidden": True, "is_refresh": True}
DEAD = RunState(remarks=Remarks(is_unanswered=True))


def found(run=GOOD, **fields):
    fields = {"accepted": GOOD, "totals": Totals(done=10, items=10), **fields}
    return findings(JobState(name="job", run=run, **fields), ADVICE)


@pytest.mark.parametrize(
    ("fields", "verdict", "code"),
    [
        ({}, "fine", 0),
        ({"accepted": RunState(items=10, stale=2, max_stale=0.2)}, "fine", 0),
        ({"accepted": RunState(items=10, stale=3, max_stale=0.2)}, "stale", 5),
        ({"run": RunState(**UNFINISHED)}, "stopped", 0),
        ({"run": RunState(**UNFINISHED, abandoned=1)}, "abandoned", 5),
        ({"run": RunState(**UNFINISHED, abandoned=1), "workers": 1}, "running", 0),
        ({"run": RunState(number=2, abandoned=3)}, "fine", 0),
        ({"run": DEAD, "totals": Totals(failed=1)}, "unanswered", 5),
        ({"run": DEAD, "totals": Totals(failed=1, items=1)}, "failures", 3),
        ({"totals": Totals(done=3)}, "empty", 0),
        ({"totals": Totals(done=3), "stages": ["send"], "has_pages": False}, "fine", 0),
        ({"totals": Totals(done=3), "item_fault": "flaw"}, "fine", 0),
        ({"totals": Totals(done=3, pending=2, items=3), "deferred": 2}, "fine", 0),
    ],
)
def test_the_verdict_and_the_code(fields, verdict, code):
    assert (verdict_of(found(**fields)), exit_code_of(found(**fields))) == (verdict, code)


@pytest.mark.parametrize("seed", range(5))
def test_the_first_finding_has_the_gravest_code_and_every_alarm_can_be_told(seed):
    chance = random.Random(seed)
    some = lambda: chance.choice([0, 0, 7])
    for _ in range(200):
        run = RunState(
            phase=chance.choice(["running", "held", "accepted"]),
            is_hidden=bool(some()),
            abandoned=some(),
            drops=[Drop("fell")],
            remarks=Remarks(is_unanswered=bool(some()), merged=Cases(some(), "/")),
        )
        every = found(
            run,
            accepted=RunState(items=10, stale=some(), max_stale=0.2),
            totals=Totals(some(), 0, some(), some(), some(), some()),
            item_fault=chance.choice([None, "flaw"]),
            workers=some(),
            stranded=["host"] * some(),
        )
        codes = [0, *(finding.exit_code for finding in every)]
        assert exit_code_of(every) == min(codes, key=GRAVEST_FIRST.index)
        for finding in every:
            assert bool(finding.exit_code) == (finding.gravity >= Gravity.FAILURE)
            assert finding.gravity < Gravity.ALARM or (finding.title and finding.run)
            assert finding.steps or not finding.exit_code
