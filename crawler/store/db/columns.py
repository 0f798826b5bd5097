"""The kinds of column and index that tables are made of, in this format and in earlier ones."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles

NAME_LENGTH = 190

Id = sa.BigInteger().with_variant(sa.Integer, "sqlite")
Name = sa.String(NAME_LENGTH)
Text = sa.Text
Time = sa.Double
Digest = sa.LargeBinary(16)


# MySQL's TEXT and BLOB stop at 64 KiB, and cannot be unique.
@compiles(sa.Text, "mysql", "mariadb")
def _long_text(*_: Any, **__: Any) -> str:
    return "LONGTEXT"


@compiles(sa.LargeBinary, "mysql", "mariadb")
def _binary(column: sa.LargeBinary, *_: Any, **__: Any) -> str:
    return f"BINARY({column.length})" if column.length else "LONGBLOB"


def table(metadata: sa.MetaData, name: str, *parts: Any) -> sa.Table:
    return sa.Table(f"crawler_{name}", metadata, *parts)


def key(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, primary_key=True, autoincrement=False)


def serial() -> sa.Column[Any]:
    return sa.Column("id", Id, primary_key=True)


def required(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)


def zero(name: str, kind: Any = sa.BigInteger) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, server_default=sa.text("0"))


def sparse(name: str, *columns: str) -> sa.Index:
    """On `job` and these columns. The first is mostly null, and left out where it can be."""
    # As a dialect's option, it would have every command import that dialect.
    return sa.Index(name, "job", *columns, info={"where": sa.column(columns[0]).is_not(None)})
