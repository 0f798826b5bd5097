"""Every setting, its default, and the layers that change it."""

import difflib
import json
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta

from crawler import urls
from crawler.errors import UsageError
from crawler.options import scrapy
from crawler.urls.scope import Scope

T = TypeVar("T")

SETTINGS_FILE = Path("config/settings.toml")
_PREFIX = "CRAWL_"
_PER_HOST = 4
_DELAY = 0.25
OTHER_HOSTS = "*"
_YEAR = 365 * 86400

TRACKING_PARAMS = (
    "utm_*,gclid,gclsrc,dclid,gbraid,wbraid,gad_source,srsltid,_ga,_gl,fbclid,igshid,msclkid,yclid,"
    "twclid,ttclid,mc_cid,mc_eid,_hsenc,_hsmi,mkt_tok,"
    "jsessionid,phpsessid,aspsessionid*,cfid,cftoken,oscsid,zenid"
)

Count = Annotated[int, Meta(ge=1, le=100_000)]
Seconds = Annotated[float, Meta(ge=0, le=_YEAR)]
Positive = Annotated[float, Meta(gt=0, le=_YEAR)]
Share = Annotated[float, Meta(ge=0, le=1)]
Line = Annotated[str, Meta(pattern=r"\A[^\r\n\x00]*\Z")]


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """Described in docs/reference/settings.md."""

    concurrency: Count = 32
    per_host: Count | dict[str, Count] = _PER_HOST
    delay: Seconds | dict[str, Seconds] = _DELAY
    rate_limit: Positive | dict[str, Positive] | None = None
    connect_timeout: Positive = 3
    read_timeout: Positive = 10
    request_timeout: Positive = 120
    task_timeout: Positive = 3600
    max_attempts: Count = 5
    backoff_base: Seconds = 0.6
    backoff_cap: Seconds = 10
    outages: Literal["wait", "fail"] = "wait"
    outage_patience: Seconds = 600
    max_body: Annotated[int, Meta(ge=1, le=2**40)] = 64 * 2**20
    max_depth: Annotated[int, Meta(ge=0)] | None = None
    include: str | list[str] = []
    exclude: str | list[str] = []
    ignore_params: str | list[str] = TRACKING_PARAMS
    robots: bool = True
    keep_responses: bool = True
    unlinked: Literal["gone", "keep"] = "gone"
    max_drop: Share | None = None
    max_stale: Share = 0.2
    resume_within: Seconds = 6 * 3600
    budget: Annotated[int, Meta(ge=1, le=2**31 - 1)] | None = None
    lease: Annotated[float, Meta(ge=1, le=86400)] = 30
    user_agent: Line = "crawler/0.1"
    headers: dict[Line, Line] = {}
    proxy: str | list[str] | dict[str, str | list[str]] = []
    ca_file: str | None = None
    unverified_hosts: str | list[str] = []
    private_hosts: str | list[str] = []
    download_dir: str = "downloads"
    browser_pages: Count = 4
    notify: str | list[str] | None = None
    notify_on: str | list[str] = "trouble"

    def scope(self) -> Scope:
        return Scope(
            as_list(self.include),
            as_list(self.exclude),
            as_list(self.ignore_params),
            self.max_depth,
        )

    def per_host_at(self, host: str) -> int:
        return _at(self.per_host, host, _PER_HOST)

    def delay_at(self, host: str) -> float:
        return _at(self.delay, host, _DELAY)

    def stage_gap(self, stage: str) -> float:
        """The least time between two starts of a stage."""
        rate = self.rate_limit.get(stage) if isinstance(self.rate_limit, dict) else self.rate_limit
        return 1 / rate if rate else 0


def _at(setting: T | dict[str, T], host: str, default: T) -> T:
    """`host` names a queue, and may have a port. A name without one stands for every port."""
    if not isinstance(setting, dict):
        return setting
    names = host, _PORT.sub("", host), OTHER_HOSTS
    return next((setting[name] for name in names if name in setting), default)


def _by_site(table: dict[str, Any]) -> dict[str, Any]:
    """With each host spelled as its queue is."""

    def site(name: str) -> str:
        if "*" in name:
            raise ValueError(f"{name!r} is not a host; '*' alone stands for all the others")
        url = name.strip() if "://" in name else f"http://{name.strip()}"
        return urls.site(urls.resolve(url.removesuffix(":443")))

    return {name if name == OTHER_HOSTS else site(name): value for name, value in table.items()}


