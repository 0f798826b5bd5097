"""`crawl shell`: a Python prompt with a page at hand, fetched as a crawl would fetch it."""

import code
import contextlib
from typing import Any

import crawler
from crawler.launch import trial
from crawler.launch.planning import Options
from crawler.spider.jobs import Job
from crawler.text.printing import presentable


class Shell(crawler.Spider):
    """Stands in when no job is named."""


def interact(cls: type[Job], url: str, options: Options, *, render: bool) -> None:
    names: dict[str, Any] = {"Request": crawler.Request, "price": crawler.price}

    def fetch(target: str | crawler.Request) -> crawler.Response:
        if render and isinstance(target, str):
            target = crawler.Request(target, render=True)
        names["response"] = response = trial.response(cls, target, options)
        return response

    names["fetch"] = fetch
    banner = (
        f"response = {presentable(repr(fetch(url)))}\n"
        'Try response.get("h1"), response.select("a"), response.follow_all() or fetch(url).'
    )
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401
    code.interact(banner, local=names, exitmsg="")
