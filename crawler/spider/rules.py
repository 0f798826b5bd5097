"""The attributes by which a job steers the engine, checked and normalised."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

from w3lib.encoding import resolve_encoding

from crawler import urls
from crawler.errors import UsageError
from crawler.options.settings import Settings, as_list
from crawler.spider.jobs import Job
from crawler.spider.request import Request

_hostnames = lru_cache(maxsize=1)(urls.hostnames)


class Rules:
    def __init__(self, job: Job, settings: Settings) -> None:
        self._job = job
        self.scope = settings.scope()
        self.reread()

    def reread(self) -> None:
        """`start()` may set any of them."""
        job = self._job
        self.key_fields = as_list(job.item_key)
        self.ignore_fields = as_list(job.ignore_fields)
        listed = tuple(as_list(getattr(job, "allowed_domains", ())))
        self.domains = _hostnames(listed, "allowed_domains")
        self.statuses = _statuses(getattr(job, "accept_statuses", ()))
        self.encoding = job.encoding and resolve_encoding(job.encoding)
        if job.encoding and not self.encoding:
            raise UsageError(f"the spider's encoding {job.encoding!r} is unknown")

    @cached_property
    def start_urls(self) -> list[str]:
        return [*_start_urls(self._job)]

    @cached_property
    def _with_userinfo(self) -> dict[str, str]:
        """The first start URL of each origin that has a user name."""
        return {urls.origin(url): url for url in reversed(self.start_urls) if urls.userinfo(url)}

    def authorised(self, request: Request, source: str) -> Request:
        """With the password that `source`, or else a start URL, has for its origin."""
        if request.flaw or not ("@" in source or self._with_userinfo):
            return request
        url = urls.lend_userinfo(source, request.url)
        url = urls.lend_userinfo(self._with_userinfo.get(urls.origin(url), ""), url)
        return request if url == request.url else request.at(url)

    def identity(self, request: Request) -> str:
        url = self.scope.ignored.strip(request.url)
        return (request if url == request.url else request.at(url)).identity

    def accepts(self, status: int) -> bool:
        """Whether a response with this status reaches its callback."""
        return 200 <= status < 300 or status in self.statuses


def _start_urls(job: Job) -> Iterator[str]:
    listed = vars(job).get("start_urls", getattr(type(job), "start_urls", ()))
    for written in listed if isinstance(listed, list | tuple) else [listed]:
        with suppress(ValueError):  # seeding refuses it
            if not urls.flaw(url := urls.resolve(str(written))):
                yield url


def _statuses(written: Any) -> frozenset[int]:
    try:
        listed = as_list(str(written)) if isinstance(written, str | int) else written
        return frozenset(map(int, listed))
    except (TypeError, ValueError):
        raise UsageError(f"accept_statuses must list numbers, not {written!r}") from None
