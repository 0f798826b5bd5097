"""Reading robots.txt, by RFC 9309."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import quote

from w3lib.encoding import read_bom

from crawler import urls

MAX_SIZE = 512 * 1024  # the RFC asks for at least 500 KiB

_LIFETIME = 86400
_MAX_CRAWL_DELAY = 300
_CLUE = 4  # characters
# The RFC lets a crawler accept common slips: these spellings, and a missing colon.
_RECORD = re.compile(
    r"(?i)\s*(?:(?P<agent>user[- ]?agent)|(?P<allow>allow)|(?P<delay>crawl[- ]?delay)"
    r"|(?P<disallow>dis{1,2}al{1,2}[oa]w|diasllow))(?:\s*:|\s)"
)
_NOT_UTF8 = re.compile(r"[\udc80-\udcff]+")
_DELIMITERS = "%/:?[]@!&()+,;="  # each differs from its escape
_BROWSER = re.compile(
    r"mozilla|applewebkit|gecko|(?:headless)?chrom(?:e|ium)|safari|firefox|version|mobile|msie"
    r"|trident|edg(?:e|a|ios)?|opr|crios|fxios|samsungbrowser|ubuntu|build|like"
)


def product_token(user_agent: str) -> str:
    """`mybot`, of `MyBot/1.0` and of a browser's agent string with that anywhere in it."""
    agent = user_agent.lower()
    names: list[str] = [
        *re.findall(r"compatible;\s*([\w-]+)", agent),
        *re.findall(r"([\w-]+)\S*", re.sub(r"\(.*?\)", " ", agent)),
        *re.findall(r"[(; ]([\w-]+)/\d", agent),
    ]
    return min(names, key=lambda name: bool(_BROWSER.fullmatch(name)), default="crawler")


def decode(body: bytes) -> str:
    """Text that any database takes. Octets that are not UTF-8 become the escapes they match."""
    encoding, bom = read_bom(body)
    errors = "surrogateescape" if encoding in (None, "utf-8") else "replace"
    text = body[len(bom or b"") : MAX_SIZE].decode(encoding or "utf-8", errors)
    if len(body) > MAX_SIZE:  # half a rule would be another rule
        text = text[: max(text.rfind("\n"), text.rfind("\r")) + 1]
    return _NOT_UTF8.sub(lambda found: quote(found[0], errors=errors), text).replace("\0", "")


class RobotsTxt:
    def __init__(self, text: str, token: str, fetched: float) -> None:
        group = _group(text, token)
        self.expires = fetched + _LIFETIME
        self.crawl_delay = min(group.delay, _MAX_CRAWL_DELAY) if group.delay > 0 else 0
        # Each rule is filed under a rare clue, which any URL that it matches must contain.
        self._rules: dict[str, list[_Rule]] = {}
        for pattern, allows in group.patterns:
            for rule in _rules(pattern, allows):
                clues = _clues(rule.pieces)
                rarest = min(clues, key=lambda clue: len(self._rules.get(clue, ())), default="")
                self._rules.setdefault(rarest, []).append(rule)

    def allows(self, url: str) -> bool:
        if not self._rules:
            return True
        path = _spelled("/" + url.partition("#")[0].split("/", 3)[3]) + "$"
        clues = self._rules.keys() & {"", *_clues([path])}
        matching = [rule for clue in clues for rule in self._rules[clue] if rule.matches(path)]
        return not matching or max(matching).allows or path == "/robots.txt$"


@dataclass
class _Group:
    patterns: list[tuple[str, bool]] = field(default_factory=list)
    delay: float = 0


def _group(text: str, token: str) -> _Group:
    """The groups that name the token, merged, or else those for `*`."""
    groups: dict[str, _Group] = {}
    ruled: set[str] = set()  # the agents that a rule here is for
    delayed: set[str] = set()  # and a Crawl-delay, which ends no group but is not for later agents
    has_rules = False
    previous = None
    for kind, value in _records(text):
        if kind == "agent":
            if has_rules:
                ruled = set()
                has_rules = False
            if previous != "agent":
                delayed = set()
            if (agent := re.split(r"[^\w*-]", value.lower(), maxsplit=1)[0]) in (token, "*"):
                groups.setdefault(agent, _Group())
                ruled.add(agent)
                delayed.add(agent)
        elif kind == "delay":
            for agent in delayed:
                with suppress(ValueError):
                    groups[agent].delay = float(value)
        else:
            has_rules = True
            for agent in ruled if value else ():
                groups[agent].patterns.append((value, kind == "allow"))
        previous = kind
    return groups.get(token) or groups.get("*") or _Group()


def _records(text: str) -> Iterator[tuple[str | None, str]]:
    for line in re.split(r"[\r\n]+", text):
        if record := _RECORD.match(line):
            yield record.lastgroup, line[record.end() :].partition("#")[0].strip(" \t")


class _Rule(NamedTuple):
    """The greatest wins: the longest, and of those one that allows."""

    length: int
    allows: bool
    pieces: list[str]  # what lies between its stars

    def matches(self, path: str) -> bool:
        """`path` ends in its only `$`. A piece's first place is its best, so none is retried."""
        if not path.startswith(self.pieces[0]):
            return False
        end = 0
        for piece in self.pieces:
            if (start := path.find(piece, end)) < 0:
                return False
            end = start + len(piece)
        return True


def _rules(pattern: str, allows: bool) -> Iterator[_Rule]:
    anchor = "$" if pattern.endswith("$") else ""
    pattern = _spelled(pattern.removesuffix("$"), keep="*") + anchor
    # A URL within a query is the same, escaped or not (RFC 9309, figure 4).
    path, mark, query = pattern.partition("?")
    escaped = query.replace(":", "%3A").replace("/", "%2F")
    for spelling in {query, escaped, query.replace("%3A", ":").replace("%2F", "/")}:
        yield _Rule(len(pattern), allows, (path + mark + spelling).split("*"))


def _spelled(text: str, keep: str = "") -> str:
    """The one spelling in which rules and URLs are compared."""
    return urls.canonical(quote(text, safe=_DELIMITERS + keep))


def _clues(pieces: Iterable[str]) -> list[str]:
    return [piece[n : n + _CLUE] for piece in pieces for n in range(len(piece) - _CLUE + 1)]
