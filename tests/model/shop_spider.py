"""The user's code. What it makes of a page is in plain functions, which the model calls too."""

import json
from typing import NamedTuple

from crawler import Download, Fail, Gone, Request, Spider, Task

HOST = "https://shop.example"
START = {"level": 0}
IGNORED = "views"
BUGS = ["no prices", "no keys", "no products", "crash"]
ERRBACKS = [None, "quiet", "item"]
SECTIONS = ["article", "cursor", "/shelf/1", "file"]
CALLBACKS = {"/p/": "product", "/article": "article", "/file": "download", "task:": "label"}


class Code(NamedTuple):
    """One version of the spider."""

    tax: int = 0
    bug: str | None = None
    errback: str | None = None
    ignores: str | None = None  # links that contain this


class Output(NamedTuple):
    items: list
    requests: list  # each a path, with its meta or payload


def callback_of(path):
    return next((name for start, name in CALLBACKS.items() if path.startswith(start)), "parse")


def read(code, callback, body, meta):
    """A page's `level` passes down, so an item tells whose request won."""
    parts = json.loads(body)
    if parts.get("withdrawn"):
        raise Gone("withdrawn")
    items = parts.get("rows", [])
    if callback == "product":
        if code.bug == "crash" and "name 1" in body:
            raise ZeroDivisionError
        items = [] if code.bug == "no products" else [item | meta for item in items]
    for item in items:
        if item.get("price"):
            item["price"] = None if code.bug == "no prices" else item["price"] * (1 + code.tax)
        if code.bug == "no keys" and callback == "product":
            item["sku"] = None
    requests = []
    for link in parts.get("links", []):
        path = link.pop("href")
        if not (code.ignores and code.ignores in path):
            is_page = callback_of(path) not in ("download", "label")
            requests.append((path, link | {"level": meta["level"] + 1} if is_page else link))
    return Output(items, requests)


def errback_items(code, path):
    sku = f"p{path.split('/')[2]}" if callback_of(path) == "product" else path
    return [{"sku": sku, "lost": True}] if code.errback == "item" else []


def task_item(path, payload):
    return {"sku": path, "length": payload["text"] + 1}


def is_absurd(items):
    return any((item.get("price") or 0) < 0 for item in items)


class Shopper(Spider):
    name = "job"
    stages = ("measure", "label")
    ignore_fields = (IGNORED,)
    code = Code()
    server = None

    def start(self):
        yield self._request("/", START)

    def parse(self, response):
        return self._results("parse", response)

    def product(self, response):
        return self._results("product", response)

    def article(self, response):
        return self._results("article", response)

    def lost(self, failure):
        yield from errback_items(self.code, failure.request.url.removeprefix(HOST))

    def measure(self, task):
        return task_item(task.key, task.payload)

    async def label(self, task):
        if not self.server.work(task.key):
            raise Fail("out of order")
        return task.payload

    def check_run(self, run):
        if is_absurd(run.items()):
            raise Fail("a price is negative")

    def _results(self, callback, response):
        items, requests = read(self.code, callback, response.text, response.meta)
        return items + [self._request(path, meta) for path, meta in requests]

    def _request(self, path, meta):
        if (callback := callback_of(path)) == "label":
            return Task(path, meta)
        if callback == "download":
            return Download(HOST + path)
        errback = self.lost if self.code.errback else None
        return Request(HOST + path, getattr(self, callback), errback=errback, meta=meta)
