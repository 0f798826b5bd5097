"""Any site as clean JSON Lines: `crawl site -a url=https://example.com/ -o site.jsonl`."""

from collections.abc import Iterator
from typing import Any

from crawler import Request, Response, Spider, UsageError


class Site(Spider):
    name = "site"
    url = ""

    def start(self) -> Iterator[Request]:
        if not self.url:
            raise UsageError("say which site to crawl: -a url=https://example.com/")
        yield Request(self.url)

    def parse(self, response: Response) -> Iterator[dict[str, Any] | Request]:
        if "html" not in response.headers.get("content-type", "html").lower():
            return
        item = {"url": response.url, "title": response.get("title"), "text": response.markdown()}
        yield item | {"json_ld": found} if (found := response.json_ld()) else item
        yield from response.follow_all()
