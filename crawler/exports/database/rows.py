"""Writing the rows in which a table differs from an export, and no others."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, compress, repeat
from typing import Any

from crawler.exports.database import cells
from crawler.exports.database.columns import JOB, KEY
from crawler.exports.database.ddl import Column, Table
from crawler.exports.database.keys import Keys
from crawler.exports.sheet import Sheet
from crawler.memory.grouping import chunks

Row = tuple[Any, ...]  # its key, and then its cells

_MOST_VALUES = 2000  # in one statement
_SAME, _CHANGED, _NEW = range(3)


class Rows:
    """One job's rows of a table. `fields` gives the field of each column that has one."""

    def __init__(
        self, table: Table, columns: Mapping[str, Column], fields: Mapping[str, str]
    ) -> None:
        self._table = table
        self._tx = table.tx
        self._fields = fields
        self._kinds = {
            name: column.kind
            for name, column in columns.items()
            if name in fields or not (name in table.keys or column.fills_itself)
        }
        self._names = [*map(table.quote, self._kinds)]
        self._comparers = [*map(cells.comparer, self._kinds.values())]

    def make_equal(self, sheet: Sheet) -> None:
        """What is gone goes first and what is new comes last, for the sake of a user's indexes."""
        had = self._table.count()
        with Keys() as keys:
            keys.learn(chain.from_iterable(batch.keys for batch in sheet.batches()))
            if had:
                states = [bytes(self._compare(rows)) for rows in self._rows(sheet, keys)]
            else:
                states = [bytes([_NEW]) * len(batch.keys) for batch in sheet.batches()]
            if had > sum(len(own) - own.count(_NEW) for own in states):
                self._delete(keys.absent(self._old_keys()))
            for state, tail in (_CHANGED, self._table.or_update(self._names)), (_NEW, ""):
                if any(state in own for own in states):
                    for rows, own in zip(self._rows(sheet, keys), states, strict=True):
                        self._insert([*compress(rows, map(state.__eq__, own))], tail)

    def _rows(self, sheet: Sheet, keys: Keys) -> Iterator[list[Row]]:
        before = 0
        for batch in sheet.batches():
            columns = [
                cells.written(kind, self._tx.dialect, batch.column(self._fields.get(name)))
                for name, kind in self._kinds.items()
            ]
            yield [*zip(keys.unique(batch.keys, before), *columns, strict=True)]
            before += len(batch.keys)

    def _compare(self, rows: list[Row]) -> Iterator[int]:
        mine, job = self._table.own_rows()
        query = f"SELECT {','.join([KEY, *self._names])} FROM {self._table.quoted} WHERE {mine}"
        query += f" AND {KEY} IN {self._tx.marks(len(rows))}"
        found = self._tx.sql(query, [*job, *[row[0] for row in rows]]).fetchall()
        stored = {row[0]: row for row in found}
        for row in rows:
            if (old := stored.get(row[0])) is None:
                yield _NEW
            else:
                yield _SAME if old == row or self._is_same(old, row) else _CHANGED

    def _is_same(self, old: Sequence[Any], new: Row) -> bool:
        """A database may give a value back in another form."""
        try:
            return all(
                one == other or (None not in (one, other) and plain(one) == plain(other))
                for plain, one, other in zip(self._comparers, old[1:], new[1:], strict=True)
            )
        except (ArithmeticError, TypeError, ValueError):  # SQLite lets anything into any column
            return False

    def _old_keys(self) -> Iterator[str]:
        mine, job = self._table.own_rows()
        query = f"SELECT {KEY} FROM {self._table.quoted} WHERE {mine}"
        with self._tx.connection.exec_driver_sql(query, job, {"yield_per": 2000}) as found:
            yield from found.scalars()

    def _delete(self, keys: Iterator[str]) -> None:
        mine, job = self._table.own_rows()
        for chunk in chunks(keys, _MOST_VALUES):
            gone = f"{mine} AND {KEY} IN {self._tx.marks(len(chunk))}"
            self._tx.sql(f"DELETE FROM {self._table.quoted} WHERE {gone}", [*job, *chunk])

    def _insert(self, rows: list[Row], tail: str) -> None:
        _, job = self._table.own_rows()
        names = [KEY, *self._names, JOB] if job else [KEY, *self._names]
        head = f"INSERT INTO {self._table.quoted} ({','.join(names)}) VALUES "
        marks = self._tx.marks(len(names))
        for chunk in chunks(rows, _MOST_VALUES // len(names)):
            values = chain.from_iterable(map(tuple.__add__, chunk, repeat(job)))
            self._tx.sql(head + ",".join([marks] * len(chunk)) + tail, values)
