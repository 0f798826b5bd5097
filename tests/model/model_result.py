"""The model's second half: what a run keeps, which items it shows, and whether it is held."""

import json
from collections import Counter, defaultdict
from typing import NamedTuple

from model_walk import Undecided, is_spoiled, valued
from shop_spider import IGNORED, callback_of, is_absurd, read

MISSES, LEAST_LOSS = 3, 5


class Row(NamedTuple):
    item: dict
    page: str
    visit: int | None
    by_errback: bool
    stale: bool = False
    is_orphan: bool = False  # its page has answered without it
    since: int = 0  # the first run of this version


def content(item):
    return json.dumps({name: item[name] for name in sorted(item) if name != IGNORED})


def by_content(rows):
    groups = defaultdict(list)
    for row in rows:
        groups[content(row.item)].append(row)
    return groups


class Result:
    """With `replays`, the pages that are kept but not reached are parsed by today's code."""

    def __init__(self, job, walk, number, replays):
        self._job, self._past, self._key, self.walk = job, job.past, job.options.key, walk
        self._in_doubt = self._doubt()
        self._moved = set()  # old addresses, whose redirect now leads elsewhere
        self._kept = self._keep()
        self._replaced = self._replaced_by_errbacks()
        self.good = {path: self._past.good[path] for path in self._kept}
        if replays:
            self.good |= {path: self._replay(path) for path in self._kept.keys() - walk.reached}
        for path in self._replaced & self._kept.keys():
            self.good[path] = self.good[path]._replace(items=[], body=None)
        self.good |= walk.today
        today = self._rows(sorted(walk.today, key=lambda path: (walk.today[path].depth, path)))
        kept = self._rows(sorted(self._kept, key=self._latest_first))
        unmissed = today + [row for row in kept if row.page in walk.troubled]
        self.found = {(row.item.get(self._key), row.page) for row in unmissed}
        self.rows = self._dated(self._keyed(today, kept) + self._keyless(today, kept), number)

    def _doubt(self):
        past, branching = self._past, self._job.branching | self.walk.branching
        is_hopeless = lambda path: past.first_failed.get(path, self._job.visit) < self._job.visit
        doubters = [
            path
            for path in self.walk.troubled
            if callback_of(path) in branching and (path in past.answered or not is_hopeless(path))
        ]
        if self.walk.troubled.keys() & self._job.pruned and set(doubters) <= self._job.pruned:
            raise Undecided("whether prune forgets what a page that was gone once did")
        return bool(doubters)

    def _is_spared(self, last_visit):
        misses = {visit for visit in (*self._past.visits, self._job.visit) if visit > last_visit}
        return self._in_doubt and len(misses) < MISSES

    def _keep(self):
        """The pages whose good answers stay, each with whether it is stale."""
        walk, good = self.walk, self._past.good
        unreached = good.keys() - walk.reached - walk.gone
        behind, queue = set(), [*walk.troubled]
        while queue:
            path = queue.pop()
            links = {*(good[path].links if path in good else ()), walk.troubled.get(path)}
            queue += (links & unreached) - behind
            behind |= links & unreached
        kept = dict.fromkeys(behind | (good.keys() & walk.troubled) - walk.today.keys(), True)
        for path in unreached - behind:
            is_archived = self._job.options.unlinked == "keep"
            is_wanted = is_archived or self._is_spared(self._past.last_reached[path])
            if is_wanted and not self._is_left(path):
                kept[path] = not is_archived
        return kept

    def _is_left(self, path):
        """Whether only redirects led to it, from pages that now answer otherwise or are gone."""
        good, walk = self._past.good, self.walk
        sources = {source for source, answer in good.items() if answer.moved_to == path}
        if not sources & (walk.today.keys() | walk.gone):
            return False
        is_linked = path in self._past.linked
        if any(len(walk.fetched[source].hops) > 1 for source in sources & walk.gone & walk.reached):
            raise Undecided("whether an old address goes when the new one is missing")
        if is_linked or not (sources <= walk.gone or sources <= walk.today.keys() - walk.gone):
            raise Undecided("whether a page with several roads goes with one of them")
        if not sources & walk.gone:
            self._moved.add(path)
        return True

    def _replaced_by_errbacks(self):
        good, walk = self._past.good, self.walk
        handled = {path for path, answer in walk.today.items() if answer.errback}
        return handled | {good[path].moved_to for path in handled & good.keys()} - walk.reached

    def _replay(self, path):
        before, code = self._past.good[path], self._job.code
        if before.errback not in (None, code.errback):
            raise Undecided("whether a kept page's errback runs again")
        if before.body is None:
            return before
        offers = [offer for other in self._kept for offer in self._past.good[other].requests]
        roads = {path, *(other for other in self._kept if self._past.good[other].moved_to == path)}
        if any(link in roads and meta not in (None, before.meta) for link, meta in offers):
            raise Undecided("with whose meta a kept page is replayed")
        try:
            items, requests = read(code, callback_of(path), before.body, before.meta)
        except ZeroDivisionError:
            items = None
        if items is None or is_spoiled(self._key, before, items):
            raise Undecided("whether a kept page whose replay fails counts among the failures")
        after = before._replace(items=items, requests=requests)
        if after != before and roads & self._job.disturbed:
            raise Undecided("whether a kept page still has its good response")
        return after

    def _latest_first(self, path):
        return -(self.good[path].visit or 0), self.good[path].depth, path

    def _rows(self, paths):
        return [
            Row(item, path, answer.visit, bool(answer.errback), self._kept.get(path, False))
            for path in paths
            for answer in [self.good[path]]
            for item in answer.items
        ]

    def _keyed(self, today, kept):
        key = lambda row: row.item.get(self._key)
        shown = {(key(row), row.page) for row in self._past.rows}
        orphans = [
            row._replace(stale=True, is_orphan=True)
            for row in self._past.rows
            if key(row) is not None and self._stays_without_its_page(row)
        ]
        others = sorted(kept + orphans, key=lambda row: (key(row), row.page) not in shown)
        winners = {}
        for row in today + others:
            winners.setdefault(key(row), row)
        return [row for value, row in winners.items() if value is not None]

    def _stays_without_its_page(self, row):
        if row.by_errback or row.page in self.walk.gone or row.page in self._replaced:
            return False
        is_missed = row.is_orphan or row.page in self.walk.today or row.page in self._moved
        last_found = self._past.last_found.get((row.item[self._key], row.page))
        return is_missed and self._is_spared(last_found or row.visit or 0)

    def _keyless(self, today, kept):
        keyless = lambda rows: [row for row in rows if row.item.get(self._key) is None]
        rows, before = keyless(today), by_content(self._past.rows)
        found = by_content(rows)
        for text, copies in by_content(keyless(kept)).items():
            room = len(before[text]) - len(found[text])
            if not found[text] and not (room and room < len(copies)):
                rows += copies
            elif not found[text]:
                raise Undecided("whether a hidden copy comes back beside a kept one")
            elif room > 0:
                if room < len(copies) and len({row.page for row in copies}) > 1:
                    raise Undecided("which of several kept copies is shown")
                rows += copies[:room]
        return rows

    def _dated(self, rows, number):
        dated, before = [], by_content(self._past.rows)
        for text, copies in by_content(rows).items():
            runs = [row.since for row in before[text]]
            if len(copies) < len(runs) and len(set(runs)) > 1:
                raise Undecided("which of several equal items is gone")
            runs += [number] * len(copies)
            dated += [row._replace(since=run) for row, run in zip(copies, runs, strict=False)]
        return dated

    def is_held(self):
        if is_absurd(row.item for row in self.rows):
            return True
        if self._job.options.max_drop == 1:
            return False
        total = len(self._past.rows)
        return self._falls(total - len(self.rows), total) or self._lost_a_field() or self._emptied()

    def _falls(self, loss, total):
        return loss >= LEAST_LOSS and loss > self._job.options.max_drop * total

    def _lost_a_field(self):
        def count(rows):
            pairs = [(callback_of(row.page), name) for row in rows for name in valued(row.item)]
            return Counter(pairs) + Counter(name for _, name in pairs)

        before, now = count(self._past.rows), count(self.rows)
        return any(
            self._falls(min(had - now[callback, name], before[name] - now[name]), had)
            for callback, total in Counter(callback_of(row.page) for row in self._past.rows).items()
            for name in {name for row in self._past.rows for name in row.item}
            if (had := before[callback, name]) > total / 2
        )

    def _emptied(self):
        """A redirect counts once, at its source."""
        good, walk = self._past.good, self.walk

        def has_items(answers, path):
            final = answers.get(answers[path].moved_to or path)
            return bool(final and final.items)

        linked = walk.linked | (self._past.linked - walk.reached)
        had = {path for path in good.keys() & linked if has_items(good, path)}
        empty = sum(not has_items(walk.today, path) for path in had & walk.today.keys())
        pages = [path for path in had if callback_of(path) not in ("download", "label")]
        if empty >= LEAST_LOSS and len(pages) / 5 < empty <= len(had) / 5:
            raise Undecided("whether files and tasks count as pages")
        return empty >= LEAST_LOSS and empty > len(had) / 5
