"""The default backend: libcurl, driven by the event loop."""

import re
import socket
from collections.abc import Callable
from errno import ECONNREFUSED
from functools import lru_cache
from typing import Any

import pycurl

from crawler import urls
from crawler.fetch.backends.base import Fault, NetworkError, Outgoing
from crawler.fetch.backends.multi import Multi
from crawler.fetch.backends.names import Resolver
from crawler.fetch.backends.transfer import Transfer, Transfers, header_lines
from crawler.fetch.backends.trust import Trust
from crawler.fetch.backends.unframed import UnframedBodies, is_framed
from crawler.options.settings import Settings
from crawler.records.page import Page

_OPTIONS: dict[int, Any] = {
    pycurl.NOSIGNAL: True,
    # Over HTTP/2 it reports a stream that was reset in mid-body as whole.
    pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
    pycurl.NOPROXY: "",  # or it reads no_proxy
    pycurl.CONNECTTIMEOUT: 2_000_000,  # never: its timers run on while a callback blocks
    pycurl.DNS_CACHE_TIMEOUT: 5,  # it walks this cache after each transfer, and we have our own
    pycurl.BUFFERSIZE: 2**17,
    pycurl.CAPATH: None,
    pycurl.PROXY_CAPATH: None,
}
# A name with no value stops libcurl from adding that header.
_UNASKED = [b"Accept:", b"Content-Type:", b"Expect:", b"Proxy-Connection:", b"User-Agent:"]
_FAULTS = {
    pycurl.E_COULDNT_CONNECT: Fault.CONNECT,
    pycurl.E_PEER_FAILED_VERIFICATION: Fault.CERTIFICATE,
    pycurl.E_SSL_CACERT_BADFILE: Fault.CERTIFICATE,
    pycurl.E_URL_MALFORMAT: Fault.UNSENDABLE,
    pycurl.E_GOT_NOTHING: Fault.LOST,
    pycurl.E_SEND_ERROR: Fault.LOST,
    pycurl.E_RECV_ERROR: Fault.LOST,
    97: Fault.PROXY,  # CURLE_PROXY, which pycurl does not name
}
_UNWORDED = {100: "a header is too large: over 100 KB"}  # errors for which libcurl has no message
_NO_PROXY = (pycurl.E_COULDNT_RESOLVE_PROXY, pycurl.E_COULDNT_CONNECT)
_SOCKS_REFUSAL = re.compile(r"(?i)user was rejected|no authentication method")
_NO_ISSUER = "unable to get local issuer certificate"
_ADD_ISSUER = (
    "; the server omits its intermediate certificate, or its authority is a private one. Save the "
    "issuer's certificate as PEM, and give -s ca_file=FILE (see docs/reference/network.md)"
)
_ACCEPT_IT = (
    "; to go on without checking it, give -s unverified_hosts={host} "
    "(see docs/reference/network.md)"
)
_NOT_HTTP1 = re.compile(r"no application protocol|HTTP/0\.9")
_TRY_HTTP2 = (
    "; if the server speaks only HTTP/2, have the spider's transport() return "
    "httpx.AsyncHTTPTransport({options}) (see docs/reference/network.md)"
)
_OLD_RENEGOTIATION = "unsafe legacy renegotiation"
_ALLOW_IT = (
    "the server lacks secure renegotiation (RFC 5746). To accept that risk, give "
    "the spider a transport that sets ssl.OP_LEGACY_SERVER_CONNECT (see docs/reference/network.md)"
)
_NO_GOODBYE = re.compile(r"(?i)unexpected (TLS )?EOF")
_STATUS = re.compile(r"HTTP/\S+ +(\d{3})")
_NAME_AND_PORT = re.compile(r"(?![\d.]+(?::|$))([^\[:]+)(?::(\d+))?")  # and not an IP address
_is_private = lru_cache(maxsize=4096)(urls.is_private)


