"""How each kind of database is named, connected to and set up.

On PostgreSQL nothing may outlive a transaction: no setting, lock, cursor or prepared statement.
Behind a pooler, the session's next transaction may be another program's.
"""

import os
import re
import sqlite3
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from crawler.errors import UsageError, import_extra
from crawler.store.db.options import check_postgresql, for_mysql
from crawler.text.secrets import redact_address

_SERVERS = {
    "postgresql": ("postgresql+psycopg", "psycopg", "postgres"),
    "postgres": ("postgresql+psycopg", "psycopg", "postgres"),
    "mysql": ("mysql+pymysql", "pymysql", "mysql"),
    "mariadb": ("mysql+pymysql", "pymysql", "mysql"),
}
_CONNECT_TIMEOUT = 5
_OLDEST_SQLITE = (3, 35)  # for DROP COLUMN
# No right to the database or the account, no such database, a host that is barred, no TLS.
_MYSQL_REFUSALS = (1044, 1045, 1049, 1130, 1698, 2026)
# libpq gives no SQLSTATE for a connection that fails.
_POSTGRESQL_REFUSALS = re.compile(
    "authentication failed|does not exist|pg_hba.conf|permission denied for|not permitted to log"
    "|no password supplied|SSL was required|certificate verify failed"
    # pgbouncer's own
    "|no such database|no such user|login rejected|wrong password type|SSL required"
    "|unsupported startup parameter"
)
# A reader may take its time over each row, and servers cut off a client that does.
UNHURRIED = {
    "postgresql": "SET LOCAL idle_in_transaction_session_timeout=0",
    "mysql": "SET net_write_timeout=2000000, wait_timeout=2000000",
}
# Each of our MySQL sessions holds the lock of this name and its id, by which others can know it.
OUR_SESSION = "crawler_session_"

# A process opens many engines, and compiling its SQL is much of a short command. So they share it.
_DIALECTS: dict[object, sa.Dialect] = {}
_COMPILED: Any = sa.util.LRUCache(1000)


class Openings(NamedTuple):
    """What begins each kind of transaction, in one round trip. A read has one snapshot."""

    read: str
    write: str | None


def parse_url(db: str) -> sa.URL:
    if "://" not in db:
        url = sa.URL.create("sqlite", database=db)
    else:
        try:
            url = sa.make_url(db)
        except (sa.exc.ArgumentError, ValueError):
            raise UsageError(f"{redact_address(db)} is not a database URL") from None
    kind = url.get_backend_name().lower()
    if kind == "sqlite":
        if url.database in (None, "", ":memory:"):
            raise UsageError("a job cannot resume from memory: give the database a path")
        if url.query:
            raise UsageError(f"a SQLite URL takes no options: remove {', '.join(url.query)}")
        return sa.URL.create("sqlite", database=os.path.abspath(os.path.expanduser(url.database)))
    if kind not in _SERVERS:
        raise UsageError(f"unknown database '{kind}': use a path, postgresql:// or mysql://")
    driver, module, extra = _SERVERS[kind]
    import_extra(module, extra)
    if not url.database:
        raise UsageError(f"{redact_address(db)} names no database: end it with /NAME")
    if "@" in (url.host or ""):
        raise UsageError("write an @ in the database's password as %40")
    return url.set(drivername=driver)


