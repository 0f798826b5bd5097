"""`python benchmarks/run.py NAME`. docs/benchmarks.md says what each measures."""

import argparse
import compileall
import importlib.util
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from corpus import corpus
from delivery import bucket, delivery
from drafting import DRAFTS, drafting
from freshness import arrivals, budget, freshness
from harness import (
    BIN,
    Cost,
    crawl,
    expect,
    job,
    manual_site,
    measure,
    scratch,
    status,
    synthetic_site,
)
from link_checkers import checkers
from markdown_quality import WCXB, markdown
from memory import memory
from repairing import repair
from shop import shop
from steering import steering
from width import FEATURES, width

PEERS = ("Scrapy", "Scrapling", "Silkworm")
TUNED = "Scrapy, tuned"


def tree(port: int, settings: str = "", **arguments: object) -> list[object]:
    words = [f"-a{name}={value}" for name, value in {"port": port, **arguments}.items()]
    return crawl(job("tree"), *words, *(f"-s{setting}" for setting in settings.split()))


def run_tree(command: list[object], pages: int) -> Cost:
    with scratch() as folder:
        cost = measure(command, folder)
        expect(status(job("tree"), folder)["items"], pages, "items")
    return cost


def speed(options: argparse.Namespace) -> None:
    with manual_site() as urls:
        ours = crawl(job("manual"), "-a", f"urls={' '.join(urls)}", "-o", "items.jsonl")
        commands = {"crawler": ours, "crawler --workers 2": [*ours, "--workers", 2]}
        commands |= {peer: [sys.executable, job(f"manual_{peer.lower()}"), *urls] for peer in PEERS}
        commands[TUNED] = [sys.executable, job("manual_scrapy"), "--tuned", *urls]
        if shutil.which("wget2"):
            recursive = ["-q", "-r", "-l", "0", "-nH", "-R", "*.css,*.svg", "--max-threads=8"]
            commands["Wget2"] = ["wget2", *recursive, *urls]
        costs: dict[str, list[Cost]] = {name: [] for name in commands}
        pages = None
        for _ in range(options.repeat):
            for name, command in commands.items():
                with scratch() as folder:
                    costs[name].append(measure(command, folder))
                    found = _pages_found(folder)
                pages = pages or found
                expect(sorted(set(found) ^ set(pages)), [], f"the pages that {name} found")
                if name not in (*PEERS, TUNED):
                    expect(len(found), len(set(found)), f"the count of {name}'s pages")
        refreshing = statistics.median(_refresh_cpu(ours) for _ in range(options.repeat))
    seconds = {name: statistics.median(cost.seconds for cost in costs[name]) for name in costs}
    print(f"All found the same {len(pages):,} pages.")
    for name, took in seconds.items():
        peak = max(cost.megabytes for cost in costs[name])
        print(f"{name:20} {took:6.2f} s {peak:5.0f} MB {seconds['Scrapy'] / took:5.1f} x Scrapy")
    best = min(PEERS, key=seconds.get)
    print(
        f"One process: {seconds[best] / seconds['crawler']:.2f} x {best}, the fastest Python peer"
    )
    print(f"One process: {seconds[TUNED] / seconds['crawler']:.2f} x {TUNED}")
    print(f"--workers 2: {seconds['crawler'] / seconds['crawler --workers 2']:.2f} x one process")
    print(f"A refresh takes {refreshing:.2f} x the CPU of the first crawl")


def _refresh_cpu(command: list[object]) -> float:
    """As a multiple of the first crawl's."""
    with scratch() as folder:
        first = measure(command, folder)
        return measure([*command, "--refresh"], folder).cpu / first.cpu


def _pages_found(folder: Path) -> list[str]:
    if (items := folder / "items.jsonl").exists():
        return [json.loads(line)["url"].split("/", 3)[3] for line in items.read_text().splitlines()]
    return [str(path.relative_to(folder)) for path in folder.rglob("*.html")]


def cores(_: argparse.Namespace) -> None:
    with synthetic_site() as site:
        command = tree(site.port, pages=1500, busy=0.01)
        one, two = (run_tree([*command, "--workers", n], 1500).seconds for n in (1, 2))
    print(f"1 process {one:.1f} s, --workers 2 {two:.1f} s: {one / two:.2f} x")


def hosts(_: argparse.Namespace) -> None:
    shape = {"hosts": 1000, "pages": 40}
    with synthetic_site() as site:
        run_tree(tree(site.port, "concurrency=500", **shape), 40_000)
        bound = site.steady_rate()
        target = min(500 / 0.2, bound)
        print(f"no latency (the CPU-bound rate): {bound:,.0f}/s; ideal at 200 ms: 2,500/s")
        run_tree(tree(site.port, "concurrency=500", latency=200, **shape), 40_000)
        rate = site.steady_rate()
        print(f"200 ms: {rate:,.0f}/s, {rate / target:.0%} of the lower")
        with scratch() as folder:
            command = tree(site.port, "concurrency=500", latency=200, slow_pages=100_000, **shape)
            measure([*command, "--limit", 40_000], folder)
        rate = site.steady_rate()
        print(
            f"200 ms, beside 100,000 pages at 2 s: {rate:,.0f}/s, {rate / target:.0%} of the lower"
        )


