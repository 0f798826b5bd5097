"""What we expect of libraries beyond their public names. An upgrade that breaks it fails here."""

import ast
import asyncio
import importlib.util
import struct
import subprocess
import sys
import threading
import time

import pytest
import uvloop
from conftest import need
from project import ROOT, wait_until

from crawler.process.threads import Threads
from crawler.spider.thread import outside_loop

# These begin with an underscore, but are in the manuals of Python and lxml.
DOCUMENTED = {
    *("_asdict", "_fields", "_make", "_replace"),
    *("_current_frames", "_exit", "_getframe"),
    "_Element",
}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def test_only_outside_loop_uses_private_names_of_libraries():
    ours, used = set(), set()
    for path in (ROOT / "crawler").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            match node:
                case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                    ours.add(name)
                case ast.Name(name, ast.Store()) | ast.Attribute(_, name, ast.Store()):
                    ours.add(name)
                case ast.Attribute(_, name) | ast.alias(name):
                    used.update((path.name, part) for part in name.split("."))
                case ast.ImportFrom(str(name)):
                    used.update((path.name, part) for part in name.split("."))
    known = ours | DOCUMENTED
    assert {(file, name) for file, name in used if is_private(name) and name not in known} == {
        ("thread.py", "_enter_task"),
        ("thread.py", "_leave_task"),
        ("thread.py", "_set_running_loop"),
    }


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_asyncio_lets_us_hide_the_loop_and_bring_it_back(run):
    def plain():
        with pytest.raises(RuntimeError, match="no running event loop"):
            asyncio.get_running_loop()
        return threading.get_ident(), asyncio.run(asyncio.sleep(0.001, "slept"))

    async def caller():
        before = asyncio.get_running_loop(), asyncio.current_task()
        assert outside_loop(plain) == (threading.get_ident(), "slept")
        with pytest.raises(ZeroDivisionError):
            outside_loop(divmod, 1, 0)
        assert (asyncio.get_running_loop(), asyncio.current_task()) == before
        await asyncio.create_task(asyncio.sleep(0.001))

    run(caller())


def test_a_thread_that_waits_for_a_lock_ends_without_keeping_it():
    lock, steps = threading.Lock(), []

    def guarded():
        steps.append("waits")
        lock.acquire()
        try:
            for _ in range(500):
                time.sleep(0.01)
            steps.append("was never stopped")
        finally:
            lock.release()
            steps.append("released")

    async def caller():
        with lock:
            call = asyncio.create_task(Threads(asyncio.get_running_loop()).run(guarded))
            await asyncio.to_thread(wait_until, lambda: steps)
            await asyncio.sleep(0.05)
            call.cancel()
            await asyncio.sleep(0.05)
        await asyncio.to_thread(wait_until, lambda: "released" in steps, 10)

    asyncio.run(caller())
    assert steps == ["waits", "released"]


@pytest.mark.parametrize(
    ("flag", "value"),
    [(0x80, b"\x02\xff\xfe"), (0x40, b"\x7f" + b"\xff" * 7)],
    ids=["an id that is not UTF-8", "a timestamp that is no date"],
)
def test_pamqp_needs_our_patch_and_takes_it(flag, value):
    need(importlib.util.find_spec("aio_pika"), "the rabbitmq extra")
    header = struct.pack(">HHQH", 60, 0, 5, flag) + value
    frame = struct.pack(">BHI", 2, 1, len(header)) + header + b"\xce"

    def read_after(module):  # in a new process, since the patch stays
        code = f"import {module}, pamqp.frame; print(pamqp.frame.unmarshal({frame})[2].body_size)"
        return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)

    patched = read_after("crawler.brokers.rabbitmq")
    assert patched.stdout == "5\n", patched.stderr
    assert read_after("aio_pika").returncode, "pamqp reads this itself: drop brokers/decoding.py"
