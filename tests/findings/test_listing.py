"""`crawl list` and `crawl report --all`: every job's health, worst first."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

from conftest import new_database
from parsel import Selector

import crawler

MARKUP = "<img src=x>"


def store(name, size=20, db=None, fails=False, **options):
    def task(task):
        if fails:
            raise crawler.Fail(MARKUP)
        return {"n": task.key}

    crawler.run_tasks(task, dict.fromkeys(map(str, range(size))), job=name, db=db, **options)


def listed(project, *words):
    return json.loads(project.crawl("list", "--json", *words).stdout)


def test_the_jobs_in_a_servers_database_are_listed(project, service):
    db = new_database(service, "postgres")
    store("fine", db=db)
    store("sick", 1, db, fails=True)
    shown = project.crawl("list", "--db", db).stdout
    rows = [line.split()[:3] for line in shown.splitlines()]
    assert rows[1:3] == [["sick", "failures", "1"], ["fine", "fine", "1"]]
    assert "test-password" not in shown


def test_the_worst_jobs_come_first(project):
    for name in ("fine", "held", "index"):
        store(name)
    store("held", 2, refresh=True)
    store(MARKUP, 1, fails=True)
    store("stopped", limit=1)
    project.batch("def process(self, task): pass")
    project.write("spiders/typo.py", "def f(:\n")
    project.write(".crawl/junk.db", "not a database, by any means")
    jobs = listed(project)
    assert [(one["job"], one["verdict"]) for one in jobs] == [
        ("junk", "unreadable"),
        ("spiders/typo.py", "broken"),
        ("held", "held"),
        (MARKUP, "failures"),
        ("stopped", "stopped"),
        ("job", "not run"),
        ("fine", "fine"),
        ("index", "fine"),
    ]
    assert [*jobs[2]] == ["job", "verdict", "run", "ended", "items"]
    assert (jobs[2]["run"], jobs[2]["items"], jobs[4]["ended"]) == (2, 20, None)

    project.crawl("report", "--all", "-o", "health/")
    index = Selector(Path("health/index.html").read_text())
    assert index.css("h1::text").get() == "5 of 8 jobs need you"
    names = index.xpath("//div[@class]/h2/node()[last()] | //tbody/tr/td[1]")
    assert [one.xpath("string()").get() or one.get() for one in names] == [j["job"] for j in jobs]
    assert "crawl accept held" in index.css(".command::text").getall()
    assert not index.css("img, script") and len(index.css("a")) == 5
    for link in index.css("a"):
        page = Selector(Path("health", link.attrib["href"]).read_text())
        assert page.css("h1::text").get() == link.css("::text").get()
    assert "needs a folder" in project.refusal("report", "--all", "-o", "health.html")


def test_listing_leaves_an_old_format_alone(project, second_release):
    project.batch("def start(self): yield Task('a')\ndef process(self, task): return {'n': 1}")
    second_release.crawl()
    assert [(one["job"], one["verdict"]) for one in listed(project)] == [("job", "old format")]
    project.crawl("report", "--all", "-o", "health/")
    assert "crawl status job" in Path("health/index.html").read_text()
    with closing(sqlite3.connect(".crawl/job.db")) as db:
        assert db.execute("SELECT max(version) FROM crawler_format").fetchone() == (2,)


def test_the_default_database_comes_from_the_environment_or_the_file(project, monkeypatch):
    project.write("config/settings.toml", 'db = "file.db"')
    store("a", 1)
    monkeypatch.setenv("CRAWL_DB", "variable.db")
    store("b", 2)
    store("c", 3, "given.db")
    assert [one["job"] for one in listed(project)] == ["b"]
    assert len(project.crawl("export", "b").stdout.splitlines()) == 2
    assert len([*crawler.items("a", db="file.db")]) == 1 and not Path(".crawl").exists()


def test_the_advice_for_a_second_job_of_one_spider_can_be_pasted(project, site):
    site.tree(3)
    project.spider(site.url("/0"))
    project.crawl("job", "--job", "second", "--limit", 1)
    project.crawl("report", "--all", "-o", "health/")
    [resume] = Selector(Path("health/index.html").read_text()).css(".command::text").getall()
    assert resume in project.crawl("status", "second").stdout
    assert "second finished" in project.crawl(*resume.split()[1:]).stderr
