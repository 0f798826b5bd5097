"""Gathering what a callback yields. None of it is stored unless the callback succeeds."""

import inspect
import json
import sys
import zlib
from collections.abc import Callable, Coroutine, Iterable
from contextlib import aclosing
from functools import lru_cache
from typing import Any, NamedTuple

from crawler import urls
from crawler.errors import BadResult
from crawler.memory.cache import lazy
from crawler.records import jsontext
from crawler.records.request import Extras
from crawler.records.work import (
    HIDDEN,
    LAST,
    SITEMAP,
    Entry,
    Gave,
    Item,
    Tallies,
    lasting_key,
)
from crawler.spider.request import Download, Request, Task
from crawler.spider.response import Failure, Response
from crawler.text.secrets import redact
from crawler.urls.referrers import Referrer
from crawler.worker.encoding import Encoder, is_item
from crawler.worker.traps import Traps

MAX_YIELDS = 1_000_000
_SEEN_BYTES = 10 * 2**20
_ENTRY_BYTES = 200
_LINK = frozenset({"url", "confined", "callback"})  # the fields of one with no other options
_LISTED = _LINK | {"lastmod"}


class Known(NamedTuple):
    depth: int
    digest: bytes
    options: int  # a hash of what the request has besides its identity
    extras: Extras


_UNKNOWN = Known(sys.maxsize, b"", 0, Extras())


class Seen:
    """Requests that are surely stored, or queued to be ahead of anything that asks later.

    Exact, so it never loses a page, and bounded: the older of two halves is forgotten whole.
    """

    def __init__(self) -> None:
        self.traps = Traps()
        self.newer: dict[str, Known] = {}
        self.older: dict[str, Known] = {}
        self._size = 0

    def update(self, found: dict[str, Known]) -> None:
        if self._size > _SEEN_BYTES:
            self.older = self.newer
            self.newer = {}
            self._size = 0
        self.newer.update(found)
        self._size += sum(map(len, found)) + _ENTRY_BYTES * len(found)


class _Traits(NamedTuple):
    options: int  # equal for two requests of one name if the store would have no choice to make
    extras: Extras


@lru_cache(maxsize=256)
def _of_link(callback: str | None) -> _Traits:
    """Of a request that has no option but that."""
    if callback is None:
        return _Traits(0, Extras())
    return _Traits(hash(callback), Extras.of(callback, {}, {}, None))


def _link_traits(request: Request) -> _Traits:
    callback = request.callback
    return _of_link(str(getattr(callback, "__name__", callback)) if callback else None)


def _traits(request: Request, name: str) -> _Traits:
    fields = vars(request)
    if request.url == name and fields.keys() <= _LISTED:
        return _link_traits(request)
    methods = [getattr(one, "__name__", one) for one in (request.callback, request.errback)]
    meta = fields.get("meta", {})
    headers = fields.get("headers", {})
    reading = (
        request.body_types,
        request.render,
        request.wait_for,
        request.capture,
        request.screenshot,
    )
    keyed_url = request.url if request.key else None
    return _Traits(
        options=hash(f"{request.url} {methods} {meta} {headers} {reading}"),
        extras=Extras.of(str(methods[0] or "parse"), meta, headers, keyed_url),
    )


