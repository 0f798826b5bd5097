"""Parquet, with a type for each column that holds every one of its values."""

import json
from collections.abc import Iterator
from datetime import date, datetime
from decimal import Decimal
from typing import Any, BinaryIO

from crawler.exports.formats import as_text
from crawler.exports.source import Shape, Source, Wide
from crawler.exports.values import Instant, places, typed

_GROUP_BYTES = 2 * 2**20


def write_parquet(source: Source, file: BinaryIO) -> int:
    import pyarrow as arrow
    from pyarrow import parquet

    shapes = source.shapes()
    digits = source.columns(_most_digits) if Decimal in shapes.values() else {}
    schema = arrow.schema(
        (as_text(name), _decimal(arrow, digits[name]) if shape is Decimal else _type(arrow, shape))
        for name, shape in shapes.items()
    )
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


def _most_digits(most: tuple[int, int] | None, value: Any) -> tuple[int, int] | None:
    """Before the point, and after it."""
    if not isinstance(value, Decimal):
        return most
    whole, scale = most or (0, 0)
    return max(whole, value.adjusted() + 1), max(scale, places(value))


def _decimal(arrow: Any, digits: tuple[int, int] | None) -> Any:
    whole, scale = digits or (0, 2)
    return arrow.decimal128(38, scale) if whole + scale <= 38 else arrow.decimal256(76, scale)


def _type(arrow: Any, shape: Shape) -> Any:
    if isinstance(shape, list):
        return arrow.list_(_type(arrow, shape[0]))
    if shape and isinstance(shape, dict):
        return arrow.struct([(as_text(name), _type(arrow, field)) for name, field in shape.items()])
    types = {bool: arrow.bool_(), int: arrow.int64(), Wide: arrow.int64(), float: arrow.float64()}
    types |= {date: arrow.date32(), datetime: arrow.timestamp("us")}
    types[Instant] = arrow.timestamp("us", "UTC")
    return types.get(shape or str, arrow.string())


def _fit(shape: Shape, value: Any) -> Any:
    if value is None or shape in (bool, int, Wide, float):
        return value
    if shape in (Decimal, date, datetime, Instant):
        return typed(shape, value)
    if isinstance(shape, list):
        return [_fit(shape[0], element) for element in value]
    if shape and isinstance(shape, dict):
        return {as_text(name): _fit(shape[name], field) for name, field in value.items()}
    return as_text(value)
