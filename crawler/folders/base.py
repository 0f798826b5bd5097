"""What a disk and a bucket have in common. Any of it may block."""

import hashlib
from collections.abc import Iterable
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO, Protocol, cast


class Folder(Protocol):
    """A file's name may have folders in it."""

    is_remote: bool

    def address(self, name: str = "") -> str: ...

    def scratch(self) -> Path:
        """Where on this machine a file may grow, until `take` is given it. It may not exist yet."""

    def check(self) -> None:
        """Refuse a folder that can never be written. One that is only out of reach is let pass."""

    def size(self, name: str) -> int | None:
        """None if there is no such file."""

    def open(self, name: str) -> BinaryIO: ...

    def names(self) -> Iterable[str]:
        """Of the files that are directly in it."""

    def names_under(self, folder: str) -> Iterable[str]:
        """Of the files at any depth in that folder."""

    def take(self, file: Path, name: str) -> None:
        """Move a file of this machine in. It appears whole, and outlasts a loss of power."""

    def move(self, name: str, to: str) -> None: ...

    def remove(self, name: str) -> None:
        """It need not exist, and nor need the folder of `clear`."""

    def clear(self, folder: str) -> None: ...


def sha256(file: BinaryIO) -> str:
    return hashlib.file_digest(cast(BufferedReader, file), "sha256").hexdigest()
