"""What user code yields to ask for work: `Request`, `Download` and `Task`."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, NoReturn, Self, TypedDict
from urllib.parse import urlencode

from crawler import urls
from crawler.errors import UsageError
from crawler.memory.cache import lazy
from crawler.options import scrapy
from crawler.options.settings import as_list, seconds_in
from crawler.records import jsontext
from crawler.records.work import IN_SESSION
from crawler.text.secrets import redact
from crawler.urls import patterns
from crawler.urls.referrers import Referrer

Callback = Callable[..., Any] | str | None
Age = float | str | timedelta | None
FormData = Mapping[str, Any] | Sequence[tuple[str, Any]]

_HAS_SCHEME = re.compile(r"\s*[A-Za-z][A-Za-z0-9+.-]*:")
_MAX_PRIORITY = 2**31 - 1


class Options(TypedDict, total=False):
    """The keyword arguments of `Request`, for the methods that make one."""

    errback: Callback
    method: str
    headers: Mapping[str, str | None] | None
    data: FormData | str | bytes | None
    json: Any
    meta: Mapping[str, Any] | None
    priority: int
    key: str | None
    session: str | None
    body_types: str | Sequence[str] | None
    render: bool | Literal["optional"]
    wait_for: str | None
    actions: Callback
    capture: str | Sequence[str]
    screenshot: bool
    max_age: Age
    ignore_include: bool
    reuse: bool


class Request:
    """A page to fetch, and the spider's method that receives it.

    `data` is a form (a mapping or pairs) or a raw body. `meta` is JSON, decimals and dates.
    Of one host's pages, higher `priority` goes first. `render` loads the page in a browser, which
    waits for the selector `wait_for` and runs the spider's async method `actions` on the Playwright
    page. It keeps the responses to URLs that match `capture`, and can take a `screenshot`.
    The method `errback` gets a `Failure` if the page fails for good. With `body_types`, a body of
    any other media type is not downloaded, and the response has none. `session` names its cookies
    and login: None is that of the page at hand, and "" is the default one. A refresh replays the
    stored response until it is `max_age` old, in seconds or as in "30d". The setting `include` does
    not bar a request with `ignore_include`. One with `reuse` and a `key` of its own is never sent:
    it gets the response of the plain request for its URL.
    """

    flaw: str | None = None  # why this request will be dropped and counted
    confined = False  # its redirects must stay on its site
    referrer: Referrer | None = None
    meta_is_data = False  # it holds an input file's columns, or a download's fields
    # A page's links leave these defaults to the class, which makes each a third of the size.
    callback: Callback = None
    errback: Callback = None
    method = "GET"
    body = b""
    priority = 0
    key: str | None = None
    session: str | None = None
    body_types: list[str] | None = None
    capture: Sequence[str] = []
    screenshot = False
    render: bool | Literal["optional"] = False
    wait_for: str | None = None
    actions: Callback = None
    max_age: float | None = None
    ignore_include = False
    reuse = False
    lastmod: str | None = None  # what its sitemap says

    def __init__(
        self,
        url: str,
        callback: Callback = None,
        *,
        errback: Callback = None,
        method: str = "GET",
        headers: Mapping[str, str | None] | None = None,
        data: FormData | str | bytes | None = None,
        json: Any = None,
        meta: Mapping[str, Any] | None = None,
        priority: int = 0,
        key: str | None = None,
        session: str | None = None,
        body_types: str | Sequence[str] | None = None,
        render: bool | Literal["optional"] = False,
        wait_for: str | None = None,
        actions: Callback = None,
        capture: str | Sequence[str] = (),
        screenshot: bool = False,
        max_age: Age = None,
        ignore_include: bool = False,
        reuse: bool = False,
        **unknown: NoReturn,
    ) -> None:
        for name in unknown:
            hint = f"; use {scrapy.OPTIONS[name]}" if name in scrapy.OPTIONS else ""
            raise UsageError(f"a Request has no option '{name}'{hint}")
        self.url = str(url)
        try:
            self.url = urls.resolve(self.url)
            self.flaw = urls.flaw(self.url)
        except ValueError:
            if not _HAS_SCHEME.match(self.url):
                raise UsageError(
                    f"the URL {redact(self.url)[:200]!r} has no scheme; "
                    "begin it with https:// or http://"
                ) from None
            self.flaw = urls.INVALID
        if not isinstance(priority, int) or abs(priority) > _MAX_PRIORITY:
            raise UsageError(f"priority must be a 32-bit integer, not {priority!r}")
        self.callback = callback
        self.errback = errback
        self.method = method.upper()
        self.headers = {name.title(): str(value) for name, value in _given(headers or {})}
        self.body = self._encode_body(data, json)
        self.meta = dict(meta or {})
        self.priority = int(priority)
        self.key = None if key is None else str(key)
        self.session = None if session is None else str(session)
        if self.session and not self.session.isprintable():
            raise UsageError(f"a session's name must be printable, not {session!r}")
        self.body_types = None if body_types is None else [*map(str.lower, as_list(body_types))]
        self.capture = [*map(patterns.checked, [capture] if isinstance(capture, str) else capture)]
        self.screenshot = screenshot
        self.render = render or wait_for is not None or bool(actions or capture or screenshot)
        if self.render and not self.flaw:
            self.url += urls.view(str(url))
        self.wait_for = wait_for
        self.actions = actions
        self.max_age = _seconds(max_age)
        if reuse and key is None:
            raise UsageError("a Request with reuse=True needs a key, to tell it from the plain one")
        self.ignore_include = bool(ignore_include)
        self.reuse = bool(reuse)

    @property
    def site(self) -> str:
        """Its host and port, without `www.`. It is empty if the request has a `flaw`."""
        return "" if self.flaw else urls.site(self.url)

    @lazy
    def meta(self) -> dict[str, Any]:
        return {}

    @lazy
    def headers(self) -> dict[str, str]:
        return {}

    def _encode_body(self, data: FormData | str | bytes | None, json: Any) -> bytes:
        if json is not None:
            if data is not None:
                raise UsageError("a Request takes data or json, not both")
            self.headers.setdefault("Content-Type", "application/json")
            return jsontext.dump(json, "json").encode()
        if data is None or isinstance(data, bytes):
            return data or b""
        if isinstance(data, str):
            return data.encode()
        self.headers.setdefault("Content-Type", "application/x-www-form-urlencoded")
        fields = [
            (name, [one for one in value if one is not None])
            if isinstance(value, list | tuple)
            else (name, value)
            for name, value in _given(data)
        ]
        return urlencode(fields, doseq=True).encode()

    @property
    def identity(self) -> str:
        """Requests with equal identities are one piece of work."""
        return self._subject() + IN_SESSION + self.session if self.session else self._subject()

    def _subject(self) -> str:
        if self.key is not None:
            return self.key
        url = urls.canonical(self.url)
        if self.method == "GET" and not self.body:
            return url
        return f"{self.method} {url} {hashlib.blake2b(self.body, digest_size=16).hexdigest()}"

    def check_meta(self, inherited: Mapping[str, Any]) -> None:
        if not self.meta_is_data and (refusal := scrapy.meta_refusal(self.meta, inherited)):
            raise UsageError(refusal)

    @staticmethod
    def template(callback: Callback, options: Mapping[str, Any]) -> "Request":
        """A request that is yet to be given its URL with `at`."""
        request = _lean(Request(_BLANK.url, **options)) if options else _BLANK.at("")
        if callback:
            request.callback = callback
        return request

    def at(self, url: str, flaw: str | None = None) -> Self:
        """A copy for another resolved URL, at a fraction of the constructor's cost."""
        twin = object.__new__(type(self))
        twin.__dict__ = fields = self.__dict__.copy()
        fields["url"] = url
        if flaw or self.flaw:
            fields["flaw"] = flaw
        if "meta" in fields:
            fields["meta"] = fields["meta"].copy()
        if "headers" in fields:
            fields["headers"] = fields["headers"].copy()
        return twin

    def inheriting(self, session: str | None) -> Self:
        """Itself if it names a session, or else a copy in this one."""
        if self.session is not None or session is None:
            return self
        twin = self.at(self.url, self.flaw)
        twin.session = session
        return twin

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.method} {redact(self.url)}>"


