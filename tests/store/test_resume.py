"""Real processes, really killed."""

import os
import random
import resource
import signal
import time

import psutil
import pytest
from project import FOLLOW, have_ended, wait_until
from website import links, reply, slowly


@pytest.mark.parametrize(
    ("seed", "workers"), [pytest.param(1, 1, marks=pytest.mark.core), (2, 1), (3, 2)]
)
def test_kills_at_random_points_lose_and_double_nothing(project, site, seed, workers):
    chance, urls = random.Random(seed), site.tree(700, wait=0.01)
    extra = [site.url(f"/seed{n}") for n in range(300)]
    site.pages |= {f"/seed{n}": "<title>seed</title>" for n in range(300)}
    slow_start = """
def start(self):
    for url in self.start_urls:
        time.sleep(0.002)
        yield Request(url)
"""
    limits = {"concurrency": 8, "per_host": 8}
    project.spider(site.url("/0"), *extra, body=FOLLOW + slow_start, settings=limits)
    command = ("job", "--workers", workers)
    for kill in range(8):
        before, started = site.hits, time.monotonic()
        site.brake_at = len(site.log) + 90
        if kill in (0, 1, 4):  # in start-up, while the database is made, or in seeding
            delay = chance.uniform(0, 1.2)
            moment = lambda: (
                time.monotonic() - started > delay or site.hits.total() > before.total() + 80
            )
        else:
            count = before.total() + chance.randrange(1, 80)
            moment = lambda: site.hits.total() >= count
        project.kill_when(moment, *command)
        assert site.hits.total() - len(site.hits) <= kill * 2 * 8 * workers
    site.brake_at = None
    project.crawl(*command)
    assert project.urls() == sorted(urls + extra)
    assert site.hits.total() - len(site.hits) <= 8 * 2 * 8 * workers


@pytest.mark.core
def test_one_kill_refetches_at_most_twice_the_concurrency(project, site):
    urls = site.tree(1000)
    project.spider(site.url("/0"), settings={"concurrency": 4})
    site.brake_at = 800
    project.kill_when(lambda: len(site.log) >= 600)
    site.brake_at = None
    project.crawl()
    assert project.urls() == urls
    assert site.hits["/0"] == 1
    assert site.hits.total() <= 1000 + 8


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_finishes_what_is_in_flight_and_says_how_to_resume(project, site, number, workers):
    urls = site.tree(120, wait=0.05)
    project.spider(site.url("/0"))
    site.brake_at = 30
    process = project.start("job", "--fresh", "-o", "out.jsonl", "--workers", workers)
    wait_until(lambda: len(site.log) > 15)
    os.killpg(process.pid, number)
    assert process.wait(20) == 128 + number
    assert "crawl job -o out.jsonl" in process.log.read_text()
    assert len(project.lines("out.jsonl")) == site.hits.total() < 120
    site.brake_at = None
    project.crawl()
    assert project.urls() == urls
    assert max(site.hits.values()) == 1


def test_a_stop_does_not_wait_for_a_hung_page_or_callback(project, site):
    site.pages = {"/hung": slowly(60), "/stuck": "x"}
    body = "def parse(self, response): time.sleep(600)"
    project.spider(site.url("/hung"), site.url("/stuck"), body=body, settings={"read_timeout": 99})
    process = project.start()
    wait_until(lambda: len(site.hits) == 2)
    process.terminate()
    assert process.wait(30) == 143
    assert (project.status()["pending"], project.status()["processing"]) == (2, 0)


def test_a_second_interrupt_stops_at_once(project, site):
    site.pages["/"] = "x"
    project.spider(site.url(), body="async def parse(self, response): time.sleep(600)")
    process = project.start()
    wait_until(lambda: site.hits)
    process.send_signal(signal.SIGINT)
    wait_until(lambda: "Finishing" in process.log.read_text())
    process.send_signal(signal.SIGINT)
    assert process.wait(20) == 130
    assert "Stopped at once" in process.log.read_text()


def test_cookies_survive_a_kill_in_a_private_file(project, site):
    site.pages = {"/": reply(links("/next"), set_cookie="sid=1"), "/next": slowly(60)}
    project.spider(site.url())
    project.kill_when(lambda: site.hits["/next"])
    site.pages["/next"] = "ok"
    project.crawl()
    assert site.last("/next").headers["cookie"] == "sid=1"
    assert site.hits["/"] == 1
    assert (project.folder / ".crawl/job.db").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("death", ["os.abort()", "os._exit(0)", "os.kill(os.getpid(), 9)"])
