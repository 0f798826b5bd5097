"""Reports as lines of text that fit 80 columns, wherever their content allows."""

import json
import textwrap
import time
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from crawler.cli.wording import Commands
from crawler.errors import BARRED
from crawler.records.summary import Summary
from crawler.store import CONFLICTS
from crawler.text.printing import presentable
from crawler.text.units import count, duration, first_few, size

if TYPE_CHECKING:
    from crawler.repair import Suggestion

Facts = dict[str, Any]

_STATES = ("pending", "processing", "done", "failed", "skipped")
_SHAPES = 20
_TOO_STALE = (
    "That is more than max_stale allows.",
    "That is more than max_stale allows, of all items or of those that were requested.",
)
_GROUPS = {
    "failures": "Failed",
    "skips": "Skipped",
    "dropped": "Dropped",
    "postponed": "Put off, with no attempt used",
    "traps": "Put last, since their shape multiplies",
    "warnings": "Warnings",
}


def table(rows: Sequence[Sequence[Any]], indent: str = "  ") -> list[str]:
    """Columns that hold numbers align right."""
    cells = [[f"{cell:,}" if isinstance(cell, int) else cell for cell in row] for row in rows]
    columns = range(len(cells[0]))
    widths = [max(len(row[column]) for row in cells) for column in columns]
    pad = [str.rjust if any(isinstance(r[c], int) for r in rows) else str.ljust for c in columns]
    return [
        (indent + "  ".join(pad[c](row[c], widths[c]) for c in columns)).rstrip() for row in cells
    ]


def _groups(facts: Facts) -> list[str]:
    lines = []
    for name, title in _GROUPS.items():
        if rows := [(amount, cause) for cause, amount in facts[name].items()]:
            lines += [f"{title}:", *table(rows)]
    return lines


def blank_fields(totals: dict[str, int]) -> list[str]:
    return [
        f"Warning: '{name}' is empty in all of the last {total:,} items. Check its selector."
        for name, total in totals.items()
    ]


def summary(
    result: Summary, facts: Facts, empty: list[str], commands: Commands, *, edited: bool
) -> list[str]:
    unfinished = (
        result.pending > facts["deferred"] or not facts["seeded"] or _is_withheld(facts["run"])
    )
    nothing_new = result.already_finished
    verdict = "interrupted" if result.signal else "stopped" if unfinished else "finished"
    headline = "is already finished" if nothing_new else f"{verdict} in {duration(result.seconds)}"
    earlier = (
        f" ({result.succeeded:,} in this run)" if result.already_done and result.succeeded else ""
    )
    counts = [
        f"{result.already_done + result.succeeded:,} done{earlier}",
        f"{result.failed:,} failed",
    ]
    counts += [f"{n:,} {name}" for name in ("skipped", "pending") if (n := getattr(result, name))]
    opening = f"{result.job} {headline}:"
    totals = f"{', '.join(counts)}, {_found(result)}."
    lines = [opening + (" " if len(opening + totals) < 80 else "\n  ") + totals]
    lines += _run(facts) + _groups(facts) + empty
    lines += _proxies([proxy for proxy in facts["proxies"] if proxy["state"] != "ok"])
    if _is_withheld(facts["run"]) and facts["run"]["kind"] == "refresh" and not result.signal:
        lines += textwrap.wrap(
            "Nothing new was delivered. To keep to a quota and still deliver each night, "
            "set -s budget=N in place of stopping the run."
        )
    if result.stopped is not None:
        lines.append(f"The spider stopped the run: {presentable(result.stopped)}")
    steps = []
    if result.held:
        steps += [("If you mend the spider:", commands.reparse)] if facts["host_count"] else []
        steps.append(("If the loss is real:", commands.of("accept")))
    if result.stale and not result.held:
        steps.append(("To see the stale items:", commands.of("export", "--with-source")))
    if result.item_fault and result.items and not result.held:
        steps.append(("To list them:", commands.of("export", "-o", "-")))
    if result.stranded:
        hosts = first_few(result.stranded, 5, more="...")
        lines += textwrap.wrap(
            f"Gave up waiting for {hosts}: down, banned or paused for longer than outage_patience. "
            "The work there stays pending."
        )
    if not result.total and not unfinished:
        lines.append("There was nothing to do: the job gave no start URLs or tasks.")
    is_crawl = bool(facts["host_count"])
    if result.checked_nothing and not result.signal:
        lines.append("Error: nothing could be checked, since no page answered.")
    if BARRED in facts["skips"] and not facts["done"]:
        again = commands.again("--refresh")
        steps.append(("If the site is yours:", f"{again} -s robots=false"))
    if is_crawl and result.succeeded and not (result.items or unfinished or result.item_fault):
        lines.append("Warning: no page gave an item. Check the selectors, and any login.")
    if edited := edited and is_crawl and result.already_done > 0:
        lines.append("Warning: the spider's file has changed since its first pages were parsed.")
    if unfinished:
        steps.append(("To resume:", commands.resume if result.signal else commands.proceed))
    if unfinished:
        traps = [pattern for pattern in facts["traps"] if pattern not in facts["skip_patterns"]]
        steps += [("To skip:", commands.of("skip", "--match", pattern)) for pattern in traps[:3]]
    if result.failed:
        steps += [("To see why:", commands.of("failed")), ("To try again:", commands.of("retry"))]
    if (edited or empty) and is_crawl and not result.held:
        steps.append(("To re-extract:", commands.reparse))
    if (edited or nothing_new) and result.run == 1:  # later, it would erase a history
        steps.append(("To start over:", commands.again("--fresh")))
    if (nothing_new and is_crawl) or (edited and result.run > 1):
        steps.append(("To revisit:", commands.again("--refresh")))
    elif CONFLICTS in facts["warnings"] and result.already_done:
        steps.append(("To redo changed tasks:", commands.again("--refresh")))
    return lines + (table(steps, indent="") if steps else [])


