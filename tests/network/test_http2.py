"""Sites that offer both HTTP/2 and HTTP/1.1, and misbehave on whichever the crawler chooses."""

import itertools
import random
import re
import ssl
import time
from pathlib import Path

import h2.config
import h2.connection
import h2.events
import pytest
import trustme
from h2.errors import ErrorCodes
from relay import Relay
from website import Hit, Raw, in_turn, links, reply

SETTINGS = {"ca_file": "ca.pem", "read_timeout": 1, "outage_patience": 2}
DOWNLOADS = "def start(self): return map(Download, self.files)"


class Cut(Raw):
    """The start of a body of unstated length: a chunk with no last one, or a stream reset."""

    def __init__(self, start):
        head = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nTransfer-Encoding: chunked\r\n\r\n"
        super().__init__([head, b"%x\r\n%s\r\n" % (len(start), start)])
        self.start = start


class Http2:
    """One connection to a `Website`. It sends one body at a time, as nginx tends to."""

    def __init__(self, site, socket):
        self.site, self.socket = site, socket
        config = h2.config.H2Configuration(client_side=False, header_encoding="utf-8")
        self.h2 = h2.connection.H2Connection(config)
        self.heads, self.bodies, self.last_answered = {}, {}, 0

    def serve(self):
        self.h2.initiate_connection()
        while data := self.socket.recv(65536):
            for event in self.h2.receive_data(data):
                match event:
                    case h2.events.RequestReceived(stream_id=stream):
                        self.heads[stream], self.bodies[stream] = dict(event.headers), b""
                    case h2.events.DataReceived(stream_id=stream):
                        self.bodies[stream] += event.data
                    case h2.events.StreamEnded(stream_id=stream) if not self.answer(stream):
                        self.go_away()
                        return
            self.flush()

    def flush(self):
        self.socket.sendall(self.h2.data_to_send())

    def go_away(self):
        self.h2.close_connection(last_stream_id=self.last_answered)
        self.flush()
        while self.socket.recv(65536):
            pass

    def answer(self, stream):
        """Returns whether the connection goes on."""
        head = self.heads[stream]
        hit = Hit(head[":path"], head[":method"], head, self.bodies[stream], time.time())
        if refusal := self.site.refuse(hit):
            if refusal != "GOAWAY":
                self.h2.reset_stream(stream, ErrorCodes[refusal])
            return refusal != "GOAWAY"
        self.last_answered = stream
        self.site.log.append(hit)
        answer = self.site.pages.get(hit.path, self.site.default)
        while callable(answer):
            answer = answer(hit)
        if isinstance(answer, Cut):
            self.send(stream, 200, answer.start)
            time.sleep(0.1)  # so that the client has taken the start
            self.h2.reset_stream(stream, ErrorCodes.NO_ERROR)
        else:
            status, _, body = answer if isinstance(answer, tuple) else reply(answer)
            self.send(stream, status, body.encode() if isinstance(body, str) else body)
            self.h2.end_stream(stream)
        return True

    def send(self, stream, status, body):
        self.h2.send_headers(stream, [(":status", str(status)), ("content-type", "text/html")])
        size = self.h2.max_outbound_frame_size
        for start in range(0, len(body), size):
            self.h2.send_data(stream, body[start : start + size])
        self.flush()


@pytest.fixture
def site(new_site):
    """Over HTTP/2, `site.refuse(hit)` may name a way to leave a request unprocessed."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    context.set_alpn_protocols(["h2", "http/1.1"])
    site = new_site(tls=context)
    site.refuse = lambda hit: None
    serve_http1 = site._server.finish_request

    def serve(socket, address):
        socket.do_handshake()
        if socket.selected_alpn_protocol() == "h2":
            Http2(site, socket).serve()
        else:
            serve_http1(socket, address)

    site._server.finish_request = serve
    return site


def saved(project):
    return {item["url"]: Path(item["path"]).read_bytes() for item in project.items()}


def test_a_connection_that_goes_silent_gives_way_to_a_new_one(project, site):
    paths = [f"/{n}" for n in range(30)]
    with Relay(site.port) as line:
        site.default, site.pages["/0"] = "<title>page</title>", links(*paths)
        site.pages["/7"] = in_turn(lambda hit: line.silence() or site.default, site.default)
        project.spider(line.url("/0"), settings=SETTINGS)
        log = project.crawl().stderr
    assert line.faults["silence"]
    assert project.urls() == sorted(map(line.url, paths))
    assert not re.search(r"\bdown\b", log)


def test_a_page_that_is_cut_short_is_fetched_again(project, site):
    whole = b"<p>the first half, and the second"
    site.pages["/"] = in_turn(Cut(whole[:17]), whole)
    body = "def parse(self, response): yield {'text': response.text}"
    project.spider(site.url(), body=body, settings=SETTINGS)
    project.crawl()
    assert project.items() == [{"text": whole.decode()}]
    assert site.hits == {"/": 2}


def test_a_download_that_is_cut_short_is_fetched_again(project, site):
    whole = random.Random(0).randbytes(100_000)
    site.pages["/a.bin"] = in_turn(Cut(whole[:40_000]), whole)
    project.spider(body=DOWNLOADS, files=[site.url("/a.bin")], settings=SETTINGS)
    project.crawl()
    [file] = saved(project).values()
    assert (len(file), file) == (len(whole), whole)
    assert site.hits == {"/a.bin": 2}


@pytest.mark.parametrize("refusal", ["REFUSED_STREAM", "GOAWAY", "HTTP_1_1_REQUIRED"])
def test_a_post_that_the_server_turned_away_is_processed_once(project, site, refusal):
    arrivals = itertools.count(1)
    site.refuse = lambda hit: next(arrivals) % 5 == 0 and refusal
    # HTTP/1.1 has one way to take no more requests on a connection.
    site.pages["/order"] = lambda hit: reply(
        hit.body, connection="keep-alive" if int(hit.body) % 5 else "close"
    )
    body = """
    def start(self):
        return (Request(self.url, method="POST", data=str(n)) for n in range(20))
    def parse(self, response):
        yield {"order": int(response.text)}
    """
    project.spider(body=body, url=site.url("/order"), settings=SETTINGS | {"max_attempts": 1})
    project.crawl()
    assert sorted(item["order"] for item in project.items()) == [*range(20)]
    assert sorted(int(hit.body) for hit in site.log if hit.method == "POST") == [*range(20)]


def test_downloads_that_share_a_slow_line_take_one_request_each(project, site):
    files = {f"/{n}.bin": random.Random(n).randbytes(300_000) for n in range(4)}
    site.pages |= files
    with Relay(site.port, bytes_a_second=400_000) as line:
        project.spider(body=DOWNLOADS, files=[*map(line.url, files)], settings=SETTINGS)
        log = project.crawl("job", "--max-time", 15, code=None).stderr  # starved ones never end
    assert site.hits == dict.fromkeys(files, 1)
    assert saved(project) == {line.url(path): file for path, file in files.items()}
    assert not re.search(r"\bdown\b", log)
