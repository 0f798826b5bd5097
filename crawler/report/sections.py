"""The parts of a report below its verdict. One that has nothing to say gives None."""

from datetime import datetime
from itertools import accumulate, pairwise

from crawler.records.work import LATENCY_BUCKETS
from crawler.report.charts import Column, bar, columns
from crawler.report.markup import Content, Html, join, minute, note, percent, table, tag
from crawler.report.verdict import Command, advice
from crawler.store import Example, Fill, Overview, Record
from crawler.text.units import count, duration

_CHARTED_RUNS = 60
_LISTED_RUNS = 7
_FIELDS = 40
_SHAPES = 15
_CHANGES = ("new", "changed", "gone")
_STATES = ("done", "failed", "skipped", "pending")


def sections(facts: Overview, command: Command) -> Html:
    status = facts.status
    bodies = {
        "Runs": _runs(facts),
        "Budget": _budget(facts),
        "Fields": _fields(facts.accepted, facts.held),
        "Failures": _failures(facts),
        "Stages": _work("Stage", [*status["stages"].items()]),
        "Hosts": _hosts(status),
        "Latency": _latency(facts.latency),
        "Queue": _queue(facts.pending),
        "Traps": _traps(status, command),
        "Warnings": _tally("Warning", status["warnings"]),
        "Skipped": _skipped(status),
        "Dropped": _tally("What was dropped", status["dropped"]),
        "Put off": _tally("Cause, with no attempt used", status["postponed"]),
    }
    return join(*(tag("section", tag("h2", name), body) for name, body in bodies.items() if body))


def _runs(facts: Overview) -> Html | None:
    if facts.status["run"]["run"] == 1:
        return None
    # All of the first run's items are new, which would dwarf every later change.
    runs = [run | dict.fromkeys(_CHANGES) if run["run"] == 1 else run for run in facts.runs]
    charted, numbers = runs[-_CHARTED_RUNS:], ("items", *_CHANGES, "stale")
    charts = [
        columns(
            name.title(),
            [Column(f"Run {run['run']}", run[name], run["state"] == "held") for run in charted],
        )
        for name in numbers
        if name != "stale" or any(run["stale"] for run in charted)
    ]
    span = f"Runs {charted[0]['run']} to {charted[-1]['run']}, from left to right."
    has_held = any(run["state"] == "held" for run in charted)
    legend = " A hollow column is a held run." if has_held else ""
    rows = [(_run(run), *(run[name] for name in numbers)) for run in reversed(runs[-_LISTED_RUNS:])]
    return join(
        join(tag("div", *charts, class_="charts"), note(span, legend)) if len(runs) > 1 else None,
        table(["Run", *map(str.title, numbers)], rows),
        _more(len(runs) - _LISTED_RUNS, "earlier run"),
    )


def _run(run: Record) -> Html:
    state = {"accepted": "", "running": " unfinished"}.get(run["state"], f" {run['state']}")
    return join(tag("b", f"{run['run']}{state}"), " ", tag("span", timing(run), class_="note"))


def timing(run: Record) -> str:
    started = f"{minute(run['started'])} UTC"
    if not run["ended"]:
        return started
    took = datetime.fromisoformat(run["ended"]) - datetime.fromisoformat(run["started"])
    return f"{started}, took {duration(took.total_seconds())}"


def _budget(facts: Overview) -> Html | None:
    run, waiting = facts.status["run"], facts.status["deferred"]
    rows: list[tuple[str, Content]] = []
    if run["replayed"]:
        rows += [("Pages requested", run["requested"]), ("Pages replayed", run["replayed"])]
    if run["oldest"]:
        age = datetime.fromisoformat(facts.moment) - datetime.fromisoformat(run["oldest"])
        rows.append(("Age of the oldest answer", duration(age.total_seconds())))
        rows.append(("Items that are current, by estimate", f"{run['current']:.0%}"))
    if waiting:
        rows.append(("Pages left for the next run", waiting))
    return table([f"Run {run['run']}", ""], rows) if rows else None


