"""Reading a SQLite job on a full or read-only disk."""

import contextlib
import os
import shutil
import sqlite3
import subprocess
from pathlib import Path

import pytest
from conftest import NO_MOUNT

import crawler

TASKS = """
def start(self): return [Task(str(n)) for n in range(4)]
def process(self, task):
    if task.key == "3" and os.path.exists("kill"): os.kill(os.getpid(), 9)
    return {"n": task.key}
"""


@pytest.fixture
def disk(project):
    (folder := project.folder / "a disk?").mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", folder]
    if not shutil.which("mount") or subprocess.run(command, capture_output=True).returncode:
        pytest.skip(NO_MOUNT)
    project.where = ["--db", str(folder / "job.db")]
    project.batch(TASKS, {"concurrency": 1})
    yield folder
    subprocess.run(["umount", "-l", folder], check=True)


def spoil(disk, how):
    if how == "full":
        with contextlib.suppress(OSError):
            (disk / "filler").write_bytes(bytes(2**23))
        assert shutil.disk_usage(disk).free == 0
    else:
        subprocess.run(["mount", "-o", "remount,ro", disk], check=True)


@pytest.mark.parametrize("left", ["nothing", "wal and shm", "wal"])
@pytest.mark.parametrize("how", ["full", "read-only"])
def test_a_job_is_read(project, disk, how, left):
    if left == "nothing":
        project.run()
    else:
        project.write("kill", "")
        project.crawl(code=-9)
        assert (disk / "job.db-wal").stat().st_size
    if left == "wal":
        (disk / "job.db-shm").unlink()
    spoil(disk, how)
    done = 4 if left == "nothing" else 3
    assert project.items() == [{"n": str(n)} for n in range(done)]
    env = {**os.environ, "TMPDIR": str(disk), "SQLITE_TMPDIR": str(disk)}
    assert len(project.crawl("export", "job", env=env).stdout.splitlines()) == done
    assert project.status()["done"] == done
    if left == "nothing":
        for command in (["failed"], ["runs"], ["pending"], ["report", "-o", "report.html"]):
            project.crawl(command[0], "job", *command[1:], env=env)
        refusal = project.crawl("retry", "job", "--all", code=1).stderr
        assert ("full" if how == "full" else "read-only") in refusal


def test_a_read_without_locks_notices_a_writer(project, disk):
    project.run()
    spoil(disk, "read-only")
    items = crawler.items("job", db=disk / "job.db")
    next(items)
    subprocess.run(["mount", "-o", "remount,rw", disk], check=True)
    with contextlib.closing(sqlite3.connect(disk / "job.db")) as writer, writer:
        writer.execute("DELETE FROM crawler_items")
    with pytest.raises(Exception, match="changed while it was read"):
        list(items)


@pytest.mark.parametrize("how", ["full", "read-only"])
def test_format_1_is_refused_with_the_way_out(project, disk, released, how):
    released.crawl()
    spoil(disk, how)
    assert "must be upgraded" in project.crawl("export", "job", code=1).stderr
    shutil.copy(disk / "job.db", Path("copy.db"))
    assert len(list(crawler.items("job", db="copy.db"))) == 4


@pytest.mark.parametrize("name", ["out.xlsx", "out.csv", "out.jsonl.gz"])
def test_an_export_to_a_full_disk_gets_one_error(project, disk, name):
    project.where = []
    project.run()
    spoil(disk, "full")
    command = [*project.command, "export", "job", "-o", disk / name]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and "No space left" in result.stderr
    assert "Traceback" not in result.stderr
