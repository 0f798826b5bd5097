"""What a message says: the verdict, the counts, what to do, and then examples.

The examples come last, since a service with a limit on length cuts the end.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from crawler.errors import CrawlerError, UsageError
from crawler.notify.quoting import inert
from crawler.records import jsontext
from crawler.records.finding import Finding, Gravity
from crawler.records.state import RunState
from crawler.store import Change
from crawler.text.printing import printable
from crawler.text.units import count, first_few
from crawler.verdict import Advice

EXAMPLES = 3  # of each kind of change, and of a finding's details

_FIELDS = 3
_VALUE = 50  # characters, as are those below
_LINE = 160
_ERROR = 500
_MOST = 1900  # with the title, since a plain webhook may lead to a chat that takes 2,000


class Message(NamedTuple):
    title: str
    body: str
    tone: str  # Apprise's `notify_type`


class Notice(NamedTuple):
    """A run, and its job's findings when that was the latest."""

    job: str
    run: RunState
    findings: Sequence[Finding]
    latest: int

    @property
    def is_late(self) -> bool:
        return self.run.number < self.latest

    @property
    def alarm(self) -> Finding | None:
        alarms = (one for one in self.findings if one.gravity is Gravity.ALARM)
        return next((one for one in alarms if one.run == self.run.number), None)

    @property
    def subject(self) -> str | None:
        """None if there is nothing to tell."""
        if self.alarm:
            return self.alarm.kind
        return "changed" if self.run.has_changes else None


def of_run(notice: Notice, changes: list[str], advice: Advice, error: Exception | None) -> Message:
    run = notice.run
    alarm = notice.alarm
    least = Gravity.ALARM if notice.is_late else Gravity.WARNING
    shown = [finding for finding in notice.findings if finding.gravity >= least]
    lines = []
    if run.is_over:
        counts = f"{run.new or 0:,} new, {run.changed or 0:,} changed, {run.gone or 0:,} gone"
        lines.append(f"{count(run.items, 'item')}: {counts}.")
    lines += [inert(f"{finding.label}: {finding.headline}.", _LINE) for finding in shown]
    if alarm and alarm.withholds:
        lines.append("Nothing of this run was delivered.")
    if error:
        lines += _failure(error, advice)
    if notice.is_late:
        lines.append(f"This comes late. The latest run is {notice.latest}: {advice.of('runs')}")
    elif alarm:
        lines += [f"{purpose}: {command}" for purpose, command in alarm.steps]
    else:
        lines.append(f"To see them all: {advice.of('export', '--changes')}")
    lines += [line for finding in shown for line in _details(finding)]
    title = f"{notice.job}: run {run.number} {alarm.title if alarm else 'has changes'}"
    if error:
        title += ", and could not go on"
    tone = "failure" if error or (alarm and alarm.withholds) else "warning" if alarm else "info"
    return _message(title, lines + changes, tone)


def _details(finding: Finding) -> Iterator[str]:
    for text, examples in finding.details[:EXAMPLES]:
        yield " ".join(inert(part, _LINE) for part in [text, *examples[:1]])


def of_error(job: str, error: Exception, advice: Advice) -> Message:
    return _message(f"{job}: could not go on", _failure(error, advice), "failure")


def _message(title: str, lines: list[str], tone: str) -> Message:
    title = printable(title)
    body = printable("\n".join(lines))
    if len(body) > (room := _MOST - len(title)):
        body = body[:room].rsplit("\n", 1)[0] + "\n…"
    return Message(title, body, tone)


def _failure(error: Exception, advice: Advice) -> list[str]:
    text = f"{type(error).__name__}: {error}"
    notes = list[str]()
    if isinstance(error, CrawlerError):  # its notes are ours, and give the command that goes on
        text = str(error)
        notes = getattr(error, "__notes__", [])
    if not (notes or isinstance(error, UsageError)):  # whose text says what to do
        notes = [f"Once that is mended: {advice.resume}"]
    return [inert(text, _ERROR), *notes]


def describe_changes(
    changes: list[Change], key: Sequence[str], ignored: Sequence[str]
) -> list[str]:
    lines = []
    for change in changes:
        old, new = (version.fields if version else {} for version in (change.old, change.new))
        item = new or old
        naming = [name for name in key if name in item] or [*item][:1]
        label = ", ".join(_shown(item[name]) for name in naming)
        if change.kind == "changed":
            differing = jsontext.differing(old, new, ignored)
            parts = [
                f"{inert(name, _VALUE)} {_shown(old.get(name))} → {_shown(new.get(name))}"
                for name in differing
            ]
        else:
            others = [name for name in item if name not in naming]
            parts = [f"{inert(name, _VALUE)} {_shown(item[name])}" for name in others]
        line = f"{change.kind.capitalize()} {label}"
        lines.append(f"{line}: {first_few(parts, _FIELDS, '; ')}" if parts else line)
    return lines


def _shown(value: Any) -> str:
    is_plain = isinstance(value, str) and value.strip()
    return inert(value if is_plain else json.dumps(value, ensure_ascii=False), _VALUE)
