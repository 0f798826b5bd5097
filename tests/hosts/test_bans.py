"""Whose fault a failure is: the page's, the host's, a proxy's or our network's."""

import socket
import threading
import time

import pytest
from conftest import Follow, crawl
from project import FOLLOW, wait_until
from website import Raw, links, reply

from crawler import Blocked, Fail, Gone, Retry

PAGES = [f"/{n}" for n in range(60)]


def shop(site, refusal=None, after=0):
    """Gives `refusal` for every page once it has served `after`, until `site.lifted` is set."""
    site.served, site.lifted = 0, False

    def answer(hit):
        if hit.path.endswith("/robots.txt"):
            return ""
        if refusal and site.served >= after and not site.lifted:
            return refusal
        site.served += 1
        return links(*PAGES) if hit.path.endswith("/") else "<title>a page</title>"

    site.default = answer
    return site


def closed_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.mark.parametrize(
    ("status", "after", "cap"),
    [(403, 20, None), (429, 20, None), (429, 0, None), (429, 20, 0.8), (403, 20, 0.2)],
)
def test_a_ban_pauses_the_host_across_restarts_and_loses_no_page(project, site, status, after, cap):
    shop(site, reply("no", status), after)
    settings = {"outage_patience": 1, "backoff_base": 0.05} | ({"backoff_cap": cap} if cap else {})
    project.spider(site.url(), settings=settings)
    for _ in range(2):
        site.log.clear()
        assert "banned" in project.crawl(code=3 if after else 5).stderr
        status = project.status()
        assert (status["failed"], status["hosts"][0]["state"]) == (0, "banned")
        assert status["pending"] and site.hits.total() < after + 30
    site.lifted = True
    # Under the default cap, the last pause may be longer than this patience.
    project.crawl("job", "-s", f"outage_patience={1 if cap else 30}")
    assert (len(project.items()), project.status()["hosts"][0]["state"]) == (61, "ok")


def test_a_pause_that_was_too_long_exits_3_even_if_it_is_nearly_over_at_the_end(project, site):
    site.pages = {"/": links("/1"), "/1": reply("later", 429, retry_after="4")}

    class SlowToClose(Follow):
        def on_close(self):
            time.sleep(2.2)

    summary, _ = crawl(site.url(), spider=SlowToClose, outage_patience=3)
    assert (summary.exit_code, summary.pending, len(summary.stranded)) == (3, 1, 1)


def test_a_refresh_that_is_banned_from_its_first_page_waits(project, site):
    shop(site, reply("no", 403), after=61)
    project.spider(site.url(), settings={"outage_patience": 0.5})
    project.run()
    summary = project.run(code=5, refresh=True)
    assert (summary.failed, summary.pending, summary.items, summary.stale) == (0, 1, 61, 61)


@pytest.mark.parametrize("status", [403, 429])
def test_one_refused_section_is_not_a_ban(site, status):
    shop(site).pages = {path: reply("no", status) for path in PAGES[20:28]}
    summary, _ = crawl(site.url(), outage_patience=5, max_attempts=2, backoff_base=0.005)
    assert (summary.succeeded, summary.failed, summary.pending) == (53, 8, 0)


class Checked(Follow):
    def check_response(self, response):
        self.statuses.append(response.status)
        for word, error in {"captcha": Blocked, "sold": Gone, "soon": Retry, "bad": Fail}.items():
            if word in response.text:
                raise error(word)


def test_check_response_sees_every_status_and_decides(project, site):
    answers = {"/1": "sold", "/2": reply("sold", 500), "/3": reply("soon", 404), "/4": "bad"}
    shop(site, "captcha", after=30).pages = answers
    threading.Timer(1, setattr, (site, "lifted", True)).start()
    Checked.statuses = []
    summary, _ = crawl(site.url(), spider=Checked, max_attempts=2)
    assert (summary.succeeded, summary.skipped, summary.failed) == (57, 2, 2)
    assert (set(Checked.statuses), site.hits["/3"]) == ({200, 404, 500}, 2)
    assert project.status()["skips"] == {"gone: sold": 2}
    assert site.hits.total() < 90