def _given(fields: FormData) -> list[tuple[str, Any]]:
    """Without those that are None, which would be sent as that word."""
    pairs = fields.items() if isinstance(fields, Mapping) else fields
    return [(name, value) for name, value in pairs if value is not None]


def _seconds(age: Age) -> float | None:
    if age is None:
        return None
    seconds = age.total_seconds() if isinstance(age, timedelta) else seconds_in(str(age))
    if seconds is None or seconds < 0:
        raise UsageError(
            f'max_age must be seconds, or a duration such as "12h" or "30d", not {age!r}'
        )
    return seconds


def _lean(request: Request) -> Request:
    defaults = {**vars(Request), "meta": {}, "headers": {}}
    request.__dict__ = {k: v for k, v in vars(request).items() if defaults.get(k, ...) != v}
    return request


_BLANK = _lean(Request("http://blank/"))


class Download(Request):
    """A file to save. Its item has `url`, `path`, `size`, `sha256` and the fields of `meta`."""

    meta_is_data = True

    def __init__(
        self,
        url: str,
        *,
        name: str | None = None,
        errback: Callback = None,
        headers: Mapping[str, str | None] | None = None,
        meta: Mapping[str, Any] | None = None,
        priority: int = 0,
        session: str | None = None,
        max_age: Age = None,
    ) -> None:
        super().__init__(
            url,
            errback=errback,
            headers=headers,
            meta=meta,
            priority=priority,
            session=session,
            max_age=max_age,
        )
        self.name = name

    @property
    def identity(self) -> str:
        return f"download {super().identity}"


@dataclass
class Task:
    """One unit of a batch job. It begins at `stage`, or else at the job's first."""

    key: str
    payload: Any = None
    stage: str | None = None
    attempt: int = 1

    def __post_init__(self) -> None:
        if not isinstance(self.key, str | int) or self.key == "":
            raise UsageError(f"a task's key must be text or an integer, not {self.key!r}")
        self.key = str(self.key)
