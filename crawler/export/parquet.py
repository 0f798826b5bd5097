"""Parquet, with a type for each column that holds every one of its values."""

import json
from collections.abc import Iterator
from typing import Any, BinaryIO

from crawler.export.formats import as_text
from crawler.export.source import Shape, Source, Wide

_GROUP_BYTES = 2 * 2**20


def write_parquet(source: Source, file: BinaryIO) -> int:
    import pyarrow as arrow
    from pyarrow import parquet

    shapes = source.shapes()
    schema = arrow.schema([(as_text(name), _type(arrow, shape)) for name, shape in shapes.items()])
    count = 0
    with parquet.ParquetWriter(file, schema, compression="zstd") as writer:
        for group in _groups(source.rows()):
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


def _type(arrow: Any, shape: Shape) -> Any:
    if isinstance(shape, list):
        return arrow.list_(_type(arrow, shape[0]))
    if shape and isinstance(shape, dict):
        return arrow.struct([(as_text(name), _type(arrow, field)) for name, field in shape.items()])
    types = {bool: arrow.bool_(), int: arrow.int64(), Wide: arrow.int64(), float: arrow.float64()}
    return types.get(shape or str, arrow.string())


def _fit(shape: Shape, value: Any) -> Any:
    if value is None or shape in (bool, int, Wide, float):
        return value
    if isinstance(shape, list):
        return [_fit(shape[0], element) for element in value]
    if shape and isinstance(shape, dict):
        return {as_text(name): _fit(shape[name], field) for name, field in value.items()}
    return as_text(value)
