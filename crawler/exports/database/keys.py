"""The keys of an export's rows, kept on disk, since there may be more than memory holds.

A row's key comes from its item's key, or else from its content. The second row with one key gets
the suffix `-2`, and so on.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from typing import Self

from crawler.errors import Halted
from crawler.memory.grouping import chunks
from crawler.records.work import Item, digest, lasting_key

_AT_ONCE = 2000
_REPEATED = """
SELECT place, key || '-' || number FROM (
    SELECT rowid AS place, key, row_number() OVER (PARTITION BY key ORDER BY rowid) AS number
    FROM new WHERE key IN (SELECT key FROM new GROUP BY key HAVING count(*) > 1))
WHERE number > 1"""


def key_of(item: Item) -> str:
    return (lasting_key(item.key) or digest(item.data)).hex()


class Keys:
    def __init__(self) -> None:
        # With no path, SQLite spills to a file that ends with the process.
        self._db = sqlite3.connect("")
        self._db.executescript(
            "CREATE TABLE new (key); CREATE TABLE old (key);"
            "CREATE TABLE suffixed (place INTEGER PRIMARY KEY, key)"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._db.close()
        if isinstance(error, sqlite3.Error):
            raise Halted(f"comparing its rows needs room in TMPDIR: {error}") from None

    def learn(self, keys: Iterable[str]) -> None:
        self._fill("new", keys)
        self._db.execute(f"INSERT INTO suffixed {_REPEATED}")
        self._db.execute("UPDATE new SET key = suffixed.key FROM suffixed WHERE new.rowid = place")

    def unique(self, keys: list[str], before: int) -> list[str]:
        """These keys with their suffixes. So many rows came `before` them."""
        query = "SELECT place - ? - 1, key FROM suffixed WHERE place BETWEEN ? AND ?"
        for index, key in self._db.execute(query, [before, before + 1, before + len(keys)]):
            keys[index] = key
        return keys

    def absent(self, old: Iterable[str]) -> Iterator[str]:
        self._fill("old", old)
        query = "SELECT key FROM old EXCEPT SELECT key FROM new"
        return (key for (key,) in self._db.execute(query))

    def _fill(self, table: str, keys: Iterable[str]) -> None:
        statement = f"INSERT INTO {table} SELECT value FROM json_each(?)"
        for chunk in chunks(keys, _AT_ONCE):
            self._db.execute(statement, [json.dumps(chunk)])
