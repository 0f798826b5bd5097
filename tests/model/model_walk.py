"""The model's first half: what happens to each page today."""

import hashlib
import json
from collections import defaultdict
from typing import NamedTuple

from random_shop import Reply, follow
from shop_spider import HOST, IGNORED, START, callback_of, errback_items, read, task_item

from crawler import Gone


class Undecided(Exception):
    """The result depends on timing, or on where a kill landed, so the story takes another turn."""


class Answer(NamedTuple):
    items: list
    requests: list
    visit: int | None  # in which the page answered; None if a task need not have run again
    depth: int
    meta: dict
    body: str | None = None  # of a page whose callback can be replayed
    moved_to: str | None = None
    via: str | None = None  # the page that redirects here, if no link leads here
    by_errback: bool = False

    @property
    def links(self):
        return [path for path, _ in self.requests] + [self.moved_to] * bool(self.moved_to)


class Fetched(NamedTuple):
    hops: list
    reply: Reply


def valued(item):
    return {name for name, value in item.items() if value and name != IGNORED}


def held_in(key, items):
    """What a page's next answer is compared with."""
    has_key = any(item.get(key) is not None for item in items)
    return frozenset(["items"] * bool(items) + ["keys"] * has_key)


class Walk:
    """One pass from the start, nearest pages first.

    What this visit has fetched is not fetched again. The rest comes from `site`, but stays pending
    unless it is among the `settled`, if those are given.
    """

    def __init__(self, job, site, settled=None):
        self._job = job
        self._good = job.past.good
        self._site = site
        self._settled = settled
        self.fetched = dict(job.fetched)
        self.today = {}  # the answers
        self.troubled = {}  # failed or pending, and not gone; each with where it led
        self.gone = set()
        self.failed = set()
        self.missing = {}  # those of the failed and the handled that gave 404 or 410
        self.pending = set()
        self.handled = set()
        self.branching = set()  # callbacks that yielded requests or several items
        self.reached = set()
        self.linked = set()  # and not only redirected to
        self.spared_tasks = set()
        offers = [("/", START)]
        depth = 0
        while offers:
            self.linked |= {path for path, _ in offers}
            offers = self._level(offers, depth)
            depth += 1
        for path in self.linked & self.today.keys():
            self.today[path] = self.today[path]._replace(via=None)

    def _level(self, offers, depth):
        landings = defaultdict(list)
        for path, meta in sorted(offers, key=lambda offer: _spelling(offer[1])):
            if path in self.reached:
                continue
            self.reached.add(path)
            if path in self._job.unsure_pages:
                raise Undecided("whether a response was stored before its command was stopped")
            if callback_of(path) == "label":
                self._task(path, meta, depth)
            elif landing := self._page(path, meta, depth):
                final, answer = landing
                landings[final].append(answer)
        onward = []
        for final, answers in landings.items():
            if final in self.troubled or final in self.gone:
                raise Undecided("which came last, of a road that failed and one that answered")
            if final not in self.today:
                best = min(answers, key=lambda one: (bool(one.via), _spelling(one.meta), one.via))
                self.today[final] = best
                self.reached.add(final)
                self.fetched.setdefault(final, Fetched([final], Reply(200, best.body)))
                onward += best.requests
        return onward

    def _must_wait(self, path):
        if path in self.fetched or self._settled is None or path in self._settled:
            return False
        self.pending.add(path)
        self.troubled[path] = path
        return True

    def _page(self, path, meta, depth):
        """Returns where it answered and how, if its callback ended well."""
        if self._must_wait(path):
            return None
        visit = self._job.visit
        if path not in self.fetched:
            self.fetched[path] = Fetched(*follow(self._site, path))
        hops, reply = self.fetched[path]
        final = hops[-1]
        callback = callback_of(path)
        if reply.status != 200:
            return self._fail(path, final, depth, is_gone=reply.status in (404, 410))
        if callback == "download":
            return path, Answer([_file_item(path, reply.body)], [], visit, depth, meta)
        try:
            items, requests = read(self._job.code, callback, reply.body, meta)
        except Gone:
            self.gone |= {path, final}
            return None
        except ZeroDivisionError:
            return self._fail(path, final, depth)
        if self._job.is_blank(path, final, items, meta):
            return self._fail(path, final, depth)
        if requests or len(items) > 1:
            self.branching.add(callback)
        answer = Answer(items, requests, visit, depth, meta, reply.body)
        if final == path:
            return final, answer
        self.today[path] = Answer([], [], visit, depth, meta, moved_to=final)
        return final, answer._replace(via=path)

    def _fail(self, path, final, depth, is_gone=False):
        job = self._job
        if is_gone:
            self.gone |= {path, final}
        else:
            self.troubled[path] = final
        has_errback = job.code.errback and callback_of(path) not in ("download", "label")
        fetched = self.fetched.get(path)
        was_missing = job.past.first_missing.get(path, fetched) is not fetched
        if is_gone and not has_errback and (path in job.past.gave or was_missing):
            return  # it is only skipped
        if is_gone:
            self.missing[path] = fetched
        if not has_errback:
            self.failed.add(path)
            return
        self.handled.add(path)
        if items := errback_items(job.code, path):
            answer = Answer(items, [], job.visit, depth, {}, by_errback=True)
            if (before := self._good.get(path)) and not is_gone:  # it still leads where it did
                answer = answer._replace(requests=before.requests, moved_to=before.moved_to)
            self.today[path] = answer

    def _task(self, path, payload, depth):
        job = self._job
        is_unsure = path in job.unsure_tasks
        if path in job.done and job.done[path].meta == payload and not is_unsure:
            self.today[path] = job.done[path]
            self.spared_tasks.add(path)
            return
        if not self._must_wait(path) and path not in self.fetched:
            self.fetched[path] = Fetched([path], self._site[path])
        works = path in self.fetched and self.fetched[path].reply.status == 200
        if works:
            visit = None if is_unsure else job.visit
            self.today[path] = Answer([task_item(path, payload)], [], visit, depth, payload)
        elif is_unsure:
            raise Undecided("whether a task had finished before its command was stopped")
        elif path not in self.pending:
            self._fail(path, path, depth)


def _spelling(meta):
    """Of equally near requests for one page, the one that sorts first wins."""
    return json.dumps(meta)


def file_of(path):
    return path.replace("/file", "downloads")


def _file_item(path, body):
    checksum = hashlib.sha256(body.encode()).hexdigest()
    return {"url": HOST + path, "path": file_of(path), "size": len(body), "sha256": checksum}
