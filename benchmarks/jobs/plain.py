"""The plain programs of `width`: `python plain.py NAME [URL SIZE]`. Each imports only its own."""

import json
import sqlite3
import sys

OUT = "plain.out"
_ITEMS = "SELECT data FROM crawler_items ORDER BY id"


def stored():
    return (data for (data,) in sqlite3.connect(".crawl/shop.db").execute(_ITEMS))


def table():
    items = [*map(json.loads, stored())]
    with sqlite3.connect(OUT) as db:
        db.execute(f"CREATE TABLE shop ({', '.join(items[0])})")
        insert = f"INSERT INTO shop VALUES ({', '.join('?' * len(items[0]))})"
        db.executemany(insert, ([*item.values()] for item in items))


def parquet():
    import pyarrow.parquet

    items = pyarrow.Table.from_pylist([*map(json.loads, stored())])
    pyarrow.parquet.write_table(items, OUT, compression="zstd")


def csv():
    import csv

    items = [*map(json.loads, stored())]
    with open(OUT, "w", newline="") as file:
        writer = csv.DictWriter(file, items[0])
        writer.writeheader()
        writer.writerows(items)


def jsonl():
    with open(OUT, "w") as file:
        file.writelines(f"{data}\n" for data in stored())


def items():
    from decimal import Decimal

    sum(Decimal(json.loads(data)["price"]) for data in stored())


def sitemap(url, _):
    import httpx
    from lxml import etree

    root = etree.fromstring(httpx.get(f"{url}sitemap.xml").content)
    rows = ((entry.findtext("{*}loc"), entry.findtext("{*}lastmod")) for entry in root)
    with sqlite3.connect(OUT) as db:
        db.execute("CREATE TABLE queue (url PRIMARY KEY, lastmod)")
        db.executemany("INSERT OR IGNORE INTO queue VALUES (?, ?)", rows)


def bodies(url, size, suffix):
    import httpx

    with httpx.Client() as client:
        for n in range(int(size)):
            yield client.get(f"{url}{n}{suffix}").content


def downloads(url, size):
    import os

    os.mkdir("downloads")
    for n, body in enumerate(bodies(url, size, ".jpg")):
        with open(f"downloads/{n}.jpg", "wb") as file:
            file.write(body)
            file.flush()
            os.fsync(file.fileno())


def save(items):
    with open(OUT, "w") as file:
        file.writelines(f"{json.dumps(item)}\n" for item in items)


def xpath(url, size):
    from parsel import Selector

    pages = (Selector(body.decode()).css("tbody tr") for body in bodies(url, size, ".html"))
    save([row.xpath("td[1]/a/text()").get() for row in rows] for rows in pages)


def rows(url, size):
    from selectolax.lexbor import LexborHTMLParser

    def read(page):
        names = [cell.text() for cell in page.css("th")]
        cells = ([cell.text() for cell in row.iter()] for row in page.css("tbody tr"))
        return [dict(zip(names, row, strict=True)) for row in cells]

    save(read(LexborHTMLParser(body)) for body in bodies(url, size, ".html"))


def text(url, size):
    from selectolax.lexbor import LexborHTMLParser

    save(LexborHTMLParser(body).body.text(separator=" ") for body in bodies(url, size, ".html"))


def rendering(url, size):
    import asyncio
    import shutil

    from playwright.async_api import async_playwright

    async def in_one_tab(context, numbers):
        tab = await context.new_page()
        for n in numbers:
            await tab.goto(f"{url}{n}.html")
            await tab.wait_for_selector("h1:not(:empty)")
            pages.append(await tab.content())

    async def render():
        async with async_playwright() as playwright:
            browser = await playwright.chromium.launch(
                executable_path=shutil.which("chromium-headless-shell") or shutil.which("chromium"),
                args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
            )
            context = await browser.new_context()
            numbers = iter(range(int(size)))
            await asyncio.gather(*(in_one_tab(context, numbers) for _ in range(4)))
            await browser.close()

    pages = []
    asyncio.run(render())
    save(pages)


globals()[sys.argv[1]](*sys.argv[2:])
