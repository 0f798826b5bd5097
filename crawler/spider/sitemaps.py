"""Sitemaps: XML, indexes, feeds, plain text, llms.txt and the Sitemap lines of robots.txt."""

import contextlib
import gzip
import io
import re
import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from lxml import etree

from crawler.errors import Fail
from crawler.extract.links import Base
from crawler.extract.trees import mend_ampersands
from crawler.records.work import SITEMAP
from crawler.spider.request import Request
from crawler.text.printing import plain_text

if TYPE_CHECKING:
    from crawler.spider.response import Response

MAX_SIZE = 50 * 2**20  # the protocol's limit, uncompressed

_ROOTS = ("urlset", "sitemapindex", "feed", "rss", "RDF")
_PARENTS = (*_ROOTS, "channel")  # of entries
_BATCH = 200
_KEPT = 200  # entries that stay in the tree after they are read
_OTHER_RDF = re.compile(rb"<(?:[\w.-]+:)?RDF\b(?![^<>]*(?:purl\.org/rss/|netscape\.com/rdf/))")
_NO_LINK = "feed or sitemap entry with no link"
_ROOT_TAG = re.compile(rb"<((?:[\w.-]+:)?(?:%b))(?:\s[^<>]*)?(?<!/)>" % "|".join(_ROOTS).encode())
_URL = re.compile("https?://", re.IGNORECASE)
_COMMENT = re.compile(rb"(?s)<!--.*?(?:-->|\Z)")
_QUOTED = re.compile(rb"(?s)<!--.*?(?:-->|\Z)|<!\[CDATA\[.*?(?:\]\]>|\Z)")
_ENTRY_TAG = re.compile(rb"<(?:url|sitemap|entry|item)[\s>]")
_GOOGLE = "{http://www.google.com/schemas/sitemap-"  # its extensions, such as image:loc
_FIRST_TAG = re.compile(rb"<[\w:][^<>]*>")
_SITEMAP_LINE = re.compile(r"(?i)(?<![^\r\n])[ \t]*site-?maps?[ \t]*:[ \t]*([^\s#][^\r\n#]*)")
_MARKDOWN_LINK = re.compile(r"\]\(\s*<?((?:[^\s()<>]|\([^\s()]*\))+)")
_XML_BASE = "{http://www.w3.org/XML/1998/namespace}base"
_RDF_ABOUT = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}about"
_OPENING = 2**16  # bytes, in which the root element is looked for


class _Entry(NamedTuple):
    href: str
    is_sitemap: bool
    lastmod: str | None = None
    bases: Sequence[str] = ()


def parse(response: "Response") -> Iterator[Request]:
    """The callback of `sitemap_urls`."""
    return listed(response, Request.template(None, {}), Request.template(SITEMAP, {}))


def listed(response: "Response", page: Request, sitemap: Request) -> Iterator[Request]:
    """Copies of `page` for its pages, and of `sitemap` for the sitemaps that it lists."""
    base = Base(response.url, "utf-8")
    for entries in _in_batches(_entries(response.url, _unzipped(response.content))):
        requests = []
        for href, is_sitemap, lastmod, bases in entries:
            if not href:
                response.dropped[_NO_LINK] += 1
                continue
            link = (base.within(bases) if bases else base).lone_link(href)
            request = (sitemap if is_sitemap else page).at(link.url, link.flaw)
            request.lastmod = lastmod
            requests.append(request)
        yield from requests


def _in_batches(entries: Iterator[_Entry]) -> Iterator[list[_Entry]]:
    """One step for many entries is quicker than many steps for each, by the processor's caches."""
    batch: list[_Entry] = []
    try:
        for entry in entries:
            batch.append(entry)
            if len(batch) == _BATCH:
                yield batch
                batch = []
    except Fail:
        yield batch  # a spider may catch the error, and keep what could be read
        raise
    yield batch


def is_one(url: str, body: bytes) -> bool:
    if body.startswith(b"\x1f\x8b"):
        with contextlib.suppress(zlib.error):
            body = zlib.decompressobj(31).decompress(body, _OPENING)
    opening = plain_text(body[:_OPENING]).lstrip()
    name = _file_name(url)
    if opening.startswith("<"):
        first = _FIRST_TAG.search(_COMMENT.sub(b"", opening.encode()))
        return bool(first and _ROOT_TAG.match(first[0]) and not _OTHER_RDF.match(first[0]))
    if name == "robots.txt":
        return bool(_SITEMAP_LINE.search(plain_text(body)))
    return name == "llms.txt" or ("sitemap" in name and bool(_URL.match(opening)))


