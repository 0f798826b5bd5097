"""Trying a callback on saved HTML, with no network and no database."""

import inspect
import json
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from crawler.records.page import Page
from crawler.spider.jobs import Spider, hook, put_in_force, settings_of, stages_of
from crawler.spider.request import Request, Task
from crawler.spider.response import Response


class Parsed(NamedTuple):
    items: list[dict[str, Any]]  # as they would be stored
    requests: list[Request]
    tasks: list[Task]


def parse_html(
    callback: Callable[[Response], Any],
    html: str | bytes | Path,
    *,
    url: str = "https://example.com/",
    meta: Mapping[str, Any] | None = None,
) -> Parsed:
    """Run a spider's bound method, such as `Books().parse`, on HTML or on a file of it.

    The spider's `check_response` sees the page first, and what it raises is raised.
    """
    import asyncio

    from crawler.options.settings import load_settings
    from crawler.spider.rules import Rules
    from crawler.worker.encoding import Encoder
    from crawler.worker.yields import Seen, Yields

    spider = getattr(callback, "__self__", Spider())
    settings = load_settings(settings_of(type(spider)), {})
    put_in_force(spider, settings)
    rules = Rules(spider, settings)
    encoder = Encoder(spider, rules, stages_of(type(spider)), sys.maxsize)
    request = Request(url, meta=meta)
    content = html.read_bytes() if isinstance(html, Path) else html
    body, encoding = (
        (content.encode(), "utf-8") if isinstance(content, str) else (content, rules.encoding)
    )
    page = Page(request.url, 200, [], body)
    response = Response(page, request, encoding, rules.domains, rules.scope)
    check = hook(spider, "check_response")
    if check and inspect.iscoroutine(checking := check(response)):
        asyncio.run(checking)
    parsed = Parsed([], [], [])

    class Recorded(Yields):
        def add(self, value: Any) -> None:
            before = len(self.entries)
            super().add(value)
            if len(self.entries) > before and isinstance(value, Request | Task):
                (parsed.tasks if isinstance(value, Task) else parsed.requests).append(value)  # type: ignore[arg-type]

    yields = Recorded(encoder, Seen(), 1, False, None)
    if rest := yields.gather(callback, response):
        asyncio.run(rest)
    parsed.items.extend(json.loads(item.data) for item in yields.items)
    return parsed
