"""The backends, against real servers and proxies on loopback."""

import asyncio
import contextlib
import gzip
import shutil
import socket
import ssl
import subprocess
import threading
import time

import httpx
import pytest
import trustme
import uvloop
from conftest import Follow, crawl, need
from project import wait_until
from website import Raw, in_turn, links, redirect, reply, slowly

import crawler
from crawler.fetch.backends.base import Fault, NetworkError, Outgoing
from crawler.fetch.backends.curl import CurlBackend
from crawler.fetch.backends.transport import TransportBackend
from crawler.options.settings import Settings

OK = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n"
NGINX = """
daemon off; master_process off; pid nginx.pid; events {}
http {
    log_format brief '$server_protocol $request_uri'; access_log access.log brief;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    server {
        listen 127.0.0.1:%d ssl http2; root .;
        ssl_certificate site.pem; ssl_certificate_key site.pem;
    }
}
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture
def serve(project):
    def start(port, name, *words):
        program = need(shutil.which(name) or shutil.which(name, path="/usr/sbin"), name)
        project.processes.append(subprocess.Popen([program, *words], start_new_session=True))

        def listening():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        wait_until(listening, 10)

    return start


def certificate(**options):
    """One for 127.0.0.1, from the authority in ca.pem."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    return authority.issue_cert("127.0.0.1", **options)


def server_context(**options):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    certificate(**options).configure_cert(context)
    return context


def outgoing(url, **fields):
    return Outgoing("GET", url, {}, b"", None, False, 10**6, None)._replace(**fields)


def over_httpx(settings, clock):
    return TransportBackend(httpx.AsyncHTTPTransport(), settings, clock)


def exchange(*requests, backend=CurlBackend, **settings):
    """Sends each in turn, on a plain asyncio loop. Returns each one's page or fault."""

    async def main():
        sender, results = backend(Settings(**settings), time.monotonic), []
        for request in requests:
            try:
                results.append(await sender.send(request))
            except NetworkError as error:
                results.append(error.kind)
        await sender.close()
        return results

    return asyncio.run(main())


both = pytest.mark.parametrize("backend", [CurlBackend, over_httpx])


def test_nginx_sees_http_1_1(project, serve):
    port = free_port()
    certificate().private_key_and_cert_chain_pem.write_to_path("site.pem")
    project.write("nginx.conf", NGINX % port)
    project.write("a.html", links("/.//b%2ehtml?"))
    project.write("b.html", "<title>b</title>")
    serve(port, "nginx", "-p", project.folder, "-c", "nginx.conf", "-e", "stderr")
    project.spider(f"https://127.0.0.1:{port}/a.html", settings={"ca_file": "ca.pem"})
    project.crawl()
    assert [item["title"] for item in project.items()] == [None, "b"]
    assert project.lines("access.log") == [
        f"HTTP/1.1 /{name}" for name in ("robots.txt", "a.html", "/b%2ehtml?")
    ]


@pytest.mark.parametrize("scheme", ["socks5", "socks5h"])
@pytest.mark.parametrize("login", ["", "me:p%40ss@"])
def test_a_crawl_goes_through_a_socks5_proxy(site, serve, monkeypatch, scheme, login):
    port, seen, accept = free_port(), [], site._server.verify_request
    site._server.verify_request = lambda *who: seen.append(who[1][0]) or accept(*who)
    password = ["-u", "me", "-P", "p@ss"] if login else []
    serve(port, "microsocks", "-i", "127.0.0.1", "-p", str(port), "-b", "127.0.0.9", *password)
    monkeypatch.setenv("no_proxy", "*")  # which yields to the setting
    urls = [url.replace("127.0.0.1", "localhost") for url in site.tree(5)]
    assert crawl(urls[0], proxy=f"{scheme}://{login}127.0.0.1:{port}")[1] == urls
    assert set(seen) == {"127.0.0.9"}
    if login:
        wrong = outgoing(urls[0], proxy=f"{scheme}://me:no@127.0.0.1:{port}")
        assert exchange(wrong) == [Fault.PROXY_DOWN]


def test_a_tunnel_gives_the_sites_head_and_its_refusal_is_a_proxy_error(new_site):
    site, proxy = new_site(tls=server_context()), new_site()
    site.pages["/"] = "secure"
    listener = socket.create_server(("127.0.0.1", 0))

    def pump(source, target):
        while data := source.recv(9999):
            target.sendall(data)

    def tunnel():
        with listener, listener.accept()[0] as near:
            near.recv(9999)
            near.sendall(b"HTTP/1.1 200 Open\r\nX-Proxy: 1\r\n\r\n")
            far = socket.create_connection(("127.0.0.1", site.port))
            threading.Thread(target=pump, args=(far, near), daemon=True).start()
            pump(near, far)

    through = f"http://127.0.0.1:{listener.getsockname()[1]}"
    threading.Thread(target=tunnel, daemon=True).start()
    requests = [outgoing(site.url(), proxy=via) for via in (through, proxy.url())]
    page, refused = exchange(*requests, ca_file="ca.pem")
    assert (page.content, page.header("x-proxy"), refused) == (b"secure", None, Fault.PROXY)


