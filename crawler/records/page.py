"""What a server answered, and its stored form."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from io import BytesIO
from itertools import repeat
from typing import Any, NamedTuple, Self

import msgspec

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd


class Hop(NamedTuple):
    """A redirect that was followed. Its body is not kept."""

    url: str
    status: int
    headers: list[tuple[str, str]]


class SavedFile(NamedTuple):
    path: str
    sha256: str


class Captured(NamedTuple):
    """The answer to one of a rendered page's own requests."""

    method: str
    page: "Page"


class Part(NamedTuple):
    """The answer to a callback's `self.fetch`. Its request may hold a token, so that is a hash."""

    request: int
    head: str  # with no URL where that is the request's
    content: bytes


class _StoredPart(NamedTuple):
    request: int
    head: str
    size: int


class _Enclosure(NamedTuple):
    """A `Captured` as it is stored. Its content follows the page's, to be compressed with it."""

    method: str
    url: str
    status: int
    headers: list[tuple[str, str]]
    size: int


class _Extras(msgspec.Struct, omit_defaults=True, frozen=True):
    """What few pages have. Each is a field of `Page` too, and a new one needs a default."""

    history: Sequence[Hop] = ()
    file: SavedFile | None = None
    captured: Sequence[_Enclosure] = ()
    screenshot: str | None = None
    variant: int | None = None
    is_truncated: bool = False
    parts: Sequence[_StoredPart] = ()


class _Head(NamedTuple):
    url: str
    status: int
    headers: list[tuple[str, str]]
    rendered: bool
    extras: _Extras = _Extras()


_decode_head = msgspec.json.Decoder(_Head).decode


class PackedPage(NamedTuple):
    head: str
    body: bytes


class StoredPage(NamedTuple):
    """A large body is left empty, and read only if it is needed."""

    work: int
    draft: int
    head: str
    body: bytes
    fetched: float
    source: str | None = None  # the head of the row that redirects to it

    @property
    def history(self) -> Sequence[Hop]:
        return _decode_head(self.source or self.head).extras.history


@dataclass(slots=True)
class Page:
    """`content` is decompressed. Header names are lower case, and values Latin-1, as sent."""

    url: str
    status: int
    headers: list[tuple[str, str]] = field(default_factory=list)
    content: bytes = b""
    rendered: bool = False  # the content is a browser's DOM in UTF-8, whatever it declares
    history: Sequence[Hop] = ()
    file: SavedFile | None = None  # holds a download's content
    captured: Sequence[Captured] = ()
    screenshot: str | None = None  # a path
    variant: int | None = None  # a hash of the request's headers that its Vary names
    is_truncated: bool = False  # `body_types` left its body out
    parts: Sequence[Part] = ()
    fetched: float | None = None  # when the site gave or last confirmed it; its row stores that

    @classmethod
    def redirects_only(cls, history: Sequence[Hop]) -> Self:
        """What a row stores if its redirects led to another row's response, or to none."""
        return cls("", 0, history=history)

    def header(self, name: str) -> str | None:
        for present, value in self.headers:
            if present == name:
                return value
        return None

    @property
    def media_type(self) -> str:
        """Its Content-Type in lower case, without parameters."""
        return (self.header("content-type") or "").partition(";")[0].strip().lower()

    @property
    def is_redirect(self) -> bool:
        return self.status in (301, 302, 303, 307, 308) and self.header("location") is not None

    def as_hop(self) -> Hop:
        return Hop(self.url, self.status, _without_cookies(self.headers))

    def head(self) -> str:
        head: list[object] = [self.url, self.status, _without_cookies(self.headers), self.rendered]
        if (
            self.history
            or self.file
            or self.captured
            or self.screenshot
            or self.variant
            or self.is_truncated
            or self.parts
        ):
            enclosures = [
                _Enclosure(method, p.url, p.status, _without_cookies(p.headers), len(p.content))
                for method, p in self.captured
            ]
            head.append(
                _Extras(
                    self.history,
                    self.file,
                    enclosures or (),
                    self.screenshot,
                    self.variant,
                    self.is_truncated,
                    [_StoredPart(*one[:2], len(one.content)) for one in self.parts] or (),
                )
            )
        return msgspec.json.encode(head).decode()

    def body(self) -> bytes:
        """Its content, and then that of the responses which are stored with it."""
        others = [one.page.content for one in self.captured] + [one.content for one in self.parts]
        return b"".join([self.content, *others]) if others else self.content

    @classmethod
    def unpack(cls, packed: PackedPage | StoredPage) -> Self:
        return cls.of(packed.head, packed.body and zstd.decompress(packed.body))

    @classmethod
    def of(cls, head: str, content: bytes) -> Self:
        """From what `head` and `body` gave."""
        url, status, headers, rendered, extras = _decode_head(head)
        page = cls(url, status, headers, content, rendered, extras.history, extras.file)
        page.screenshot = extras.screenshot
        page.variant = extras.variant
        page.is_truncated = extras.is_truncated
        if extras.captured or extras.parts:
            body = BytesIO(content)
            others = sum(one.size for one in extras.captured) + sum(p.size for p in extras.parts)
            page.content = body.read(len(content) - others)
            page.captured = [
                Captured(one.method, Page(one.url, one.status, one.headers, body.read(one.size)))
                for one in extras.captured
            ]
            page.parts = [Part(one.request, one.head, body.read(one.size)) for one in extras.parts]
        return page


def is_redirects_only(head: str) -> bool:
    return head.startswith('["",')


def turns_to_get(method: str, status: int) -> bool:
    """Whether a redirect of this status is followed by a GET, without the request's body."""
    return method != "HEAD" if status == 303 else method == "POST" and status < 303


def _without_cookies(headers: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """They have their own table."""
    return [pair for pair in headers if pair[0] != "set-cookie"]


def pack(pages: list[Page]) -> Iterator[PackedPage]:
    """Compressing frees the GIL. With no Python between bodies, it is hardly taken back."""
    compressor: Any = zstd.ZstdCompressor(level=1)
    contents = [page.body() for page in pages]
    bodies = [*map(compressor.compress, contents, repeat(compressor.FLUSH_FRAME))]
    return map(PackedPage, map(Page.head, pages), bodies)
