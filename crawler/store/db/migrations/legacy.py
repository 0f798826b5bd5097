"""Format 3's tables on the way to it: with the columns of format 2 that are then dropped."""

from typing import Any

import sqlalchemy as sa

from crawler.store.db.migrations import tables_3

COLUMNS = {
    tables_3.jobs: ("refreshing", "replaying"),
    tables_3.work: ("was", "mode", "run"),
    tables_3.items: ("place",),
}


def _with_old_columns(table: sa.Table) -> Any:
    old = (sa.column(name, sa.BigInteger) for name in COLUMNS[table])
    return sa.table(table.name, *(sa.column(c.name, c.type) for c in table.columns), *old)


jobs, work, items = map(_with_old_columns, COLUMNS)
