"""What travels down the fetch chain."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from enum import Enum

from crawler.fetch.downloads.saving import FileDownload
from crawler.hosts.scheduler import Slot
from crawler.records.page import Hop, Page
from crawler.records.work import Claim
from crawler.spider.request import Request


class Purpose(Enum):
    PAGE = "a row of the frontier"
    DIRECT = "self.fetch"
    ASSET = "a rendered page's own request"
    ROBOTS = "robots.txt"
    PROBE = "to learn whether a host is up"


@dataclass(slots=True)
class Fetch:
    """One request on its way. A redirect or a new login makes a copy."""

    request: Request
    purpose: Purpose
    slot: Slot
    claim: Claim | None = None  # of a `PAGE`
    caller: Claim | None = None  # the page whose callback makes a `DIRECT` request
    previous: Page | None = None  # makes the request conditional
    sink: FileDownload | None = None  # takes the body, in place of memory
    local: bool = False  # a private host led here, so this may be one too
    strayed: bool = False  # it has left the site that it was meant for
    cookie_scope: str | None = None  # the only site that may get its cookies
    redirects: list[Hop] = field(default_factory=list)  # those that led here
    new_cookies: list[str] = field(default_factory=list)  # the URLs on its way that gave any
    # The layers fill these in.
    epoch: int = 0  # the login under which it began
    proxy: str | None = None
    cookie: str | None = None
    sent_at: float = 0
    final_url: str | None = None  # where its redirects ended


Send = Callable[[Fetch], Awaitable[Page]]
