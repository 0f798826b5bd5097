"""Sitemaps: XML, indexes, feeds, plain text and the Sitemap lines of robots.txt, gzipped or not."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from lxml import etree

from crawler.errors import Fail
from crawler.extract.links import Base
from crawler.extract.trees import mend_ampersands
from crawler.records.work import SITEMAP
from crawler.spider.request import Request
from crawler.spider.response import Response
from crawler.text import plain_text

MAX_SIZE = 50 * 2**20  # the protocol's limit, uncompressed

_ROOTS = ("urlset", "sitemapindex", "feed", "rss")
_ROOT_TAG = re.compile(rb"<((?:[\w.-]+:)?(?:%b))(?:\s[^<>]*)?(?<!/)>" % "|".join(_ROOTS).encode())
_URL = re.compile("https?://", re.IGNORECASE)


class _Entry(NamedTuple):
    href: str
    is_sitemap: bool
    lastmod: str | None = None


def parse(response: Response) -> Iterator[Request]:
    """The callback of a sitemap: requests for its pages, and for the sitemaps that it lists."""
    base = Base(response.url, "utf-8")
    page, sitemap = Request.template(None, {}), Request.template(SITEMAP, {})
    for entry in _entries(response.url, _unzipped(response.content)):
        link = base.link(entry.href.strip())
        request = (sitemap if entry.is_sitemap else page).at(link.url, link.flaw)
        request.lastmod = entry.lastmod
        yield request


def _unzipped(body: bytes) -> bytes:
    if body.startswith(b"\x1f\x8b"):
        try:
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_SIZE + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise Fail(f"the sitemap's gzip is corrupt: {error}", cause="bad sitemap") from None
    if len(body) > MAX_SIZE:
        raise Fail("the sitemap is over the protocol's limit of 50 MB", cause="bad sitemap")
    return body


def _entries(url: str, body: bytes) -> Iterator[_Entry]:
    if plain_text(body[:1024]).lstrip().startswith("<"):
        yield from _xml_entries(body.removeprefix(b"\xef\xbb\xbf").lstrip())
    elif url.endswith("/robots.txt"):
        line = r"(?i)(?<![^\r\n])[ \t]*site-?maps?[ \t]*:[ \t]*([^\s#][^\r\n#]*)"
        listed = re.findall(line, plain_text(body))
        if not listed:
            raise Fail("robots.txt has no Sitemap line", cause="bad sitemap")
        yield from (_Entry(href, is_sitemap=True) for href in listed)
    else:
        lines = (line.strip() for line in io.StringIO(plain_text(body), newline=None))
        pages = [*filter(_URL.match, lines)]
        if not pages:
            raise Fail("this is not a sitemap: it is text with no URL", cause="bad sitemap")
        yield from (_Entry(href, is_sitemap=False) for href in pages)


def _is_cut_off(xml: bytes) -> bool:
    """A recovering parser closes what is open, and would pass half a URL for a whole one."""
    xml = xml.replace(b"\0", b"")  # the tags of UTF-16
    root = _ROOT_TAG.search(xml)
    return root is not None and not re.search(rb"</%b\s*>" % re.escape(root[1]), xml)


def _href(entry: etree._Element, kind: str) -> str | None:
    if kind in ("url", "sitemap"):
        loc: str | None = entry.findtext("{*}loc") or entry.text
        return loc
    # RSS has the address as text. Atom has an attribute, also where RSS borrows its element.
    links = entry.findall("{*}link")
    texts = [link.text for link in links if kind == "item" and (link.text or "").strip()]
    hrefs = [link.get("href") for link in links if link.get("rel", "alternate") == "alternate"]
    return next(filter(None, texts + hrefs), None)


def _xml_entries(body: bytes) -> Iterator[_Entry]:
    if _is_cut_off(body):
        raise Fail("the sitemap is cut off before its closing tag", cause="bad sitemap")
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
            href = _href(element, kind)
            parent = element.getparent()
            if parent is None or etree.QName(parent).localname not in (*_ROOTS, "channel"):
                continue
            if href and href.strip():
                lastmod = element.findtext("{*}lastmod") or element.findtext("{*}updated") or ""
                yield _Entry(href, kind == "sitemap", lastmod.strip() or None)
            element.clear()
            while element.getprevious() is not None:
                del parent[0]
    except etree.XMLSyntaxError as error:
        raise Fail(f"the sitemap is not XML: {error}", cause="bad sitemap") from None
    if elements.root is None or elements.root.tag.rpartition("}")[2] not in _ROOTS:
        raise Fail("this is not a sitemap, a sitemap index or a feed", cause="bad sitemap")
