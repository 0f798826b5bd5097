"""One thread for a spider's code, whatever that code does."""

import asyncio
import contextlib
import os
import pty
import signal
import sqlite3
import subprocess
import sys
import termios
import threading
import time

import psutil
import pytest
from conftest import Follow, crawl
from project import FOLLOW, have_ended, wait_until
from website import links, reply, slowly

import crawler

BACKTRACKS = "__import__('re').match('(a+)+$', 'a' * 80 + 'b')"


@pytest.mark.parametrize("entry", ["run", "arun", "thread"])
def test_every_hook_has_the_connection_and_the_locals_of_on_open(site, entry):
    urls, threads = site.tree(30), set()

    class Connected(Follow):
        stages = ("check",)

        def touch(self, *_):
            threads.add(threading.get_ident())
            assert self.db.execute("SELECT ?", [self.local.n]).fetchone() == (1,)

        login = logged_out = prepare_request = on_close = touch

        def on_open(self):
            self.db, self.local = sqlite3.connect(":memory:"), threading.local()
            self.local.n = 1

        def start(self):
            self.touch()
            yield site.url("/0")

        def parse(self, response):
            time.sleep(0.08 * response.url.endswith("/1"))
            self.touch()
            yield crawler.Task(response.url)
            yield from response.follow_all()

        def check(self, task):
            return {"url": task.key}

        def process_item(self, item):
            return self.touch() or item

    if entry == "thread":
        (thread := threading.Thread(target=crawler.run, args=[Connected])).start()
        thread.join()
    else:
        asyncio.run(crawler.arun(Connected)) if entry == "arun" else crawler.run(Connected)
    assert (sorted(item["url"] for item in crawler.items("job")), len(threads)) == (urls, 1)


def test_every_worker_has_what_start_sets(project, site):
    site.tree(120, wait=0.02)
    body = """
    rates = {}
    def on_open(self): self.names = []
    async def start(self):
        self.rates["eur"], self.round = 2, lambda n: n
        await self.fetch(self.start_urls[0])
        yield self.start_urls[0]
        self.names.append("late")
    def parse(self, response):
        yield {"pid": os.getpid(), "all": [self.round(self.rates["eur"]), *self.names]}
        yield from response.follow_all()
    """
    project.spider(site.url("/0"), body=body)
    site.brake_at = 110
    project.crawl("job", "--workers", 2)
    assert [item["all"] for item in project.items()] == [[2, "late"]] * 120
    assert len({item["pid"] for item in project.items()}) == 2


def test_rules_that_start_sets_after_a_fetch_are_obeyed_on_a_resume_too(project, site, new_site):
    other = new_site("127.0.0.2")
    site.pages = {"/slow": slowly(0.3), "/": links("/a"), "/a": reply(links(other.url()), 418)}

    class Late(Follow):
        async def start(self):
            await self.fetch(site.url("/slow"))
            self.allowed_domains, self.accept_statuses = ["127.0.0.1"], [418]
            yield other.url("/start")
            yield site.url()

        def parse(self, response):
            return [{"url": response.url}, *map(response.follow, response.css("a"))]

    crawl(spider=Late, options={"limit": 1})
    assert (crawl(spider=Late)[1], other.log) == ([site.url(), site.url("/a")], [])


