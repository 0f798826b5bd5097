"""Receiving a response as a file.

A file grows on this machine, beside a note of the version it belongs to, until `placing` moves it.
A crash leaves a prefix, which the next attempt continues.
"""

import errno
import fcntl
import os
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import BytesIO
from typing import BinaryIO

import msgspec

from crawler.errors import Fail, Halted, Postponed, Retry, Wait
from crawler.fetch import bodies
from crawler.fetch.backends.base import Fault, NetworkError
from crawler.fetch.downloads import file_names
from crawler.fetch.downloads.ranges import Span, Version
from crawler.folders import Folder
from crawler.process import disk
from crawler.records.page import Page

# Against bombs: past this many bytes, a file may be only so many times what was sent.
_FREELY_DECODED = 2**30
_MAX_RATIO = 100
_SMALL = 2**16  # bytes of a file that arrives in memory, so that the event loop touches no disk
_SHOWN = 2**20  # bytes of a file that hooks get
_GZIP = (".gz", ".tgz", ".svgz")
_SUFFIXES_OF = {"gzip": _GZIP, "x-gzip": _GZIP, "br": (".br",), "zstd": (".zst", ".tzst")}


class FileDownload:
    """A `Sink`."""

    _file: BinaryIO
    _head: Page

    def __init__(self, folder: Folder, tag: str, name: str | None, max_body: int) -> None:
        self.grew = False  # this attempt added bytes that the next can keep
        self._folder = folder
        self._name = name
        self._max_body = max_body
        with writing_in(folder):
            self.part = folder.scratch() / tag
        self._note = self.part.with_suffix(".validator")
        self._url = ""  # of the latest hop
        self._resumed: Version | None = None  # whose rest that hop asked for
        self._offset = 0
        self._opened = ExitStack()
        self._size: int | None = None  # of the whole file, or the least that it may have
        self._decoder: bodies.Decoder | None = None  # of a body that cannot be continued
        self._unsure: bodies.Decoder | None = None  # of an archive, until its first bytes come
        self._small: BytesIO | None = None
        self._received = 0
        self._continues = False  # the response is the range that was asked for

    def headers(self, url: str) -> dict[str, str]:
        headers = {"Accept": "*/*", "Accept-Encoding": "identity"}
        self._url = url
        self._resumed = None
        self._offset = 0
        if self.part.exists() and (version := self._version()) and version.is_from(url):
            # Asking for the last byte again keeps the range valid when the part is whole.
            self._resumed = version
            self._offset = max(0, self.part.stat().st_size - 1)
            headers |= {"Range": f"bytes={self._offset}-", "If-Range": version.validator}
        return headers

    def _version(self) -> Version | None:
        try:
            return msgspec.json.decode(self._note.read_bytes(), type=Version | None)
        except (FileNotFoundError, msgspec.DecodeError):  # a crash may have torn it
            return None

    def discard(self) -> None:
        self._note.unlink(missing_ok=True)
        self.part.unlink(missing_ok=True)

    def open(self, head: Page) -> None:
        self._size = None
        self._decoder = None
        self._received = 0
        length = head.header("content-length") or ""
        is_plain = head.status == 200 and not head.header("content-encoding")
        is_small = length.isdecimal() and float(length) <= _SMALL
        self._small = BytesIO() if is_plain and is_small and not self._resumed else None
        if self._small:
            self._file = self._small
            self._head = head
        else:
            self._open_part(head)

    def _open_part(self, head: Page) -> None:
        with writing_in(self._folder):
            self._file = self._opened.enter_context(self._locked_part())
            self._begin(self._file, head)

    @contextmanager
    def _locked_part(self) -> Iterator[BinaryIO]:
        if not self.part.parent.exists():
            self.part.parent.mkdir(parents=True, exist_ok=True)
        with self.part.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield file

    def finish(self) -> None:
        """Put the whole file at `part`, if it is not there yet. This may block."""
        if self._small:
            with self._locked_part() as file:
                self._note.unlink(missing_ok=True)
                if file.tell():
                    file.truncate(0)
                file.write(self._small.getvalue())
        else:
            self._note.unlink(missing_ok=True)

    def write(self, chunk: bytes) -> None:
        with writing_in(self._folder):
            if self._unsure and _holds_gzip(chunk):  # so it was packed again to be sent
                self._decoder = self._unsure
                self._vouch(None)
            self._unsure = None
            if self._decoder:
                self._decode(self._decoder, chunk)
            else:
                self._file.write(chunk)
                self.grew = self._continues and self._file.tell() > self._offset + 1

    def _decode(self, decoder: bodies.Decoder, chunk: bytes) -> None:
        self._received += len(chunk)
        limit = max(self._max_body, _FREELY_DECODED, _MAX_RATIO * self._received)
        for piece in decoder.feed(chunk):
            if self._file.tell() + len(piece) > limit:
                self.discard()
                why = f"the file unpacks to over {_MAX_RATIO} times its size, past {limit:,} bytes"
                raise Fail(why, cause="compression bomb")
            self._file.write(piece)

    def close(self, *, whole: bool) -> None:
        if self._small and not whole:  # for the next attempt to continue
            received = self._small.getvalue()
            self._small = None
            self._open_part(self._head)
            self.write(received)
        with writing_in(self._folder), self._opened:
            if whole and self._decoder:
                self._decoder.finish()
            elif whole and self._size not in (None, self._file.tell()):
                raise NetworkError(Fault.BROKEN, "the range ended before the file did")

    def _begin(self, file: BinaryIO, head: Page) -> None:
        span = self._checked_span(file, head) if head.status == 206 else None
        resumed = self._resumed if span else None
        if resumed:
            head.headers += resumed.omitted_from(head)
        decoder = bodies.Decoder(head)
        is_archive = self._is_archive(head)
        self._decoder = decoder if decoder.layers and not (is_archive or resumed) else None
        self._unsure = decoder if is_archive and not resumed else None
        if span:
            self._size = (resumed and resumed.total) or span.least_total
        self._continues = resumed is not None
        start = span.first if span else 0
        had_bytes = file.seek(0, os.SEEK_END) > 0
        file.truncate(start)
        file.seek(start)
        if had_bytes and not resumed:
            disk.sync(file.fileno())  # they must be gone before a new note vouches
        if not resumed:
            self._vouch(None if self._decoder else Version.of(self._url, head, span))
        elif span and span.total and not resumed.total:
            self._vouch(msgspec.structs.replace(resumed, total=span.total))

    def _is_archive(self, head: Page) -> bool:
        """Servers label a `.gz` file as encoded. Unpacked, it would not be what its name says."""
        suffixes = _SUFFIXES_OF.get((head.header("content-encoding") or "").lower(), ())
        names = self._name or "", file_names.offered(head)
        return any(name.lower().endswith(suffixes) for name in names)

    def _checked_span(self, file: BinaryIO, head: Page) -> Span:
        span = Span.of(head)
        resumed = self._resumed
        # Another process may have written since the request was made.
        is_as_left = self._version() == resumed and file.seek(0, os.SEEK_END) >= self._offset
        is_joinable = span and (not resumed or (is_as_left and resumed.has_part(head, span)))
        if span and span.first == self._offset and is_joinable:
            return span
        self.discard()
        raise Retry(cause="wrong range", status=head.status)

    def _vouch(self, version: Version | None) -> None:
        self._note.write_bytes(msgspec.json.encode(version))

    def start(self) -> bytes:
        """Of the file that has just arrived."""
        if self._small:
            return self._small.getvalue()
        with writing_in(self._folder), self.part.open("rb") as file:
            return file.read(_SHOWN)


@contextmanager
def writing_in(folder: Folder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno == errno.EWOULDBLOCK:
            raise Postponed(Wait.FILE_IN_USE) from None
        raise Halted(f"cannot write in {folder.address()}: {error.strerror}") from None


def _holds_gzip(start: bytes) -> bool:
    """Whether this is the start of a gzip stream with another inside it."""
    try:
        return zlib.decompressobj(31).decompress(start, 2) == b"\x1f\x8b"
    except zlib.error:
        return False
