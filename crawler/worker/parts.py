"""The responses that a callback gets through `self.fetch`, which are part of its page."""

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import replace

from crawler.errors import Setback
from crawler.records.page import Hop, Page, Part
from crawler.records.work import number
from crawler.spider.request import Request
from crawler.text.secrets import redact


class Parts:
    """Those of one run of a callback. A replay has the `stored` ones."""

    def __init__(self, stored: Sequence[Part], fetched: float | None, *, may_fetch: bool) -> None:
        self.may_fetch = may_fetch
        self.used: list[Part] = []
        self.sent = 0
        # The page must wait, even if its callback has caught the error that said so.
        self.wait: Setback | None = None
        self._unused = [*stored]
        self._fetched = fetched

    def recall(self, request: Request) -> Page | None:
        """A request that was sent several times gets its answers in their order."""
        key = _key(request)
        if not (part := next((one for one in self._unused if one.request == key), None)):
            return None
        self._unused.remove(part)
        self.used.append(part)
        page = replace(Page.of(part.head, part.content), fetched=self._fetched)
        return _with_url(page, "", request.url)

    def keep(self, request: Request, page: Page) -> None:
        blanked = _with_url(page, request.url, "")
        # A redirect may pass the token on.
        blanked.url = redact(blanked.url)
        blanked.history = [Hop(redact(hop.url), hop.status, []) for hop in blanked.history] or ()
        self.used.append(Part(_key(request), blanked.head(), blanked.body()))
        self.sent += 1


current_parts: ContextVar[Parts | None] = ContextVar("parts", default=None)


def _key(request: Request) -> int:
    """Without its headers, since a token in those differs from one command to the next."""
    return number(f"{request.identity} {bool(request.render)}")


def _with_url(page: Page, old: str, new: str) -> Page:
    history = [hop._replace(url=new) if hop.url == old else hop for hop in page.history]
    return replace(page, url=new if page.url == old else page.url, history=history or ())
