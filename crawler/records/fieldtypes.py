"""The types of an item's fields that its JSON does not show.

A `Decimal` or a date is stored as a string, and a null says nothing. So an item's types are stored
beside it, by name, and exports read its values back with them.
"""

import dataclasses
import json
import sys
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache, reduce
from operator import getitem
from types import NoneType, UnionType
from typing import Annotated, Any, Union

# A subclass comes before its base. The names are stored.
_AS_STRINGS = {"decimal": Decimal, "datetime": datetime, "date": date}
TYPES: dict[str, type] = {**_AS_STRINGS, "bool": bool, "int": int, "float": float}

_NUMBERS = ("decimal", "float", "int")  # the widest first
_SHOWN = frozenset({str, int, float, bool, list, dict, NoneType})


def declared(item: Any) -> dict[str, str]:
    """By the annotations of a dataclass or a model, and by its values before they are dumped."""
    if isinstance(item, Mapping):
        return {}
    kind: type = type(item)
    return _annotated(kind) | _of_values(getattr(item, "__dict__", {}))


def dump(fields: dict[str, Any], known: Mapping[str, str]) -> str | None:
    """None for the usual item, whose JSON says it all."""
    if not known and _SHOWN.issuperset(map(type, fields.values())):
        return None
    found = {name: known[name] for name in known if name in fields} | _of_values(fields)
    return _as_json(tuple(found.items())) if found else None


def within(value: Any, path: tuple[str | int, ...] = ()) -> Iterator[list[Any]]:
    """The type and then the path of each decimal and date in it, for `restore`."""
    if isinstance(value, dict):
        for key, inner in value.items():
            if isinstance(key, str):  # JSON would respell any other
                yield from within(inner, (*path, key))
    elif isinstance(value, list | tuple):
        for place, inner in enumerate(value):
            yield from within(inner, (*path, place))
    elif type(value) not in _SHOWN and (name := _name_of(type(value))) in _AS_STRINGS:
        yield [name, *path]


def restore(value: Any, typed: Iterable[Sequence[Any]]) -> None:
    """Turn those strings back, in place."""
    for name, *path, last in typed:
        holder = reduce(getitem, path, value)
        kind: Any = _AS_STRINGS[name]
        holder[last] = getattr(kind, "fromisoformat", kind)(holder[last])


def common(names: set[str]) -> str | None:
    """The one type that holds all of these, if there is one."""
    if len(names) == 1:
        return next(iter(names))
    return next((n for n in _NUMBERS if n in names), None) if names <= {*_NUMBERS} else None


@lru_cache(256)
def _as_json(pairs: tuple[tuple[str, str], ...]) -> str:
    return json.dumps(dict(pairs), separators=(",", ":"))


def _of_values(fields: Mapping[str, Any]) -> dict[str, str]:
    return {
        field: name
        for field, value in fields.items()
        if type(value) not in _SHOWN and (name := _name_of(type(value))) in _AS_STRINGS
    }


def _name_of(kind: type) -> str:
    return next((name for name, base in TYPES.items() if issubclass(kind, base)), "")


@lru_cache(256)
def _annotated(kind: Any) -> dict[str, str]:
    if dataclasses.is_dataclass(kind):
        hints = {field.name: _resolved(kind, field) for field in dataclasses.fields(kind)}
    else:
        hints = {n: field.annotation for n, field in getattr(kind, "model_fields", {}).items()}
        hints |= {n: f.return_type for n, f in getattr(kind, "model_computed_fields", {}).items()}
    return {field: name for field, hint in hints.items() if (name := common(_names_in(hint)))}


def _resolved(kind: Any, field: dataclasses.Field[Any]) -> Any:
    """Each alone, since one that names something unknown must not cost the others their types."""
    alone = type("Alone", (), {"__annotations__": {"it": field.type}})
    module = getattr(sys.modules.get(kind.__module__), "__dict__", {})
    try:
        return typing.get_type_hints(alone, getattr(kind.__init__, "__globals__", module))["it"]
    except Exception:  # an annotation in quotes can be any expression
        return None


def _names_in(hint: Any) -> set[str]:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return _names_in(parts[0])
    if origin in (Union, UnionType):
        return {name for part in parts if part is not NoneType for name in _names_in(part)}
    return {_name_of(hint) if origin is None and isinstance(hint, type) else ""}
