"""What to say to a habit from Scrapy. Left alone, most of these would be ignored in silence."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

ATTRIBUTES = {
    "custom_settings": "`settings`",
    "start_requests": "`start`",
    "handle_httpstatus_list": "`accept_statuses`",
}
OPTIONS = {
    "cb_kwargs": "meta",
    "dont_filter": "a key of its own",
    "cookies": "a Cookie header, or login()",
    "body": "data",
    "formdata": "data, or the fields of submit",
    "xpath": "follow(href) for each of xpath(...).getall()",
}
META = {
    "proxy": "the setting `proxy` (-s proxy=URL)",
    "cookiejar": "Request(session=...)",
    "dont_merge_cookies": "Request(session=...)",
    "dont_redirect": "`accept_statuses`, with the statuses of redirects",
    "handle_httpstatus_list": "`accept_statuses`",
    "handle_httpstatus_all": "`accept_statuses`, or an errback",
    "dont_retry": "the setting `max_attempts`",
    "max_retry_times": "the setting `max_attempts`",
    "download_timeout": "the setting `request_timeout`",
    "download_maxsize": "the setting `max_body`",
    "dont_obey_robotstxt": "the setting `robots`",
    "playwright": "Request(render=True)",
    "playwright_page_methods": "Request(actions=...)",
}
SETTINGS = {
    "download_delay": "delay",
    "concurrent_requests": "concurrency",
    "concurrent_requests_per_domain": "per_host",
    "retry_times": "max_attempts",
    "download_timeout": "request_timeout",
    "download_maxsize": "max_body",
    "depth_limit": "max_depth",
    "robotstxt_obey": "robots",
    "default_request_headers": "headers",
}
COMMANDS = {
    "crawl": "crawl JOB",
    "runspider": "crawl FILE.py",
    "startproject": "crawl new NAME URL",
    "genspider": "crawl new NAME URL",
}

_PROXY = re.compile(r"(?:https?|socks\w*)://[^/\s]+/?|[^/\s]+:\d{2,5}")


def meta_refusal(meta: Mapping[str, Any], data: Mapping[str, Any]) -> str | None:
    """Keys that are also in `data` are being passed along, as an input file's columns are."""
    for name, value in meta.items():
        is_magic = name in META and name not in data
        if is_magic and (name != "proxy" or _PROXY.fullmatch(str(value))):
            return (
                f"Scrapy's meta key '{name}' would have no effect here; use {META[name]}, "
                "or another name if it is data"
            )
    return None


def has_closed(cls: type) -> bool:
    """A callback or a helper may have that name too, but it takes no reason."""
    method = getattr(cls, "closed", None)
    names = inspect.signature(method).parameters if inspect.isfunction(method) else ()
    return any("reason" in name or name in ("spider", "_", "args") for name in names)