def broad(_: argparse.Namespace) -> None:
    with synthetic_site() as site:
        command = tree(site.port, "concurrency=1000", hosts=10_000, pages=3, latency=200)
        cost = run_tree(["prlimit", "--nofile=1024:4096", *command], 30_000)
    print(f"10,000 hosts, 30,000 pages: {cost.seconds:.1f} s, {cost.megabytes:.0f} MB, none failed")


def refresh(options: argparse.Namespace) -> None:
    times = []
    bad_times = []
    with synthetic_site() as site:
        for pages in options.sizes:
            command = tree(site.port, "per_host=32", pages=pages)
            with scratch() as folder:
                site.set_day(0)
                first = measure(command, folder)
                site.set_day(1)
                again = measure([*command, "--refresh"], folder)
                changed = len(range(0, pages, 100))
                expect(_last_run("tree", folder), (2, pages, 0, changed, 0), "the refresh")
                site.set_day("broken")
                bad = measure([*command, "--refresh", "-smax_attempts=1"], folder, code=5)
                expect(_last_run("tree", folder), (3, pages, 0, 0, 0), "the bad night")
            bad_times.append(bad.seconds)
            times.append(again.seconds)
            print(
                f"{pages:>9,} pages: first crawl {first.seconds:.1f} s, {first.megabytes:.0f} MB; "
                f"refresh {again.seconds:.1f} s, {again.megabytes:.0f} MB: "
                f"{again.seconds / first.seconds:.2f} x the first crawl; "
                f"with its start page failing {bad.seconds:.1f} s, {bad.megabytes:.0f} MB"
            )
        print(f"{times[1] / times[0]:.1f} x the time; failing, {bad_times[1] / bad_times[0]:.1f} x")

        site.set_day(1)
        pages = options.sizes[0] // 10
        command = tree(site.port, "per_host=32", pages=pages)
        with scratch() as folder:
            measure(command, folder)
            sizes = [_bytes_stored(folder)]
            for _ in range(30):
                measure([*command, "--refresh"], folder)
                sizes.append(_bytes_stored(folder))
            expect(_last_run("tree", folder), (31, pages, 0, 0, 0), "the last refresh")
    growth = ", ".join(f"{sizes[n] / sizes[0] - 1:+.1%} after {n}" for n in (1, 10, 20, 30))
    print(f"Refreshes of {pages:,} unchanged pages: {sizes[0] / 1e6:.1f} MB, {growth}")


def _last_run(name: str, folder: Path) -> tuple[int, ...]:
    run = json.loads(subprocess.check_output(crawl("runs", job(name), "--json"), cwd=folder))[-1]
    return tuple(run[field] for field in ("run", "items", "new", "changed", "gone"))


def _bytes_stored(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.glob(".crawl/*.db*"))


