"""The tables as they are during an upgrade: today's, and the columns that are then dropped."""

from typing import Any

import sqlalchemy as sa

from crawler.store.db import schema

COLUMNS = {
    schema.jobs: ("refreshing", "replaying"),
    schema.work: ("was", "mode", "run"),
    schema.items: ("place",),
}


def _with_old_columns(table: sa.Table) -> Any:
    old = (sa.column(name, sa.BigInteger) for name in COLUMNS[table])
    return sa.table(table.name, *(sa.column(c.name, c.type) for c in table.columns), *old)


jobs, work, items = map(_with_old_columns, COLUMNS)
