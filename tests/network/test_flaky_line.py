"""A crawl of nginx over a line that keeps breaking gives what an undisturbed one gives.

TEST_FULL_SIZE=1 crawls 5,000 pages and 20 downloads. TEST_SEED picks other faults.
"""

import os
import random
import re
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest
import trustme
from conftest import need
from project import wait_until
from relay import FAULTS, Relay, at_random
from warcio import ArchiveIterator
from website import links

PAGES, DOWNLOADS = (5000, 20) if os.environ.get("TEST_FULL_SIZE") else (400, 4)
SEED = int(os.environ.get("TEST_SEED", 1))
FRAMINGS = ("sized", "chunked", "zipped")
NGINX = """
daemon off; master_process off; pid nginx.pid; events {}
http {
    access_log off; log_not_found off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    types { text/html html; application/octet-stream bin; }
    server {
        listen 127.0.0.1:%d ssl http2; root site;
        ssl_certificate site.pem; ssl_certificate_key site.pem;
        location /chunked/ { ssi on; }
        location /zipped/ { gzip on; }
    }
}
"""
SPIDER = """
def parse(self, response):
    yield {"url": response.url, "title": response.get("title"), "end": response.get("footer")}
    yield from response.follow_all("nav a")
    if file := response.get("aside"):
        yield Download(response.urljoin(file))
"""
SETTINGS = {"ca_file": "ca.pem", "connect_timeout": 1, "read_timeout": 1, "max_attempts": 10}


def path_of(page):
    return f"/{FRAMINGS[page % len(FRAMINGS)]}/{page}.html"


def write_site(project):
    chance = random.Random(0)
    files = {n * PAGES // DOWNLOADS: f"/files/{n}.bin" for n in range(DOWNLOADS)}
    contents = {path: chance.randbytes(400_000) for path in files.values()}
    for n in range(PAGES):
        children = map(path_of, range(4 * n + 1, min(4 * n + 5, PAGES)))
        text = chance.randbytes(chance.randrange(5000)).hex()
        contents[path_of(n)] = (
            f"<title>{n}</title><p>{text}</p><nav>{links(*children)}</nav>"
            f"<aside>{files.get(n, '')}</aside><footer>end of {n}</footer>"
        ).encode()
    Path("site").mkdir()
    yesterday = time.time() - 86400  # a file that has only just changed may not be resumed
    for path, content in contents.items():
        os.utime(project.write(f"site{path}", content), (yesterday, yesterday))


@pytest.fixture
def nginx(project):
    """Its port."""
    program = need(shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin"), "nginx")
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("site.pem")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    project.write("nginx.conf", NGINX % port)
    write_site(project)
    command = [program, "-p", project.folder, "-c", "nginx.conf", "-e", "stderr"]
    project.processes.append(subprocess.Popen(command, start_new_session=True))
    wait_until(Path("nginx.pid").exists, 10)  # written once it listens
    return port


def crawl_from_nothing(project):
    """Returns the log, and all that the crawl gave."""
    for folder in (".crawl", "downloads"):
        shutil.rmtree(folder, ignore_errors=True)
    log = project.crawl().stderr
    items = sorted(project.crawl("export", "job", "-o", "-").stdout.splitlines())
    project.crawl("export", "job", "-o", "pages.warc.gz")
    with open("pages.warc.gz", "rb") as archive:
        bodies = {
            record.rec_headers["WARC-Target-URI"]: record.content_stream().read()
            for record in ArchiveIterator(archive)
            if record.rec_type == "response"
        }
    os.remove("pages.warc.gz")
    files = {path: path.read_bytes() for path in Path("downloads").rglob("*") if path.is_file()}
    return log, (items, bodies, files)


def test_a_flaky_line_changes_nothing(project, nginx):
    with Relay(nginx) as line:
        project.spider(line.url(path_of(0)), body=SPIDER, settings=SETTINGS)
        _, calm = crawl_from_nothing(project)
        line.fates = at_random(SEED, mean_bytes=100_000)
        log, shaken = crawl_from_nothing(project)
    print(f"{dict(line.faults)}, {line.in_handshake} of them in the handshake\n{log}")
    assert [len(part) for part in calm] == [PAGES + DOWNLOADS, PAGES + DOWNLOADS, DOWNLOADS]
    assert set(line.faults) == set(FAULTS)
    assert line.in_handshake
    for part, expected in zip(shaken, calm, strict=True):
        assert part == expected
    assert not re.search(r"\b(down|network)\b", log)