def _fields(accepted: Fill, held: Fill | None) -> Html | None:
    """The fields that lost most come first, and then the emptiest."""
    fills = [accepted, held] if held else [accepted]
    if not (names := [*dict.fromkeys(name for fill in fills for name in fill.filled)]):
        return None

    def order(name: str) -> tuple[float, float]:
        shares = [fill.filled.get(name, 0) / (fill.read or 1) for fill in fills]
        return round(shares[-1] - shares[0], 2), shares[-1]

    def row(name: str) -> tuple[Content, ...]:
        parts = [(fill.filled.get(name, 0), fill.read, fill is held) for fill in fills]
        bars = (bar(part, whole, is_hollow=is_held) for part, whole, is_held in parts)
        return name, join(*bars), join(*(tag("div", percent(*part[:2])) for part in parts))

    legends = ["Solid bars: the accepted ", "Hollow bars: the held "] if held else ["Of "]
    return join(
        note(*(legend + _basis(fill) for legend, fill in zip(legends, fills, strict=True))),
        table(["Field", "", "Filled"], map(row, sorted(names, key=order)[:_FIELDS]), "bars"),
        note(f"Only the first {_FIELDS} fields are shown.") if len(names) > _FIELDS else None,
    )


def _basis(fill: Fill) -> str:
    sample = f", judged by a sample of {fill.read:,}" if fill.is_sample else ""
    return f"run {fill.run}, with {count(fill.total, 'item')}{sample}. "


def _failures(facts: Overview) -> Html | None:
    if not facts.failures:
        return None
    rows = [
        (join(tag("b", cause), *(_example(one, cause) for one in examples)), amount)
        for cause, amount, examples in facts.failures
    ]
    rest = facts.status["failed"] - sum(failure.amount for failure in facts.failures)
    return join(table(["Cause, and examples", "Count"], rows), _more(rest, "more failure"))


def _example(example: Example, cause: str) -> Html:
    error = (example.error or "").strip().rpartition("\n")[2]  # a traceback ends with its point
    details = [error if error != cause else "", example.found_on and f"found on {example.found_on}"]
    notes = map(note, filter(None, details))
    return tag("div", tag("code", example.name), *notes, class_="example")


def _hosts(status: Record) -> Html | None:
    def name(host: Record) -> Html:
        return join(host["host"], None if host["state"] == "ok" else tag("b", f" {host['state']}"))

    listed = _work("Host", [(name(host), host) for host in status["hosts"]])
    return listed and join(listed, _more(status["host_count"] - len(status["hosts"]), "more host"))


def _work(head: str, queues: list[tuple[str, Record]]) -> Html | None:
    rows = [
        (name, *(one[state] for state in _STATES[:-1]), one["pending"] + one["processing"])
        for name, one in queues
    ]
    return table([head, *map(str.title, _STATES)], rows) if rows else None


def _latency(tally: dict[str, int]) -> Html | None:
    if not tally:
        return None
    bounds = [f"{bound * 1000:g} ms" if bound < 1 else f"{bound:g} s" for bound in LATENCY_BUCKETS]
    labels = [f"under {bounds[0]}", *map(" to ".join, pairwise(bounds)), f"over {bounds[-1]}"]
    amounts = [tally.get(str(index), 0) for index in range(len(labels))]
    total, used = sum(amounts), [*map(int, tally)]

    def quantile(share: float) -> str:
        return next(
            labels[n] for n, sum_ in enumerate(accumulate(amounts)) if sum_ >= share * total
        )

    rows = [
        (labels[n], bar(amounts[n], total), amounts[n]) for n in range(min(used), max(used) + 1)
    ]
    summary = f"The median is {quantile(0.5)}, and the 95th percentile {quantile(0.95)}."
    return join(
        note(f"Of {count(total, 'response')}, in all runs. {summary}"),
        table(["Time", "", "Count"], rows, "bars"),
    )


def _queue(groups: list[Record]) -> Html | None:
    if not groups:
        return None
    total = sum(group["count"] for group in groups)
    rows = [
        (
            join(tag("code", one["shape"]), note(one["example"])),
            bar(one["count"], total),
            one["count"],
        )
        for one in groups[:_SHAPES]
    ]
    rest = _more(len(groups) - _SHAPES, "smaller shape")
    return join(table(["Shape, and an example", "", "Pending"], rows, "bars wordy"), rest)


def _traps(status: Record, command: Command) -> Html | None:
    listed = _tally("Put last, since the shape multiplies", status["traps"])
    open_ = [pattern for pattern in status["traps"] if pattern not in status["skip_patterns"]]
    skips = (advice("To skip", command("skip", "--match", pattern)) for pattern in open_[:3])
    return listed and join(listed, *skips)


def _skipped(status: Record) -> Html:
    patterns = (note("Skipping ", tag("code", pattern)) for pattern in status["skip_patterns"])
    return join(_tally("Cause", status["skips"]), *patterns)


def _tally(head: str, amounts: dict[str, int]) -> Html | None:
    return table([head, "Count"], amounts.items()) if amounts else None


def _more(number: int, noun: str) -> Html | None:
    return note(f"And {count(number, noun)}.") if number > 0 else None
