"""The order of the layers. Each takes a `Fetch`, calls only the next, and gives a `Page`.

A layer that the job has no use for is left out.
"""

from collections.abc import Callable
from typing import Protocol

from crawler.fetch.base import Fetch, Send
from crawler.fetch.context import Context
from crawler.fetch.cookies.jars import CookieLayer
from crawler.fetch.layers.bans import Bans
from crawler.fetch.layers.blame import Blame
from crawler.fetch.layers.login import Login
from crawler.fetch.layers.pacing import Pacing
from crawler.fetch.layers.proxying import Proxying
from crawler.fetch.layers.redirects import Redirects
from crawler.fetch.layers.rendering import Rendering
from crawler.fetch.layers.robots import Robots
from crawler.records.page import Page


class Layer(Protocol):
    async def send(self, fetch: Fetch, /) -> Page: ...


def _rendering(below: Send, context: Context) -> Layer:
    layer = Rendering(below, below, context)
    context.closing.push_async_callback(layer.close)
    return layer


def _login(below: Send, context: Context) -> Layer | None:
    return Login(below, context) if context.hooks.signs_in or context.hooks.checks_login else None


def _proxying(below: Send, context: Context) -> Layer | None:
    return Proxying(below, context) if context.proxies.are_any else None


def _cookies(below: Send, context: Context) -> Layer:
    return CookieLayer(below, lambda name: context.sessions[name].cookies)


LAYERS: tuple[Callable[[Send, Context], Layer | None], ...] = (
    _rendering,
    Bans,
    _login,
    Redirects,
    Robots,
    Blame,
    _proxying,
    Pacing,
    _cookies,
)


def build(wire: Send, context: Context) -> Send:
    send = wire
    for make in reversed(LAYERS):
        if layer := make(send, context):
            send = layer.send
    return send
