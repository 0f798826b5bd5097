"""Parquet, with a type for each column that holds every one of its values."""

from collections.abc import Iterator
from datetime import date, datetime
from decimal import Decimal
from typing import Any, BinaryIO

from crawler.exports.shapes import MAX_DIGITS, Digits, Instant, Shape, Wide
from crawler.exports.sheet import Layout, Sheet
from crawler.exports.values import as_text, as_texts, typed

_GROUP_BYTES = 2 * 2**20  # of JSON
# Whatever the values, if they allow it, since a reader of several files casts all to the first's.
_USUAL_PLACES = 18
_AS_THEY_ARE = (bool, int, Wide, float)
_TIMES = (date, datetime, Instant)


def write_parquet(sheet: Sheet, file: BinaryIO) -> list[str]:
    import pyarrow as arrow
    from pyarrow import parquet

    earlier = sheet.earlier
    sheet.layout = shapes = sheet.shapes()
    schema = arrow.schema((as_text(name), _type(arrow, shape)) for name, shape in shapes.items())
    with parquet.ParquetWriter(file, schema, compression="zstd") as writer:
        for group in _groups(arrow, schema, sheet):
            writer.write_table(arrow.Table.from_batches(group, schema))
    # One night's mixed values are no reason for later files to leave their type.
    sheet.layout = shapes | {
        n: earlier[n] for n in shapes if shapes[n] is object and earlier.get(n)
    }
    return [*_changes(arrow, earlier, shapes)]


def _groups(arrow: Any, schema: Any, sheet: Sheet) -> Iterator[list[Any]]:
    group = []
    size = 0
    for batch in sheet.batches():
        columns = [
            _array(arrow, shape, batch.column(name), field.type)
            for (name, shape), field in zip(sheet.layout.items(), schema, strict=True)
        ]
        group.append(arrow.RecordBatch.from_arrays(columns, schema=schema))
        size += max(batch.size, group[-1].nbytes)
        if size > _GROUP_BYTES:
            yield group
            group = []
            size = 0
    if group:
        yield group


def _type(arrow: Any, shape: Shape) -> Any:
    if isinstance(shape, list):
        return arrow.list_(_type(arrow, shape[0]))
    if shape and isinstance(shape, dict):
        return arrow.struct([(as_text(name), _type(arrow, field)) for name, field in shape.items()])
    if isinstance(shape, Digits):
        places = max(shape.places, min(_USUAL_PLACES, MAX_DIGITS - shape.whole))
        return arrow.decimal128(MAX_DIGITS, places)
    types = {
        bool: arrow.bool_(),
        int: arrow.int64(),
        Wide: arrow.int64(),
        float: arrow.float64(),
        Decimal: arrow.decimal128(MAX_DIGITS, _USUAL_PLACES),
        date: arrow.date32(),
        datetime: arrow.timestamp("us"),
        Instant: arrow.timestamp("us", "UTC"),
    }
    return types.get(shape or str, arrow.string())


def _changes(arrow: Any, earlier: Layout, shapes: Layout) -> Iterator[str]:
    for name in filter(earlier.__contains__, shapes):
        before, now = (_type(arrow, layout[name]) for layout in (earlier, shapes))
        if before != now:
            yield (
                f"The column {name!r} is now {now}, where earlier files have {before}. "
                "To read them together, have the reader unite their schemas."
            )


def _array(arrow: Any, shape: Shape, column: list[Any], kind: Any) -> Any:
    if shape is date or isinstance(shape, Digits):  # Arrow reads these far faster than we do
        texts = arrow.array(as_texts(column), arrow.string())
        return texts.cast(kind)
    if shape in _TIMES or (shape and isinstance(shape, list | dict)):
        column = [_fit(shape, value) for value in column]
    elif shape not in _AS_THEY_ARE:
        column = as_texts(column)
    return arrow.array(column, kind)


def _fit(shape: Shape, value: Any) -> Any:
    if value is None:
        return None
    if isinstance(shape, Digits):
        return Decimal(str(value))
    if shape in _AS_THEY_ARE:
        return value
    if shape in _TIMES:
        return typed(shape, value)
    if isinstance(shape, list):
        return [_fit(shape[0], element) for element in value]
    if shape and isinstance(shape, dict):
        return {as_text(name): _fit(shape[name], field) for name, field in value.items()}
    return as_text(value)
