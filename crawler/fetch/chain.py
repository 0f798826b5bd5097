"""The order of the layers. Each takes a `Fetch`, calls only the next, and gives a `Page`."""

from collections.abc import Callable
from typing import Protocol

from crawler.fetch.bans import Bans
from crawler.fetch.base import Fetch, Send
from crawler.fetch.blame import Blame
from crawler.fetch.context import Context
from crawler.fetch.cookies import CookieLayer
from crawler.fetch.login import Login
from crawler.fetch.pacing import Pacing
from crawler.fetch.proxying import Proxying
from crawler.fetch.redirects import Redirects
from crawler.fetch.rendering import Rendering
from crawler.fetch.robots import Robots
from crawler.records.page import Page


class Layer(Protocol):
    async def send(self, fetch: Fetch, /) -> Page: ...


def _rendering(below: Send, context: Context) -> Layer:
    context.closing.push_async_callback((layer := Rendering(below, below, context)).close)
    return layer


def _cookies(below: Send, context: Context) -> Layer:
    return CookieLayer(below, lambda name: context.sessions[name].cookies)


LAYERS: tuple[Callable[[Send, Context], Layer], ...] = (
    _rendering,
    Bans,
    Login,
    Redirects,
    Robots,
    Blame,
    Proxying,
    Pacing,
    _cookies,
)


def build(wire: Send, context: Context) -> Send:
    send = wire
    for layer in reversed(LAYERS):
        send = layer(send, context).send
    return send
