"""`shop`: the CPU time to take twenty fields from each of 3,000 real shop pages."""

import argparse
import json
import lzma
import statistics
import sys
from pathlib import Path

from harness import crawl, expect, folder_site, job, measure, scratch

PAGES = 3000
TEMPLATES = 20
SIZE = 130_000


def shop(options: argparse.Namespace) -> None:
    with scratch() as site, folder_site(site) as url:
        fill(site, options.wcxb)
        commands = {
            "crawler": crawl(job("shop"), f"-aurl={url}", f"-apages={PAGES}", "-o", "items.jsonl"),
            "Scrapy": [sys.executable, job("shop_scrapy"), url, PAGES],
        }
        costs = {name: [] for name in commands}
        items = {}
        for _ in range(options.repeat):
            for name, command in commands.items():
                with scratch() as folder:
                    costs[name].append(measure(command, folder))
                    rows = map(json.loads, (folder / "items.jsonl").read_bytes().splitlines())
                    items[name] = {row.pop("url"): row for row in rows}
                expect(len(items[name]), PAGES, f"{name}'s items")
    ours, theirs = items.values()
    same = [ours[url][field] == value for url in theirs for field, value in theirs[url].items()]
    print(f"{statistics.mean(same):.1%} of the {len(same):,} values are the same.")
    cpu = {name: statistics.median(cost.cpu for cost in costs[name]) for name in costs}
    for name, seconds in cpu.items():
        peak = max(cost.megabytes for cost in costs[name])
        ratio = cpu["Scrapy"] / seconds
        print(f"{name:8} {seconds:5.1f} s of CPU {peak:4.0f} MB {ratio:4.1f} x Scrapy")


def fill(site: Path, wcxb: Path) -> None:
    if not wcxb.exists():
        raise SystemExit(f"{wcxb} is missing: give WCXB's pages with --wcxb")
    with lzma.open(wcxb) as lines:
        pages = (one for one in map(json.loads, lines) if one["type"] in ("product", "collection"))
        nearest = []
        for page in pages:  # a few at a time, since a child's peak memory starts from ours
            nearest.append(page["html"].encode())
            nearest = sorted(nearest, key=lambda html: abs(len(html) - SIZE))[:TEMPLATES]
    for n, html in enumerate(nearest):
        (site / f"{n}.html").write_bytes(html)
    for n in range(TEMPLATES, PAGES):
        (site / f"{n}.html").symlink_to(f"{n % TEMPLATES}.html")
