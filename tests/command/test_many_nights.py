"""Many jobs, one table and one webhook, night after night, through `crawl all`.

TEST_FULL_SIZE=1 runs twelve jobs for five nights.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
from decimal import Decimal

import pytest
import sqlalchemy as sa
from conftest import new_database, with_driver
from manual import run_examples
from nights import named, page
from project import ROOT, wait_until
from webhook import TOKEN, Webhook
from website import reply, slowly

JOBS, NIGHTS = (12, 5) if os.environ.get("TEST_FULL_SIZE") else (5, 3)
SPIDER = """
from decimal import Decimal
from crawler import Spider

class Shop(Spider):
    name = {name!r}
    start_urls = [{url!r}]
    item_key = "sku"
    settings = {{"delay": 0, "max_attempts": 1, "outage_patience": 1, "backoff_base": 0.02}}

    def parse(self, response):
        yield from response.follow_all("a.product", self.product)

    def product(self, response):
        price = response.get({selector!r})
        yield {{"sku": response.get("h1"), "price": price and Decimal(price)}}
"""


class Seller:
    """Each night it has other prices, one new product and one fewer of the old."""

    def __init__(self, project, site, name):
        self.project, self.site, self.name, self.style = project, site, name, "price"
        self.write_spider()

    def write_spider(self):
        source = SPIDER.format(name=self.name, url=self.site.url(), selector=f".{self.style}")
        self.project.write(f"spiders/{self.name}.py", source)

    def open(self, night):
        skus = named(20)[night : night + 6]
        self.prices = {sku: Decimal(f"{len(self.name)}{night}.{sku[-2:]}") for sku in skus}
        self.site.pages = {"/": page(products=skus)}
        for sku, price in self.prices.items():
            self.site.pages[f"/p/{sku}"] = f"<h1>{sku}</h1><p class={self.style}>{price}"
        self.site.log.clear()


def query(db, sql):
    with sa.create_engine(with_driver(db), poolclass=sa.NullPool).connect() as connection:
        return [tuple(row) for row in connection.exec_driver_sql(sql)]


def kill_during(project, seller, command):
    path = f"/p/{max(seller.prices)}"
    answer, seller.site.pages[path] = seller.site.pages[path], slowly(200)
    process = project.start(*command, "--parallel", 1)
    wait_until(lambda: seller.site.hits[path] or process.poll() is not None, 150)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    seller.site.pages[path] = answer


@pytest.mark.timeout(40 * JOBS + 200)
def test_the_table_is_right_and_only_troubled_jobs_are_told(
    project, new_site, service, monkeypatch
):
    hook, db = Webhook(new_site()), new_database(service, "postgres")
    monkeypatch.setenv("CRAWL_DB", db)
    monkeypatch.setenv("CRAWL_NOTIFY", hook.url)
    names = ["banned", "dead", "killed", "redesigned", *named(JOBS - 4, "steady")]
    sellers = [Seller(project, new_site(), name) for name in names]
    banned, dead, killed, redesigned = sellers[:4]
    command = ["all", "--refresh", "-o", db, "--table", "prices", "--shared"]
    delivered = {}

    def rows_of(prices):
        return sorted((job, *pair) for job, own in prices.items() for pair in own.items())

    def table():
        return sorted(query(db, "SELECT _job, sku, price FROM prices"))

    def told():
        return sorted(tuple(re.split(r": run \d+ is ", title)) for title in hook.titles())

    # The ban and the redesign begin on night 2. The shop dies for good on the night of the kill.
    mended, fatal = min(4, NIGHTS), 3
    for night in range(1, NIGHTS + 1):
        troubled = {}
        redesigned.style = "price" if night == 1 else "amount"
        if night == mended:
            redesigned.write_spider()
        for seller in sellers:
            seller.open(night)
        if 2 <= night < mended:
            banned.site.pages = dict.fromkeys(banned.site.pages, reply("Go away", 403))
            troubled = {"banned": "too stale", "redesigned": "held"}
        if night >= fatal:
            troubled["dead"] = "too stale"

        if night == fatal:
            dead.site.stop()
            kill_during(project, killed, command)
            assert [row for row in table() if row[0] == "killed"] == rows_of(
                {"killed": delivered["killed"]}
            )
            assert told() == [pair for pair in sorted(troubled.items()) if pair[0] < "killed"]

        code = 4 if "held" in troubled.values() else 5 if troubled else 0
        result = project.crawl(*command, code=code)
        delivered |= {one.name: one.prices for one in sellers if one.name not in troubled}
        assert table() == rows_of(delivered), night
        assert told() == sorted(troubled.items()), night
        assert TOKEN not in result.stdout + result.stderr


def test_the_manuals_cron_line(project, site, new_site, service):
    hook, db = Webhook(new_site()), new_database(service, "postgres")
    text = (ROOT / "docs/recipes/many-jobs.md").read_text()
    run_examples(project, site, text)
    shutil.rmtree(".crawl")
    text = text.replace("https://books.example", site.url(""))
    text = text.replace("postgresql://crawler:PASSWORD@db.example/shop", db)
    text = text.replace("jsons://hooks.example/TOKEN", hook.url)
    text = text.replace("/srv/books", str(project.folder))
    blocks = dict(re.findall(r"^```(\w+)\n(.*?)^```", text, re.M | re.S))
    assert hook.url in blocks["sh"] and db in blocks["sh"]
    project.write("secrets.env", blocks["sh"])
    (project.folder / ".venv").symlink_to(sys.prefix)

    def night():
        line = blocks["crontab"].split(maxsplit=5)[5]
        return subprocess.run(line, shell=True, env=os.environ | {"CRAWL_DELAY": "0"}).returncode

    assert (night(), hook.take()) == (0, []), project.lines("last.log")
    site.pages["/science/"] = "<h1>We have a new look"
    site.pages["/book/0"] = site.pages["/book/0"].replace("9.99", "12.50")
    assert night() == 4, project.lines("last.log")
    assert query(db, blocks["sql"]) == [
        ("fiction", 6, Decimal("12.50")),
        ("science", 6, Decimal("9.99")),
    ]
    [message] = hook.take()
    sent = [message["title"], *message["message"].splitlines()]
    for shown in blocks["text"].splitlines():
        assert any(line.startswith(shown.removesuffix("...")) for line in sent), (shown, sent)
    assert not (project.folder / ".crawl").exists()
