"""The settings that a run is given, on top of those that its job remembers."""

import json
import logging
import shlex
from collections.abc import Mapping
from typing import Any

from crawler.errors import UsageError
from crawler.options.arguments import as_word, secret_settings, storable_setting
from crawler.options.settings import Settings, load_settings
from crawler.spider.jobs import Job, settings_of

log = logging.getLogger("crawler")

# A job that remembered these would have its guard off on some later night.
_FOR_ONE_RUN = ("max_drop", "max_stale")
# Not even as hidden, or the job would refuse to crawl for want of a way to send messages.
_NEVER_STORED = ("notify",)


def recall(
    cls: type[Job], stored: str | None, given: Mapping[str, Any], *, offline: bool
) -> tuple[Settings, dict[str, Any]]:
    """The settings for this run, and those to remember. An empty value forgets one."""
    if not isinstance(given, Mapping):
        raise UsageError(f"the run's settings must be a dict, not {type(given).__name__}")
    given = {str(name).strip().lower(): value for name, value in given.items()}
    before = json.loads(stored or "{}")
    kept = {name: value for name, value in before.items() if name not in given}
    # A name that is no setting's stays, to be refused.
    new = {k: v for k, v in given.items() if v != "" or k not in Settings.__struct_fields__}
    secrets = secret_settings(kept)
    if secrets and not offline:
        raise UsageError(
            f"secret settings are not stored: give -s {secrets[0]}=... again, "
            f"or -s {secrets[0]}= to go on without it"
        )
    # Offline, the names of hidden headers still show that the crawl is signed in.
    usable = {name: v for name, v in kept.items() if name == "headers" or name not in secrets}
    settings = load_settings(settings_of(cls), usable | new)
    lasting = [name for name in new if name not in _FOR_ONE_RUN + _NEVER_STORED]
    return settings, kept | {n: storable_setting(n, getattr(settings, n)) for n in lasting}


def for_this_run(given: Mapping[str, Any], settings: Settings) -> dict[str, Any]:
    """Those that the run keeps until it is accepted. None forgets one."""
    named = {str(name).strip().lower(): value for name, value in given.items()}
    return {n: None if named[n] == "" else getattr(settings, n) for n in _FOR_ONE_RUN if n in named}


def announce(stored: str | None, given: Mapping[str, Any], remembered: Mapping[str, Any]) -> None:
    before = json.loads(stored or "{}")
    named = {str(name).strip().lower() for name in given}
    kept = [shlex.quote(as_word(*pair)) for pair in remembered.items() if pair[0] not in named]
    if kept:
        log.warning("using the job's remembered -s %s", " -s ".join(kept))
    for name in sorted(before.keys() - remembered.keys()):
        log.warning("forgetting -s %s", name)
