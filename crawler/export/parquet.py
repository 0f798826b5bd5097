"""Parquet, with a type for each column that holds every one of its values."""

import json
from collections.abc import Iterator
from typing import Any, BinaryIO

from crawler.export.formats import Source, as_text

# A shape is None (only nulls so far), a scalar type, `object` (mixed: written as text),
# a list of one shape, or a dict of shapes.
Shape = Any

_GROUP_BYTES = 2 * 2**20
_MAX_FIELDS = 200  # a nested dict with more keys than this is a map, and is written as JSON
_MAX_DEPTH = 16


class _Wide(int):
    """An integer that a float cannot hold exactly."""


def write_parquet(source: Source, file: BinaryIO) -> int:
    import pyarrow as arrow
    from pyarrow import parquet

    shapes: dict[str, Shape] = {}
    for item in map(json.loads, source()):
        for name, value in item.items():
            shapes[name] = _widen(shapes.get(name), value, 0)
    schema = arrow.schema([(as_text(name), _type(arrow, shape)) for name, shape in shapes.items()])
    count = 0
    with parquet.ParquetWriter(file, schema, compression="zstd") as writer:
        for group in _groups(source()):
            columns = [
                [_fit(shape, item.get(name)) for item in group] for name, shape in shapes.items()
            ]
            writer.write_table(arrow.table(columns, schema=schema))
            count += len(group)
    return count


def _groups(items: Iterator[str]) -> Iterator[list[dict[str, Any]]]:
    group, size = [], 0
    for item in items:
        group.append(json.loads(item))
        size += len(item) + 50
        if size > _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _widen(shape: Shape, value: Any, depth: int) -> Shape:
    kind = type(value)
    if value is None or shape is object:
        return shape
    if depth > _MAX_DEPTH:
        return object
    if kind is list and (shape is None or isinstance(shape, list)):
        inner = shape[0] if shape else None
        for element in value:
            inner = _widen(inner, element, depth + 1)
        return [inner]
    if kind is dict and (shape is None or isinstance(shape, dict)):
        shape = shape or {}
        for name, field in value.items():
            shape[name] = _widen(shape.get(name), field, depth + 1)
        return shape if len(shape) <= _MAX_FIELDS else object
    if kind is int and abs(value) > 2**53:
        kind = _Wide if abs(value) < 2**63 else object
    if shape is None or shape is kind:
        return kind
    for wider in (float, _Wide):
        if (shape, kind) in ((int, wider), (wider, int)):
            return wider
    return object


def _type(arrow: Any, shape: Shape) -> Any:
    if isinstance(shape, list):
        return arrow.list_(_type(arrow, shape[0]))
    if shape and isinstance(shape, dict):
        return arrow.struct([(as_text(name), _type(arrow, field)) for name, field in shape.items()])
    types = {bool: arrow.bool_(), int: arrow.int64(), _Wide: arrow.int64(), float: arrow.float64()}
    return types.get(shape or str, arrow.string())


def _fit(shape: Shape, value: Any) -> Any:
    if value is None or shape in (bool, int, _Wide, float):
        return value
    if isinstance(shape, list):
        return [_fit(shape[0], element) for element in value]
    if shape and isinstance(shape, dict):
        return {as_text(name): _fit(shape[name], field) for name, field in value.items()}
    return as_text(value)
