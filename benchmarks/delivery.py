"""`delivery` and `bucket`: what it takes to write a million items to a table, and to S3."""

import argparse
import json
import sqlite3
from collections.abc import Callable
from contextlib import closing
from hashlib import blake2b
from pathlib import Path

from harness import crawl, expect, measure, s3_bucket, scratch

ITEMS = 1_000_000
_JOB = """
from crawler import Batch, Task

class Shop(Batch):
    name = "shop"

    def start(self):
        yield Task("one", None)

    def process(self, task):
        return {}
"""
_TYPES = json.dumps({"price": "decimal", "day": "date"})
_WRITES = ("INSERT", "UPDATE", "DELETE")


def delivery(_: argparse.Namespace) -> None:
    export = crawl("export", "shop", "-o", "sqlite:///shop.db")
    with scratch() as folder:
        fill(folder, ITEMS)
        cost = measure(export, folder)
        print(f"first export: {cost.seconds:.0f} s, {cost.megabytes:.0f} MB")
        with closing(sqlite3.connect(folder / "shop.db", isolation_level=None)) as table:
            table.execute("CREATE TABLE writes (what)")
            for what in _WRITES:
                note = f"INSERT INTO writes VALUES ('{what}')"
                table.execute(f"CREATE TRIGGER on_{what} AFTER {what} ON shop BEGIN {note}; END")
            reprice(folder)
            cost = measure(export, folder)
            [[written]] = table.execute("SELECT count(*) FROM writes")
            found = table.execute("SELECT count(*), sum(price = 0.01) FROM shop").fetchone()
        expect(found, (ITEMS, ITEMS // 100), "rows, and those with the new price")
        print(
            f"1% changed: {written:,} rows written, {cost.seconds:.0f} s, {cost.megabytes:.0f} MB"
        )


def bucket(_: argparse.Namespace) -> None:
    """A million items to S3, as moto serves it."""
    with scratch() as folder, s3_bucket() as url:
        fill(folder, ITEMS)
        for suffix in ("jsonl", "csv.gz", "parquet"):
            cost = measure(crawl("export", "shop", "-o", f"{url}/items.{suffix}"), folder)
            print(f"{suffix:8} {cost.seconds:5.1f} s {cost.megabytes:4.0f} MB")


def fill(folder: Path, count: int, item: Callable[[int], str] | None = None) -> None:
    """The items go straight into the store, since the crawl is not what is measured."""
    (folder / "shop.py").write_text(_JOB)
    measure(crawl("./shop.py"), folder)
    rows = (
        (blake2b(n.to_bytes(8), digest_size=16).digest(), (item or _item)(n), _TYPES)
        for n in range(count)
    )
    with closing(sqlite3.connect(folder / ".crawl/shop.db")) as store, store:
        [[job, work]] = store.execute("SELECT job, work FROM crawler_items")
        store.execute("DELETE FROM crawler_items")
        store.executemany(
            "INSERT INTO crawler_items (job, work, added, key, data, types) "
            f"VALUES ({job}, {work}, 1, ?, ?, ?)",
            rows,
        )


def reprice(folder: Path) -> None:
    with closing(sqlite3.connect(folder / ".crawl/shop.db")) as store, store:
        store.execute(
            "UPDATE crawler_items SET data = json_set(data, '$.price', '0.01') WHERE id % 100 = 0"
        )


def _item(n: int) -> str:
    price = f"{n % 1000 + 1}.50"
    item = {
        "sku": f"s{n}",
        "name": f"茶壶 {n}",
        "price": price,
        "day": "2031-05-01",
        "stock": n % 9,
    }
    return json.dumps(item, ensure_ascii=False)
