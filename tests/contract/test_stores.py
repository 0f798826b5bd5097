"""One contract for SQLite, PostgreSQL, pgbouncer and MySQL, and several workers on each."""

import hashlib
import os
import random
import signal
import time
from collections import Counter

import pytest
from conftest import Follow, altered, ask, control, crawl, new_database, server_of
from project import FOLLOW, wait_until
from website import links, redirect, reply

import crawler


def test_awkward_values_are_kept_exactly(project, site, db):
    big = os.urandom(10_000_000)
    paths = ["/Case", "/case", "/case%20", "/" + "long" * 1000, "/" + "long" * 1000 + "x", "/big"]
    site.default, site.pages["/big"] = "<title>😀</title>", big

    class Awkward(Follow):
        item_key = "url"

        def start(self):
            return [crawler.Request(site.url(path), meta={"odd": "\0😀\ud800"}) for path in paths]

        def parse(self, response):
            yield {
                "url": response.url,
                "sum": hashlib.md5(response.content).hexdigest(),
                **response.meta,
            }
            yield crawler.Request(site.url("/fail"), self.fail, key="k\0😀")

        def fail(self, response):
            raise crawler.Fail("why \0😀\ud800")

    for options in ({}, {"reparse": True}):
        assert crawl(spider=Awkward, options={"db": db, **options})[1] == sorted(
            map(site.url, paths)
        )
        items = {item["url"]: item for item in crawler.items("job", db=db)}
        assert items[site.url("/big")]["sum"] == hashlib.md5(big).hexdigest()
        assert {item["odd"] for item in items.values()} == {"\0😀\ud800"}
    assert site.hits.total() == 7
    assert project.failed()[0]["error"] == "why \\x00😀\\ud800"
    project.crawl("export", "job", "-o", "out.warc.gz")
    assert os.path.getsize("out.warc.gz") > 10_000_000


def test_task_keys_are_exact_and_jobs_share_a_database(project, db):
    keys = ["a", "A", "a ", "\0", "😀", "😁", "k" * 5000]
    for job in ("job", "Job"):
        crawler.run_tasks(lambda task: {"k": task.key}, dict.fromkeys(keys), job=job, db=db)
    crawler.run_tasks(lambda task: {"k": "new"}, {"a": 1}, job="Job", db=db, fresh=True)
    assert sorted(item["k"] for item in project.items()) == sorted(keys)
    assert project.items("--job", "Job") == [{"k": "new"}]


def test_a_huge_item_is_stored_or_fails_alone(project, db):
    is_limited = db.startswith("mysql")
    [[limit]] = ask(db, "SELECT @@max_allowed_packet") if is_limited else [[2**24]]
    sizes = {"huge": int(limit * 1.2), "large": int(limit * 0.3)}
    summary = crawler.run_tasks(lambda t: {"x": "'" * t.payload}, sizes, job="job", db=db)
    assert summary.failed == is_limited
    assert summary.items + summary.failed == 2


@pytest.mark.parametrize("seed", [1, 2])
def test_random_graphs_through_random_stops_and_refreshes(project, site, db, seed):
    """Whatever the order, each reachable page ends once, and the stored counts stay true."""
    chance = random.Random(seed)
    edges = {f"/{n}": [f"/{chance.randrange(70)}" for _ in range(3)] for n in range(60)}
    site.pages = {path: links(*targets) for path, targets in edges.items()}
    for path in ("/60", "/61", "/62"):
        edges[path] = [f"/{chance.randrange(60)}"]
        site.pages[path] = redirect(edges[path][0])
    site.pages |= {"/63": reply("", 500), "/robots.txt": "User-agent: *\nDisallow: /64"}
    reached, todo = set(), ["/0"]
    while todo:
        if (path := todo.pop()) not in reached:
            reached.add(path)
            todo += edges.get(path, [])
    pages = sorted(site.url(path) for path in reached if int(path[1:]) < 60)
    for refresh in (False, True):
        while True:
            options = {"db": db, "limit": chance.randrange(10, 30), "refresh": refresh}
            summary, urls = crawl(
                site.url("/0"), concurrency=chance.randrange(1, 9), options=options
            )
            assert len(urls) == len(set(urls)) == summary.items
            if not summary.pending:
                break
        assert (urls, summary.total) == (pages, len(reached))
        assert summary.failed == len(project.failed()) == sum(project.status()["failures"].values())
    assert project.items("--changes") == []


