"""What a server answered, and its stored form."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, NamedTuple, Self

import msgspec

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd


class PackedPage(NamedTuple):
    head: str
    body: bytes


class StoredPage(NamedTuple):
    """A large body is left empty, and read only if it is needed."""

    work: int
    head: str
    body: bytes


@dataclass(slots=True)
class Page:
    """`content` is decompressed. Header names are lower case, and values Latin-1, as sent."""

    url: str
    status: int
    headers: list[tuple[str, str]] = field(default_factory=list)
    content: bytes = b""
    rendered: bool = False  # the content is a browser's DOM in UTF-8, whatever it declares

    def header(self, name: str) -> str | None:
        for present, value in self.headers:
            if present == name:
                return value
        return None

    @property
    def is_redirect(self) -> bool:
        return self.status in (301, 302, 303, 307, 308) and self.header("location") is not None

    def head(self) -> str:
        # Cookies have their own table. Leaving them out here keeps them out of WARC exports.
        headers = [pair for pair in self.headers if pair[0] != "set-cookie"]
        return msgspec.json.encode([self.url, self.status, headers, self.rendered]).decode()

    @classmethod
    def unpack(cls, packed: PackedPage | StoredPage) -> Self:
        url, status, headers, rendered = msgspec.json.decode(packed.head)
        pairs = [(name, value) for name, value in headers]
        return cls(url, status, pairs, packed.body and zstd.decompress(packed.body), rendered)


def pack(pages: list[Page]) -> Iterator[PackedPage]:
    """Compressing frees the GIL. With no Python between bodies, it is hardly taken back."""
    compressor: Any = zstd.ZstdCompressor(level=1)
    contents = [page.content for page in pages]
    bodies = [*map(compressor.compress, contents, repeat(compressor.FLUSH_FRAME))]
    return map(PackedPage, map(Page.head, pages), bodies)