def test_the_stock_httpx_transport_works(site):
    urls = site.tree(6)
    assert crawl(urls[0], options={"transport": httpx.AsyncHTTPTransport()})[1] == urls


def test_what_a_browser_loads_is_loaded(new_site):
    context = server_context(key_type=trustme.KeyType.RSA)
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers("AES128-GCM-SHA256")  # RSA key exchange
    site, page = new_site(tls=context), b"<title>ok</title>"
    whole = b"Content-Length: 17\r\n\r\n" + page
    chunked = b"Transfer-Encoding: chunked\r\n\r\n11\r\n" + page + b"\r\n0\r\nX-Late: 1\r\n\r\n"
    asked = {
        "/gzip": reply("plain", 302, location="/1", content_encoding="gzip"),
        "/cut": Raw([b"HTTP/1.1 302 Found\r\nLocation: /2\r\nContent-Length: 99\r\n\r\n"]),
        "/unframed": Raw([OK + b"\r\n" + page]),  # and TLS is not shut down either
        "/both": Raw([OK + b"Content-Length: 5\r\n" + chunked]),
        "/quotes": Raw([OK + "“X-Frame”: deny\r\n".encode() + whole]),
        "/hints": Raw([b"HTTP/1.1 103 Early Hints\r\nContent-Type: image/png\r\n\r\n", OK + whole]),
    }
    site.pages = {**asked, "/1": page, "/2": page}
    site.pages["/short"] = Raw([OK + b"Content-Length: 99\r\n\r\n" + page])
    site.pages["/unended"] = Raw([OK + chunked.partition(b"0\r\n")[0]])
    summary, _ = crawl(*map(site.url, [*asked, "/short", "/unended"]), ca_file="ca.pem")
    assert summary.failed == 2
    assert [item["title"] for item in crawler.items("job")] == ["ok"] * len(asked)


def test_ca_file_adds_to_the_default_authorities(project, new_site, monkeypatch):
    first = new_site(tls=server_context())
    monkeypatch.setenv("SSL_CERT_FILE", shutil.move("ca.pem", "default.pem"))
    requests = [outgoing(site.url()) for site in (first, new_site(tls=server_context()))]
    for backend in (CurlBackend, over_httpx):
        assert exchange(*requests, backend=backend)[1] == Fault.CERTIFICATE
    assert [page.status for page in exchange(*requests, ca_file="ca.pem")] == [404, 404]
    project.spider(first.url(), settings={"ca_file": "spiders/job.py"})
    assert "cannot load ca_file" in project.refusal()


def test_a_head_request_gives_a_page_without_a_body(site):
    site._server.RequestHandlerClass = handler = type("H", (site._server.RequestHandlerClass,), {})
    handler.do_HEAD = handler.do_GET
    site.pages["/"] = Raw([OK + b"Content-Encoding: gzip\r\nContent-Length: 99\r\n\r\n", 5])

    class Peeking(Follow):
        def start(self):
            yield crawler.Request(site.url(), method="HEAD")

        def parse(self, response):
            yield {"length": response.headers["content-length"], "text": response.text}

    crawl(spider=Peeking, read_timeout=2, max_attempts=1)
    assert list(crawler.items("job")) == [{"length": "99", "text": ""}]


@both
def test_a_request_is_sent_as_written_and_leaves_nothing_behind(site, backend):
    paths = ["/a/../%2e/b%2f%C3%a9|[x]%zz?q={'^}%3a`", "//x?"]
    body = bytes(range(256)) * 5000
    exchange(
        outgoing(site.url(paths[0]), method="PUT", body=body, headers={"X-Empty": ""}),
        outgoing(site.url(paths[1]), headers={"X-A": "b"}),
        outgoing(site.url(), method="POST"),
        outgoing(site.url()),
        backend=backend,
    )
    host = {"Host": f"127.0.0.1:{site.port}"}
    assert [(hit.method, hit.path, dict(hit.headers), hit.body) for hit in site.log] == [
        ("PUT", paths[0], {**host, "X-Empty": "", "Content-Length": "1280000"}, body),
        ("GET", paths[1], {**host, "X-A": "b"}, b""),
        ("POST", "/", {**host, "Content-Length": "0"}, b""),
        ("GET", "/", host, b""),
    ]


