"""How each database describes a table, and reshapes it unseen by readers.

A table of ours carries a mark in its own definition, so the mark goes when the table does.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple

from crawler.export.columns import Kind
from crawler.records.work import digest, number
from crawler.store.db.transaction import Transaction

Layout = Mapping[str, Kind | None]  # None is a type that a user chose

OURS = "Filled by crawl export"


class Column(NamedTuple):
    kind: Kind | None
    in_use: bool  # a view or an index may depend on it


class Table(ABC):
    types: ClassVar[dict[Kind, str]]
    _DEFINITION: str
    _COLUMNS: str

    def __init__(self, tx: Transaction, job: str, name: str) -> None:
        self.tx, self.name = tx, name
        self.quote = tx.connection.dialect.identifier_preparer.quote_identifier
        self.quoted = self.quote(name)
        self.mark = f"{OURS} {digest(f'{job}/{name.lower()}').hex()}"
        self.draft = f"crawler_draft_{digest(name).hex()}"

    def definition(self) -> str | None:
        """The text that would hold the mark, or None if nothing has this name."""
        return next((text or "" for (text,) in self._ask(self._DEFINITION)), None)

    def columns(self) -> dict[str, Column]:
        kinds = {sql: kind for kind, sql in self.types.items()}
        found = self._ask(self._COLUMNS)
        return {name: Column(kinds.get(sql.upper()), bool(used)) for name, sql, used in found}

    @abstractmethod
    def lock(self) -> None:
        """Wait for any other export to this table."""

    @abstractmethod
    @contextmanager
    def reshaped(self, old: Layout, new: Layout) -> Iterator[str]:
        """An empty table to fill, which takes this one's place. `old` is empty if it is new."""

    def _ask(self, query: str) -> list[Any]:
        return [*self.tx.sql(query, [self.name] * query.count(self.tx.mark)).fetchall()]

    def _column(self, name: str, kind: Kind | None) -> str:
        return f"{self.quote(name)} {self.types[kind or Kind.TEXT]}"

    def _listed(self, layout: Layout) -> str:
        return ", ".join(self._column(*column) for column in layout.items())

    def _alterations(self, old: Layout, new: Layout, retype: str) -> str:
        steps = [f"DROP COLUMN {self.quote(name)}" for name in old if name not in new]
        for name, kind in new.items():
            if name not in old:
                steps.append(f"ADD COLUMN {self._column(name, kind)}")
            elif kind and kind is not old[name]:
                steps.append(retype.format(self.quote(name), self.types[kind]))
        return ", ".join(steps)


class _Sqlite(Table):
    types: ClassVar = dict(zip(Kind, ("BOOLEAN", "BIGINT", "DOUBLE", "TEXT", "JSON"), strict=True))
    _DEFINITION = "SELECT sql FROM sqlite_master WHERE name = ? COLLATE NOCASE"
    _COLUMNS = """
        SELECT c.name, c.type, EXISTS (
            SELECT 1 FROM sqlite_master m WHERE m.type != 'table'
            AND instr(lower(m.sql), lower(?)) AND instr(lower(m.sql), lower(c.name)))
        FROM pragma_table_info(?) c"""
    _ATTACHED = """
        SELECT sql FROM sqlite_master
        WHERE tbl_name = ? COLLATE NOCASE AND type != 'table' AND sql IS NOT NULL"""

    def lock(self) -> None:
        """The transaction holds the whole file."""

    @contextmanager
    def reshaped(self, old: Layout, new: Layout) -> Iterator[str]:
        # SQLite cannot change a column's type. Views outlive a table; indexes and triggers do not.
        attached = self._ask(self._ATTACHED)
        self.tx.sql(f"DROP TABLE IF EXISTS {self.quoted}")
        self.tx.sql(f"CREATE TABLE {self.quoted} (/* {self.mark} */ {self._listed(new)})")
        for (statement,) in attached:
            self.tx.sql(statement)
        yield self.quoted


