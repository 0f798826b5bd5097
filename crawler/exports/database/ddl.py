"""How each database describes a table, and changes its columns unseen by readers.

A table of ours carries a mark in its own definition, so the mark goes when the table does.

A server that rewrites a table shows it as empty, or as an error, to a reader with an older
snapshot. So on a server a column is only ever added, and that without a rewrite.

MySQL, unlike MariaDB, gives such a reader error 1412 even then, whatever the ALGORITHM. So there a
change first waits for the snapshots that it can see. That narrows the gap and cannot close it: a
reader may take its snapshot just after the last look.
"""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import sqlalchemy as sa

from crawler.errors import Halted
from crawler.exports.database.columns import JOB, KEY, PLACES, WHOLE_DIGITS, Kind
from crawler.records.work import digest, number
from crawler.store import Transaction, dialects

OURS = "Filled by crawl export"
PATIENCE = 10  # seconds for readers to let go of a table; new ones queue behind the wait
_LOOK_AGAIN = 0.25  # InnoDB renews its list of transactions only when left unread for 0.1 seconds

_FAMILIES = {
    Kind.BOOL: r"bool.*|tinyint\(1\)",
    Kind.BIGINT: r"(big|small|medium|tiny)?int(eger|\W.*)?",
    Kind.DOUBLE: r"double.*|real|float.*",
    Kind.TEXT: r"\w*text|(var)?char.*",
    Kind.JSON: r"jsonb?",
    Kind.DECIMAL: r"decimal.*|numeric.*",
    Kind.DATE: r"date",
    Kind.INSTANT: r"timestamp.* with time zone",
    Kind.TIMESTAMP: r"timestamp.*|datetime.*",
}


class Column(NamedTuple):
    kind: Kind | None  # None is a type that a user chose, and that we do not know
    sql: str
    fills_itself: bool  # a user gave it a default, or has it computed
    in_use: bool  # a view or an index may depend on it


class Table(ABC):
    types: ClassVar[dict[Kind, str]]
    _KEY_TYPE = "TEXT"
    _DEFINITION: str
    _COLUMNS: str
    _UNIQUE: str  # the columns of unique indexes, each with whether that is the primary key

    def __init__(self, tx: Transaction, job: str, name: str, *, shared: bool) -> None:
        self.tx = tx
        self.job = job
        self.name = name
        self.shared = shared
        self.quote = tx.connection.dialect.identifier_preparer.quote_identifier
        self.quoted = self.quote(name)
        self.keys = (JOB, KEY) if shared else (KEY,)
        self._key = f"({','.join(self.keys)})"
        self.mark = self.mark_of("" if shared else job)
        self.draft = f"crawler_draft_{digest(name).hex()}"

    def mark_of(self, job: str) -> str:
        """A shared table is no job's."""
        return f"{OURS} {digest(f'{job}/{self.name.lower()}').hex()}"

    def definition(self) -> str | None:
        """The text that would hold the mark, or None if nothing has this name."""
        return next((text or "" for (text,) in self._ask(self._DEFINITION)), None)

    def columns(self) -> dict[str, Column]:
        return {
            name: Column(_kind(sql), sql, bool(fills_itself), bool(used))
            for name, sql, fills_itself, used in self._ask(self._COLUMNS)
        }

    def own_rows(self) -> tuple[str, tuple[str, ...]]:
        """A condition, and its parameters."""
        return (f"{JOB} = {self.tx.mark}", (self.job,)) if self.shared else ("1 = 1", ())

    def count(self) -> int:
        mine, job = self.own_rows()
        [[count]] = self.tx.sql(f"SELECT count(*) FROM {self.quoted} WHERE {mine}", job).fetchall()
        return int(count)

    def is_empty(self, column: str) -> bool:
        query = f"SELECT 1 FROM {self.quoted} WHERE {self.quote(column)} IS NOT NULL LIMIT 1"
        return not self.tx.sql(query).fetchall()

    def is_keyed(self) -> bool:
        return any(name == KEY for name, _ in self._ask(self._UNIQUE))

    def or_update(self, quoted: Sequence[str]) -> str:
        """What makes an INSERT update these columns of a row that is there."""
        changes = ",".join(f"{name}=excluded.{name}" for name in quoted)
        return f" ON CONFLICT {self._key} DO UPDATE SET {changes}"

    @abstractmethod
    def lock(self) -> None:
        """Wait for any other export to this table."""

    @abstractmethod
    def create(self, kinds: Mapping[str, Kind]) -> None: ...

    def add(self, name: str, kind: Kind) -> None:
        self._alter(f"ADD COLUMN {self._column(name, kind)}")

    def retype(self, name: str, old: Column, kind: Kind) -> bool:
        """Returns whether that could be done unseen. A column of nulls is the same to everyone."""
        if old.in_use or old.fills_itself or not self.is_empty(name):
            return False
        self._alter(f"DROP COLUMN {self.quote(name)}, ADD COLUMN {self._column(name, kind)}")
        return True

    def statement_to_retype(self, kinds: Mapping[str, Kind]) -> str:
        """For the user to run."""
        return self._retyping(kinds).replace("%%", "%" if self.tx.mark == "%s" else "%%")

    def clear_unkeyed(self) -> None:
        """Earlier releases made tables with no key. Their rows are written anew, once."""
        if KEY not in self.columns():
            self.add(KEY, Kind.TEXT)
        mine, job = self.own_rows()
        self.tx.sql(f"DELETE FROM {self.quoted} WHERE {mine}", job)

    def add_key(self) -> None:
        """A primary key that the user has given it stays."""
        if self._has_primary_key():
            index = f"crawler_rows_{digest(self.name).hex()}"
            self._define(f"CREATE UNIQUE INDEX {index} ON {self.quoted} {self._key}")
        else:
            self._add_primary_key()

    @abstractmethod
    def _retyping(self, kinds: Mapping[str, Kind]) -> str: ...

    def _has_primary_key(self) -> bool:
        return any(is_primary for _, is_primary in self._ask(self._UNIQUE))

    def _add_primary_key(self) -> None:
        self._define(f"ALTER TABLE {self.quoted} ADD PRIMARY KEY {self._key}")

    def _alter(self, steps: str) -> None:
        self._define(f"ALTER TABLE {self.quoted} {steps}")

    def _define(self, statement: str) -> None:
        self.tx.sql(statement)

    def _ask(self, query: str) -> list[Any]:
        return [*self.tx.sql(query, [self.name] * query.count(self.tx.mark)).fetchall()]

    def _column(self, name: str, kind: Kind) -> str:
        return f"{self.quote(name)} {self._KEY_TYPE if name in self.keys else self.types[kind]}"

    def _listed(self, kinds: Mapping[str, Kind]) -> str:
        every = dict.fromkeys(self.keys[:-1], Kind.TEXT) | {**kinds, KEY: Kind.TEXT}
        columns = ", ".join(self._column(*column) for column in every.items())
        return f"{columns}, PRIMARY KEY {self._key}"


