"""A folder of this machine."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from crawler.process import disk


class Disk:
    is_remote = False

    def __init__(self, root: Path) -> None:
        self._root = root

    def address(self, name: str = "") -> str:
        return str(self._root / name)

    def scratch(self) -> Path:
        return self._root / ".partial"

    def check(self) -> None:
        """It is made with its first file."""

    def size(self, name: str) -> int | None:
        try:
            return (self._root / name).stat().st_size
        except (FileNotFoundError, NotADirectoryError):
            return None

    def open(self, name: str) -> BinaryIO:
        return (self._root / name).open("rb")

    def names(self) -> Iterator[str]:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            yield from os.listdir(self._root)

    def names_under(self, folder: str) -> list[str]:
        return [
            str(Path(inner, name).relative_to(self._root))
            for inner, _, names in os.walk(self._root / folder)
            for name in names
        ]

    def take(self, file: Path, name: str) -> None:
        path = self._root / name
        if "/" in name:
            path.parent.mkdir(parents=True, exist_ok=True)
        _sync(file)
        file.replace(path)
        for folder in Path(name).parents:
            _sync(self._root / folder)

    def move(self, name: str, to: str) -> None:
        (self._root / name).replace(self._root / to)

    def remove(self, name: str) -> None:
        (self._root / name).unlink(missing_ok=True)

    def clear(self, folder: str) -> None:
        shutil.rmtree(self._root / folder, ignore_errors=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        disk.sync(descriptor)
    finally:
        os.close(descriptor)
