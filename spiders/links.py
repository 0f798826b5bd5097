"""A broken-link checker: `crawl links -a url=https://example.com/ -o broken.csv`.

Each link that answers with an error is an item, with a page that it is on. Links whose hosts do
not answer at all are listed by `crawl failed links`.
"""

from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from crawler import Request, Response, Spider, UsageError


class Links(Spider):
    name = "links"
    url = ""
    accept_statuses = [status for status in range(400, 500) if status not in (408, 429)]
    settings = {"keep_responses": False}

    def start(self) -> Iterator[Request]:
        if not self.url:
            raise UsageError("say which site to check: -a url=https://example.com/")
        yield Request(self.url)

    def parse(self, response: Response) -> Iterator[dict[str, Any] | Request]:
        found_on = response.meta.get("found_on")
        if response.status >= 400:
            yield {"url": response.request.url, "status": response.status, "found_on": found_on}
        elif "html" in response.headers.get("content-type", "") and (
            found_on is None or site(response.url) == site(found_on)
        ):
            for link in response.css("a[href]"):
                yield response.follow(link, meta={"found_on": response.url})


def site(url: str) -> str:
    return urlsplit(url).netloc.removeprefix("www.")