def _kind(sql: str) -> Kind | None:
    return next((kind for kind in _FAMILIES if re.fullmatch(_FAMILIES[kind], sql.lower())), None)


def _types(*names: str) -> dict[Kind, str]:
    return dict(zip(Kind, names, strict=True))


def _in_use_by_others(what: str = "used it") -> Halted:
    return Halted(
        f"its columns must change, and another transaction has {what} for over {PATIENCE} "
        "seconds; export again when that has ended"
    )


class _Sqlite(Table):
    types: ClassVar = _types(
        "BOOLEAN", "BIGINT", "DOUBLE", "TEXT", "JSON", "DECIMAL", "DATE", "TIMESTAMP", "TIMESTAMP"
    )
    _DEFINITION = "SELECT sql FROM sqlite_master WHERE name = ? COLLATE NOCASE"
    _COLUMNS = "SELECT name, type, dflt_value IS NOT NULL, 0 FROM pragma_table_info(?)"
    _UNIQUE = """
        SELECT c.name, 0 FROM pragma_index_list(?) i, pragma_index_info(i.name) c WHERE i."unique"
        UNION ALL SELECT name, 1 FROM pragma_table_info(?) WHERE pk"""
    _ATTACHED = """
        SELECT sql FROM sqlite_master
        WHERE tbl_name = ? COLLATE NOCASE AND type != 'table' AND sql IS NOT NULL"""

    def lock(self) -> None:
        """The transaction holds the whole file."""

    def create(self, kinds: Mapping[str, Kind]) -> None:
        self.tx.sql(f"CREATE TABLE {self.quoted} (/* {self.mark} */ {self._listed(kinds)})")

    def retype(self, name: str, old: Column, kind: Kind) -> bool:
        definition = self.definition() or ""
        column = f"{self.quote(name)} {old.sql}"
        if is_ours := definition.count(f" {column}") == 1:
            self._rebuild(definition.replace(f" {column}", f" {self._column(name, kind)}"))
        return is_ours

    def _retyping(self, kinds: Mapping[str, Kind]) -> str:
        """SQLite has no statement for it. The next export adds the column again."""
        return "; ".join(f"ALTER TABLE {self.quoted} DROP COLUMN {self.quote(n)}" for n in kinds)

    def _add_primary_key(self) -> None:
        columns, _, rest = (self.definition() or "").rpartition(")")
        self._rebuild(f"{columns}, PRIMARY KEY {self._key}){rest}")

    def _rebuild(self, definition: str) -> None:
        """Views outlive a table. Its indexes and triggers are put back once it has its rows."""
        sql = self.tx.sql
        attached = self._ask(self._ATTACHED)
        names = ",".join(map(self.quote, self.columns()))
        sql(f"CREATE TEMP TABLE {self.draft} AS SELECT {names} FROM {self.quoted}")
        sql(f"DROP TABLE {self.quoted}")
        sql(definition)
        sql(f"INSERT INTO {self.quoted} ({names}) SELECT * FROM {self.draft}")
        sql(f"DROP TABLE {self.draft}")
        for (statement,) in attached:
            sql(statement)


