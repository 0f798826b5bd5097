"""Replacing a file whole or not at all, by way of a hidden draft beside it.

A draft is locked while it is written, so one that is not was left by a killed export.
"""

import fcntl
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from crawler.process import disk


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    path = path.resolve()
    with draft_of(path) as file:
        yield file
        file.flush()
        disk.sync(file.fileno())
        if path.exists():
            os.fchmod(file.fileno(), path.stat().st_mode)
        os.replace(file.name, path)


@contextmanager
def draft_of(path: Path) -> Iterator[BinaryIO]:
    prefix = f".{path.name[:50]}."
    _sweep(path.parent, prefix)
    while True:
        draft = path.with_name(f"{prefix}{secrets.token_hex(4)}.tmp")
        with draft.open("xb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX)
                if draft.exists():  # or else another export swept it before it was locked
                    yield file
                    return
            finally:
                draft.unlink(missing_ok=True)


def _sweep(folder: Path, prefix: str) -> None:
    is_draft = re.compile(rf"{re.escape(prefix)}[0-9a-f]{{8}}\.tmp").fullmatch
    for draft in folder.glob(".*.tmp"):
        if is_draft(draft.name):
            with suppress(OSError), draft.open("r+b") as file:  # in use, gone or another user's
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                draft.unlink()
