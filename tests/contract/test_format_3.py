"""Databases of format 3, with ages, rates and runs in every phase, opened by this version."""

import json

import pytest
from nights import BROKEN, WARY, named, page, priced, unordered
from released import STAGES
from test_migrations import kill_after_each_change, layout, new_layout, sql  # noqa: F401
from warcio.archiveiterator import ArchiveIterator
from website import Raw, redirect, reply, slowly, tagged

import crawler

SKUS = named(12)
HUNG_UP = Raw([])
# For further cases of what other tests here run on every database.
ON_SQLITE = pytest.mark.parametrize("db", ["sqlite"], indirect=True)
EVERYTHING = """
stages = ("label",)

def parse(self, response):
    yield from response.follow_all("a.more")
    yield from response.follow_all("a.product", self.product)
    yield from response.follow_all("a.offer", self.product, errback=self.missing)
    yield from (dict(row.attributes) for row in response.css("li"))
    for image in response.get_all("img", attr="src"):
        yield Download(response.urljoin(image), meta={"sku": "image", "price": 1})
    for price in response.get_all("b"):
        yield Task("label", price)

def product(self, response):
    yield from (dict(row.attributes) for row in response.css("li"))

def missing(self, failure):
    yield {"sku": "offer", "price": 0}

def label(self, task):
    print(task.payload, file=open("labels", "a"))
    return {"sku": "label", "price": task.payload}
"""
CHECKED = f"""{WARY}
def check_run(self, run):
    if os.path.exists("hold"):
        raise Fail("by hand")
"""


class Shop:
    """A site, and a job that the release has run on it before this version takes over."""

    def __init__(self, old, project, site, db):
        self.old = old
        self.project = project
        self.site = site
        self.db = db

    def spider(self, body=WARY, **settings):
        settings = {"max_attempts": 1, **settings}
        self.project.spider(self.site.url(), body=body, item_key="sku", settings=settings)

    def stock(self, prices):
        self.site.pages |= {f"/p/{sku}": tagged(page(rows={sku: prices[sku]})) for sku in prices}

    def open(self):
        """A first crawl, in which each product costs 1."""
        self.spider()
        self.site.pages["/"] = page(products=SKUS)
        self.stock(priced(SKUS))
        self.old.crawl()

    def run(self, code=0, budget=None, **options):
        """With this version. Returns the paths that it requested."""
        self.site.log.clear()
        self.project.run(code, settings={"budget": budget} if budget else {}, **options)
        return sorted(self.site.hits.elements())

    def refresh(self, code=0, budget=None):
        return self.run(code, budget, refresh=True)

    def upgrade(self, jobs=("job",)):
        """Checks that the two versions report the same."""
        before = [reports(self.old, job) for job in jobs]
        assert [reports(self.project, job) for job in jobs] == before

    def sources(self):
        return {item["sku"]: item for item in crawler.items("job", db=self.db, with_source=True)}

    def prices(self):
        return {sku: int(item["price"]) for sku, item in self.sources().items()}

    def stale(self):
        return sorted(sku for sku, item in self.sources().items() if item["_stale"])

    def ages(self):
        return {sku: item["_seen"] for sku, item in self.sources().items()}


@pytest.fixture
def shop(third_release, project, site, db):
    return Shop(third_release, project, site, db)


def reports(project, job):
    named_job = ("--job", job)
    status = project.status(*named_job)
    counts = ("pending", "done", "failed", "skipped", "items", "failures", "dropped")
    runs = json.loads(project.crawl("runs", "job", "--json", *named_job).stdout)
    return {name: status[name] for name in counts} | {
        "items": project.items("--with-source", *named_job),
        "runs": [{"missing": None} | run for run in runs],  # which format 3 did not count
    }


def archives(project):
    """The reports that an upgrade is less likely to touch."""
    project.crawl("export", "job", "-o", "out.warc.gz")
    with open("out.warc.gz", "rb") as file:
        responses = {
            record.rec_headers["WARC-Target-URI"]: record.content_stream().read()
            for record in ArchiveIterator(file)
            if record.rec_type == "response"
        }
    return {
        "responses": responses,
        "changes": unordered(project.items("--changes")),
        "history": unordered(project.items("--history")),
        "letters": project.failed(),
    }


@pytest.fixture
def history(shop, site):
    """Three accepted runs. A listing fails in the last two, so doubt keeps what they miss.

    The product `early` and the row `early row` went missing in the second run, and `late` and
    `late row` in the third. The key `both` is on two pages.
    """
    shop.spider(EVERYTHING)
    shop.stock(priced([*SKUS, "behind", "early", "late"]))
    site.pages |= {"/old": redirect("/list/"), "/a.png": tagged("png"), "/offer": reply("", 404)}
    site.pages["/list/"] = page(products=SKUS, rows={"both": 9})
    extras = '<a class=offer href="/offer"></a><img src="/a.png">'
    for day in (1, 2, 3):
        listed = ["early", "late"][day - 1 :]
        rows = priced(f"{sku} row" for sku in listed) | {"both": day}
        site.pages["/"] = (
            f"{page('/old', '/flaky', products=listed, rows=rows)}{extras}<b>{day}</b>"
        )
        site.pages["/flaky"] = page(products=["behind"]) if day == 1 else BROKEN
        shop.old.crawl("job", *["--refresh"] * (day > 1), code=None)


