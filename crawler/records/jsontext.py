"""The one way from a user's value to stored JSON."""

import dataclasses
import datetime
import enum
import json
from collections.abc import Collection, Mapping
from decimal import Decimal
from fnmatch import fnmatchcase
from pathlib import PurePath
from typing import Any
from uuid import UUID

from crawler.errors import BadResult


def plain(value: Any) -> Any:
    """A value that JSON lacks, as one that it has."""
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, Decimal | UUID | PurePath):
        return str(value)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a value of type {type(value).__name__}")


_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=plain
).encode
_MAX_PATH = 20


def dump(value: Any, what: str) -> str:
    """Raises `Fail` with the name of the field, if there is one that is not JSON."""
    try:
        text = _encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        where = "".join(f"[{step!r}]" for step in _path_to_fault(value))
        raise BadResult(f"{what}{where} is not JSON: {error}", cause="not JSON") from None
    # Python's escape for a lone surrogate is JSON's too.
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _path_to_fault(value: Any) -> list[object]:
    path: list[object] = []
    while len(path) < _MAX_PATH:
        if dataclasses.is_dataclass(value) or isinstance(value, Mapping):
            children = plain(value).items()
        elif isinstance(value, list | tuple):
            children = enumerate(value)
        else:
            break
        faulty = next(((step, child) for step, child in children if not _is_json(child)), None)
        if faulty is None:
            break
        path.append(faulty[0])
        value = faulty[1]
    return path


def _is_json(value: Any) -> bool:
    try:
        _encode(value)
    except (TypeError, ValueError, RecursionError):
        return False
    return True


def is_empty(value: Any) -> bool:
    """Zero and false are values."""
    return not value.strip() if isinstance(value, str) else value in (None, [], {})


def has_value(value: Any) -> bool:
    """False and zero are no values, since that is what a broken selector often gives."""
    return bool(value.strip() if isinstance(value, str) else value)


def compared(item: dict[str, Any], ignored: Collection[str]) -> dict[str, Any]:
    """Without the ignored fields. `field.pattern` names keys at any depth within a field."""
    if not ignored:
        return item
    fields = {name: value for name, value in item.items() if name not in ignored}
    for name, _, pattern in (one.partition(".") for one in ignored):
        if pattern and name in fields:
            fields[name] = _without(fields[name], pattern)
    return fields


def _without(value: Any, pattern: str) -> Any:
    if isinstance(value, list):
        return [_without(one, pattern) for one in value]
    if isinstance(value, dict):
        kept = (key for key in value if not fnmatchcase(key, pattern))
        return {key: _without(value[key], pattern) for key in kept}
    return value


def canonical(item: str, ignored: Collection[str]) -> str:
    """Equal for two items that differ only in the order of their fields, or in ignored ones."""
    return json.dumps(compared(json.loads(item), ignored), sort_keys=True)


def differing(old: dict[str, Any], new: dict[str, Any], ignored: Collection[str]) -> list[str]:
    """The names of the fields that make two items unequal."""
    before, after = (
        {name: json.dumps(value, sort_keys=True) for name, value in compared(item, ignored).items()}
        for item in (old, new)
    )
    return [name for name in before | after if before.get(name) != after.get(name)]
