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
# What a further member opens with, where one may follow the first.
_MAGIC = {"gzip": b"\x1f\x8b", "x-gzip": b"\x1f\x8b", "zstd": b"\x28\xb5\x2f\xfd"}


def too_large(limit: int) -> Fail:
    return Fail(f"the body is larger than max_body ({limit:,} bytes)", cause="over max_body")


def decode(head: Page, body: bytes, limit: int) -> bytes:
    if not (head.header("content-encoding") and (decoder := Decoder(head)).layers):
        return body
    decoded = bytearray()
    for piece in decoder.feed(body):
        if len(decoded) + len(piece) > limit:
            raise too_large(limit)
        decoded += piece
    decoder.finish()
    return bytes(decoded)


class Decoder:
    """An unknown encoding is taken for a mislabelled plain body, as browsers take it."""

    def __init__(self, head: Page) -> None:
        listed = ",".join(value for name, value in head.headers if name == "content-encoding")
        names = [name.strip() for name in reversed(listed.lower().split(","))]
        self.layers = [_Layer(name) for name in names if name in (*_MAGIC, "deflate", "br")]
        if len(self.layers) > _MAX_LAYERS:
            raise Fail(f"the body is compressed over {_MAX_LAYERS} times", cause="bad encoding")

    def feed(self, chunk: bytes) -> Iterable[bytes]:
        pieces: Iterable[bytes] = [chunk]
        for layer in self.layers:
            pieces = layer.feed(pieces)
        return pieces

    def finish(self) -> None:
        if any(layer.stream for layer in self.layers):
            raise NetworkError(Fault.BROKEN, "the compressed body is cut short")


class _Layer:
    def __init__(self, encoding: str) -> None:
        self.stream: Any = None  # of the member that is open
        self._encoding = encoding
        self._after: bytes | None = None  # the first bytes after the last member

    def feed(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        try:
            for chunk in chunks:
                yield from self._inflate(chunk)
        except (zlib.error, zstd.ZstdError, brotli.error) as error:
            why = f"the {self._encoding} body is corrupt: {error}"
            raise NetworkError(Fault.BROKEN, why) from None

    def _inflate(self, data: bytes) -> Iterator[bytes]:
        while data or self.stream:
            if not self.stream:
                if self._after is not None:
                    data, magic = self._after + data, _MAGIC.get(self._encoding, b"")
                    if not (magic and data.startswith(magic)):
                        self._after = data[: len(magic)]
                        return
                self.stream = self._open(data[0])
            piece = self.stream.decompress(data, _STEP)
            data = getattr(self.stream, "unconsumed_tail", b"")
            yield piece
            if self.stream.eof:
                data, self.stream, self._after = self.stream.unused_data, None, b""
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


class _Unbrotli:
    """Brotli, with the interface that the others share."""

    eof, unused_data = False, b""

    def __init__(self) -> None:
        self._stream = brotli.Decompressor()

    def decompress(self, data: bytes, max_length: int) -> bytes:
        piece: bytes = self._stream.process(data, output_buffer_limit=max_length)
        self.eof = self._stream.is_finished()
        return piece
