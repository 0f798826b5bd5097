"""Which rows of a table to delete, update and insert, worked out on disk.

A row's key comes from its item's key, or else from its content. The second row with one key gets
the suffix `-2`, and so on.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import Self

from crawler.errors import Halted

_TABLES = "CREATE TABLE old (key, sum); CREATE TABLE new (key, sum, data)"
_COMPARE = """
CREATE TABLE wanted AS
SELECT place, CASE n WHEN 1 THEN key ELSE key || '-' || n END AS key, sum FROM (
    SELECT rowid AS place, key, sum, row_number() OVER (PARTITION BY key ORDER BY rowid) AS n
    FROM new);
CREATE INDEX wanted_keys ON wanted (key);
CREATE INDEX old_keys ON old (key, sum);
CREATE TABLE writes AS
SELECT place, wanted.key, old.key IS NULL AS is_new FROM wanted LEFT JOIN old USING (key)
WHERE old.sum IS NOT wanted.sum ORDER BY place;
"""


class Difference:
    """A `sum` is equal for two rows exactly if their values are."""

    def __init__(self) -> None:
        # With no path, SQLite spills to a file that ends with the process.
        self._db = sqlite3.connect("")
        self._db.executescript(_TABLES)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._db.close()
        if isinstance(error, sqlite3.Error):
            raise Halted(f"comparing its rows needs room in TMPDIR: {error}") from None

    def compare(
        self, old: Iterable[tuple[str, bytes]], new: Iterable[tuple[str, bytes, str]]
    ) -> None:
        """Each row is its key and its sum, and a new one also has its JSON."""
        self._db.executemany("INSERT INTO old VALUES (?, ?)", old)
        self._db.executemany("INSERT INTO new VALUES (?, ?, ?)", new)
        self._db.executescript(_COMPARE)

    def gone(self) -> Iterator[str]:
        query = "SELECT key FROM old INDEXED BY old_keys WHERE key NOT IN (SELECT key FROM wanted)"
        return (key for (key,) in self._db.execute(query))

    def to_write(self, *, is_new: bool) -> Iterator[tuple[str, str]]:
        """The key and the JSON of the new rows or of the changed ones, in the order given."""
        return self._db.execute(
            "SELECT writes.key, data FROM writes CROSS JOIN new ON new.rowid = place "
            "WHERE is_new = ? ORDER BY writes.rowid",
            [is_new],
        )
