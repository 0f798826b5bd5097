"""Sitemaps: XML, indexes, feeds, plain text and the Sitemap lines of robots.txt, gzipped or not."""

import gzip
import io
import zlib
from collections.abc import Iterator

from lxml import etree
from protego import Protego

from crawler.errors import Fail
from crawler.extract.links import Base
from crawler.extract.trees import mend_ampersands
from crawler.records.work import SITEMAP
from crawler.spider.request import Request
from crawler.spider.response import Response
from crawler.text import plain_text

MAX_SIZE = 50 * 2**20  # the protocol's limit, uncompressed

_ROOTS = ("urlset", "sitemapindex", "feed", "rss")


def parse(response: Response) -> Iterator[Request]:
    """The callback of a sitemap: requests for its pages, and for the sitemaps that it lists."""
    base = Base(response.url, "utf-8")
    page, sitemap = Request(response.url), Request(response.url, SITEMAP)
    for href, is_sitemap in _entries(response.url, _unzipped(response.content)):
        link = base.link(href.strip())
        yield (sitemap if is_sitemap else page).at(link.url, link.flaw)


def _unzipped(body: bytes) -> bytes:
    if body.startswith(b"\x1f\x8b"):
        try:
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_SIZE + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise Fail(f"the sitemap's gzip is corrupt: {error}", cause="bad sitemap") from None
    if len(body) > MAX_SIZE:
        raise Fail("the sitemap is over the protocol's limit of 50 MB", cause="bad sitemap")
    return body


def _entries(url: str, body: bytes) -> Iterator[tuple[str, bool]]:
    if plain_text(body[:1024]).lstrip().startswith("<"):
        yield from _xml_entries(body.removeprefix(b"\xef\xbb\xbf").lstrip())
    elif url.endswith("/robots.txt"):
        listed = [*Protego.parse(plain_text(body)).sitemaps]
        if not listed:
            raise Fail("robots.txt has no Sitemap line", cause="bad sitemap")
        yield from ((href, True) for href in listed)
    else:
        lines = (line.strip() for line in io.StringIO(plain_text(body), newline=None))
        yield from ((line, False) for line in lines if line.lower().startswith("http"))


def _xml_entries(body: bytes) -> Iterator[tuple[str, bool]]:
    elements = etree.iterparse(
        io.BytesIO(mend_ampersands(body)),
        events=("end",),
        tag=("{*}url", "{*}sitemap", "{*}entry", "{*}item"),
        recover=True,
        remove_comments=True,
        resolve_entities=False,
    )
    try:
        for _, element in elements:
            kind = etree.QName(element).localname
            if kind == "entry":
                links = element.iterfind("{*}link")
                pages = (a.get("href") for a in links if a.get("rel", "alternate") == "alternate")
                href = next(pages, None)
            else:
                href = element.findtext("{*}link" if kind == "item" else "{*}loc") or element.text
            parent = element.getparent()
            if parent is None or etree.QName(parent).localname not in (*_ROOTS, "channel"):
                continue
            if href and href.strip():
                yield href, kind == "sitemap"
            element.clear()
            while element.getprevious() is not None:
                del parent[0]
    except etree.XMLSyntaxError as error:
        raise Fail(f"the sitemap is not XML: {error}", cause="bad sitemap") from None
    if elements.root is None or elements.root.tag.rpartition("}")[2] not in _ROOTS:
        raise Fail("this is not a sitemap, a sitemap index or a feed", cause="bad sitemap")