def _found(result: Summary) -> str:
    if not result.item_fault or result.checked_nothing:
        return count(result.items, "item")
    found = count(result.items, result.item_fault) if result.items else f"no {result.item_fault}s"
    return f"{found} so far" if result.pending else found


def selectors(found: Sequence["Suggestion"]) -> list[str]:
    rows = [(one.field, one.call, one.support) for one in found]
    return ["These selectors give the last accepted values today:", *table(rows)] if rows else []


def _is_withheld(run: Facts) -> bool:
    return bool(run["hidden"] and run["state"] == "running")


def _run(facts: Facts) -> list[str]:
    run, lines = facts["run"], []
    if run["run"] > 1 and run["new"] is not None:
        lines.append("Run {run}: {new:,} new, {changed:,} changed, {gone:,} gone.".format(**run))
    if run["replayed"] and run["state"] != "running":
        lines.append(
            f"Requested {count(run['requested'], 'page')}, and replayed {run['replayed']:,}."
        )
    if run["oldest"] and run["state"] != "running":
        age = duration(time.time() - datetime.fromisoformat(run["oldest"]).timestamp())
        lines.append(
            f"The oldest answer is {age} old. About {run['current']:.0%} of the items are current."
        )
    if run["missing"] and run["replayed"] and run["state"] == "accepted":
        lines += textwrap.wrap(
            f"Not found, but kept, since a page that was not requested may have them: "
            f"{count(run['missing'], 'item')}."
        )
    if facts["deferred"]:
        lines.append(
            f"Over the budget, and left for the next run: {count(facts['deferred'], 'page')}."
        )
    if run["state"] != "held":
        return lines + caveats(run, facts["accepted"])
    lines.append(f"It is held, so readers {_instead(facts['accepted'])}:")
    for drop in run["drops"]:
        lines.append(f"  {drop['reason']}, as on" if drop["examples"] else f"  {drop['reason']}")
        lines += [f"    {example}" for example in drop["examples"]]
    return lines


def _instead(accepted: Facts | None) -> str:
    return "still get the last accepted run" if accepted else "get no items yet"


def caveats(latest: Facts, accepted: Facts | None) -> list[str]:
    """Without these, old items would pass for new."""
    lines = []
    if latest["hidden"]:
        why = "is held" if latest["state"] == "held" else "has yet to end"
        lines.append(f"Run {latest['run']} {why}, so readers {_instead(accepted)}.")
    if accepted and accepted["stale"]:
        stale, since = accepted["stale"], _minute(accepted["stale_since"])
        lines.append(
            f"Stale: {stale:,} of {count(accepted['items'], 'item')}, "
            f"the oldest last seen {since} UTC."
        )
        if accepted["too_stale"]:
            lines.append(_TOO_STALE[bool(accepted["replayed"])])
    return lines


def _minute(moment: str | None) -> str:
    return (moment or "")[:16].replace("T", " ")


def runs(found: list[Facts]) -> list[str]:
    counts = ("items", "new", "changed", "gone", "stale")
    rows: list[Sequence[Any]] = [("run", "started (UTC)", "state", *counts, "since")]
    for run in found:
        numbers = ["" if run[name] is None else run[name] for name in counts]
        times = _minute(run["started"]), _minute(run["stale_since"])
        rows.append((run["run"], times[0], run["state"], *numbers, times[1]))
    return table(rows, indent="")


def pending(groups: list[Facts], commands: Commands) -> list[str]:
    if not groups:
        return ["Nothing is pending."]
    width, lines = len(f"{groups[0]['count']:,}"), []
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


def status(facts: Facts) -> list[str]:
    unfinished = (
        facts["pending"] > facts["deferred"]
        or facts["processing"]
        or not facts["seeded"]
        or _is_withheld(facts["run"])
    )
    state = "running" if facts["workers"] else "stopped" if unfinished else "finished"
    lines = [
        f"{facts['job']}: {state}, {count(facts['items'], 'item')}, {size(facts['bytes'])} on disk"
    ]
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
    return lines + _run(facts) + _groups(facts)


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
