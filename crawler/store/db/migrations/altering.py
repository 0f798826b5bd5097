"""Changing tables. Every step can be repeated, since MySQL cannot roll one back."""

from collections.abc import Iterable

import sqlalchemy as sa

from crawler.store.db.transaction import Transaction


def complete(tx: Transaction, tables: sa.MetaData) -> None:
    """Add each table, column and index that is missing. They are known by name alone."""
    stored = sa.inspect(tx.connection).get_table_names()
    for table in tables.sorted_tables:
        _add_options(table, tx.dialect)
        if table.name in stored:
            _add_columns(tx, table)
        else:
            tx.execute(sa.schema.CreateTable(table))
        # Of two indexes that serve a query equally, SQLite takes the newer. A pass over a job's
        # rows must get `crawler_work_walk`, since the order of digests is all over the file.
        for index in sorted(table.indexes, key=lambda index: str(index.name)):
            index.create(tx.connection, checkfirst=table.name in stored)


def _add_columns(tx: Transaction, table: sa.Table) -> None:
    present = {column["name"] for column in sa.inspect(tx.connection).get_columns(table.name)}
    for column in table.columns:
        if column.name not in present:
            definition = sa.schema.CreateColumn(column).compile(tx.connection)
            tx.connection.exec_driver_sql(f"ALTER TABLE {table.name} ADD COLUMN {definition}")


def has_column(tx: Transaction, table: str, name: str) -> bool:
    return name in {column["name"] for column in sa.inspect(tx.connection).get_columns(table)}


def add_number(tx: Transaction, table: sa.Table, name: str) -> None:
    if not has_column(tx, table.name, name):
        _alter(tx, table.name, f"ADD COLUMN {name} BIGINT NOT NULL DEFAULT 0")


def drop_columns(tx: Transaction, table: str, names: Iterable[str]) -> None:
    for name in names:
        if has_column(tx, table, name):
            _alter(tx, table, f"DROP COLUMN {name}")


def rename_column(tx: Transaction, table: sa.Table, old: str, new: str) -> None:
    if not sa.inspect(tx.connection).has_table(table.name):
        return
    if has_column(tx, table.name, old) and not has_column(tx, table.name, new):
        _alter(tx, table.name, f"RENAME COLUMN {old} TO {new}")


def set_aside(tx: Transaction, table: sa.Table, name: str) -> None:
    """Give a table another name, and free the names of its indexes, so that it can be made anew."""
    if not sa.inspect(tx.connection).has_table(name):
        for index in table.indexes:
            drop_index(tx, table, str(index.name))
        rename_table(tx, table.name, name)


def drop_table(tx: Transaction, name: str) -> None:
    if sa.inspect(tx.connection).has_table(name):
        tx.connection.exec_driver_sql(f"DROP TABLE {name}")


def rename_table(tx: Transaction, old: str, new: str) -> None:
    if not sa.inspect(tx.connection).has_table(old):
        return
    _alter(tx, old, f"RENAME TO {new}")
    if tx.dialect == "postgresql":
        _alter(tx, new, f"RENAME CONSTRAINT {old}_pkey TO {new}_pkey")
        tx.connection.exec_driver_sql(
            f"ALTER SEQUENCE IF EXISTS {old}_id_seq RENAME TO {new}_id_seq"
        )


def drop_index(tx: Transaction, table: sa.Table, name: str) -> None:
    if name in {index["name"] for index in sa.inspect(tx.connection).get_indexes(table.name)}:
        owner = f" ON {table.name}" if tx.dialect == "mysql" else ""
        tx.connection.exec_driver_sql(f"DROP INDEX {name}{owner}")


def _alter(tx: Transaction, table: str, change: str) -> None:
    tx.connection.exec_driver_sql(f"ALTER TABLE {table} {change}")


def _add_options(table: sa.Table, dialect: str) -> None:
    """Other dialects ignore them."""
    if dialect == "mysql":
        table.dialect_kwargs.update(mysql_charset="utf8mb4", mysql_collate="utf8mb4_bin")
    else:
        for index in table.indexes:
            index.dialect_options[dialect]["where"] = index.info.get("where")
