"""Reports as lines of text that fit 80 columns, wherever their content allows."""

import json
import textwrap
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from crawler.cli.wording import Commands
from crawler.records.finding import Finding, Gravity, verdict_of
from crawler.records.summary import Summary
from crawler.text.printing import presentable
from crawler.text.units import count, duration, minute, size

if TYPE_CHECKING:  # `--help` imports this file
    from crawler.records.state import JobState
    from crawler.repair import Suggestion

Facts = dict[str, Any]

_STATES = ("pending", "processing", "done", "failed", "skipped")
_SHAPES = 20


def table(rows: Sequence[Sequence[Any]], indent: str = "  ") -> list[str]:
    """Columns that hold numbers align right."""
    cells = [[f"{cell:,}" if isinstance(cell, int) else cell for cell in row] for row in rows]
    columns = range(len(cells[0]))
    widths = [max(len(row[column]) for row in cells) for column in columns]
    pad = [str.rjust if any(isinstance(r[c], int) for r in rows) else str.ljust for c in columns]
    return [
        (indent + "  ".join(pad[c](row[c], widths[c]) for c in columns)).rstrip() for row in cells
    ]


def summary(result: Summary, state: "JobState") -> list[str]:
    """The first line is the headline."""
    if result.already_finished:
        ending = "is already finished"
    else:
        verb = "interrupted" if result.signal else "stopped" if state.is_unfinished else "finished"
        ending = f"{verb} in {duration(result.seconds)}"
    has_both = result.already_done and result.succeeded
    earlier = f" ({result.succeeded:,} in this run)" if has_both else ""
    counts = [f"{state.totals.done:,} done{earlier}", f"{result.failed:,} failed"]
    counts += [f"{n:,} {name}" for name in ("skipped", "pending") if (n := getattr(result, name))]
    opening = f"{result.job} {ending}:"
    totals = f"{', '.join(counts)}, {state.yield_in_words}."
    lines = [opening + (" " if len(opening + totals) < 80 else "\n  ") + totals]
    if result.stopped is not None:
        lines.append(f"The spider stopped the run: {presentable(result.stopped)}")
    return lines + _account(state, [f for f in result.findings if f.gravity >= Gravity.NOTE])


def _account(state: "JobState", findings: list[Finding]) -> list[str]:
    """What the run did, the findings, the amounts by cause, and last what to do."""
    lines = [*_run(state), *(line for finding in findings for line in finding.lines())]
    for title, amounts in {
        "Failed": state.failures,
        "Skipped": state.skips,
        "Dropped": state.dropped,
        "Put off, with no attempt used": state.postponed,
        "Put last, since their shape multiplies": state.traps,
    }.items():
        if amounts:
            lines += [f"{title}:", *table([(amount, cause) for cause, amount in amounts.items()])]
    purposes: dict[str, str] = {}
    for purpose, command in (step for finding in findings for step in finding.steps):
        purposes.setdefault(command, f"{purpose}:")
    steps = [(purpose, command) for command, purpose in purposes.items()]
    return lines + (table(steps, indent="") if steps else [])


def _run(state: "JobState") -> Iterator[str]:
    run = state.run
    if run.number > 1 and run.new is not None:
        yield f"Run {run.number}: {run.new:,} new, {run.changed:,} changed, {run.gone:,} gone."
    if run.replayed:
        yield f"Requested {count(run.requested, 'page')}, and replayed {run.replayed:,}."
    if run.oldest:
        age = duration(state.now - run.oldest)
        yield f"The oldest answer is {age} old. About {run.current:.0%} of the items are current."


def selectors(found: Sequence["Suggestion"]) -> list[str]:
    rows = [(one.field, one.call, one.support) for one in found]
    return ["These selectors give the last accepted values today:", *table(rows)] if rows else []


def runs(found: list[Facts]) -> list[str]:
    counts = ("items", "new", "changed", "gone", "stale")
    rows: list[Sequence[Any]] = [("run", "started (UTC)", "state", *counts, "since")]
    for run in found:
        numbers = ["" if run[name] is None else run[name] for name in counts]
        times = minute(run["started"]), minute(run["stale_since"])
        rows.append((run["run"], times[0], run["state"], *numbers, times[1]))
    return table(rows, indent="")


