"""URLs as a browser resolves them, and the rules for which are the same or not worth a visit.

Every function but `resolve` takes a URL that `resolve` returned, with at most a `view` added.
"""

import ipaddress
import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import quote

import ada_url

from crawler.errors import UsageError

INVALID = "not a valid URL"
NOT_HTTP = "not HTTP"
TOO_LONG = "URL too long"
REPEATING = "repeating URL"
SIGN_OUT = "sign-out link"
MEDIA = "media or archive"
OFF_SITE = "out of scope"
TOO_DEEP = "too deep"

MAX_LENGTH = 60_000  # httpx stops at 65,536
MAX_LINK_LENGTH = 4096
_IN_HAND = 256  # URLs whose parts are remembered, since each layer of a fetch asks for them
_MAX_REPEATS = 3
_MAX_NUMBER_REPEATS = 8  # dates and map tiles repeat numbers honestly

_MEDIA = re.compile(
    r"(?i)\.(?:png|jpe?g|gif|webp|avif|svgz?|ico|bmp|tiff?|heic|psd|eps"
    r"|mp[34]|m4[av]|wav|og[gv]|flac|aac|wm[av]|avi|mov|mkv|webm|flv|mpe?g|woff2?|[ot]tf|eot"
    r"|zip|t?gz|bz2|xz|zst|tar|rar|7z|iso|dmg|exe|msi|apk|deb|rpm|jar|whl"
    r"|pdf|epub|docx?|xlsx?|pptx?|od[tsp])$"
)
_ESCAPE = re.compile(r"%([0-9a-fA-F]{2})")
_UNRESERVED = re.compile(r"[A-Za-z0-9._~-]")
_LOOPBACK = re.compile(r"(?:.*\.)?localhost|127(?:\.\d+){3}|::1")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")


def resolve(href: str, base: str | None = None, encoding: str = "utf-8") -> str:
    """The absolute URL without its fragment. Raises `ValueError` if there is none."""
    if not href.isascii() and not encoding.startswith("utf"):
        # Browsers write a query, and only a query, in the encoding of the page.
        path, mark, query = href.partition("?")
        href = path + mark + _NOT_ASCII.sub(lambda m: _encode_query(m[0], encoding), query)
    url = ada_url.URL(href).href if base is None else ada_url.join_url(base, href)
    return url.partition("#")[0]


def view(href: str) -> str:
    """The fragment, if it names a view of an application (`#/pears`, `#!plums`) and no section."""
    fragment = href.strip().partition("#")[2]
    if fragment.startswith(("/", "!")) and fragment.strip("/!"):
        return ada_url.URL(f"http://blank/#{fragment}").hash
    return ""


def _encode_query(text: str, encoding: str) -> str:
    return quote(text, safe="@[\\]^`{|}", encoding=encoding, errors="xmlcharrefreplace")


def flaw(url: str) -> str | None:
    """Why this URL cannot be requested."""
    if not url.startswith(("http://", "https://")):
        return NOT_HTTP
    return TOO_LONG if len(url) > MAX_LENGTH else None


def trap(url: str) -> str | None:
    """Why this link looks like one of an endless series."""
    if len(url) > MAX_LINK_LENGTH:
        return TOO_LONG
    if url.count("/") - 2 <= _MAX_REPEATS and url.count("&") < _MAX_REPEATS:  # too few parts
        return None
    path, _, query = url.partition("?")
    for parts in (path.split("/")[3:], query.split("&")):
        if len(parts) - len(set(parts)) >= _MAX_REPEATS and any(
            count > (_MAX_NUMBER_REPEATS if part.isdigit() else _MAX_REPEATS)
            for part, count in Counter(parts).items()
        ):
            return REPEATING
    return None


def is_media(url: str) -> bool:
    return _MEDIA.search(url.partition("?")[0][-6:]) is not None


def is_pdf(url: str) -> bool:
    return url.partition("?")[0].lower().endswith(".pdf")