class CurlBackend:
    def __init__(self, settings: Settings, clock: Callable[[], float]) -> None:
        self._trust = Trust(settings)
        self._transfers = Transfers(settings, clock)
        self._resolver = Resolver()
        # A proxy is told this agent when it is asked for a tunnel.
        agent = {pycurl.USERAGENT: settings.user_agent.encode()}
        self._options = _OPTIONS | agent
        self._multi = Multi(2 * settings.concurrency)
        self._idle: list[_Handle] = []
        self._unframed = UnframedBodies()

    async def send(self, request: Outgoing) -> Page:
        transfer = _CurlTransfer(request)
        return await self._transfers.run(transfer, self._exchange(transfer))

    async def close(self) -> None:
        self._transfers.close()
        self._multi.close()
        self._idle.clear()
        self._trust.close()

    async def _exchange(self, transfer: "_CurlTransfer") -> None:
        request = transfer.request
        host = _NAME_AND_PORT.fullmatch(urls.host(request.url))
        is_ours = not request.proxy or request.proxy.startswith("socks5:")  # to look up
        addresses = await self._addresses(request.url, host) if host and is_ours else None
        # Others leave options behind.
        plain = request.method == "GET" and not (request.body or request.on_new_connection)
        handle = self._idle.pop() if plain and self._idle else _Handle(self._options)
        handle.prepare(transfer, addresses)
        is_secure = urls.scheme(request.url) == "https"
        if is_secure or request.proxy:
            handle.believe(self._trust.bundle, verifies=self._trust.verifies(request.url))
        if error := await self._multi.perform(handle.curl):
            transfer.judge(*error)
        if plain:
            self._idle.append(handle)
        head = transfer.read_head()
        has_said_goodbye = is_secure and not error
        if not (has_said_goodbye or is_framed(head)):
            self._unframed.check(transfer)

    async def _addresses(self, url: str, host: re.Match[str]) -> str:
        """An entry for libcurl's DNS cache."""
        found = await self._resolver.addresses(host[1])
        port = host[2] or (443 if urls.scheme(url) == "https" else 80)
        return f"+{host[1]}:{port}:" + ",".join(f"[{ip}]" if ":" in ip else ip for ip in found)


class _Handle:
    """A libcurl handle, which keeps its options from one request to the next."""

    def __init__(self, options: dict[int, Any]) -> None:
        self.curl = pycurl.Curl()
        self._asked: object = None
        self._verifies: bool | None = None
        for option, value in options.items():
            self.curl.setopt(option, value)

    def believe(self, bundle: bytes, *, verifies: bool) -> None:
        """A proxy's certificate is checked in any case."""
        if verifies is not self._verifies:
            self._verifies = verifies
            self.curl.setopt(pycurl.CAINFO, bundle)
            self.curl.setopt(pycurl.PROXY_CAINFO, bundle)
            self.curl.setopt(pycurl.SSL_VERIFYPEER, verifies)
            self.curl.setopt(pycurl.SSL_VERIFYHOST, 2 if verifies else 0)

    def prepare(self, transfer: "_CurlTransfer", addresses: str | None) -> None:
        request = transfer.request
        setopt = self.curl.setopt
        if self._asked != (request.method, request.headers, request.proxy, not request.referer):
            lines = header_lines(request)
            self._asked = request.method, dict(request.headers), request.proxy, not request.referer
            if not request.referer:  # pycurl cannot unset an earlier one
                lines.append(b"Referer:")
            setopt(pycurl.HTTPHEADER, lines + _UNASKED)
            setopt(pycurl.PROXY, request.proxy or "")  # or it reads http_proxy
            setopt(pycurl.CUSTOMREQUEST, request.method)
        if request.method == "HEAD":
            setopt(pycurl.NOBODY, True)
        elif request.body or request.method in ("POST", "PUT", "PATCH"):
            setopt(pycurl.POSTFIELDS, request.body)
        if request.on_new_connection:
            setopt(pycurl.FRESH_CONNECT, True)
        if addresses:
            setopt(pycurl.RESOLVE, [addresses])
        if request.referer:
            setopt(pycurl.REFERER, request.referer)
        setopt(pycurl.URL, request.url.encode())
        # libcurl would respell the path's dots and escapes. A forwarding proxy gets the whole URL.
        forwarded = urls.scheme(request.url) == "http" and (request.proxy or "").startswith("http")
        target = request.url if forwarded else f"/{request.url.split('/', 3)[3]}"
        setopt(pycurl.REQUEST_TARGET, target.partition("#")[0].encode())
        transfer.attach(self.curl)


