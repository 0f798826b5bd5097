"""The Referer header, by the W3C's Referrer Policy."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from crawler import urls
from crawler.text.secrets import redact

DEFAULT = "strict-origin-when-cross-origin"
NONE = "no-referrer"

_MAX_LENGTH = 4096
_NOTHING, _ORIGIN, _URL = range(3)
# What goes to the page's own origin, to another, and from https to http.
_POLICIES = {
    DEFAULT: (_URL, _ORIGIN, _NOTHING),
    NONE: (_NOTHING, _NOTHING, _NOTHING),
    "no-referrer-when-downgrade": (_URL, _URL, _NOTHING),
    "same-origin": (_URL, _NOTHING, _NOTHING),
    "origin": (_ORIGIN, _ORIGIN, _ORIGIN),
    "strict-origin": (_ORIGIN, _ORIGIN, _NOTHING),
    "origin-when-cross-origin": (_URL, _ORIGIN, _ORIGIN),
    "unsafe-url": (_URL, _URL, _URL),
}
_OLD_NAMES = {  # which only markup may use
    "never": NONE,
    "always": "unsafe-url",
    "default": DEFAULT,
    "origin-when-crossorigin": "origin-when-cross-origin",
}


class Referrer(NamedTuple):
    """The page that a request comes from."""

    url: str
    policy: str = DEFAULT

    def header(self, target: str) -> str | None:
        origin, whole = _forms(self.url)
        same, other, downgraded = _POLICIES[self.policy]
        if target.startswith(origin) or f"{urls.origin(target)}/" == origin:
            amount = same
        else:
            amount = downgraded if urls.is_downgrade(self.url, target) else other
        return (None, origin, whole)[amount]

    def redirected(self, by: str, headers: Iterable[tuple[str, str]]) -> "Referrer | None":
        """What one hop has withheld, no later hop gets."""
        sent = self.header(by)
        return Referrer(sent, policy_of(headers, otherwise=self.policy)) if sent else None


def policy_of(
    headers: Iterable[tuple[str, str]], metas: Iterable[str] = (), otherwise: str = DEFAULT
) -> str:
    """The last that is known wins."""
    named = [p for name, v in headers if name == "referrer-policy" for p in v.lower().split(",")]
    named += [_OLD_NAMES.get(meta, meta) for meta in map(str.lower, metas)]
    return next((p for p in map(str.strip, reversed(named)) if p in _POLICIES), otherwise)


def own_policy(rel: str, referrerpolicy: str) -> str | None:
    """What the attributes of a link or a form put in place of their page's policy."""
    if "noreferrer" in rel.lower().split():
        return NONE
    named = referrerpolicy.lower()
    named = _OLD_NAMES.get(named, named)
    return named if named in _POLICIES else None


@lru_cache(maxsize=256)
def _forms(url: str) -> tuple[str, str]:
    origin = f"{urls.origin(url)}/"
    whole = redact(urls.without_userinfo(url))
    return origin, whole if len(whole) <= _MAX_LENGTH else origin