class Yields:
    """`depth`, `local` and `session` are those of the requests found."""

    def __init__(
        self,
        encoder: Encoder,
        seen: Seen,
        depth: int,
        local: bool,
        session: str | None,
    ) -> None:
        self.items: list[Item] = []
        self.entries: list[Entry] = []
        self.found: dict[str, Known] = {}
        self.links: dict[bytes, None] = {}  # the digests of all that it leads to, known or new
        self.tallies = Tallies()
        self._encoder = encoder
        self.seen = seen
        self._local = local
        self._depth = depth
        self._session = session
        self._source: Response | None = None
        self._source_url = ""  # with any password
        self.meta: dict[str, Any] = {}  # as the callback was given it
        self._keyed: dict[bytes, str] = {}  # the first item of each key
        self._of_items = 0  # bits of `Gave`
        self._said = 0  # a checksum of its requests' `meta` and `lastmod`, and its tasks' payloads

    def gives(self) -> int:
        """The bits of `Gave`."""
        bits = Gave.LINKS if self.links else 0
        if self.items:
            bits |= Gave.ITEMS
            if self._encoder.hides_copies and self._source and self._source._is_copy:
                bits |= Gave.COPY
        return bits | self._of_items

    def fingerprint(self) -> int:
        """Of its items but for their ignored fields, its links, and what it says of those."""
        ignored = self._encoder.rules.ignore_fields
        value = self._said
        for data, _, _ in self.items:
            if ignored:
                data = str([*jsontext.compared(json.loads(data), ignored).items()])
            value += zlib.crc32(data.encode(errors="surrogatepass"))
        return value + sum(map(zlib.crc32, self.links))

    def gather(
        self, callback: Callable[[Any], Any], argument: Response | Failure
    ) -> Coroutine[Any, Any, None] | None:
        """Run a callback of any kind. If it is `async`, the rest is for the caller to await."""
        self._source = argument if isinstance(argument, Response) else argument.response
        self._source_url = self._source._page.url if self._source else argument.request.url
        self.meta = argument.request.meta.copy()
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
            try:
                self._add_each(result)
            finally:
                result.close()  # if a value is refused, its `finally` blocks still run now
        elif isinstance(result, Iterable) and not (
            isinstance(result, str | bytes) or is_item(result)
        ):
            self._add_each(result)
        else:
            self.add(result)

    def _add_each(self, values: Iterable[Any]) -> None:
        """Most of what pages yield is links to known pages, and each costs one lookup."""
        newer = self.seen.newer
        depth = self._depth
        is_anonymous = not (self._session or "@" in self._source_url)
        callback = None
        options = _of_link(None).options
        for value in values:
            if type(value) is Request and value.__dict__.keys() <= _LINK and is_anonymous:
                if value.callback is not callback:
                    callback = value.callback
                    options = _link_traits(value).options
                known = newer.get(value.url, _UNKNOWN)
                is_the_same = known.options == options and known.depth <= depth
                # A bare link that comes from further away loses nothing.
                if is_the_same or (known.depth < depth and not options):
                    self.links[known.digest] = None
                    continue
            self.add(value)

    def add(self, value: Any) -> None:
        if isinstance(value, Request):
            if "@" in value.url and self._source and value.url in self._source._joined:
                value = value.at(self._source._joined[value.url], value.flaw)
            request = self._encoder.rules.authorised(value, self._source_url)
            return self._add_request(request.inheriting(self._session))
        if isinstance(value, Task):
            entry = self._encoder.task(value)
            self.entries.append(entry)
            self.links[entry.digest] = None
            self._said += (entry.checksum or 0) % 2**32
        elif is_item(value):
            self.add_item(value)
        elif isinstance(value, list) and all(isinstance(one, Request) for one in value):
            self.add_all(value)  # `yield follow_all(...)`: async generators have no `yield from`
        elif value is not None:
            kind = type(value).__name__
            reason = f"the callback yielded a {kind}, not an item (a dict), a Request or a Task"
            raise BadResult(reason, cause="not an item")
        return self._check_size()

    def add_item(self, value: Any, *, copy_of: str | None = None) -> None:
        """Items with one key are rivals only if they are also a `copy_of` the same."""
        if (processed := self._encoder.fields(value, self.tallies)) is None:
            return
        fields, types = processed
        item = self._encoder.item(fields, types, self.tallies, copy_of=copy_of)
        self.items.append(item)
        if key := lasting_key(item.key):
            self._of_items |= Gave.KEYS
            if (first := self._keyed.setdefault(key, item.data)) != item.data:
                self._note_hidden(first, item.data)

    def _note_hidden(self, first: str, later: str) -> None:
        ignored = self._encoder.rules.ignore_fields
        if jsontext.canonical(first, ignored) != jsontext.canonical(later, ignored):
            self.tallies.count_case(HIDDEN, redact(self._source.url) if self._source else "")

    def _add_request(self, request: Request) -> None:
        if request.flaw:
            self.tallies["dropped", request.flaw] += 1
            return
        if said := vars(request).get("meta") or request.lastmod:
            self._said += zlib.crc32(ascii((request.url, said)).encode())
        seen = self.seen
        name = self._encoder.rules.identity(request)
        traits = _traits(request, name)
        known = self.found.get(name) or seen.newer.get(name) or seen.older.get(name)
        # The store must hear of a nearer request, or of another one that is as near.
        if known and (
            known.depth < self._depth
            or (known.depth == self._depth and known.options == traits.options)
        ):
            self._merge(request, traits.extras, known)
        elif bar := self._bar(request):
            self.tallies["dropped", bar] += 1
        elif (entry := self._encode(request, name)).digest not in self.links:
            self.entries.append(self._demoted(entry))
            self.links[entry.digest] = None
            if len(self.found) < _SEEN_BYTES // _ENTRY_BYTES:
                self.found[name] = Known(self._depth, entry.digest, *traits)
            self._check_size()
        elif known:
            self._merge(request, traits.extras, known)

    def _merge(self, request: Request, extras: Extras, known: Known) -> None:
        """The store never hears of it, so what it loses is counted here."""
        if extras != known.extras:
            is_sibling = known.digest in self.links and known.depth == self._depth
            extras.count_loss(known.extras, request.url, self.tallies, is_sibling=is_sibling)
        self.links[known.digest] = None

    def _encode(self, request: Request, name: str) -> Entry:
        if vars(request).get("meta"):
            request.check_meta(self.meta)
        page_referrer, parent_url = self._found_on
        return self._encoder.request(
            request,
            self._depth,
            self._local,
            referrer=request.referrer or page_referrer,
            parent_url=parent_url,
            identity=name,
        )

    @lazy
    def _found_on(self) -> tuple[Referrer | None, str | None]:
        """The referrer that its page gives a link, and the URL of that page's row."""
        page = self._source
        if page is None or page.request.callback == SITEMAP:
            return None, None
        # A redirected POST, or a request with a key, has no row for where it ended.
        return page._referrer, page.request.url if page.request.key else page.url

    def _bar(self, request: Request) -> str | None:
        rules = self._encoder.rules
        is_file = isinstance(request, Download)
        if not urls.within(request.url, rules.domains):
            return urls.OFF_SITE
        is_exempt = request.ignore_include or request.callback == SITEMAP
        return rules.scope.bar_link(request.url, self._depth, is_file=is_file, is_exempt=is_exempt)

    def _demoted(self, entry: Entry) -> Entry:
        """A URL whose shape multiplies waits for its host's others, unless it has a priority."""
        if entry.url and not entry.priority and (pattern := self.seen.traps.judge(entry.url)):
            self.tallies["trap", pattern] += 1
            return entry._replace(priority=LAST)
        return entry

    def _check_size(self) -> None:
        if len(self.items) + len(self.entries) > MAX_YIELDS:
            reason = f"one callback yielded over {MAX_YIELDS:,} results"
            raise BadResult(reason, cause="too many results")
