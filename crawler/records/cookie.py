"""A cookie, and its stored form."""

import json
from typing import NamedTuple, Self

CookieKey = tuple[str, str, str]


class Cookie(NamedTuple):
    """Bytes of its text that are not UTF-8 are held as by `surrogateescape`."""

    domain: str  # begins with a dot if it is for subdomains too
    path: str
    name: str
    value: str
    secure: bool = False
    http_only: bool = False
    expires: float | None = None
    created: float = 0

    @property
    def key(self) -> CookieKey:
        return self.domain, self.path, self.name

    def is_expired(self, now: float) -> bool:
        return self.expires is not None and self.expires <= now

    def matches(self, hostname: str, path: str) -> bool:
        is_wide = self.domain.startswith(".")
        is_host = f".{hostname}".endswith(self.domain) if is_wide else hostname == self.domain
        return is_host and self.covers(path)

    def covers(self, path: str) -> bool:
        return path == self.path or path.startswith(self.path.removesuffix("/") + "/")

    def pack(self) -> str:
        return json.dumps(self)

    @classmethod
    def unpack(cls, packed: str) -> Self:
        return cls(*json.loads(packed))
