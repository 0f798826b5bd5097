"""The types of an item's fields that its JSON does not show.

A `Decimal` or a date is stored as a string, and a null says nothing. So an item's types are stored
beside it, and readers get its values back with them. A value's type is one of these:

    "decimal"                  a name in `TYPES`
    ["date"]                   a list whose members all have one type
    {"price": "decimal"}       a dict, by its keys; or any other list, by its indexes
"""

import dataclasses
import json
import sys
import typing
from collections.abc import Mapping
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache
from types import NoneType, UnionType
from typing import Annotated, Any, Union

from crawler.records.work import Item

Types = dict[str, Any]

# A subclass comes before its base. The names are stored.
_AS_STRINGS = {"decimal": Decimal, "datetime": datetime, "date": date}
TYPES: dict[str, type] = {**_AS_STRINGS, "bool": bool, "int": int, "float": float}

_NUMBERS = ("decimal", "float", "int")  # the widest first
_SHOWN = frozenset({str, int, float, bool, NoneType})
_DEEPEST = 32

_encode = json.JSONEncoder(separators=(",", ":")).encode


def declared(item: Any) -> Types:
    """By the annotations of a dataclass or a model, and by its values before they are dumped."""
    if isinstance(item, Mapping):
        return {}
    kind: type = type(item)
    return _annotated(kind) | (of(item) or {})


def dump(fields: dict[str, Any], known: Types) -> str | None:
    """None for the usual item, whose JSON says it all."""
    found = of(fields)
    if known:
        found = {name: known[name] for name in known if name in fields} | (found or {})
    return pack(found)


def pack(types: Types | None) -> str | None:
    return _encode(types) if types else None


@lru_cache(256)
def unpack(types: str | None) -> Mapping[str, Any]:
    return dict(json.loads(types)) if types else {}


def of(value: Any, depth: int = 0) -> Any:
    """None if its JSON shows all its types."""
    if type(value) in _SHOWN or depth > _DEEPEST:
        return None
    if isinstance(value, dict | Mapping):
        if _SHOWN.issuperset(map(type, value.values())):
            return None
        found = ((key, of(inner, depth + 1)) for key, inner in value.items())
        # JSON would respell any other key.
        return {key: inner for key, inner in found if inner and isinstance(key, str)} or None
    if isinstance(value, list | tuple):
        return None if _SHOWN.issuperset(map(type, value)) else _of_list(value, depth)
    kind: type = type(value)
    if (name := _name_of(kind)) in _AS_STRINGS:
        return name
    if dataclasses.is_dataclass(value):
        fields = dataclasses.fields(value)
        return of({field.name: getattr(value, field.name) for field in fields}, depth)
    return of(vars(value), depth) if hasattr(value, "model_dump") else None


def _of_list(values: list[Any] | tuple[Any, ...], depth: int) -> Any:
    kinds = [of(inner, depth + 1) for inner in values]
    if kinds[0] and kinds.count(kinds[0]) == len(kinds):
        return kinds[:1]
    return {str(index): kind for index, kind in enumerate(kinds) if kind} or None


def restored(value: Any, kind: Any) -> Any:
    """A value from JSON, as it was yielded. What is not of its type stays as it is."""
    if not kind:
        return value
    if isinstance(kind, str):
        return parsed(value, TYPES[kind]) if isinstance(value, str) else value
    if isinstance(value, dict) and not isinstance(kind, list):
        return value | {key: restored(value[key], kind[key]) for key in kind if key in value}
    if isinstance(value, list) and isinstance(kind, list):
        return [restored(inner, kind[0]) for inner in value]
    if isinstance(value, list):
        return [restored(inner, kind.get(str(index))) for index, inner in enumerate(value)]
    return value


def parsed(text: str, kind: type) -> Any:
    """The `Decimal`, date or time that is written exactly so, or else the text."""
    try:
        if kind is Decimal and str(number := Decimal(text)) == text:
            return number
        if kind is date and (day := date.fromisoformat(text)).isoformat() == text:
            return day
        return datetime.fromisoformat(text) if kind is datetime else text
    except (ArithmeticError, ValueError):
        return text


def load(item: Item) -> dict[str, Any]:
    fields: dict[str, Any] = restored(json.loads(item.data), unpack(item.types))
    return fields


def common(names: set[str]) -> str | None:
    """The one type that holds all of these, if there is one."""
    if len(names) == 1:
        return next(iter(names))
    return next((n for n in _NUMBERS if n in names), None) if names <= {*_NUMBERS} else None


@lru_cache(256)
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
    origin = typing.get_origin(hint)
    parts = typing.get_args(hint)
    if origin is Annotated:
        return _names_in(parts[0])
    if origin in (Union, UnionType):
        return {name for part in parts if part is not NoneType for name in _names_in(part)}
    return {_name_of(hint) if origin is None and isinstance(hint, type) else ""}
