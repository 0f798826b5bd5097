"""One request on the wire, and the next one that a redirect asks for."""

from dataclasses import dataclass, replace
from string import punctuation
from urllib.parse import quote

from crawler import urls
from crawler.errors import Fail, Skip
from crawler.records.page import Page
from crawler.text import is_secret

MAX_REDIRECTS = 20
REDIRECTS = frozenset({301, 302, 303, 307, 308})


@dataclass(slots=True)
class Hop:
    url: str
    method: str
    headers: dict[str, str]
    body: bytes = b""
    local: bool = False  # a private host led here, so this may be one too
    guarded: bool = True  # it may not reach a private address
    trusted: bool = False  # it gets the secrets among the default headers
    strayed: bool = False  # a redirect has taken it off the site it was meant for
    cookie: str | None = None
    conditions: dict[str, str] | None = None  # headers that hold for this URL alone


def without_secrets(headers: dict[str, str]) -> dict[str, str]:
    return {name: v for name, v in headers.items() if not is_secret(name) and name != "Host"}


def follow(hop: Hop, page: Page) -> Hop | None:
    location = page.header("location") if page.status in REDIRECTS else None
    if location is None:
        return None
    try:
        url = urls.resolve(quote(location, safe=f"{punctuation} ", encoding="latin-1"), hop.url)
    except ValueError:
        reason = f"redirected to {location[:200]!r}, which is not a URL"
        raise Fail(reason, cause="bad redirect", status=page.status) from None
    if flaw := urls.flaw(url):
        raise Skip(f"redirect: {flaw}", url[:200])
    after = replace(hop, url=url, cookie=None, conditions=None, local=urls.is_local(hop.url))
    if (page.status == 303 and hop.method != "HEAD") or (
        page.status < 303 and hop.method == "POST"
    ):
        after.method, after.body = "GET", b""
        after.headers = {n: v for n, v in hop.headers.items() if not n.startswith("Content-")}
    downgraded = (urls.scheme(hop.url), urls.scheme(url)) == ("https", "http")
    if downgraded or urls.host(url) != urls.host(hop.url):
        after.headers = without_secrets(after.headers)
    after.strayed = hop.strayed or downgraded or urls.site(url) != urls.site(hop.url)
    return after
