"""`crawl shell`: a Python prompt with a page at hand, fetched as a crawl would fetch it."""

import code
import contextlib
import tempfile
from collections.abc import AsyncIterator
from typing import Any

import httpx

import crawler
from crawler.errors import Halted, Setback
from crawler.launch.launcher import Launch
from crawler.launch.planning import make_plan
from crawler.text.printing import presentable


def interact(url: str, settings: dict[str, Any], *, render: bool) -> None:
    names: dict[str, Any] = {"Request": crawler.Request}

    def fetch(target: str | crawler.Request) -> crawler.Response:
        request = crawler.Request(target, render=render) if isinstance(target, str) else target

        class Shell(crawler.Spider):
            async def start(self) -> AsyncIterator[crawler.Request]:
                try:
                    names["response"] = await self.fetch(request)
                except (httpx.HTTPError, Setback) as error:
                    raise Halted(f"cannot fetch {request.url}: {error}") from None
                return
                yield

        plan = make_plan(Shell, {"db": f"{folder}/shell.db", "settings": settings})
        if Launch(plan).run().summary.signal:
            raise KeyboardInterrupt
        response: crawler.Response = names["response"]
        return response

    with tempfile.TemporaryDirectory() as folder:
        names["fetch"] = fetch
        banner = (
            f"response = {presentable(repr(fetch(url)))}\n"
            'Try response.get("h1"), response.select("a"), response.follow_all() or fetch(url).'
        )
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401
        code.interact(banner, local=names, exitmsg="")
