"""Whose certificates are believed, and what a user is told of a server that cannot be used."""

import os
import socket
import ssl
import sys
import threading
from contextlib import suppress

import pytest
import trustme

HTTP2 = "httpx.AsyncHTTPTransport(http2=True)"
VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
# Only root can add to the system's own store, so Python is told that it lies here.
SYSTEM = """
import _ssl
from crawler.cli.main import main

_ssl.get_default_verify_paths = lambda: ("SSL_CERT_FILE", %r, "SSL_CERT_DIR", %r)
main()
"""


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in VARIABLES:
        monkeypatch.delenv(name, raising=False)


def tls(file="ca.pem", name="127.0.0.1"):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.cert_pem.write_to_path(file)
    authority.issue_cert(name).configure_cert(context)
    return context


def test_the_authorities_in_the_usual_variables_are_all_trusted(project, new_site, monkeypatch):
    sites = [new_site(tls=tls(f"{n}.pem")) for n in range(4)]
    for site in sites:
        site.pages["/"] = "ok"
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "0.pem")
    monkeypatch.setenv("CURL_CA_BUNDLE", "1.pem")
    project.spider(*(site.url() for site in sites), settings={"ca_file": "2.pem"})
    project.crawl(code=3)
    assert project.urls() == sorted(site.url() for site in sites[:3])


@pytest.mark.parametrize("file", ["store.pem", "certs/0a1b2c3d.0"])
def test_an_authority_in_the_systems_store_is_trusted(project, new_site, monkeypatch, file):
    os.mkdir("certs")
    site = new_site(tls=tls(file))
    site.pages["/"] = "ok"
    monkeypatch.setenv("CURL_CA_BUNDLE", "moved.pem")
    project.spider(site.url())
    project.command = (
        sys.executable,
        "-P",
        project.write("system.py", SYSTEM % ("store.pem", "certs")),
    )
    assert "authorities in moved.pem" in project.crawl().stderr
    assert project.urls() == [site.url()]


def test_only_the_named_hosts_go_unverified(project, new_site):
    named, other = (new_site(f"127.0.0.{n}", tls=tls(name="other.example")) for n in (1, 2))
    named.pages["/"] = other.pages["/"] = "ok"
    project.spider(named.url(), other.url(), settings={"concurrency": 1})
    assert "no wildcard" in project.refusal("job", "-s", "unverified_hosts=*")
    project.crawl("job", "-s", "unverified_hosts=127.0.0.1", "-s", "ca_file=ca.pem", code=3)
    assert project.urls() == [named.url()] and not other.log
    assert "-s unverified_hosts=127.0.0.2" in project.failed()[0]["error"]


def test_a_proxy_is_verified_even_if_its_host_is_not(project, new_site):
    proxy = new_site(tls=tls())
    proxy.default = "ok"
    settings = {"proxy": proxy.url(""), "unverified_hosts": "127.0.0.1", "outage_patience": 0.1}
    project.spider("http://127.0.0.1:9/", settings=settings)
    assert "certificate is bad" in project.crawl(code=None).stderr
    assert not proxy.log


@pytest.mark.parametrize("answer", [b"", b"\0\0\0\4\0\0\0\0\0"], ids=["hangs-up", "frames"])
def test_a_server_that_speaks_only_http_2_is_named_as_such(project, answer):
    context = tls()
    context.set_alpn_protocols(["h2"])

    def serve():
        while listener.fileno() > 0:
            with suppress(OSError), context.wrap_socket(listener.accept()[0], True) as connection:
                if answer:
                    connection.recv(9999)
                    connection.sendall(answer)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        settings = {"ca_file": "ca.pem", "max_attempts": 2, "outage_patience": 1}
        project.spider(f"https://127.0.0.1:{listener.getsockname()[1]}/", settings=settings)
        assert HTTP2 in project.crawl(code=None).stderr
