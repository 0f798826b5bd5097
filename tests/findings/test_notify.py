"""Which runs get a message, what it says, and what becomes of it when things go wrong."""

import asyncio
import html
import json
import logging
import re
import socketserver
import subprocess
import sys
import threading
import time

import pytest
from conftest import Follow
from nights import BROKEN, Shop, named, page
from webhook import TOKEN, Webhook
from website import Raw, redirect, reply, slowly

import crawler
from crawler.errors import Halted, UsageError
from crawler.notify import services
from crawler.notify.quoting import inert
from crawler.store.store import Store

SKUS = named(8)


@pytest.fixture
def shop(project, site):
    """After its first crawl."""
    shop = Shop(project, site)
    stock(shop)
    assert shop.run() == 0
    return shop


def stock(shop, skus=SKUS, **prices):
    shop.site.pages["/"] = page(rows={sku: prices.get(sku, 1) for sku in skus})


def test_trouble_is_told_once_and_nothing_else_is(hook, shop):
    stock(shop, n000=2)
    assert shop.refresh() == 0
    assert hook.take() == []

    stock(shop, SKUS[:1])
    assert shop.refresh() == 4
    [message] = hook.take()
    assert (message["title"], message["type"]) == ("job: run 3 is held", "failure")
    assert "1 item: 0 new, 1 changed, 7 gone." in message["message"]
    assert "If the loss is real: crawl accept job" in message["message"]
    assert "fell from 8 to 1" in message["message"]
    assert (shop.run(), shop.run(reparse=True), hook.take()) == (4, 4, [])

    shop.site.pages["/"] = BROKEN
    assert shop.refresh() == 5
    [message] = hook.take()
    assert message["title"] == "job: run 4 is too stale"
    assert "Stale: 8 of 8 items not confirmed" in message["message"]
    assert "The oldest was last seen on 20" in message["message"]
    assert (shop.run(), hook.take()) == (5, [])


def test_changes_come_with_their_old_values(hook, monkeypatch, project, site):
    monkeypatch.setenv("CRAWL_NOTIFY_ON", "changes")
    stock(shop := Shop(project, site))
    assert (shop.run(), shop.refresh(), hook.take()) == (0, 0, [])

    stock(shop, [*SKUS[1:], "extra"], **dict.fromkeys(SKUS[1:6], 7))
    shop.refresh()
    [message] = hook.take()
    counts, advice, *changed, new, gone = message["message"].splitlines()
    assert message["title"] == "job: run 3 has changes"
    assert counts == "8 items: 1 new, 5 changed, 1 gone."
    assert advice == "To see them all: crawl export job --changes"
    assert len(set(changed)) == 3
    assert set(changed) < {f"Changed {sku}: price 1 → 7" for sku in SKUS[1:6]}
    assert (new, gone) == ("New extra: price 1", "Gone n000: price 1")

    stock(shop, SKUS[:1])
    assert (shop.refresh(), hook.take()) == (4, [])
    with Store(".crawl/job.db", "job") as store:
        store.accept()
    shop.run()
    assert hook.titles() == ["job: run 4 has changes"]


def test_switching_it_on_sends_no_history(shop, new_site):
    hook = Webhook(new_site())
    stock(shop, n000=2)
    shop.refresh()
    shop.site.pages["/"] = BROKEN
    assert shop.refresh() == 5
    stock(shop, n000=3)
    shop.refresh(settings={"notify": hook.url})
    shop.run(settings={"notify": hook.url, "notify_on": "trouble,changes"})
    assert hook.take() == []
    stock(shop, n000=4)
    shop.refresh(settings={"notify": hook.url, "notify_on": "both"})
    assert hook.titles() == ["job: run 5 has changes"]


def test_only_the_service_that_failed_gets_it_again(hook, shop, new_site, monkeypatch, caplog):
    flaky = Webhook(new_site())
    monkeypatch.setenv("CRAWL_NOTIFY", f"{flaky.url}?to=a,b, {hook.url}")
    flaky.answer = reply("", 500)
    stock(shop, SKUS[:1])
    with caplog.at_level(logging.DEBUG):
        assert (shop.refresh(), shop.refresh()) == (4, 4)
    assert "URL 1 of 2 did not take 'job: run 2 is held': it answered 500" in caplog.text
    assert TOKEN not in caplog.text
    assert flaky.titles() == ["job: run 2 is held", "job: run 2 is held", "job: run 3 is held"]
    assert hook.titles() == ["job: run 2 is held", "job: run 3 is held"]

    flaky.answer = "ok"
    stock(shop)
    assert (shop.refresh(), shop.refresh()) == (0, 0)
    late = flaky.take()
    assert [message["title"] for message in late] == ["job: run 2 is held", "job: run 3 is held"]
    assert "The latest run is 4" in late[0]["message"]
    assert "accept" not in late[0]["message"]
    assert hook.take() == []


