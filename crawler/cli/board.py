"""The terminal of `crawl all`: the jobs' own lines scroll past, above a line for each that runs."""

import os
import sys
import time

from crawler.text.printing import printable

_INTERVAL = 0.25


class Board:
    def __init__(self, *, as_json: bool) -> None:
        self.is_live = sys.stderr.isatty() and not as_json
        self._as_json = as_json
        self._height = 0
        self._drawn_at = 0.0

    def say(self, line: str, job: str | None = None) -> None:
        """A line of a job's gets its name, unless it has that."""
        self.clear()
        is_named = not job or line.startswith("{" if self._as_json else (f"{job}: ", f"{job} "))
        print(line if is_named else f"{printable(job or '')}: {line}", file=sys.stderr)

    def give(self, line: bytes) -> None:
        """Whole lines, so that two jobs' results never mix in one."""
        if sys.stdout.isatty():
            self.clear()
        sys.stdout.buffer.write(line + b"\n")

    def draw(self, headline: str, rows: dict[str, str]) -> None:
        sys.stdout.flush()
        if not self.is_live or (self._height and time.monotonic() - self._drawn_at < _INTERVAL):
            return
        columns, height = os.get_terminal_size(sys.stderr.fileno())
        width = max(map(len, rows), default=0)
        lines = [headline, *(f"  {job:{width}}  {text}" for job, text in rows.items())]
        shown = [printable(line)[: (columns or 80) - 1] for line in lines[: (height or 24) - 1]]
        self.clear()
        # With wrapping off, a line of wide characters also takes one row.
        sys.stderr.write("\x1b[?7l" + "".join(f"{line}\n" for line in shown) + "\x1b[?7h")
        sys.stderr.flush()
        self._height = len(shown)
        self._drawn_at = time.monotonic()

    def clear(self) -> None:
        if self._height:
            sys.stderr.write(f"\r\x1b[{self._height}A\x1b[J")
            sys.stderr.flush()
            self._height = 0
