"""The user's side: the commands, the kills, and the passing of nights."""

import contextlib
import gc
import io
import itertools
import json
import os
import pickle
import signal
import sys
import time
import traceback
from typing import NamedTuple
from unittest import mock

import httpx
import sqlalchemy as sa
from oracle_spider import Shopper

import crawler
from crawler.cli.main import main

QUICK = {
    "delay": 0,
    "max_attempts": 2,
    "backoff_base": 0.001,
    "backoff_cap": 0.002,
    "outages": "fail",
}


class Kill(NamedTuple):
    """When a process has sent so many requests, and then so many SQL statements."""

    requests: int
    statements: int


class ShiftedClock:
    """For SQLite, where the time is this process's."""

    night = 24 * 3600

    def __init__(self, monkeypatch):
        self._ahead = 0
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + self._ahead)

    def pass_night(self):
        self._ahead += self.night


class RealClock:
    """For a server, which keeps its own time. A night lasts at least `night` seconds."""

    def __init__(self, night):
        self.night = night
        self._dusk = time.monotonic()

    def pass_night(self):
        time.sleep(max(0, self._dusk + self.night - time.monotonic()))
        self._dusk = time.monotonic()


class User:
    def __init__(self, db, plan, site, clock):
        self._db = db
        self._plan = plan
        self._site = site
        self._clock = clock
        self.webhook = None

    def crawl(self, *, refresh, budget, kill=None, limit=None):
        """Returns the summary, or None if the command was killed."""
        spider = self._spider()
        settings = QUICK | ({"budget": budget} if budget else {})
        if self.webhook:
            settings["notify"] = self.webhook.url
        if limit:  # however short this clock's nights, cron does not resume last night's refresh
            settings["resume_within"] = 0.001

        def command():
            handle = _armed(self._site.handle, kill) if kill else self._site.handle
            return crawler.run(
                spider,
                db=self._db,
                refresh=refresh,
                settings=settings,
                limit=limit,
                workers=self._plan.workers,
                transport=httpx.MockTransport(handle),
            )

        # Workers are forked, which is safe only in a process that has none of pytest's threads.
        return _in_fork(command) if kill or self._plan.workers > 1 else command()

    def items(self):
        return list(crawler.items("job", db=self._db, with_source=True))

    def last_run(self):
        return json.loads(self._manage("runs", "--json"))[-1]

    def accept(self):
        self._manage("accept")

    def _spider(self):
        attributes = {
            "plan": self._plan,
            "item_key": self._plan.item_key,
            "watch_list": self._site.watch_list(),
            "product_age": self._seconds(self._plan.product_max_age),
            "listing_age": self._seconds(self._plan.listing_max_age),
        }
        return type("Job", (Shopper,), attributes)

    def _seconds(self, nights):
        # Half a night short, so that being due does not hang on a few milliseconds.
        return (nights - 0.5) * self._clock.night if nights else None

    def _manage(self, command, *words):
        thresholds = gc.get_threshold()  # which `main` changes
        with (
            mock.patch.object(sys, "argv", ["crawl", command, "job", "--db", self._db, *words]),
            mock.patch.object(gc, "freeze"),  # or each night's garbage stays
            contextlib.redirect_stdout(io.StringIO()) as output,
            contextlib.redirect_stderr(io.StringIO()) as errors,
        ):
            code = main()
        gc.set_threshold(*thresholds)
        assert code == 0, f"`crawl {command}` gave {code}: {errors.getvalue()}"
        return output.getvalue()


def _armed(handle, kill):
    """Wraps the site's handler. Only for `_in_fork`, whose whole group of processes it kills."""
    group = os.getpid()
    statements = itertools.count(1)
    requests = 0

    def on_request(request):
        nonlocal requests
        requests += 1
        if requests >= kill.requests and not kill.statements:
            os.killpg(group, signal.SIGKILL)
        return handle(request)

    def on_statement(*_):
        if requests >= kill.requests and next(statements) == kill.statements:
            os.killpg(group, signal.SIGKILL)

    for event in ("begin", "before_cursor_execute", "commit"):
        sa.event.listen(sa.Engine, event, on_statement)
    return on_request


def _in_fork(command):
    """Returns or raises what the command does. Returns None if it was killed."""
    reading, writing = os.pipe()
    child = os.fork()
    if not child:
        try:
            os.setpgid(0, 0)
            os.write(writing, pickle.dumps(_outcome(command)))
        finally:
            os._exit(0)
    os.close(writing)
    try:
        with open(reading, "rb") as pipe:
            pickled = pipe.read()  # which ends when the workers have died too
    except BaseException:  # such as the test's timeout
        os.killpg(child, signal.SIGKILL)
        raise
    finally:
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code == -signal.SIGKILL:
        return None
    outcome = pickle.loads(pickled)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _outcome(command):
    try:
        return command()
    except crawler.UsageError as error:
        return crawler.UsageError(str(error))
    except BaseException:
        return RuntimeError(traceback.format_exc())
