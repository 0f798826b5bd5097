"""How many items a budget leaves wrong, on a shop whose products change at known rates."""

import argparse
import contextlib
import json
import random
import sqlite3
import statistics
import subprocess
from collections.abc import Callable

from harness import crawl, expect, job, measure, python_site, scratch, synthetic_site

import crawler

PRODUCTS, BUDGET, NIGHTS = 600, 90, 40
JUDGED = slice(25, None)  # nights 26 to 40
# The chance that a product changes in one night.
SPREADS: dict[str, Callable[[int, random.Random], float]] = {
    "a tenth at 40%, the rest at 0.4%": lambda n, _: 0.4 if n % 10 == 0 else 0.004,
    "all at 3%": lambda *_: 0.03,
    "log-uniform from 0.1% to 50%": lambda _, chance: 0.001 * 500 ** chance.random(),
    "a third at 15%, the rest never": lambda n, _: 0.15 if n % 3 == 0 else 1e-9,
}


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
    seen, wrong = [0] * PRODUCTS, []
    for night, versions in enumerate(nights[1:], 1):
        for n in sorted(range(PRODUCTS), key=lambda n: -urgency(n, night - seen[n]))[: BUDGET - 1]:
            seen[n] = night
        wrong.append(sum(nights[seen[n]][n] != versions[n] for n in range(PRODUCTS)) / PRODUCTS)
    return statistics.mean(wrong[JUDGED])


def _crawled(nights: list[list[int]]) -> tuple[float, float]:
    today, requests, wrong = [*nights[0]], [], []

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
        runs = json.loads(
            subprocess.check_output(crawl("runs", job("monitor"), "--json"), cwd=folder)
        )
    estimates = [run["current"] for run in runs[1:]]
    return statistics.mean(wrong[JUDGED]), statistics.mean(estimates[JUDGED])


def choosing(options: argparse.Namespace) -> None:
    """One crawled page is copied in the database, each copy with a record of its own."""
    pages = options.sizes[1]
    with synthetic_site() as site, scratch() as folder:
        command = crawl(job("tree"), f"-aport={site.port}", "-apages=2")
        measure(command, folder)
        with contextlib.closing(sqlite3.connect(folder / ".crawl/tree.db")) as db, db:
            own = {
                "id": "n",
                "digest": "randomblob(16)",
                "seen_at": "40 - abs(random()) % 20",
                "quiet": "abs(random()) % 4000 / 100.0",
                "changes": "(n % 5 = 0) * (1 + n % 700 / 100.0)",
                "busy": "(n % 5 = 0) * (8 + abs(random()) % 3000 / 100.0)",
            }
            names = [row[1] for row in db.execute("PRAGMA table_info(crawler_work)")]
            values = ", ".join(own.get(name, f'"{name}"') for name in names)
            db.execute(
                f"WITH RECURSIVE numbers(n) AS (SELECT 3 UNION ALL SELECT n + 1 FROM numbers "
                f"WHERE n < {pages}) INSERT INTO crawler_work SELECT {values} "
                "FROM numbers, crawler_work WHERE id = 2"
            )
            db.execute("UPDATE crawler_jobs SET visits = 40")
        budget = pages * 15 // 100
        cost = measure([*command, "--refresh", f"-sbudget={budget}", "--limit", 1], folder)
        with contextlib.closing(sqlite3.connect(folder / ".crawl/tree.db")) as db:
            [chosen] = db.execute("SELECT count(*) FROM crawler_work WHERE chosen").fetchone()
        expect(chosen, budget, "the pages chosen")
    print(f"choosing {budget:,} of {pages:,} pages: {cost.seconds:.1f} s, {cost.megabytes:.0f} MB")
