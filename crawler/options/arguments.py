"""A job remembers its `-a` and `-s`, but no secret among them, so those come with every run."""

import hashlib
import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from crawler.errors import UsageError
from crawler.text.secrets import (
    HIDDEN,
    Mask,
    hide,
    is_ambiguous,
    is_harmless,
    is_secret,
    redact,
    redact_value,
)

START_OVER = "use --job NAME for a separate job, or --fresh to erase this one with its history"

_KEY_LENGTH = 16  # from which a value under an ambiguous name is taken for a real key
_FINGERPRINT = re.compile(r"(?<=\*\*\*)~[0-9a-f]{8}")


def storable(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return _masked(arguments, _fingerprinted)


def shown(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return _masked(arguments, hide)


def _masked(arguments: Mapping[str, Any], mask: Mask) -> dict[str, Any]:
    def walk(name: str, value: Any, is_header: bool = False) -> Any:
        if value is None or isinstance(value, bool):
            return value
        if is_header and not is_harmless(name):
            return HIDDEN
        if is_secret(name):
            return mask(name, str(value))
        if isinstance(value, dict):
            return {k: walk(k, v, name.lower().endswith("headers")) for k, v in value.items()}
        if isinstance(value, list):
            return [walk("", one) for one in value]
        return redact_value(value, mask) if isinstance(value, str) else value

    plain = json.loads(json.dumps(dict(arguments), default=str))
    return {name: walk(name, value) for name, value in plain.items()}


def _fingerprinted(name: str, value: str) -> str:
    """A secret may be rotated, but what only looks like one must still tell two jobs apart."""
    if value.startswith(HIDDEN):
        return value
    if len(value) >= _KEY_LENGTH or not is_ambiguous(name):
        return HIDDEN
    text = value.encode(errors="surrogatepass")
    return f"{HIDDEN}~{hashlib.scrypt(text, salt=name.encode(), n=2**12, r=8, p=1, dklen=4).hex()}"


def _agrees(before: Any, value: Any) -> bool:
    """What was hidden with no fingerprint agrees with anything, whichever rules hid it."""
    if before in (value, HIDDEN):
        return True
    known = re.split(r"\*\*\*(?!~)", json.dumps(before))
    return bool(re.fullmatch(r'[^&@\s"]*'.join(map(re.escape, known)), json.dumps(value)))


def renewed(stored: str, given: Mapping[str, Any], varying: Collection[str]) -> str:
    """What a job stores from now on. Earlier rules may have left a secret in the clear."""
    before = json.loads(stored)
    names = [*before, *(name for name in varying if name in given)]
    return json.dumps(storable({name: given.get(name, before.get(name)) for name in names}))


def changed(stored: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Those that differ from the job's, with their secrets hidden."""
    before = storable(json.loads(stored))
    return {
        name: value
        for name, value in storable(given).items()
        if not (_agrees(before[name], value) if name in before else value == HIDDEN)
    }


def check(
    job: str, stored: str, given: Mapping[str, Any], varying: Collection[str], *, refresh: bool
) -> None:
    """Refuse an argument that differs from the job's, unless a refresh may change it."""
    before = storable(json.loads(stored))
    for name, value in changed(stored, given).items():
        if name in varying and refresh:
            continue
        had = f"with -a {name}={before[name]}" if name in before else f"without -a {name}"
        taken = f"a different {name}" if HIDDEN in str(value) else value
        remedy = START_OVER
        if name in varying:
            remedy = "add --refresh to begin a new run with it"
        elif refresh:
            remedy += f"; if each refresh has its own {name}, name it in varying_arguments"
        refusal = f"the job '{job}' began {had}, so it cannot take {taken}; {remedy}"
        raise UsageError(_FINGERPRINT.sub("", refusal))


def recall(stored: str, given: Mapping[str, Any], *, need_secrets: bool) -> dict[str, Any]:
    """The arguments for this run."""
    before = json.loads(stored)
    secrets = [name for name, value in before.items() if HIDDEN in str(value)]
    for name in secrets:
        if need_secrets and given.get(name, HIDDEN) == HIDDEN:
            raise UsageError(f"secret arguments are not stored: give -a {name}=... again")
    return {**{name: value for name, value in before.items() if name not in secrets}, **given}


def storable_setting(name: str, value: Any) -> Any:
    """A parsed setting, with whatever may be a credential hidden."""
    if name == "headers":
        return {k: redact(v) if is_harmless(k) else HIDDEN for k, v in value.items()}
    return HIDDEN if name == "proxy" and "@" in str(value) else value


def secret_settings(stored: Mapping[str, Any]) -> list[str]:
    return [name for name in ("headers", "proxy") if HIDDEN in str(stored.get(name))]


def as_word(name: str, value: Any) -> str:
    """As it follows `-a` or `-s`."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return _FINGERPRINT.sub("", f"{name}={value if isinstance(value, str) else json.dumps(value)}")
