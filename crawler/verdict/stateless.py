"""The findings about a job whose state cannot be read."""

from crawler.records.finding import Detail, Finding, Gravity, Step
from crawler.verdict.advice import Advice


def broken(error: str) -> Finding:
    return _of_error("Broken", error)


def unreadable(error: str) -> Finding:
    return _of_error("Unreadable", error)


def _of_error(label: str, error: str) -> Finding:
    """A traceback ends with its place and its point."""
    headline, *rest = error.splitlines()
    place = [line.strip() for line in rest if line.lstrip().startswith("File ")][-1:]
    return Finding(
        kind=label.lower(),
        gravity=Gravity.ALARM,
        exit_code=2,
        label=label,
        headline=headline.rstrip(":"),
        details=[Detail(rest[-1].strip(), place)] if rest else [],
    )


def old_format(advice: Advice) -> Finding:
    return Finding(
        kind="old format",
        gravity=Gravity.ATTENTION,
        label="Old format",
        headline="an earlier version stored it",
        steps=[Step("To upgrade it", advice.of("status"))],
    )


def not_run(advice: Advice) -> Finding:
    return Finding(
        kind="not run",
        gravity=Gravity.PENDING,
        label="Not run",
        headline="nothing is stored yet",
        steps=[Step("To start", advice.resume)],
    )
