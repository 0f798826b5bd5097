"""The model's second half: what a run keeps, which items it shows, and whether it is held."""

import json
from collections import Counter, defaultdict
from typing import NamedTuple

from model_walk import Undecided, valued
from shop_spider import IGNORED, callback_of, read

MISSES = 3
LEAST_LOSS = 5
MOST_ITEMS = 0.2
MOST_VALUES = 0.5


class Row(NamedTuple):
    item: dict
    page: str
    visit: int | None
    by_errback: bool
    stale: bool = False
    missing_since: int = 0  # a pass, if its page has answered without it
    since: int = 0  # the first run of this version


def content(item):
    return json.dumps({name: item[name] for name in sorted(item) if name != IGNORED})


def by_content(rows):
    groups = defaultdict(list)
    for row in rows:
        groups[content(row.item)].append(row)
    return groups


def has_shrunk(before, now):
    """Whether all the items are lost, or some values of a field that is still there."""
    filled = lambda items, name: sum(bool(item.get(name)) for item in items)
    names = {name for item in now for name in item}
    return bool(before and not now) or any(filled(now, n) < filled(before, n) for n in names)


class Result:
    """With `replays`, the pages that are kept but not reached are parsed by today's code.

    `replayed` is what came of that earlier in the same walk.
    """

    def __init__(self, job, walk, number, *, replays, replayed):
        self._job = job
        self._past = job.past
        self._key = job.options.key
        self.walk = walk
        doubters = self._doubters()
        is_still_missing = self._had_missing() and self._troubled_listings()
        self._in_doubt = bool(doubters or self._unread_new_pages() or is_still_missing)
        is_open = doubters & walk.pending or (doubters and not self._has_read_a_listing())
        self.latest_pass = job.current_pass._replace(is_over=not is_open)
        self._moved = set()  # old addresses, whose redirect now leads elsewhere
        self._left = set()  # and those that went with the page that redirected to them
        self._behind = self._behind_failures()
        self._replaced = self._replaced_by_errbacks()
        self._kept = self._keep()
        unreached = self._kept.keys() - walk.reached
        replayed = self._replay_all(unreached) if replays else replayed
        self.replayed = {path: replayed[path] for path in replayed.keys() & unreached}
        self.good = {path: self._past.good[path] for path in self._kept} | self.replayed
        for path in self._replaced & self._kept.keys():
            self.good[path] = self.good[path]._replace(items=[], body=None)
        self.good |= walk.today
        today = self._rows(sorted(walk.today, key=self._nearness))
        kept = self._rows(sorted(self._kept, key=self._nearness))
        self.rows = self._dated(self._keyed(today, kept) + self._keyless(today, kept), number)
        for path in self._husks(unreached):
            del self.good[path]
        is_archived = job.options.unlinked == "keep"
        self.unexplained = set() if is_archived else unreached - self._behind - self._replaced
        self.missing_since = {path: self._since(path) for path in unreached & self.good.keys()}

    def _doubters(self):
        """The listings that failed or are pending."""
        past = self._past
        visit = self._job.visit
        is_hopeless = lambda path: (
            path not in past.gave and past.first_failed.get(path, visit) < visit
        )
        return {path for path in self._troubled_listings() if not is_hopeless(path)}

    def _troubled_listings(self):
        branching = self._job.branching | self.walk.branching
        return {path for path in self.walk.troubled if callback_of(path) in branching}

    def _had_missing(self):
        past = self._past
        if self._job.options.unlinked == "keep":
            return False
        return any(row.missing_since or row.page in past.unexplained for row in past.rows)

    def _unread_new_pages(self):
        """Any of them may be a missing item's new address."""
        past = self._past
        visit = self._job.visit
        new = {path for path in self.walk.pending if past.first_failed.get(path, visit) == visit}
        return {path for path in new if path not in past.gave and callback_of(path) != "label"}

    def _has_read_a_listing(self):
        branching = self._job.branching | self.walk.branching
        answered = self.walk.today.keys() - self.walk.handled
        return any(callback_of(path) in branching for path in answered)

    def _since(self, path):
        """The first pass to miss a page. One that began in an earlier visit may have seen it."""
        latest = self.latest_pass
        return self._past.missing_since.get(path, latest.number + (latest.began != self._job.visit))

    def _is_spared(self, since):
        misses = self.latest_pass.number + self.latest_pass.is_over - since
        return self._in_doubt and misses < MISSES

    def _behind_failures(self):
        walk = self.walk
        good = self._past.good
        unreached = good.keys() - walk.reached - walk.gone
        behind = set()
        queue = [*walk.troubled]
        while queue:
            path = queue.pop()
            links = {*(good[path].links if path in good else ()), walk.troubled.get(path)}
            queue += (links & unreached) - behind
            behind |= links & unreached
        return behind

    def _keep(self):
        """The pages whose good answers stay, each with whether it is stale."""
        walk = self.walk
        good = self._past.good
        failed = (good.keys() & walk.troubled) - walk.today.keys()
        kept = dict.fromkeys(self._behind | failed, True)
        is_archived = self._job.options.unlinked == "keep"
        for path in good.keys() - walk.reached - walk.gone - self._behind:
            source = good[path].via
            if source in walk.gone and source in walk.reached:
                self._left.add(path)
            elif source in walk.today and not walk.today[source].by_errback:
                self._moved.add(path)
            elif is_archived or self._is_spared(self._since(path)):
                kept[path] = not is_archived
        return kept

    def _husks(self, unreached):
        """While a pass lasts, a missing page goes unless readers get one of its items."""
        if self.latest_pass.is_over or self._job.options.unlinked == "keep":
            return set()
        return unreached - self._behind - self._replaced - {row.page for row in self.rows}

    def _replaced_by_errbacks(self):
        good = self._past.good
        handled = {path for path, answer in self.walk.today.items() if answer.by_errback}
        targets = {good[path].moved_to for path in handled & good.keys()}
        return handled | targets - self.walk.reached

    def _replay_all(self, unreached):
        """A redirect's target goes by its source. A page that has a newer reply is left alone."""
        good = self._past.good
        visit = self._job.visit
        roads = {
            path for path in unreached if path not in self._job.fetched or good[path].visit == visit
        }
        paths = [path for path in unreached if (good[path].via or path) in roads]
        return {path: answer for path in paths if (answer := self._replay(path))}

    def _replay(self, path):
        """With its own request. None if its good answer stays."""
        before = self._past.good[path]
        if before.body is None:
            return None
        try:
            items, _ = read(self._job.code, callback_of(path), before.body, before.meta)
        except ZeroDivisionError:
            return None
        return None if has_shrunk(before.items, items) else before._replace(items=items)

    def _nearness(self, path):
        return self.good[path].depth, path

    def _rows(self, paths):
        return [
            Row(item, path, answer.visit, answer.by_errback, self._kept.get(path, False))
            for path in paths
            for answer in [self.good[path]]
            for item in answer.items
        ]

    def _keyed(self, today, kept):
        """Today's nearest wins. Failing that, the newest, and then the one that readers have."""
        key = lambda row: row.item.get(self._key)
        shown = {key(row): row for row in self._past.rows if key(row) is not None}
        missing = [self._as_missing(row) for row in shown.values() if self._stays_missing(row)]
        was_shown = lambda row: key(row) in shown and shown[key(row)].page == row.page
        others = sorted(kept + missing, key=lambda row: (-(row.visit or 0), not was_shown(row)))
        rivals = defaultdict(list)
        for row in today + others:
            rivals[key(row)].append(row)
        rivals.pop(None, None)
        return [self._forward(shown.get(value), rows) for value, rows in rivals.items()]

    def _forward(self, shown, rivals):
        """What readers have is never replaced by a different item from an older visit."""
        best = rivals[0]
        if not shown or shown.by_errback or callback_of(shown.page) == "label":
            return best
        if shown.visit <= best.visit or shown.item == best.item:
            return best
        return self._as_missing(shown)._replace(stale=all(row.stale for row in rivals))

    def _as_missing(self, row):
        return row._replace(
            stale=self._job.options.unlinked != "keep",
            missing_since=row.missing_since or self._since(row.page),
        )

    def _stays_missing(self, row):
        """Whether an item stays that its page no longer gives."""
        page = row.page
        if self._job.options.unlinked == "keep" and row.missing_since and not row.by_errback:
            return True
        if row.by_errback or page in self.walk.gone | self._left | self._replaced:
            return False
        if not row.missing_since:
            answer = self.walk.today.get(page) or self.replayed.get(page)
            if not (answer or page in self._moved):
                return False
            if answer and answer.visit == row.visit:  # the code has dropped it, and not the site
                return False
        is_archived = self._job.options.unlinked == "keep"
        return is_archived or self._is_spared(self._as_missing(row).missing_since)

    def _keyless(self, today, kept):
        """Kept copies of an item never add to the number that readers had."""
        keyless = lambda rows: [row for row in rows if row.item.get(self._key) is None]
        rows = keyless(today)
        before = by_content(self._past.rows)
        found = by_content(rows)
        for text, copies in by_content(keyless(kept)).items():
            is_known = before[text] or found[text]
            room = len(before[text]) - len(found[text]) if is_known else len(copies)
            for rank in _split(copies, before[text]):
                if 0 < room < len(rank) and len({row.page for row in rank}) > 1:
                    raise Undecided("which of several kept copies was stored first")
                rows += rank[: max(room, 0)]
                room -= len(rank)
        return rows

    def _dated(self, rows, number):
        dated = []
        before = by_content(self._past.rows)
        for text, copies in by_content(rows).items():
            runs = [row.since for row in before[text]]
            if len(copies) < len(runs) and len(set(runs)) > 1:
                raise Undecided("which of several equal items was stored first")
            runs += [number] * len(copies)
            dated += [row._replace(since=run) for row, run in zip(copies, runs, strict=False)]
        return dated

    def has_dropped(self):
        limit = self._job.options.max_drop
        if limit == 1:
            return False
        total = len(self._past.rows)
        if self.latest_pass.began != self._job.visit:  # it may have doubled items for a while
            total = min(total, self.latest_pass.items or total)
        has_fallen = _falls(total - len(self.rows), total, limit or MOST_ITEMS)
        return has_fallen or self._lost_a_field(limit or MOST_VALUES) or self._emptied()

    def _lost_a_field(self, limit):
        def count(rows):
            pairs = [(callback_of(row.page), name) for row in rows for name in valued(row.item)]
            return Counter(pairs) + Counter(name for _, name in pairs)

        def has_lost(before, now, totals):
            return any(
                _falls(min(had - now[callback, name], before[name] - now[name]), had, limit)
                for callback, total in totals.items()
                for name in {name for row in self._past.rows for name in row.item}
                if (had := before[callback, name]) > total / 2
            )

        before = count(self._past.rows)
        totals = Counter(callback_of(row.page) for row in self._past.rows)
        if has_lost(before, count(self.rows), totals):
            return True
        # In an archive, the items that were found should have each field as often as the rest.
        found = [row for row in self.rows if row.page in self.walk.today and not row.missing_since]
        amounts = Counter(callback_of(row.page) for row in found)
        expected = Counter()
        for callback, name in (pair for pair in before if isinstance(pair, tuple)):
            share = before[callback, name] * amounts[callback] // totals[callback]
            expected.update({(callback, name): share, name: share})
        return self._job.options.unlinked == "keep" and has_lost(expected, count(found), amounts)

    def _emptied(self):
        """A redirect counts once, at its source. A file is a page, and a task is none."""
        walk = self.walk
        gave = self._past.gave

        def is_empty(path):
            answer = walk.today[path]
            return not (answer.items or walk.today[answer.moved_to or path].items)

        linked = walk.linked | (self._past.linked - walk.reached)
        pages = {path for path in linked if callback_of(path) != "label"}
        had = {path for path in pages if "items" in gave.get(path, ())}
        return _falls(sum(map(is_empty, had & walk.today.keys())), len(had), 0.2)


def _falls(loss, total, limit):
    return loss >= LEAST_LOSS and loss > limit * total


def _split(copies, others):
    """The copies that have a partner on their own page among the others, and the rest."""
    partners = Counter(row.page for row in others)
    paired = []
    single = []
    for row in copies:
        (paired if partners[row.page] > 0 else single).append(row)
        partners[row.page] -= 1
    return paired, single
