"""How a finding words the commands that it suggests."""

import shlex
from pathlib import Path
from typing import NamedTuple, Protocol

from crawler.text.secrets import FILL_IN, HIDDEN, redact_address


class Advice(Protocol):
    """None of these has a secret in it."""

    @property
    def resume(self) -> str: ...

    @property
    def reparse(self) -> str: ...

    def again(self, option: str, setting: str | None = None) -> str:
        """Running the job with `refresh` or `fresh`, and perhaps a setting's `NAME=VALUE`."""

    def of(self, command: str, *more: str) -> str: ...

    def delivery(self, output: list[str]) -> str:
        """It writes the output that these words of a command name, which could not be written."""


class ProgramAdvice(NamedTuple):
    """For a job that a program runs, and that `crawl` may be unable to load."""

    job: str
    db: str | Path | None
    is_exporting: bool = False

    @property
    def resume(self) -> str:
        return "run the program again"

    @property
    def reparse(self) -> str:
        return self.again("reparse")

    def again(self, option: str, setting: str | None = None) -> str:
        more = f", and the setting {setting}" if setting else ""
        return f"call crawler.run with {option}=True{more}"

    def of(self, command: str, *more: str) -> str:
        where = ["--db", redact_address(str(self.db)).replace(HIDDEN, FILL_IN)] if self.db else []
        return shlex.join(["crawl", command, self.job, *where, *more])

    def delivery(self, output: list[str]) -> str:
        if self.is_exporting:
            return "call crawler.export again"
        return self.of(
            "export", *(redact_address(word).replace(HIDDEN, FILL_IN) for word in output)
        )
