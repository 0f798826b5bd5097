"""Reading robots.txt, by RFC 9309."""

import re

from crawler.text import plain_text

MAX_SIZE = 512 * 1024  # the RFC asks for at least 500 KiB

_LIFETIME = 86400
_MAX_CRAWL_DELAY = 300
_AGENT = re.compile(r"(?im)^[ \t]*user-agent[ \t]*:[ \t]*([\w*-]*).*")
_EXTENSION = re.compile(r"(?im)^[ \t]*(?:crawl-delay|request-rate|visit-time|host)[ \t]*:.*")


def product_token(user_agent: str) -> str:
    """`mybot`, of both `MyBot/1.0` and `Mozilla/5.0 (compatible; MyBot/1.0)`."""
    named = re.search(r"compatible;\s*([\w-]+)", user_agent) or re.search(r"([\w-]+)", user_agent)
    return named[1].lower() if named else "crawler"


def decode(body: bytes) -> str:
    if len(body) > MAX_SIZE:
        body = body[:MAX_SIZE].rpartition(b"\n")[0]
    return plain_text(body).replace("\0", "")


class RobotsTxt:
    def __init__(self, text: str, token: str, fetched: float) -> None:
        self.expires = fetched + _LIFETIME
        self._token, self._paths, self.crawl_delay = token, None, 0.0
        if not text:
            return
        from protego import Protego

        # Protego departs from the RFC twice: it takes a group for `crawl` to mean `crawler` too,
        # and lets a line such as Crawl-delay split a group. So it is shown neither.
        text = _AGENT.sub(self._name_agent, "\n".join(text.splitlines()))
        self._paths = Protego.parse(_EXTENSION.sub("", text))
        delay = Protego.parse(text).crawl_delay(token) if _EXTENSION.search(text) else 0
        self.crawl_delay = min(delay, _MAX_CRAWL_DELAY) if delay and delay > 0 else 0

    def _name_agent(self, line: re.Match[str]) -> str:
        agent = line[1].lower()
        return f"User-agent: {agent if agent in ('*', self._token) else '?'}"

    def allows(self, url: str) -> bool:
        return self._paths is None or self._paths.can_fetch(url, self._token)
