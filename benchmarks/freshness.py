"""What a budget leaves wrong, how soon it notices products that come and go, and what it costs."""

import argparse
import itertools
import json
import random
import statistics
import subprocess
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness import (
    Cost,
    crawl,
    expect,
    job,
    manual_site,
    measure,
    python_site,
    scratch,
    status,
    synthetic_site,
)

import crawler

PRODUCTS = 600
BUDGET = 90
NIGHTS = 40
JUDGED = slice(25, None)  # nights 26 to 40
# The chance that a product changes in one night.
SPREADS: dict[str, Callable[[int, random.Random], float]] = {
    "a tenth at 40%, the rest at 0.4%": lambda n, _: 0.4 if n % 10 == 0 else 0.004,
    "all at 3%": lambda *_: 0.03,
    "log-uniform from 0.1% to 50%": lambda _, chance: 0.001 * 500 ** chance.random(),
    "a third at 15%, the rest never": lambda n, _: 0.15 if n % 3 == 0 else 1e-9,
}

# Of `arrivals`.
PAGE_SIZE = 20
ARRIVALS = 5  # a night; more than leave, so that products drift from listing to listing
DEPARTURES = 2  # a night, of each kind
CATALOGUE_BUDGETS = {"the listings fit in half": 90, "the listings do not fit in half": 40}
ARRIVED = "an arrival is in the items"
REMOVED = "a product that gives 404 is gone"
DELISTED = "a product that is only delisted is gone"

# Of `budget`.
SMALL_BUDGET = 200
MANUAL_COPIES = 10
MANUAL_NIGHTS = 5


def freshness(options: argparse.Namespace) -> None:
    print(f"{'wrong items':34} crawler  in turn  knowing  | current: estimate, truth")
    for name, spread in SPREADS.items():
        results = [_shop(spread, random.Random(seed)) for seed in range(options.repeat)]
        ours, turns, knowing, estimate = map(statistics.mean, zip(*results, strict=True))
        print(
            f"{name:34} {ours:7.1%} {turns:8.1%} {knowing:8.1%}  | {estimate:.1%}, {1 - ours:.1%}"
        )


def _shop(
    spread: Callable[[int, random.Random], float], chance: random.Random
) -> tuple[float, ...]:
    rates = [spread(n, chance) for n in range(PRODUCTS)]
    chance.shuffle(rates)
    nights = [[0] * PRODUCTS]
    for _ in range(NIGHTS):
        nights.append(
            [v + (chance.random() < rate) for v, rate in zip(nights[-1], rates, strict=True)]
        )

    def worth(n: int, age: int) -> float:
        stays = (1 - rates[n]) ** age
        return (1 - stays) / rates[n] - age * stays

    ours, estimate = _crawled(nights)
    return ours, _simulated(nights, lambda _, age: age), _simulated(nights, worth), estimate


def _simulated(nights: list[list[int]], urgency: Callable[[int, int], float]) -> float:
    """Like the crawl, it spends one request a night on the listing."""
    seen = [0] * PRODUCTS
    wrong = []
    for night, versions in enumerate(nights[1:], 1):
        for n in sorted(range(PRODUCTS), key=lambda n: -urgency(n, night - seen[n]))[: BUDGET - 1]:
            seen[n] = night
        wrong.append(sum(nights[seen[n]][n] != versions[n] for n in range(PRODUCTS)) / PRODUCTS)
    return statistics.mean(wrong[JUDGED])


def _crawled(nights: list[list[int]]) -> tuple[float, float]:
    today = [*nights[0]]
    requests = []
    wrong = []

    def page(name: str) -> str:
        requests.append(name)
        if name:
            return f"<h1>{name}</h1><p>{today[int(name)]}"
        return "".join(f"<a href={n}></a>" for n in range(PRODUCTS))

    with python_site(page) as url, scratch() as folder:
        measure(command := crawl(job("monitor"), f"-aurl={url}"), folder)
        for versions in nights[1:]:
            today[:] = versions
            requests.clear()
            measure([*command, "--refresh", f"-sbudget={BUDGET}"], folder)
            expect(len(requests), BUDGET, "a night's requests")
            items = [*crawler.items("monitor", db=folder / ".crawl/monitor.db")]
            expect(len(items), PRODUCTS, "the items")
            wrong.append(sum(item["version"] != versions[item["sku"]] for item in items) / PRODUCTS)
        runs = _runs("monitor", folder)
    estimates = [run["current"] for run in runs[1:]]
    return statistics.mean(wrong[JUDGED]), statistics.mean(estimates[JUDGED])


class _Catalogue:
    """A shop that lists its newest products first, so that each arrival moves all the others."""

    def __init__(self, chance: random.Random) -> None:
        self.listed = list(reversed(range(PRODUCTS)))
        self._removed: set[int] = set()
        self._numbers = itertools.count(PRODUCTS)
        self._chance = chance

    def change(self) -> dict[int, str]:
        """Makes one night's changes, and returns what happened to each product."""
        events = {}
        for kind in (REMOVED, DELISTED):
            for sku in self._chance.sample(self.listed, DEPARTURES):
                self.listed.remove(sku)
                events[sku] = kind
                if kind == REMOVED:
                    self._removed.add(sku)
        for sku in itertools.islice(self._numbers, ARRIVALS):
            self.listed.insert(0, sku)
            events[sku] = ARRIVED
        return events

    def page(self, path: str) -> str | None:
        folder, _, number = path.partition("/")
        if folder != "product":
            return self._listing(int(number or 0))
        if int(number) in self._removed:
            return None
        return f"<h1>{number}</h1><p>Product {number}"

    def _listing(self, number: int) -> str:
        start = number * PAGE_SIZE
        end = start + PAGE_SIZE
        links = [f"<a class=product href=/product/{sku}></a>" for sku in self.listed[start:end]]
        if end < len(self.listed):
            links.append(f"<a class=next href=/page/{number + 1}></a>")
        return "".join(links)