def _file_name(url: str) -> str:
    return url.partition("?")[0].rpartition("/")[2].lower()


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
        sitemaps = _SITEMAP_LINE.findall(plain_text(body))
        if not sitemaps:
            raise Fail("robots.txt has no Sitemap line", cause="bad sitemap")
        yield from (_Entry(href.strip(), is_sitemap=True) for href in sitemaps)
    elif _file_name(url) == "llms.txt":
        pages = _MARKDOWN_LINK.findall(plain_text(body))
        yield from (_Entry(href, is_sitemap=False) for href in pages)
    else:
        lines = (line.strip() for line in io.StringIO(plain_text(body), newline=None))
        pages = [*filter(_URL.match, lines)]
        if not pages:
            raise Fail("this is not a sitemap: it is text with no URL", cause="bad sitemap")
        yield from (_Entry(href, is_sitemap=False) for href in pages)


def _is_cut_off(xml: bytes) -> bool:
    """A recovering parser closes what is open, and would pass half a URL for a whole one."""
    xml = xml.replace(b"\0", b"")  # the tags of UTF-16
    root = _ROOT_TAG.search(_COMMENT.sub(b"", xml[:_OPENING]))
    return root is not None and not re.search(rb"</%b\s*>" % re.escape(root[1]), xml)


def _feed_link(entry: etree._Element, kind: str) -> tuple[str | None, etree._Element]:
    """The address, and the element that has it."""
    # RSS has the address as text. Atom has an attribute, also where RSS borrows its element.
    links = entry.findall("{*}link")
    texts = [(link.text, link) for link in links if kind == "item" and (link.text or "").strip()]
    alternates = (link for link in links if link.get("rel", "alternate") == "alternate")
    hrefs = [(link.get("href"), link) for link in alternates if link.get("href")]
    return next(iter(texts + hrefs), (entry.get(_RDF_ABOUT) or _permalink(entry), entry))


def _permalink(entry: etree._Element) -> str | None:
    """A `guid` is one unless it says otherwise, which many that are no URL forget to do."""
    guid = entry.find("{*}guid")
    if guid is None or guid.get("isPermaLink", "").lower() == "false":
        return None
    text = (guid.text or "").strip()
    return text if _URL.match(text) or text.startswith("/") else None


@lru_cache(maxsize=256)
def _local(tag: object) -> str:
    """Without its namespace. What is no element, such as an entity, has a function for its tag."""
    is_ours = isinstance(tag, str) and not tag.startswith(_GOOGLE)
    return str(tag).rpartition("}")[2] if is_ours else ""


def _bases(element: etree._Element) -> list[str]:
    return [base for one in (element, *element.iterancestors()) if (base := one.get(_XML_BASE))]


def _xml_entry(element: etree._Element, *, has_bases: bool) -> _Entry:
    kind = _local(element.tag)
    texts = {_local(child.tag): child.text for child in reversed(element)}  # the first of each
    if kind in ("url", "sitemap"):
        href = texts.get("loc") or element.text
        link = element
    else:
        href, link = _feed_link(element, kind)
    lastmod = texts.get("lastmod") or texts.get("updated") or ""
    bases = _bases(link) if has_bases else ()
    return _Entry((href or "").strip(), kind == "sitemap", lastmod.strip() or None, bases)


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
    has_bases = b"xml:base" in body.replace(b"\0", b"")
    count = 0
    try:
        for count, (_, element) in enumerate(elements, 1):
            parent = element.getparent()
            if parent is not None and _local(parent.tag) in _PARENTS:
                yield _xml_entry(element, has_bases=has_bases)
                if not count % _KEPT:
                    del parent[: parent.index(element)]
            elif len(element) and next(element.iterancestors(element.tag), None) is not None:
                yield _xml_entry(element, has_bases=has_bases)  # an earlier one was left open
    except etree.XMLSyntaxError as error:
        raise Fail(f"the sitemap is not XML: {error}", cause="bad sitemap") from None
    if elements.root is None or elements.root.tag.rpartition("}")[2] not in _ROOTS:
        raise Fail("this is not a sitemap, a sitemap index or a feed", cause="bad sitemap")
    flaws = elements.error_log.filter_from_fatals()
    if flaws and count < len(_ENTRY_TAG.findall(_QUOTED.sub(b"", body))):
        where = f"line {flaws[0].line}: {flaws[0].message}"
        raise Fail(
            f"the sitemap is malformed, and cannot all be read: {where}", cause="bad sitemap"
        )