@both
def test_each_fault_is_named(site, backend):
    site.pages = {"/mute": Raw([5]), "/cut": Raw([OK]), "/gzip": reply("x", content_encoding="br")}
    faults = [
        (outgoing(site.url("/mute")), Fault.READ_TIMEOUT),
        (outgoing(site.url("/cut")), Fault.BROKEN),
        (outgoing(site.url("/gzip")), Fault.BROKEN),
        (outgoing(f"http://127.0.0.1:{free_port()}/"), Fault.CONNECT),
        (outgoing(site.url(), method="GET / HTTP/1.1\r\nX:"), Fault.UNSENDABLE),
        (outgoing(site.url(), headers={"X\n": "a"}), Fault.UNSENDABLE),
        (outgoing(site.url(), headers={"X": "a\0"}), Fault.UNSENDABLE),
    ]
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        handshake = outgoing(f"https://127.0.0.1:{deaf.getsockname()[1]}/")
        requests, kinds = zip(*faults, (handshake, Fault.CONNECT_TIMEOUT), strict=True)
        found = exchange(*requests, backend=backend, connect_timeout=0.3, read_timeout=0.6)
    assert found == list(kinds)


def test_a_proxy_that_is_not_given_is_not_used(site, new_site, monkeypatch):
    monkeypatch.setenv("http_proxy", new_site().url())
    exchange(outgoing(site.url()))
    assert site.hits == {"/": 1}


def test_a_post_is_not_sent_again_when_a_reused_connection_dies(site):
    site.pages["/pay"] = in_turn(Raw([]), "paid twice")
    _, paid = exchange(outgoing(site.url()), outgoing(site.url("/pay"), method="POST", body=b"1"))
    assert (paid, site.hits["/pay"]) == (Fault.LOST, 1)


def test_the_guard_bars_a_private_address_on_a_new_connection_or_an_open_one(site):
    free = outgoing(f"http://localhost:{site.port}/")
    guarded = free._replace(guarded=True)
    new, page, reused = exchange(guarded, free, guarded)
    assert (new, page.status, reused, len(site.log)) == (Fault.PRIVATE, 404, Fault.PRIVATE, 1)


def test_dead_name_servers_hold_up_no_other_name(site, monkeypatch):
    real, over = socket.getaddrinfo, threading.Event()

    def look_up(name, *rest, **options):
        if name.startswith("dead"):
            over.wait(30)
        return real("127.0.0.1", *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)

    async def main():
        backend = CurlBackend(Settings(connect_timeout=1), time.monotonic)
        names = [*(f"dead{n % 40}" for n in range(400)), "alive"]
        sends = [backend.send(outgoing(f"http://{name}.test:{site.port}/")) for name in names]
        results = await asyncio.gather(*sends, return_exceptions=True)
        await backend.close()
        return results

    *dead, alive = uvloop.run(main())
    over.set()
    assert ({error.kind for error in dead}, alive.status) == ({Fault.CONNECT_TIMEOUT}, 404)


@both
def test_time_that_the_clock_leaves_out_times_out_nothing(site, backend):
    site.pages["/"] = slowly(1.2, "late")

    async def main():
        lost = 0
        settings = Settings(connect_timeout=0.8, read_timeout=0.8, request_timeout=0.9)
        sender = backend(settings, lambda: time.monotonic() - lost)
        sending = asyncio.create_task(sender.send(outgoing(site.url())))
        while not site.log:
            await asyncio.sleep(0.01)
        site.pages["/"] = "late"
        time.sleep(lost := 1)
        page = await sending
        await sender.close()
        return page

    assert uvloop.run(main()).content == b"late"


def test_a_download_is_decompressed_and_may_outlast_request_timeout(site):
    drip = [part for _ in range(8) for part in (b"x", 0.1)]
    site.pages = {
        "/packed": reply(gzip.compress(b"plain"), content_encoding="gzip"),
        "/moved": redirect("/slow"),
        "/slow": Raw([OK + b"\r\n", *drip]),
        "/empty": "",
    }

    class Saving(Follow):
        def start(self):
            return [crawler.Download(site.url(path)) for path in ("/packed", "/moved", "/empty")]

    crawl(spider=Saving, request_timeout=0.5, max_attempts=1)
    assert sorted(item["size"] for item in crawler.items("job")) == [0, 5, 8]


def test_a_reset_is_never_taken_for_silence():
    context = server_context()

    def hang_up():
        while listener.fileno() > 0:
            with contextlib.suppress(OSError):
                context.wrap_socket(listener.accept()[0], server_side=True).close()

    async def main():
        backend = CurlBackend(Settings(ca_file="ca.pem", read_timeout=5), time.monotonic)
        request, kinds = outgoing(f"https://127.0.0.1:{listener.getsockname()[1]}/"), set()
        for _ in range(100):  # it takes a race
            with pytest.raises(NetworkError) as raised:
                await backend.send(request)
            kinds.add(raised.value.kind)
        await backend.close()
        return kinds

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=hang_up, daemon=True).start()
        assert Fault.READ_TIMEOUT not in uvloop.run(main())
