"""`crawl all`: each job in a process of its own."""

import json
import os
import pty
import re
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from project import have_ended, wait_until
from webhook import Webhook

TASKS = """
import atexit, os, time
from crawler import *

class Job(Batch):
    name = {name!r}
    settings = {{"concurrency": 1}}

    def start(self):
        return [Task(str(n), n) for n in range({size})]

    def process(self, task):
        with open(self.name + ".calls", "a") as file:
            print(os.getpid(), task.key, file=file)
        {does}
        return {{"job": self.name, "n": task.payload}}
"""
WAITS = "while task.payload == 1 and not os.path.exists('go'): time.sleep(0.02)"


def write(project, name, does="pass", size=3, more=""):
    project.write(f"spiders/{name}.py", TASKS.format(name=name, does=does, size=size) + more)


def results(stderr):
    rows = stderr.partition("job  ")[2].splitlines()[1:]
    cells = [re.split(r"  +", row) for row in rows]
    return {row[0]: row[1] for row in cells if len(row) > 1}


def calls(project, name):
    return [line.split()[1] for line in project.lines(f"{name}.calls")]


def test_no_jobs_trouble_stops_another_and_the_gravest_code_wins(project, site, monkeypatch):
    webhook = Webhook(site)
    monkeypatch.setenv("CRAWL_NOTIFY", webhook.url)
    write(project, "crashes", "os._exit(0)")
    write(project, "fails", "raise Fail('no luck')")
    hook = "atexit.register(lambda: os.path.exists('fine.calls') and open('hook', 'w'))"
    write(project, "fine", "LOG.write('x')", more=f"{hook}\nLOG = open('log', 'a')")
    project.write("spiders/typo.py", "def f(:\n")
    project.write("spiders/abort.py", "import os\n'fine'\nos._exit(0)\n")
    shown = project.crawl("all", "-o", "{job}.jsonl", "--parallel", 1, code=2).stderr
    assert [*results(shown).items()] == [
        ("spiders/abort.py", "refused"),
        ("spiders/typo.py", "refused"),
        ("crashes", "crashed"),
        ("fails", "failures"),
        ("fine", "finished"),
    ]
    assert len(project.lines("fine.jsonl")) == 3 and Path("hook").exists()
    assert project.lines("log") == ["xxx"]
    assert "crawl retry fails" in shown and "To resume: crawl crashes -o '{job}.jsonl'" in shown
    assert 'typo.py", line 1' in shown and "5 jobs in" in shown and "4 with trouble" in shown
    assert sorted(message["title"] for message in webhook.take()) == [
        f"{job}: could not go on" for job in ("crashes", "spiders/abort.py", "spiders/typo.py")
    ]
    monkeypatch.delenv("CRAWL_NOTIFY")
    project.crawl("all", "spiders/fails.py", "--parallel", 2, "spiders/crashes.py", code=1)


def test_a_hold_outranks_failures_and_a_base_class_is_no_job(project):
    project.write("spiders/base.py", "from crawler import Batch\nclass Base(Batch): pass\n")
    derived = "from spiders.base import Base\nclass Own(Base):\n  name = 'own'\n"
    project.write("spiders/own.py", f"{derived}  def process(self, task): pass\n")
    write(project, "shrinks", size="2 if os.path.exists('night') else 30")
    write(project, "fails", "raise Fail('no luck')")
    project.crawl("all", "shrinks")
    project.write("night", "")
    shown = project.crawl("all", "--refresh", "-o", "{job}.csv", code=4).stderr
    assert [*results(shown)] == ["shrinks", "fails", "own"]
    assert "crawl accept shrinks" in shown and not Path("shrinks.csv").exists()


@pytest.mark.parametrize(
    ("send", "number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM), (os.kill, signal.SIGKILL)],
)
def test_a_signal_ends_every_job_and_a_rerun_resumes(project, send, number):
    for name in "abc":
        write(project, name, WAITS)
    process = project.start("all", "--parallel", 2, "--fresh", "-o", "{job}.jsonl")
    wait_until(lambda: calls(project, "a") == calls(project, "b") == ["0", "1"])
    jobs = [psutil.Process(int(project.lines(f"{name}.calls")[0].split()[0])) for name in "ab"]
    assert jobs[0] != jobs[1] and not any(have_ended([job]) for job in jobs)
    send(process.pid, number)
    if number == signal.SIGKILL:
        wait_until(lambda: have_ended(jobs), 10)
        project.write("go", "")
    else:
        wait_until(lambda: "Finishing" in process.log.read_text())
        project.write("go", "")
        assert process.wait() == 128 + number
        shown = process.log.read_text()
        assert [*results(shown).values()] == ["interrupted", "interrupted", "not started"]
        assert "To resume: crawl all a b --parallel 2 -o '{job}.jsonl'\n" in shown
        assert "the rest: crawl all c --parallel 2 -o '{job}.jsonl' --fresh\n" in shown
        assert len(project.lines("a.jsonl")) >= 2  # a clean stop still delivers
    assert not calls(project, "c")
    given = [*map(json.loads, project.crawl("all", "-o", "-").stdout.splitlines())]
    assert sorted((one["job"], one["n"]) for one in given) == [
        (name, n) for name in "abc" for n in range(3)
    ]
    assert calls(project, "a").count("0") == 1


def test_a_terminal_gets_one_live_display(project):
    for name in "ab":
        write(project, name, WAITS)
    ours, theirs = pty.openpty()
    process = subprocess.Popen([*project.command, "all"], stderr=theirs, start_new_session=True)
    project.processes.append(process)
    os.close(theirs)
    seen = b""
    while not re.search(rb"0 of 2 jobs ended\r\n  a  1 done.*\r\n  b  1 done", seen):
        seen += os.read(ours, 9999)
    project.write("go", "")
    while b"none with trouble" not in seen:
        seen += os.read(ours, 9999)
    assert process.wait() == 0
    os.close(ours)
    last = seen.rpartition(b"\x1b[J")[2].decode()
    assert results(last) == {"a": "finished", "b": "finished"} and "ended" not in last


def test_outputs_that_jobs_would_take_from_each_other_are_refused(project):
    for name in "ab":
        write(project, name)
    assert "put {job} in its name" in project.refusal("all", "-o", "items.csv")
    assert "only with --shared" in project.refusal("all", "-o", "sqlite:///o.db", "--table", "t")
    assert not calls(project, "a")
