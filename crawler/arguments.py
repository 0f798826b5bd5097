"""A job remembers its arguments, but no secret among them, so those come with every run."""

import json
from collections.abc import Mapping
from typing import Any

from crawler.errors import UsageError
from crawler.text import HIDDEN, is_secret, redact

START_OVER = "use --job NAME for a separate job, or --fresh to erase this one with its history"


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
