"""The order of the layers. Each takes a `Fetch`, calls only layers below it, and gives a `Page`."""

from contextlib import AsyncExitStack

from crawler.fetch.base import Send
from crawler.fetch.blame import Blame
from crawler.fetch.cookies import CookieLayer
from crawler.fetch.login import Login
from crawler.fetch.pacing import Pacing
from crawler.fetch.redirects import Redirects
from crawler.fetch.rendering import Rendering
from crawler.fetch.robots import Robots
from crawler.fetch.session import Session
from crawler.hosts.scheduler import Scheduler
from crawler.records.summary import Begun
from crawler.records.work import Tallies
from crawler.settings import Settings
from crawler.spider.hooks import Hooks


def build(
    closing: AsyncExitStack,
    settings: Settings,
    wire: Send,
    scheduler: Scheduler,
    session: Session,
    hooks: Hooks,
    tallies: Tallies,
    begun: Begun,
) -> Send:
    """Read it from the last line up, to follow a request."""
    cookies = CookieLayer(wire, session.cookies)
    pacing = Pacing(cookies.send, settings, scheduler, tallies)
    blame = Blame(pacing.send, settings, scheduler, hooks, tallies)
    files = Redirects(pacing.send, settings, scheduler, hooks.rules)
    robots = Robots(blame, files.send, settings, scheduler, session)
    redirects = Redirects(robots.send, settings, scheduler, hooks.rules)
    login = Login(redirects.send, scheduler, session, hooks, has_worked=begun.totals.done > 0)
    rendering = Rendering(login.send, redirects.send, settings, scheduler, session.cookies, hooks)
    closing.push_async_callback(rendering.close)
    return rendering.send
