"""Any site as Markdown: `crawl site -a url=https://example.com/ -o corpus/`."""

import re
from collections.abc import Iterator
from typing import Any

from selectolax.lexbor import LexborHTMLParser, SelectolaxError

from crawler import Request, Response, Spider, UsageError
from crawler.extract import pdf

TEXT_TYPES = ("text/plain", "text/markdown", "text/x-markdown")
TEXT_SUFFIXES = (".txt", ".md", ".markdown")
SCRIPTS = "script:not([type]), script[type=module], script[type*=javascript]"
VIEWS = "a[href*='#/'], a[href*='#!']"


class Site(Spider):
    name = "site"
    url = ""
    content = ""  # a selector, in place of each page's main content

    def __init__(self) -> None:
        try:
            LexborHTMLParser("").css(self.content or "*")
        except SelectolaxError:
            raise UsageError(f"-a content={self.content!r} is not a CSS selector") from None

    def start(self) -> Iterator[Request]:
        if not self.url:
            raise UsageError("say which site to crawl: -a url=https://example.com/")
        yield Request(self.url)

    def parse(self, response: Response) -> Iterator[dict[str, Any] | Request]:
        kind = response.headers.get("content-type", "").partition(";")[0].strip().lower()
        is_untyped = kind in ("", "application/octet-stream")
        has_text_name = response.url.partition("?")[0].lower().endswith(TEXT_SUFFIXES)
        if kind == "application/pdf" or response.content.startswith(b"%PDF-"):
            try:
                yield from self._file(response, pdf.text_of(response.content))
            except pdf.Unreadable as error:
                response.dropped[error.cause] += 1
        elif kind in TEXT_TYPES or (is_untyped and has_text_name):
            yield from self._file(response, response.text)
        elif "html" in kind or not kind:
            if response.request.render:
                yield from self._page(response)
                views = response.follow_all(VIEWS, render="optional")
                yield from (view for view in views if "#" in view.url)
            elif response.css_first(SCRIPTS) and not response.markdown().strip():
                yield Request(
                    response.url, render="optional", key=f"rendered {response.stable_url}"
                )
            else:
                yield from self._page(response)
            yield from response.follow_all(pdfs=True)
        else:
            response.dropped["not HTML, PDF or text"] += 1

    def item_content(self, item: dict[str, Any]) -> Any:
        # A link to `#part` is made absolute, so it differs between /docs/ and /docs/index.html.
        folder = item["url"].partition("?")[0].rpartition("/")[0]
        text = re.sub(rf"{re.escape(folder)}/[^\s/?#)]*(\?[^\s#)]*)?#", "#", item["text"])
        return item | {"url": None, "text": text}

    def _page(self, response: Response) -> Iterator[dict[str, Any]]:
        text, json_ld = response.markdown(self.content or None), response.json_ld()
        if self.content and not text.strip():
            response.dropped[f"page with no text in -a content={self.content}"] += 1
        elif not (text.strip() or json_ld):
            response.dropped["page with no text"] += 1
        else:
            item = {"url": response.stable_url, "title": response.get("title"), "text": text}
            yield item | {"json_ld": json_ld} if json_ld else item

    def _file(self, response: Response, text: str) -> Iterator[dict[str, Any]]:
        if text.strip():
            yield {"url": response.stable_url, "title": None, "text": text}
        else:
            response.dropped["page with no text"] += 1
