"""One seed's days: random commands on a changing shop, each compared with the model.

A turn asks the model before it touches the product. If timing decides the result, the model
raises `Undecided`, and another turn is drawn in its place.
"""

import contextlib
import copy
import json
import random

import model_readers as readers
import pytest
from model_job import Job, Options
from model_walk import Undecided
from random_shop import BAN_NOTICE, ONE_MOMENT, Reply, Shop
from shop_commands import Commands, Kill, Server
from shop_spider import BUGS, ERRBACKS, SECTIONS, Code, callback_of

from crawler import UsageError

TURNS, DRAWS = 8, 30
ANEW = {"resume_within": 0}
ONE_BY_ONE = {"concurrency": 1, "per_host": 1, "max_attempts": 1}
WEIGHTS = {
    "running": {"resume": 5, "refresh": 3, "reparse": 2},
    "accepted": {"refresh": 24, "retry": 7, "reparse": 6, "prune": 2, "resume": 1, "accept": 0.3},
    "held": {"refresh": 6, "retry": 3, "reparse": 5, "prune": 1, "resume": 1, "accept": 5},
}


class Story:
    def __init__(self, seed, db):
        self.seed, self.chance = seed, (chance := random.Random(seed))
        options = Options(
            key=chance.choice(["sku", "sku", "sku", None]),
            unlinked=chance.choice(["gone"] * 6 + ["keep"]),
            max_drop=chance.choice([None, None, 0.5, 0.3, 1]),
            max_stale=chance.choice([0.2, 0.2, 0.05]),
        )
        settings = {"max_attempts": chance.choice([1, 1, 2]), "per_host": chance.choice([1, 4, 16])}
        has_etags, self.has_attempts = chance.random() < 0.5, settings["max_attempts"] > 1
        self.shop, self.server = Shop(chance), Server(has_etags)
        ignores = chance.choice([None] * 8 + SECTIONS)
        self.job = Job(options, Code(errback=chance.choice([None, *ERRBACKS]), ignores=ignores))
        self.commands = Commands(db, options, self.server, settings)
        self.lines = [f"seed {seed}: {options}, {settings}, ETags: {has_etags}"]

    def play(self):
        for turn in range(TURNS):
            for draw in range(DRAWS):
                # Where a kill lands is a matter of timing, which must not shift later turns.
                self.chance = random.Random(f"{self.seed} {turn} {draw}")
                self.server.blinks = {}
                with contextlib.suppress(Undecided):
                    self._choose()()
                    break

    def _choose(self):
        if not self.job.runs:
            return self.first_crawl
        weights = dict(WEIGHTS[self.job.state])
        weights["resume"] *= 15 if self.job.result.walk.pending else 1
        if "retry" in weights and not self.job.result.walk.failed:
            weights["retry"] /= 10
        return getattr(self, self.chance.choices([*weights], [*weights.values()])[0])

    def _sometimes(self, share):
        return self.chance.random() < share

    # The turns

    def first_crawl(self):
        shop = self._night(breaks=self._sometimes(0.6))
        after, refresh = self.job.resume(shop.site()), self._sometimes(0.3)
        self._open(shop, shop.site())
        if self._sometimes(0.3):
            limit = self.chance.randint(1, len(after.fetched))
            summary = self._crawl(after, limit=limit, settings=ONE_BY_ONE, refresh=refresh)
            with contextlib.suppress(Undecided):
                stopped = self.job.stop_first_crawl(self.server.site, self._settled())
                if stopped.result.walk.pending and not refresh:
                    self.job = stopped
                    self._check(stopped, is_unfinished=True)
                    self._check_summary(summary, stopped)
                    return
            refresh = refresh and self.commands.runs()[-1]["state"] == "running"
        elif self._sometimes(0.3):
            self._crawl(after, kill=self._kill(after))
            refresh = False
        self._finish(after, refresh=refresh)

    def refresh(self):
        shop, before = self._night(), self.job._replace(code=self._edit(0.15))
        after = before.refresh(shop.site())
        self._open(shop, shop.site(), before)
        options = {"refresh": True}
        while self._sometimes(0.4):
            if self._interrupt(before, after, **options):
                return
            if self._has_begun(after) and "settings" not in options:
                with contextlib.suppress(Undecided):
                    before, after, options = self._meanwhile(before, after)
        self._finish(after, **options)

    def _meanwhile(self, before, after):
        """What may happen while a refresh is unfinished, and the options of its next command."""
        what = self.chance.choice(["abandon", "abandon", "change", "reparse", "nothing"])
        if what == "abandon":
            shop = self._night()
            before = before.forsake(after)._replace(visit=after.visit, code=self._edit(0.15))
            after = before.refresh(shop.site())
            self._open(shop, shop.site(), before)
            return before, after, {"refresh": True, "settings": ANEW}
        if what == "change":
            shop, site = self._partly_changed(self._requested(after.visit))
            after = before.refresh(site)
            self._open(shop, site)
        elif what == "reparse":
            status = json.loads(self.commands.manage("status", "--json")[1])
            if not status["pending"] + status["processing"]:
                raise Undecided("whether the kill came before the walk had ended")
            before = before.forsake(after)._replace(code=self._edit(1))
            after = before.refresh(self.server.site)
            self._crawl(after, reparse=True)
            self._check_unchanged(before, after)
        unlinked = self._requested(after.visit) - after.fetched.keys()
        after = after._replace(unsure_pages=frozenset(unlinked))
        return before, after, {"refresh": self._sometimes(0.5)}

    def resume(self):
        self._carry_on(self.job, self.job.resume(self.server.site))

    def retry(self):
        before = self.job.retry()
        fetched = {hop for one in before.fetched.values() for hop in one.hops}
        shop, site = self._partly_changed(fetched)
        after = before.resume(site)
        self._open(shop, site)
        self._manage("retry")
        self._check_items(self.job)
        self._carry_on(before, after)

    def reparse(self):
        before = self.job._replace(code=self._edit(0.85))
        if before.has_responses:
            self._carry_on(before, before.reparse(), reparse=True)
        else:
            with pytest.raises(UsageError, match="no stored responses"):
                self._crawl(before, reparse=True)

    def accept(self):
        if self.job.state != "held":
            self._manage("accept", code=2)
        else:
            before, self.job = self.job, self.job.accept()
            if self._can_recover(self.job) and self._sometimes(0.4):
                self._manage("accept", kill=Kill(0, self.chance.randint(1, 50)))
                if self.commands.runs()[-1]["state"] == "accepted":
                    return self._recover(before, self.job)
                self._check(before)
            self._manage("accept")
        return self._check(self.job)

    def prune(self):
        keep = self.chance.randint(1, 3)
        if self._sometimes(0.3):
            self._manage("prune", "--keep", str(keep), kill=Kill(0, self.chance.randint(1, 50)))
            readers.check_items(self.commands, self.job)
        self._manage("prune", "--keep", str(keep))
        self.job = self.job.prune(keep)
        self._check(self.job)

    # The site and the code

    def _night(self, changes=True, breaks=True):
        shop = copy.deepcopy(self.shop)
        if changes:
            shop.change(self.chance)
        if breaks:
            shop.break_down(self.chance)
        return shop

    def _partly_changed(self, fetched):
        """What a visit has fetched stays as it is, or two roads to a page could disagree."""
        shop, old = self._night(changes=self._sometimes(0.3)), self.server.site
        if self._sometimes(0.4):
            shop.faults, shop.trouble = {}, {}
        site = {path: reply for path, reply in shop.site().items() if path not in fetched}
        return shop, site | {path: reply for path, reply in old.items() if path in fetched}

    def _open(self, shop, site, refreshing=None):
        old = self.server.site
        self.lines.append("the site changes:")
        for path in sorted(old | site):
            if old.get(path) != site.get(path):
                status, body = site.get(path, ("is removed", ""))
                self.lines.append(f"    {path} {status} {body}")
        self.shop, self.server.site = shop, site
        self.server.blinks = dict(self._blinks(refreshing)) if refreshing else {}
        self.lines += [f"    {path} once {one}" for path, one in self.server.blinks.items()]

    def _blinks(self, job):
        """Bad replies that must change nothing, since the page is fetched once more."""
        share = self.chance.choice([0, 0.1, 0.5])
        for path, good in sorted(job.past.good.items()):
            if good.body and self._sometimes(share):
                replies = [ONE_MOMENT] * bool(good.items or good.requests)
                replies += [Reply(500)] * self.has_attempts
                if "keys" in job.past.gave[path]:
                    replies.append(BAN_NOTICE)
                if replies and self.server.site.get(path, Reply(404)).status == 200:
                    yield path, self.chance.choice(replies)

    def _edit(self, share):
        code, choice = self.job.code, self.chance.choice
        if code.bug and self._sometimes(0.8):
            return code._replace(bug=None)
        if code.ignores and self._sometimes(0.5):
            return code._replace(ignores=None)
        edits = [
            {"tax": code.tax + 1},
            {"bug": choice(BUGS)},
            {"errback": choice(ERRBACKS)},
            {"ignores": choice(SECTIONS)},
        ]
        return code._replace(**choice(edits)) if self._sometimes(share) else code

    def _requested(self, visit):
        return {path for one in self.commands.spells if one.visit == visit for path, _ in one.log}

    def _settled(self):
        """What the last command requested for its own sake, as it went one by one."""
        settled, hops = set(), []
        for path, status in self.commands.spells[-1].log:
            if callback_of(path) == "label":
                settled.add(path)
            else:
                settled |= set() if hops else {path}
                hops = [*hops, path]
                if status != 302 or self.server.site[path].body in hops:
                    hops = []
        return settled

    # The commands

    def _crawl(self, after, **options):
        self.lines.append(f"crawl {options} in visit {after.visit}, with {after.code}")
        summary = self.commands.crawl(after.code, after.visit, **options)
        log = self.commands.spells[-1].log
        self.lines.append("    asked for " + " ".join(f"{path}:{status}" for path, status in log))
        if options.get("reparse"):
            assert not log, "a reparse made requests"
        again = after.result.walk.spared_tasks.intersection(path for path, _ in log)
        assert not again or after is self.job, f"tasks that were done ran again: {again}"
        return summary

    def _manage(self, *words, code=0, kill=None):
        self.lines.append(f"crawl {' '.join(words)} {kill or ''}")
        result = self.commands.manage(*words, kill=kill)
        assert kill or result[0] == code, result

    def _kill(self, after, before=None):
        """Half of them come after the last request, as the run is checked and accepted."""
        new = after.fetched.keys() - (
            before.fetched if before and before.visit == after.visit else ()
        )
        paths = {hop for path in new for hop in after.fetched[path].hops}
        total = sum(callback_of(path) != "label" for path in paths)
        if not total:
            return Kill(0, self.chance.randint(1, 250))
        if self._sometimes(0.5):
            return Kill(total, self.chance.randint(1, 120))
        return Kill(
            self.chance.randint(0, total), self.chance.choice([0, self.chance.randint(1, 60)])
        )

    def _carry_on(self, before, after, **options):
        while after is not before and self._can_recover(after) and self._sometimes(0.25):
            if self._interrupt(before, after, **options):
                return
        self._finish(after, **options)

    def _interrupt(self, before, after, **options):
        """Stops or kills a command. Returns whether its run ended all the same."""
        if options.get("reparse") or self._sometimes(0.6):
            summary = self._crawl(after, kill=self._kill(after, before), **options)
        else:
            summary = self._crawl(after, limit=self.chance.randint(1, 20), **options)
        latest = self.commands.runs()[-1]
        has_ended = latest["run"] == after.runs[-1].number and latest["state"] != "running"
        was_held = (
            before.runs[-1][:2] == (latest["run"], "held") == (latest["run"], latest["state"])
        )
        if has_ended and not was_held:
            self.job = after
            if summary:
                self._check(after)
                self._check_summary(summary, after)
            else:
                self._recover(before, after, is_refresh=latest["kind"] == "refresh")
            return True
        if summary and not has_ended:
            # The model has no unfinished runs, so it cannot tell whether this one is an alarm.
            alarms = {one.kind for one in summary.findings} & {"stale", "abandoned", "unanswered"}
            assert summary.exit_code == (5 if alarms else 3 if summary.failed else 0), summary
        if after.is_hidden:
            self._check_unchanged(before, after)
        return False

    def _has_begun(self, after):
        return self.commands.runs()[-1]["run"] == after.runs[-1].number

    def _recover(self, before, after, *, is_refresh=False):
        """A kill may come between the acceptance of a run and the moving of its files."""
        readers.check_items(self.commands, after)
        readers.check_files(self.commands, before, landing=after)
        is_undelivered = is_refresh and after.state == "accepted" and self.commands.was_killed
        if is_undelivered and self._sometimes(0.5):
            self._finish(after, refresh=True)
            assert not self.commands.spells[-1].log, "a refresh that only delivers made requests"
        else:
            self._finish(after.resume(self.server.site))

    def _can_recover(self, job):
        with contextlib.suppress(Undecided):
            return bool(job.resume(self.server.site))
        return False

    def _finish(self, after, **options):
        summary = self._crawl(after, **options)
        self.job = after
        self._check(after)
        self._check_summary(summary, after)

    # The checks

    def _check_summary(self, summary, job):
        got = (summary.exit_code, summary.held, summary.run, summary.failed)
        wanted = (job.exit_code, job.state == "held", job.runs[-1].number)
        wanted += (len(job.result.walk.failed),)
        assert got == wanted, f"exit code, held, run and failures: {got}, but wanted {wanted}"

    def _check_items(self, job):
        readers.check_items(self.commands, job)
        readers.check_files(self.commands, job)

    def _check_unchanged(self, before, after):
        self._check(before, is_unfinished=True)
        latest = self.commands.runs()[-1]
        assert (latest["run"], latest["state"]) != (after.runs[-1].number, "accepted"), latest

    def _check(self, job, is_unfinished=False):
        listed = self.commands.runs()
        self.lines.append("    runs: " + ", ".join(f"{r['run']} {r['state']}" for r in listed))
        self._check_items(job)
        if not is_unfinished:
            readers.check_runs(listed, job)
        if not job.readable:
            return
        readers.check_history(self.commands, job, listed)
        readers.check_changes(self.commands, job)
        if len(job.readable) > 2 and self._sometimes(0.3):
            readers.check_changes(self.commands, job, self.chance.choice(job.readable[:-2]).number)
