"""What a row stores of a request besides its URL and its callback, and the one codec for it."""

import base64
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

from crawler.records import fieldtypes, jsontext
from crawler.records.work import MERGED, Tallies
from crawler.text.secrets import redact


class Spec(NamedTuple):
    """Stored as a JSON object without its defaults, or as null if that is empty."""

    via: str | None = None  # the URL that redirects to it
    referrer: Sequence[str] = ()  # the policy, and the URL unless that is its parent's
    method: str = "GET"
    headers: Mapping[str, str] = {}
    body: bytes = b""
    meta: Mapping[str, Any] = {}
    meta_types: fieldtypes.Types | None = None
    errback: str | None = None
    body_types: Sequence[str] | None = None
    render: bool | Literal["optional"] = False
    wait_for: str | None = None
    actions: str | None = None
    capture: Sequence[str] = []
    screenshot: bool = False
    ignore_include: bool = False
    reuse: bool = False
    name: str | None = None  # of a download's file
    session: str | None = None
    key: str | None = None  # its own, if it has a session, since the row's key then names that

    def pack(self, dump: Callable[[Any, str], str] = jsontext.dump) -> str | None:
        if self == _PLAIN:
            return None
        fields = zip(self._fields, self, _PLAIN, strict=True)
        given = {name: value for name, value, default in fields if value != default}
        if self.body:
            given["body"] = base64.b64encode(self.body).decode()
        packed = dump(given, "the request")  # first, since it refuses a `meta` that holds itself
        if typed := fieldtypes.of(self.meta):
            return dump(given | {"meta_types": typed}, "the request")
        return packed

    @classmethod
    def unpack(cls, packed: str | None) -> Self:
        if not packed:
            return cls()
        given = json.loads(packed)
        if "body" in given:
            given["body"] = base64.b64decode(given["body"])
        return cls(**given)

    def as_asked(self) -> Self:
        """A request is the same from whichever page it comes."""
        return self._replace(referrer=())

    def as_sent(self) -> Self:
        """The part that the site sees."""
        bare = self._replace(meta={}, meta_types=None)
        return bare._replace(referrer=(), via=None, errback=None, ignore_include=False)


_PLAIN = Spec()


class Extras(NamedTuple):
    """Hashes of what a request has that is no part of its identity. Each is 0 for the default."""

    callback: int = 0
    meta: int = 0
    headers: int = 0
    keyed_url: int = 0  # its URL, if a key stands in for that

    @classmethod
    def of(
        cls,
        callback: str,
        meta: Mapping[str, Any],
        headers: Mapping[str, str],
        keyed_url: str | None,
    ) -> Self:
        # A request is the same from whichever page it comes.
        chosen = frozenset(pair for pair in headers.items() if pair[0] != "Referer")
        return cls(
            callback=hash(callback) if callback != "parse" else 0,
            meta=hash(str(sorted(map(str, meta.items())))) if meta else 0,
            headers=hash(chosen) if chosen else 0,
            keyed_url=hash(keyed_url) if keyed_url else 0,
        )

    def count_loss(self, kept: "Extras", url: str, tallies: Tallies, *, is_sibling: bool) -> None:
        """A bare link loses nothing, unless its own page also asked with other headers."""
        has_lost = any(own and own != other for own, other in zip(self[:3], kept[:3], strict=True))
        if has_lost or (is_sibling and self.headers != kept.headers):
            tallies.count_case(MERGED, redact(url))
        elif self.keyed_url and kept.keyed_url not in (0, self.keyed_url):
            tallies["dropped", "requests with the key of another URL"] += 1
