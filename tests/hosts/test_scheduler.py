import asyncio
import itertools
from types import SimpleNamespace

import pytest

from crawler.errors import Postponed, Wait
from crawler.hosts.health import Answered, CrawlDelay, Unreachable
from crawler.hosts.scheduler import Scheduler, Slot
from crawler.options.settings import Settings
from crawler.records.rounds import Health, Round, Share
from crawler.records.work import Claim

IDS = itertools.count()


class Rig:
    """A scheduler on a clock that moves only when told."""

    def __init__(self, **settings):
        self.now, self.alarms = 1000.0, []
        self.settings = Settings(**{"delay": 0, **settings})
        nothing = lambda: None
        self.scheduler = Scheduler(
            self.settings, (), lambda: self.now, self._later, nothing, nothing
        )

    def _later(self, delay, function, *arguments):
        self.alarms.append(alarm := (self.now + delay, lambda: function(*arguments)))
        return SimpleNamespace(cancel=lambda: alarm in self.alarms and self.alarms.remove(alarm))

    def give(self, host, rows, priority=0, position=0, workers=1):
        slots, health = self.settings.per_host, Health(answered="http")
        self.scheduler.add(
            [
                Claim(
                    next(IDS), host, None, f"http://{host}/", "parse", None, 0, priority, 0, 0, 0, 0
                )
                for _ in range(rows)
            ]
        )
        self.scheduler.accept([Share(host, True, slots, position, workers, 0, health, True, False)])

    def start(self):
        return list(iter(self.scheduler.next, None))

    def run(self):
        """The time at which each row starts, if each is answered at once."""
        times = []
        while True:
            for claim, slot in self.start():
                times.append(self.now)
                asyncio.run(slot.acquire(claim.queue))
                slot.close()
            if not self.alarms:
                return times
            self.alarms.sort(key=lambda alarm: alarm[0])
            self.now, ring = self.alarms.pop(0)
            ring()


def gaps(times):
    return [b - a for a, b in itertools.pairwise(times)]


def test_hosts_take_turns_and_none_passes_its_limit():
    rig = Rig(per_host=2)
    rig.give("big", 100)
    rig.give("small", 1)
    started = rig.start()
    assert [claim.queue for claim, _ in started] == ["big", "small", "big"]
    started[0][1].close()
    assert [claim.queue for claim, _ in rig.start()] == ["big"]


def test_beside_another_host_one_gets_half_of_the_concurrency():
    rig = Rig(per_host=8, concurrency=8)
    rig.give("a", 20)
    rig.give("b", 0)
    assert len(rig.start()) == 4


def test_higher_priority_goes_first():
    rig = Rig()
    for priority in (0, 5, 1):
        rig.give("a", 1, priority)
    assert [claim.priority for claim, _ in rig.start()] == [5, 1, 0]


def test_the_delay_is_a_mean_and_a_crawl_delay_a_floor():
    rig = Rig(delay=2)
    rig.give("a", 300)
    waits = gaps(rig.run())
    assert 1 <= min(waits) < max(waits) <= 3.01
    assert sum(waits) / 299 == pytest.approx(2, abs=0.2)
    rig.give("a", 20)
    rig.scheduler.report("a", CrawlDelay(5))
    assert min(gaps(rig.run())) == pytest.approx(5, abs=0.01)


def test_two_workers_keep_one_delay_without_talking():
    times = []
    for position in (0, 1):
        rig = Rig(delay=1)
        rig.give("a", 100, position=position, workers=2)
        times += rig.run()
    waits = gaps(sorted(times))
    assert min(waits) >= 0.49
    assert sum(waits) / 199 == pytest.approx(1, abs=0.05)


def test_a_short_pause_is_sat_out_and_a_long_one_gives_the_rows_back():
    rig = Rig()
    rig.give("a", 1)
    rig.scheduler.report("a", Answered("http", 429, retry_after=0.5))
    assert rig.run() == [1000.5]
    rig.scheduler.report("a", Answered("http", 429, retry_after=60))
    rig.give("a", 3)
    assert (rig.run(), len(rig.scheduler.returned), rig.scheduler.buffered) == ([], 3, 0)
    with pytest.raises(Postponed, match=Wait.PAUSED):
        asyncio.run(Slot(rig.scheduler).acquire("a"))


def test_a_host_that_is_down_gets_one_request_and_the_store_hears_of_it_once():
    rig = Rig(backoff_base=0.1)
    rig.give("a", 5)
    rig.scheduler.report("a", Unreachable("http", rig.now))
    rig.now += 1
    assert len(rig.start()) == 1
    rounds = [Round(), Round()]
    for round_ in rounds:
        rig.scheduler.describe(round_, free=1, pages=True, tasks=False)
    assert (rounds[0].demands["a"].health.down_since, rounds[1].demands["a"].health) == (1000, None)
