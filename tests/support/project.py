"""A user's folder, and the installed `crawl` command run in it."""

import itertools
import json
import os
import runpy
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil
import warm

import crawler

ROOT = Path(__file__).parents[2]
CRAWL = str(Path(sys.executable).with_name("crawl"))
COLD = sys.platform != "linux" or "TEST_COLD" in os.environ
_NUMBERS = itertools.count()
IMPORTS = "import asyncio, os, time\nfrom crawler import *\n"
FOLLOW = """
def parse(self, response):
    yield {"url": response.url, "title": response.get("title")}
    yield from response.follow_all()
"""


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return result


def have_ended(processes):
    try:
        return not any(one.is_running() and one.status() != "zombie" for one in processes)
    except psutil.NoSuchProcess:  # one ended between the two questions, so ask again
        return False


class Project:
    def __init__(self, folder, command=(CRAWL,)):
        self.folder, self.command, self.processes, self.where = folder, command, [], []

    @property
    def python(self):
        """What can run the command in a fork, if anything can."""
        if self.command == (CRAWL,):
            return sys.executable, "-P"
        is_older_release = self.command[-2:] == ["-m", "crawler"]
        return tuple(self.command[:-2]) if is_older_release else None

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(
            content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        )
        return path

    def lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def job(self, base, body, **attributes):
        """Writes the job called `job`."""
        lines = [f"{name} = {value!r}" for name, value in {"name": "job", **attributes}.items()]
        source = textwrap.indent("\n".join([*lines, textwrap.dedent(body)]), "    ")
        self.write("spiders/job.py", f"{IMPORTS}class Job({base}):\n{source}")

    def spider(self, *urls, body=FOLLOW, settings=None, **attributes):
        quick = {"delay": 0, "backoff_base": 0.02, **(settings or {})}
        self.job("Spider", body, start_urls=urls, settings=quick, **attributes)

    def batch(self, body, settings=None, **attributes):
        self.job("Batch", body, settings={"backoff_base": 0.02, **(settings or {})}, **attributes)

    def start(self, *words, **options):
        log = self.folder / f"process-{next(_NUMBERS)}.log"
        with log.open("w") as file:
            command = [*self.command, *map(str, words or ["job"]), *self.where]
            process = subprocess.Popen(
                command,
                cwd=self.folder,
                stdout=file,
                stderr=file,
                start_new_session=True,
                **options,
            )
        process.log = log
        self.processes.append(process)
        return process

    def kill_when(self, condition, *words):
        process = self.start(*words)
        wait_until(lambda: condition() or process.poll() is not None)
        assert process.poll() is None, process.log.read_text()
        process.kill()
        process.wait()

    def crawl(self, *words, code=0, **options):
        command = [*self.command, *map(str, words or ["job"]), *self.where]
        if options or COLD or not self.python:
            result = subprocess.run(
                command, cwd=self.folder, capture_output=True, text=True, timeout=150, **options
            )
        else:
            result = warm.run(
                self.python, [CRAWL, *command[len(self.command) :]], self.folder, timeout=150
            )
        assert code is None or result.returncode == code, result.stderr
        assert f'File "{ROOT / "crawler"}' not in result.stderr, result.stderr
        return result

    def run(self, code=0, **options):
        """Runs the job in this process, which is quicker than `crawl`."""
        job = runpy.run_path(str(self.folder / "spiders/job.py"))["Job"]
        summary = crawler.run(job, **{"db": self.where[1] if self.where else None, **options})
        assert summary.exit_code == code, summary
        return summary

    def runs(self):
        return json.loads(self.crawl("runs", "job", "--json").stdout)

    def refusal(self, *words):
        """The one line with which a command is refused."""
        [line] = self.crawl(*words, code=2).stderr.splitlines()
        return line

    def status(self, *words):
        return json.loads(self.crawl("status", "job", "--json", *words).stdout)

    def failed(self, *words):
        return json.loads(self.crawl("failed", "job", "--json", *words).stdout)

    def items(self, *words):
        if not words:  # quicker than a process
            where = dict(zip(self.where[::2], self.where[1::2], strict=True))
            return list(crawler.items(where.get("--job", "job"), db=where.get("--db")))
        return [
            *map(json.loads, self.crawl("export", "job", "-o", "-", *words).stdout.splitlines())
        ]

    def urls(self):
        return sorted(item["url"] for item in self.items())

    def close(self):
        for process in self.processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
