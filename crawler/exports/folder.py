"""Keeping a folder of Markdown files equal to a job's items.

A manifest in the folder has the digest of each file, committed before the file is written and
forgotten after it is gone. So at any instant a file is ours exactly if the manifest has its digest:
any other was made or edited by the user, and is left alone.
"""

import fcntl
import hashlib
import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

from crawler.errors import Halted, UsageError
from crawler.exports import front_matter, paths
from crawler.exports.source import Source
from crawler.process import disk

_STATE = ".crawl-export"
_LOCK = "lock"
_MANIFEST = "manifest.db"
_DRAFT = "draft"
_TABLES = """
CREATE TABLE IF NOT EXISTS written (
    path TEXT, digest BLOB, job TEXT, url TEXT, PRIMARY KEY (path, digest)
);
CREATE INDEX IF NOT EXISTS written_for ON written (job, url, digest);
CREATE TEMP TABLE items (number INTEGER PRIMARY KEY, url TEXT, digest BLOB);
CREATE TEMP TABLE free (path TEXT PRIMARY KEY, url TEXT, digest BLOB);
CREATE INDEX temp.free_for ON free (url, digest);
CREATE TEMP TABLE plan (number INTEGER PRIMARY KEY, path TEXT UNIQUE COLLATE NOCASE);
CREATE TEMP TABLE stems (stem TEXT PRIMARY KEY, tried INTEGER);
"""


def check(root: Path) -> None:
    if os.path.lexists(root) and not root.is_dir():
        raise UsageError(f"cannot write {root}/: it is not a folder")
    if not root.parent.is_dir():
        raise UsageError(f"cannot write {root}/: there is no folder {root.parent}")
    if not os.access(root if root.exists() else root.parent, os.W_OK | os.X_OK):
        raise UsageError(f"cannot write {root}/: Permission denied")
    for path in (root / _STATE / name for name in ("", _LOCK, _MANIFEST)):
        if path.is_symlink():
            raise UsageError(f"cannot write {root}/: {path} is a symbolic link")


def write(source: Source, root: Path, job: str) -> tuple[int, list[str]]:
    """Returns the number of items that have a file, and notes for the user."""
    state = root / _STATE
    state.mkdir(parents=True, exist_ok=True)
    try:
        with (state / _LOCK).open("a") as lock, closing(sqlite3.connect(state / _MANIFEST)) as db:
            fcntl.flock(lock, fcntl.LOCK_EX)
            db.executescript(_TABLES)
            return _Export(source, root, job, db).run()
    except sqlite3.Error as error:
        raise Halted(
            f"cannot use {state / _MANIFEST}: {error}; the items are still stored"
        ) from None


