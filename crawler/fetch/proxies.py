"""Which proxy a request goes through, and which ones are resting.

A proxy that is dead or refuses us rests for all hosts, and one that a host has banned for that host
alone. Each rest is longer than the last, and one good answer ends them. Nothing ever goes direct
because its proxies are resting.
"""

import json
import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from itertools import count
from typing import NamedTuple
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

from crawler import urls
from crawler.errors import UsageError
from crawler.hosts.retries import long_backoff
from crawler.memory.cache import Recent
from crawler.options.settings import Settings, as_list
from crawler.records.rounds import PROXIES, Note
from crawler.records.work import number
from crawler.text.secrets import redact

log = logging.getLogger("crawler")

ANY_HOST = ""

_SCHEMES = ("http://", "https://", "socks5://", "socks5h://")


class _Rest(NamedTuple):
    strikes: int = 0
    until: float = 0
    since: float = 0


class Proxies:
    """The setting's proxies, or else those of the usual environment variables."""

    def __init__(
        self, settings: Settings, clock: Callable[[], float], save: Callable[[Note], None]
    ) -> None:
        self._settings = settings
        self._clock = clock
        self._save = save
        self._of_session, self.configured = configured(settings)
        self._environment = {} if self.configured else getproxies_environment()
        self._by_scheme = {
            scheme: _checked(proxy)
            for scheme in ("http", "https")
            if (proxy := self._environment.get(scheme) or self._environment.get("all"))
        }
        self.are_any = bool(self.configured or self._by_scheme)
        self._direct_networks = [*_networks(self._environment.get("no", ""))]
        self.misses = Counter[str]()  # doubtful results in a row
        self._rests: Recent[tuple[str, str], _Rest] = Recent(50_000)
        self._chosen: dict[str, str] = {}  # by session
        self.settled: set[str | None] = set()  # the sessions that their proxy has served
        self._failed_logins = Counter[tuple[str, str | None]]()  # by session and proxy
        self._turns = count()

    def recall(self, notes: Iterable[Note]) -> None:
        """Take up the rests of an earlier command, and list these proxies in place of its."""
        stored = {note.name: json.loads(note.value) for note in notes if note.value}
        for proxy in self.configured:
            if state := stored.pop(redact(proxy), None):
                self._rests.put((proxy, state["host"]), _Rest(state["strikes"], self._clock()))
            else:
                self._note(proxy, ANY_HOST, _Rest(), None)
        for name in stored:
            self._save(Note(PROXIES, name, None, self._clock()))

    def for_request(self, url: str, session: str | None) -> list[str]:
        """Empty if it goes direct."""
        if self.configured:
            return self._of_session.get(session) or self.configured
        proxy = self._by_scheme.get(urls.scheme(url))
        return [proxy] if proxy and not self._is_exempt(url) else []

    def _is_exempt(self, url: str) -> bool:
        """By `NO_PROXY`. As in curl, a name is not looked up to match it against a range."""
        with suppress(ValueError):
            address = ip_address(urls.hostname(url))
            if any(address in network for network in self._direct_networks):
                return True
        return bool(proxy_bypass_environment(urls.host(url), self._environment))

    def strikes(self, proxy: str, host: str) -> int:
        return max(self._rest(proxy, where).strikes for where in (host, ANY_HOST))

    def opens_at(self, proxy: str, host: str) -> float:
        return max(self._rest(proxy, where).until for where in (host, ANY_HOST))

    def _rest(self, proxy: str, host: str) -> _Rest:
        return self._rests.get((proxy, host)) or _Rest()

    def pick(self, choices: Collection[str], host: str, session: str | None) -> str | None:
        """In rotation, but a session keeps its own for as long as that works."""
        now = self._clock()
        if not (usable := [proxy for proxy in choices if self.opens_at(proxy, host) <= now]):
            return None
        if session is None:
            proxy = usable[next(self._turns) % len(usable)]
        elif (proxy := self._chosen.get(session, "")) not in usable or self.strikes(proxy, host):
            proxy = self._chosen[session] = min(usable, key=partial(self._rank, session, host))
        for where in (host, ANY_HOST):
            if (rest := self._rest(proxy, where)).strikes and len(choices) > 1:
                trial = now + self._settings.connect_timeout  # one request tries it for the others
                self._rests.put((proxy, where), rest._replace(until=trial))
        return proxy

    def _rank(self, session: str, host: str, proxy: str) -> tuple[int, int, int]:
        """A tie goes by a hash, so that every worker and every restart chooses alike."""
        failures = self._failed_logins[session, proxy]
        return self.strikes(proxy, host), failures, number(f"{session} {proxy}")

    def login_failed(self, session: str) -> None:
        """A ban may look like anything, so the next try takes another proxy."""
        self._failed_logins[session, self._chosen.pop(session, None)] += 1

    def rest(self, proxy: str, host: str, cause: str, sent_at: float) -> None:
        before = self._rest(proxy, host)
        now = self._clock()
        if sent_at < before.since:  # requests that were in flight together are one strike
            return
        rest = _Rest(
            before.strikes + 1, now + long_backoff(self._settings, before.strikes + 1), now
        )
        self._rests.put((proxy, host), rest)
        self._note(proxy, host, rest, cause)
        if not before.strikes:
            log.warning("the proxy %s rests%s: %s", redact(proxy), host and f" for {host}", cause)

    def works(self, proxy: str, host: str, sent_at: float) -> None:
        if (rest := self._rest(proxy, host)).strikes and sent_at >= rest.since:
            self._rests.put((proxy, host), _Rest())
            self._note(proxy, host, _Rest(), None)
            log.warning("the proxy %s is back", redact(proxy))

    def _note(self, proxy: str, host: str, rest: _Rest, cause: str | None) -> None:
        state = {"host": host, "strikes": rest.strikes, "until": rest.until, "cause": cause}
        self._save(Note(PROXIES, redact(proxy), json.dumps(state), self._clock()))


def configured(settings: Settings) -> tuple[dict[str | None, list[str]], list[str]]:
    """Those of each session that has its own, and all of them."""
    table = settings.proxy if isinstance(settings.proxy, dict) else {None: settings.proxy}
    checked: dict[str | None, list[str]] = {
        session: [*map(_checked, as_list(listed))] for session, listed in table.items()
    }
    return checked, [*dict.fromkeys(proxy for listed in checked.values() for proxy in listed)]


def _networks(no_proxy: str) -> Iterator[IPv4Network | IPv6Network]:
    """Its addresses and ranges, which the standard library compares as text."""
    for entry in no_proxy.split(","):
        with suppress(ValueError):
            if "]:" not in entry:  # one with a port is for that port alone
                yield ip_network(entry.strip().replace("[", "").replace("]", ""), strict=False)


def _checked(proxy: str) -> str:
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    try:
        if (url := urls.resolve(proxy)).startswith(_SCHEMES) and urls.host(f"{url}/"):
            return _with_port(url)
    except ValueError:
        pass
    raise UsageError(f"the proxy {redact(proxy)} is not an http, https, socks5 or socks5h URL")


def _with_port(url: str) -> str:
    """libcurl takes an HTTP proxy with no port to be on 1080, and `resolve` drops a written 80."""
    if url.startswith("http:") and not urls.host(url).rpartition("]")[2].count(":"):
        return f"http://{url.split('/')[2]}:80/"
    return url
