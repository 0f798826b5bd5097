"""The arithmetic behind a report's tables and charts."""

from collections.abc import Mapping
from datetime import datetime
from itertools import accumulate, pairwise
from typing import NamedTuple

from crawler.records.work import LATENCY_BUCKETS
from crawler.store import Fill, Record
from crawler.text.units import duration, minute


class Latency(NamedTuple):
    rows: list[tuple[str, int]]  # from the first range that was used to the last
    total: int
    median: str
    slow: str  # the 95th percentile


def latency(tally: Mapping[str, int]) -> Latency:
    bounds = [f"{bound * 1000:g} ms" if bound < 1 else f"{bound:g} s" for bound in LATENCY_BUCKETS]
    labels = [f"under {bounds[0]}", *map(" to ".join, pairwise(bounds)), f"over {bounds[-1]}"]
    amounts = [tally.get(str(index), 0) for index in range(len(labels))]
    total = sum(amounts)

    def quantile(share: float) -> str:
        reached = zip(labels, accumulate(amounts), strict=True)
        return next(label for label, so_far in reached if so_far >= share * total)

    used = [*map(int, tally)]
    rows = [*zip(labels, amounts, strict=True)][min(used) : max(used) + 1]
    return Latency(rows, total, quantile(0.5), quantile(0.95))


def field_names(fills: list[Fill]) -> list[str]:
    """The fields that lost most come first, and then the emptiest."""

    def order(name: str) -> tuple[float, float]:
        shares = [fill.filled.get(name, 0) / (fill.read or 1) for fill in fills]
        return round(shares[-1] - shares[0], 2), shares[-1]

    return sorted(dict.fromkeys(name for fill in fills for name in fill.filled), key=order)


def charted(runs: list[Record]) -> list[Record]:
    """All of the first run's items are new, which would dwarf every later change."""
    no_changes = dict.fromkeys(("new", "changed", "gone"))
    return [run | no_changes if run["run"] == 1 else run for run in runs]


def percent(part: int, whole: int) -> str:
    """Only all is 100%, and only none is 0%."""
    if not whole:
        return "–"
    rounded = round(100 * part / whole)
    if part and not rounded:
        return "<1%"
    if rounded == 100 and part < whole:
        return ">99%"
    return f"{rounded}%"


def timing(run: Record) -> str:
    started = f"{minute(run['started'])} UTC"
    if not run["ended"]:
        return started
    took = datetime.fromisoformat(run["ended"]) - datetime.fromisoformat(run["started"])
    return f"{started}, took {duration(took.total_seconds())}"


def ago(seconds: float) -> str:
    minutes = int(seconds // 60)
    if minutes >= 48 * 60:
        return f"{minutes // (24 * 60):,} days ago"
    if minutes >= 60:
        return f"{minutes // 60} h ago"
    return f"{minutes} min ago" if minutes > 0 else "just now"
