"""What a page costs, in Python calls and SQL statements, so that no clock is needed.

If a count must grow, raise it here in the commit that gives the reason.
"""

import statistics
import sys
import threading
from collections import Counter
from itertools import pairwise

import pytest
import sqlalchemy as sa
from project import ROOT
from website import links, tagged

import crawler
from crawler.store import worker_store
from crawler.store.frontier import exchange

PAGES, MOST_GROWTH = 40, 1.05
COSTS = {
    "first crawl": {"calls on the loop": 857, "calls on other threads": 1003, "statements": 27},
    "refresh": {"calls on the loop": 926, "calls on other threads": 1111, "statements": 29},
}


@pytest.fixture
def counts(monkeypatch):
    """Of the calls that the package makes. Chores are in every round, so that timing adds none."""
    monkeypatch.setattr(exchange, "_CHORES", 0)
    monkeypatch.setattr(worker_store, "_HEEDING", 0)
    found, package, loop = Counter(), str(ROOT / "crawler"), threading.get_ident()

    def on_event(frame, event, _):
        caller = frame.f_back if event == "call" else frame if event == "c_call" else None
        if caller and caller.f_code.co_filename.startswith(package):
            is_loop = threading.get_ident() == loop
            found["calls on the loop" if is_loop else "calls on other threads"] += 1

    def on_connect(connection, _):
        connection.set_trace_callback(lambda _: found.update(["statements"]))

    sa.event.listen(sa.Engine, "connect", on_connect)
    threading.setprofile(on_event)
    sys.setprofile(on_event)
    yield found
    sys.setprofile(None)
    threading.setprofile(None)
    sa.event.remove(sa.Engine, "connect", on_connect)


def test_a_page_costs_no_more_than_it_did(site, counts):
    """Each page leads to one new page and ten known ones, so each has a round to itself."""
    for n in range(PAGES):
        known = (f"/{max(0, n - back)}" for back in range(10))
        site.pages[f"/{n}"] = tagged(f"<title>{n}</title>{links(*known, f'/{(n + 1) % PAGES}')}")
    marks = []

    class Job(crawler.Spider):
        start_urls, settings = [site.url("/0")], {"delay": 0}

        def parse(self, response):
            marks.append(counts.copy())
            yield {"url": response.url, "title": response.get("title::text")}
            yield from response.follow_all()

    for run, wanted in COSTS.items():
        marks.clear()
        crawler.run(Job, refresh=run == "refresh")
        pages = [after - before for before, after in pairwise(marks[10:])]
        # On a busy machine timers fire within some pages, so the lower quartile stands for all.
        costs = {name: statistics.quantiles(page[name] for page in pages)[0] for name in wanted}
        for name, cost in costs.items():
            assert wanted[name] / 2 < cost <= wanted[name] * MOST_GROWTH, (run, costs)