def test_a_page_that_is_always_blocked_holds_up_no_other_and_stays_pending(site):
    shop(site).pages["/3"], Checked.statuses = "captcha", []
    summary, _ = crawl(site.url(), spider=Checked, outage_patience=0.5)
    assert (summary.succeeded, summary.failed, summary.pending, summary.exit_code) == (60, 0, 1, 3)


@pytest.mark.parametrize("workers", [1, 2])
def test_stop_ends_the_run_cleanly_and_gone_removes_items(project, site, workers):
    shop(site).pages["/30"] = "quota"
    body = FOLLOW + (
        "    if response.text == 'quota': raise Stop('over quota')\n"
        "    if response.text == 'sold': raise Gone('sold')"
    )
    project.spider(site.url(), body=body, settings={"delay": 0.005})
    told = project.crawl("job", "--workers", workers, "-o", "out.jsonl").stderr
    assert "The spider stopped the run: over quota" in told
    assert project.status("--key", site.url("/30"))["state"] == "pending"
    assert len(project.lines("out.jsonl")) == project.status()["done"] > 20
    site.pages = {}
    project.run()
    site.pages["/5"] = "sold"
    assert project.run(refresh=True).gone == 1


@pytest.mark.parametrize(
    ("trouble", "state"),
    [
        (None, "down"),
        (reply("", 407), "down"),
        (reply("", 403), "banned"),
        (reply("", 502), "banned"),
        (Raw([]), "banned"),
    ],
)
def test_one_bad_proxy_of_three_rests_and_is_named(project, new_site, trouble, state):
    good, bad = [shop(new_site()), shop(new_site())], new_site()
    bad.default, port = trouble, bad.port if trouble else closed_port()
    proxies = [f"http://me:hunter2@127.0.0.1:{port}", *(proxy.url("") for proxy in good)]
    settings = {"proxy": proxies, "max_attempts": 1, "backoff_base": 0.5}
    project.spider("http://shop.example/", settings=settings)
    told = project.crawl().stderr + project.crawl("status", "job").stdout
    assert len(project.items()) == 61 and len(bad.log) < 12
    assert f"me:***@127.0.0.1:{port}" in told and "hunter2" not in told and "is down" not in told
    assert sorted(proxy["state"] for proxy in project.status()["proxies"]) == [state, "ok", "ok"]


def test_with_its_only_proxy_down_nothing_goes_direct_and_all_comes_back(project, site, new_site):
    proxy, urls = new_site(), [f"http://host{n}.example/" for n in range(30)] + [site.url()]
    proxy.default = ""
    proxy.stop()
    project.spider(*urls, settings={"proxy": proxy.url(""), "max_attempts": 1})
    summary = project.run(code=5, settings={"outage_patience": 0.3})
    assert (summary.failed, summary.pending) == (0, 31)
    threading.Timer(0.5, proxy.start).start()
    assert project.run(settings={"outage_patience": 60}).succeeded == 31
    assert (site.log, project.status()["proxies"][0]["state"]) == ([], "ok")


def test_a_lost_network_loses_no_page_and_a_dead_host_still_fails(project, new_site):
    hosts = [new_site() for _ in range(24)]
    for host in hosts:
        host.default = lambda hit: time.sleep(0.05) or ""
    dead = f"http://127.0.0.1:{closed_port()}/"
    project.spider(*(host.url() for host in hosts), dead, settings={"concurrency": 2})
    process = project.start()
    wait_until(lambda: sum(bool(host.hits) for host in hosts) >= 4)
    stopping = [threading.Thread(target=host.stop) for host in hosts]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in stopping:
            action(thread)
    time.sleep(2.5)  # several times what five attempts take
    for host in hosts:
        host.start()
    assert process.wait(60) == 3
    assert "our network may be down" in process.log.read_text()
    assert ([row["url"] for row in project.failed()], len(project.items())) == ([dead], 24)
