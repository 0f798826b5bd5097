"""Decompressing a body within `max_body`.

httpx and libcurl inflate without bound, and pass some cut-off streams as whole.
"""

import zlib
from collections.abc import Callable
from typing import Any

import brotli

from crawler.errors import Fail
from crawler.fetch.backends.base import Fault, NetworkError
from crawler.records.page import Page, zstd

ENCODINGS = "gzip, deflate, br, zstd"

_STEP = 2**20


def too_large(limit: int) -> Fail:
    return Fail(f"the body is larger than max_body ({limit:,} bytes)", cause="over max_body")


def decode(head: Page, body: bytes, limit: int) -> bytes:
    if body and head.header("content-encoding"):
        listed = ",".join(value for name, value in head.headers if name == "content-encoding")
        for encoding in reversed(listed.lower().split(",")):
            body = decompress(body, encoding.strip(), limit)
    return body


def decompress(data: bytes, encoding: str, limit: int) -> bytes:
    """An unknown encoding is taken for a mislabelled plain body, as browsers take it."""
    try:
        if encoding in ("gzip", "x-gzip"):
            return _inflate(data, lambda: zlib.decompressobj(31), limit, b"\x1f\x8b")
        if encoding == "deflate":  # servers send it with and without zlib's header
            bits = 15 if data[:1] and data[0] & 0xF == 8 else -15
            return _inflate(data, lambda: zlib.decompressobj(bits), limit, None)
        if encoding == "zstd":
            return _inflate(data, zstd.ZstdDecompressor, limit, b"\x28\xb5\x2f\xfd")
        if encoding == "br":
            return _unbrotli(data, limit)
    except (zlib.error, zstd.ZstdError, brotli.error) as error:
        raise NetworkError(Fault.BROKEN, f"the {encoding} body is corrupt: {error}") from None
    return data


def _inflate(data: bytes, start: Callable[[], Any], limit: int, magic: bytes | None) -> bytes:
    """Further members may follow the first, each opening with `magic`."""
    body = bytearray()
    while True:
        stream = start()
        while not stream.eof:
            piece = stream.decompress(data, _STEP)
            data = getattr(stream, "unconsumed_tail", b"")
            _append(body, piece, limit, whole=stream.eof)
        data = stream.unused_data
        if not (magic and data.startswith(magic)):
            return bytes(body)


def _unbrotli(data: bytes, limit: int) -> bytes:
    body, stream = bytearray(), brotli.Decompressor()
    while not stream.is_finished():
        piece, data = stream.process(data, output_buffer_limit=_STEP), b""
        _append(body, piece, limit, whole=stream.is_finished())
    return bytes(body)


def _append(body: bytearray, piece: bytes, limit: int, *, whole: bool) -> None:
    if not piece and not whole:
        raise NetworkError(Fault.BROKEN, "the compressed body is cut short")
    if len(body) + len(piece) > limit:
        raise too_large(limit)
    body += piece
