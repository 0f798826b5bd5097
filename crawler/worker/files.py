"""Doing one download."""

from functools import partial
from pathlib import Path

from crawler import urls
from crawler.errors import (
    Postponed,
    Retry,
    Wait,
)
from crawler.fetch.base import Fetch
from crawler.fetch.context import Context
from crawler.fetch.downloads import FileDownload
from crawler.records.page import Page
from crawler.records.work import (
    IN_SESSION,
    Claim,
    Mode,
    Outcome,
    digest,
)
from crawler.worker.callbacks import Callbacks
from crawler.worker.outcomes import Outcomes
from crawler.worker.responses import Responses, confirms, head_of


class Files:
    def __init__(
        self, context: Context, outcomes: Outcomes, responses: Responses, callbacks: Callbacks
    ) -> None:
        self._settings, self._hooks = context.settings, context.hooks
        self._outcomes, self._responses, self._callbacks = outcomes, responses, callbacks

    async def download(self, claim: Claim, started: float, fetch: Fetch) -> Outcome:
        request = fetch.request
        owner = IN_SESSION + request.session if request.session else ""
        tag = digest(f"{self._outcomes.job} {request.url}{owner}").hex()[:16]
        folder, name = Path(self._settings.download_dir), vars(request)["name"]
        fetch.sink = file = FileDownload(folder, tag, name, self._settings.max_body)
        saved = claim.stored and head_of(claim.stored)
        saved = saved if saved and file.path(saved).exists() else None
        if claim.mode != Mode.REPLAY:
            fetch.previous = saved if claim.mode == Mode.REVISIT else None
            page = await self._transfer(fetch, file)
        elif saved:
            page = saved
        else:
            raise Postponed(Wait.NOT_STORED)
        if saved and (page is saved or confirms(page, saved)):
            page = saved
        elif ending := await self._responses.ending(claim, started, request, page):
            return ending
        else:
            await self._responses.check(page, request)
            await file.publish(page)
        record = {**request.meta, "url": urls.without_userinfo(request.url)}
        record |= await file.describe(page)
        yields = self._callbacks.yields(claim, page.url)
        await self._hooks.thread.call(partial(yields.add, record))
        outcome = self._outcomes.success(claim, started, page.status)
        outcome.items, outcome.page, outcome.fetched = yields.items, page, claim.mode != Mode.REPLAY
        return outcome

    async def _transfer(self, fetch: Fetch, file: FileDownload) -> Page:
        fetch.request.headers |= file.headers()
        try:
            page = await self._responses.fetch(fetch)
        except Retry as setback:
            # A long file over a poor line may break more often than `max_attempts` allows.
            raise Postponed(Wait.PARTIAL) if file.grew else setback from None
        if page.status == 416:
            file.discard()
            raise Retry(cause="wrong range", status=page.status)
        return page
