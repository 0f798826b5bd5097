"""`memory`: the peak of crawls whose pages are huge."""

import argparse
import os
import sqlite3
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path

from harness import crawl, expect, job, measure, scratch, status

BIG = 32
SITEMAPS = 40
URLS = 50_000
LINKS = 500_000


class Site(BaseHTTPRequestHandler):
    big = b""

    def do_GET(self) -> None:
        kind, _, number = self.path[1:].partition("/")
        if kind == "big":
            body = self.big
        elif kind == "sitemap":
            entries = (f"<url><loc>/page/{number}-{n}</loc></url>" for n in range(URLS))
            body = f"<urlset>{''.join(entries)}</urlset>".encode()
        else:
            links = range(LINKS * (kind == "links"))
            body = "".join(f'<a href="/page/{n}">{n}</a>' for n in links).encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/xml" if kind == "sitemap" else "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


def memory(_: argparse.Namespace) -> None:
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer(("127.0.0.1", 0), Site)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    Site.big = b"<title>Big</title><p>" + os.urandom(30_000_000).hex().encode()
    for kind, pages, found in (("big", BIG, 0), ("sitemap", SITEMAPS, URLS), ("links", 1, LINKS)):
        arguments = (f"-aport={server.server_port}", f"-akind={kind}", f"-apages={pages}")
        with scratch() as folder:
            started = time.time()
            cost = measure(crawl(job("huge"), *arguments, "--limit", pages), folder)
            counts = status(job("huge"), folder)
            expect((counts["done"], counts["pending"]), (pages, pages * found), kind)
            commits = [started, *_commit_times(folder)]
        wait = max(later - earlier for earlier, later in pairwise(commits))
        print(
            f"{kind:8} {cost.seconds:5.1f} s {cost.megabytes:4.0f} MB; "
            f"{len(commits) - 1} commits, at most {wait:.1f} s apart"
        )
    server.shutdown()


def _commit_times(folder: Path) -> list[float]:
    with closing(sqlite3.connect(folder / ".crawl/huge.db")) as db:
        return sorted({at for (at,) in db.execute("SELECT updated FROM crawler_work")} - {None})
