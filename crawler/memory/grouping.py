"""Grouping more values than memory holds."""

import pickle
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import groupby, islice, repeat
from operator import itemgetter
from typing import Any, TypeVar

T = TypeVar("T")


def chunks(values: Iterable[T], size: int = 200) -> Iterator[list[T]]:
    remaining = iter(values)
    while chunk := list(islice(remaining, size)):
        yield chunk


def grouped(values: Iterable[T], key: Callable[[T], bytes | int]) -> Iterator[list[T]]:
    """In order of key. With no path, SQLite spills to a file that ends with the process."""
    with closing(sqlite3.connect("", check_same_thread=False)) as scratch:
        scratch.execute("CREATE TABLE pairs (k, v)")
        pairs = ((key(value), pickle.dumps(value)) for value in values)
        scratch.executemany("INSERT INTO pairs VALUES (?, ?)", pairs)
        ordered = scratch.execute("SELECT k, v FROM pairs ORDER BY k, rowid")
        for _, group in groupby(ordered, itemgetter(0)):
            yield [pickle.loads(value) for _, value in group]


def as_records(kind: type[T], rows: Iterable[Iterable[Any]]) -> Iterator[T]:
    """Named tuples, in a third of the time that their `_make` takes."""
    return map(tuple.__new__, repeat(kind), rows)  # type: ignore[arg-type]
