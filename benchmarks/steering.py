"""Looking at a long queue, and trimming it."""

import argparse
import json
import subprocess

from harness import crawl, expect, job, measure, scratch, status, synthetic_site


def steering(options: argparse.Namespace) -> None:
    target = job("shapes")
    urls = options.queued
    with synthetic_site() as site, scratch() as folder:
        measure(
            crawl(target, f"-aport={site.port}", f"-aurls={urls}", "--limit", urls // 1000), folder
        )
        expect(status(target, folder)["pending"], urls, "the queue")
        groups = json.loads(subprocess.check_output(crawl("pending", target, "--json"), cwd=folder))
        expect(sum(group["count"] for group in groups), urls, "the sum of the shapes")
        commands = {
            "pending": [],
            "report": ["-o", "report.html"],
            "skip": ["--match", "/search?*"],
        }
        for name, words in commands.items():
            cost = measure(crawl(name, target, *words), folder)
            print(f"{name:8} {urls:,} URLs: {cost.seconds:.1f} s, {cost.megabytes:.0f} MB")
        expect(status(target, folder)["skipped"], urls // 5, "the pages skipped")
        expect("judged by a sample" in (folder / "report.html").read_text(), True, "the report")
