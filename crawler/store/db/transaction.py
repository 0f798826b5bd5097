"""One transaction, and the bulk statements that SQLAlchemy has no portable form of.

Rows are named tuples, whose fields are the columns. Each statement is for many rows:
`executemany` would give up the GIL, or make a round trip, for every one.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property, lru_cache
from itertools import chain, compress, repeat
from operator import length_hint
from typing import Any, NamedTuple, TypeVar, TypeVarTuple

import sqlalchemy as sa
from sqlalchemy.engine.interfaces import DBAPICursor

from crawler.memory.grouping import as_records, chunks

Ts = TypeVarTuple("Ts")
R = TypeVar("R", bound=NamedTuple)

# For `in_`, in a loop over many rows. A list there would stay until the collector next runs.
KEYS: sa.BindParameter[Any] = sa.bindparam("keys")

_ROWS = 200
_BYTES = 2**20
_CLOCKS = {
    "postgresql": "SELECT extract(epoch FROM clock_timestamp())",
    "mysql": "SELECT unix_timestamp(now(6))",
}


@lru_cache(maxsize=16)
def _quoting(dialect: sa.Dialect) -> Callable[[str], str]:
    return cache(dialect.identifier_preparer.quote)


class Transaction:
    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection
        self.execute = connection.execute
        self.scalar = connection.scalar
        self.dialect = connection.dialect.name
        self.mark = "?" if self.dialect == "sqlite" else "%s"
        self.quote = _quoting(connection.dialect)

    @cached_property
    def now(self) -> float:
        if self.dialect == "sqlite":
            return time.time()
        return float(self.value(_CLOCKS[self.dialect]))

    def sql(self, text: str, values: Iterable[Any] = ()) -> DBAPICursor:
        """On the driver's own cursor. SQLAlchemy's would double what a round asks of the GIL."""
        dialect = self.connection.dialect
        raw = self.connection.connection
        try:
            cursor = raw.cursor()
            cursor.execute(text, tuple(values))
        except dialect.loaded_dbapi.Error as error:
            if is_lost := dialect.is_disconnect(error, raw, None):
                self.connection.invalidate()
            raise sa.exc.DBAPIError(text, None, error, connection_invalidated=is_lost) from None
        return cursor

    def value(self, text: str) -> Any:
        return self.sql(text).fetchall()[0][0]

    def marks(self, count: int) -> str:
        return f"({','.join([self.mark] * count)})"

    def rows(self, kind: type[R], query: sa.Select[Any], **parameters: Any) -> list[R]:
        return [*as_records(kind, self.execute(query, parameters).all())]

    def stream(self, query: sa.Select[*Ts], rows: int = _ROWS) -> sa.Result[*Ts]:
        """Read it to its end before the next statement, as MySQL requires."""
        return self.execute(query.execution_options(yield_per=rows))

    def lookup(
        self,
        kind: type[R],
        column: sa.Column[Any],
        values: Iterable[Any],
        *,
        job: int | None = None,
        in_force_after: int | None = None,
        lock: bool = False,
    ) -> Iterator[R]:
        """The rows whose `column` has any of the values. They are locked in order of id.

        `in_force_after` leaves out the items and links that were removed by that run.
        """
        head = f"SELECT {','.join(map(self.quote, kind._fields))} FROM {column.table.name} WHERE "
        if job is not None:
            head += f"job={job} AND "
        if in_force_after is not None:
            head += f"(removed IS NULL OR removed>{in_force_after}) AND "
        head += f"{self.quote(column.name)} IN "
        tail = " ORDER BY id FOR UPDATE" if lock and self.dialect != "sqlite" else ""
        for chunk in chunks(values, 2000):
            cursor = self.sql(head + self.marks(len(chunk)) + tail, chunk)
            yield from as_records(kind, cursor.fetchall())

    def insert(
        self,
        table: sa.Table,
        rows: Sequence[NamedTuple],
        *,
        ignore: bool = False,
        merge: Mapping[str, str] | None = None,
    ) -> int:
        """Returns how many rows were new, unless merging.

        `merge` maps a column to its value on a conflict, in terms of `{old}` and `{new}`.
        """
        if not rows:
            return 0
        verb = "INSERT"
        tail = self._on_conflict(table, merge) if merge else ""
        if ignore and self.dialect == "postgresql":
            tail = " ON CONFLICT DO NOTHING"
        elif ignore:
            verb = "INSERT OR IGNORE" if self.dialect == "sqlite" else "INSERT IGNORE"
        inserted = 0
        for columns in _batches(rows):
            # Binding a None takes longer than any other value, and many columns have nothing else.
            count = len(columns[0])
            nulls = map(tuple.count, columns, repeat(None))
            given = [True] * len(columns) if merge else [n < count for n in nulls]
            names = ",".join(map(self.quote, compress(rows[0]._fields, given)))
            marks = ",".join([self.marks(sum(given))] * count)
            values = chain.from_iterable(zip(*compress(columns, given), strict=True))
            statement = f"{verb} INTO {table.name} ({names}) VALUES {marks}{tail}"
            inserted += self.sql(statement, values).rowcount
        return inserted

    def _on_conflict(self, table: sa.Table, merge: Mapping[str, str]) -> str:
        keys = ",".join(self.quote(column.name) for column in table.primary_key)
        clause = f" ON CONFLICT ({keys}) DO UPDATE SET "
        new = "excluded.{}"
        if self.dialect == "mysql":
            clause = " ON DUPLICATE KEY UPDATE "
            new = "VALUES({})"
        return clause + ",".join(
            f"{name}={rule.format(old=f'{table.name}.{name}', new=new.format(name))}"
            for name, rule in zip(map(self.quote, merge), merge.values(), strict=True)
        )

    def update(self, table: sa.Table, rows: Sequence[NamedTuple]) -> None:
        """The first field of each row is `id`."""
        for ids, *by_column in _batches(rows):
            assignments = []
            values = []
            for name, column in zip(map(self.quote, rows[0]._fields[1:]), by_column, strict=True):
                if column.count(column[0]) == len(column):
                    assignments.append(f"{name}={self.mark}")
                    values.append(column[0])
                else:
                    cases = f" WHEN {self.mark} THEN {self.mark}" * len(ids)
                    # The ELSE is never reached. It tells PostgreSQL the type.
                    assignments.append(f"{name}=CASE id{cases} ELSE {name} END")
                    values.extend(chain(*zip(ids, column, strict=True)))
            where = f"id IN {self.marks(len(ids))}"
            self.sql(
                f"UPDATE {table.name} SET {','.join(assignments)} WHERE {where}", [*values, *ids]
            )

    def set(self, table: sa.Table, ids: Iterable[int], **values: Any) -> None:
        """Give the same values, which may be expressions, to the rows with these keys."""
        [key] = table.primary_key
        update = sa.update(table).where(key.in_(KEYS)).values(values)
        for chunk in chunks(ids, 2000):
            self.execute(update, {"keys": chunk})

    def delete(self, column: sa.Column[Any], values: Iterable[Any]) -> None:
        for chunk in chunks(values):
            where = f"{self.quote(column.name)} IN {self.marks(len(chunk))}"
            self.sql(f"DELETE FROM {column.table.name} WHERE {where}", chunk)


def _batches(rows: Sequence[Sequence[Any]]) -> Iterator[list[tuple[Any, ...]]]:
    """Each as its columns."""
    # MySQL drops the connection over a statement larger than `max_allowed_packet`, and
    # sqlite3 keeps the values of every statement in its cache.
    pending = [rows[at : at + _ROWS] for at in reversed(range(0, len(rows), _ROWS))]
    while pending:
        batch = pending.pop()
        columns = [*zip(*batch, strict=True)]
        if (half := len(batch) // 2) and _size(columns) > _BYTES:
            pending += [batch[half:], batch[:half]]
        else:
            yield columns


def _size(columns: list[tuple[Any, ...]]) -> int:
    sized = [column for column in columns if not isinstance(column[0], int | float)]
    return sum(map(length_hint, filter(None, chain.from_iterable(sized))))
