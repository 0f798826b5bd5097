"""A real HTTP server on loopback, whose pages a test sets and whose visits it reads."""

import contextlib
import hashlib
import socket
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Hit(NamedTuple):
    path: str
    method: str
    headers: object
    body: bytes
    time: float


def reply(body="", status=200, **headers):
    return status, {name.replace("_", "-"): value for name, value in headers.items()}, body


def redirect(to, status=302, **headers):
    return reply("", status, location=to, **headers)


def links(*paths):
    return "".join(f'<a href="{path}">link</a>' for path in paths)


def tagged(body):
    """A page with an ETag, which answers 304 to whoever has it."""
    tag = f'"{hashlib.md5(body.encode()).hexdigest()}"'
    return lambda hit: (
        reply("", 304) if hit.headers["if-none-match"] == tag else reply(body, etag=tag)
    )


def in_turn(*answers):
    """Gives each answer once, and the last for ever."""
    left = list(answers)
    return lambda hit: left.pop(0) if len(left) > 1 else left[0]


def slowly(seconds, answer="<title>slow</title>"):
    return lambda hit: time.sleep(seconds) or answer


class Raw:
    """Bytes to write in place of a response, and then hang up. Numbers are pauses."""

    def __init__(self, parts):
        self.parts = parts


class Website:
    """A page is a body, a `reply`, a `Raw`, or a function from a `Hit` to one of them."""

    def __init__(self, address="127.0.0.1", tls=None):
        self.pages, self.default = {}, reply("missing", 404)
        self.log, self.in_flight, self.peak = [], 0, 0
        self.brake_at = None  # pages after this many are slow, so a crawl cannot outrun a test
        self.lock = threading.Lock()
        self._address, self._tls, self.port = address, tls, 0
        self._sockets = set()
        self.start()

    def url(self, path="/"):
        return f"http{'s' if self._tls else ''}://{self._address}:{self.port}{path}"

    @property
    def hits(self):
        return Counter(hit.path for hit in self.log if hit.path != "/robots.txt")

    def times(self, *paths):
        return [
            h.time for h in self.log if h.path in paths or (not paths and h.path != "/robots.txt")
        ]

    def last(self, path):
        return [hit for hit in self.log if hit.path == path][-1]

    def tree(self, size, wait=0.0):
        """Pages /0 to /size-1, each linking to four children. Returns their URLs."""
        for n in range(size):
            children = [f"/{c}" for c in range(4 * n + 1, 4 * n + 5) if c < size]
            self.pages[f"/{n}"] = slowly(wait, f"<title>{n}</title>{links(*children)}")
        return sorted(self.url(f"/{n}") for n in range(size))

    def start(self):
        self._server = _Server((self._address, self.port), _Handler)
        self._server.site, self.port = self, self._server.server_address[1]
        if self._tls:
            self._server.socket = self._tls.wrap_socket(
                self._server.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._sockets):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        pass


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        site = self.server.site
        site._sockets.add(self.connection)
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        path = self.requestline.split(" ")[1]
        hit = Hit(path, self.command, self.headers, body, time.time())
        with site.lock:
            site.log.append(hit)
            site.in_flight += 1
            site.peak = max(site.peak, site.in_flight)
        try:
            if site.brake_at is not None and len(site.log) > site.brake_at:
                time.sleep(0.4)
            answer = site.pages.get(path, site.default)
            while callable(answer):
                answer = answer(hit)
        finally:
            with site.lock:
                site.in_flight -= 1
        self._write(answer)

    do_POST = do_PUT = do_CONNECT = do_GET

    def _write(self, answer):
        if isinstance(answer, Raw):
            self.close_connection = True
            for part in answer.parts:
                self.wfile.write(part) if isinstance(part, bytes) else time.sleep(part)
            return
        status, headers, body = answer if isinstance(answer, tuple) else reply(answer)
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, values in {
            "content-type": "text/html",
            "content-length": len(body),
            **headers,
        }.items():
            for value in values if isinstance(values, list) else [values]:
                self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
