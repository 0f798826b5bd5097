"""Comparing all that a reader can get with what the model says."""

import hashlib
import json
import re
from collections import Counter, defaultdict
from datetime import datetime
from pathlib import Path

from model_result import by_content, content
from shop_spider import HOST, IGNORED, callback_of

ROUNDING = 0.002  # times are given in milliseconds


def same(what, got, wanted):
    got, wanted = (
        Counter(json.dumps(one, sort_keys=True) for one in side) for side in (got, wanted)
    )
    lines = [f"  got, but not wanted: {one}" for one in sorted((got - wanted).elements())]
    lines += [f"  wanted, but not got: {one}" for one in sorted((wanted - got).elements())]
    if lines:
        raise AssertionError("\n".join([f"{what} differ", *lines]))


def untagged(path):
    return re.sub(r"-[0-9a-f]{16}", "", path)


def plain(record):
    item = {name: value for name, value in record.items() if not name.startswith("_")}
    return item | {"path": untagged(item["path"])} if "path" in item else item


def check_items(commands, job):
    rows = job.readable[-1].rows if job.readable else []
    got = commands.items(with_source=True)
    url = lambda row: None if callback_of(row.page) == "label" else HOST + row.page
    same(
        "the items, with _url and _stale,",
        [(plain(one), one["_url"], one["_stale"]) for one in got],
        [(row.item, url(row), row.stale) for row in rows],
    )
    same(
        "the items' _run",
        [(json.loads(content(plain(one))), one["_run"]) for one in got],
        [(json.loads(content(row.item)), row.since) for row in rows],
    )
    sources = {(content(row.item), url(row)): row for row in rows}
    for one in got:
        row, seen = sources[content(plain(one)), one["_url"]], _seconds(one["_seen"])
        spells = [spell for spell in commands.spells if _answered(spell, row)]
        is_right = any(s.start - ROUNDING <= seen <= s.end + ROUNDING for s in spells)
        assert is_right, f"_seen is not when the page answered in visit {row.visit}: {one}"


def spell_of(commands, record):
    """The command during which an item was last seen."""
    seen = _seconds(record["_seen"])
    return next(spell for spell in commands.spells if seen <= spell.end + ROUNDING)


def _seconds(moment):
    return datetime.fromisoformat(moment).timestamp()


def _answered(spell, row):
    """An errback may first give its items in a reparse, with no response to date them by."""
    has_answered = row.by_errback or (row.page, 200) in spell.log
    return has_answered and row.visit in (None, spell.visit)


def check_runs(listed, job):
    same(
        "the runs, with their items and how many are stale,",
        [(run["run"], run["state"], run["items"], run["stale"]) for run in listed],
        [(n, state, len(rows), sum(row.stale for row in rows)) for n, state, rows in job.runs],
    )


def check_files(commands, job, landing=None):
    """Those of `landing` may have arrived."""
    files = [path for path in Path("downloads").glob("*") if path.is_file()]
    got = [(untagged(str(p)), hashlib.sha256(p.read_bytes()).hexdigest()) for p in files]
    wanted = job.files
    if landing:
        wanted |= dict(landing.files.items() & got)
    same("the files", got, wanted.items())


def check_history(commands, job, listed):
    """A version that is older than the oldest run counts as beginning with that run."""
    numbers = [run.number for run in job.readable]
    starts = {run["started"]: run["run"] for run in listed if run["run"] in numbers}
    run_at = lambda moment: moment and starts.get(max(moment, min(starts)), moment)
    wanted, current = [], Counter()
    for run in job.readable:
        shown = Counter((content(row.item), max(row.since, numbers[0])) for row in run.rows)
        wanted += [(*version, run.number) for version in (current - shown).elements()]
        current = shown
    wanted += [(*version, None) for version in current.elements()]
    got = [
        (content(plain(one)), run_at(one["_from"]), run_at(one["_until"]))
        for one in commands.items(history=True)
    ]
    same("the history's versions, from and until,", got, wanted)


def check_changes(commands, job, since=None):
    runs = {run.number: run.rows for run in job.readable}
    *earlier, latest = runs
    if not earlier and latest > 1:
        return  # what it would be compared with is pruned
    old = runs[since or earlier[-1]] if earlier else []
    wanted, is_clear = _changes(old, runs[latest], job.options.key)
    got = [*map(_change, commands.items(changes=True, since=since))]
    if since or not is_clear:  # then an item without a key has no one page
        got, wanted = (_unpaired(side, job.options.key) for side in (got, wanted))
    same(f"the changes since run {since}" if since else "the changes", got, wanted)


def _bare(item):
    """`_before` cannot tell a null from a field that was not there."""
    return {name: value for name, value in item.items() if value is not None and name != IGNORED}


def _change(record):
    item, before = plain(record), record.get("_before") or {}
    assert all(value is None or item.get(name) != value for name, value in before.items()), record
    old, new = _bare(item | before), _bare(item)
    return {"new": (None, new), "gone": (old, None), "changed": (old, new)}[record["_change"]]


def _changes(old, new, key):
    """Pairs of an old and a new item, and whether the rules allow no other pairing."""
    sides, is_clear = (by_content(old), by_content(new)), True
    groups = defaultdict(lambda: ([], []))
    for side, (mine, theirs) in enumerate([sides, sides[::-1]]):
        for text, copies in mine.items():
            matched = len(theirs.get(text, ()))
            is_clear &= not 0 < matched < len(copies)
            for row in copies[matched:]:
                groups[row.item.get(key) or (row.page,)][side].append(_bare(row.item))
    pairs = []
    for lost, gained in groups.values():
        if len(lost) == len(gained) == 1:
            pairs.append((*lost, *gained))
        else:
            pairs += [(item, None) for item in lost] + [(None, item) for item in gained]
    return pairs, is_clear


def _unpaired(pairs, key):
    for old, new in pairs:
        is_pair = old is not None and new is not None
        yield from [(old, None), (None, new)] if is_pair and key not in new else [(old, new)]
