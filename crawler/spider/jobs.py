"""The classes that users subclass."""

import inspect
from collections.abc import (
    AsyncIterable,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import msgspec

from crawler.errors import UsageError
from crawler.options import scrapy
from crawler.options.settings import Settings, as_list
from crawler.records.last_run import LastRun
from crawler.spider.request import Request, Task
from crawler.spider.response import Response

if TYPE_CHECKING:
    import httpx


class Run(Protocol):
    """What `check_run` gets. Each method streams dicts, and may be called again."""

    number: int

    def items(self) -> Iterator[dict[str, Any]]:
        """What readers will get if this run is accepted."""

    def previous(self) -> Iterator[dict[str, Any]]:
        """The items of the last accepted run; none for a first crawl."""

    def changes(self) -> Iterator[dict[str, Any]]:
        """The difference, as `export --changes` gives it."""


class Job:
    """What spiders and batch jobs share. Every hook but those for items may be `async def`."""

    name: ClassVar[str] = ""
    # They are laid over its bases'. On an instance, these are all the values in force.
    settings: ClassVar[Mapping[str, Any]] = {}
    stages: ClassVar[Sequence[str]] = ()
    item_key: str | Sequence[str] | None = None
    item_fault: str | None = None  # what each item is, if items are bad news: "broken link"
    ignore_fields: str | Sequence[str] = ()
    accept_statuses: Iterable[int] = ()
    encoding: str | None = None
    key_column: str | None = None
    varying_arguments: ClassVar[str | Sequence[str]] = ()  # the `-a` that a refresh may change
    # The last accepted run that left nothing undone. It stays the same until the next refresh.
    last_run: LastRun | None = None

    _seeds_once: ClassVar[bool] = False
    _fetch: Callable[[Request], Awaitable[Response]] | None = None  # supplied by the engine

    def __init__(self, **arguments: Any) -> None:
        vars(self).update(arguments)

    def start(self) -> Iterable[Request | Task | str] | AsyncIterable[Request | Task | str]:
        """Yield the first work. It is streamed, and runs on every run; known keys are ignored."""
        return ()

    async def fetch(self, request: str | Request) -> Response:
        """Fetch with the session's cookies and the limits.

        In a callback the response is part of its page: it is checked, counted and stored with that.
        In a stage or a callback, a 5xx, 408 or 429 that is not accepted ends the attempt.
        """
        if self._fetch is None:
            raise UsageError("self.fetch works only while the job is running")
        return await self._fetch(request if isinstance(request, Request) else Request(request))

    def transport(self) -> Any:
        """May return an `httpx.AsyncBaseTransport`, which then sends every request."""

    def on_open(self) -> Any:
        """Runs first, once in each worker process."""

    def on_close(self) -> Any:
        """Runs last in each worker process, unless that is killed."""

    def login(self, *session: Any, **_: Any) -> Any:
        """Sign in with `self.fetch`: before a session's first page, and after `logged_out`.

        Write `login(self)`, or `login(self, session)` to get its name (None for the default one).
        """

    def prepare_request(self, request: "httpx.Request") -> Any:
        """Change a request in place just before it is sent. The changes are not stored."""

    def process_item(self, item: dict[str, Any]) -> Any:
        """Return the item to store, or None to drop it. An exception fails its page or task."""
        return item

    def item_content(self, item: dict[str, Any]) -> Any:
        """What makes two items copies, of which one is kept. `item_key` takes its place."""

    def check_run(self, run: Run) -> Any:
        """Raise `Fail` to hold a run that is about to be accepted."""


class Spider(Job):
    """Crawls from `start_urls` and `sitemap_urls`. Callbacks yield items, requests and tasks."""

    start_urls: Sequence[str] = ()
    sitemap_urls: Sequence[str] = ()
    allowed_domains: Sequence[str] = ()

    def start(self) -> Iterable[Request | Task | str] | AsyncIterable[Request | Task | str]:
        return [self.start_urls] if isinstance(self.start_urls, str) else self.start_urls

    def parse(self, response: Response) -> Any:
        """The default callback."""
        raise NotImplementedError(f"{type(self).__name__} has no parse method")

    def check_response(self, response: Response) -> Any:
        """Sees each response, of any status, before its callback. May raise what a callback may."""

    def logged_out(self, response: Response) -> Any:
        """Whether this response shows that the session has ended."""
        return False


class Batch(Job):
    """Runs each `Task` through the methods named in `stages`."""

    stages: ClassVar[Sequence[str]] = ("process",)


def name_of(cls: type[Job]) -> str:
    return str(cls.name or cls.__name__.lower())


def settings_of(cls: type[Job]) -> dict[str, Any]:
    """Its own, laid over its bases'."""
    merged: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        if not isinstance(own := vars(base).get("settings", {}), Mapping):
            raise UsageError(f"the class's settings must be a dict, not {type(own).__name__}")
        merged |= {str(name).strip().lower(): value for name, value in own.items()}
    return merged


def stages_of(cls: type[Job]) -> tuple[str, ...]:
    stages = tuple(as_list(cls.stages))
    for stage in stages:
        if stage != "fetch" and hasattr(Job, stage):
            raise UsageError(
                f"a stage cannot be called '{stage}', which {cls.__name__} uses itself"
            )
        if getattr(cls, stage, None) in (None, Job.fetch):
            raise UsageError(f"{cls.__name__} lists the stage '{stage}' but has no such method")
        if stages.count(stage) > 1:
            raise UsageError(f"{cls.__name__} lists the stage '{stage}' twice")
    return stages


def instantiate(
    cls: type[Job],
    arguments: Mapping[str, Any],
    settings: Settings,
    last_run: LastRun | None = None,
) -> Job:
    """Arguments become attributes, except those that `__init__` asks for by name."""
    for name, instead in scrapy.ATTRIBUTES.items():
        if hasattr(cls, name):
            raise UsageError(f"{cls.__name__} has Scrapy's `{name}`, which is {instead} here")
    if scrapy.has_closed(cls):
        raise UsageError(f"{cls.__name__} has Scrapy's `closed`, which is `on_close` here")
    asked = inspect.signature(cls.__init__).parameters
    rest = {name: value for name, value in arguments.items() if name not in asked}
    job = cls.__new__(cls)
    vars(job)["last_run"] = last_run
    vars(job).update(arguments)
    put_in_force(job, settings)
    cls.__init__(job, **{name: value for name, value in arguments.items() if name in asked})
    for name, value in rest.items():
        setattr(job, name, value)
    return job


def put_in_force(job: Job, settings: Settings) -> None:
    vars(job)["settings"] = MappingProxyType(msgspec.structs.asdict(settings))


def hook(job: Job, name: str) -> Callable[..., Any] | None:
    """The method, if the user's class supplies its own."""
    method = getattr(job, name, None)
    return None if getattr(method, "__func__", None) is getattr(Spider, name) else method
