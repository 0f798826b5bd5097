"""Replacing a file whole or not at all, by way of a hidden draft beside it.

A draft is locked while it is written, so one that is not was left by a killed export.
"""

import fcntl
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from crawler import folders
from crawler.errors import UsageError
from crawler.process import disk


def check(target: str) -> None:
    """Refuse a file that could not be written."""
    if folders.is_bucket(target):
        folders.split(target)[0].check()
        return
    path = Path(target)
    if not path.parent.is_dir():
        raise UsageError(f"cannot write {path}: there is no folder {path.parent}")
    if path.is_dir():
        raise UsageError(f"cannot write {path}: it is a folder")
    try:
        with _draft_of(path.resolve()):
            pass
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def replacing(target: str) -> AbstractContextManager[BinaryIO]:
    return _in_bucket(target) if folders.is_bucket(target) else _on_disk(Path(target).resolve())


@contextmanager
def _on_disk(path: Path) -> Iterator[BinaryIO]:
    with _draft_of(path) as file:
        yield file
        file.flush()
        disk.sync(file.fileno())
        if path.exists():
            os.fchmod(file.fileno(), path.stat().st_mode)
        os.replace(file.name, path)


@contextmanager
def _in_bucket(target: str) -> Iterator[BinaryIO]:
    folder, name = folders.split(target)
    with _draft_of(folder.scratch() / "export") as file:
        yield file
        file.flush()
        folder.take(Path(file.name), name)


@contextmanager
def _draft_of(path: Path) -> Iterator[BinaryIO]:
    prefix = f".{path.name[:50]}."
    _sweep(path.parent, prefix)
    while True:
        draft = path.with_name(f"{prefix}{secrets.token_hex(4)}.tmp")
        with draft.open("x+b") as file:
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
