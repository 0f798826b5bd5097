"""An export's rows as columns. They are read once, and kept in a temporary file.

No file or table can be begun until every column is known, and that takes every row.
"""

import json
import marshal
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from itertools import chain, compress, repeat
from operator import eq
from types import NoneType
from typing import IO, Any, NamedTuple

from crawler.exports import shapes
from crawler.exports.shapes import Json, Shape
from crawler.exports.source import Source
from crawler.exports.values import typed
from crawler.records import fieldtypes
from crawler.records.work import Item

Fold = Callable[[Any, Any], Any]
Layout = dict[str, Shape]

_ROWS = 1000  # of a batch
_BYTES = 2**20
_ONES = str.maketrans("23456789", "1" * 8)


class Batch(NamedTuple):
    size: int  # of its JSON
    keys: list[Any]  # one for each row
    types: list[str | None]  # likewise
    columns: dict[str, list[Any]]  # the values as JSON has them

    def column(self, name: str | None) -> list[Any]:
        return self.columns.get(name) or [None] * len(self.keys)  # type: ignore[arg-type]


class Sheet:
    """`layout` has its columns in order, each with the shape for the next file to follow."""

    def __init__(self, source: Source, spool: IO[bytes]) -> None:
        self.count = 0
        self.layout: Layout = {}
        self._source = source
        self._spool = spool
        self._sizes: list[int] = []  # of the batches in the spool
        self._declared: dict[str, set[str]] = defaultdict(set)  # "" stands for plain text
        self.earlier: Layout = {}

    @classmethod
    @contextmanager
    def of(cls, source: Source, key: Callable[[Item], Any] | None = None) -> Iterator["Sheet"]:
        with tempfile.TemporaryFile() as spool:
            sheet = cls(source, spool)
            sheet.count = sheet._read(source.rows(), key)
            if not sheet.count:
                sheet._read(source.model(), None)
            sheet._arrange(sheet.layout)
            yield sheet

    def follow(self, earlier: Layout, *, keeps_absent: bool) -> None:
        """Have the columns and types of an earlier file, as far as the values allow."""
        self.earlier = earlier
        names = [*earlier, *self.layout] if keeps_absent else [*self.layout]
        self._arrange({name: earlier.get(name) for name in names})

    def batches(self) -> Iterator[Batch]:
        return self._spooled() if self.count else iter(())

    def records(self) -> Iterator[dict[str, Any]]:
        """A field that a row lacks may be None."""
        for batch in self.batches():
            rows = zip(batch.keys, *batch.columns.values(), strict=True)
            yield from (dict(zip(batch.columns, row[1:], strict=True)) for row in rows)

    def types(self) -> dict[str, Shape]:
        """Those that JSON does not show, where the rows agree on one."""
        agreed = {name: fieldtypes.common(own) for name, own in self._declared.items()}
        types = {name: fieldtypes.TYPES[kind] for name, kind in agreed.items() if kind}
        return {**types, **self._source.first, **self._source.last}

    def fold(self, fold: Fold) -> dict[str, Any]:
        """Each column, with `fold` of all its values, starting from None."""
        return self._fold(fold, self.types(), lambda values, _: values)

    def shapes(self, widen: Fold = shapes.widen, read_as: Mapping[str, type] = {}) -> Layout:
        """A column has its declared type, unless a value does not fit it."""
        types = {**self.types(), **read_as}
        found = self._fold(widen, types, _samples)
        for name, shape in found.items():
            usual = types.get(name)
            if shape is None or (usual is Json and isinstance(shape, dict)):
                shape = usual
            found[name] = shapes.carried(self.earlier.get(name), shape)
        return found

    def _read(self, rows: Iterable[Item], key: Callable[[Item], Any] | None) -> int:
        count = 0
        for items in _in_batches(rows):
            text = f"[{','.join([item.data for item in items])}]"
            records = json.loads(text)
            names = dict.fromkeys(chain.from_iterable(records))
            batch = Batch(
                size=len(text),
                keys=[*map(key, items)] if key else [None] * len(items),
                types=[item.types for item in items],
                columns={name: [*map(dict.get, records, repeat(name))] for name in names},
            )
            self.layout |= names
            self._note_types(batch)
            self._sizes.append(self._spool.write(marshal.dumps(tuple(batch))))
            count += len(items)
        return count

    def _note_types(self, batch: Batch) -> None:
        for types in set(batch.types):
            own = fieldtypes.unpack(types)
            is_theirs = [*map(eq, batch.types, repeat(types))]
            for name, column in batch.columns.items():
                if isinstance(own.get(name), str):
                    self._declared[name].add(own[name])
                elif str in map(type, compress(column, is_theirs)):
                    self._declared[name].add("")

    def _arrange(self, layout: Layout) -> None:
        last = {name: layout.pop(name, None) for name in self._source.last}
        self.layout = dict.fromkeys(self._source.first) | layout | last

    def _spooled(self) -> Iterator[Batch]:
        self._spool.seek(0)
        return (Batch(*marshal.loads(self._spool.read(size))) for size in self._sizes)

    def _fold(
        self, fold: Fold, types: Layout, chosen: Callable[[list[Any], Shape], Iterable[Any]]
    ) -> dict[str, Any]:
        found = dict.fromkeys(self.layout)
        for batch in self._spooled():
            for name, column in batch.columns.items():
                kind = types.get(name)
                for value in chosen(_with_nested_types(batch, name, column), kind):
                    found[name] = fold(found[name], typed(kind, value))
        return found


def _in_batches(rows: Iterable[Item]) -> Iterator[list[Item]]:
    batch: list[Item] = []
    size = 0
    for row in rows:
        batch.append(row)
        size += len(row.data)
        if len(batch) == _ROWS or size > _BYTES:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch


def _with_nested_types(batch: Batch, name: str, column: list[Any]) -> list[Any]:
    """Rows may differ in the types within a list or a dict, so each has its own."""
    kinds = {types: fieldtypes.unpack(types).get(name) for types in set(batch.types)}
    nested = {types: kind for types, kind in kinds.items() if isinstance(kind, list | dict)}
    return [*map(fieldtypes.restored, column, map(nested.get, batch.types))] if nested else column


def _samples(column: list[Any], kind: Shape) -> Iterable[Any]:
    """A few values that together have the shape of them all."""
    by_type = dict(zip(map(type, column), column, strict=True))
    if list in by_type or dict in by_type:
        return column
    if kind is Decimal and by_type.keys() <= {str, NoneType}:
        whole = json.dumps(column)
        if "E" not in whole:  # without an exponent, it matters only where the digits are
            return {*json.loads(whole.translate(_ONES))}
    if kind not in (None, str, int, bool):  # whether it can be read so depends on each value
        return [value for _, value in set(zip(map(type, column), column, strict=True))]
    integers = [value for value in column if type(value) is int] if int in by_type else []
    return [*by_type.values(), min(integers, default=None), max(integers, default=None)]
