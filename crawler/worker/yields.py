"""Gathering what a callback yields. None of it is stored unless the callback succeeds."""

import inspect
from collections.abc import Callable, Coroutine, Iterable
from contextlib import aclosing, closing
from typing import Any

from crawler import urls
from crawler.errors import BadResult
from crawler.records.work import LAST, SITEMAP, Entry, Item, Tallies
from crawler.spider.request import Download, Request, Task
from crawler.spider.response import Failure, Response
from crawler.worker.encoding import Encoder, is_item
from crawler.worker.traps import Traps

MAX_YIELDS = 1_000_000
_SEEN_BYTES = 10 * 2**20
_ENTRY_BYTES = 200
_PLAIN = frozenset({"url", "confined"})  # the fields of a link that was given no options


class Seen:
    """Requests that are surely stored, or queued to be ahead of anything that asks later.

    Exact, so it never loses a page, and bounded: the older of two halves is forgotten whole.
    With `in_full`, one that differs in any part is another, since it may replace a stored one.
    """

    def __init__(self, in_full: bool = False) -> None:
        self.in_full, self.traps = in_full, Traps()
        self.newer: dict[str, tuple[int, bytes]] = {}  # each with its depth and digest
        self.older: dict[str, tuple[int, bytes]] = {}
        self._size = 0

    def update(self, found: dict[str, tuple[int, bytes]]) -> None:
        if self._size > _SEEN_BYTES:
            self.older, self.newer, self._size = self.newer, {}, 0
        self.newer.update(found)
        self._size += sum(map(len, found)) + _ENTRY_BYTES * len(found)


def _in_full(request: Request) -> str:
    methods = [getattr(one, "__name__", one) for one in (request.callback, request.errback)]
    parts = request.url, methods, request.meta, request.headers, request.render, request.wait_for
    return f"{request.identity} {parts} {request.body_types} {request.capture} {request.screenshot}"


class Yields:
    """`depth`, `local` and `session` are those of the requests found."""

    def __init__(
        self,
        encoder: Encoder,
        seen: Seen,
        depth: int,
        max_depth: int | None,
        local: bool,
        session: str | None,
    ) -> None:
        self.items: list[Item] = []
        self.entries: list[Entry] = []
        self.found: dict[str, tuple[int, bytes]] = {}
        self.links: dict[bytes, None] = {}  # the digests of all that it leads to, known or new
        self.tallies = Tallies()
        self._encoder, self._seen, self._local = encoder, seen, local
        self._depth, self._session = depth, session
        self._source: Response | None = None
        self._meta: dict[str, Any] = {}
        self._too_deep = max_depth is not None and depth > max_depth
        # Under a depth limit, a shorter road to a known page is news.
        self._known_within = depth if max_depth is not None else 2**31

    def gather(
        self, callback: Callable[[Any], Any], argument: Response | Failure
    ) -> Coroutine[Any, Any, None] | None:
        """Run a callback of any kind. If it is `async`, the rest is for the caller to await."""
        self._source = argument if isinstance(argument, Response) else argument.response
        self._meta = argument.request.meta.copy()
        result = callback(argument)
        if inspect.iscoroutine(result) or inspect.isasyncgen(result):
            return self._gather_async(result)
        self.add_all(result)
        return None

    async def _gather_async(self, result: Any) -> None:
        if inspect.iscoroutine(result):
            return self.add_all(await result)
        async with aclosing(result):
            async for value in result:
                self.add(value)
        return None

    def add_all(self, result: Any) -> None:
        if inspect.isgenerator(result):
            with closing(result):  # if a value is refused, its `finally` blocks still run now
                for value in result:
                    self.add(value)
        elif isinstance(result, Iterable) and not (
            isinstance(result, str | bytes) or is_item(result)
        ):
            for value in result:
                self.add(value)
        else:
            self.add(result)

    def add(self, value: Any) -> None:
        if isinstance(value, Request):
            return self._add_request(value.inheriting(self._session))
        if isinstance(value, Task):
            self.entries.append(entry := self._encoder.task(value))
            self.links[entry.digest] = None
        elif is_item(value):
            if item := self._encoder.item(value, self.tallies):
                self.items.append(item)
        elif isinstance(value, list) and all(isinstance(one, Request) for one in value):
            self.add_all(value)  # `yield follow_all(...)`: async generators have no `yield from`
        elif value is not None:
            kind = type(value).__name__
            reason = f"the callback yielded a {kind}, not an item (a dict), a Request or a Task"
            raise BadResult(reason, cause="not an item")
        return self._check_size()

    def _add_request(self, request: Request) -> None:
        if not (flaw := request.flaw):
            seen, rules = self._seen, self._encoder.rules
            name = rules.identity(request)
            if seen.in_full and (name != request.url or not vars(request).keys() <= _PLAIN):
                name = _in_full(request)
            known = seen.newer.get(name) or seen.older.get(name) or self.found.get(name)
            if known and known[0] <= self._known_within:
                self.links[known[1]] = None
                return
            if not (flaw := self._bar(request)):
                entry = self._encode(request)
                if entry.digest not in self.links:
                    self.entries.append(self._demoted(entry))
                    self.links[entry.digest] = None
                    if len(self.found) < _SEEN_BYTES // _ENTRY_BYTES:
                        self.found[name] = self._depth, entry.digest
                    self._check_size()
                return
        self.tallies["dropped", flaw] += 1

    def _encode(self, request: Request) -> Entry:
        if vars(request).get("meta"):
            request.check_meta(self._meta)
        referrer, parent_url = request.referrer, None
        if (page := self._source) and page.request.callback != SITEMAP:
            referrer = referrer or page._referrer
            # A redirected POST, or a request with a key, has no row for where it ended.
            parent_url = page.request.url if page.request.key else page.url
        place = self._depth, self._local
        return self._encoder.request(request, *place, referrer=referrer, parent_url=parent_url)

    def _bar(self, request: Request) -> str | None:
        rules, is_file = self._encoder.rules, isinstance(request, Download)
        if not urls.within(request.url, rules.domains):
            return urls.OFF_SITE
        if self._too_deep and not is_file:
            return urls.TOO_DEEP
        return rules.scope.bar(request.url, is_page=not is_file and request.callback != SITEMAP)

    def _demoted(self, entry: Entry) -> Entry:
        """A URL whose shape multiplies waits for its host's others, unless it has a priority."""
        if entry.url and not entry.priority and (pattern := self._seen.traps.judge(entry.url)):
            self.tallies["trap", pattern] += 1
            return entry._replace(priority=LAST)
        return entry

    def _check_size(self) -> None:
        if len(self.items) + len(self.entries) > MAX_YIELDS:
            reason = f"one callback yielded over {MAX_YIELDS:,} results"
            raise BadResult(reason, cause="too many results")
