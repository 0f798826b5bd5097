"""The order of the layers. Each takes a `Fetch`, calls only layers below it, and gives a `Page`."""

from contextlib import AsyncExitStack

from crawler.fetch.base import Send
from crawler.fetch.blame import Blame
from crawler.fetch.context import Context
from crawler.fetch.cookies import CookieLayer
from crawler.fetch.login import Login
from crawler.fetch.pacing import Pacing
from crawler.fetch.redirects import Redirects
from crawler.fetch.rendering import Rendering
from crawler.fetch.robots import Robots


def build(wire: Send, context: Context, closing: AsyncExitStack, *, has_worked: bool) -> Send:
    """Read it from the last line up, to follow a request."""
    cookies = CookieLayer(wire, context.session.cookies)
    pacing = Pacing(cookies.send, context)
    blame = Blame(pacing.send, context)
    robots = Robots(blame, Redirects(pacing.send, context).send, context)
    redirects = Redirects(robots.send, context)
    login = Login(redirects.send, context, has_worked)
    rendering = Rendering(login.send, redirects.send, context)
    closing.push_async_callback(rendering.close)
    return rendering.send
