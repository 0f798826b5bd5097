"""Making the tables, and bringing those of an earlier format up to date.

Each later format's `alter` renames and drops, and then whatever the database lacks of that format's
tables is added, all in steps that can be repeated. Its `rewrite` then changes rows, in one
transaction with a mark that it has. Last, `tidy` drops what only the rewrite needed.
"""

import fcntl
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import sqlalchemy as sa

from crawler.errors import UsageError
from crawler.store.db import schema
from crawler.store.db.migrations import altering
from crawler.store.db.transaction import Transaction

log = logging.getLogger("crawler")


def create(tx: Transaction) -> None:
    with _alone(tx):
        altering.complete(tx, schema.metadata)
        _stamp(tx, schema.FORMAT)


def stored_format(tx: Transaction) -> int | None:
    found: int | None = tx.scalar(sa.select(sa.func.max(schema.version.c.version)))
    return found


def upgrade(tx: Transaction, found: int, name: str, lock_folder: Path) -> None:
    def refuse_workers() -> None:
        members = tx.execute(sa.select(*schema.workers.c["id", "name", "heartbeat", "lease"]))
        if alive := [row.name for row in members.all() if _is_alive(tx, row, lock_folder)]:
            raise UsageError(
                f"{name} must be upgraded to format {schema.FORMAT}, but workers of an older "
                f"version are using it ({', '.join(alive)}); stop them, and run this again"
            )

    with _alone(tx):
        if stored_format(tx) != found:
            return
        refuse_workers()
        log.warning("upgrading %s from format %d to %d", name, found, schema.FORMAT)
        for formats, tables in _stages():
            if later := [format_ for number, format_ in formats.items() if number > found]:
                _advance(tx, later, tables, max(formats))
                refuse_workers()  # on a server, one may have started meanwhile
                _stamp(tx, max(formats))


def _stages() -> list[tuple[dict[int, ModuleType], sa.MetaData]]:
    """The formats that each stage passes, and the tables that it ends with.

    Format 2's tables were never frozen, so it is passed on the way to 3.
    """
    # Here, since they build tables and expressions that hardly any command needs.
    from crawler.store.db.migrations import format_2, format_3, format_4, tables_3

    return [
        ({2: format_2, 3: format_3}, tables_3.metadata),
        ({4: format_4}, schema.metadata),
    ]


def _advance(tx: Transaction, formats: list[ModuleType], tables: sa.MetaData, number: int) -> None:
    is_rewritten = schema.version.c.version == -number  # a mark that no reader takes for a format
    if not tx.scalar(sa.select(schema.version.c.version).where(is_rewritten)):
        for format_ in formats:
            format_.alter(tx)
        altering.complete(tx, tables)
        for format_ in formats:
            format_.rewrite(tx)
        tx.execute(sa.insert(schema.version).values(version=-number))
    formats[-1].tidy(tx)
    tx.execute(sa.delete(schema.version).where(is_rewritten))


@contextmanager
def _alone(tx: Transaction) -> Iterator[None]:
    """Keeps rivals out until the commit. On SQLite, the write lock already does."""
    if tx.dialect == "postgresql":
        tx.sql("SELECT pg_advisory_xact_lock(hashtext('crawler_format'))")
    while tx.dialect == "mysql" and not tx.value("SELECT get_lock('crawler_format', 5)"):
        pass
    try:
        yield
        if tx.dialect == "mysql":
            tx.sql("COMMIT")  # its lock belongs to the session, and is freed by hand
    finally:
        if tx.dialect == "mysql" and not tx.connection.invalidated:
            tx.sql("SELECT release_lock('crawler_format')")


def _stamp(tx: Transaction, number: int) -> None:
    if stored_format(tx) != number:
        tx.execute(sa.insert(schema.version).values(version=number))


def _is_alive(tx: Transaction, worker: Any, lock_folder: Path) -> bool:
    """A held lock outranks a lapsed lease: a frozen worker would wake and write the old format."""
    try:
        with (lock_folder / f"crawler-{worker.id:x}.lock").open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:  # it runs on another machine, or as another user
        return bool(worker.heartbeat + worker.lease > tx.now)
    return False
