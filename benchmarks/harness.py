"""Timing whole processes, and the loopback servers that they crawl."""

import contextlib
import ctypes
import json
import os
import resource
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple

import psutil

HERE = Path(__file__).parent.resolve()
BIN = Path(sys.executable).parent
MANUAL = Path("/usr/share/doc/postgresql-doc-15/html")
COPIES = 5

_SET_CHILD_SUBREAPER = 36  # of Linux's prctl


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # the peak resident size of the largest process
    cpu: float  # seconds, of all its processes and threads


def job(name: str) -> Path:
    return HERE / "jobs" / f"{name}.py"


def crawl(*words: Any) -> list[Any]:
    return [BIN / "crawl", *words]


@contextlib.contextmanager
def _adopting() -> Iterator[list[resource.struct_rusage]]:
    """What the processes used that outlive their parents, as Chromium's renderers do."""
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    servers = set(psutil.Process().children())
    usages: list[resource.struct_rusage] = []
    yield usages
    while orphans := set(psutil.Process().children()) - servers:
        usages += [os.wait4(orphan.pid, 0)[2] for orphan in orphans]


def measure(command: list[Any], folder: Path, copies: int = 1, code: int = 0) -> Cost:
    """Run a command to its end, in `copies` processes at once."""
    with tempfile.TemporaryFile() as log, _adopting() as orphans:
        started = time.perf_counter()
        words = [*map(str, command)]
        processes = [
            subprocess.Popen(words, cwd=folder, stdout=log, stderr=log) for _ in range(copies)
        ]
        endings = [os.wait4(process.pid, 0) for process in processes]
        seconds = time.perf_counter() - started
        if any(os.waitstatus_to_exitcode(status) != code for _, status, _ in endings):
            log.seek(0)
            raise SystemExit(f"{' '.join(words)} failed:\n{log.read().decode()[-3000:]}")
    usages = [usage for _, _, usage in endings] + orphans
    megabytes = max(usage.ru_maxrss for usage in usages) * 1024 / 1e6
    return Cost(seconds, megabytes, sum(usage.ru_utime + usage.ru_stime for usage in usages))


def status(target: Any, folder: Path, *options: str) -> dict[str, Any]:
    return json.loads(
        subprocess.check_output(crawl("status", target, "--json", *options), cwd=folder)
    )


def expect(found: Any, wanted: Any, what: str) -> None:
    if found != wanted:
        raise SystemExit(f"wrong result for {what}: {str(found)[:200]}, not {str(wanted)[:200]}")


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="crawler-benchmark-") as folder:
        yield Path(folder)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def _serving(command: list[Any], port: int) -> Iterator[None]:
    with subprocess.Popen([*map(str, command)]) as server:
        try:
            for _ in range(100):
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield
        finally:
            server.terminate()


@contextlib.contextmanager
def manual_site(copies: int = COPIES) -> Iterator[list[str]]:
    """nginx with the PostgreSQL manual under that many prefixes. Yields the start URLs."""
    if not MANUAL.exists():
        raise SystemExit("this needs: apt install nginx-light postgresql-doc-15")
    with _nginx(" ".join(f"location /{n}/ {{ alias {MANUAL}/; }}" for n in range(copies))) as url:
        yield [f"{url}{n}/index.html" for n in range(copies)]


def folder_site(folder: Path) -> contextlib.AbstractContextManager[str]:
    # Without this header, LinkChecker keeps to ten requests a second.
    return _nginx(f"root {folder}; add_header LinkChecker unthrottled always;")


@contextlib.contextmanager
def _nginx(server: str) -> Iterator[str]:
    port = _free_port()
    user = "user root;" * (os.geteuid() == 0)  # who can read a scratch folder
    with scratch() as folder:
        (folder / "nginx.conf").write_text(
            f"{user} daemon off; pid {folder}/pid; events {{}} http {{ access_log off; "
            f"sendfile on; keepalive_requests 100000; include /etc/nginx/mime.types; "
            f"root {folder}/none; server {{ listen 127.0.0.1:{port}; {server} }} }}"
        )
        with _serving(["nginx", "-e", "/dev/null", "-c", folder / "nginx.conf"], port):
            yield f"http://127.0.0.1:{port}/"


@contextlib.contextmanager
def python_site(page: Callable[[str], str | None]) -> Iterator[str]:
    """Serves the HTML that `page` gives for each path, without its slash. Yields the URL.

    None is a 404.
    """

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            html = "" if self.path == "/robots.txt" else page(self.path[1:])
            body = (html or "").encode()
            self.send_response(404 if html is None else 200)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@contextlib.contextmanager
def s3_bucket() -> Iterator[str]:
    """On moto. The commands that follow find it, and dummy keys, in their environment."""
    port = _free_port()
    endpoint = f"http://127.0.0.1:{port}"
    os.environ.update(
        AWS_ENDPOINT_URL=endpoint,
        AWS_ACCESS_KEY_ID="none",
        AWS_SECRET_ACCESS_KEY="none",
        AWS_EC2_METADATA_DISABLED="true",
    )
    with _serving([BIN / "moto_server", "-H", "127.0.0.1", "-p", port], port):
        urllib.request.urlopen(urllib.request.Request(f"{endpoint}/items", method="PUT")).close()
        yield "s3://items"


class Synthetic(NamedTuple):
    port: int

    def arrivals(self) -> list[float]:
        """When each page was asked for, since the last call. Slow hosts' are left out."""
        with urllib.request.urlopen(f"http://127.0.0.1:{self.port}/arrivals") as reply:
            return json.load(reply)

    def set_day(self, day: int | str) -> None:
        """Gives pages ETags. One in a hundred differs from day to day."""
        urllib.request.urlopen(f"http://127.0.0.1:{self.port}/day/{day}").close()

    def steady_rate(self) -> float:
        """Requests a second, between the first and the last tenth."""
        times = self.arrivals()
        first = len(times) // 10
        last = len(times) * 9 // 10
        return (last - first) / (times[last] - times[first])


@contextlib.contextmanager
def synthetic_site() -> Iterator[Synthetic]:
    port = _free_port()
    with _serving([sys.executable, HERE / "synthetic.py", port], port):
        yield Synthetic(port)