class _Postgresql(Table):
    types: ClassVar = _types(
        *("BOOLEAN", "BIGINT", "DOUBLE PRECISION", "TEXT", "JSONB"),
        *("NUMERIC", "DATE", "TIMESTAMP", "TIMESTAMPTZ"),
    )
    _IT = "to_regclass(quote_ident(%s))"
    _DEFINITION = f"SELECT obj_description(oid, 'pg_class') FROM pg_class WHERE oid = {_IT}"
    _COLUMNS = f"""
        SELECT attname, format_type(atttypid, atttypmod), atthasdef OR attidentity != '',
            attacl IS NOT NULL OR EXISTS (
                SELECT 1 FROM pg_depend WHERE refobjid = attrelid AND refobjsubid = attnum)
        FROM pg_attribute WHERE attrelid = {_IT} AND attnum > 0 AND NOT attisdropped
        ORDER BY attnum"""
    _UNIQUE = f"""
        SELECT attname, indisprimary FROM pg_index
        JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey)
        WHERE indrelid = {_IT} AND indisunique"""
    _BY_KEY = f"SELECT 1 FROM pg_class WHERE oid = {_IT} AND relreplident = 'd'"

    def lock(self) -> None:
        self.tx.sql(f"SELECT pg_advisory_xact_lock({number(self.draft)})")

    def create(self, kinds: Mapping[str, Kind]) -> None:
        self.tx.sql(f"CREATE TABLE {self.quoted} ({self._listed(kinds)})")
        self.tx.sql(f"COMMENT ON TABLE {self.quoted} IS '{self.mark}'")

    def clear_unkeyed(self) -> None:
        """A table that is published takes no DELETE until something identifies its rows."""
        if lacks_identity := self._ask(self._BY_KEY) and not self._has_primary_key():
            self._alter("REPLICA IDENTITY FULL")
        super().clear_unkeyed()
        if lacks_identity:
            self._alter("REPLICA IDENTITY DEFAULT")

    def _retyping(self, kinds: Mapping[str, Kind]) -> str:
        pairs = [(self.quote(name), self.types[kind]) for name, kind in kinds.items()]
        steps = (f"ALTER COLUMN {name} TYPE {sql} USING {name}::{sql}" for name, sql in pairs)
        return f"ALTER TABLE {self.quoted} {', '.join(steps)}"

    def _define(self, statement: str) -> None:
        self.tx.sql(f"SET LOCAL lock_timeout = '{PATIENCE}s'")
        try:
            self.tx.sql(statement)
        except sa.exc.DBAPIError as error:
            if getattr(error.orig, "sqlstate", None) == "55P03":
                raise _in_use_by_others() from None
            raise


