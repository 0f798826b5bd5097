"""`crawl new`."""

import json
import re
from collections.abc import Container
from pathlib import Path

from crawler.errors import UsageError
from crawler.spider.loader import FOLDER
from crawler.spider.request import Request

_TEMPLATE = """\
from crawler import Spider


class {title}Spider(Spider):
    name = "{name}"
    start_urls = [{url}]

    def parse(self, response):
        # Try selectors with: crawl shell URL
        yield {{"url": response.stable_url, "title": response.get("title")}}
        yield from response.follow_all()
"""


def create(name: str, url: str, commands: Container[str]) -> Path:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,60}", name) or name in commands or name == "help":
        raise UsageError(
            f"{name!r} cannot name a spider: use letters, digits, - and _, and no command's name"
        )
    request = Request(url)
    if request.flaw:
        raise UsageError(f"the start URL is {request.flaw}; begin it with https:// or http://")
    path = FOLDER / f"{name.replace('-', '_')}.py"
    title = re.sub("[-_]", "", name.title())
    try:
        FOLDER.mkdir(exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(_TEMPLATE.format(title=title, name=name, url=json.dumps(request.url)))
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    return path