def test_a_service_that_trickles_is_left_behind(hook, shop, monkeypatch, caplog):
    monkeypatch.setattr(services, "PATIENCE", 0.3)
    hook.answer = Raw([b"HTTP/1.1 200 OK\r\n", *[1, b"x: y\r\n"] * 30])
    stock(shop, SKUS[:1])
    started = time.monotonic()
    assert shop.refresh() == 4
    assert time.monotonic() - started < 20
    assert "it gave no answer in 0.3 s" in caplog.text


def test_a_service_that_trickles_does_not_keep_the_command_alive(hook, project, shop):
    hook.answer = Raw([b"HTTP/1.1 200 OK\r\n", *[1, b"x: y\r\n"] * 100])
    stock(shop, SKUS[:1])
    code = "from crawler.notify import services; services.PATIENCE = 0.3; import crawler.__main__"
    command = [sys.executable, "-c", code, "job", "--refresh"]
    assert subprocess.run(command, capture_output=True, timeout=40).returncode == 4


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_redirected_message_is_delivered_or_reported(hook, shop, caplog, status):
    hook.answer = lambda hit: "ok" if hit.path == "/new" else redirect("/new", status)
    stock(shop, SKUS[:1])
    shop.refresh()
    arrived = [hit.method for hit in hook.site.log if hit.path == "/new"]
    assert arrived == (["POST"] if status > 303 else [])
    assert (f"it answered {status}; give its new URL" in caplog.text) == (status < 303)
    hook.site.log.clear()
    shop.run()
    assert bool(hook.site.log) == (status < 303)


@pytest.mark.parametrize("most", [2000, 512])
def test_a_long_message_is_cut_to_fit(hook, project, site, monkeypatch, most):
    if most < 2000:  # as if Apprise knew that of the service
        monkeypatch.setattr("apprise.plugins.custom_json.NotifyJSON.body_maxlen", most)
    monkeypatch.setenv("CRAWL_NOTIFY_ON", "changes")
    body = "def parse(self, response): yield from response.json()"
    project.spider(site.url(), body=body, item_key="k")
    for night in range(2):
        keys = range(3 * night, 30 + 3 * night)
        fields = {name * 60: str(night) * 60 for name in "abcd"}
        site.pages["/"] = json.dumps([{"k": f"{key:060}", **fields} for key in keys])
        project.run(refresh=True)
    [message] = hook.take()
    assert most / 2 < len(message["message"]) <= most
    assert "crawl export job --changes" in message["message"]


def test_a_newer_message_passes_one_that_keeps_failing(hook, shop, monkeypatch):
    monkeypatch.setenv("CRAWL_NOTIFY_ON", "both")
    hook.answer = lambda hit: reply("", 400) if b"has changes" in hit.body else "ok"
    stock(shop, n000=2)
    shop.refresh()
    stock(shop, SKUS[:1])
    shop.refresh()
    assert hook.titles()[-1] == "job: run 3 is held"


def test_a_refused_recipient_does_not_make_the_others_get_it_again(hook, shop, monkeypatch, caplog):
    delivered = []

    class Session(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"220 ready\r\n")
            for line in self.rfile:
                if line.upper().startswith(b"DATA"):
                    self.wfile.write(b"354 go on\r\n")
                    delivered.append(b"".join(iter(self.rfile.readline, b".\r\n")))
                self.wfile.write(b"550 unknown\r\n" if b"left@" in line else b"250 ok\r\n")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Session) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        query = "from=crawl@shop.example&to=left@shop.example,ann@shop.example"
        monkeypatch.setenv("CRAWL_NOTIFY", f"mailto://127.0.0.1:{server.server_address[1]}?{query}")
        stock(shop, SKUS[:1])
        codes = shop.refresh(), shop.run(), shop.refresh()
        server.shutdown()
    assert codes == (4, 4, 4)
    assert [re.search(rb"Subject: job: (.*)\r", mail)[1] for mail in delivered] == [
        b"run 2 is held",
        b"run 3 is held",
    ]
    assert "some of its recipients were refused" in caplog.text


