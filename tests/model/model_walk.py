"""The model's first half: what happens to each page today."""

import hashlib
from collections import defaultdict
from typing import NamedTuple

from random_shop import HANG_UP, Reply, follow
from shop_spider import HOST, IGNORED, START, callback_of, errback_items, read, task_item

from crawler import Gone


class Undecided(Exception):
    """The rules allow more than one result, so the story must take another turn."""


class Answer(NamedTuple):
    items: list
    requests: list
    visit: int | None  # in which the page answered; None if a task need not have run again
    depth: int
    meta: dict
    body: str | None = None  # of a page whose callback can be replayed
    moved_to: str | None = None
    errback: str | None = None  # the kind that gave the items

    @property
    def links(self):
        return [path for path, _ in self.requests] + [self.moved_to] * bool(self.moved_to)


class Fetched(NamedTuple):
    hops: list
    reply: Reply
    errback: str | None = None
    payload: dict | None = None


def valued(item):
    return {name for name, value in item.items() if value and name != IGNORED}


def is_spoiled(key, before, items):
    """Its items had their key, or some value, and now none has."""
    tests = (valued, lambda item: item.get(key) is not None)
    had = before.items if before else []
    return bool(items) and any(any(map(test, had)) and not any(map(test, items)) for test in tests)


class Walk:
    """One pass from the start, nearest pages first.

    What this visit has fetched is not fetched again. The rest comes from `site`, but stays pending
    unless it is among the `settled`, if those are given.
    """

    def __init__(self, job, site, settled=None):
        self._job, self._good, self._site, self._settled = job, job.past.good, site, settled
        self.fetched = dict(job.fetched)
        self.today = {}  # the answers
        self.troubled = {}  # failed or pending, and not gone; each with where it led
        self.gone, self.failed, self.pending, self.handled = set(), set(), set(), set()
        self.branching = set()  # callbacks that yielded requests or several items
        self.reached, self.spared_tasks = set(), set()
        offers, depth = [("/", START)], 0
        self.linked = set()
        while offers:
            self.linked |= {path for path, _ in offers}
            offers, depth = self._level(offers, depth), depth + 1

    def _level(self, offers, depth):
        landings, onward = defaultdict(list), []
        for path, meta in _agreed(offer for offer in offers if offer[0] not in self.reached):
            self.reached.add(path)
            if path in self._job.unsure:
                raise Undecided("what was fetched for an unlinked page may be forgotten")
            if callback_of(path) == "label":
                self._task(path, meta, depth)
            elif landing := self._page(path, meta, depth):
                final, answer = landing
                landings[final].append((final != path, answer))
        for final, answers in landings.items():
            if final in self.troubled or final in self.gone:
                raise Undecided("a page answered by one road, and not by another")
            if final not in self.today:
                best = [answer for is_redirect, answer in answers if not is_redirect]
                best = best or [answer for _, answer in answers]
                _agreed((final, answer.meta) for answer in best)
                self.today[final] = best[0]
                self.reached.add(final)
                self.fetched.setdefault(final, Fetched([final], Reply(200, best[0].body)))
                onward += best[0].requests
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
        code, visit = self._job.code, self._job.visit
        if path not in self.fetched:
            self.fetched[path] = Fetched(*follow(self._site, path), code.errback)
        hops, reply, errback, _ = self.fetched[path]
        final, callback = hops[-1], callback_of(path)
        if reply == HANG_UP and errback != code.errback and callback != "download":
            raise Undecided("whether a new errback runs for a page with no response")
        if reply.status != 200:
            return self._fail(path, final, depth, is_gone=reply.status in (404, 410))
        if callback == "download":
            return path, Answer([_file_item(path, reply.body)], [], visit, depth, meta)
        try:
            items, requests = read(code, callback, reply.body, meta)
        except Gone:
            self.gone |= {path, final}
            return None
        except ZeroDivisionError:
            return self._fail(path, final, depth)
        if self._spoils(path, final, items):
            return self._fail(path, final, depth)
        if requests or len(items) > 1:
            self.branching.add(callback)
        if final != path:
            self.today[path] = Answer([], [], visit, depth, meta, moved_to=final)
        return final, Answer(items, requests, visit, depth, meta, reply.body)

    def _spoils(self, path, final, items):
        key, own = self._job.options.key, self._good.get(path)
        former = self._good.get(own.moved_to) if own and own.moved_to else own
        spoils = is_spoiled(key, self._good.get(final), items)
        if spoils and self._good[final].errback:
            raise Undecided("whether a page is compared with what its errback gave")
        if is_spoiled(key, former, items) and not spoils:
            raise Undecided("whether a page that has moved is compared with its old address")
        return spoils

    def _fail(self, path, final, depth, is_gone=False):
        code, before = self._job.code, self._good.get(path)
        if is_gone:
            self.gone |= {path, final}
        else:
            self.troubled[path] = final
        if not code.errback or callback_of(path) in ("download", "label"):
            if is_gone and path in self._job.pruned:
                raise Undecided("whether prune forgets that a page once answered")
            if not (is_gone and path in self._job.past.answered):  # then it is only skipped
                self.failed.add(path)
            return
        self.handled.add(path)
        if items := errback_items(code, path):
            links = [(link, None) for link in before.links] if before and not is_gone else []
            self.today[path] = Answer(items, links, self._job.visit, depth, {}, errback="item")

    def _task(self, path, payload, depth):
        job, before = self._job, self._good.get(path)
        if before and before.meta == payload and path not in job.disturbed:
            self.today[path] = before
            self.spared_tasks.add(path)
            return
        may_be_done = (path, payload["text"]) in job.tasks_run
        if self._must_wait(path):
            if any(name == path for name, _ in job.tasks_run):
                raise Undecided("whether a task that ran before is pending")
            return
        if path not in self.fetched:
            self.fetched[path] = Fetched([path], self._site[path], payload=payload)
            if may_be_done and self._site[path].status != 200:
                raise Undecided("whether a task that is not in the last run is still done")
        if self.fetched[path].payload != payload:
            raise Undecided("a task has two payloads in one visit")
        if self.fetched[path].reply.status != 200:
            self._fail(path, path, depth)
        else:
            visit = None if may_be_done else job.visit
            self.today[path] = Answer([task_item(path, payload)], [], visit, depth, payload)


def _agreed(offers):
    chosen = {}
    for path, meta in offers:
        if chosen.setdefault(path, meta) != meta:
            raise Undecided("equally near pages give one request different meta")
    return chosen.items()


def _file_item(path, body):
    checksum = hashlib.sha256(body.encode()).hexdigest()
    name = path.replace("/file", "downloads")
    return {"url": HOST + path, "path": name, "size": len(body), "sha256": checksum}
