"""Requests, tasks and items as the plain rows that the store takes, and back."""

import inspect
import json
import sys
from collections.abc import Mapping
from dataclasses import is_dataclass
from functools import lru_cache
from typing import Any

from crawler import urls
from crawler.errors import BadResult, Fail, UsageError
from crawler.records import fieldtypes, jsontext
from crawler.records.request import Spec
from crawler.records.work import (
    DOWNLOAD,
    IN_SESSION,
    LAST,
    SITEMAP,
    Claim,
    Entry,
    Item,
    Tallies,
    checksum,
    content_key,
    digest,
    number,
    stage_queue,
    task_digest,
)
from crawler.spider.jobs import Job, hook
from crawler.spider.request import Callback, Download, Request, Task
from crawler.spider.rules import Rules
from crawler.text.printing import printable
from crawler.urls.referrers import DEFAULT, Referrer

_IN_COLUMNS = frozenset({"url", "callback", "confined", "priority", "max_age", "lastmod"})
_date_number = lru_cache(maxsize=1024)(number)


def is_item(value: Any) -> bool:
    return isinstance(value, dict | Mapping) or is_dataclass(value) or hasattr(value, "model_dump")


class Encoder:
    """`largest` is the most bytes that the database takes in one value."""

    def __init__(self, job: Job, rules: Rules, stages: tuple[str, ...], largest: int) -> None:
        self.job = job
        self.rules = rules
        self._stages = stages
        self._largest = largest
        self._process = hook(job, "process_item")
        self._content = hook(job, "item_content")
        self.hides_copies = self._content is not None
        if inspect.iscoroutinefunction(self._process):
            raise UsageError("process_item must be a plain def; do slow work in a stage")

    def _dump(self, value: Any, what: str) -> str:
        text = jsontext.dump(value, what)
        if len(text) * 4 > self._largest and len(text.encode()) > self._largest:
            reason = f"{what} is over this database's limit of {self._largest:,} bytes"
            raise BadResult(reason, cause="too large to store")
        return text

    def _method_name(self, callback: Callback) -> str:
        name = callback if isinstance(callback, str) else getattr(callback, "__name__", "")
        method = getattr(self.job, name, None)
        if not (isinstance(callback, str) or callable(callback)):
            raise UsageError(
                "pass the callback itself, as in callback=self.book, without calling it"
            )
        same = isinstance(callback, str) or callback in (method, getattr(method, "__func__", None))
        if name != SITEMAP and not (callable(method) and same):
            raise UsageError(
                f"the callback {name or callback!r} is not a method of {type(self.job).__name__}; "
                "callbacks are stored by name, so pass values in meta"
            )
        return name

    def request(
        self,
        request: Request,
        depth: int = 0,
        local: bool = False,
        via: str | None = None,
        referrer: Referrer | None = None,
        parent_url: str | None = None,
        identity: str | None = None,
    ) -> Entry:
        """`via` is the URL that redirects to it. `parent_url` is what its claim will know."""
        if isinstance(request, Download):
            step = DOWNLOAD
        else:
            step = self._method_name(request.callback) if request.callback else "parse"
        identity = identity or self.rules.identity(request)
        url = request.url
        plain_identity = self.rules.scope.ignored.identity(url)
        referred: list[str] = []
        if referrer and referrer != (parent_url, DEFAULT):
            referred.append(referrer.policy)
            if referrer.url != parent_url:
                referred.append(referrer.url)
        spec = None
        if via or referred or not vars(request).keys() <= _IN_COLUMNS:
            own_key = identity.removesuffix(IN_SESSION + (request.session or ""))
            spec = self._spec(request)._replace(
                via=via,
                referrer=referred or (),
                key=printable(own_key) if request.session and own_key != plain_identity else None,
            )
        return Entry(
            digest=digest(identity),
            queue=sys.intern(urls.site(url)),
            key=None if identity == plain_identity else printable(identity),
            url=url,
            step=step,
            spec=spec.pack(self._dump) if spec else None,
            depth=depth,
            priority=request.priority,
            confined=request.confined,
            local=local,
            max_age=request.max_age,
            checksum=_date_number(request.lastmod) if request.lastmod else None,
        )

    def _spec(self, request: Request) -> Spec:
        return Spec(
            method=request.method,
            headers=request.headers,
            body=request.body,
            meta=request.meta,
            errback=self._method_name(request.errback) if request.errback else None,
            body_types=request.body_types,
            render=request.render,
            wait_for=request.wait_for,
            actions=self._method_name(request.actions) if request.actions else None,
            capture=request.capture,
            screenshot=request.screenshot,
            ignore_include=request.ignore_include,
            reuse=request.reuse,
            name=vars(request).get("name"),
            session=request.session or None,
        )

    def task(self, task: Task) -> Entry:
        """A payload that cannot be stored fails its task alone."""
        if not self._stages:
            raise UsageError(f"{type(self.job).__name__} yields a Task, but lists no stages")
        stage = task.stage or self._stages[0]
        if stage not in self._stages:
            known = ", ".join(self._stages)
            raise UsageError(
                f"the task {task.key!r} names the stage {stage!r}, not one of: {known}"
            )
        entry = Entry(
            task_digest(task.key), stage_queue(stage), printable(task.key), None, stage, None
        )
        try:
            payload = self._dump(task.payload, "payload")
        except Fail as error:
            return entry._replace(error=printable(str(error)))
        spec = _task_spec(task.key, payload)
        return entry._replace(spec=spec, checksum=checksum(json.loads(payload)))

    def handover(self, key: str, result: Any) -> str:
        return _task_spec(key, self._dump(result, "result"))

    def fields(
        self, value: Any, tallies: Tallies
    ) -> tuple[dict[str, Any], fieldtypes.Types] | None:
        """An item's fields and their declared types, unless `process_item` drops it."""
        fields = value
        known = {}
        if type(value) is not dict:
            fields = jsontext.plain(value)
            known = fieldtypes.declared(value)
        if self._process:
            if (value := self._process(fields)) is None:
                tallies["dropped", "items, by process_item"] += 1
                return None
            fields = value
            if is_item(value):
                fields = jsontext.plain(value)
                known = known | fieldtypes.declared(value)
        if not isinstance(fields, dict):
            raise BadResult(
                f"an item must be a dict, not {type(fields).__name__}", cause="not an item"
            )
        return fields, known

    def item(
        self,
        fields: dict[str, Any],
        types: fieldtypes.Types,
        tallies: Tallies,
        *,
        copy_of: str | None = None,
    ) -> Item:
        data = self._dump(fields, "item")
        key = self._key(fields, tallies)
        if key and copy_of:
            key = digest(key.hex() + copy_of)
        return Item(data, key, fieldtypes.dump(fields, types))

    def _key(self, fields: dict[str, Any], tallies: Tallies) -> bytes | None:
        if not self.rules.key_fields:
            if self._content and (content := self._content(fields)) is not None:
                return content_key(jsontext.dump(content, "item_content"))
            return None
        key = [fields.get(name) for name in self.rules.key_fields]
        if all(part is None or part == "" for part in key):
            names = ", ".join(self.rules.key_fields)
            tallies["warning", f"items have no {names} (the item_key), and were all kept"] += 1
            return None
        return digest(jsontext.dump(key, "item_key"))


def _task_spec(key: str, payload: str) -> str:
    return f'{{"key":{json.dumps(key)},"payload":{payload}}}'


def decode_request(claim: Claim, job: Job) -> Request:
    assert claim.url
    request = Request.template(getattr(job, claim.step, claim.step), {})
    request.url = claim.url
    request.key = claim.key
    request.confined = claim.confined
    request.priority = 0 if claim.priority == LAST else claim.priority
    policy = DEFAULT
    found_on = claim.found_on
    if claim.spec:
        spec = Spec.unpack(claim.spec)
        policy, *elsewhere = spec.referrer or [DEFAULT]
        found_on = elsewhere[0] if elsewhere else found_on
        fields: dict[str, Any] = {
            "key": spec.key if spec.session else claim.key,
            "capture": [*spec.capture],
        }
        meta = fieldtypes.restored({**spec.meta}, spec.meta_types)
        fields |= {"meta": meta, "headers": {**spec.headers}}
        vars(request).update(spec._asdict() | fields)
    request.referrer = Referrer(urls.without_userinfo(found_on), policy) if found_on else None
    return request


def decode_task(claim: Claim) -> Task:
    return Task(**json.loads(claim.spec or ""), stage=claim.step, attempt=claim.attempts + 1)
