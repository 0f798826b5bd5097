"""A job remembers its `-a` and `-s`, but no secret among them, so those come with every run."""

import json
import re
from collections.abc import Mapping
from typing import Any

from crawler.errors import UsageError
from crawler.secrets import HIDDEN, is_secret, redact

START_OVER = "use --job NAME for a separate job, or --fresh to erase this one with its history"

_HARMLESS_HEADER = re.compile(
    r"(?i)accept(-[a-z]+)?|user-agent|referer|origin|from|content-(type|language)|cache-control"
    r"|pragma|dnt|upgrade-insecure-requests|x-requested-with|sec-(fetch|ch)-[a-z-]+"
)


def storable(arguments: Mapping[str, Any]) -> dict[str, Any]:
    plain = json.loads(json.dumps(dict(arguments), default=str))
    return {
        name: HIDDEN if is_secret(name) else redact(value) if isinstance(value, str) else value
        for name, value in plain.items()
    }


def recall(
    job: str, stored: str, given: Mapping[str, Any], *, need_secrets: bool
) -> dict[str, Any]:
    """The arguments for this run. Refuses any that differ from those the job began with."""
    before = json.loads(stored)
    for name, value in storable(given).items():
        if before.get(name, HIDDEN if is_secret(name) else ...) != value:
            had = f"with -a {name}={before[name]}" if name in before else f"without -a {name}"
            raise UsageError(
                f"the job '{job}' began {had}, so it cannot take {value}; {START_OVER}"
            )
    secrets = [name for name, value in before.items() if HIDDEN in str(value)]
    for name in secrets:
        if need_secrets and given.get(name, HIDDEN) == HIDDEN:
            raise UsageError(f"secret arguments are not stored: give -a {name}=... again")
    return {**{name: value for name, value in before.items() if name not in secrets}, **given}


def storable_setting(name: str, value: Any) -> Any:
    """A parsed setting, with whatever may be a credential hidden."""
    if name == "headers":
        return {k: redact(v) if _HARMLESS_HEADER.fullmatch(k) else HIDDEN for k, v in value.items()}
    return HIDDEN if name == "proxy" and "@" in str(value) else value


def secret_settings(stored: Mapping[str, Any]) -> list[str]:
    return [name for name in ("headers", "proxy") if HIDDEN in str(stored.get(name))]


def as_word(name: str, value: Any) -> str:
    """As it follows `-a` or `-s`."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return f"{name}={value if isinstance(value, str) else json.dumps(value)}"