@pytest.mark.parametrize("kind", ["postgres", "pgbouncer", "mysql"])
def test_three_workers_share_a_site_through_a_kill_and_a_freeze(project, site, service, kind):
    project.where = ["--db", new_database(service, kind)]
    urls = site.tree(600, wait=0.03)
    body = FOLLOW.replace('"title"', '"pid": os.getpid(), "title"', 1)
    project.spider(site.url("/0"), body=body, settings={"lease": 3, "per_host": 6})
    site.brake_at = 100
    killed, frozen, healthy = (project.start() for _ in range(3))
    wait_until(lambda: len({item["pid"] for item in project.items()}) == 3 if site.hits else False)
    assert len(project.status()["workers"]) == 3
    assert site.peak <= 6
    frozen.send_signal(signal.SIGSTOP)
    killed.kill()
    wait_until(lambda: len(project.status()["workers"]) == 1)
    time.sleep(1.5)
    frozen.send_signal(signal.SIGCONT)
    site.brake_at = None
    assert (healthy.wait(120), frozen.wait(60)) == (0, 0)
    assert "lost its claims" in frozen.log.read_text()
    assert project.urls() == urls


def test_the_delay_holds_over_all_workers(project, site, db):
    site.tree(50)
    body = FOLLOW.replace('"title"', '"pid": os.getpid(), "title"', 1)
    project.spider(site.url("/0"), body=body, settings={"delay": 0.15})
    assert [process.wait(90) for process in [project.start() for _ in range(3)]] == [0, 0, 0]
    times = site.times()
    assert (times[-1] - times[0]) / 49 > 0.125
    assert len(Counter(item["pid"] for item in project.items())) > 1


def test_a_long_stage_on_a_live_worker_is_not_taken_away(project, db):
    body = """
    def start(self): yield Task("a")
    async def process(self, task):
        print(file=open("calls", "a"))
        time.sleep(7)
    """
    project.batch(body, {"lease": 3})
    assert [process.wait(60) for process in [project.start(), project.start()]] == [0, 0]
    assert len(project.lines("calls")) == 1


@pytest.mark.restarts("postgres", "mysql")
@pytest.mark.parametrize("kind", ["postgres", "pgbouncer", "mysql"])
def test_a_database_restart_is_waited_out(project, site, service, kind):
    project.where = ["--db", new_database(service, kind)]
    urls = site.tree(300, wait=0.02)
    site.brake_at = 60
    project.spider(site.url("/0"))
    workers = [project.start(), project.start()]
    wait_until(lambda: len(site.hits) > 40 and len(project.status()["workers"]) == 2)
    control(server_of(kind), "stop")
    time.sleep(1)
    control(server_of(kind), "start")
    site.brake_at = None
    assert [worker.wait(90) for worker in workers] == [0, 0]
    assert project.urls() == urls
    assert max(site.hits.values()) == 1


@pytest.mark.parametrize("kind", ["postgres", "mysql"])
def test_a_wrong_password_or_address_is_one_line(project, service, kind):
    project.spider("http://127.0.0.1:1/")
    wrong = altered(service(kind), password="hush").replace(":hush@", ":a/hush@")
    for url in (wrong, wrong.rpartition(":")[0] + ":1/x"):
        line = project.refusal("job", "--db", url)
        assert "cannot open" in line
        assert "hush" not in line


@pytest.mark.parametrize(
    ("module", "words", "extra"),
    [
        ("psycopg", ["--db", "postgresql://127.0.0.1/x"], "postgres"),
        ("pymysql", ["--db", "mysql://127.0.0.1/x"], "mysql"),
        ("aio_pika", ["--broker", "amqp://127.0.0.1"], "rabbitmq"),
        ("botocore", ["--broker", "sqs://x"], "sqs"),
        ("pyarrow", ["-o", "x.parquet"], "parquet"),
    ],
)
def test_a_missing_extra_names_its_install_command(project, module, words, extra):
    project.batch("def process(self, task): pass")
    project.write(f"hidden/{module}.py", "raise ImportError('not installed')")
    hiding = os.environ | {"PYTHONPATH": "hidden"}  # which only a new interpreter reads
    assert f"pip install '.[{extra}]'" in project.crawl("job", *words, code=2, env=hiding).stderr
