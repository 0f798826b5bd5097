"""`crawl report`, read as a browser would parse it."""

import pytest
from parsel import Selector
from project import wait_until
from website import links, reply, slowly

RECORDS = "def parse(self, response):\n    yield from response.json()"


def report(project):
    project.crawl("report", "job", "-o", "report.html")
    return Selector((project.folder / "report.html").read_text())


def texts(found):
    return [" ".join(" ".join(one.xpath(".//text()").getall()).split()) for one in found]


def rows(page, section):
    return texts(page.xpath(f"//section[h2='{section}']//tbody/tr"))


def verdicts(page):
    return page.css(".verdict h2::text").getall()


def test_a_held_run_is_explained_and_compared_with_the_accepted_one(project, site, db):
    def listing(priced, size=40):
        items = ", ".join(
            f'{{"sku": {n}, "price": {1 if n < priced else "null"}}}' for n in range(size)
        )
        return f"[{items}]"

    site.pages = {"/": listing(40), "/again": listing(0, size=10)}  # the first of a key stands
    project.spider(site.url(), site.url("/again"), site.url("/bad"), body=RECORDS, item_key="sku")
    site.pages["/bad"] = "[]"
    project.run()
    page = report(project)
    assert verdicts(page) == ["Fine: run 1 finished, and nothing failed"]
    assert texts(page.css("section h2")) == ["Fields", "Hosts", "Latency"]

    site.pages |= {"/": listing(10), "/bad": "not JSON"}
    project.run(refresh=True, code=4)
    page = report(project)
    assert verdicts(page) == ["Held: readers still get run 1, not run 2", "Failures: 1 of 3 pages"]
    assert texts(page.css(".verdict li"))[0].startswith("Items with 'price' fell from 40 to 10")
    assert rows(page, "Fields") == ["price 100% 25%", "sku 100% 100%"]
    latest, first = rows(page, "Runs")
    assert latest.startswith("2 held") and latest.endswith(" 40 0 30 0 0")
    assert first.endswith(" 40 0")
    assert page.css(".columns .hollow title::text").getall() == ["Run 2: 40", "Run 2: 30"]
    assert site.url("/bad") in rows(page, "Failures")[0]


def test_stale_items_are_counted_and_dated(project, site):
    site.tree(10)
    project.spider(site.url("/0"))
    project.run()
    site.pages["/1"] = reply("", 403)
    project.run(refresh=True, code=5)
    page = report(project)
    assert verdicts(page) == ["Stale: 5 of 10 items not confirmed", "Failures: 1 of 6 pages"]
    day = project.runs()[0]["started"][:10]
    assert f"last seen on {day}" in texts(page.css(".verdict li"))[0]
    assert "Stale: 5 of 10 items" in project.crawl("export", "job").stderr


def test_text_from_the_web_stays_text_and_secrets_stay_out(project, site):
    markup = "</td><script>alert(1)</script><img src=x>"
    body = f"""
    def parse(self, response):
        if response.url.endswith("/bad"):
            raise Fail({markup!r})
        yield {{{markup + chr(0x202E)!r}: 1}}
        yield from response.follow_all()
    """
    site.pages = {"/": links("/bad", "/denied?token=hunter2", "/later?token=hunter2"), "/bad": ""}
    site.default = reply("", 403)
    project.spider(site.url(), body=body, settings={"per_host": 1})
    project.run(limit=3, code=3)
    page = report(project)
    assert verdicts(page) == ["Failures: 2 of 3 pages", "Stopped: run 1 has 1 page pending"]
    assert rows(page, "Fields") == [rf"{markup}\u202e 100%"]
    assert markup in rows(page, "Failures")[0]
    assert rows(page, "Failures")[1].endswith(f"/denied?token=*** found on {site.url()} 1")
    assert site.url("/later?token=***") in rows(page, "Queue")[0]
    assert "hunter2" not in page.get() and not page.css("script, [src], [href], [style]")
    assert page.css("meta[http-equiv]").attrib["content"].startswith("default-src 'none';")


def test_many_items_are_sampled_evenly_and_the_page_says_so(project, site, db):
    body = """
    def parse(self, response):
        yield from ({'odd': n % 2 or None, 'no': ''} for n in range(20_000))
    """
    site.pages["/"] = ""
    project.spider(site.url(), body=body)
    project.run()
    page = report(project)
    assert rows(page, "Fields") == ["no 0%", "odd 50%"]
    assert texts(page.css(".remark p"))[0].startswith("Warning: 'no' is empty in all of the last")
    [read] = page.re(r"20,000 items, judged by a sample of ([\d,]+)")
    assert int(read.replace(",", "")) == pytest.approx(10_000, rel=0.02)


def test_a_running_job_and_then_its_stranded_host(project, site):
    site.pages["/"] = slowly(30)
    project.spider(site.url(), settings={"outage_patience": 0.2})
    process = project.start()
    wait_until(lambda: site.hits)
    assert verdicts(report(project)) == ["Running: 1 page to go, with 1 worker"]
    process.kill()
    process.wait()
    site.stop()
    project.run(code=5)
    assert verdicts(report(project))[1:] == ["Stranded: 1 host down or paused"]


def test_a_batch_job_has_stages_and_a_bad_target_replaces_nothing(project):
    project.batch("""
    stages = ("check",)

    def start(self):
        yield from (Task(key) for key in "abc")

    def check(self, task):
        if task.key == "b":
            raise Fail("no good")
        return {"key": task.key}
    """)
    old = project.write("report.html", "old")
    assert "has not run" in project.refusal("report", "job", "-o", old)
    assert old.read_text() == "old" and not [*project.folder.glob(".*.tmp")]
    project.run(code=3)
    page = report(project)
    assert verdicts(page) == ["Failures: 1 of 3 tasks"]
    assert texts(page.css("section h2")) == ["Fields", "Failures", "Stages"]
    assert rows(page, "Stages") == ["check 2 1 0 0"]
    assert "end in .html" in project.refusal("report", "job", "-o", ".crawl/job.db")
    assert "folder does not exist" in project.refusal("report", "job", "-o", "no/report.html")


def test_pages_that_are_put_back_are_not_said_to_be_an_accepted_runs(project, site):
    site.pages = {"/": links("/missing")}
    project.spider(site.url())
    project.run(code=3)
    project.crawl("retry", "job")
    assert verdicts(report(project)) == ["Stopped: the job has 1 page pending"]
