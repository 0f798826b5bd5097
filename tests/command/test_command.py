"""The command line: bad input, reports, and the commands around a crawl."""

import contextlib
import json
import os
import pty
import re
import shutil
import socket
import sqlite3
import subprocess
import termios

import httpx
import pytest
from conftest import need
from project import FOLLOW, ROOT, wait_until
from website import in_turn, links, reply, slowly


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["jbo"], "the known ones are: demo, job,"),
        (["stauts", "job"], "did you mean status?"),
        (["job", "--frseh"], "did you mean --fresh?"),
        (["job", "-s", "dealy=1"], "did you mean 'delay'?"),
        (["job", "-s", "concurrency=0"], "bad value '0' for 'concurrency'"),
        (["job", "-s", "delay=nan"], "'delay'"),
        (["job", "-s", "ca_file=none.pem"], "none.pem"),
        (["job", "-s", "proxy=ftp://me:hush@h"], "me:***@h"),
        (["job", "-a", "oops"], "NAME=VALUE"),
        (["job", "-a", "colour=red"], "--fresh to erase this one"),
        (["job", "--fresh", "-a", "start_urls=example.com"], "has no scheme"),
        (["job", "--fresh", "-a", "start_urls=localhost:80"], "scheme"),
        (["job", "--fresh", "--input", "none.txt"], "cannot read none.txt"),
        (["job", "-o", "out.xml"], ".json, .csv"),
        (["job", "-o", "none/out.csv"], "no folder none"),
        (["job", "--job", "../up"], "cannot name a job"),
        (["job", "--db", "spiders"], "cannot open spiders"),
        (["job", "--db", "oracle://h/x"], "unknown database"),
        (["job", "--metrics-port", "x"], "cannot serve metrics"),
        (["status", "job", "--job", "other"], "has not run yet"),
        (["status", "job", "--key", "nothing"], "nothing in this job"),
        (["new", "job", "https://a.test/"], "File exists"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_the_crawl_untouched(project, site, words, message):
    site.tree(9)
    project.spider(site.url("/0"))
    project.crawl("job", "--limit", 2)
    before = (project.folder / ".crawl/job.db").read_bytes()
    assert message in project.refusal(*words)
    assert (project.folder / ".crawl/job.db").read_bytes() == before
    assert site.hits.total() == 2


def test_other_peoples_files_and_newer_formats_are_refused(project, site):
    project.spider(site.url())
    project.crawl("job", "--db", "newer.db", code=5)
    for name, statement in (
        ("newer", "UPDATE crawler_format SET version = 99"),
        ("other", "CREATE TABLE t (x)"),
    ):
        with contextlib.closing(sqlite3.connect(f"{name}.db", isolation_level=None)) as db:
            db.execute(statement)
    project.write("notes.db", "These are my notes, and no database.\n" * 50)
    for name, message in (
        ("newer", "format 99"),
        ("other", "not a crawl"),
        ("notes", "not a crawl"),
    ):
        before = (project.folder / f"{name}.db").read_bytes()
        assert message in project.refusal("job", "--fresh", "--db", f"{name}.db")
        assert (project.folder / f"{name}.db").read_bytes() == before


def test_a_broken_spider_shows_its_line_and_stops_no_other(project, site):
    site.pages["/"] = ""
    project.spider(site.url())
    project.write("spiders/broken.py", "x = 1\nx = undefined\n")
    project.write("spiders/typo.py", "def f(:\n")
    assert 'broken.py", line 2' in project.crawl("broken", code=2).stderr
    assert 'typo.py", line 1' in project.crawl("spiders/typo.py", code=2).stderr
    listed = project.crawl("list")
    rows = [line.split() for line in listed.stdout.splitlines()]
    assert ["job", "not", "run", "spider", "spiders/job.py"] in rows
    assert ["site", "spider", "(example)"] in rows
    assert "broken.py" in listed.stderr
    project.crawl("spiders/job.py")
    assert json.loads(project.crawl("list", "--json").stdout)[-1]["verdict"] == "fine"
    assert project.urls() == [site.url()]


def test_settings_come_in_layers(project, site, monkeypatch):
    site.pages["/"] = ""

    def agent(*words):
        project.crawl("job", "--fresh", *words)
        return site.last("/").headers["user-agent"]

    project.spider(site.url())
    assert agent().startswith("crawler/")
    project.write("config/settings.toml", '\ufeffUSER_AGENT = "file"\r\n')
    assert agent() == "file"
    project.spider(site.url(), settings={"user_agent": "class"})
    assert agent() == "class"
    monkeypatch.setenv("CRAWL_USER_AGENT", "variable")
    assert (agent(), agent("-s", "user_agent=option")) == ("variable", "option")


def test_arguments_are_remembered_and_jobs_are_kept_apart(project, site):
    urls = site.tree(6)
    project.spider(body=FOLLOW + "def start(self): yield self.url")
    project.crawl("job", "-a", f"url={site.url('/0')}", "--limit", 2)
    project.crawl("job", "-a", f"url={site.url('/5')}", "--job", "leaf")
    project.crawl()
    assert (project.urls(), len(project.items("--job", "leaf"))) == (urls, 1)
    again = project.crawl().stderr
    assert "already finished" in again
    assert f"crawl job -a url={site.url('/0')} --fresh" in again
    assert site.hits.total() == 7


def test_the_summary_groups_failures_and_warns_of_an_empty_field(project, site):
    site.tree(12)
    site.pages["/11"] = reply("", 404)
    body = FOLLOW.replace(
        'response.get("title")', 'response.get("h9"), "n": 1 / (response.url[-2:] != "10")'
    )
    project.spider(site.url("/0"), body=body)
    shown = project.crawl(code=3).stderr
    assert "1  HTTP 404" in shown
    assert "1  ZeroDivisionError: job.py line" in shown
    assert 'job.py", line' in shown
    assert "'title' is empty in all of the last 10 items" in shown
    assert "crawl retry job" in shown


def test_status_tells_the_story_of_a_url(project, site):
    site.pages = {"/": links("/a"), "/a": in_turn(reply("", 500), reply("", 403))}
    project.spider(site.url())
    project.crawl(code=3)
    story = project.status("--key", site.url("/a#top"))
    assert (story["state"], story["found_on"]) == ("failed", site.url())
    assert [attempt["status"] for attempt in story["history"]] == [500, 403]
    assert "HTTP 500" in project.crawl("status", "job", "--key", site.url("/a")).stdout
    assert "1  HTTP 403" in project.crawl("status", "job").stdout


def test_logs_as_json_and_text_from_the_web_stays_text(project, site):
    site.pages["/"] = "\x1b[2J\x07"
    project.spider(site.url(), body="def parse(self, response): raise Fail(response.text)")
    lines = project.crawl("job", "--log-format", "json", code=3).stderr.splitlines()
    failure, summary = map(json.loads, lines)
    assert failure.keys() >= {"job", "url", "attempt", "status", "elapsed"}
    assert summary["failed"] == 1
    shown = [project.crawl(*words, code=None) for words in (["job", "--fresh"], ["failed", "job"])]
    assert not any("\x1b" in result.stdout + result.stderr for result in shown)


def test_a_terminal_shows_live_progress(project, site):
    site.tree(60, wait=0.1)
    project.spider(site.url("/0"))
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    project.start("job", preexec_fn=lambda: os.dup2(theirs, 2), pass_fds=[theirs])
    os.close(theirs)
    screen = b""
    with contextlib.suppress(OSError):
        while chunk := os.read(ours, 4096):
            screen += chunk
    assert b"queued, 0 failed" in screen
    assert max(map(len, screen.decode().replace("\r", "\n").split("\n"))) <= 80


def test_status_and_export_work_during_a_run_at_full_speed(project, site):
    site.default = lambda hit: links(*(f"/{hit.path[1:]}{n}" for n in range(3)))
    project.spider(site.url("/0"), settings={"per_host": 32, "robots": False})
    process = project.start()
    wait_until(lambda: len(site.log) > 100)
    counts = [(project.status()["items"], len(project.items())) for _ in range(3)]
    assert all(0 < before <= after for before, after in counts)
    assert process.poll() is None
    assert project.status()["workers"]


def test_metrics_are_served_and_the_alert_rules_hold(project, site):
    promtool = need(shutil.which("promtool"), "promtool")
    site.pages = {"/": links("/404", "/flaky", "/hung"), "/hung": slowly(60)}
    site.pages["/flaky"] = in_turn(reply("", 500), "ok")
    project.spider(site.url(), settings={"read_timeout": 1, "max_attempts": 99})
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    project.start("job", "--metrics-port", port)

    def scraped():
        with contextlib.suppress(httpx.ConnectError):
            text = httpx.get(f"http://127.0.0.1:{port}/metrics").text
            return (
                'cause="read timeout"' in text
                and 'crawler_queue_length{crawl="job"} 1.0' in text
                and text
            )

    text = wait_until(scraped)
    assert 'crawler_failures_total{cause="HTTP 404",crawl="job"} 1.0' in text
    subprocess.run([promtool, "check", "metrics"], input=text, text=True, check=True)
    subprocess.run([promtool, "check", "rules", ROOT / "config/alerts.yml"], check=True)
    subprocess.run([promtool, "test", "rules", ROOT / "tests/command/alerts_test.yml"], check=True)
    used = re.findall(r"crawler_\w+", (ROOT / "config/alerts.yml").read_text())
    assert all(name in text for name in used)


def test_a_new_spider_runs_as_written(project, site):
    urls = site.tree(3)
    project.crawl("new", "job", site.url("/0"))
    project.crawl()
    assert project.urls() == urls


def test_the_shell_has_the_page(project, site):
    site.pages = {"/": "<h1>One</h1>", "/2": "<h1>Two</h1>"}
    typed = f"response.get('h1')\nfetch('{site.url('/2')}').get('h1')\n"
    shown = project.crawl("shell", site.url(), input=typed).stdout
    assert "'One'" in shown
    assert "'Two'" in shown


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("custom_settings = {}", "`settings`"),
        ("def start_requests(self): pass", "`start`"),
        ("settings = {'DOWNLOAD_DELAY': 1}", "did you mean 'delay'?"),
        ("def start(self): yield Request('http://127.0.0.1:1/', cb_kwargs={})", "use meta"),
        ("settings = None", "must be a dict"),
        ("stages = [parse]", "as text"),
        ("item_key = 5", "as text"),
    ],
)
def test_mistakes_in_the_class_and_habits_from_scrapy_are_named(project, body, message):
    project.spider("http://127.0.0.1:1/", body=FOLLOW + body)
    assert message in project.refusal()


