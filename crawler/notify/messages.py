"""What a message says: the verdict, the counts, what to do, and then examples.

The examples come last, since a service with a limit on length cuts the end.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from crawler.errors import CrawlerError
from crawler.notify.quoting import inert
from crawler.store import Change, Notice, Verdict, moment
from crawler.text.printing import printable
from crawler.text.units import count, first_few

EXAMPLES = 3  # of each kind of change, and of the reasons for a hold

_FIELDS = 3
_VALUE, _LINE, _ERROR = 50, 160, 500  # characters
_TONES = {Verdict.HELD: "failure", Verdict.STALE: "warning", Verdict.CHANGED: "info"}


class Message(NamedTuple):
    title: str
    body: str
    tone: str  # Apprise's `notify_type`


class Advice(Protocol):
    """The commands to suggest, without secrets."""

    @property
    def resume(self) -> str: ...

    @property
    def reparse(self) -> str: ...

    def of(self, command: str, *more: str) -> str: ...


def of_run(
    job: str,
    notice: Notice,
    changes: list[str],
    advice: Advice,
    error: Exception | None,
    *,
    is_batch: bool,
) -> Message:
    run = notice.run
    lines = [
        f"{count(run.total or 0, 'item')}: "
        f"{run.new or 0:,} new, {run.changed or 0:,} changed, {run.gone or 0:,} gone."
    ]
    if run.stale and run.stale_since:
        since = moment(run.stale_since)[:16].replace("T", " ")
        lines.append(f"Stale: {run.stale:,}, the oldest last seen {since} UTC.")
    if notice.verdict is Verdict.HELD:
        lines.append("Nothing of this run was delivered.")
    if error:
        lines += _failure(error, advice)
    if run.run < notice.latest:
        lines.append(f"This comes late. The latest run is {notice.latest}: {advice.of('runs')}")
    else:
        lines += _steps(notice.verdict, advice, is_batch=is_batch)
    if notice.verdict is Verdict.HELD:
        lines += _reasons(json.loads(run.drops or "[]"))
    headline = {
        Verdict.HELD: "is held",
        Verdict.STALE: "is too stale",
        Verdict.CHANGED: "has changes",
    }[notice.verdict]
    title = f"{job}: run {run.run} {headline}"
    if error:
        title += ", and could not go on"
    return _message(title, lines + changes, "failure" if error else _TONES[notice.verdict])


def of_error(job: str, error: Exception, advice: Advice) -> Message:
    return _message(f"{job}: could not go on", _failure(error, advice), "failure")


def _message(title: str, lines: list[str], tone: str) -> Message:
    return Message(printable(title), printable("\n".join(lines)), tone)


def _failure(error: Exception, advice: Advice) -> list[str]:
    text, notes = f"{type(error).__name__}: {error}", list[str]()
    if isinstance(error, CrawlerError):  # its notes are ours, and give the command that goes on
        text, notes = str(error), getattr(error, "__notes__", [])
    return [inert(text, _ERROR), *(notes or [f"Once that is mended: {advice.resume}"])]


def _steps(verdict: Verdict, advice: Advice, *, is_batch: bool) -> Iterator[str]:
    if verdict is Verdict.HELD:
        if not is_batch:
            yield f"If you mend the spider: {advice.reparse}"
        yield f"If the loss is real: {advice.of('accept')}"
    elif verdict is Verdict.STALE:
        yield f"To see why: {advice.of('status')}"
        yield f"Once that is mended: {advice.resume}"
    else:
        yield f"To see them all: {advice.of('export', '--changes')}"


def _reasons(drops: list[dict[str, Any]]) -> Iterator[str]:
    for drop in drops[:EXAMPLES]:
        where = [f", as on {inert(url, _LINE)}" for url in drop.get("examples", [])[:1]]
        yield "".join(["Why: ", inert(drop["reason"], _LINE), *where])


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
            differing = [n for n in old | new if n not in ignored and old.get(n) != new.get(n)]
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
