"""One callback on one response, run by the real engine on a scratch database."""

import contextlib
import dataclasses
import logging
import tempfile
from collections.abc import AsyncIterable, AsyncIterator
from typing import Any, NamedTuple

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
from crawler.worker.plan import Plan
from crawler.worker.runner import Runner
from crawler.worker.yields import Seen, Yields

log = logging.getLogger("crawler")


class Result(NamedTuple):
    callback: str
    is_stored: bool
    yields: Yields


def parse(cls: type[Job], url: str, callback: str | None, options: Options) -> Result:
    name = options.get("job") or name_of(cls)
    if not issubclass(cls, Spider):
        raise UsageError(f"'{name}' is a batch job, and has no callbacks")
    claim, page = trials.stored(locate(name, options.get("db")), name, url)
    try:
        plan = make_plan(cls, options)
    except UsageError:
        if not page:
            raise
        plan = make_plan(cls, options | {"reparse": True})  # which needs no secrets
    step = callback or (claim.step if claim else "parse")
    if claim and claim.step == DOWNLOAD:
        raise UsageError(f"{url} is a download, which no callback sees")
    if not plan.has_step(step):
        raise UsageError(f"{cls.__name__} has no callback '{step}'")
    results = []

    async def start(job: Spider) -> AsyncIterator[Request]:
        fetch, job._fetch = job._fetch, _refuse if page else job._fetch
        await _prime(cls, job)
        job._fetch, job.sitemap_urls = _refuse if plan.reparse else fetch, ()
        results.append(await _call(job, plan, step, url, claim, page))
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
    return Result(step, page is not None, results[0])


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


async def _call(
    job: Spider, plan: Plan, step: str, url: str, claim: Claim | None, page: Page | None
) -> Yields:
    rules = Rules(job, plan.settings)
    if claim:
        request = decode_request(claim._replace(step=step), job)
    else:
        request = Request(url, getattr(job, step))
    current_session.set(request.session)
    try:
        page = page or (await job.fetch(request))._page
    except (httpx.HTTPError, Setback) as error:
        raise CrawlerError(f"cannot fetch {url}: {error}") from None
    if not rules.accepts(page.status):
        raise CrawlerError(f"{url} gave HTTP {page.status}, which reaches no callback")
    runner = Runner(Encoder(job, rules, plan.stages, plan.largest_value), plan.settings)
    response = runner.respond(page, request)
    yields = runner.yields(step, claim.depth if claim else 0, page.url, request.session, Seen())
    with stopping_on_error(f"{step}()", CrawlerError):
        if rest := runner.run(step, response, yields):
            await rest
    for reason, count in response.dropped.items():
        yields.tallies["dropped", reason] += count
    return yields