_OCCASIONS = ({"trouble"}, {"changes"}, {"trouble", "changes"})
_PORT = re.compile(r":\d+$")
_TYPES = {field.name: field.type for field in msgspec.structs.fields(Settings)}
_DURATION = re.compile(r"(\d*\.?\d+) ?([smhd]?)")
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_SIZE = re.compile(r"(?i)(\d+(?:\.\d+)?) *([kmg])(i?)b?")


def default_db() -> str | None:
    """The default for `--db`. It is no setting, since a job's settings are stored in it."""
    if from_environment := os.environ.get(f"{_PREFIX}DB"):
        return from_environment
    db = next((value for name, value in _read_file().items() if _is_db(name)), "")
    if not isinstance(db, str):
        raise UsageError(f"'db' in {SETTINGS_FILE} must be a path or a database URL, in quotes")
    return db or None


def _is_db(name: str) -> bool:
    return name.strip().lower() == "db"


def load_settings(
    of_class: Mapping[str, Any], overrides: Mapping[str, Any], *, only: Collection[str] = ()
) -> Settings:
    """With `only`, the others keep their defaults, and a mistake in them is no obstacle."""
    environment = {
        name.removeprefix(_PREFIX): value
        for name, value in os.environ.items()
        if name.startswith(_PREFIX) and name != f"{_PREFIX}DB"
    }
    layers = {
        str(SETTINGS_FILE): {k: v for k, v in _read_file().items() if not _is_db(k)},
        "the class's settings": of_class,
        f"{_PREFIX}* variables": environment,
        "the run's settings": overrides,
    }
    values = {}
    for source, layer in layers.items():
        if not isinstance(layer, Mapping):
            raise UsageError(f"{source} must be a dict, not {type(layer).__name__}")
        for written, value in layer.items():
            name = str(written).strip().lower()
            if only and name not in only:
                continue
            if _is_db(name):
                raise UsageError(f"'db' cannot be in {source}: give --db, or set {_PREFIX}DB")
            if name not in _TYPES:
                nearest = (
                    scrapy.SETTINGS.get(name) or difflib.get_close_matches(name, _TYPES, 1, 0)[0]
                )
                raise UsageError(f"unknown setting '{name}' in {source}; did you mean '{nearest}'?")
            try:
                values[name] = msgspec.convert(_parse(name, value), _TYPES[name], strict=False)
                if name in ("delay", "per_host") and isinstance(values[name], dict):
                    values[name] = _by_site(values[name])
                if name == "notify_on" and set(as_list(values[name])) not in _OCCASIONS:
                    raise ValueError("expected trouble, changes, or trouble,changes")
            except ValueError as error:
                shown = "" if name in ("headers", "proxy", "notify") else f" {value!r}"
                raise UsageError(f"bad value{shown} for '{name}' in {source}: {error}") from None
    return Settings(**values)


def seconds_in(duration: str) -> float | None:
    """Of a duration such as `90`, `30m`, `2h` or `7d`."""
    match = _DURATION.fullmatch(duration.strip().lower())
    return float(match[1]) * _UNITS[match[2]] if match else None


def as_list(value: Any) -> list[str]:
    """A list of names, which `-a` and `-s` can give only as comma-separated text."""
    try:
        parts = value.split(",") if isinstance(value, str) else value or ()
        return [part.strip() for part in parts if part.strip()]
    except (TypeError, AttributeError):
        raise UsageError(
            f"expected a name or a list of names, as text, not {value!r:.80}"
        ) from None


def _read_file() -> dict[str, Any]:
    try:
        return msgspec.toml.decode(SETTINGS_FILE.read_text(encoding="utf-8-sig"), type=dict)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise UsageError(f"cannot read {SETTINGS_FILE} as UTF-8 TOML: {error}") from None


def _parse(name: str, value: Any) -> Any:
    """What only text can say: tables, lists, none, and sizes or durations with a unit."""
    if not isinstance(value, str):
        return value
    value = value.strip()
    if value.startswith(("{", "[")):
        return json.loads(value)
    if value.lower() == "none":
        return None
    if name == "notify_on" and value.lower() == "both":
        return "trouble,changes"
    if name == "resume_within":
        if (seconds := seconds_in(value)) is None:
            raise ValueError("expected a duration such as 90, 30m, 6h or 2d")
        return seconds
    if name == "max_body" and (size := _SIZE.fullmatch(value)):
        return int(float(size[1]) * (1024 if size[3] else 1000) ** " kmg".index(size[2].lower()))
    return value