LASTING = priced([*SKUS, "behind", "image"]) | {"both": 3, "label": 3, "offer": 0}


def test_a_history_opens_whole_and_goes_on(shop, project, site, db, new_layout, history):  # noqa: F811
    before = archives(shop.old)
    assert all(before.values())
    shop.upgrade()
    assert (archives(project), layout(db)) == (before, new_layout)
    assert "upgrade the crawler" in shop.old.refusal("job")
    assert shop.stale() == ["behind", "early", "early row", "late", "late row"]

    # A reparse finds every response, and is no further miss.
    sources = shop.sources()
    assert shop.run(5, reparse=True) == []
    assert shop.sources() == sources

    # Nor is a night that leaves some listings unread.
    prices = shop.prices()
    shop.refresh(5, budget=1)
    assert shop.prices() == prices

    shop.refresh(3)
    assert shop.prices() == LASTING | priced(["late", "late row"])
    assert all(site.last(path).headers["if-none-match"] for path in ("/p/n000", "/a.png"))

    # A new page gets a new id, and a rival that was hidden is still known.
    site.pages["/"] = site.pages["/"].replace('<li sku="both" price="3">', page(products=["new"]))
    shop.stock({"new": 5})
    shop.refresh(3)
    assert shop.prices() == LASTING | {"both": 9, "new": 5}
    assert shop.stale() == ["behind"]
    assert project.lines("labels") == ["1", "2", "3"]


def test_an_upgrade_killed_after_each_change_is_finished_later(shop, db, new_layout, history):  # noqa: F811
    before = reports(shop.old, "job")
    changes, formats = kill_after_each_change(db)
    assert len({change.split()[0] for change in changes}) == 6
    assert (formats, layout(db)) == ({3}, new_layout)
    assert reports(shop.project, "job") == before
    assert shop.run(5, reparse=True) == []  # so no response was lost


def test_a_budget_still_prefers_the_pages_that_change(shop):
    shop.open()
    restless = SKUS[-3:]
    for day in range(2, 6):
        shop.stock(priced(restless, day))
        shop.old.crawl("job", "--refresh")
    assert shop.refresh(budget=4) == ["/", *(f"/p/{sku}" for sku in restless)]


@pytest.fixture
def held(shop, site):
    """On a night that is held, most of the products are missing and the others cost 2."""
    shop.open()
    site.pages |= {f"/p/{sku}": reply("", 404) for sku in SKUS[:7]}
    shop.stock(priced(SKUS[7:], 2))
    shop.old.crawl("job", "--refresh", code=4)


def test_a_held_run_stays_held_until_it_is_accepted(shop, project, held):
    shop.upgrade()
    assert shop.run(4) == shop.run(4, reparse=True) == []
    assert shop.prices() == priced(SKUS)
    project.crawl("accept", "job")
    assert (shop.prices(), shop.stale()) == (priced(SKUS[7:], 2), [])


@ON_SQLITE
def test_a_held_run_is_mended_by_a_reparse(shop, site):
    shop.open()
    site.pages |= {f"/p/{sku}": f'<dd sku="{sku}" price="2">' for sku in SKUS}
    shop.old.crawl("job", "--refresh", code=4)
    shop.spider(WARY.replace('"li"', '"li, dd"'))
    assert shop.run(reparse=True) == []
    assert shop.prices() == priced(SKUS, 2)


@pytest.mark.parametrize(
    ("db", "is_abandoned_already"),
    [("sqlite", False), ("sqlite", True), ("postgres", True), ("mysql", True)],
    indirect=["db"],
)
def test_no_later_night_shows_the_values_of_a_held_one(shop, site, held, is_abandoned_already):
    shop.stock(priced(SKUS, 3))
    if is_abandoned_already:  # by a refresh that has reached no product, and is now resumed
        listing = site.pages["/"]
        site.pages["/"] = slowly(60)
        site.log.clear()
        shop.old.kill_when(lambda: site.hits, "job", "--refresh")
        site.pages["/"] = listing
    for _ in range(2):
        shop.refresh(budget=4)
        prices = shop.prices()
        assert (sorted(prices), {*prices.values()}) == (SKUS, {1, 3})
    shop.run(reparse=True)
    assert shop.prices() == prices
    shop.refresh()
    assert (shop.prices(), shop.stale()) == (priced(SKUS, 3), [])


