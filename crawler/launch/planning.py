"""From a run's options to its plan, all checked before the stored job is touched."""

import logging
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

import msgspec

from crawler import folders, notify, urls
from crawler.errors import UsageError
from crawler.fetch import proxies
from crawler.launch import overrides
from crawler.options import arguments
from crawler.options.settings import Settings, as_list, seconds_in
from crawler.process.limits import allow_open_files
from crawler.records.work import DOWNLOAD, SITEMAP
from crawler.spider import parameters
from crawler.spider.jobs import Job, Spider, name_of, stages_of
from crawler.spider.sources import code_hash, methods_hash
from crawler.store import Store, locate
from crawler.worker.plan import Plan

if TYPE_CHECKING:
    import httpx

log = logging.getLogger("crawler")

_MAX_WORKERS = 256
_FILES_PER_REQUEST = 3  # a socket in use, and two that lie idle
_SPARE_FILES = 100


class Options(TypedDict, total=False):
    """What a command or a program asks of a run."""

    db: str | Path | None
    job: str | None
    args: Mapping[str, Any]
    settings: Mapping[str, Any]
    input: str | Path | None
    limit: int | None
    max_time: float | str | None
    fresh: bool
    refresh: bool
    reparse: bool
    workers: int
    broker: str | None
    transport: "httpx.AsyncBaseTransport | None"


def make_plan(cls: type[Job], options: Options, *, amends: bool = True) -> Plan:
    """With `amends`, its settings go on top of the remembered ones, and else in their place."""
    if not (isinstance(cls, type) and issubclass(cls, Job)):
        raise UsageError(f"expected a subclass of Spider or Batch, not {cls!r}")
    name = options.get("job") or name_of(cls)
    db = locate(name, options.get("db"))
    stages = stages_of(cls)
    max_time = _seconds(options.get("max_time"))
    args = options.get("args", {})
    source = options.get("input")
    varying = tuple(as_list(cls.varying_arguments))
    with Store(db, name) as store:
        job = store.job() if options.get("reparse") else store.find()
        stored = job.overrides if job and not options.get("fresh") else None
        settings, remembered = overrides.recall(
            cls,
            stored if amends else None,
            options.get("settings", {}),
            offline=bool(options.get("reparse")),
        )
        settings = _within_open_files(settings)
        _check_options(cls, options)
        _check_settings(cls, settings, stages)
        _check_arguments(cls, options.get("args", {}))
        if job and not options.get("fresh") and not store.is_empty():
            arguments.check(
                name, job.arguments, args, varying, refresh=bool(options.get("refresh"))
            )
            args = arguments.recall(job.arguments, args, need_secrets=not options.get("reparse"))
            is_needed = not job.seeded or options.get("refresh")
            if not source and job.input and (is_needed or Path(job.input).is_file()):
                source = job.input
        largest_value = store.largest_value()
    overrides.announce(stored, options.get("settings", {}), remembered)
    for unread in parameters.unread(cls, options.get("args", {})):
        hint = f"; did you mean -s {unread}?" if unread in Settings.__struct_fields__ else ""
        log.warning("%s never reads -a %s%s", name_of(cls), unread, hint)
    chosen: dict[str, Any] = {key: value for key, value in options.items() if key != "job"}
    chosen |= {"db": db, "settings": settings, "args": args, "input": source and Path(source)}
    chosen |= {"overrides": remembered, "max_time": max_time}
    chosen["run_overrides"] = overrides.for_this_run(options.get("settings", {}), settings)
    if options.get("limit"):
        chosen["workers"] = 1  # so that the count is exact
    chosen |= {"name": name, "spider": name_of(cls), "stages": stages}
    code = code_hash(cls)
    chosen |= {"code": code or methods_hash(cls), "has_source": code is not None}
    chosen |= {"varying": varying, "largest_value": largest_value}
    plan = Plan(cls=cls, has_step=partial(_has_step, cls), **chosen)
    if plan.fresh or not job:
        return plan
    with Store(db, name) as store:
        return replace(plan, last_run=store.last_run(plan))


def _seconds(duration: float | str | None) -> float | None:
    if duration is None:
        return None
    if not (seconds := seconds_in(str(duration))):
        raise UsageError(
            f"the time limit must be a duration such as 90, 30m or 2h, not {duration!r}"
        )
    return seconds


def _has_step(cls: type[Job], step: str) -> bool:
    return step in (SITEMAP, DOWNLOAD) or callable(getattr(cls, step, None))


def _check_options(cls: type[Job], options: Options) -> None:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise UsageError(f"unknown option '{unknown.pop()}'")
    if not 1 <= options.get("workers", 1) <= _MAX_WORKERS:
        raise UsageError(f"workers must be between 1 and {_MAX_WORKERS}")
    if (limit := options.get("limit")) is not None and limit < 1:
        raise UsageError("the limit must be at least 1")
    if options.get("fresh") and options.get("refresh"):
        raise UsageError("--fresh starts over and --refresh revisits: choose one")
    if options.get("broker") and options.get("refresh"):
        raise UsageError("a job that takes tasks from a broker has no end, so it cannot --refresh")
    if options.get("broker") and issubclass(cls, Spider):
        raise UsageError("--broker is for batch jobs; a spider's workers share --db alone")


def _check_settings(cls: type[Job], settings: Settings, stages: tuple[str, ...]) -> None:
    settings.scope()  # each of these refuses a bad value
    proxies.configured(settings)
    notify.check(settings)
    folders.at(settings.download_dir)
    if re.search(r"\{(date|time|run)\}", settings.download_dir):
        raise UsageError("download_dir takes no placeholder, since a file stays from run to run")
    urls.hostnames(as_list(settings.private_hosts), "private_hosts")
    if settings.budget and not settings.keep_responses:
        raise UsageError(
            "a budget replays the pages that it does not request, so it needs keep_responses = true"
        )
    if settings.budget and not issubclass(cls, Spider):
        raise UsageError("a budget counts a spider's pages; for a batch job, use --limit")
    for stage in settings.rate_limit if isinstance(settings.rate_limit, dict) else ():
        if stage not in stages:
            raise UsageError(f"rate_limit names '{stage}', which is not one of the stages")


def _check_arguments(cls: type[Job], names: Iterable[str]) -> None:
    for name in names:
        if name.startswith("_") or callable(getattr(cls, name, None)):
            raise UsageError(f"-a {name} would replace a part of {cls.__name__}")
        if name in ("settings", "stages", "varying_arguments") or not name.isidentifier():
            raise UsageError(f"'{name}' cannot be the name of an argument")


def _within_open_files(settings: Settings) -> Settings:
    """Raise this process's limit on open files, and lower `concurrency` if that is not enough."""
    wanted = _SPARE_FILES + _FILES_PER_REQUEST * settings.concurrency
    if (soft := allow_open_files(wanted)) == wanted:
        return settings
    most = max(1, (soft - _SPARE_FILES) // _FILES_PER_REQUEST)
    log.warning("the limit of %d open files allows a concurrency of only %d", soft, most)
    return msgspec.structs.replace(settings, concurrency=most)
