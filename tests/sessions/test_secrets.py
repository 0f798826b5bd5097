"""What leaves a site, what is stored, Referer, habits from Scrapy, and faults of TLS."""

import gzip
import json
import os
import shutil
import socket
import sqlite3
import ssl
import subprocess
import sys
from contextlib import closing

import pytest
import trustme
from conftest import crawl, need
from project import ROOT, wait_until
from website import links, redirect, reply, tagged

from crawler.errors import UsageError
from crawler.options import arguments
from crawler.text.secrets import is_secret


def tls(certificate):
    certificate.configure_cert(context := ssl.create_default_context(ssl.Purpose.CLIENT_AUTH))
    return context


def odd(hit):
    return {name for name in hit.headers if name.lower().startswith("x-")}


def test_headers_stay_on_their_site(project, site, new_site):
    other = new_site()
    site.default = other.default = ""
    site.pages["/away"] = redirect(other.url("/landed"))
    body = f"""
    def prepare_request(self, request):
        request.headers["X-Hook"] = "1"
    def parse(self, response):
        mine = {{"X-Mine": "1", "Accept-Language": "fr"}}
        for href in ("/near", "/away", "{other.url("/link")}"):
            yield response.follow(href, self.end, headers=mine)
        yield Request("{other.url("/api")}", self.end, headers=mine)
        yield Download("{other.url("/file")}")
    def end(self, response): pass
    """
    project.spider(site.url(), body=body, settings={"headers": {"X-Set": "1"}})
    project.run()
    assert odd(site.last("/near")) == {"X-Set", "X-Hook", "X-Mine"}
    assert {(hit.path, name) for hit in other.log for name in odd(hit)} == {("/api", "X-Mine")}
    assert other.hits.keys() == {"/landed", "/link", "/api", "/file"}
    assert other.last("/landed").headers["accept-language"] == "fr"


def test_nothing_goes_from_https_to_http(project, site, new_site):
    (authority := trustme.CA()).cert_pem.write_to_path("ca.pem")
    secure = new_site(tls=tls(authority.issue_cert("127.0.0.1")))
    secure.pages["/"], site.pages = links(site.url("/a")), {"/a": links("/b"), "/b": ""}
    settings = {"headers": {"X-Set": "1"}, "ca_file": "ca.pem"}
    project.spider(secure.url(), settings=settings, allowed_domains=["127.0.0.1"])
    project.run()
    assert odd(secure.last("/")) == {"X-Set"}
    assert [odd(hit) for hit in site.log] == [set()] * 3
    assert site.last("/a").headers["referer"] is None


def test_referer_follows_the_policy_through_redirects_and_a_resume(project, site, new_site):
    other = new_site()
    site.default = other.default = ""
    site.pages = {
        "/": redirect("/home?token=hush"),
        "/home?token=hush": links("/a", "/out", "/quiet", "/meta", "/form", other.url("/x")),
        "/out": redirect(other.url("/bounce")),
        "/quiet": reply(links("/q"), referrer_policy="unsafe-url, no-referrer, odd"),
        "/meta": "<meta name=Referrer content=origin>" + links("/m"),
        "/form": "<form method=post action=/post></form>",
        "/post": redirect("/thanks"),
        "/thanks": links("/t"),
    }
    other.pages["/bounce"] = redirect(site.url("/back"))
    body = """
    def parse(self, response):
        yield from map(response.follow, response.get_all("a", attr="href"))
        if response.css("form"):
            yield response.submit()
            yield Download(response.urljoin("/file"))
            yield response.follow("/own", headers={"referer": "http://own.test/"})
    """
    project.spider(site.url(), body=body)
    project.crawl("job", "--limit", 1, code=None)
    assert "/a" not in site.hits
    project.run()
    root, form = site.url(), site.url("/form")
    wanted = {"/": None, "/a": site.url("/home?token=***"), "/q": None, "/m": root, "/back": root}
    wanted |= {"/post": form, "/thanks": form, "/file": form, "/t": site.url("/thanks")}
    wanted |= {"/own": "http://own.test/", "/robots.txt": None}
    assert {path: site.last(path).headers["referer"] for path in wanted} == wanted
    assert other.last("/x").headers["referer"] == root


