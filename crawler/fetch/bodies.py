"""Decompressing a body, a bounded piece at a time.

httpx and libcurl inflate without bound, and pass some cut-off streams as whole.
"""

import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import brotli

from crawler.errors import Fail
from crawler.fetch.backends.base import Fault, NetworkError
from crawler.records.page import Page, zstd

ENCODINGS = "gzip, deflate, br, zstd"

_STEP = 2**20
_MAX_LAYERS = 5  # as in curl
_SKIPPABLE = tuple(bytes([first]) + b"\x2a\x4d\x18" for first in range(0x50, 0x60))  # RFC 8878
# What a further member opens with, where one may follow the first.
_MAGIC = {
    "gzip": (b"\x1f\x8b",),
    "x-gzip": (b"\x1f\x8b",),
    "zstd": (b"\x28\xb5\x2f\xfd", *_SKIPPABLE),
    "deflate": (),
    "br": (),
}
_LONGEST_MAGIC = 4
_MOST_AFTER_BROTLI = 1024  # bytes


def too_large(limit: int) -> Fail:
    return Fail(f"the body is larger than max_body ({limit:,} bytes)", cause="over max_body")


def decode(head: Page, body: bytes, limit: int) -> bytes:
    if not (head.header("content-encoding") and (decoder := Decoder(head, is_hasty=True)).layers):
        return body
    try:
        return _decode(decoder, body, limit)
    except NetworkError:
        return _decode(Decoder(head), body, limit)


def _decode(decoder: "Decoder", body: bytes, limit: int) -> bytes:
    decoded = bytearray()
    for piece in decoder.feed(body):
        if len(decoded) + len(piece) > limit:
            raise too_large(limit)
        decoded += piece
    decoder.finish()
    return bytes(decoded)


class Decoder:
    """As in browsers, an unknown encoding means none, and what follows the end is ignored.

    One that `is_hasty` takes anything after a brotli stream for damage.
    """

    def __init__(self, head: Page, *, is_hasty: bool = False) -> None:
        listed = ",".join(value for name, value in head.headers if name == "content-encoding")
        names = [name.strip() for name in reversed(listed.lower().split(","))]
        self.layers = [_Layer(name, is_hasty=is_hasty) for name in names if name in _MAGIC]
        if len(self.layers) > _MAX_LAYERS:
            raise Fail(f"the body is compressed over {_MAX_LAYERS} times", cause="bad encoding")

    def feed(self, chunk: bytes) -> Iterable[bytes]:
        pieces: Iterable[bytes] = [chunk]
        for layer in self.layers:
            pieces = layer.feed(pieces)
        return pieces

    def finish(self) -> None:
        if any(layer.is_open for layer in self.layers):
            raise NetworkError(Fault.BROKEN, "the compressed body is cut short")


class _Layer:
    def __init__(self, encoding: str, *, is_hasty: bool) -> None:
        self._encoding = encoding
        self._magic = _MAGIC[encoding]
        self._creeps = encoding == "br" and not is_hasty
        self._stream: Any = None  # of the member that is open
        self._after: bytes | None = None  # the first bytes after the last member

    @property
    def is_open(self) -> bool:
        after = self._after
        return bool(self._stream or (after and any(one.startswith(after) for one in self._magic)))

    def feed(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        try:
            for chunk in _with_ends_by_byte(chunks) if self._creeps else chunks:
                yield from self._inflate(chunk)
        except (zlib.error, zstd.ZstdError, brotli.error) as error:
            why = f"the {self._encoding} body is corrupt: {error}"
            raise NetworkError(Fault.BROKEN, why) from None

    def _inflate(self, data: bytes) -> Iterator[bytes]:
        while data or self._stream:
            if not self._stream:
                if self._after is not None:
                    data = self._after + data
                    if not data.startswith(self._magic):
                        self._after = data[:_LONGEST_MAGIC]
                        return
                self._stream = self._open(data[0])
            piece = self._stream.decompress(data, _STEP)
            data = getattr(self._stream, "unconsumed_tail", b"")
            yield piece
            if self._stream.eof:
                data = self._stream.unused_data
                self._stream = None
                self._after = b""
            elif not (piece or data):
                return

    def _open(self, first_byte: int) -> Any:
        match self._encoding:
            case "deflate":  # servers send it with and without zlib's header
                return zlib.decompressobj(15 if first_byte & 0xF == 8 else -15)
            case "zstd":
                return zstd.ZstdDecompressor()
            case "br":
                return _Unbrotli()
        return zlib.decompressobj(31)


def _with_ends_by_byte(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """brotli loses a whole chunk that runs past the end of its stream."""
    for chunk in chunks:
        yield chunk[:-_MOST_AFTER_BROTLI]
        yield from (bytes([byte]) for byte in chunk[-_MOST_AFTER_BROTLI:])


class _Unbrotli:
    """Brotli, with the interface that the others share."""

    eof = False
    unused_data = b""

    def __init__(self) -> None:
        self._stream = brotli.Decompressor()

    def decompress(self, data: bytes, max_length: int) -> bytes:
        piece: bytes = self._stream.process(data, output_buffer_limit=max_length)
        self.eof = self._stream.is_finished()
        return piece