def create_engine(url: sa.URL, lease: float | None) -> sa.Engine:
    kind = url.get_backend_name()
    if kind == "sqlite":
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise UsageError(
                f"this Python has SQLite {sqlite3.sqlite_version}, and the crawler needs "
                f"{'.'.join(map(str, _OLDEST_SQLITE))}: use a newer one, or PostgreSQL or MySQL"
            )
        # SQLite is deaf to Ctrl-C while it waits for a lock, so it waits a second at a time.
        engine = sa.create_engine(url, connect_args={"timeout": 1, "isolation_level": None})
        # The cache is in KiB, and the checkpoint interval in pages.
        setup = ["PRAGMA synchronous=FULL", "PRAGMA fullfsync=ON", "PRAGMA cache_size=-8000"]
        setup += ["PRAGMA wal_autocheckpoint=4000", "PRAGMA journal_size_limit=67108864"]
    else:
        options: dict[str, Any] = {"connect_timeout": _CONNECT_TIMEOUT}
        if kind == "postgresql":
            check_postgresql(url)
            options |= {"keepalives_idle": 10, "keepalives_interval": 5, "keepalives_count": 3}
            options = {name: value for name, value in options.items() if name not in url.query}
            options |= {"client_encoding": "utf8", "prepare_threshold": None}
            isolation = "AUTOCOMMIT"  # so that the driver sends no BEGIN before that of `openings`
            setup = []
        else:
            isolation = "READ COMMITTED"
            setup = ["SET time_zone='+00:00'"]
            setup += [f"DO get_lock(concat('{OUR_SESSION}', connection_id()), 0)"]
            if lease:
                options |= {"read_timeout": 120, "write_timeout": 120}
                setup += [f"SET wait_timeout={_stall(lease)}, net_read_timeout={_stall(lease)}"]
            options |= for_mysql(url) | {"charset": "utf8mb4", "binary_prefix": True}
            url = url.set(query={})
        engine = sa.create_engine(
            url, connect_args=options, isolation_level=isolation, pool_pre_ping=not lease
        )

    @sa.event.listens_for(engine, "connect")
    def set_up(connection: Any, _: Any) -> None:
        cursor = connection.cursor()
        for statement in setup:
            cursor.execute(statement)
        connection.commit()
        # SQLAlchemy files a statement under its dialect, which is ready once it has connected.
        engine.dialect = _DIALECTS.setdefault(kind if kind == "sqlite" else url, engine.dialect)

    engine.update_execution_options(compiled_cache=_COMPILED)
    return engine


def openings(kind: str, lease: float | None) -> Openings:
    if kind == "sqlite":
        return Openings(read="BEGIN", write="BEGIN IMMEDIATE")
    if kind == "mysql":
        # As a statement: SQLAlchemy's option lets the driver's own error through in an outage.
        return Openings(read="SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", write=None)
    settings = []
    if lease:
        # A new job has no statistics, and a plan that sorts would soon be ruinous.
        settings += ["enable_seqscan=off", "enable_bitmapscan=off", "jit=off"]
        settings += [f"idle_in_transaction_session_timeout='{_stall(lease)}s'"]
    local = "".join(f"; SET LOCAL {setting}" for setting in settings)
    return Openings(
        read=f"BEGIN ISOLATION LEVEL REPEATABLE READ{local}",
        write=f"BEGIN ISOLATION LEVEL READ COMMITTED{local}",
    )


def _stall(lease: float) -> int:
    """The seconds after which a server cuts off a worker that freezes while it holds locks."""
    return max(1, int(lease / 3))


def create_private_file(path: Path) -> None:
    """Cookies are stored here. SQLite gives its side files the same mode."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Closing any descriptor of a database drops this process's locks on it.
        if not path.exists():
            path.touch(mode=0o600)
    except OSError as error:
        raise UsageError(f"cannot create the database {path}: {error.strerror}") from None


def is_locked(error: sa.exc.DBAPIError) -> bool:
    """Whether another connection holds the lock on a SQLite file."""
    return getattr(error.orig, "sqlite_errorname", "").startswith("SQLITE_BUSY")


def is_refusal(error: sa.exc.DBAPIError) -> bool:
    """Whether a server turned a connection down, so that waiting would not help."""
    original: Any = error.orig
    if original.args and isinstance(original.args[0], int):
        return original.args[0] in _MYSQL_REFUSALS or "CERTIFICATE_VERIFY_FAILED" in str(original)
    return bool(_POSTGRESQL_REFUSALS.search(str(original)))


def is_collision(error: sa.exc.DBAPIError) -> bool:
    """Whether another transaction was in the way, so that trying again at once will do."""
    original: Any = error.orig
    on_postgresql = getattr(original, "sqlstate", None) in ("40P01", "40001")
    return on_postgresql or original.args[:1] in ((1205,), (1213,))
