"""The commands that reports suggest."""

import json
import re
import shlex
from typing import TYPE_CHECKING

from crawler.cli.invocation import Invocation
from crawler.options import arguments
from crawler.text.secrets import FILL_IN, HIDDEN, is_secret, redact, redact_address, redact_value

if TYPE_CHECKING:
    from crawler.store import JobRow

_PAIR = re.compile(r"(?:-[as]=?)?\s*([\w.-]+)\s*=")
# Unlike a web address's, the user of a database or broker is no token.
_BARE_USER = re.compile(r"(?:--\w+=)?(?:postgres|mysql|mariadb|amqp)[\w+]*://[^:/@]*@(?!.*@)")


class Commands:
    """The commands to suggest for the job in hand, with `FILL_IN` in place of each secret."""

    def __init__(self, invocation: Invocation, job: "JobRow | None" = None) -> None:
        self._invocation = invocation
        self._job = job

    @property
    def repeat(self) -> str:
        """This command, which then erases nothing."""
        return spelled([word for word in self._invocation.words if word != "--fresh"])

    @property
    def resume(self) -> str:
        return self.repeat if self._invocation.command == "run" else self.of("")

    @property
    def reparse(self) -> str:
        """It delivers where this run did, or the mended items would not get there."""
        invocation = self._invocation
        if not self._is_running:
            return self.of("reparse")
        words = [word for target in invocation.output for word in ("-o", target)]
        if invocation.table:
            words += ["--table", invocation.table]
        if invocation.shared:
            words.append("--shared")
        return spelled(self._words("reparse") + words)

    def delivery(self, output: list[str]) -> str:
        if not self._is_running:
            return self.repeat
        return spelled(self._words("export") + output)

    def of(self, command: str, *more: str) -> str:
        return " ".join([spelled(self._words(command)), *map(shlex.quote, more)])

    def again(self, option: str, setting: str | None = None) -> str:
        invocation = self._invocation
        if invocation.command != "run":
            words = self._words("")
            given = {(letter, name) for letter, name, v in self._remembered() if HIDDEN in str(v)}
        else:
            words = [word for word in invocation.words if word not in ("--fresh", "--refresh")]
            given = {("-a", name) for name, _ in invocation.args}
            given |= {("-s", name.lower()) for name, _ in invocation.settings}
        if option == "fresh":  # which forgets them
            for letter, name, value in self._remembered():
                if (letter, name) not in given:
                    words += [letter, arguments.as_word(name, value)]
        return spelled([*words, f"--{option}", *(["-s", setting] if setting else [])])

    @property
    def _is_running(self) -> bool:
        return self._invocation.command in ("run", "reparse")

    def _words(self, command: str) -> list[str]:
        invocation = self._invocation
        target = invocation.target
        instance = invocation.job
        loads_spider = command in ("", "reparse")
        if loads_spider and self._job and not instance and self._job.spider != self._job.name:
            target = self._job.spider  # it was named by its --job
            instance = self._job.name
        words = [command, target] if command else to_run(target)
        for option, given in (("--db", invocation.db), ("--job", instance)):
            words += [option, given] if given else []
        for letter, name, value in () if command else self._remembered():
            if HIDDEN in str(value):
                words += [letter, arguments.as_word(name, value)]
        return words

    def _remembered(self) -> list[tuple[str, str, object]]:
        stored = {"-a": self._job.arguments, "-s": self._job.overrides} if self._job else {}
        return [
            (letter, name, value)
            for letter, text in stored.items()
            for name, value in json.loads(text or "{}").items()
        ]


def to_run(target: str) -> list[str]:
    return ["run", target] if target == "all" else [target]


def spelled(words: list[str]) -> str:
    return shlex.join(["crawl", *(_hide(word).replace(HIDDEN, FILL_IN) for word in words)])


def _hide(word: str) -> str:
    pair = _PAIR.match(word)
    name, value = (pair[1].lower(), word[pair.end() :]) if pair else ("", "")
    if pair and value and name == "headers":
        try:
            return pair[0] + json.dumps(arguments.storable_setting(name, json.loads(value)))
        except (ValueError, TypeError, AttributeError):
            return pair[0] + HIDDEN
    if pair and value and (is_secret(pair[1]) or name == "notify"):
        return pair[0] + HIDDEN
    if pair:
        word = pair[0] + redact_value(value)
    if name == "proxy":  # it may lack the scheme by which a password is found
        return re.sub(r"[^=,/]*@", "***@", word)
    if "http" in word.partition("://")[0]:
        return redact(word)
    if user := _BARE_USER.match(word):
        return user[0] + redact(word[user.end() :])
    return redact_address(word)