@pytest.mark.parametrize(
    ("kind", "stuck"),
    [
        ("def", BACKTRACKS),
        ("def", "exec('try: time.sleep(600)\\nexcept: pass')"),
        ("async def", "time.sleep(600)"),
        ("async def", "await asyncio.gather(self.spin())"),
        ("async def", "await asyncio.sleep(600)"),
    ],
)
def test_a_stuck_call_fails_alone_at_task_timeout(project, site, kind, stuck):
    site.default, site.pages["/stuck"] = slowly(0.2), ""
    body = f"""
    async def spin(self): {BACKTRACKS}
    {kind} parse(self, response):
        if "stuck" in response.url: {stuck}
        return {{"url": response.url}}
    async def enrich(self, response): return {{"url": (await self.fetch(response.url)).url}}
    def start(self): return [*self.start_urls, Request(self.start_urls[0] + "x", self.enrich)]
    """
    limits = {"task_timeout": 2, "max_attempts": 1, "read_timeout": 1.5, "lease": 1.5}
    project.spider(*map(site.url, ["/a", "/stuck", "/b", "/c", "/d"]), body=body, settings=limits)
    project.crawl("job", "--workers", 1 + (stuck == BACKTRACKS), code=3)
    assert [(f["url"], f["cause"]) for f in project.failed()] == [
        (site.url("/stuck"), "task_timeout")
    ]
    assert (len(project.items()), site.hits["/stuck"]) == (5, 1)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_backtracking_regex_outlives_no_command(project, site, number):
    site.pages["/"] = ""
    project.spider(site.url(), body=f"def parse(self, r): open('in', 'w').close(); {BACKTRACKS}")
    process = project.start("job", "--workers", 2)
    wait_until((project.folder / "in").exists)
    children = psutil.Process(process.pid).children()
    process.send_signal(number)
    wait_until(lambda: have_ended(children), 15)
    assert process.wait(20) in (143, -9)
    assert project.status()["pending"] == 1


LOCKED = """
lock = __import__("threading").Lock()
def guarded(self, key):
    self.lock.acquire()
    try:
        while key.endswith("/3"): time.sleep(0.01)
    finally:
        self.lock.release()
    return {"url": key}
def parse(self, response): return self.guarded(response.url)
def process(self, task): return self.guarded(task.key + "x" * (task.attempt > 1))
"""


@pytest.mark.parametrize("as_tasks", [False, True])
def test_a_timeout_leaves_no_lock_held(project, site, as_tasks):
    site.default, limits = "", {"task_timeout": 0.5, "max_attempts": 3}
    urls = [site.url(f"/{n}") for n in range(100)]
    if as_tasks:
        project.batch(LOCKED + "def start(self): return map(Task, self.urls)", limits, urls=urls)
    else:
        project.spider(*urls, body=LOCKED, settings=limits)
    project.crawl(code=0 if as_tasks else 3)
    assert len(project.items()) == 99 + as_tasks


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("check", [False, True])
def test_what_ctrl_c_did_to_a_subprocess_is_not_stored(project, site, workers, check):
    site.pages["/"] = ""
    body = f"""
    def parse(self, response):
        script = "test -e began || (touch began; sleep 60) && echo whole"
        run = __import__("subprocess").run(script, shell=True, capture_output=True, check={check})
        return {{"out": run.stdout.decode()}}
    """
    project.spider(site.url(), body=body)
    process = project.start("job", "--workers", workers)
    wait_until((project.folder / "began").exists)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(30) == 130
    assert "1  the signal may have ended a child process" in process.log.read_text()
    project.crawl()
    assert project.items() == [{"out": "whole\n"}]


@pytest.mark.parametrize("workers", [1, 2])
def test_process_pools_end_and_hold_up_no_resume(project, site, workers):
    urls = site.tree(6)
    body = """
    def on_open(self):
        import concurrent.futures
        self.pool = concurrent.futures.ProcessPoolExecutor(1)
    def parse(self, response):
        with __import__("multiprocessing").Pool(2) as pool:
            pool.apply_async(time.sleep, [600])
            assert pool.apply(abs, [-1]) == self.pool.submit(abs, -1).result()
        return [{"url": response.url}, *response.follow_all()]
    """
    project.spider(site.url("/0"), body=body, settings={"lease": 600})
    page, site.pages["/5"] = site.pages["/5"], slowly(60)
    try:
        project.kill_when(lambda: site.hits["/5"], "job", "--workers", workers)
        wait_until(lambda: not project.status()["workers"], 20)
        site.pages["/5"] = page
        project.crawl("job", "--workers", workers)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(project.processes[0].pid, signal.SIGKILL)  # the pool that was left
    assert project.urls() == urls