def linear(options: argparse.Namespace) -> None:
    def changes(port: int, pages: int) -> float:
        command = crawl(job("repeats"), f"-aport={port}", f"-apages={pages}")
        with scratch() as folder:
            for day, flags in enumerate(([], ["--refresh"])):
                site.set_day(day)
                measure([*command, *flags], folder)
            cost = measure(crawl("export", job("repeats"), "--changes", "-o", "c.jsonl"), folder)
            expect(len((folder / "c.jsonl").read_text().splitlines()), 20, "the changes")
        return cost.seconds

    def retry(port: int, rows: int) -> float:
        with scratch() as folder:
            measure(crawl(job("missing"), f"-aport={port}", f"-apages={rows}"), folder, code=5)
            cost = measure(crawl("retry", job("missing"), "--status", 404), folder)
            expect(status(job("missing"), folder)["pending"], rows, "the rows put back")
        return cost.seconds

    with synthetic_site() as site:
        for timed, sizes in ((changes, [n // 50 for n in options.sizes]), (retry, options.sizes)):
            small, large = (timed(site.port, size) for size in sizes)
            print(
                f"{timed.__name__}: {small:.2f} s for {sizes[0]:,} pages, "
                f"{large:.2f} s for {sizes[1]:,}: {large / small:.1f} x the time"
            )


def frontier(options: argparse.Namespace) -> None:
    rates = []
    with synthetic_site() as site:
        for size in (50_000, options.urls):
            with scratch() as folder:
                # Whatever the size, each page adds ten new links to the frontier.
                command = tree(site.port, "per_host=32", pages=10**12, first=10**9, seeds=size)
                _seed(command, folder)
                site.arrivals()
                launched = time.time()
                measure([*command, "--limit", 1], folder)
                first = site.arrivals()[0] - launched
                cost = measure([*command, "--limit", 30_000], folder)
                rates.append(site.steady_rate())
                asked = measure(crawl("status", job("tree")), folder).seconds
                pending = status(job("tree"), folder)["pending"]
            print(
                f"{size:>10,} URLs (now {pending:,}): first request {first:.2f} s, "
                f"status {asked:.2f} s, {rates[-1]:,.0f} pages/s, {cost.megabytes:.0f} MB"
            )
    print(f"{rates[1] / rates[0]:.0%} of the small frontier's rate")


def _seed(command: list[object], folder: Path) -> None:
    """Crawl at a trickle until `start()` has ended, and then kill the crawl."""
    slowly = ["env", "CRAWL_DELAY=1", *map(str, command)]  # `-s` would be remembered
    with subprocess.Popen(slowly, cwd=folder, stderr=subprocess.DEVNULL) as process:
        time.sleep(3)
        while not status(job("tree"), folder)["seeded"]:
            time.sleep(3)
        process.kill()


def startup(_: argparse.Namespace) -> None:
    with scratch() as folder:
        for tool in ("crawl", "scrapy"):
            times = [measure([BIN / tool, "--help"], folder).seconds for _ in range(11)]
            print(f"{tool} --help: {statistics.median(times):.2f} s")


def tasks(_: argparse.Namespace) -> None:
    count = 100_000
    huey = [sys.executable, job("empty_huey")]
    with scratch() as folder:
        ours = measure(crawl(job("empty"), f"-atasks={count}"), folder).seconds
        expect(status(job("empty"), folder)["done"], count, "tasks done")
    print(f"crawler: {count / ours:,.0f} tasks/s")
    for mode in ("fsync", "no fsync"):
        with scratch() as folder:
            theirs = measure([*huey, count, mode], folder).seconds
        print(f"Huey, {mode}: {count / theirs:,.0f} tasks/s; crawler is {theirs / ours:.2f} x that")


def export(_: argparse.Namespace) -> None:
    with synthetic_site() as site, scratch() as folder:
        measure(crawl(job("records"), f"-aport={site.port}", "-apages=1000"), folder)
        expect(status(job("records"), folder)["items"], 1_000_000, "items")
        for suffix in ("jsonl", "json", "csv", "xlsx", "parquet"):
            cost = measure(crawl("export", job("records"), "-o", f"items.{suffix}"), folder)
            print(f"{suffix:8} {cost.seconds:5.1f} s {cost.megabytes:4.0f} MB")


def machines(options: argparse.Namespace) -> None:
    if not options.db:
        raise SystemExit("give a server database: --db postgresql://... or mysql://...")

    def share(command: list[object], workers: int, count: int) -> float:
        where = ["--db", options.db, "--job", f"benchmark-{os.urandom(4).hex()}"]
        with scratch() as folder:
            seconds = measure([*command, *where], folder, workers).seconds
            expect(status("any", folder, *where)["done"], count, "work done")
        return count / seconds

    with synthetic_site() as site:
        command = tree(site.port, hosts=200, pages=50, latency=400)
        rates = {workers: share(command, workers, 10_000) for workers in (1, 2, 4)}
        for workers, rate in rates.items():
            print(f"{workers} workers: {rate:,.0f} pages/s, {rate / rates[1]:.2f} x")
        command = tree(site.port, "concurrency=256", hosts=100, pages=500)
        print(f"no latency, 2 workers: {share(command, 2, 50_000):,.0f} pages/s")


BENCHMARKS = (
    speed,
    width,
    shop,
    cores,
    hosts,
    broad,
    refresh,
    freshness,
    arrivals,
    budget,
    repair,
    drafting,
    delivery,
    bucket,
    linear,
    frontier,
    memory,
    steering,
    startup,
    tasks,
    export,
    machines,
    markdown,
    corpus,
    checkers,
)

if __name__ == "__main__":
    by_name = {benchmark.__name__: benchmark for benchmark in BENCHMARKS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=by_name, nargs="?", default="speed")
    parser.add_argument(
        "--repeat",
        type=int,
        default=3,
        help="rounds of `speed`, `width`, `freshness` and `arrivals`",
    )
    parser.add_argument("--features", nargs="+", choices=FEATURES, help="the rows of `width`")
    parser.add_argument("--urls", type=int, default=10_000_000, help="the size of `frontier`")
    parser.add_argument(
        "--sizes",
        type=int,
        nargs=2,
        default=[100_000, 1_000_000],
        help="of `refresh` and `linear`; `budget` takes the second",
    )
    parser.add_argument("--queued", type=int, default=1_000_000, help="the size of `steering`")
    parser.add_argument("--db", help="the database of `machines`")
    parser.add_argument("--wcxb", type=Path, default=WCXB, help="the pages of `markdown`")
    parser.add_argument("--drafts", type=Path, default=DRAFTS, help="the pages of `drafting`")
    parser.add_argument(
        "--faults", action="store_true", help="`drafting` lists those of tuned sites"
    )
    chosen = parser.parse_args()
    # As pip does for the peers. An editable install may have no bytecode.
    compileall.compile_dir(
        importlib.util.find_spec("crawler").submodule_search_locations[0], quiet=1
    )
    by_name[chosen.name](chosen)
