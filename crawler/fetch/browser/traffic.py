"""A tab's requests, answered by the crawl's client.

This speaks the DevTools protocol, since Playwright's routes never see the hop after a redirect.
The browser follows each redirect itself, and so knows the URL at which it ended.
"""

import asyncio
import base64
import contextlib
import json
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from crawler import urls
from crawler.errors import DeadHost, Fail, Retry, Setback, Skip
from crawler.extract import charsets
from crawler.extract.document import Document
from crawler.fetch import bodies
from crawler.fetch.base import Fetch, Send
from crawler.fetch.browser import snapshots
from crawler.fetch.browser.cookies import TabCookies
from crawler.fetch.context import Context
from crawler.fetch.cookies.jars import scope_of
from crawler.fetch.layers.pacing import retry_after
from crawler.records.page import Captured, Page
from crawler.spider.request import Request
from crawler.urls import patterns

if TYPE_CHECKING:
    from playwright import async_api as playwright

_OURS = {"content-encoding", "content-length", "transfer-encoding", "set-cookie", "cookie"}
_PICTURES = ("Image", "Font")
_DATA = ("XHR", "Fetch")
_CONTENT = ("Document", "Script", *_DATA)
_QUIET = 0.25  # a page that has asked for nothing this long has settled
_LONG_POLL = 0.8  # of `read_timeout`: a request for data that fails so late may be one


@dataclass(eq=False)
class _Call:
    fetch: Fetch
    kind: str
    is_captured: bool
    page: Page | None = None

    @property
    def address(self) -> str:
        request = self.fetch.request
        return f"{request.method} {urls.without_userinfo(request.url).partition('?')[0]}"

    @property
    def key(self) -> tuple[str, str, bytes]:
        request = self.fetch.request
        return request.method, request.url, request.body

    @property
    def may_poll(self) -> bool:
        return self.kind in _DATA and not self.is_captured


