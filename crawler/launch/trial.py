"""One response, or one callback on it, run by the real engine on a scratch database."""

import contextlib
import dataclasses
import logging
import tempfile
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

import httpx

from crawler.errors import CrawlerError, Fail, Setback, UsageError, explain
from crawler.launch.launcher import Launch
from crawler.launch.planning import Options, make_plan
from crawler.records.page import Page
from crawler.records.work import DOWNLOAD, Claim
from crawler.spider.hooks import current_session
from crawler.spider.jobs import Job, Spider, name_of
from crawler.spider.request import Request
from crawler.spider.response import Response
from crawler.spider.rules import Rules
from crawler.spider.thread import outside_loop, stopping_on_error
from crawler.store import locate, trials
from crawler.worker.encoding import Encoder, decode_request
from crawler.worker.parts import Parts, current_parts
from crawler.worker.plan import Plan
from crawler.worker.runner import Runner
from crawler.worker.yields import Seen, Yields

T = TypeVar("T")

log = logging.getLogger("crawler")


class Result(NamedTuple):
    callback: str
    is_stored: bool
    yields: Yields


def parse(cls: type[Job], url: str, callback: str | None, options: Options) -> Result:
    stored = _Stored.of(cls, url, options)
    step = callback or (stored.claim.step if stored.claim else "parse")
    if stored.claim and stored.claim.step == DOWNLOAD:
        raise UsageError(f"{url} is a download, which no callback sees")
    if not stored.plan.has_step(step):
        raise UsageError(f"{cls.__name__} has no callback '{step}'")
    yields = _within_job(stored, partial(_call, stored=stored, step=step))
    return Result(step, stored.page is not None, yields)


def response(cls: type[Job], target: str | Request, options: Options) -> Response:
    """The job's stored one for a URL, or else one that is fetched as the job would fetch it."""
    url, request = (target, None) if isinstance(target, str) else (target.url, target)
    stored = _Stored.of(cls, url, options, wants_page=request is None)

    async def get(job: Spider) -> Response:
        page, sent = await _page(job, stored, request)
        return _runner(job, Rules(job, stored.plan.settings), stored.plan).respond(page, sent)

    return _within_job(stored, get)


class _Stored(NamedTuple):
    """What a job has for one URL."""

    plan: Plan
    url: str
    claim: Claim | None
    page: Page | None

    @classmethod
    def of(cls, job: type[Job], url: str, options: Options, wants_page: bool = True) -> Self:
        name = options.get("job") or name_of(job)
        if not issubclass(job, Spider):
            raise UsageError(f"'{name}' is a batch job, and has no callbacks")
        db = locate(name, options.get("db"))
        claim, page = trials.stored(db, name, url) if wants_page else (None, None)
        try:
            plan = make_plan(job, options)
        except UsageError:
            if not page:
                raise
            plan = make_plan(job, options | {"reparse": True})  # which needs no secrets
        return cls(plan, url, claim, page)


def _within_job(stored: _Stored, action: Callable[[Spider], Awaitable[T]]) -> T:
    plan = stored.plan
    cls = stored.plan.cls
    results = []

    async def start(job: Spider) -> AsyncIterator[Request]:
        fetch = job._fetch
        job._fetch = _refuse if stored.page else job._fetch
        await _prime(cls, job)
        job._fetch = _refuse if plan.reparse else fetch
        job.sitemap_urls = ()
        results.append(await action(job))
        return
        yield

    with tempfile.TemporaryDirectory() as folder:
        trial: Any = type(cls.__name__, (cls,), {"start": start, "check_run": Job.check_run})
        scratch = dataclasses.replace(
            plan, cls=trial, db=f"{folder}/trial.db", input=None, reparse=False
        )
        trials.copy_session(plan.db, scratch.db, scratch)
        if Launch(scratch).run().summary.signal:
            raise KeyboardInterrupt
    return results[0]


async def _refuse(_: Request) -> Response:
    raise Fail("self.fetch needs the job's secrets: give its -a or -s again")


async def _prime(cls: type[Job], job: Job) -> None:
    """Callbacks may use what `start()` sets before its first yield."""
    try:
        if isinstance(source := outside_loop(cls.start, job), AsyncIterable):
            await anext(aiter(source), None)
        else:
            with contextlib.suppress(StopIteration):
                outside_loop(next, iter(source or ()))
    except Exception as error:
        log.info("going on without start(): %s", explain(error)[1])


def _runner(job: Spider, rules: Rules, plan: Plan) -> Runner:
    return Runner(Encoder(job, rules, plan.stages, plan.largest_value), plan.settings)


async def _page(
    job: Spider, stored: _Stored, request: Request | None = None
) -> tuple[Page, Request]:
    if request is None:
        request = decode_request(stored.claim, job) if stored.claim else Request(stored.url)
    current_session.set(request.session)
    try:
        page = stored.page or (await job.fetch(request))._page
    except (httpx.HTTPError, Setback) as error:
        raise CrawlerError(f"cannot fetch {stored.url}: {error}") from None
    return page, request


async def _call(job: Spider, stored: _Stored, step: str) -> Yields:
    page, request = await _page(job, stored)
    rules = Rules(job, stored.plan.settings)
    runner = _runner(job, rules, stored.plan)
    response = runner.respond(page, request)
    request.callback = getattr(job, step, step)
    if not rules.accepts(page.status):
        raise CrawlerError(f"{stored.url} gave HTTP {page.status}, which reaches no callback")
    depth = stored.claim.depth if stored.claim else 0
    yields = runner.yields(step, depth, page.url, request.session, Seen())
    current_parts.set(Parts(page.parts, page.fetched, may_fetch=True))
    with stopping_on_error(f"{step}()", CrawlerError):
        if rest := runner.run(step, response, yields):
            await rest
    for reason, count in response.dropped.items():
        yields.tallies["dropped", reason] += count
    return yields
