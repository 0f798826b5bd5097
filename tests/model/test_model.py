"""After any commands and kills on a shop that changes and breaks, readers get what a model says.

For a longer search: TEST_SEEDS=0-500 pytest tests/model -k sqlite
"""

import os

import pytest
from model_story import Story

FIRST, _, LAST = os.environ.get("TEST_SEEDS", "0-3").partition("-")
SEEDS = range(int(FIRST), int(LAST or FIRST) + 1)


@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=[pytest.mark.core] * (n < 2)) for n in SEEDS]
)
def test_readers_get_what_the_model_says(db, seed):
    story = Story(seed, db)
    try:
        story.play()
    except BaseException:
        print("\n".join(story.lines))
        raise