class Traffic:
    """`document` has been fetched already. `prepare` readies each later request for `send`."""

    _devtools: "playwright.CDPSession"

    def __init__(
        self,
        request: Request,
        document: Page,
        cookies: TabCookies,
        prepare: Callable[[Request], Fetch],
        send: Send,
        context: Context,
    ) -> None:
        self.document = document  # the last web page that the tab navigated to
        self._file: Page | None = None  # what it navigated to after that, such as JSON
        self._has_loaded = False
        self.answered: set[str] = set()  # addresses
        self._first: Page | None = document
        self._cookies = cookies
        self._prepare = prepare
        self._send = send
        self._settings = context.settings
        self._encoding = context.hooks.rules.encoding
        self._clock = context.scheduler.clock
        self._matches = patterns.matcher(request.capture)
        self._unseen = ("Media",) if request.screenshot else ("Media", *_PICTURES)
        self._open: set[_Call] = set()
        self._expired: dict[tuple[str, str, bytes], _Call] = {}  # held for long, and then failed
        self._captured: list[_Call] = []
        self._redirected: set[str] = set()  # the browser's ids of hops that led on from a match
        self._lost: dict[tuple[str, str, bytes], Exception] = {}
        self._awaited: set[str] = set()  # the browser's ids of the data that the page waits for
        self._relayed: set[str] = set()  # and of the requests that are in our hands
        self._events = self._captured_size = 0
        self._top_frame = ""

    @contextlib.asynccontextmanager
    async def relaying(self, tab: "playwright.Page") -> AsyncIterator[None]:
        self._devtools = devtools = await tab.context.new_cdp_session(tab)
        tasks: set[asyncio.Task[None]] = set()

        def on_request(event: Any) -> None:
            task = asyncio.create_task(self._serve(devtools, event))
            tasks.add(task)
            task.add_done_callback(tasks.discard)

        devtools.on("Fetch.requestPaused", on_request)
        devtools.on("Network.requestWillBeSent", self._on_asking)
        devtools.on("Network.responseReceived", self._on_hearing)
        devtools.on("Network.loadingFailed", self._on_hearing)
        await devtools.send("Network.enable", {"maxTotalBufferSize": 0})
        await devtools.send("Fetch.enable")
        try:
            yield
        finally:
            devtools.remove_listener("Fetch.requestPaused", on_request)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _on_asking(self, event: Any) -> None:
        if event.get("type") in _DATA:
            self._awaited.add(event["requestId"])

    def _on_hearing(self, event: Any) -> None:
        self._events += event["requestId"] in self._awaited
        self._awaited.discard(event["requestId"])

    async def _pause(self) -> None:
        """Give the page time to act. On a busy machine, time alone does not show that it has."""
        await asyncio.sleep(_QUIET)
        await self._evaluate("0")

    async def _evaluate(self, expression: str) -> object:
        """None if it throws, or the page is navigating."""
        with contextlib.suppress(Exception):
            reply = await self._devtools.send("Runtime.evaluate", {"expression": expression})
            return reply["result"].get("value")
        return None

    async def shows(self, tab: "playwright.Page", selector: str) -> bool:
        """Playwright knows more selectors than the page, but its engine costs a tenth of a tab."""
        closed = f"{selector}, ::before"  # it matches no more, and is an error in an open bracket
        is_found = await self._evaluate(f"!!document.querySelector({json.dumps(closed)})")
        return bool(is_found or await tab.locator(selector).count())

    async def load(self, tab: "playwright.Page", url: str) -> None:
        """A page never loads if it leaves on the way for a file that the browser cannot show."""
        loading = asyncio.create_task(tab.goto(url, timeout=0))
        try:
            while not (loading.done() or self._file):
                await asyncio.wait([loading], timeout=_QUIET)
            if not loading.done():
                await self._pause()
            if loading.done():
                loading.result()
                self._has_loaded = True
        finally:
            loading.cancel()

    def file_instead(self, url: str) -> Page | None:
        """The file that took the page's place, if any. `url` is the tab's."""
        if not (file := self._file):
            return None
        # A headless shell would only save a PDF, where a reader's browser shows it.
        is_pdf = file.media_type == "application/pdf" and not snapshots.is_attached(file)
        is_shown = is_pdf or file.url == url.partition("#")[0]
        return file if is_shown or not self._has_loaded else None

    async def settle(self, *, patient: bool = False) -> None:
        """Some pages poll for ever, so this gives up quietly. `patient` waits for long polls."""
        for _ in range(int(self._settings.read_timeout / _QUIET) + 1):
            events = self._events
            await self._pause()
            is_quiet = events == self._events and self._awaited <= self._relayed
            if is_quiet and all(not patient and self._polls(call) for call in self._open):
                return
        await self._wait_for_latecomers()

    async def _wait_for_latecomers(self) -> None:
        """The site's API has its whole time however late it is asked, but once for an address."""
        waited: set[str] = set()
        while late := [
            call
            for call in self._open
            if call.may_poll and self._is_needed(call) and call.address not in waited
        ]:
            waited.update(call.address for call in late)
            while any(call in self._open and not self._polls(call) for call in late):
                await asyncio.sleep(_QUIET)
            await self._pause()

    @property
    def is_polling(self) -> bool:
        return bool(self._expired) or any(map(self._polls, self._open))

    def unanswered(self) -> set[str]:
        """The addresses of the site's own that had their whole time, and gave no answer."""
        calls = [*self._expired.values(), *filter(self._polls, self._open)]
        return {call.address for call in calls if self._is_needed(call)}

    def check(self) -> None:
        """Raises if the page lacks something that it asked of its own site."""
        for error in self._lost.values():
            raise error
        for call in self._open:
            if self._is_needed(call) and (call.is_captured or call.kind not in _DATA):
                raise _incomplete(call, "no answer")

    def captured(self) -> list[Captured]:
        return [Captured(c.fetch.request.method, c.page) for c in self._captured if c.page]

    def _polls(self, call: _Call) -> bool:
        """Whether it has had its time, or repeats one that has. A stream never times out."""
        if any(call.address == one.address for one in self._expired.values()):
            return call.may_poll
        return call.may_poll and self._held(call) >= self._settings.read_timeout

    def _held(self, call: _Call) -> float:
        return self._clock() - call.fetch.sent_at if call.fetch.sent_at else 0

    def _note_failure(self, call: _Call, why: object, after: float | None = None) -> None:
        if call.may_poll and self._held(call) >= _LONG_POLL * self._settings.read_timeout:
            self._expired[call.key] = call
        elif self._is_needed(call):
            self._lost[call.key] = _incomplete(call, why, after)

    def _is_needed(self, call: _Call) -> bool:
        """Other sites' scripts are mostly adverts. The site's own are the page's content."""
        theirs, ours = map(urls.hostname, (call.fetch.request.url, self.document.url))
        return call.is_captured or (call.kind in _CONTENT and scope_of(theirs) == scope_of(ours))

    async def _serve(self, devtools: "playwright.CDPSession", event: Any) -> None:
        network_id = event.get("networkId", "")
        self._relayed.add(network_id)
        if "text/event-stream" in map(str.lower, event["request"]["headers"].values()):
            return  # our client reads bodies whole, so the stream is left connecting
        try:
            page = await self._answer(event)
        except Exception as error:  # which `check` raises where the page's caller can see it
            self._lost["", "", b""] = error
            page = None
        self._relayed.discard(network_id)
        paused = {"requestId": event["requestId"]}
        with contextlib.suppress(Exception):  # the tab has moved on, or gone
            if page is None:
                await devtools.send("Fetch.failRequest", paused | {"errorReason": "Aborted"})
            else:
                await devtools.send("Fetch.fulfillRequest", paused | self._reply(event, page))

    def _reply(self, event: Any, page: Page) -> dict[str, Any]:
        headers = [pair for pair in page.headers if pair[0] not in _OURS]
        if event["resourceType"] == "Document" and page.content:
            headers = _with_charset(headers, page, self._encoding)
        lines = "\0".join(f"{name}: {value}" for name, value in headers).encode("latin-1")
        return {
            "responseCode": page.status,
            "responsePhrase": "OK" if page.status == 200 else "-",  # odd statuses need one
            "binaryResponseHeaders": base64.b64encode(lines).decode(),
            "body": base64.b64encode(page.content).decode(),
        }

    async def _answer(self, event: Any) -> Page | None:
        if self._first:
            first = self._first
            self._first = None
            self._top_frame = event["frameId"]
            return first
        kind = event["resourceType"]
        request = _request(event["request"])
        is_captured = request.method != "OPTIONS" and bool(
            event.get("redirectedRequestId") in self._redirected
            or (self._matches and self._matches(request.url))
        )
        if request.flaw or (kind in self._unseen and not is_captured):
            return None
        call = _Call(self._prepare(request), kind, is_captured)
        if is_captured:
            self._captured.append(call)
        self._open.add(call)
        self._events += 1
        try:
            page = await self._fetch(call)
        finally:
            self._open.remove(call)
            self._events += 1
        if page and page.is_redirect:
            if is_captured:
                self._redirected.add(event["requestId"])
        elif page and kind == "Document" and event["frameId"] == self._top_frame:
            self._arrive(page)
        return page

    def _arrive(self, page: Page) -> None:
        self._awaited.clear()  # the page that it leaves will hear no more
        if not snapshots.is_web_page(page):
            self._file = page
        elif page.content:
            self.document = page
            self._file = None

    async def _fetch(self, call: _Call) -> Page | None:
        await self._cookies.exchange()
        try:
            page = await self._send(call.fetch)
        except Setback as error:
            is_final = isinstance(error, Skip | Fail) and not isinstance(error, DeadHost)
            if is_final and call.is_captured and isinstance(error, Fail):
                self._lost[call.key] = error
            elif not is_final:
                self._note_failure(call, error)
            return None
        await self._cookies.pass_on(page)
        if page.status >= 500 or page.status == 429:
            self._note_failure(call, f"HTTP {page.status}", retry_after(page, self._clock()))
            return page
        self.answered.add(call.address)
        # The page may have tried again by itself.
        self._lost.pop(call.key, None)
        self._expired.pop(call.key, None)
        if call.is_captured and not page.is_redirect:
            self._captured_size += len(page.content)
            if self._captured_size > self._settings.max_body:
                raise bodies.too_large(self._settings.max_body)
            call.page = page
        return page


def _request(asked: Any) -> Request:
    headers = {name: value for name, value in asked["headers"].items() if name.lower() not in _OURS}
    parts = (base64.b64decode(part.get("bytes", "")) for part in asked.get("postDataEntries", ()))
    return Request(asked["url"], method=asked["method"], headers=headers, data=b"".join(parts))


def _incomplete(call: _Call, why: object, after: float | None = None) -> Retry:
    address = call.fetch.request.url.partition("?")[0]
    reason = f"a request of the page failed: {urls.without_userinfo(address)}: {why}"
    return Retry(reason, cause="incomplete render", after=after)


def _with_charset(
    headers: list[tuple[str, str]], page: Page, encoding: str | None
) -> list[tuple[str, str]]:
    """Left to guess, Chromium would not decode the page as a `Response` does."""
    document = Document(page, encoding)
    media = (page.header("content-type") or "").partition(";")[0]
    if not media and document.kind != "html":
        return headers
    media = media or "text/html"
    others = [pair for pair in headers if pair[0] != "content-type"]
    return [*others, ("content-type", f"{media}; charset={charsets.name(document.encoding)}")]
