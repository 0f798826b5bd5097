"""Stored responses, and the requests for them, as a WARC 1.1 file."""

import io
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import cache
from http.client import responses
from typing import BinaryIO, NamedTuple, Self

from warcio.statusandheaders import StatusAndHeaders
from warcio.warcwriter import WARCWriter

from crawler import folders, urls
from crawler.exports import redaction
from crawler.exports.redaction import Headers
from crawler.folders import Folder
from crawler.records.page import Page, turns_to_get
from crawler.records.request import Spec
from crawler.store import StoredExchange

# Bodies are stored decoded, so these would now be false.
_FRAMING = ("content-encoding", "transfer-encoding", "content-length")
_SPECIFICATION = "https://iipc.github.io/warc-specifications/specifications/warc-format/warc-1.1/"


class _Verbatim(StatusAndHeaders):  # type: ignore[misc]
    """warcio would percent-encode the bytes that are not ASCII."""

    def compute_headers_buffer(self, header_filter: object = None) -> None:
        self.headers_buff = self.to_bytes(encoding="latin-1")


class _Request(NamedTuple):
    method: str
    headers: Headers
    body: bytes

    @classmethod
    def of(cls, spec: Spec) -> Self:
        harmless = redaction.request_headers({**spec.headers})
        sent = [(name, value.encode().decode("latin-1")) for name, value in harmless]
        body = spec.body and redaction.request_body(spec.body, spec.headers.get("Content-Type", ""))
        return cls(spec.method, sent, body)

    def after(self, status: int) -> "_Request":
        if not turns_to_get(self.method, status):
            return self
        return _Request("GET", [pair for pair in self.headers if pair[0] != "Content-Type"], b"")


def write_warc(
    exchanges: Iterator[StoredExchange], file: BinaryIO, job: str
) -> tuple[int, list[str]]:
    """Returns the number of responses, and notes for the user."""
    archive = _Archive(file, job)
    missing = 0
    folder_at = cache(folders.at)
    for spec, is_download, page, fetched in exchanges:
        request = _Request.of(spec)
        for hop in page.history:
            archive.add(request, Page(*hop), io.BytesIO(), fetched)
            request = request.after(hop.status)
        if not page.url:  # only its redirects are stored here
            continue
        with ExitStack() as opened:
            if content := _content(page, is_download, opened, folder_at):
                archive.add(request, page, content, fetched)
            else:
                missing += 1
    note = f"downloads left out, since their files are missing or altered: {missing:,}"
    return archive.count, [note] if missing else []


def _content(
    page: Page, is_download: bool, opened: ExitStack, folder_at: Callable[[str], Folder]
) -> BinaryIO | None:
    if not page.file:
        return None if is_download and page.status < 300 else io.BytesIO(page.content)
    try:
        address, _, name = page.file.path.rpartition("/")
        file = opened.enter_context(folder_at(address or "/").open(name))
    except (FileNotFoundError, IsADirectoryError, PermissionError):
        return None
    return file if folders.sha256(file) == page.file.sha256 else None


class _Archive:
    def __init__(self, file: BinaryIO, job: str) -> None:
        self.count = 0
        self._writer = WARCWriter(file, gzip=True, warc_version="1.1")
        about = {"software": "crawler", "format": "WARC File Format 1.1"}
        about |= {"conformsTo": _SPECIFICATION, "isPartOf": job}
        info = self._writer.create_warcinfo_record(None, about)
        self._info = info.rec_headers["WARC-Record-ID"]
        self._writer.write_record(info)

    def add(self, request: _Request, page: Page, content: BinaryIO, fetched: float) -> None:
        url = redaction.url(page.url)
        size = content.seek(0, io.SEEK_END)
        content.seek(0)
        date = f"{datetime.fromtimestamp(fetched, UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        fields = {"WARC-Date": date, "WARC-Warcinfo-ID": self._info}
        create = self._writer.create_warc_record
        body = request.body
        asked = _request_head(request, url)
        answered = _response_head(page, size)
        # None of the standard's other reasons is a body that was not wanted.
        marked = fields | {"WARC-Truncated": "unspecified"} if page.is_truncated else fields
        self._writer.write_request_response_pair(
            create(url, "request", io.BytesIO(body), len(body), "", fields, http_headers=asked),
            create(url, "response", content, size, "", marked, http_headers=answered),
        )
        self.count += 1


def _request_head(request: _Request, url: str) -> _Verbatim:
    headers = [("Host", urls.host(url)), *request.headers]
    if request.body:
        headers.append(("Content-Length", str(len(request.body))))
    return _Verbatim(f"/{url.split('/', 3)[3]} HTTP/1.1", headers, protocol=request.method)


def _response_head(page: Page, size: int) -> _Verbatim:
    status = page.status
    ours = {"content-length": str(size)}
    dropped = {*_FRAMING}
    if page.rendered:
        ours["content-type"] = "text/html; charset=utf-8"
    if page.file and status == 206:  # the last part of a download that is now whole
        status = 200
        dropped = dropped | {"content-range"}
    kept = [(n, v) for n, v in page.headers if n not in dropped and n not in ours]
    headers = [*redaction.response_headers(kept), *ours.items()]
    return _Verbatim(f"{status} {responses.get(status, 'Unknown')}", headers, protocol="HTTP/1.1")