@pytest.mark.parametrize(
    "links_of",
    [
        "response.follow_all()",
        "response.follow_all('a, iframe') + [response.follow('/frame')]",
        "map(response.follow, [*response.select('a'), response.get('iframe', attr='src')])",
    ],
)
def test_a_link_or_a_form_may_have_a_policy_of_its_own(project, site, links_of):
    site.default = ""
    site.pages["/moved"] = redirect("/landed")
    site.pages["/home"] = """<meta name=referrer content=origin>
        <a href=/plain rel=noopener></a> <a href=/odd referrerpolicy=odd></a>
        <a href=/moved#part REL="noopener NoReferrer" referrerpolicy=unsafe-url></a>
        <a href=/whole referrerPolicy=Unsafe-URL></a>
        <a href=/twice referrerpolicy=unsafe-url></a> <a href=twice rel=noreferrer></a>
        <iframe src=/frame referrerpolicy=no-referrer></iframe>
        <form method=post action=/post rel=noreferrer></form>"""
    body = f"""
    def parse(self, response):
        if response.css("form"):
            yield from [*{links_of}, response.submit()]
    """
    project.spider(site.url("/home"), body=body)
    project.run()
    wanted = dict.fromkeys(["/home", "/moved", "/landed", "/twice", "/frame", "/post"])
    wanted |= {"/plain": site.url(), "/odd": site.url(), "/whole": site.url("/home")}
    assert {path: site.last(path).headers["referer"] for path in site.hits} == wanted


def test_a_page_is_the_same_from_any_referrer(site):
    site.pages = {"/": links("/a"), "/a": tagged("<title>a</title>")}
    crawl(site.url())
    site.pages["/"] = reply(links("/a"), referrer_policy="origin")
    crawl(site.url(), options={"refresh": True})
    assert site.hits["/a"] == 2
    assert site.last("/a").headers["if-none-match"]


def test_names():
    secret = "secretKey openai_key jwt cookies key sig X-Amz-Signature X-RapidAPI-Key dbpass APIKEY"
    ordinary = "sort_key keyword author page_token nextPageToken monkey secretary compass design"
    assert [name for name in f"{secret} {ordinary}".split() if is_secret(name)] == secret.split()


@pytest.mark.parametrize(
    ("name", "first", "second", "agrees"),
    [
        ("pin", "110001", "560001", False),
        ("url", "http://h/?key=shoes", "http://h/?key=hats", False),
        ("url", "http://h/?token=hush", "http://h/?token=hush&page=2", False),
        ("password", "hush", "new", True),
        ("openai_key", "hush" * 8, "new" * 8, True),
        ("dsn", "host=a password='x hush'", "host=a password=new", True),
        ("dsn", "host=a password=hush", "host=b password=hush", False),
        ("config", {"db": [{"pwd": "hush"}]}, {"db": [{"pwd": "new"}]}, True),
        ("config", '{"token": "hush"}', '{"token": "new"}', True),
    ],
)
def test_a_secret_may_be_rotated_and_data_may_not(name, first, second, agrees):
    stored = json.dumps(arguments.storable({name: first}))
    assert "hush" not in stored
    assert "110001" not in stored
    assert not arguments.changed(stored, {name: first})
    assert arguments.recall(stored, {name: second}, need_secrets=True) == {name: second}
    if agrees:
        arguments.check("job", stored, {name: second}, (), refresh=False)
    else:
        with pytest.raises(UsageError, match="cannot take"):
            arguments.check("job", stored, {name: second}, (), refresh=False)


