"""Writing the rows in which a table differs from an export, and no others."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from crawler.exports.database import cells
from crawler.exports.database.columns import JOB, KEY
from crawler.exports.database.ddl import Column, Table
from crawler.exports.database.difference import Difference
from crawler.exports.source import Source
from crawler.memory.grouping import chunks
from crawler.records.work import digest

_BATCH_VALUES, _BATCH_BYTES = 2000, 2**19


class Rows:
    """One job's rows of a table. `fields` gives the field of each column that has one."""

    def __init__(
        self, table: Table, columns: Mapping[str, Column], fields: Mapping[str, str]
    ) -> None:
        self._table, self._tx = table, table.tx
        kinds = {
            name: column.kind
            for name, column in columns.items()
            if name in fields or not (name in table.keys or column.fills_itself)
        }
        self._names = [*map(table.quote, kinds)]
        self._writers = [(fields.get(n), cells.writer(kinds[n], self._tx.dialect)) for n in kinds]
        self._comparers = [*map(cells.comparer, kinds.values())]

    def make_equal(self, source: Source) -> None:
        table, (mine, job) = self._table, self._table.own_rows()
        with Difference() as difference:
            difference.compare(self._old(), self._new(source))
            for keys in chunks(difference.gone(), _BATCH_VALUES):
                gone = f"{mine} AND {KEY} IN {self._tx.marks(len(keys))}"
                self._tx.sql(f"DELETE FROM {table.quoted} WHERE {gone}", [*job, *keys])
            self._insert(difference.to_write(is_new=False), table.or_update(self._names))
            self._insert(difference.to_write(is_new=True))

    def _old(self) -> Iterator[tuple[str, bytes]]:
        mine, job = self._table.own_rows()
        query = f"SELECT {','.join([KEY, *self._names])} FROM {self._table.quoted} WHERE {mine}"
        with self._tx.connection.exec_driver_sql(query, job, {"yield_per": 200}) as found:
            for key, *values in found:
                yield key, self._sum(values)

    def _new(self, source: Source) -> Iterator[tuple[str, bytes, str]]:
        for key, data in source.keyed() if source.keyed else ((None, r) for r in source.rows()):
            yield (key or digest(data)).hex(), self._sum(self._cells(data)), data

    def _cells(self, data: str) -> list[Any]:
        get = json.loads(data).get
        return [None if (v := get(field)) is None else write(v) for field, write in self._writers]

    def _sum(self, values: Sequence[Any]) -> bytes:
        try:
            pairs = zip(self._comparers, values, strict=True)
            return digest(repr([None if v is None else comparable(v) for comparable, v in pairs]))
        except (ArithmeticError, TypeError, ValueError):  # SQLite lets anything into any column
            return digest(repr(values))

    def _insert(self, rows: Iterable[tuple[str, str]], tail: str = "") -> None:
        _, job = self._table.own_rows()
        names = [*self._names, JOB, KEY] if job else [*self._names, KEY]
        head = f"INSERT INTO {self._table.quoted} ({','.join(names)}) VALUES "
        marks = self._tx.marks(len(names))
        for batch in _batches(rows, _BATCH_VALUES // len(names)):
            values = [one for key, data in batch for one in (*self._cells(data), *job, key)]
            self._tx.sql(head + ",".join([marks] * len(batch)) + tail, values)


def _batches(rows: Iterable[tuple[str, str]], most: int) -> Iterator[list[tuple[str, str]]]:
    batch: list[tuple[str, str]] = []
    size = 0
    for row in rows:
        if batch and (len(batch) == most or size + len(row[1]) > _BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(row)
        size += len(row[1])
    if batch:
        yield batch
