"""Making a table in a user's database equal to some rows, in one transaction."""

import os
import re
from pathlib import Path

import sqlalchemy as sa

from crawler.errors import Halted, UsageError
from crawler.exports.database import columns, ddl, layout
from crawler.exports.database.keys import key_of
from crawler.exports.database.rows import Rows
from crawler.exports.sheet import Sheet
from crawler.exports.source import Source
from crawler.store import Database, Transaction, dialects, locate

_MAX_COLUMNS = 1000  # InnoDB's limit, the lowest, is 1,017


def default_name(words: str) -> str:
    return columns.fitted(re.sub(r"\W", "_", words.lower()))


def check(url: str, job: str, name: str, *, shared: bool) -> None:
    if not columns.is_fit(name) or name.lower().startswith(("crawler_", "sqlite_")):
        raise UsageError(
            f"{name!r} cannot name a table: give --table a name of up to 63 bytes "
            "that does not begin with crawler_ or sqlite_"
        )

    def rehearse(tx: Transaction) -> None:
        table = _claim(tx, db, job, name, shared)
        if found := table.columns():
            names = ",".join(table.quote(n) for n in found if not found[n].fills_itself)
            none = f"SELECT {names} FROM {table.quoted} WHERE 1 = 0"
            tx.sql(f"INSERT INTO {table.quoted} ({names}) {none}")
        else:
            tx.sql(f"CREATE TABLE {table.draft} (n INTEGER PRIMARY KEY)")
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
            if not _may_pass(db, error.__cause__):
                raise UsageError(f"cannot write the table '{name}': {error}") from None


def write(source: Source, url: str, job: str, name: str, *, shared: bool) -> tuple[int, list[str]]:
    """Returns the number of the job's rows, and notes for the user."""
    with Sheet.of(source, key_of) as sheet:
        return sheet.count, _write(source, sheet, url, job, name, shared=shared)


def _write(
    source: Source, sheet: Sheet, url: str, job: str, name: str, *, shared: bool
) -> list[str]:
    shapes = sheet.shapes(columns.widen_flat)
    if len(shapes) > _MAX_COLUMNS:
        raise UsageError(
            f"a table holds {_MAX_COLUMNS:,} columns, and these items have {len(shapes):,} fields; "
            "nest some in a dict, or export to .jsonl"
        )

    def update(tx: Transaction) -> list[str]:
        table = _claim(tx, db, job, name, shared)
        if not db.path:
            tx.sql(dialects.UNHURRIED[tx.dialect])
        if table.definition() and (loss := source.check_loss(table.count(), sheet.count)):
            raise UsageError(f"the table '{name}' {loss}")
        fields, notes = layout.fit(table, sheet, shapes)
        if not (is_keyed := table.is_keyed()):
            table.clear_unkeyed()
        Rows(table, table.columns(), fields).make_equal(sheet)
        if not is_keyed:
            table.add_key()
        return notes

    with Database(url) as db:
        try:
            return db.write(update)
        except Halted as error:
            raise Halted(f"cannot write the table '{name}': {error}") from None


def _may_pass(db: Database, error: BaseException | None) -> bool:
    """Whether the database is only down or busy."""
    if not isinstance(error, sa.exc.DBAPIError):
        return False
    if db.path:
        return dialects.is_locked(error)
    is_outage = error.connection_invalidated or error.statement is None
    return is_outage and not dialects.is_refusal(error)


def _claim(tx: Transaction, db: Database, job: str, name: str, shared: bool) -> ddl.Table:
    table = ddl.TABLES[tx.dialect](tx, job, name, shared=shared)
    table.lock()
    if (definition := table.definition()) is None or table.mark in definition:
        return table
    if table.mark_of("") in definition:
        reason = "jobs share; add --shared, or choose another with --table"
    elif table.mark_of(job) in definition:
        reason = "this job made without --shared; drop it, or choose another with --table"
    elif ddl.OURS in definition:
        reason = "another job or export made; choose another with --table"
    else:
        reason = "no export made; choose another with --table"
    raise UsageError(f"{db.name} already has a table '{name}', which {reason}")