def test_arguments_stored_under_other_rules_resume_and_are_hidden(project, site):
    site.default = ""
    project.spider(site.url())
    project.run()
    old = {"jwt": "hush", "pin": "***", "page_token": "***"}
    with closing(sqlite3.connect(project.folder / ".crawl/job.db", isolation_level=None)) as db:
        db.execute("UPDATE crawler_jobs SET arguments=?", [json.dumps(old)])
        project.run(args={"pin": "1", "page_token": "p"})
        assert "hush" not in db.execute("SELECT arguments FROM crawler_jobs").fetchone()[0]
    assert "different pin" in project.refusal("job", "-a", "jwt=x", "-a", "pin=2")


def test_no_output_shows_a_secret(project, site):
    site.pages["/?key=hush"] = reply(links("/gone?a=1&X-Amz-Signature=hush"), x_auth_token="hush")
    project.spider(site.url("/?key=hush"))
    run = project.crawl("job", "-a", "dsn=host=h password=hush", "-a", "secretKey=hush", code=None)
    project.crawl("export", "job", "-o", "a.warc.gz")
    warc = gzip.decompress((project.folder / "a.warc.gz").read_bytes()).decode()
    shown = f"{run.stderr} {project.failed()} {project.status()} {warc}"
    assert "Signature=***" in shown
    assert shown.count("hush") == 1  # the link in the body


def test_scrapy_habits_are_refused_but_data_is_not(project, site):
    site.default, site.pages["/"] = "", links("/a")
    for meta, way in ({"proxy": site.url("")}, "-s proxy"), ({"cookiejar": 1}, "session="):
        body = f"def start(self): yield Request({site.url()!r}, meta={meta})\ndef parse(s, r): pass"
        project.spider(body=body)
        assert way in project.refusal("job")
    project.spider(site.url(), body="def closed(self, reason): pass")
    assert "on_close" in project.refusal("job")
    project.write("in.csv", f"url,proxy\n{site.url()},{site.url('')}\n")
    project.spider(body="def parse(s, r): yield r.meta; yield r.follow_all(meta=r.meta)")
    project.crawl("job", "--input", "in.csv")
    assert project.items() == [{"proxy": site.url("")}] * 2


def test_a_missing_intermediate(project, new_site):
    issuer = trustme.CA().create_child_ca()
    certificate = issuer.issue_cert("127.0.0.1")
    del certificate.cert_chain_pems[1:]
    certificate.private_key_and_cert_chain_pem = trustme.Blob(
        certificate.private_key_pem.bytes() + certificate.cert_chain_pems[0].bytes()
    )
    site = new_site(tls=tls(certificate))
    site.pages["/"] = ""
    crawl(site.url())
    [failure] = project.failed()
    assert (failure["attempts"], "-s ca_file" in failure["error"]) == (1, True)
    issuer.cert_pem.write_to_path("issuer.pem")
    assert crawl(site.url(), ca_file="issuer.pem", options={"fresh": True})[1] == [site.url()]


def test_a_server_without_secure_renegotiation(project):
    command = need(shutil.which("gnutls-serv"), "gnutls-bin")
    (authority := trustme.CA()).cert_pem.write_to_path("ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("s.pem")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    words = f"--http -a -p {address[1]} --x509certfile s.pem --x509keyfile s.pem --priority"
    old = "NORMAL:-VERS-TLS1.3:%DISABLE_SAFE_RENEGOTIATION"
    project.processes.append(
        subprocess.Popen([command, *words.split(), old], start_new_session=True)
    )

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(address) == 0

    wait_until(listens, 10)
    project.spider(url := f"https://127.0.0.1:{address[1]}/", settings={"ca_file": "ca.pem"})
    project.crawl(code=None)
    assert [(f["cause"], f["attempts"]) for f in project.failed()] == [("obsolete TLS", 1)]
    advice = (ROOT / "docs/reference/network.md").read_text().split("```python")[1].split("```")[0]
    script = project.write("go.py", advice.replace("(Job,", "(Job, fresh=True,"))
    env = os.environ | {"SSL_CERT_FILE": "ca.pem"}
    subprocess.run([sys.executable, script], env=env, check=True, timeout=60)
    assert project.urls() == [url]