def test_arguments_reach_init_and_secrets_are_not_stored(project, site):
    site.default = ""
    body = """
def __init__(self, page=1, **rest):
    super().__init__(**rest)
    self.page = int(page)
    self.start_urls = [f"{self.root}{self.page + 1}"]
"""
    project.spider(body=FOLLOW + body)
    secrets = ("-a", "dbpass=hush", "-a", "dsn=postgresql://me:hush@h/db")
    project.crawl("job", "-a", "page=4", "-a", f"root={site.url()}", *secrets)
    assert project.urls() == [site.url("/5")]
    assert b"hush" not in (project.folder / ".crawl/job.db").read_bytes()
    assert "-a dsn=" in project.refusal("job", *secrets[:2])


def test_an_edited_spider_is_noticed_until_it_is_reparsed(project, site):
    site.pages["/"] = ""
    project.spider(site.url(), body="def parse(self, response): pass")
    assert "no page gave an item" in project.crawl().stderr
    project.spider(site.url())
    assert "crawl reparse job" in project.crawl().stderr
    project.crawl("reparse", "job")
    assert "has changed" not in project.crawl().stderr


@pytest.mark.parametrize("flag", ["--help", "--db", "--output", "--history"])
def test_a_misspelt_option_is_named(project, flag):
    assert f"did you mean {flag}?" in project.refusal("export", "job", f"{flag}x")


