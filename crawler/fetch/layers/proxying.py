"""The layer that sends a request through a proxy, and through another if that one is at fault.

A proxy that cannot be reached, or asks for a password, is plainly at fault. A lost connection or a
refusal may be the site's, so the proxy is blamed only if the next one does better.
"""

from typing import NamedTuple

from crawler import urls
from crawler.fetch.backends.base import Fault, NetworkError
from crawler.fetch.base import Fetch, Purpose, Send
from crawler.fetch.context import Context
from crawler.fetch.proxies import ANY_HOST
from crawler.records.page import Page

_AMBIGUOUS = (403, 429, 502, 503, 504)
_NOT_THE_PROXY = (Fault.CERTIFICATE, Fault.PRIVATE, Fault.UNSENDABLE)
_UNSENT = (Fault.CONNECT, Fault.CONNECT_TIMEOUT, Fault.PROXY)
_MOST_SUSPECTS = 3
_SESSION_MISSES = 2  # in a row, before a session is sent through another proxy


class _Suspect(NamedTuple):
    """A proxy through which the request failed, for a cause that may be the site's."""

    proxy: str
    cause: str
    sent_at: float


class Proxying:
    def __init__(self, below: Send, context: Context) -> None:
        self._below = below
        self._proxies = context.proxies
        self._clock = context.scheduler.clock

    async def send(self, fetch: Fetch) -> Page:
        proxies = self._proxies
        request = fetch.request
        if not (left := proxies.for_request(request.url, request.session)):
            fetch.proxy = None
            return await self._below(fetch)
        host = urls.site(request.url)
        suspects: list[_Suspect] = []
        result: Page | NetworkError = NetworkError(Fault.PROXY_DOWN, "every proxy is resting")
        left = [fetch.proxy] if fetch.proxy and fetch.purpose is Purpose.PROBE else [*left]
        while proxy := self._choose(fetch, left, host, is_first=not fetch.sent_at):
            left.remove(proxy)
            fetch.proxy = proxy
            try:
                answer: Page | NetworkError = await self._below(fetch)
            except NetworkError as error:
                answer = error
            if isinstance(answer, NetworkError) and answer.kind is Fault.PROXY_DOWN:
                proxies.rest(proxy, ANY_HOST, str(answer), fetch.sent_at)
                result = result if suspects else answer
                continue
            result = answer
            if isinstance(answer, Page):
                proxies.works(proxy, ANY_HOST, fetch.sent_at)
            if not (failure := _ambiguous_failure(answer)):
                self._note_success(fetch, proxy, host, suspects)
                break
            proxies.misses[proxy] += 1
            suspects.append(_Suspect(proxy, failure, fetch.sent_at))
            if not self._deserves_another(fetch, answer, proxy, len(suspects)):
                break
        if suspects and _ambiguous_failure(result):
            fetch.proxy = suspects[-1].proxy
        if isinstance(result, NetworkError):
            raise result
        return result

    def _note_success(self, fetch: Fetch, proxy: str, host: str, suspects: list[_Suspect]) -> None:
        """The site answers through this proxy, so the others were at fault."""
        self._proxies.misses[proxy] = 0
        if fetch.request.session and fetch.purpose is not Purpose.ROBOTS:
            self._proxies.settled.add(fetch.request.session)
        for suspect in suspects:
            self._proxies.rest(suspect.proxy, host, suspect.cause, suspect.sent_at)

    def _choose(self, fetch: Fetch, left: list[str], host: str, *, is_first: bool) -> str | None:
        """A redirect stays with its proxy. `self.fetch` cannot wait, so it tries one anyway."""
        proxies = self._proxies
        if fetch.proxy in left and proxies.opens_at(fetch.proxy, host) <= self._clock():
            return fetch.proxy
        insists = fetch.purpose is Purpose.PROBE or (fetch.purpose is Purpose.DIRECT and is_first)
        soonest = min(left, key=lambda one: proxies.opens_at(one, host), default=None)
        return proxies.pick(left, host, fetch.request.session) or (soonest if insists else None)

    def _deserves_another(
        self, fetch: Fetch, answer: Page | NetworkError, proxy: str, suspects: int
    ) -> bool:
        misses = self._proxies.misses[proxy]
        is_page = isinstance(answer, Page)
        is_refusal = isinstance(answer, Page) and answer.status < 500
        was_unsent = isinstance(answer, NetworkError) and answer.kind in _UNSENT
        if not (fetch.request.method in ("GET", "HEAD") or is_refusal or was_unsent):
            return False  # the site may have acted on it
        is_settled = fetch.request.session in self._proxies.settled
        if is_settled and (misses < _SESSION_MISSES or is_refusal):
            return False  # a site may end a session whose address changes
        is_confirmed = is_page and suspects > 1 and misses == 1  # by one that was doing well
        is_seeking = fetch.request.session and not is_settled and fetch.request.method == "GET"
        return suspects < _MOST_SUSPECTS and (bool(is_seeking) or not is_confirmed)


def _ambiguous_failure(answer: Page | NetworkError) -> str | None:
    if isinstance(answer, NetworkError):
        return None if answer.kind in _NOT_THE_PROXY else answer.kind.value
    return f"HTTP {answer.status}" if answer.status in _AMBIGUOUS else None
