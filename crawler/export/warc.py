"""Stored responses as a WARC file."""

import io
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from http.client import responses
from typing import BinaryIO

from warcio.statusandheaders import StatusAndHeaders
from warcio.warcwriter import WARCWriter

from crawler import urls
from crawler.records.page import Page

# Bodies are stored decoded, so these would now be false.
_FRAMING = ("content-encoding", "transfer-encoding", "content-length")


def write_warc(pages: Iterator[tuple[Page, float]], file: BinaryIO) -> int:
    writer, count = WARCWriter(file, gzip=True), 0
    for count, (page, fetched) in enumerate(pages, 1):
        url = urls.without_userinfo(page.url)
        headers = {"content-length": str(len(page.content))}
        if page.rendered:
            headers["content-type"] = "text/html; charset=utf-8"
        kept = [(n, v) for n, v in page.headers if n not in _FRAMING and n not in headers]
        status = f"{page.status} {responses.get(page.status, 'Unknown')}"
        identity = uuid.uuid5(uuid.NAMESPACE_URL, f"{url} {fetched} {count}")
        record = writer.create_warc_record(
            url,
            "response",
            payload=io.BytesIO(page.content),
            length=len(page.content),
            http_headers=StatusAndHeaders(status, [*kept, *headers.items()], protocol="HTTP/1.1"),
            warc_headers_dict={
                "WARC-Record-ID": f"<{identity.urn}>",
                "WARC-Date": f"{datetime.fromtimestamp(fetched, UTC):%Y-%m-%dT%H:%M:%SZ}",
            },
        )
        writer.write_record(record)
    return count