def test_a_program_that_was_killed_goes_on_in_its_own_process(project, db):
    script = f"""
    import os, time, crawler
    results = []
    def work(task):
        print(file=open("calls", "a"))
        time.sleep(600 * (not os.path.exists("go")))
        results.append(task.key)
    crawler.run_tasks(work, dict.fromkeys("ab"), db={db!r})
    print(*sorted(results))
    """
    command = [sys.executable, project.write("script.py", script)]
    for _ in range(3):
        before = len(project.lines("calls"))
        with subprocess.Popen(command) as process:
            wait_until(lambda: len(project.lines("calls")) == before + 2)
            process.kill()
    project.write("go", "")
    assert subprocess.check_output(command, text=True, timeout=60) == "a b\n"


def test_no_worker_is_forked_beside_a_thread(project, site):
    site.pages["/"] = ""
    body = """
    count = __import__("threading").active_count
    os.register_at_fork(before=lambda count=count: print(count(), file=open("forks", "a")))
    def parse(self, response): os._exit(1)
    """
    project.spider(site.url(), body=body)
    project.crawl("job", "--workers", 2, "--metrics-port", f"127.0.0.9:{site.port}", code=5)
    assert len(project.lines("forks")) > 2
    assert set(project.lines("forks")) == {"1"}


def test_the_spiders_log_follows_the_level_and_libraries_stay_quiet(project, site):
    site.pages["/"] = ""
    body = """
    def parse(self, response):
        __import__("logging").getLogger(__name__).info("a word from the spider")
        __import__("httpx").get(response.url + "library")
    """
    project.spider(site.url(), body=body)
    assert "a word" not in project.crawl().stderr
    shown = project.crawl("job", "--fresh", "--log-level", "debug").stderr
    assert ("a word from the spider" in shown, "library" in shown) == (True, False)


def test_a_breakpoint_is_one_prompt_with_no_progress_over_it(project, site):
    site.tree(9, wait=0.8)
    body = FOLLOW + "    if not response.url.endswith('/0'): breakpoint()\n    return"
    project.spider(site.url("/0"), body=body)
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    attach = lambda: [os.dup2(theirs, number) for number in range(3)]
    process = project.start("job", preexec_fn=attach, pass_fds=[theirs])
    screen = b""
    while not screen.endswith(b"(Pdb) "):
        screen += os.read(ours, 4096)
    time.sleep(2)
    os.write(ours, b"p response.status + 1\n")
    while not screen.endswith(b"201\r\n(Pdb) "):
        screen += os.read(ours, 4096)
    assert screen.split(b"(Pdb) ")[1:] == [b"p response.status + 1\r\n201\r\n", b""]
    os.write(ours, b"q\n")
    assert (process.wait(30), project.status()["failed"]) == (130, 0)


@pytest.mark.parametrize(
    ("body", "advised"),
    [
        ("def parse(self, response): time.sleep(0.25)", 1),
        ("async def parse(self, response): await asyncio.to_thread(time.sleep, 2.5)", 0),
    ],
)
def test_code_that_mostly_blocks_is_told_the_cure_once(project, site, body, advised):
    site.default = ""
    project.spider(*(site.url(f"/{n}") for n in range(16)), body=body)
    assert project.crawl().stderr.count("asyncio.to_thread") == advised


def test_a_page_that_is_put_off_shows_why(project, site):
    site.tree(8)
    crawl(site.url("/0"), options={"limit": 1})
    site.stop()
    crawl(site.url("/0"), outage_patience=0.5)
    assert project.status()["postponed"]["its host was down"] > 0
    assert "its host was down" in project.crawl("status", "job").stdout
    assert project.status("--key", site.url("/1"))["cause"].startswith("its host was")


def test_a_failure_keeps_the_error_that_it_arose_from(project, site):
    site.pages["/"] = ""
    body = """
    def parse(self, response):
        try: {}["first"]
        except KeyError: raise ValueError("second")
    """
    project.spider(site.url(), body=body)
    project.crawl(code=3)
    assert "KeyError: 'first'" in project.failed()[0]["error"]
