"""Saving a response as a file.

A file grows in `.partial/`, beside the validator of the version it belongs to, and is renamed into
place once it is whole and on disk. A crash leaves a prefix, which the next attempt continues.
"""

import asyncio
import errno
import fcntl
import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from email.message import Message
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote

from pathvalidate import sanitize_filename

from crawler.errors import Halted, Postponed, Retry, Wait
from crawler.fetch import bodies
from crawler.fetch.backends.base import Fault, NetworkError
from crawler.records.page import Page, SavedFile
from crawler.text import printable

_MAX_STEM = 150  # bytes
_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+|\*)")


class FileDownload:
    """A `Sink`. `tag` is unique to the download, and in the file's name, so no two collide."""

    _head: Page
    _file: BinaryIO

    def __init__(self, folder: Path, tag: str, name: str | None, max_body: int) -> None:
        self.grew = False  # this attempt added bytes that the next can keep
        self._folder, self._tag, self._name, self._max_body = folder, tag, name, max_body
        self._part = folder / ".partial" / tag
        self._validator = self._part.with_suffix(".validator")
        self._offset = 0
        self._opened = ExitStack()
        self._total = "*"
        self._encoded: bytearray | None = None  # a compressed body, which cannot be continued

    def headers(self) -> dict[str, str]:
        headers = {"Accept": "*/*", "Accept-Encoding": "identity"}
        if self._part.exists() and self._validator.exists():
            # Asking for the last byte again keeps the range valid when the part is whole.
            self._offset = max(0, self._part.stat().st_size - 1)
            if validator := self._validator.read_text("latin-1"):
                headers |= {"Range": f"bytes={self._offset}-", "If-Range": validator}
        return headers

    def discard(self) -> None:
        self._validator.unlink(missing_ok=True)
        self._part.unlink(missing_ok=True)

    def open(self, head: Page) -> None:
        self._head, self._total, self._encoded = head, "*", None
        with self._writing():
            self._part.parent.mkdir(parents=True, exist_ok=True)
            self._file = self._opened.enter_context(self._part.open("ab"))
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._begin(self._file, head)

    def write(self, chunk: bytes) -> None:
        if self._encoded is None:
            with self._writing():
                self._file.write(chunk)
                self.grew = self._head.status == 206 and self._file.tell() > self._offset + 1
        elif len(self._encoded) + len(chunk) > self._max_body:
            raise bodies.too_large(self._max_body)
        else:
            self._encoded += chunk

    def close(self, *, whole: bool) -> None:
        with self._writing(), self._opened:
            if whole and self._encoded is not None:
                self._file.write(bodies.decode(self._head, bytes(self._encoded), self._max_body))
            elif whole and self._total != "*":
                self._file.flush()
                if self._part.stat().st_size != int(self._total):
                    raise NetworkError(Fault.BROKEN, "the range ended before the file did")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno == errno.EWOULDBLOCK:
                raise Postponed(Wait.FILE_IN_USE) from None
            raise Halted(f"cannot write in {self._folder}: {error.strerror}") from None

    def _begin(self, file: BinaryIO, page: Page) -> None:
        validator = _validator(page)
        if page.status == 206:
            span = _RANGE.fullmatch(page.header("content-range") or "")
            same = self._validator.exists() and self._validator.read_text("latin-1")
            if not span or int(span[1]) != self._offset or validator not in ("", same):
                self.discard()
                raise Retry(cause="wrong range", status=page.status)
            file.truncate(self._offset)
            self._total = span[2]
        else:
            file.truncate(0)
            os.fsync(file.fileno())  # old bytes must be gone before a new validator vouches
            self._validator.write_text(validator, "latin-1")
        if (page.header("content-encoding") or "identity") != "identity" and not _is_archive(page):
            self._validator.unlink()
            self._encoded = bytearray()

    def path(self, page: Page) -> Path:
        return self._folder / self._file_name(page)

    async def publish(self, page: Page) -> None:
        with self._writing():
            await asyncio.to_thread(self._publish, self.path(page))

    def _publish(self, path: Path) -> None:
        _sync(self._part)
        self._part.replace(path)
        self._validator.unlink(missing_ok=True)
        _sync(self._folder)

    async def describe(self, page: Page) -> dict[str, Any]:
        """The fields of its item. The page is told where its content is."""
        with (path := self.path(page)).open("rb") as file:
            checksum = await asyncio.to_thread(hashlib.file_digest, file, "sha256")
        page.file = SavedFile(str(path.absolute()), checksum.hexdigest())
        return {"path": str(path), "size": path.stat().st_size, "sha256": checksum.hexdigest()}

    def _file_name(self, page: Page) -> str:
        offer = Message()
        disposition = page.header("content-disposition") or ""
        offer["content-disposition"] = disposition.encode("latin-1").decode(errors="replace")
        name = self._name or offer.get_filename() or unquote(page.url.partition("?")[0])
        last = printable(re.split(r"[/\\]", name)[-1])
        stem, suffix = os.path.splitext(sanitize_filename(last, max_len=1000).lstrip(".- "))
        stem = stem.encode()[:_MAX_STEM].decode(errors="ignore")
        return f"{stem or 'file'}-{self._tag}{suffix[:16]}"


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _validator(page: Page) -> str:
    etag = page.header("etag") or "W/"
    return (page.header("last-modified") or "") if etag.startswith("W/") else etag


def _is_archive(page: Page) -> bool:
    """Servers label `.gz` files as encoded, though the user wants them as they are."""
    return page.url.partition("?")[0].endswith((".gz", ".tgz", ".br", ".zst"))