class _Mysql(Table):
    """Here a change of columns commits, so it comes before the first row is written."""

    types: ClassVar = _types(
        *("BOOL", "BIGINT", "DOUBLE", "LONGTEXT", "JSON"),
        *(f"DECIMAL({WHOLE_DIGITS + PLACES},{PLACES})", "DATE", "DATETIME(6)", "DATETIME(6)"),
    )
    _KEY_TYPE = "VARCHAR(100) COLLATE utf8mb4_bin"
    _IT = "table_schema = database() AND table_name = %s"
    _DEFINITION = f"SELECT table_comment FROM information_schema.tables WHERE {_IT}"
    # MariaDB's JSON is LONGTEXT with a binary collation, and it spells out a default of NULL.
    _COLUMNS = f"""
        SELECT c.column_name,
            CASE WHEN c.data_type = 'longtext' AND c.collation_name = 'utf8mb4_bin' THEN 'json'
                ELSE c.column_type END,
            c.extra != '' OR coalesce(c.column_default, 'NULL') != 'NULL',
            c.column_name IN (SELECT column_name FROM information_schema.statistics WHERE {_IT})
        FROM information_schema.columns c WHERE {_IT} ORDER BY ordinal_position"""
    _UNIQUE = f"""
        SELECT column_name, index_name = 'PRIMARY' FROM information_schema.statistics
        WHERE {_IT} AND NOT non_unique"""
    # Ours read no such table, and one of them may be the source of this very export.
    _SNAPSHOTS = f"""
        SELECT id, trx_started FROM information_schema.innodb_trx
        JOIN information_schema.processlist ON id = trx_mysql_thread_id
        WHERE db = database() AND trx_isolation_level IN ('REPEATABLE READ', 'SERIALIZABLE')
            AND NOT trx_autocommit_non_locking
            AND is_used_lock(concat('{dialects.OUR_SESSION}', id)) IS NULL"""

    def lock(self) -> None:
        """Held until the connection closes. Clears away what a killed export left."""
        name = digest(f"{self.tx.value('SELECT database()')}/{self.draft}").hex()
        while not self.tx.value(f"SELECT get_lock('{name}', 5)"):
            pass
        if self.tx.sql(f"SHOW TABLES LIKE '{self.draft}%%'").fetchall():
            self.tx.sql(f"DROP TABLE IF EXISTS {self.draft}, {self.draft}_old")

    def create(self, kinds: Mapping[str, Kind]) -> None:
        options = f"ENGINE=InnoDB CHARSET=utf8mb4 COMMENT='{self.mark}'"
        self.tx.sql(f"CREATE TABLE {self.quoted} ({self._listed(kinds)}) {options}")

    def or_update(self, quoted: Sequence[str]) -> str:
        return f" ON DUPLICATE KEY UPDATE {','.join(f'{n}=VALUES({n})' for n in quoted)}"

    def _retyping(self, kinds: Mapping[str, Kind]) -> str:
        """It cannot convert `true` or a time with a zone, so the next export fills those in."""
        lost = [f"{self.quote(n)} = NULL" for n in kinds if kinds[n] in (Kind.BOOL, Kind.INSTANT)]
        update = f"UPDATE {self.quoted} SET {', '.join(lost)}; " if lost else ""
        steps = (f"MODIFY COLUMN {self._column(*column)}" for column in kinds.items())
        return f"{update}ALTER TABLE {self.quoted} {', '.join(steps)}"

    def _alter(self, steps: str) -> None:
        try:
            super()._alter(f"{steps}, ALGORITHM=INSTANT")
        except sa.exc.DBAPIError as error:
            if _code(error) not in (1845, 1846, 4092):  # the ways to say that it cannot
                raise
            raise Halted(
                "the server would rebuild it under its readers. When they can spare it, run this "
                f"and export again: ALTER TABLE {self.quoted} {steps}".replace("%%", "%")
            ) from None

    def _define(self, statement: str) -> None:
        if not _is_mariadb(self.tx):
            self._wait_for_snapshots()
        self.tx.sql(f"SET lock_wait_timeout = {PATIENCE}")
        try:
            self.tx.sql(statement)
        except sa.exc.DBAPIError as error:
            if _code(error) == 1205:
                raise _in_use_by_others() from None
            raise

    def _wait_for_snapshots(self) -> None:
        """A busy database is never without one, so only one that outlasts the wait refuses it."""
        deadline = time.monotonic() + PATIENCE
        first = latest = self._snapshots()
        while latest and time.monotonic() < deadline:
            time.sleep(_LOOK_AGAIN)
            latest = self._snapshots()
        if first & latest:
            raise _in_use_by_others("had a snapshot of its database")

    def _snapshots(self) -> set[Any]:
        try:
            return set(self._ask(self._SNAPSHOTS))
        except sa.exc.DBAPIError as error:
            if _code(error) == 1227:  # without the PROCESS privilege, none can be seen
                return set()
            raise


def _is_mariadb(tx: Transaction) -> bool:
    return "MariaDB" in tx.value("SELECT version()")


def _code(error: sa.exc.DBAPIError) -> object:
    return next(iter(error.orig.args if error.orig else ()), None)


TABLES: dict[str, type[Table]] = {"sqlite": _Sqlite, "postgresql": _Postgresql, "mysql": _Mysql}
