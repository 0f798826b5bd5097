"""Phrases that the reports share."""

import re
import shlex
from argparse import Namespace

from crawler.text import is_secret, redact, redact_address

_PAIR = re.compile(r"(?:-[as])?([\w.-]+)=")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    hours, minutes = divmod(int(seconds // 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {int(seconds % 60)} s"


def size(number: float) -> str:
    return f"{number / 1e9:,.1f} GB" if number >= 1e9 else f"{number / 1e6:.1f} MB"


class Commands:
    """The commands to suggest for the job in hand, with any secrets hidden."""

    def __init__(self, options: Namespace) -> None:
        self._options = options

    @property
    def resume(self) -> str:
        return _shown([word for word in self._options.words if word != "--fresh"])

    @property
    def proceed(self) -> str:
        """What a reparse leaves pending is for a plain run."""
        return self.of("") if self._options.command == "reparse" else self.resume

    def of(self, command: str, *more: str) -> str:
        options = self._options
        words = [command, options.target] if command else [options.target]
        for name in ("db", "job"):
            if value := getattr(options, name):
                words += [f"--{name}", value]
        return " ".join([_shown(words), *map(shlex.quote, more)])

    def again(self, flag: str) -> str:
        return _shown(
            [*(w for w in self._options.words if w not in ("--fresh", "--refresh")), flag]
        )


def _shown(words: list[str]) -> str:
    return shlex.join(["crawl", *map(_hide, words)])


def _hide(word: str) -> str:
    pair = _PAIR.match(word)
    if pair and (is_secret(pair[1]) or pair[1] == "headers"):
        return f"{pair[0]}***"
    if pair and pair[1] == "proxy":  # it may lack the scheme by which a password is found
        return re.sub(r"[^=,/]*@", "***@", word)
    return redact(word) if "http" in word.partition("://")[0] else redact_address(word)