def test_work_that_kills_the_process_is_failed_alone(project, site, death):
    paths = [f"/{n}" for n in range(12)]
    site.pages = {"/": links("/bad", *paths), "/bad": "", **dict.fromkeys(paths, slowly(0.1))}
    body = FOLLOW.replace("response):", f"response):\n    if 'bad' in response.url: {death}")
    project.spider(site.url(), body=body)
    codes = [project.crawl(code=None).returncode for _ in range(3)]
    assert codes[-1] == 3
    [letter] = project.failed()
    assert (letter["url"], letter["cause"]) == (site.url("/bad"), "crashed the process")
    assert len(project.items()) == 13


def test_a_users_kills_never_fail_a_page(project, site):
    site.pages["/"] = slowly(60)
    project.spider(site.url())
    for kills in range(7):
        project.kill_when(lambda: site.hits["/"] > kills)
    site.pages["/"] = "ok"
    project.crawl()
    assert project.urls() == [site.url()]


def test_a_crashed_worker_is_replaced_and_a_killed_parent_leaves_none(project, site):
    urls = site.tree(300, wait=0.03)
    project.spider(site.url("/0"))
    site.brake_at = 40
    process = project.start("job", "--workers", 2)
    wait_until(lambda: len(site.log) > 20)
    victim = psutil.Process(process.pid).children()[0]
    victim.kill()

    def replaced():
        children = psutil.Process(process.pid).children()
        return len(children) == 2 and victim not in children and children

    children = wait_until(replaced)
    process.kill()
    site.brake_at = None
    wait_until(lambda: have_ended(children), 10)
    project.crawl("job", "--workers", 2)
    assert project.urls() == urls


def test_a_second_run_on_the_same_job_joins_in(project, site):
    urls = site.tree(300, wait=0.02)
    project.spider(site.url("/0"))
    site.brake_at = 20
    runs = [project.start(), project.start()]
    wait_until(lambda: site.hits)
    assert "is running" in project.refusal("job", "--fresh")
    site.brake_at = None
    assert [run.wait(90) for run in runs] == [0, 0]
    assert project.urls() == urls
    assert max(site.hits.values()) == 1
    assert site.peak <= 4


def test_a_full_disk_stops_the_run_and_it_resumes(project, site):
    urls = site.tree(60)
    for path, page in list(site.pages.items()):
        site.pages[path] = page(None) + os.urandom(40_000).hex()
    project.spider(site.url("/0"))
    small = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))
    message = project.crawl(code=1, preexec_fn=small).stderr
    assert "disk" in message
    assert "To resume" in message
    project.crawl()
    assert project.urls() == urls


def test_a_renamed_callback_is_named_before_any_request(project, site):
    site.pages = {"/": links("/a"), "/a": "a"}
    body = """
    def parse(self, response): return response.follow_all(callback=self.detail)
    def detail(self, response): return {"url": response.url}
    """
    project.spider(site.url(), body=body)
    project.crawl("job", "--limit", 1)
    project.spider(site.url(), body=body.replace("detail", "product"))
    assert "'detail'" in project.refusal()
    assert site.hits == {"/": 1}
    project.spider(site.url(), body=body)
    project.crawl()
    assert project.urls() == [site.url("/a")]


def test_a_stop_in_a_sitemap_or_in_start_leaves_the_rest_to_fetch(project, site):
    paths = [f"/{n}" for n in range(40)]
    site.pages = dict.fromkeys(paths, "x")
    site.pages["/map.txt"] = "\n".join(map(site.url, paths[:20]))
    halting = """
async def start(self):
    for number, url in enumerate(self.start_urls):
        if number == 10 and not os.path.exists("go"): await asyncio.sleep(600)
        yield url
"""
    project.spider(
        *map(site.url, paths[20:]), body=FOLLOW + halting, sitemap_urls=[site.url("/map.txt")]
    )
    project.kill_when(lambda: len(site.hits) == 10)
    project.write("go", "")
    project.crawl("job", "--limit", 22)
    project.crawl()
    assert project.urls() == sorted(map(site.url, paths))


def test_backoff_and_attempts_survive_a_restart(project, site):
    site.pages["/"] = reply("", 500)
    project.spider(site.url(), settings={"backoff_base": 4, "max_attempts": 2})
    project.kill_when(lambda: site.hits and project.status("--key", site.url())["attempts"])
    project.crawl(code=5)
    first, second = site.times("/")
    assert second - first >= 4


def test_a_run_that_stops_in_start_does_not_hold_up_the_others(project, site):
    urls = site.tree(150, wait=0.05)
    start = """
async def start(self):
    yield self.start_urls[0]
    await asyncio.sleep(600 * os.path.exists("halt"))
"""
    site.brake_at = 10
    project.spider(site.url("/0"), body=FOLLOW + start)
    first = project.start("job", "--workers", 2)
    wait_until(lambda: len(site.hits) > 5)
    project.write("halt", "")
    project.kill_when(lambda: len(project.status()["workers"]) == 3)
    site.brake_at = None
    assert first.wait(60) == 0
    assert project.urls() == urls
