"""Doing one download."""

import shutil
from functools import partial
from pathlib import Path

from crawler import urls
from crawler.errors import (
    Postponed,
    Retry,
    Wait,
)
from crawler.fetch.base import Fetch
from crawler.fetch.caching import confirms
from crawler.fetch.context import Context
from crawler.fetch.downloads.saving import FileDownload
from crawler.records import jsontext
from crawler.records.files import pending_folder, tag_of
from crawler.records.page import Page
from crawler.records.work import Claim, Gave, Item, Mode, Outcome
from crawler.spider.request import Request
from crawler.worker.callbacks import Callbacks
from crawler.worker.outcomes import Outcomes
from crawler.worker.responses import Responses, head_of, validated

_OVERWRITTEN = "downloads lost a field of meta that is named url, path, size or sha256"


class Files:
    """The files of a hidden run wait aside until it is accepted."""

    def __init__(
        self,
        context: Context,
        outcomes: Outcomes,
        responses: Responses,
        callbacks: Callbacks,
        is_hidden: bool,
    ) -> None:
        self._settings, self._hooks, self._is_hidden = context.settings, context.hooks, is_hidden
        self._outcomes, self._responses, self._callbacks = outcomes, responses, callbacks

    async def download(self, claim: Claim, started: float, fetch: Fetch) -> Outcome:
        request, job, folder = fetch.request, self._outcomes.job, self._settings.download_dir
        tag = tag_of(job, request.url, request.session)
        aside = pending_folder(folder, job) / str(claim.id) if self._is_hidden else None
        if aside and claim.mode is not Mode.REPLAY:  # a run that was discarded may have left a file
            shutil.rmtree(aside, ignore_errors=True)
        name, max_body = vars(request).get("name"), self._settings.max_body
        fetch.sink = file = FileDownload(Path(folder), tag, name, max_body, aside)
        saved = claim.stored and head_of(claim.stored) if claim.replay else validated(claim)
        saved = saved if saved and file.location(saved).exists() else None
        if claim.replay:
            page = await self._responses.stored(claim)
            if not saved and page.status < 300:
                raise Postponed(Wait.NOT_STORED)
        else:
            fetch.previous = saved
            page = await self._transfer(fetch, file)
        if is_saved := bool(saved and (claim.replay or confirms(page, saved))):
            page = saved or page
        elif ending := await self._responses.ending(claim, started, request, page):
            return ending
        else:
            await self._save(claim, request, page, file, saved)
        own = {"url": urls.without_userinfo(request.url), **await file.describe(page)}
        record = request.meta | own
        # A key from `meta` names what the file belongs to, which may have several.
        has_lent_key = not (request.meta.keys() - own).isdisjoint(self._hooks.rules.key_fields)
        copy_of = self._hooks.rules.identity(request) if has_lent_key else None
        yields = self._callbacks.yields(claim, page.url)
        await self._hooks.thread.call(partial(yields.add_item, record, copy_of=copy_of))
        outcome = self._outcomes.success(claim, started, page.status)
        outcome.items = [_in_place(item, record["path"], file.path(page)) for item in yields.items]
        if any(request.meta.get(name, value) != value for name, value in own.items()):
            yields.tallies["warning", _OVERWRITTEN] += 1
        outcome.tallies = yields.tallies
        outcome.gives = Gave.ITEMS if yields.items else 0
        outcome.fingerprint = int(record["sha256"][:12], 16)
        outcome.fetched, outcome.from_store = not claim.replay, is_saved
        outcome.page = page
        return outcome

    async def _save(
        self, claim: Claim, request: Request, page: Page, file: FileDownload, saved: Page | None
    ) -> None:
        try:
            await self._responses.check(page, request)
            file.check_kind(page, request.url, saved, was_saved=bool(claim.gave))
        except Exception:
            file.discard()
            raise
        await file.publish(page)
        page.content = b""  # the file has it

    async def _transfer(self, fetch: Fetch, file: FileDownload) -> Page:
        try:
            page = await self._responses.fetch(fetch)
        except Retry as setback:
            # A long file over a poor line may break more often than `max_attempts` allows.
            raise Postponed(Wait.PARTIAL) if file.grew else setback from None
        if page.status == 416:
            file.discard()
            raise Retry(cause="wrong range", status=page.status)
        return page


def _in_place(item: Item, location: str, path: Path) -> Item:
    """`process_item` saw the file where it lies now. Readers will find it at `path`."""
    now, then = (jsontext.dump(str(one), "path")[1:-1] for one in (location, path))
    return item._replace(data=item.data.replace(now, then))
