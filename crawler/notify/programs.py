"""What to suggest for a job that a program runs, and that `crawl` may be unable to load."""

import shlex
from pathlib import Path
from typing import NamedTuple

from crawler.text.secrets import FILL_IN, HIDDEN, redact_address


class ProgramAdvice(NamedTuple):
    job: str
    db: str | Path | None

    @property
    def resume(self) -> str:
        return "run the program again"

    @property
    def reparse(self) -> str:
        return "call crawler.run with reparse=True"

    def of(self, command: str, *more: str) -> str:
        where = ["--db", redact_address(str(self.db)).replace(HIDDEN, FILL_IN)] if self.db else []
        return shlex.join(["crawl", command, self.job, *where, *more])