@dataclass
class _Noticing:
    """What became of the changes, over all seeds."""

    waits: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    unnoticed: Counter[str] = field(default_factory=Counter)
    wrongly_gone: int = 0
    exit_codes: Counter[int] = field(default_factory=Counter)


def arrivals(options: argparse.Namespace) -> None:
    print(
        f"{PRODUCTS} products on {PRODUCTS // PAGE_SIZE} listings, {NIGHTS} nights, "
        f"{options.repeat} seeds. A wait of 1 is the first refresh after the change."
    )
    for name, allowed in CATALOGUE_BUDGETS.items():
        noticing = _Noticing()
        for seed in range(options.repeat):
            _watch(_Catalogue(random.Random(seed)), allowed, noticing)
        print(f"\n{f'budget={allowed}: {name}':44} median  worst  noticed  unnoticed at the end")
        for kind in (ARRIVED, REMOVED, DELISTED):
            waits = noticing.waits[kind]
            median = f"{statistics.median(waits):g}" if waits else "-"
            worst = max(waits, default="-")
            print(
                f"  {kind:42} {median:>6} {worst:>6} {len(waits):8} {noticing.unnoticed[kind]:10}"
            )
        print(f"  live products that were ever gone: {noticing.wrongly_gone}")
        codes = sorted(noticing.exit_codes.items())
        print("  nights by exit code:", ", ".join(f"{code}: {nights}" for code, nights in codes))


def _watch(shop: _Catalogue, allowed: int, noticing: _Noticing) -> None:
    """Refreshes the shop night after night, and adds what it finds to `noticing`."""
    waiting: dict[int, tuple[str, int]] = {}  # what happened to a product, and on which night
    wrongly_gone: set[int] = set()
    with python_site(shop.page) as url, scratch() as folder:
        command = crawl(job("catalogue"), f"-aurl={url}")
        measure(command, folder)
        found = _skus(folder)
        expect(found, set(shop.listed), "the first crawl")
        for night in range(NIGHTS):
            for sku, kind in shop.change().items():
                if kind == ARRIVED or sku in found:
                    waiting[sku] = (kind, night)
                elif waiting.pop(sku, None):  # it came and went, and was never in the items
                    noticing.unnoticed[ARRIVED] += 1
            code = _refresh([*command, "--refresh", f"-sbudget={allowed}"], folder)
            noticing.exit_codes[code] += 1
            before = found
            found = _skus(folder)
            wrongly_gone |= (before - found).intersection(shop.listed)
            for sku, (kind, since) in list(waiting.items()):
                is_noticed = sku in found if kind == ARRIVED else sku not in found
                if is_noticed:
                    noticing.waits[kind].append(night - since + 1)
                    del waiting[sku]
    noticing.unnoticed.update(kind for kind, _ in waiting.values())
    noticing.wrongly_gone += len(wrongly_gone)


def _refresh(command: list[object], folder: Path) -> int:
    """A night with failed pages, a hold or stale items is a result, so its code is returned."""
    result = subprocess.run([*map(str, command)], cwd=folder, capture_output=True, text=True)
    if result.returncode not in (0, 3, 4, 5):
        raise SystemExit(f"a refresh failed:\n{result.stderr[-3000:]}")
    return result.returncode


def _skus(folder: Path) -> set[int]:
    return {item["sku"] for item in crawler.items("catalogue", db=folder / ".crawl/catalogue.db")}


def budget(options: argparse.Namespace) -> None:
    with manual_site(MANUAL_COPIES) as urls:
        command = crawl(job("manual"), "-a", f"urls={' '.join(urls)}")
        pages, first, nights = _budgeted("manual", command, MANUAL_NIGHTS)
    cpu = statistics.median(night.cpu for night in nights)
    print(
        f"budget={SMALL_BUDGET} on {pages:,} pages of the manual: {cpu:.1f} s of CPU a night, "
        f"{cpu / first.cpu:.2f} x the first crawl's {first.cpu:.1f} s"
    )

    size = options.sizes[1]
    with synthetic_site() as site:
        command = crawl(job("tree"), f"-aport={site.port}", f"-apages={size}", "-sper_host=32")
        pages, first, [night] = _budgeted("tree", command, nights=1)
    expect(pages, size, "the tree's items")
    print(
        f"budget={SMALL_BUDGET} on {pages:,} pages of the tree: "
        f"{night.seconds:.1f} s, {night.megabytes:.0f} MB; "
        f"the first crawl {first.seconds:.1f} s, {first.megabytes:.0f} MB"
    )


def _budgeted(name: str, command: list[object], nights: int) -> tuple[int, Cost, list[Cost]]:
    """The number of items, the cost of a first crawl, and that of each night after it."""
    costs = []
    with scratch() as folder:
        first = measure(command, folder)
        items = status(job(name), folder)["items"]
        for _ in range(nights):
            costs.append(measure([*command, "--refresh", f"-sbudget={SMALL_BUDGET}"], folder))
            run = _runs(name, folder)[-1]
            expect(run["items"], items, "the items after a night")
            expect(run["gone"], 0, "the items that are gone")
    return items, first, costs


def _runs(name: str, folder: Path) -> list[dict[str, Any]]:
    return json.loads(subprocess.check_output(crawl("runs", job(name), "--json"), cwd=folder))