def pending(groups: list[Facts], commands: Commands) -> list[str]:
    if not groups:
        return ["Nothing is pending."]
    width = len(f"{groups[0]['count']:,}")
    lines = []
    for group in groups[:_SHAPES]:
        lines += [
            f"{group['count']:{width},}  {group['shape']}",
            f"{'':{width}}    {group['example']}",
        ]
    if rest := groups[_SHAPES:]:
        lines.append(f"and {sum(g['count'] for g in rest):,} more in {count(len(rest), 'shape')}")
    if pattern := groups[0]["pattern"]:
        lines.append(f"To skip a shape: {commands.of('skip', '--match', pattern)}")
    return lines


def status(state: "JobState", findings: list[Finding], facts: Facts) -> list[str]:
    on_disk = size(facts["bytes"])
    lines = [f"{state.name}: {verdict_of(findings)}, {state.yield_in_words}, {on_disk} on disk"]
    rows: list[Sequence[Any]] = [("", *_STATES, ""), ("all", *(facts[s] for s in _STATES), "")]
    for stage, counts in facts["stages"].items():
        rows.append((_clip(f"stage {stage}"), *(counts[s] for s in _STATES), ""))
    for host in facts["hosts"]:
        note = "" if host["state"] == "ok" else host["state"]
        rows.append((_clip(host["host"]), *(host[s] for s in _STATES), note))
    lines += table(rows)
    if more := facts["host_count"] - len(facts["hosts"]):
        lines.append(f"  and {count(more, 'more host')}")
    lines += _proxies(facts["proxies"])
    if workers := facts["workers"]:
        described = [
            (w["name"], w["processing"], f"held, since {_moment(w['since'])}") for w in workers
        ]
        lines += ["Workers:", *table(described)]
    if facts["skip_patterns"]:
        lines += ["Skipping:", *table([(pattern,) for pattern in facts["skip_patterns"]])]
    return lines + _account(state, findings)


def _proxies(proxies: list[Facts]) -> list[str]:
    rows = []
    for one in proxies:
        state = f"{one['state']} by {one['host']}" if one["host"] else one["state"]
        rows.append((one["proxy"], state, one["cause"] or ""))
    return ["Proxies:", *table(rows)] if rows else []


def _clip(name: str) -> str:
    return name if len(name) <= 22 else f"...{name[-19:]}"


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def _indented(text: str | None, indent: str = "    ") -> list[str]:
    return textwrap.indent(text or "", indent).splitlines()


def dead_letter(record: Facts) -> list[str]:
    stage = f"stage {record['stage']}, " if record["stage"] else ""
    return [
        f"{record['key']} ({stage}{count(record['attempts'], 'attempt')})",
        *_indented(record["error"]),
    ]


def story(facts: Facts) -> list[str]:
    rows = [
        ("state", facts["state"]),
        ("stage", facts["stage"]),
        ("callback", facts["callback"]),
        ("found on", facts["found_on"] or "the start"),
        ("redirects to", facts["redirects_to"]),
        ("depth", facts["url"] and facts["depth"]),
        ("added", _moment(facts["created"])),
        ("updated", facts["updated"] and _moment(facts["updated"])),
        ("last seen", facts["seen"] and _moment(facts["seen"])),
        ("due", facts["due"] and _moment(facts["due"])),
        ("attempts", facts["attempts"]),
        ("HTTP status", facts["status"]),
        ("items", facts["items"]),
        ("cause", facts["cause"]),
    ]
    lines = [
        facts["key"],
        *table([(name, str(value)) for name, value in rows if value is not None]),
    ]
    if facts["history"]:
        lines.append("History:")
    for past in facts["history"]:
        what = f"{past['stage']}, " if past["stage"] else ""
        took = duration(past["ended"] - past["started"])
        ending = "" if past["error"] else ", ok"
        lines.append(
            f"  {_moment(past['started'])}  {what}attempt {past['attempt']}, {took}{ending}"
        )
        if past["stage"]:
            lines += _indented(f"input: {json.dumps(past['input'], ensure_ascii=False):.68}")
        lines += _indented(past["error"])
    return lines if facts["history"] else lines + _indented(facts["error"])
