"""A first crawl that needs no network: it starts a small shop on this machine and crawls that.

Stop it with Ctrl-C or kill -9 whenever you like, and run the same command again.
"""

import socket
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from crawler import CrawlerError, Request, Response, Spider


class Demo(Spider):
    name = "demo"
    settings = {"delay": 0.02}
    item_key = "sku"
    port = "18731"  # fixed, because a resumed crawl comes back to the URLs it stored

    def start(self) -> Iterator[Request]:
        yield Request(f"http://127.0.0.1:{self.port}/page/1")

    def parse(self, response: Response) -> Iterator[Request]:
        yield from response.follow_all("a.product", callback=self.product)
        yield from response.follow_all("a.next")

    def product(self, response: Response) -> Iterator[dict[str, Any]]:
        yield {
            "sku": response.get("article", attr="data-sku"),
            "name": response.get("h1"),
            "price": float(response.get(".price", "0").lstrip("$")),
            "url": response.url,
        }

    def on_open(self) -> None:
        try:
            self.shop = Shop(("127.0.0.1", int(self.port)), ShopPage)
        except (OSError, ValueError) as error:
            raise CrawlerError(f"cannot open the shop ({error}); try -a port=N --fresh") from None
        threading.Thread(target=self.shop.serve_forever, args=[0.05], daemon=True).start()

    def on_close(self) -> None:
        self.shop.shutdown()
        self.shop.server_close()


# The rest is the shop. A real spider has nothing like it.

PAGES = 15
PER_PAGE = 20
COLOURS = ("Red", "Green", "Blue", "Amber", "Ivory")
THINGS = ("kettle", "lamp", "teapot 茶壶", "chair", "clock", "vase", "rug")


class Shop(ThreadingHTTPServer):
    allow_reuse_port = hasattr(socket, "SO_REUSEPORT")  # each of several workers opens one

    def handle_error(self, *_: Any) -> None:
        """A crawler that was killed hangs up in mid-request."""


class ShopPage(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        kind, _, digits = self.path.strip("/").partition("/")
        if kind not in ("page", "product") or not digits.isdecimal():
            return self.send_error(404)
        time.sleep(0.02)
        body = (listing if kind == "page" else product)(int(digits)).encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
        return None

    def log_message(self, *_: Any) -> None:
        pass


def listing(page: int) -> str:
    numbers = range((page - 1) * PER_PAGE, page * PER_PAGE)
    links = "".join(f'<a class="product" href="/product/{n}">Product {n}</a>' for n in numbers)
    return links + (f'<a class="next" href="/page/{page + 1}">Next</a>' if page < PAGES else "")


def product(number: int) -> str:
    name = f"{COLOURS[number % len(COLOURS)]} {THINGS[number % len(THINGS)]}"
    price = f'<p class="price">${5 + number * 37 % 90}.99</p>'
    return f'<article data-sku="P{number:04}"><h1>{name}</h1>{price}</article>'
