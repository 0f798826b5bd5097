"""The order of the layers. Each takes a `Fetch`, calls only layers below it, and gives a `Page`."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import NamedTuple

from crawler.fetch.bans import Bans
from crawler.fetch.base import Send
from crawler.fetch.blame import Blame
from crawler.fetch.context import Context
from crawler.fetch.cookies import CookieLayer
from crawler.fetch.login import Login
from crawler.fetch.network import Network
from crawler.fetch.pacing import Pacing
from crawler.fetch.proxying import Proxying
from crawler.fetch.redirects import Redirects
from crawler.fetch.rendering import Rendering
from crawler.fetch.robots import Robots
from crawler.spider.request import Request


class Past(NamedTuple):
    """What earlier commands have seen work."""

    has_worked: bool
    origins: Callable[[], Awaitable[list[str]]]
    requests: Callable[[str], Awaitable[list[Request]]]


class Chain(NamedTuple):
    send: Send
    bans: Bans  # to be told what the spider made of each page


def build(wire: Send, context: Context, closing: AsyncExitStack, past: Past) -> Chain:
    """Read it from the last line up, to follow a request."""
    cookies = CookieLayer(wire, lambda name: context.sessions[name].cookies)
    pacing = Pacing(cookies.send, context)
    proxying = Proxying(pacing.send, context)
    network = Network(proxying.send, context, past.origins)
    blame = Blame(network, context)
    robots = Robots(blame, Redirects(network.send, context).send, context)
    redirects = Redirects(robots.send, context)
    login = Login(redirects.send, context, past.has_worked)
    bans = Bans(login.send, context, past.requests)
    rendering = Rendering(bans.send, robots.send, context)
    closing.push_async_callback(rendering.close)
    return Chain(rendering.send, bans)
