"""The releases that wrote formats 1 to 3, taken from git's history, and jobs that they left."""

import compileall
import shutil
import subprocess
import sys

from project import ROOT
from website import links, reply

FORMAT_1 = "a01e747"
FORMAT_2 = "6dbb69c"
FORMAT_3 = "f306dce"
STAGES = """
from crawler import Batch, Fail, Task
import os

class Staged(Batch):
    name = "staged"
    stages = ("one", "two")
    settings = {"concurrency": 1}

    def start(self):
        return [Task(f"t{n}", {"n": n}) for n in range(6)]

    def one(self, task):
        with open("calls", "a") as file:
            print(task.key, file=file)
        return {**task.payload, "one": True}

    def two(self, task):
        if task.key == "t0" and not os.path.exists("mended"):
            raise Fail("broken")
        return {**task.payload, "two": True}
"""


def unpack(folder, commit):
    """Returns the release's `crawl` command, or None if it cannot run here."""
    if not shutil.which("git"):
        return None
    archive = subprocess.run(["git", "archive", commit, "crawler"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        return None
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    compileall.compile_dir(folder, quiet=1)
    python = ["env", f"PYTHONPATH={folder}", sys.executable, "-P"]
    engine = "crawler.engine.launch" if commit == FORMAT_1 else "crawler.launch.launcher"
    imports = subprocess.run([*python, "-c", f"import crawler.cli.commands, {engine}"])
    return None if imports.returncode else [*python, "-m", "crawler"]


def leave_jobs(old, site):
    """Leaves two unfinished jobs in `old`'s database.

    `job` has a cookie, and has been refreshed: /changed has a new title, /gone is gone, /broken
    failed, /barred was skipped, and /new was found. /late is pending. `staged` has one task that
    failed in its second stage, and others that are done and pending.
    """
    paths = ["/same", "/changed", "/gone", "/broken", "/barred"]
    site.pages = {path: f"<title>茶 {path}</title>" for path in [*paths, "/new"]}
    site.pages["/"] = reply(links(*paths, "/late"), set_cookie="sid=1")
    site.pages["/robots.txt"] = "User-agent: *\nDisallow: /barred"
    site.pages |= {"/broken": reply("", 403), "/late": reply("", 401)}
    old.spider(site.url())
    old.crawl(code=3)
    site.pages |= {"/changed": f"<title>changed</title>{links('/new')}", "/gone": reply("", 404)}
    old.crawl("job", "--refresh", code=3)
    old.crawl("retry", "job", "--status", 401)
    site.pages["/late"] = "<title>late</title>"
    old.write("spiders/staged.py", STAGES)
    old.crawl("staged", "--limit", 3, code=None)
    site.log.clear()
