"""A page's bytes as text and as trees, each made when it is first needed."""

import codecs
import re
from functools import partial
from typing import TYPE_CHECKING, Any

from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser, LexborNode
from w3lib.encoding import html_encoding, to_unicode

from crawler.errors import Fail
from crawler.extract import head_links, links, veils
from crawler.memory.cache import lazy
from crawler.records.page import Page

if TYPE_CHECKING:
    import parsel

    from crawler.extract.declared import Declared
    from crawler.extract.trees import Twins

MAX_DEPTH = 10_000

_HARMLESS_SIZE = 2**16  # bytes that parse in a second or two, however they nest
_BROWSER_DEPTH = 512  # past which browsers, and turbohtml, make elements siblings
_XML = re.compile(rb"(?:\xef\xbb\xbf)?\s*<(?:\?xml\s|(?:rss|feed|rdf:RDF)[\s>])")
_JSON = re.compile(rb'\s*(?:[\[{]\s*)++"')
_TEXT_FILE = re.compile(r"(?i)[^?]*\.(?:txt|md|markdown)(?:\?|$)")
_HTML = re.compile(rb"(?i)<(?:!doctype\s+)?html[\s>]")


class Document:
    """`encoding` overrides what the page says."""

    def __init__(self, page: Page, encoding: str | None) -> None:
        self.content = page.content
        self._page = page
        self._forced = "utf-8" if page.rendered else encoding
        self._content_type = page.header("content-type") or ""

    @lazy
    def kind(self) -> str:
        """html, xml, json, pdf or text."""
        media = self._page.media_type
        content = self.content
        if self._page.rendered:
            return "html"
        if content.startswith(b"%PDF-"):
            return "pdf"
        if media.endswith("json") or _JSON.match(content):
            return "json"
        if media.endswith("xml") or _XML.match(content):
            return "html" if "xhtml" in media or _is_html(content) else "xml"
        if media in ("", "application/octet-stream") and _TEXT_FILE.match(self._page.url):
            return "text"
        return "text" if media.startswith("text/") and not media.endswith("ml") else "html"

    @lazy
    def encoding(self) -> str:
        if self._forced:
            return self._forced
        body = self.content
        if self.kind == "json" and "json" in self._content_type:
            return html_encoding(f"{self._content_type}; charset=utf-8", body[:4])
        if self.kind in ("json", "text"):
            body = body.replace(b"<", b" ")  # a <meta> in there is only quoted
        elif body[-5:].lower() == b"<meta":
            body += b" "  # or w3lib panics
        return html_encoding(self._content_type, body, url=self._page.url)

    @lazy
    def text(self) -> str:
        return to_unicode(self.content, self.encoding).removeprefix("\ufeff")

    @lazy
    def _is_veiled(self) -> bool:
        return veils.are_in(self.content)

    @lazy
    def markup(self) -> str:
        """The text to parse as HTML."""
        return veils.lifted(self.text) if self._is_veiled else self.text

    @lazy
    def settled(self) -> "Document | None":
        """The page once its streamed parts are in their places, if it has any."""
        if self.kind != "html" or self._page.rendered or b"$R" not in self.content:
            return None
        from crawler.extract import streams

        if not (html := streams.settled(self.markup)):
            return None
        content = html.encode(errors="replace")
        return Document(Page(self._page.url, self._page.status, [], content, rendered=True), None)

    @lazy
    def tree(self) -> LexborHTMLParser:
        if self.kind == "xml":
            return self._xml[0]
        if len(self.content) > _HARMLESS_SIZE:
            self._check_depth()
        is_utf8 = self.encoding == "utf-8" and not self.content.startswith(codecs.BOM_UTF8)
        source = self.content if is_utf8 and not self._is_veiled else self.markup
        # With events, each <option> costs as much as all those before it.
        return LexborHTMLParser(source, options=LexborDocumentOptions.WO_EVENTS)

    def _check_depth(self) -> None:
        """lexbor's time grows with the square of the depth, and it cannot be interrupted."""
        tags = self.content.count(b"<")
        if tags > MAX_DEPTH and tags - self.content.count(b"</") > MAX_DEPTH:
            import turbohtml

            deepest: Any = turbohtml.parse(self.text, positions=False).xpath("/*" * _BROWSER_DEPTH)
            if len(deepest) > MAX_DEPTH - _BROWSER_DEPTH:
                raise _too_deep(MAX_DEPTH)

    @lazy
    def _xml(self) -> "tuple[LexborHTMLParser, Twins]":
        import parsel

        from crawler.extract import trees

        root = trees.parse_with_lxml(self.text, is_xml=True)
        if root is None and self.content.count(b"<") > 2048:
            raise _too_deep(2048)
        root = parsel.Selector("<empty/>", type="xml").root if root is None else root
        both = trees.to_lexbor(root)
        parsel.Selector(root=root, type="xml").remove_namespaces()
        return both

    @lazy
    def _twins(self) -> "Twins":
        from crawler.extract import trees

        assert self.tree.root
        return self._xml[1] if self.kind == "xml" else trees.to_lxml(self.tree.root)

    @lazy
    def _as_written(self) -> Any:
        """As Scrapy parses it, with no `tbody` that the page lacks."""
        from crawler.extract import trees

        root = None if self.kind == "xml" else trees.parse_with_lxml(self.markup, is_xml=False)
        return next(iter(self._twins.values())) if root is None else root

    def selector(self, node: LexborNode | None) -> "parsel.Selector":
        """For XPath, at a node or else at the root."""
        twin = None if node is None else self._twins.get(node.mem_id)
        return self._selector_at(root=self._as_written if twin is None else twin)

    @lazy
    def _selector_at(self) -> "partial[parsel.Selector]":
        import parsel

        return partial(parsel.Selector, type="xml" if self.kind == "xml" else "html")

    @lazy
    def declared(self) -> "Declared":
        from crawler.extract.declared import Declared

        return Declared(self.tree, self.base)

    @lazy
    def header_tree(self) -> LexborHTMLParser | None:
        """What its headers say of where to go next."""
        if not (self._page.header("link") or self._page.header("refresh")):
            return None
        base = links.Base(self._page.url, "utf-8")
        return LexborHTMLParser(head_links.markup(self._page.headers, base))

    @lazy
    def outline(self) -> links.Outline:
        found = links.outline(self.tree)
        if self._page.header("refresh") and self.header_tree:
            found.targets.extend(links.outline(self.header_tree).targets)
        return found

    @lazy
    def link_policies(self) -> dict[str, str]:
        """The referrer policies of the links that have their own, by URL."""
        own = self.outline.own_policies if self.kind == "html" else None
        return links.by_url(own, self.base) if own else {}

    @lazy
    def base(self) -> links.Base:
        base = links.Base(self._page.url, self.encoding)
        if self.kind in ("html", "text") and (declared := self.outline.base) is not None:
            link = base.link(declared)
            return links.Base(link.url, self.encoding) if link.site else base
        return base


def _is_html(content: bytes) -> bool:
    """A feed may quote a whole page."""
    found = _HTML.search(content, 0, 4096)
    return found is not None and b"<![CDATA[" not in content[: found.start()]


def _too_deep(limit: int) -> Fail:
    return Fail(f"the page nests its elements over {limit:,} deep", cause="too deeply nested")
