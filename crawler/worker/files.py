"""Doing one download."""

import asyncio
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, TypeVar

from crawler import urls
from crawler.errors import (
    Postponed,
    Retry,
    Wait,
)
from crawler.fetch.base import Fetch
from crawler.fetch.caching import confirms
from crawler.fetch.context import Context
from crawler.fetch.downloads.placing import Place
from crawler.fetch.downloads.saving import FileDownload, writing_in
from crawler.records import jsontext
from crawler.records.files import pending_folder, tag_in, tag_of
from crawler.records.page import Page
from crawler.records.work import Claim, Gave, Item, Mode, Outcome
from crawler.spider.request import Request
from crawler.worker.callbacks import Callbacks
from crawler.worker.outcomes import Outcomes
from crawler.worker.responses import Responses, head_of, validated

T = TypeVar("T")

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
        self._settings = context.settings
        self._hooks = context.hooks
        self._is_hidden = is_hidden
        self._outcomes = outcomes
        self._responses = responses
        self._callbacks = callbacks
        self._folder = context.downloads

    async def download(self, claim: Claim, started: float, fetch: Fetch) -> Outcome:
        request = fetch.request
        job = self._outcomes.job
        tag = tag_of(job, request.url, request.session)
        aside = f"{pending_folder(job)}/{claim.id}" if self._is_hidden else None
        name = vars(request).get("name")
        place = Place(self._folder, tag, name, aside, self._name_of)
        if aside and claim.mode is not Mode.REPLAY:  # a run that was discarded may have left a file
            await self._in_thread(place.clear_aside)
        fetch.sink = file = FileDownload(self._folder, tag, name, self._settings.max_body)
        saved = claim.stored and head_of(claim.stored) if claim.uses_stored else validated(claim)
        is_there = await self._in_thread(partial(place.has, saved)) if saved else False
        saved = saved if is_there else None
        if claim.uses_stored:
            page = await self._responses.stored(claim)
            if not saved and page.status < 300:
                raise Postponed(Wait.NOT_STORED)
        else:
            fetch.previous = saved
            page = await self._transfer(fetch, file)
        if is_saved := bool(saved and (claim.uses_stored or confirms(page, saved))):
            page = saved or page
            described = await self._in_thread(partial(place.describe, page))
        elif ending := await self._responses.ending(claim, started, request, page):
            return ending
        else:
            described = await self._save(claim, request, page, file, place, saved)
        own = {"url": urls.without_userinfo(request.url), **described}
        record = request.meta | own
        # A key from `meta` names what the file belongs to, which may have several.
        has_lent_key = not (request.meta.keys() - own).isdisjoint(self._hooks.rules.key_fields)
        copy_of = self._hooks.rules.identity(request) if has_lent_key else None
        yields = self._callbacks.yields(claim, page.url)
        await self._hooks.thread.call(partial(yields.add_item, record, copy_of=copy_of))
        outcome = self._outcomes.success(claim, started, page.status)
        location = described["path"]
        outcome.items = [_in_place(item, location, place.final(location)) for item in yields.items]
        if any(request.meta.get(name, value) != value for name, value in own.items()):
            yields.tallies["warning", _OVERWRITTEN] += 1
        outcome.tallies = yields.tallies
        outcome.gives = Gave.ITEMS if yields.items else 0
        outcome.fingerprint = int(record["sha256"][:12], 16)
        outcome.fetched = not claim.uses_stored
        outcome.from_store = is_saved
        outcome.page = page
        return outcome

    async def _save(
        self,
        claim: Claim,
        request: Request,
        page: Page,
        file: FileDownload,
        place: Place,
        saved: Page | None,
    ) -> dict[str, Any]:
        def take() -> dict[str, Any]:
            place.check_kind(page, request.url, saved, was_saved=bool(claim.gave))
            file.finish()
            return place.take(file.part, page)

        try:
            await self._responses.check(page, request)
            described = await self._in_thread(take)
        except Postponed:  # another process has the part
            raise
        except Exception:
            file.discard()
            raise
        page.content = b""  # the file has it
        return described

    async def _in_thread(self, function: Callable[[], T]) -> T:
        with writing_in(self._folder):
            return await asyncio.to_thread(function)

    def _name_of(self, tag: str) -> str | None:
        return self._names.get(tag)

    @cached_property
    def _names(self) -> dict[str | None, str]:
        return {tag_in(name): name for name in self._folder.names()}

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


def _in_place(item: Item, location: str, path: str) -> Item:
    """`process_item` saw the file where it lies now. Readers will find it at `path`."""
    now, then = (jsontext.dump(one, "path")[1:-1] for one in (location, path))
    return item._replace(data=item.data.replace(now, then))