def canonical(url: str) -> str:
    """One spelling for URLs that RFC 3986 holds to be the same."""
    return _ESCAPE.sub(_canonical_escape, url) if "%" in url else url


def _canonical_escape(match: re.Match[str]) -> str:
    character = chr(int(match[1], 16))
    return character if _UNRESERVED.match(character) else match[0].upper()


@lru_cache(maxsize=_IN_HAND)
def host(url: str) -> str:
    """The host name, with its port unless that is the default."""
    return url.split("/", 3)[2].rpartition("@")[2]


@lru_cache(maxsize=_IN_HAND)
def hostname(url: str) -> str:
    name = host(url)
    return name[1 : name.index("]")] if name[0] == "[" else name.partition(":")[0].rstrip(".")


def scheme(url: str) -> str:
    return "https" if url[4] == "s" else "http"


def path(url: str) -> str:
    return "/" + url.partition("#")[0].partition("?")[0].split("/", 3)[3]


def endpoint(url: str) -> str:
    """Which of its site's servers a URL is on. One may answer while another does not."""
    return f"{scheme(url)}+www" if host(url).startswith("www.") else scheme(url)


@lru_cache(maxsize=_IN_HAND)
def origin(url: str) -> str:
    return f"{scheme(url)}://{host(url)}"


@lru_cache(maxsize=_IN_HAND)
def site(url: str) -> str:
    return host(url).removeprefix("www.")


def is_downgrade(source: str, target: str) -> bool:
    return scheme(source) == "https" and scheme(target) == "http"


def leaves_site(source: str, target: str) -> bool:
    """Whether what was meant for the first would reach another site, or travel in the clear."""
    return site(source) != site(target) or is_downgrade(source, target)


def without_userinfo(url: str) -> str:
    return f"{origin(url)}/{url.split('/', 3)[3]}" if "@" in url else url


def as_linked(source: str, target: str) -> str:
    """A user name in a link is mostly a mistyped mail address, and would double every page."""
    if "@" not in target:
        return target
    has_password = ":" in userinfo(target)
    return target if has_password and site(target) != site(source) else without_userinfo(target)


def lend_userinfo(source: str, target: str) -> str:
    """A password serves its whole origin."""
    lent = userinfo(source) if "@" in source else ""
    if not lent or flaw(target) or userinfo(target) or origin(target) != origin(source):
        return target
    return target.replace("://", f"://{lent}@", 1)


def userinfo(url: str) -> str:
    return url.split("/", 3)[2].rpartition("@")[0]


def is_private(address: str) -> bool:
    """Whether this is an IP address outside the public internet."""
    try:
        ip = ipaddress.ip_address(address)
    except ValueError:
        return False
    return not (getattr(ip, "ipv4_mapped", None) or ip).is_global


def is_local(url: str) -> bool:
    """Whether its host is private on its face, with no look-up."""
    return _is_local_name(hostname(url))


@lru_cache(maxsize=4096)
def _is_local_name(name: str) -> bool:
    return name == "localhost" or name.endswith(".localhost") or is_private(name)


def is_trustworthy(url: str) -> bool:
    """Whether browsers hold it to be secure: it is https, or on this machine."""
    return scheme(url) == "https" or _LOOPBACK.fullmatch(hostname(url)) is not None


def hostnames(written: Iterable[str], what: str) -> frozenset[str]:
    """Host names as users write them: in any case or script, or as a URL or a wildcard."""
    names = set()
    for name in written:
        try:
            names.add(hostname(resolve(f"http://{name.rpartition('://')[2].lstrip('*.')}")))
        except ValueError:
            raise UsageError(f"{name!r} in {what} is not a host name") from None
    return frozenset(names)


def within(url: str, domains: frozenset[str]) -> bool:
    """Whether the URL is on one of the domains or their subdomains. No domains: no limit."""
    if not domains:
        return True
    name = hostname(url)
    while name and name not in domains:
        name = name.partition(".")[2]
    return bool(name)
