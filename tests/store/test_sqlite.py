"""What a SQLite file promises: a fence, commits on the disk, and no silent wait for its lock."""

import contextlib
import re
import shutil
import signal
import sqlite3
import threading
import time

import psutil
import pytest
from conftest import need
from project import wait_until

from crawler.store.db import turns

GATED = """
def start(self): yield Task("a")
def process(self, task):
    print(os.getpid(), file=open("calls", "a"), flush=True)
    while not os.path.exists(f"go-{os.getpid()}"): time.sleep(0.01)
    return {"pid": os.getpid()}
"""


@contextlib.contextmanager
def write_lock():
    with contextlib.closing(sqlite3.connect(".crawl/job.db", timeout=30)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def at_its_gate(project, *words):
    calls = len(project.lines("calls"))
    process = project.start(*words)
    wait_until(lambda: len(project.lines("calls")) > calls)
    return process


def test_a_frozen_worker_whose_claim_went_to_another_commits_nothing(project):
    project.batch(GATED, {"lease": 3})
    frozen = at_its_gate(project)
    with write_lock():  # or it might be frozen while it holds the lock itself
        frozen.send_signal(signal.SIGSTOP)
        wait_until(lambda: psutil.Process(frozen.pid).status() == "stopped")
    heir = at_its_gate(project)
    project.write(f"go-{frozen.pid}", "")
    frozen.send_signal(signal.SIGCONT)
    wait_until(lambda: "lost its claims" in frozen.log.read_text() or project.items())
    assert project.items() == []
    project.write(f"go-{heir.pid}", "")
    assert (heir.wait(30), frozen.wait(30)) == (0, 0)
    assert project.items() == [{"pid": heir.pid}]
    assert project.status()["done"] == 1


@pytest.mark.parametrize("kind", ["pages", "tasks"])
def test_work_reaches_the_disk_as_it_is_done(project, site, kind):
    strace = need(shutil.which("strace"), "strace")
    mark = "os.access('a step', 0)"
    if kind == "pages":
        site.default, urls = "x", [site.url(f"/{n}") for n in range(30)]
        project.spider(*urls, body=f"def parse(self, _): {mark}", settings={"concurrency": 1})
    else:
        start = "def start(self): return [Task(str(n)) for n in range(30)]"
        project.batch(f"{start}\ndef process(self, _): {mark}", {"concurrency": 1})
    calls = "trace=fsync,fdatasync,/access"
    project.command = [strace, "-fy", "--seccomp-bpf", "-o", "trace", "-e", calls, *project.command]
    project.crawl()
    events = re.findall(r"a step|sync\(\d+<.*job\.db", "\n".join(project.lines("trace")))
    story = "".join("w" if event == "a step" else "S" for event in events)
    assert story.count("w") == 30
    # At a concurrency of 1, a crash may repeat one stage, or two pages.
    assert ("www" if kind == "pages" else "ww") not in story


LOCKED = "another program holds its write lock"


def test_a_held_write_lock_is_named_and_given_up_on(project):
    project.batch(GATED, {"outage_patience": 10})
    running = at_its_gate(project)
    with write_lock():
        began = time.monotonic()
        starting, forking = project.start(), project.start("job", "--workers", 2)
        retry = project.start("retry", "job")
        assert running.wait(60) == 1
        assert time.monotonic() - began > 10
        for process in (running, starting, forking, retry):
            assert process.wait(60) == 1
            log = process.log.read_text()
            assert re.search(f"waiting for .*job.db: {LOCKED}.*failed: {LOCKED}", log, re.S), log
            assert "Traceback" not in log
    assert running.log.read_text().count("waiting for") == 1


def test_a_wait_for_the_write_lock_ends_with_ctrl_c_or_with_the_lock(project):
    project.batch(GATED)
    patient = at_its_gate(project)
    with write_lock():
        time.sleep(1.5)
    time.sleep(0.5)
    assert LOCKED not in patient.log.read_text()
    with write_lock():
        # A shell's background jobs inherit an ignored SIGINT.
        heed = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        waiting = [project.start(command, "job", preexec_fn=heed) for command in ("retry", "run")]
        for process in waiting:
            wait_until(lambda: LOCKED in process.log.read_text())
            process.send_signal(signal.SIGINT)
        assert [process.wait(30) for process in waiting] == [130, 130]
        assert LOCKED in patient.log.read_text()
    project.write(f"go-{patient.pid}", "")
    assert patient.wait(30) == 0
    assert project.items() == [{"pid": patient.pid}]


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_writer_waits_its_turn_but_not_for_ever(tmp_path, monkeypatch, is_frozen):
    monkeypatch.setattr(turns, "_PATIENCE", 0.01 if is_frozen else 60)
    has_turn = threading.Event()

    def write():
        with turns.turn(tmp_path):
            has_turn.set()

    with turns.turn(tmp_path):
        threading.Thread(target=write).start()
        assert has_turn.wait(30 if is_frozen else 0.2) is is_frozen
    assert has_turn.wait(30)