@pytest.mark.parametrize("words", [["-o", "-"], ["-o-"], ["-o=-"], ["--output=-"]])
def test_an_option_may_be_written_in_any_usual_way(project, words):
    project.batch(
        "n = 0\ndef start(self): yield Task('a')\ndef process(self, t): return {'n': self.n}"
    )
    assert project.crawl("--db", "a.db", "job", "-an=1=2", *words).stdout == '{"n":"1=2"}\n'


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("crawl j", ["job"]),
        ("crawl st", ["status"]),
        ("crawl status j", ["job"]),
        ("crawl job --re", ["--refresh"]),
        ("crawl job -s bud", ["budget="]),
    ],
)
def test_a_shell_completes_commands_jobs_options_and_settings(project, line, offered):
    project.batch("raise SystemExit")  # which no completion may import
    script = f"""
    eval "$(_CRAWL_COMPLETE=bash_source crawl)"
    COMP_WORDS=({line}); COMP_CWORD={line.count(" ")}
    _crawl_completion crawl
    echo "${{COMPREPLY[@]}}"
    """
    path = {"PATH": f"{os.path.dirname(project.command[0])}:{os.environ['PATH']}"}
    bash = need(shutil.which("bash"), "bash")
    result = subprocess.run([bash, "-c", script], env=path, capture_output=True, text=True)
    assert result.stdout.split() == offered, result.stderr
