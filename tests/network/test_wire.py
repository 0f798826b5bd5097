"""Odd responses, limits by host, transports, and a clock that is set back."""

import ssl
import sys

import pytest
import trustme
from project import FOLLOW, Project, wait_until
from website import Raw, in_turn, links, reply

OK = b"HTTP/1.1 200 OK\r\n"
END = b"Content-Length: 2\r\n\r\nok"
TEXT = "def parse(self, response): yield {'text': response.text}"


@pytest.fixture
def authority(project):
    made = trustme.CA()
    made.cert_pem.write_to_path("ca.pem")
    return made


def tls(authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


@pytest.mark.parametrize(
    ("sent", "reason"),
    [
        (OK + b"no colon here\r\n" + END, "colon"),
        (OK + b"Content-Length: -1\r\n\r\nok", "Content-Length"),
        (OK + b"X-Big: " + b"x" * 120_000 + b"\r\n" + END, "large"),
        (b"\r\n" + OK + END, "Invalid status line"),
    ],
    ids=["colon", "length", "large", "blank-line"],
)
def test_an_odd_head_loads_or_gives_its_real_reason(project, site, sent, reason):
    site.pages["/"] = Raw([sent])
    project.spider(site.url(), body=TEXT, settings={"max_attempts": 1})
    if project.crawl(code=None).returncode:
        assert reason in project.failed()[0]["error"]
    else:
        assert project.items() == [{"text": "ok"}]


@pytest.mark.parametrize(
    ("bodies", "stored", "requests"),
    [
        ([b"<html>whole</html>"], "<html>whole</html>", 1),
        ([b'{"a": 1}'], '{"a": 1}', 1),
        ([b"<html>cu", b"<html>cut</html>"], "<html>cut</html>", 2),
        ([b"plain te", b"plain text"], "plain text", 3),
    ],
)
def test_a_tls_body_with_no_length_is_stored_once_it_is_known_to_be_whole(
    project, new_site, authority, bodies, stored, requests
):
    site = new_site(tls=tls(authority))
    site.pages["/"] = in_turn(*(Raw([OK + b"\r\n" + body]) for body in bodies))
    project.spider(site.url(), body=TEXT, settings={"ca_file": "ca.pem"})
    project.run()
    assert (project.items(), site.hits["/"]) == ([{"text": stored}], requests)


def test_a_proxy_with_a_bad_certificate_rests(project, new_site, authority):
    good, bad = new_site(tls=tls(authority)), new_site(tls=tls(trustme.CA()))
    paths = [f"/{n}" for n in range(10)]
    good.default = lambda hit: links(*paths)
    proxies = [proxy.url("") for proxy in (bad, good)]
    project.spider("http://127.0.0.1:9/", settings={"proxy": proxies, "ca_file": "ca.pem"})
    project.crawl()
    assert len(project.items()) == 11
    [resting] = [proxy for proxy in project.status()["proxies"] if proxy["state"] == "down"]
    assert str(bad.port) in resting["proxy"] and "certificate" in resting["cause"]


def test_delay_and_per_host_may_be_tables(project, new_site):
    slow, narrow, other = (new_site(f"127.0.0.{n}") for n in (1, 2, 3))
    for site, size in ((slow, 6), (narrow, 30), (other, 30)):
        site.tree(size, wait=0.03)
    delay = {"127.0.0.1": 0.3, "*": 0}
    per_host = {narrow.url("/"): 1}
    starts = [site.url("/0") for site in (slow, narrow, other)]
    project.spider(*starts, settings={"delay": delay, "per_host": per_host})
    project.crawl()
    assert slow.times()[-1] - slow.times()[0] > 5 * 0.14
    assert (narrow.peak, other.peak) == (1, 4)
    assert "'*' alone" in project.refusal("job", "-s", 'delay={"*.example.com": 1}')


def test_a_job_may_have_a_transport_of_its_own(project):
    transport = """
def transport(self):
    import httpx
    return httpx.MockTransport(lambda request: httpx.Response(200, html="<title>mocked"))
"""
    project.spider("http://127.0.0.1:9/", body=FOLLOW + transport)
    project.crawl()
    assert [item["title"] for item in project.items()] == ["mocked"]
    project.spider("http://127.0.0.1:9/", body=FOLLOW + "def transport(self): return 'bus'")
    assert "AsyncBaseTransport" in project.refusal("job", "--fresh")


SET_BACK = """
import os, sys, time
now = time.time
time.time = lambda: now() - 3600 * os.path.exists("set-back")
from crawler.cli.main import main
sys.exit(main())
"""


@pytest.mark.parametrize("workers", [1, 2])
def test_a_crawl_carries_on_when_the_clock_is_set_back(project, site, workers):
    urls = site.tree(40)
    site.pages["/1"] = in_turn(reply("", 500), site.pages["/1"])
    project.spider(site.url("/0"), settings={"delay": 0.05, "backoff_base": 1})
    shifted = Project(project.folder, [sys.executable, "-c", SET_BACK])
    try:
        process = shifted.start("job", "--workers", workers)
        wait_until(lambda: len(site.hits) > 8)
        project.write("set-back", "")
        assert process.wait(30) == 0
    finally:
        shifted.close()
    assert project.urls() == urls