def test_a_kill_before_the_answer_loses_no_message(db, project, site, new_site):
    hook, shop = Webhook(new_site()), Shop(project, site)
    stock(shop)
    project.run()
    stock(shop, SKUS[:1])
    hook.answer = slowly(60)
    project.kill_when(lambda: hook.site.log, "job", "--refresh", "-s", f"notify={hook.url}")
    [message] = hook.take()
    assert "If you mend the spider: crawl reparse job --db " in message["message"]
    assert "test-password" not in message["message"]

    hook.answer = "ok"
    stock(shop)
    project.run(refresh=True)  # by hand, with nobody to tell
    for _ in range(2):
        project.run(settings={"notify": hook.url})
    assert hook.titles() == ["job: run 2 is held"]


def test_a_command_that_cannot_go_on_says_so_without_its_secret(project, shop, new_site):
    hook = Webhook(new_site())
    source = (project.folder / "spiders/job.py").read_text()
    project.write("spiders/job.py", f"{source}\n    def check_run(self, run): 1 / 0\n")
    result = project.crawl("job", "--refresh", "-s", f"notify={hook.url}", code=1)
    [message] = hook.take()
    assert message["title"] == "job: could not go on"
    assert "ZeroDivisionError" in message["message"]
    assert "crawl job --refresh -s notify=FILL_IN" in message["message"]
    stored = [path.read_bytes() for path in project.folder.glob(".crawl/*") if path.is_file()]
    assert TOKEN not in f"{message} {result.stdout} {result.stderr} {stored}"

    project.write("spiders/job.py", f"{source}\nimport lost_module")
    project.crawl("job", "-s", f"notify={hook.url}", code=2)
    [message] = hook.take()
    assert message["title"] == "job: could not go on"
    assert "lost_module" in message["message"]


def test_a_failed_delivery_joins_its_runs_message(hook, project, shop):
    shop.site.pages["/"] = lambda hit: (project.folder / "out.csv").mkdir(exist_ok=True) or BROKEN
    assert project.crawl("job", "--refresh", "-o", "out.csv", code=None).returncode in (1, 2)
    [message] = hook.take()
    assert message["title"] == "job: run 2 is too stale, and could not go on"
    assert "out.csv" in message["message"]


def test_a_program_is_told_too(hook, site):
    class Checked(Follow):
        start_urls = [site.url()]

        def check_run(self, run):
            raise KeyError("price")

    site.pages["/"] = "<title>shop"
    with pytest.raises(Halted):
        asyncio.run(crawler.arun(Checked))
    with pytest.raises(Halted):
        crawler.run(Checked)
    with pytest.raises(UsageError):
        crawler.run(Checked, settings={"delay": "soon"})
    assert hook.titles() == ["job: could not go on"] * 3


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_text_from_the_web_stays_text(hook, shop, form):
    hostile = "<!channel> @everyone\n[a](//b.test) *c* `d`"
    stock(shop, n000=html.escape(hostile))
    shop.refresh(settings={"notify": f"{hook.url}?format={form}", "notify_on": "changes"})
    [message] = hook.take()
    text = html.unescape(message["message"].replace("<br/>", "\n"))
    assert "everyone" in text.splitlines()[-1].partition("channel")[2]
    assert not [mark for mark in ("<", ">", "@", "](", "*", "`") if mark in text]


def test_ordinary_text_is_left_alone():
    url = "https://a.test/~ann/sale_price?a=1&b=[2]|3 (new)"
    assert inert(url, 100) == url
    assert inert("_a_ ~~b~~ ||c||", 100) == "＿a＿ ～~b～~ ｜|c｜|"
    assert inert("https://a.test/?token=abc", 100) == "https://a.test/?token=＊＊＊"
    assert inert("a" * 50 + "z" * 50, 10) == "aaaaa…zzzzz"


@pytest.mark.parametrize(
    ("settings", "refusal"),
    [
        ({"notify": f"nope://{TOKEN}"}, "URL 1 of 1 in 'notify' is not one"),
        ({"notify": TOKEN}, "URL 1 of 1 in 'notify' is not one"),
        ({"notify": {"url": TOKEN}}, "bad value for 'notify'"),
        ({"notify_on": "always"}, "expected trouble, changes"),
    ],
)
def test_a_bad_setting_is_refused_before_the_crawl(hook, shop, caplog, settings, refusal):
    with pytest.raises(UsageError, match=refusal) as caught:
        shop.refresh(settings=settings)
    assert TOKEN not in f"{caught.value} {caplog.text}"
    assert not shop.site.log


def test_only_notify_needs_the_extra(shop, monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    with pytest.raises(UsageError, match=r"pip install '\.\[notify\]'"):
        shop.refresh(settings={"notify": f"json://127.0.0.1:{shop.site.port}"})
    assert not shop.site.log
    stock(shop, SKUS[:1])
    assert shop.refresh() == 4
