"""Running the product on a site: in this process, or in a fork of it that is killed."""

import contextlib
import gc
import io
import itertools
import json
import os
import signal
import sys
import time
import traceback
import zlib
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import httpx
import sqlalchemy as sa
from random_shop import HANG_UP, MISSING
from shop_spider import Shopper

import crawler
from crawler.cli.main import main

QUICK = {"delay": 0, "backoff_base": 0.001, "backoff_cap": 0.002, "robots": False}


class Kill(NamedTuple):
    """At the request for so many different paths, or so many SQL statements after it."""

    paths: int
    statements: int


class Spell(NamedTuple):
    """One command's time, and what the site told it."""

    start: float
    end: float
    visit: int
    log: list  # paths, each with its status


class Server:
    def __init__(self, has_etags):
        self.site, self.blinks = {}, {}  # a blink is a path's next reply only
        self.on_request = lambda path: None
        self._has_etags, self._log = has_etags, Path("requests.log")  # which outlives a fork
        self._log.touch()

    def handle(self, request):
        path = request.url.raw_path.decode()
        self.on_request(path)
        status, body = reply = self.blinks.pop(path, None) or self.site.get(path, MISSING)
        self._note(path, status)
        if reply == HANG_UP:
            raise httpx.RemoteProtocolError("the server hung up")
        if status == 302:
            return httpx.Response(302, headers={"Location": body})
        headers = {"ETag": f'"{zlib.crc32(body.encode())}"'} if self._has_etags else {}
        if status == 200 and request.headers.get("If-None-Match", "") == headers.get("ETag"):
            return httpx.Response(304, headers=headers)
        return httpx.Response(status, headers=headers, content=body.encode())

    def work(self, path):
        self._note(path, status := self.site[path].status)
        return status == 200

    def take_log(self):
        lines = [line.split() for line in self._log.read_text().splitlines()]
        self._log.write_text("")
        for path, _ in lines:
            self.blinks.pop(path, None)
        return [(path, int(status)) for path, status in lines if path != "/robots.txt"]

    def _note(self, path, status):
        with self._log.open("a") as file:
            file.write(f"{path} {status}\n")


class Commands:
    def __init__(self, db, options, server, settings):
        self.db, self.server, self.spells = db, server, []
        self.was_killed = False  # the last command for which a kill was tried
        self._runs = None  # as listed since the last command
        rules = options._asdict()
        self._attributes = {"item_key": rules.pop("key"), "server": server}
        self._attributes["settings"] = {**QUICK, "outages": "fail", **rules, **settings}

    def crawl(self, code, visit, *, kill=None, settings=None, **options):
        """Returns the summary, unless a kill was tried."""
        self._runs = None
        spider = type("Job", (Shopper,), {**self._attributes, "code": code})
        options |= {
            "settings": settings or {},
            "transport": httpx.MockTransport(self.server.handle),
        }
        command, start = lambda: crawler.run(spider, db=self.db, **options), time.time()
        summary = self._killed(command, kill) if kill else command()
        self.spells.append(Spell(start, time.time(), visit, self.server.take_log()))
        return summary

    def manage(self, command, *words, kill=None):
        """Returns the exit code and the output, unless a kill was tried."""
        self._runs = None
        if kill:
            return self._killed(lambda: self.manage(command, *words), kill)
        line, thresholds = ["crawl", command, "job", "--db", self.db, *words], gc.get_threshold()
        with (
            mock.patch.object(sys, "argv", line),
            contextlib.redirect_stdout(io.StringIO()) as output,
            contextlib.redirect_stderr(output),
        ):
            code = main()
        gc.set_threshold(*thresholds)
        return code, output.getvalue()

    def runs(self):
        if self._runs is None:
            code, output = self.manage("runs", "--json")
            assert code == 0, output
            self._runs = json.loads(output)
        return self._runs

    def items(self, **view):
        return list(crawler.items("job", db=self.db, **view))

    def _killed(self, command, kill):
        if not (child := os.fork()):
            try:
                self._arm(kill)
                command()
                os._exit(0)
            except BaseException:
                Path("child.log").write_text(traceback.format_exc())
            finally:
                os._exit(1)
        try:
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        except BaseException:  # such as the test's timeout
            os.kill(child, signal.SIGKILL)
            raise
        assert code in (0, -signal.SIGKILL), Path("child.log").read_text() if code == 1 else code
        self.was_killed = code != 0

    def _arm(self, kill):
        paths, statements = set(), itertools.count(1)

        def on_request(path):
            paths.add(path)
            if len(paths) >= kill.paths and not kill.statements:
                os.kill(os.getpid(), signal.SIGKILL)

        def on_statement(*_):
            if len(paths) >= kill.paths and next(statements) == kill.statements:
                os.kill(os.getpid(), signal.SIGKILL)

        self.server.on_request = on_request
        for event in ("begin", "before_cursor_execute", "commit"):
            sa.event.listen(sa.Engine, event, on_statement)
