"""Opening a database, and running transactions on it."""

import logging
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Self, TypeVar

import sqlalchemy as sa
import tenacity

from crawler.errors import Halted, UsageError
from crawler.store.db import dialects, migrations, schema, turns
from crawler.store.db.read_only import ReadOnly, is_unwritable
from crawler.store.db.transaction import Transaction
from crawler.text.secrets import redact, redact_address

T = TypeVar("T")

log = logging.getLogger("crawler")

# Seconds of waiting for SQLite's write lock, which our own workers also hold, but briefly.
_LOCK_WARNING = 4
_LEAST_LOCK_PATIENCE = 8
_UPGRADE_PATIENCE = 3600
_LOCKED = "another program holds its write lock"
_NO_WAL = "SQLite cannot keep a write-ahead log (WAL) there; give --db a path on a local disk"


class Raced(Exception):
    """Another worker stored the same key first. The transaction starts over and finds it."""


class Database:
    """A worker passes its `lease`, and the `patience` with which it waits out an outage."""

    def __init__(self, db: str, *, lease: float | None = None, patience: float = 0) -> None:
        url = dialects.parse_url(db)
        self.engine = dialects.create_engine(url, lease)
        self.path = Path(url.database or "") if self.engine.name == "sqlite" else None
        self.name = redact_address(db)
        self.troubled_at = float("-inf")  # when it was last out of reach, on the monotonic clock
        self._url = db
        self._patience = patience
        self._openings = dialects.openings(self.engine.name, lease)
        self._locked_at: float | None = None
        self._read_only: ReadOnly | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.engine.dispose()

    def without_lease(self) -> "Database":
        return Database(self._url, patience=self._patience)

    @cached_property
    def lock_folder(self) -> Path:
        if self.path:
            return Path(f"{self.path.resolve()}-workers")
        return Path(tempfile.gettempdir())

    def largest_value(self) -> int:
        """The most bytes in one item or payload."""
        if self.engine.name != "mysql":
            return 256 * 2**20
        packet = self.read(lambda tx: tx.value("SELECT @@max_allowed_packet"))
        return int(packet) // 2 - 2**16  # escaping can double a value

    def exists(self) -> bool:
        """Whether our tables are here. Upgrades an older format, and refuses a newer one."""
        found = self._format()
        if found is not None and found < schema.FORMAT:
            self._upgrade(found)
            return self.exists()
        return found is not None

    def is_outdated(self) -> bool:
        """Whether any use but this would upgrade it."""
        return (self._format() or schema.FORMAT) < schema.FORMAT

    def _upgrade(self, found: int) -> None:
        try:
            self._check_writable()
            # Another command may be upgrading it, which takes a while if it is large.
            with Database(self._url, patience=_UPGRADE_PATIENCE) as patient:
                patient.write(lambda tx: migrations.upgrade(tx, found, self.name, self.lock_folder))
        except Halted as error:
            if is_unwritable(error):
                error.add_note(
                    f"It has format {found}, and must be upgraded before it is read. Free some "
                    "space, or copy it with any -wal file to a writable disk, and give --db."
                )
            raise

    def _check_writable(self) -> None:
        if self._read_only:
            raise self._read_only.refusal

    def _format(self) -> int | None:
        if self.path and not self.path.exists():
            return None
        try:
            return self.read(self._check)
        except Halted as error:
            if self.path and "not a database" in str(error):
                raise UsageError(f"{self.name} is not a crawl database") from None
            if self.path and self.path.is_file():
                if self._read_only or not is_unwritable(error):
                    raise
                self.engine.dispose()
                self._read_only = ReadOnly(self.path, error)
                self.engine = self._read_only.engine
                return self._format()
            raise UsageError(f"cannot open {self.name}: {_reason(error.__cause__)}") from None

    def _check(self, tx: Transaction) -> int | None:
        tables = sa.inspect(tx.connection).get_table_names()
        if schema.version.name not in tables:
            if self.path and tables:
                raise UsageError(f"{self.name} is not a crawl database: it holds other tables")
            return None
        found = migrations.stored_format(tx)
        if found is not None and found > schema.FORMAT:
            raise UsageError(
                f"{self.name} has format {found}, newer than this version's {schema.FORMAT}; "
                "upgrade the crawler"
            )
        return found

    def create(self) -> None:
        exists = self.exists()
        if self.path:
            dialects.create_private_file(self.path)
            self._retry(self._enable_wal)  # a restored copy may have lost it
        if not exists:
            self._check_encoding()
            self.write(migrations.create)

    def _enable_wal(self) -> None:
        """Without it, any reader would hold up the crawl."""
        with self.engine.connect() as connection:
            if connection.exec_driver_sql("PRAGMA journal_mode=WAL").scalar() != "wal":
                raise UsageError(f"cannot use {self.name}: {_NO_WAL}")

    def _check_encoding(self) -> None:
        """Only PostgreSQL has one for the whole database. SQL_ASCII keeps any bytes."""
        if self.engine.name != "postgresql":
            return
        encoding = self.read(lambda tx: tx.value("SHOW server_encoding"))
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise UsageError(
                f"{self.name} has the encoding {encoding}, which cannot hold all text: "
                "use a database created with ENCODING 'UTF8'"
            )

    def compact(self) -> None:
        """Give the space of deleted rows back to the file system.

        A server reuses that space by itself. Rewriting its tables would lock out every job.
        """

        def attempt() -> None:
            with self.engine.execution_options(
                isolation_level="AUTOCOMMIT"
            ).connect() as connection:
                for statement in ("VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)"):
                    connection.exec_driver_sql(statement).close()

        if self.path:
            self._retry(attempt)

    def write(self, operation: Callable[[Transaction], T], *, has_peers: bool = False) -> T:
        """Commit `operation`, which is run again from the top if the transaction is lost."""
        self._check_writable()

        def attempt() -> T:
            turn = turns.turn(self.lock_folder) if has_peers and self.path else nullcontext()
            with turn, self.engine.begin() as connection:
                tx = Transaction(connection)
                if self._openings.write:
                    tx.sql(self._openings.write)
                return operation(tx)

        return self._retry(attempt)

    def read(self, query: Callable[[Transaction], T]) -> T:
        def attempt() -> T:
            with self._snapshot() as tx:
                return query(tx)

        return self._retry(attempt)

    @contextmanager
    def snapshot(self) -> Iterator[Transaction]:
        """For a long read, which cannot be tried again."""
        with self._reporting(), self._snapshot() as tx:
            if not self.path:
                tx.sql(dialects.UNHURRIED[tx.dialect])
            yield tx

    @contextmanager
    def _snapshot(self) -> Iterator[Transaction]:
        with self.engine.connect() as connection:
            connection.exec_driver_sql(self._openings.read)
            yield Transaction(connection)
        if self._read_only:
            self._read_only.check_unchanged()

    def _retry(self, attempt: Callable[[], T]) -> T:
        lost_at: list[float] = []

        def is_transient(error: BaseException) -> bool:
            if not isinstance(error, sa.exc.DBAPIError):
                return isinstance(error, Raced)
            if dialects.is_locked(error):
                return self._waits_for_lock()
            if dialects.is_collision(error):
                return True
            is_outage = error.connection_invalidated or error.statement is None
            if self.path or not is_outage or not self._patience or dialects.is_refusal(error):
                return False
            self.troubled_at = time.monotonic()
            if not lost_at:
                lost_at.append(self.troubled_at)
                log.warning("waiting for the database: %s", _reason(error))
            return self.troubled_at - lost_at[0] < self._patience

        with self._reporting():
            result = tenacity.Retrying(
                retry=tenacity.retry_if_exception(is_transient),
                wait=tenacity.wait_random_exponential(multiplier=0.01, max=1),
            )(attempt)
        self._locked_at = None
        return result

    def _waits_for_lock(self) -> bool:
        """The wait spans transactions, so that one which follows a lost one does not start over."""
        now = time.monotonic()
        since = self._locked_at = self._locked_at or now
        if now - since > _LOCK_WARNING:
            if self.troubled_at < since:
                log.warning("waiting for the database %s: %s", self.name, _LOCKED)
            self.troubled_at = now
        return now - since < max(self._patience, _LEAST_LOCK_PATIENCE)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.DBAPIError as error:
            reason = _LOCKED if dialects.is_locked(error) else _reason(error)
            if getattr(error.orig, "sqlite_errorname", "") == "SQLITE_IOERR_SHMMAP":
                reason = _NO_WAL
            elif "disk I/O error" in reason:
                reason += " (is the disk full?)"
            elif self.path and "unable to open" in reason and self.path.is_file():
                reason += " (is it, or its disk, read-only?)"
            raise Halted(f"the database {self.name} failed: {reason}") from error


def _reason(error: BaseException | None) -> str:
    return redact(str(getattr(error, "orig", error)).strip().partition("\n")[0])