class _Export:
    def __init__(self, source: Source, root: Path, job: str, db: sqlite3.Connection) -> None:
        self._source = source
        self._root = root
        self._job = job
        self._db = db
        self._unfit = self._displaced = self._intact = 0

    def run(self) -> tuple[int, list[str]]:
        with self._db:
            self._plan()
            [[after]] = self._db.execute("SELECT count(*) FROM plan")
            if loss := self._source.check_loss(self._intact, after):
                raise UsageError(f"the folder {self._root}/ {loss}")
        total = 0
        planned = self._db.execute("SELECT path FROM plan ORDER BY number")
        for (_, content), (path,) in zip(self._documents(), planned, strict=True):
            self._put(path, content)
            total += 1
        with self._db:
            self._sweep()
        notes = {
            "Items left out, for lack of a url or a text": self._unfit,
            "Items under another name, since a file of yours was in the way": self._displaced,
        }
        return total, [f"{note}: {number:,}." for note, number in notes.items() if number]

    def _documents(self) -> Iterator[tuple[str, bytes]]:
        self._unfit = 0
        for item in self._source.rows():
            fields = json.loads(item.data)
            url = fields.get("url")
            text = fields.pop("text", None)
            if isinstance(url, str) and isinstance(text, str) and url and text:
                content = front_matter.dump(fields) + text
                yield url.encode(errors="replace").decode(), content.encode(errors="replace")
            else:
                self._unfit += 1

    def _plan(self) -> None:
        """An item keeps its own file, else one of its URL's, else takes a new one."""
        db = self._db
        rows = ((url, _digest(content)) for url, content in self._documents())
        db.executemany("INSERT INTO items (url, digest) VALUES (?, ?)", rows)
        mine = "SELECT path, url, digest FROM written WHERE job = ?"
        intact = (row for row in db.execute(mine, [self._job]) if self._found(row[0]) == row[2])
        self._intact = db.executemany("INSERT INTO free VALUES (?, ?, ?)", intact).rowcount
        unplaced = "SELECT * FROM items WHERE number NOT IN (SELECT number FROM plan)"
        for match in ("url = :url AND digest = :digest", "url = :url"):
            for number, url, digest in db.execute(unplaced):
                query = f"SELECT path FROM free WHERE {match} LIMIT 1"
                for (path,) in db.execute(query, {"url": url, "digest": digest}).fetchall():
                    db.execute("DELETE FROM free WHERE path = ?", [path])
                    db.execute("INSERT INTO plan VALUES (?, ?)", [number, path])
        for number, url, digest in db.execute(unplaced):
            db.execute("INSERT INTO plan VALUES (?, ?)", [number, self._new_path(url, digest)])
        db.execute(
            "INSERT OR IGNORE INTO written "
            "SELECT path, digest, ?, url FROM plan JOIN items USING (number)",
            [self._job],
        )

    def _new_path(self, url: str, digest: bytes) -> str:
        db = self._db
        stem = paths.stem_of(url)
        if is_displaced := not self._is_reachable(stem):
            stem = paths.flat_stem_of(url)
        [tried] = db.execute("SELECT tried FROM stems WHERE stem = ?", [stem]).fetchone() or [0]
        taken = (
            "SELECT 1 FROM plan WHERE path = :path UNION ALL SELECT 1 FROM free WHERE path = :path "
            "UNION ALL SELECT 1 FROM written WHERE path = :path AND job != :job"
        )
        for number in count(tried + 1):
            path = f"{stem}.md" if number == 1 else f"{stem}~{number}.md"
            if not db.execute(taken, {"path": path, "job": self._job}).fetchone():
                if not os.path.lexists(self._root / path) or self._found(path) == digest:
                    break
                is_displaced = True
        db.execute("REPLACE INTO stems VALUES (?, ?)", [stem, number])
        self._displaced += is_displaced
        return path

    def _is_reachable(self, path: str) -> bool:
        """Whether the way to it stays inside, with no symbolic link or file for a folder."""
        folder = self._root
        for part in path.split("/")[:-1]:
            folder /= part
            if part in ("", "..") or folder.is_symlink() or folder.is_file():
                return False
        return True

    def _found(self, path: str) -> bytes | None:
        """The digest of the ordinary file that is there now."""
        file = self._root / path
        if not self._is_reachable(path) or file.is_symlink() or not file.is_file():
            return None
        with file.open("rb") as opened:
            return hashlib.file_digest(opened, "sha256").digest()

    def _put(self, path: str, content: bytes) -> None:
        if (found := self._found(path)) == _digest(content):
            return
        file = self._root / path
        draft = self._root / _STATE / _DRAFT
        ours = self._db.execute(
            "SELECT 1 FROM written WHERE (path, digest) = (?, ?)", [path, found]
        )
        if not self._is_reachable(path) or (os.path.lexists(file) and not ours.fetchall()):
            raise Halted(f"{file} changed during the export, and was left alone; export again")
        file.parent.mkdir(parents=True, exist_ok=True)
        draft.unlink(missing_ok=True)
        with draft.open("xb") as opened:
            opened.write(content)
            opened.flush()
            disk.sync(opened.fileno())
        draft.replace(file)

    def _sweep(self) -> None:
        """Remove the files of gone items, and forget those and older versions."""
        stale = (
            "FROM written WHERE job = ? AND NOT EXISTS (SELECT 1 FROM plan JOIN items "
            "USING (number) WHERE plan.path = written.path AND items.digest = written.digest)"
        )
        for path, digest in self._db.execute(f"SELECT path, digest {stale}", [self._job]):
            if self._found(path) == digest:
                (self._root / path).unlink()
            if self._is_reachable(path):
                for folder in Path(path).parents[:-1]:
                    with suppress(OSError):  # it is not empty
                        (self._root / folder).rmdir()
        self._db.execute(f"DELETE {stale}", [self._job])
        (self._root / _STATE / _DRAFT).unlink(missing_ok=True)


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()
