"""Making a table in a user's database equal to some rows, in one transaction."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from crawler.errors import Halted, UsageError
from crawler.export import columns, ddl
from crawler.export.columns import Kind
from crawler.export.source import Source
from crawler.store.db.database import Database
from crawler.store.db.transaction import Transaction
from crawler.store.store import locate

_MAX_COLUMNS = 1000  # InnoDB's limit, the lowest, is 1,017
_BATCH_VALUES, _BATCH_BYTES = 2000, 2**19
_PLACEHOLDER = {"_empty": Kind.TEXT}  # a table must have a column


def default_name(words: str) -> str:
    return columns.fitted(re.sub(r"\W", "_", words.lower()))


def check(url: str, job: str, name: str) -> None:
    if not columns.is_fit(name) or name.lower().startswith(("crawler_", "sqlite_")):
        raise UsageError(
            f"{name!r} cannot name a table: give --table a name of up to 63 bytes "
            "that does not begin with crawler_ or sqlite_"
        )

    def rehearse(tx: Transaction) -> None:
        table = _claim(tx, db, job, name)
        if table.definition():
            tx.sql(f"DELETE FROM {table.quoted} WHERE 1 = 0")
        else:
            tx.sql(f"CREATE TABLE {table.draft} (n INTEGER)")
            tx.sql(f"DROP TABLE {table.draft}")

    with Database(url) as db:
        if db.path and not db.path.exists():
            # It is left unmade, as it may be the job's own, which the crawl is about to make.
            is_own = db.path == Path(locate(job, None)).absolute()
            if not (is_own or (db.path.parent.is_dir() and os.access(db.path.parent, os.W_OK))):
                raise UsageError(f"cannot write {url}: {db.path.parent} is not a writable folder")
            return
        try:
            db.write(rehearse)
        except Halted as error:
            raise UsageError(f"cannot write the table '{name}': {error}") from None


def write(source: Source, url: str, job: str, name: str) -> int:
    shapes = source.shapes(columns.widen_flat)
    if len(shapes) > _MAX_COLUMNS:
        raise UsageError(
            f"a table holds {_MAX_COLUMNS:,} columns, and these items have {len(shapes):,} fields; "
            "nest some in a dict, or export to .jsonl"
        )
    names = columns.names_of(shapes)

    def replace(tx: Transaction) -> int:
        table = _claim(tx, db, job, name)
        found = table.columns()
        old = {column: found[column].kind for column in found}
        kinds = {names[f]: columns.kind_of(shapes[f], old.get(names[f])) for f in shapes}
        new = {**kinds, **_kept(found, kinds)} or _PLACEHOLDER
        fields = {field: (names[field], kinds[names[field]]) for field in shapes}
        fields = fields or {"": (next(iter(new)), Kind.TEXT)}  # items with no fields are nulls
        if new == old:
            tx.sql(f"DELETE FROM {table.quoted}")
            return _fill(table, table.quoted, fields, source)
        with table.reshaped(old, new) as empty:
            return _fill(table, empty, fields, source)

    with Database(url) as db:
        try:
            return db.write(replace)
        except Halted as error:
            raise Halted(f"cannot write the table '{name}': {error}") from None


def _claim(tx: Transaction, db: Database, job: str, name: str) -> ddl.Table:
    table = ddl.TABLES[tx.dialect](tx, job, name)
    table.lock()
    if (definition := table.definition()) is not None and table.mark not in definition:
        maker = "another job or export made" if ddl.OURS in definition else "no export made"
        raise UsageError(
            f"{db.name} already has a table '{name}', which {maker}; choose another with --table"
        )
    return table


def _kept(found: Mapping[str, ddl.Column], wanted: Mapping[str, Kind]) -> ddl.Layout:
    """Columns that no field fills stay if a view or index needs them, or if there are no fields."""
    taken = set(map(columns.folded, wanted))
    return {
        name: column.kind
        for name, column in found.items()
        if (column.in_use or not wanted) and columns.folded(name) not in taken
    }


def _fill(
    table: ddl.Table, into: str, fields: Mapping[str, tuple[str, Kind]], source: Source
) -> int:
    head = f"INSERT INTO {into} ({','.join(table.quote(name) for name, _ in fields.values())})"
    marks, count = table.tx.marks(len(fields)), 0
    kinds = [(field, kind) for field, (_, kind) in fields.items()]
    for batch in _batches(source.rows(), _BATCH_VALUES // len(fields)):
        values = [columns.cell(kind, row.get(field)) for row in batch for field, kind in kinds]
        table.tx.sql(f"{head} VALUES {','.join([marks] * len(batch))}", values)
        count += len(batch)
    return count


def _batches(rows: Iterator[str], most: int) -> Iterator[list[dict[str, Any]]]:
    batch: list[dict[str, Any]] = []
    size = 0
    for row in rows:
        if batch and (len(batch) == most or size + len(row) > _BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(json.loads(row))
        size += len(row)
    if batch:
        yield batch
