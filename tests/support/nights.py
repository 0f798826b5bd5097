"""A shop that a test changes from night to night, and what readers get of it."""

import runpy
import sys

from project import Project
from website import reply, slowly

import crawler

BROKEN = reply("", 500)
NOTICE = "<h1>One moment, please</h1>"
LISTINGS = """
def parse(self, response):
    yield from response.follow_all("a.more")
    yield from response.follow_all("a.product", self.product)
    yield from (dict(row.attributes) for row in response.css("li"))
"""
# Of a page that is no product's, the first makes a row of nulls and the second makes nothing.
TRUSTING = f"""{LISTINGS}
def product(self, response):
    yield {{name: response.get("li", attr=name) for name in ("sku", "price")}}
"""
WARY = f"""{LISTINGS}
def product(self, response):
    yield from (dict(row.attributes) for row in response.css("li"))
"""
_LATER = """
import sys, time
now = time.time
time.time = lambda: now() + {hours} * 3600
from crawler.cli.main import main
sys.exit(main())
"""


def named(count, prefix="n"):
    return [f"{prefix}{n:03}" for n in range(count)]


def priced(skus, price=1):
    return dict.fromkeys(skus, price)


def page(*more, products=(), rows=None):
    """Links to the listings `more` and to the pages of `products`, and the prices in `rows`."""
    return "".join(
        [
            *(f'<a class=more href="{path}">more</a>' for path in more),
            *(f'<a class=product href="/p/{sku}">{sku}</a>' for sku in products),
            *(f'<li sku="{sku}" price="{price}">' for sku, price in (rows or {}).items()),
        ]
    )


class Shop:
    """Every product's page answers with `price`, listed or not, unless the site has another."""

    def __init__(self, project, site):
        self.project, self.site, self.price = project, site, 1
        site.default = self._product
        self.spider()

    def _product(self, hit):
        folder, _, sku = hit.path.rpartition("/")
        return page(rows={sku: self.price}) if folder == "/p" else reply("", 404)

    def spider(self, body=TRUSTING, settings=None, **attributes):
        settings = {"max_attempts": 1, **(settings or {})}
        attributes = {"item_key": "sku", **attributes}
        self.project.spider(self.site.url(), body=body, settings=settings, **attributes)

    def run(self, **options):
        """Runs the job in this process, with an empty log of hits. Returns the exit code."""
        self.site.log.clear()
        job = runpy.run_path(str(self.project.folder / "spiders/job.py"))["Job"]
        return crawler.run(job, **options).exit_code

    def refresh(self, **options):
        return self.run(refresh=True, **options)

    def kill_at(self, path, *words):
        """Kills the command while it waits for this page."""
        answer, self.site.pages[path] = self.site.pages[path], slowly(60)
        self.site.log.clear()
        self.project.kill_when(lambda: self.site.hits[path], *words)
        self.site.pages[path] = answer
        self.site.log.clear()

    def later(self, hours):
        """The project, with a command whose clock is that far ahead."""
        return Project(self.project.folder, [sys.executable, "-c", _LATER.format(hours=hours)])

    def states(self):
        return [run["state"] for run in self.project.runs()]


def view(job="job", **which):
    return list(crawler.items(job, **which))


def unordered(rows):
    return sorted(rows, key=lambda row: str(sorted(row.items())))


def skus():
    return sorted((item["sku"] for item in view()), key=str)


def prices():
    items = view()
    found = {item["sku"]: int(item["price"]) for item in items}
    assert len(found) == len(items)
    return found


def changes(**since):
    return sorted(((row["sku"], row["_change"]) for row in view(changes=True, **since)), key=str)


def sources():
    return {item["sku"]: item for item in view(with_source=True)}


def stale():
    return sorted(sku for sku, item in sources().items() if item["_stale"])