class _CurlTransfer(Transfer):
    """libcurl's callbacks. They cannot raise, so they keep the error and ask it to stop."""

    def __init__(self, request: Outgoing) -> None:
        super().__init__(request)
        self._guarded = request.guarded and not request.proxy
        self._lines: list[bytes] = []
        self._barred: set[bool] = set()  # the guard's verdicts on the addresses tried
        self._error: BaseException | None = None
        self._curl: pycurl.Curl | None = None

    def attach(self, curl: pycurl.Curl) -> None:
        self._curl = curl
        curl.setopt(pycurl.OPENSOCKETFUNCTION, self._open_socket)
        curl.setopt(pycurl.PREREQFUNCTION, self._before_sending)
        curl.setopt(pycurl.HEADERFUNCTION, self._lines.append)
        curl.setopt(pycurl.WRITEFUNCTION, self._write)

    def close(self, *, whole: bool) -> None:
        self._curl = self._error = None  # each refers back to this
        super().close(whole=whole)

    def progress(self) -> object:
        sent = self._curl and self._curl.getinfo(pycurl.SIZE_UPLOAD_T)
        return self.connected, sent, len(self._lines), self.size

    def read_head(self) -> Page:
        """Begin with the first head that is not 1xx. What follows it is trailers."""
        if head := self.head or self._parse_head():
            return head
        raise NetworkError(Fault.BROKEN, "the response ended within its headers")

    def _parse_head(self) -> Page | None:
        page = None
        for line in b"".join(self._lines).decode("latin-1").split("\n")[:-1]:
            name, colon, value = line.partition(":")
            if page is None:
                status = _STATUS.match(line)
                page = Page(self.request.url, int(status[1])) if status else None
            elif colon:
                page.headers.append((name.lower(), value.strip(" \t\r")))
            elif not line.strip() and page.status >= 200:
                self.begin(page)
                return page
            elif not line.strip():
                page = None
        return None

    def judge(self, code: int, detail: str = "") -> None:
        """Raise what libcurl's error means, unless it is only that TLS ended with no goodbye."""
        if self._error:
            raise self._error from None
        if self._barred == {True}:
            raise NetworkError(Fault.PRIVATE, self.request.url) from None
        head = self.connected and self._lines and (self.head or self._parse_head())
        if head and _NO_GOODBYE.search(detail) and not is_framed(head):
            return
        kind = _FAULTS.get(code, Fault.BROKEN if self.connected else Fault.CONNECT)
        if not (self.connected and self._lines):
            kind, detail = self._before_any_answer(code, kind, detail)
        if _NO_ISSUER in detail:
            detail += _ADD_ISSUER
        elif kind is Fault.CERTIFICATE:
            detail += _ACCEPT_IT.format(host=urls.hostname(self.request.url))
        error = NetworkError(kind, detail or _UNWORDED.get(code, f"libcurl's error {code}"))
        error.was_refused = bool(self._curl and self._curl.getinfo(pycurl.OS_ERRNO) == ECONNREFUSED)
        raise error from None

    def _before_any_answer(self, code: int, kind: Fault, detail: str) -> tuple[Fault, str]:
        """Until the site has said something, the fault may be a proxy's or the handshake's."""
        proxy = self.request.proxy or ""
        if self._lines and b" 200" not in self._lines[0]:  # the answer to CONNECT
            return Fault.PROXY_DOWN if b" 407" in self._lines[0] else Fault.PROXY, detail
        if proxy and (code in _NO_PROXY or _SOCKS_REFUSAL.search(detail)):
            return Fault.PROXY_DOWN, detail
        if proxy.startswith("https:") and kind is Fault.CERTIFICATE and not self._lines:
            # The site's certificate comes only after the proxy has answered.
            return Fault.PROXY_DOWN, f"its certificate is bad: {detail}"
        if _OLD_RENEGOTIATION in detail:
            return Fault.OBSOLETE_TLS, _ALLOW_IT
        if self._may_want_http2(kind, detail):
            is_secure = urls.scheme(self.request.url) == "https"
            options = "http2=True" if is_secure else "http1=False, http2=True"
            return kind, detail + _TRY_HTTP2.format(options=options)
        return kind, detail

    def _may_want_http2(self, kind: Fault, detail: str) -> bool:
        """Such a server refuses the handshake, answers in its own frames, or just hangs up."""
        is_new = bool(self._curl and self._curl.getinfo(pycurl.NUM_CONNECTS))
        has_hung_up = kind is Fault.LOST and is_new and urls.scheme(self.request.url) == "https"
        return has_hung_up or _NOT_HTTP1.search(detail) is not None

    def _open_socket(self, _purpose: int, address: Any) -> object:
        """The guard sits here, where the address is the very one that will be connected to."""
        barred = self._guarded and _is_private(address.addr[0])
        self._barred.add(barred)
        try:
            return pycurl.SOCKET_BAD if barred else _LentSocket(*address[:3])
        except OSError:  # no IPv6, or no descriptors left
            return pycurl.SOCKET_BAD

    def _before_sending(self, address: str, *_: object) -> object:
        if self._guarded and _is_private(address):  # on a connection that another request opened
            self._error = NetworkError(Fault.PRIVATE, self.request.url)
        elif self.connected and self.request.method not in ("GET", "HEAD"):
            # libcurl sends again when a reused connection dies, but the server may have acted.
            self._error = NetworkError(Fault.LOST, "the server hung up without an answer")
        self.connected = True
        self._lines.clear()  # a proxy's answer to CONNECT
        return pycurl.PREREQFUNC_ABORT if self._error else pycurl.PREREQFUNC_OK

    def _write(self, chunk: bytes) -> int | None:
        try:
            self.read_head()
            self.add(chunk)
        except BaseException as error:
            self._error = error
            return -1
        return None


class _LentSocket(socket.socket):
    """pycurl takes a copy of its descriptor, and drops it without closing it."""

    def __del__(self) -> None:
        self.close()
