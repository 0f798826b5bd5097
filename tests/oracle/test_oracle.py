"""On a shop that changes and has bad nights, the data follows the shop's own stock.

The test knows none of the product's rules. What it checks is in oracle_checks.py, and what it
forgives is in oracle_excuses.py.

For a longer search: TEST_SEEDS=0-500 pytest tests/oracle -k sqlite
"""

import os
from importlib.util import find_spec

import pytest
from oracle_story import Story
from webhook import Webhook

DEFAULT_SEEDS = {"sqlite": "0-7", "postgres": "2", "mysql": "4"}


def cases():
    for kind, default in DEFAULT_SEEDS.items():
        first, _, last = os.environ.get("TEST_SEEDS", default).partition("-")
        for seed in range(int(first), int(last or first) + 1):
            yield pytest.param(kind, seed, marks=[pytest.mark.core] * (seed < 2))


@pytest.mark.parametrize(("db", "seed"), list(cases()), indirect=["db"])
def test_the_data_follows_the_stock(db, seed, monkeypatch, new_site):
    webhook = Webhook(new_site()) if find_spec("apprise") else None
    story = Story(seed, db, monkeypatch, webhook)
    try:
        story.play()
    finally:
        print("\n".join(story.lines))  # which pytest shows after a failure, or with -s
