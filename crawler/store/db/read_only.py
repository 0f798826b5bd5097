"""Reading a SQLite file on a full or read-only disk, where its `-shm` index cannot be made."""

import os
import sqlite3
from pathlib import Path

import sqlalchemy as sa

from crawler.errors import Halted

_UNWRITABLE = ("SQLITE_CANTOPEN", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY")


def is_unwritable(error: Halted) -> bool:
    original = getattr(error.__cause__, "orig", None)
    return getattr(original, "sqlite_errorname", "").startswith(_UNWRITABLE)


class ReadOnly:
    """`refusal` is how the usual way failed, and so the answer to any write."""

    def __init__(self, path: Path, refusal: Halted) -> None:
        self.refusal = refusal
        self._path = path.resolve()
        self._modified = self._path.stat().st_mtime_ns
        wal, shm = (Path(f"{self._path}-{side}") for side in ("wal", "shm"))
        self._is_locked = wal.exists() and shm.exists()
        if self._is_locked:
            self._options = "readonly_shm=1"
        elif not (wal.exists() and wal.stat().st_size):
            self._options = "immutable=1"
        elif not os.access(wal.parent, os.W_OK):  # or, blind to a writer, it might delete the WAL
            self._options = "vfs=unix-none"
        else:
            raise refusal
        self.engine = sa.create_engine("sqlite://", creator=self._connect, poolclass=sa.QueuePool)

    def _connect(self) -> sqlite3.Connection:
        uri = f"{self._path.as_uri()}?mode=ro&{self._options}"
        connection = sqlite3.connect(
            uri, 1, isolation_level=None, check_same_thread=False, uri=True
        )
        if not self._is_locked:
            connection.execute("PRAGMA locking_mode=EXCLUSIVE")  # keeps the WAL's index in memory
        return connection

    def check_unchanged(self) -> None:
        """With no lock, nothing kept a writer from changing pages under the reader."""
        if not self._is_locked and self._path.stat().st_mtime_ns != self._modified:
            raise Halted(f"the database {self._path} changed while it was read; run this again")
