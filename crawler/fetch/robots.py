"""robots.txt by RFC 9309, stored with the job and renewed daily."""

import re
from collections.abc import Callable

from protego import Protego

from crawler.cache import Recent
from crawler.records.rounds import Note, Notes
from crawler.text import plain_text

MAX_SIZE = 512 * 1024  # the RFC asks for at least 500 KiB

_LIFETIME = 86400
_MAX_CRAWL_DELAY = 300
_CACHE_BYTES = 4 * 2**20
_AGENT = re.compile(r"(?im)^[ \t]*user-agent[ \t]*:[ \t]*([\w*-]*).*")
_EXTENSION = re.compile(r"(?im)^[ \t]*(?:crawl-delay|request-rate|visit-time|host)[ \t]*:.*")


def product_token(user_agent: str) -> str:
    """`mybot`, of both `MyBot/1.0` and `Mozilla/5.0 (compatible; MyBot/1.0)`."""
    named = re.search(r"compatible;\s*([\w-]+)", user_agent) or re.search(r"([\w-]+)", user_agent)
    return named[1].lower() if named else "crawler"


def decode(body: bytes) -> str:
    if len(body) > MAX_SIZE:
        body = body[:MAX_SIZE].rpartition(b"\n")[0]
    return plain_text(body)


class Rules:
    def __init__(self, text: str, token: str, fetched: float) -> None:
        self.expires = fetched + _LIFETIME
        self._token = token
        # Protego departs from the RFC twice: it takes a group for `crawl` to mean `crawler` too,
        # and lets a line such as Crawl-delay split a group. So it is shown neither.
        text = _AGENT.sub(self._name_agent, "\n".join(text.splitlines()))
        self._paths = Protego.parse(_EXTENSION.sub("", text)) if text else None
        delay = Protego.parse(text).crawl_delay(token) if _EXTENSION.search(text) else 0
        self.crawl_delay = min(delay, _MAX_CRAWL_DELAY) if delay and delay > 0 else 0

    def _name_agent(self, line: re.Match[str]) -> str:
        agent = line[1].lower()
        return f"User-agent: {agent if agent in ('*', self._token) else '?'}"

    def allow(self, url: str) -> bool:
        return self._paths is None or self._paths.can_fetch(url, self._token)


class Robots:
    def __init__(self, user_agent: str, notes: Notes, clock: Callable[[], float]) -> None:
        self._token = product_token(user_agent)
        self._notes, self._clock = notes, clock
        self._cache: Recent[str, Rules] = Recent(_CACHE_BYTES)

    def cached(self, origin: str) -> Rules | None:
        rules = self._cache.get(origin)
        return rules if rules and rules.expires > self._clock() else None

    async def stored(self, origin: str) -> Rules | None:
        for note in await self._notes.load(f"robots {origin}"):
            self._remember(origin, note)
        return self.cached(origin)

    def learn(self, origin: str, body: bytes) -> Rules:
        text = decode(body).replace("\0", "")
        note = Note(f"robots {origin}", "robots.txt", text, self._clock())
        self._notes.save(note)
        return self._remember(origin, note)

    def _remember(self, origin: str, note: Note) -> Rules:
        text = note.value or ""
        return self._cache.put(origin, Rules(text, self._token, note.changed), 500 + len(text))