@ON_SQLITE
def test_the_leftovers_of_an_abandoned_refresh_are_never_replayed(shop, site):
    """Its responses outlast an accepted run, at the end of a redirect and behind a failure."""
    shop.spider(resume_within=0, per_host=1)
    site.pages["/"] = page("/old", "/list", "/moved", "/mute")
    site.pages |= {"/old": redirect("/moved"), "/list": page(products=SKUS[:2])}
    for price, words in [(1, []), (2, ["--refresh", "--limit", 6])]:
        site.pages |= {"/moved": page(rows={"moved": price}), "/mute": page(rows={"mute": price})}
        shop.stock(priced(SKUS[:2], price))
        shop.old.crawl("job", *words, code=None)
    assert site.hits["/mute"] == site.hits["/list"] == 2
    site.pages |= {"/list": BROKEN, "/moved": HUNG_UP, "/mute": HUNG_UP}
    shop.old.crawl("job", "--refresh", code=5)
    shop.upgrade()
    first = priced([*SKUS[:2], "moved", "mute"])
    shop.run(5, reparse=True)
    assert shop.prices() == first
    shop.refresh(5, budget=1)
    assert shop.prices() == first


@ON_SQLITE
def test_a_held_night_of_a_budget_is_accepted_with_nothing_stale(shop, project, site):
    skus = named(60)
    shop.spider(CHECKED)
    site.pages["/"] = page(products=skus)
    shop.stock(priced(skus))
    shop.old.crawl()
    for _ in range(3):
        shop.old.crawl("job", "--refresh", "-s", "budget=7")
    project.write("hold", "")
    shop.old.crawl("job", "--refresh", "-s", "budget=7", code=4)
    project.crawl("accept", "job")
    assert (shop.prices(), shop.stale()) == (priced(skus), [])


def test_an_unfinished_refresh_keeps_within_its_budget(shop, site):
    shop.open()
    ages = {item["sku"]: item["_seen"] for item in shop.old.items("--with-source")}
    shop.spider(budget=8, per_host=1)
    site.pages["/"] = page(products=[*SKUS, *named(3, "new")])
    shop.stock(priced([*SKUS, *named(3, "new")], 2))
    site.log.clear()
    shop.old.crawl("job", "--refresh", "--limit", 2, code=None)
    earlier = [*site.hits.elements()]
    shop.upgrade()
    requested = earlier + shop.refresh()
    assert len(requested) == len({*requested}) == 8
    renewed = [path.removeprefix("/p/") for path in requested if path != "/"]
    assert (shop.prices(), shop.stale()) == (priced(SKUS) | priced(renewed, 2), [])
    assert all(shop.ages()[sku] == ages[sku] for sku in SKUS if sku not in renewed)


@ON_SQLITE
def test_deferred_pages_wait_for_a_later_budget(shop, site):
    shop.spider(budget=5)
    site.pages["/"] = page(products=SKUS)
    shop.stock(priced(SKUS))
    shop.old.crawl()
    shop.upgrade()
    assert len(shop.prices()) == 4
    assert len(shop.run()) == 5
    assert len(shop.prices()) == 9
    assert len(shop.refresh()) == 5
    assert shop.prices() == priced(SKUS)


def test_a_reparse_that_was_killed_keeps_each_age(shop, project, site):
    shop.open()
    shop.old.crawl("job", "--refresh")  # which confirms the responses, and leaves them as they are
    ages = {item["sku"]: item["_seen"] for item in shop.old.items("--with-source")}
    doubling = f"""{WARY}
def product(self, response):
    print(file=open("calls", "a"))
    time.sleep(0.2 * os.path.exists("slow"))
    return {{"sku": response.get("li", attr="sku"), "price": 2}}
"""
    shop.spider(doubling, concurrency=1)
    slow = project.write("slow", "")
    shop.old.kill_when(lambda: len(project.lines("calls")) > 3, "reparse", "job")
    slow.unlink()
    assert shop.prices() == priced(SKUS)
    assert shop.run() == []
    assert (shop.prices(), shop.ages()) == (priced(SKUS, 2), ages)


def test_several_unfinished_jobs_each_go_on(shop, project, site, db):
    """A first crawl, a batch, and a refresh in which a task's new payload is waiting."""
    shop.spider(EVERYTHING, per_host=1)
    site.pages = {"/": page("/a", "/b", products=SKUS), "/a": "<b>1</b>", "/b": page()}
    shop.stock(priced(SKUS))
    shop.old.crawl()
    site.pages |= {"/a": page(), "/b": "<b>2</b>"}
    shop.stock(priced(SKUS, 2))
    shop.old.crawl("job", "--refresh", "--limit", 14, code=None)
    assert sql(db, "SELECT count(*) FROM crawler_discoveries") == 1
    shop.old.crawl("job", "--job", "first", "--limit", 6, code=None)
    project.write("spiders/staged.py", STAGES)
    project.write("mended", "")
    shop.old.crawl("staged", "--limit", 3, code=None)
    site.log.clear()
    shop.upgrade(["job", "first", "staged"])

    assert len(shop.refresh()) == 1
    assert shop.prices() == priced([*SKUS, "label"], 2)
    assert len(shop.run(job="first")) < len(SKUS)
    assert unordered(crawler.items("first", db=db)) == unordered(project.items())
    project.crawl("staged")
    assert len([*crawler.items("staged", db=db)]) == len(project.lines("calls")) == 6