class _Postgresql(Table):
    types: ClassVar = dict(
        zip(Kind, ("BOOLEAN", "BIGINT", "DOUBLE PRECISION", "TEXT", "JSONB"), strict=True)
    )
    _DEFINITION = """
        SELECT obj_description(oid, 'pg_class') FROM pg_class
        WHERE oid = to_regclass(quote_ident(%s))"""
    _COLUMNS = """
        SELECT attname, format_type(atttypid, atttypmod), EXISTS (
            SELECT 1 FROM pg_depend WHERE refobjid = attrelid AND refobjsubid = attnum)
        FROM pg_attribute
        WHERE attrelid = to_regclass(quote_ident(%s)) AND attnum > 0 AND NOT attisdropped"""

    def lock(self) -> None:
        self.tx.sql(f"SELECT pg_advisory_xact_lock({number(self.draft)})")

    @contextmanager
    def reshaped(self, old: Layout, new: Layout) -> Iterator[str]:
        if old:
            self.tx.sql(f"DELETE FROM {self.quoted}")
            steps = self._alterations(old, new, "ALTER COLUMN {} TYPE {} USING NULL")
            self.tx.sql(f"ALTER TABLE {self.quoted} {steps}")
        else:
            self.tx.sql(f"CREATE TABLE {self.quoted} ({self._listed(new)})")
            self.tx.sql(f"COMMENT ON TABLE {self.quoted} IS '{self.mark}'")
        yield self.quoted


class _Mysql(Table):
    types: ClassVar = dict(zip(Kind, ("BOOL", "BIGINT", "DOUBLE", "LONGTEXT", "JSON"), strict=True))
    _DEFINITION = """
        SELECT table_comment FROM information_schema.tables
        WHERE table_schema = database() AND table_name = %s"""
    # MariaDB's JSON is LONGTEXT with a binary collation.
    _COLUMNS = """
        SELECT c.column_name,
            CASE WHEN c.data_type = 'tinyint' THEN 'bool'
                WHEN c.collation_name = 'utf8mb4_bin' THEN 'json' ELSE c.data_type END,
            c.column_name IN (
                SELECT column_name FROM information_schema.statistics
                WHERE table_schema = database() AND table_name = %s)
            OR EXISTS (
                SELECT 1 FROM information_schema.views
                WHERE table_schema = database() AND instr(view_definition, %s)
                AND instr(view_definition, concat('`', c.column_name, '`')))
        FROM information_schema.columns c WHERE table_schema = database() AND table_name = %s"""

    def lock(self) -> None:
        """Held until the connection closes. Clears away what a killed export left."""
        name = f"md5(concat(database(), '{self.draft}'))"
        while not self.tx.value(f"SELECT get_lock({name}, 5)"):
            pass
        if self.tx.sql(f"SHOW TABLES LIKE '{self.draft}%%'").fetchall():
            self.tx.sql(f"DROP TABLE IF EXISTS {self.draft}, {self.draft}_old")

    @contextmanager
    def reshaped(self, old: Layout, new: Layout) -> Iterator[str]:
        # Here DDL commits, so a draft is filled, and swapped in by one atomic RENAME.
        sql, draft = self.tx.sql, self.draft
        if old:
            sql(f"CREATE TABLE {draft} LIKE {self.quoted}")
            sql(f"ALTER TABLE {draft} {self._alterations(old, new, 'MODIFY COLUMN {} {}')}")
        else:
            options = f"ENGINE=InnoDB CHARSET=utf8mb4 COMMENT='{self.mark}'"
            sql(f"CREATE TABLE {draft} ({self._listed(new)}) {options}")
        yield draft
        aside = f"{self.quoted} TO {draft}_old, " if old else ""
        sql(f"RENAME TABLE {aside}{draft} TO {self.quoted}")
        sql(f"DROP TABLE IF EXISTS {draft}_old")


TABLES: dict[str, type[Table]] = {"sqlite": _Sqlite, "postgresql": _Postgresql, "mysql": _Mysql}
