"""What an editor, mypy and the prompt give to someone who writes a spider."""

import inspect
import subprocess
import sys
from importlib.util import find_spec

from conftest import need
from project import ROOT
from website import reply

import crawler

FAMILY = """
from crawler import Spider

class Base(Spider):
    settings = {"user_agent": "ours/1", "DELAY": 5}

class Job(Base):
    name = "job"
    settings = {"delay": 0}
    start_urls = [%r]

    def parse(self, response):
        yield {name: self.settings[name] for name in ("delay", "per_host", "max_attempts")}
"""
TYPED = """
from crawler import Request, Response, Run, Spider

class Job(Spider):
    def parse(self, response: Response) -> None:
        response.follow_all("a", self.parse, meta={"a": 1}, max_age="1d")
        response.follow_all("a", calback=self.parse)
        response.follow("/", priority="high")
        Request("https://example.com/", mata={})

    def check_run(self, run: Run) -> None:
        print(run.number, [*run.items()], run.itmes())
"""


def test_settings_are_laid_over_those_of_the_bases(project, site):
    site.pages["/"] = "page"
    project.write("spiders/job.py", FAMILY % site.url())
    project.crawl("job", "-s", "per_host=2")
    assert site.last("/").headers["user-agent"] == "ours/1"
    assert project.items() == [{"delay": 0, "per_host": 2, "max_attempts": 5}]


def test_mypy_catches_a_misspelt_option(project, monkeypatch):
    need(find_spec("mypy"), "the dev extra")
    monkeypatch.setenv("MYPYPATH", str(ROOT))
    path = project.write("typed.py", TYPED)
    quick = ["--follow-imports=silent", "--no-site-packages", "--ignore-missing-imports"]
    said = subprocess.run(
        [sys.executable, "-m", "mypy", *quick, path], capture_output=True, text=True
    )
    errors = [line.split(":")[1] for line in said.stdout.splitlines() if ": error:" in line]
    assert errors == ["7", "8", "9", "12"], said.stdout


def test_the_options_are_those_of_a_request():
    from crawler.spider.request import Options

    parameters = [*inspect.signature(crawler.Request).parameters]
    assert [*Options.__annotations__] == parameters[2:-1]


def test_the_shell_has_a_jobs_stored_response_and_its_login(project, site):
    login = "async def login(self): await self.fetch(self.start_urls[0] + 'signin')\n"
    site.pages = {"/": "<h1>Stored</h1>", "/signin": reply("", set_cookie="sid=1")}
    site.pages["/mine"] = lambda hit: f"<h1>{hit.headers['cookie']}</h1>"
    project.spider(site.url(), body=login + "def parse(self, response): pass")
    project.crawl()
    site.pages["/"] = "<h1>Live</h1>"
    typed = f"response.get('h1')\nfetch('{site.url('/mine')}').get('h1')\n"
    shown = project.crawl("shell", "job", site.url(), input=typed).stdout
    assert "'Stored'" in shown and "'sid=1'" in shown
