"""Log lines on stderr, as text or JSON."""

import json
import logging
import sys
from datetime import UTC, datetime

from crawler.errors import LIBRARIES, CrawlerError
from crawler.records.summary import Summary
from crawler.text.printing import presentable, printable

_CLEAR_LINE = "\r\x1b[K"


def as_json(level: str, message: str, facts: dict[str, object]) -> str:
    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    return json.dumps({"time": now, "level": level, "message": message, **facts})


class _Formatter(logging.Formatter):
    def __init__(self, job: str, style: str) -> None:
        super().__init__()
        self._job = job
        self._is_json = style == "json"
        # On a terminal, each line replaces the progress display, which is then drawn again.
        self._prefix = _CLEAR_LINE if sys.stderr.isatty() else ""

    def format(self, record: logging.LogRecord) -> str:
        message = presentable(super().format(record))
        facts = getattr(record, "facts", {})
        if self._is_json:
            return as_json(record.levelname.lower(), message, {"job": self._job, **facts})
        first, newline, rest = message.partition("\n")
        shown = (f"{k}={v}" for k, v in facts.items() if k not in ("url", "key") and v is not None)
        details = printable(f" [{' '.join(shown)}]") if facts else ""
        time = self.formatTime(record, "%H:%M:%S")
        return f"{self._prefix}{time} {record.levelname.lower()} {first}{details}{newline}{rest}"


def configure(job: str, level: str, style: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(job, style))
    handler.addFilter(_is_wanted)
    logging.basicConfig(handlers=[handler], level=level.upper(), force=True)


def _is_wanted(record: logging.LogRecord) -> bool:
    """The level is for our lines and the spider's. Libraries' debug lines can hold secrets."""
    is_library = record.name != "crawler" and record.pathname.startswith(LIBRARIES)
    return record.levelno >= logging.WARNING or not is_library


def refuse(error: CrawlerError) -> int:
    """Returns the exit code."""
    print(f"crawl: {presentable(str(error))}", file=sys.stderr)
    for note in getattr(error, "__notes__", ()):  # these hide their own secrets
        print(printable(note), file=sys.stderr)
    return error.exit_code


def conclude(lines: list[str], summary: Summary, style: str) -> None:
    text = printable("\n".join(lines))
    findings = [finding.as_record() for finding in summary.findings]
    facts = vars(summary) | {"verdict": summary.verdict, "findings": findings}
    facts["written"] = [one._asdict() for one in summary.written]
    print(as_json("info", text, facts) if style == "json" else text, file=sys.stderr)
