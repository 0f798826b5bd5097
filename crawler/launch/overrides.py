"""The settings that a run is given, on top of those that its job remembers."""

import json
import logging
import shlex
from collections.abc import Mapping
from typing import Any

from crawler.arguments import as_word, secret_settings, storable_setting
from crawler.errors import UsageError
from crawler.settings import Settings, load_settings
from crawler.spider.jobs import Job

log = logging.getLogger("crawler")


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
    settings = load_settings(cls.settings, usable | new)
    return settings, kept | {name: storable_setting(name, getattr(settings, name)) for name in new}


def announce(stored: str | None, given: Mapping[str, Any], remembered: Mapping[str, Any]) -> None:
    before, named = json.loads(stored or "{}"), {str(name).strip().lower() for name in given}
    kept = [shlex.quote(as_word(*pair)) for pair in remembered.items() if pair[0] not in named]
    if kept:
        log.warning("using the job's remembered -s %s", " -s ".join(kept))
    for name in sorted(before.keys() - remembered.keys()):
        log.warning("forgetting -s %s", name)
