"""The type that holds every value of a column.

A shape is None (only nulls so far), a scalar type, `Digits`, `object` (mixed: written as text),
a list of one shape, or a dict of shapes.
"""

from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Any

Shape = Any

_MAX_FIELDS = 200  # a nested dict with more keys than this is a map, and is written as JSON
_MAX_DEPTH = 16
MAX_DIGITS = 38  # with more, DuckDB reads a float


class Wide(int):
    """An integer that a float cannot hold exactly."""


class Instant(datetime):
    """A time that has a zone."""


class Json:
    """The shape of nested values that are written as JSON."""


@dataclass(frozen=True)
class Digits:
    """The shape of decimals: the most digits before the point, and after it."""

    whole: int
    places: int


_WIDER = {(int, float): float, (int, Wide): Wide}
_AS_DIGITS = {Decimal: Digits(0, 0), int: Digits(16, 0), Wide: Digits(19, 0)}
_SCALARS = (bool, int, Wide, float, Decimal, date, datetime, Instant, str, Json, object)
_BY_NAME = {kind.__name__: kind for kind in _SCALARS}


def widen(shape: Shape, value: Any, depth: int = 0) -> Shape:
    """The narrowest shape that holds what `shape` does, and `value`."""
    kind = type(value)
    if value is None or shape is object:
        return shape
    if depth > _MAX_DEPTH:
        return object
    if kind is list and (shape is None or isinstance(shape, list)):
        inner = shape[0] if shape else None
        for element in value:
            inner = widen(inner, element, depth + 1)
        return [inner]
    if kind is dict and (shape is None or isinstance(shape, dict)):
        shape = shape or {}
        for name, part in value.items():
            shape[name] = widen(shape.get(name), part, depth + 1)
        return shape if len(shape) <= _MAX_FIELDS else object
    return joined(shape, _of_scalar(value))


def _of_scalar(value: Any) -> Shape:
    kind = type(value)
    if kind is int and abs(value) > 2**53:
        return Wide if abs(value) < 2**63 else object
    if kind is Decimal:
        if not value.is_finite():
            return object
        return _digits(max(0, value.adjusted() + 1), max(0, -value.as_tuple().exponent))
    return Instant if kind is datetime and value.tzinfo else kind


def _digits(whole: int, places: int) -> Shape:
    return Digits(whole, places) if whole + places <= MAX_DIGITS else object


def joined(shape: Shape, scalar: Shape) -> Shape:
    if shape is None or shape == scalar:
        return scalar
    if isinstance(shape, list | dict) or isinstance(scalar, list | dict):
        return object
    if isinstance(shape, Digits) or isinstance(scalar, Digits):
        one, other = (_AS_DIGITS.get(each, each) for each in (shape, scalar))
        if isinstance(one, Digits) and isinstance(other, Digits):
            return _digits(max(one.whole, other.whole), max(one.places, other.places))
    return _WIDER.get((shape, scalar)) or _WIDER.get((scalar, shape), object)


def carried(earlier: Shape, shape: Shape) -> Shape:
    """The shape that earlier files had, as far as that holds today's values."""
    if shape is None or earlier is None:
        return earlier if shape is None else shape
    if isinstance(earlier, list) and isinstance(shape, list):
        return [carried(earlier[0], shape[0])]
    if isinstance(earlier, dict) and isinstance(shape, dict):
        both = {name: carried(earlier.get(name), shape.get(name)) for name in earlier | shape}
        return both if len(both) <= _MAX_FIELDS else shape
    both = joined(earlier, shape)
    return shape if both is object else both


def pack(shape: Shape) -> Any:
    """As JSON holds it."""
    if isinstance(shape, list):
        return [pack(shape[0])]
    if isinstance(shape, dict):
        return {name: pack(inner) for name, inner in shape.items()}
    if isinstance(shape, Digits):
        return [shape.whole, shape.places]
    return shape and shape.__name__


def unpack(packed: Any) -> Shape:
    if isinstance(packed, list):
        return Digits(*packed) if len(packed) == 2 else [unpack(packed[0])]
    if isinstance(packed, dict):
        return {name: unpack(inner) for name, inner in packed.items()}
    return packed and _BY_NAME[packed]
