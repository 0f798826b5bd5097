"""`--input FILE`: tasks or start URLs from text lines, CSV, a workbook or JSON."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from crawler.errors import Fail, UsageError
from crawler.jsontext import dump
from crawler.records.work import digest
from crawler.secrets import redact
from crawler.spider.inputs.rows import BadInput, Row
from crawler.spider.inputs.tables import csv_records, table_rows
from crawler.spider.inputs.text import json_rows, plain_rows, read_lines
from crawler.spider.request import Request, Task

_KEYS = ("key", "id", "url")
_ZIP = b"PK\x03\x04"
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"  # which also wraps a workbook that has a password
_ARRAY = re.compile(r"\s*\[\s*(\{|$)")


def read_input(path: Path, *, as_tasks: bool, encoding: str | None) -> Iterator[Request | Task]:
    return (made for _, made in _read(path, as_tasks, encoding))


def read_rows(
    path: Path, *, as_tasks: bool, encoding: str | None
) -> Iterator[tuple[dict[str, Any], Request | Task]]:
    """Each row's columns as they were typed, with the work that it makes."""
    for (_, row, spellings), made in _read(path, as_tasks, encoding):
        if not isinstance(row, dict):
            yield {"key" if as_tasks else "url": row}, made
        elif spellings:
            yield {spellings.get(name) or name: cell for name, cell in row.items()}, made
        else:  # Python reads NaN, which is not JSON
            yield json.loads(json.dumps(row), parse_constant=str), made


def _read(path: Path, as_tasks: bool, encoding: str | None) -> Iterator[tuple[Row, Request | Task]]:
    try:
        for row in _rows(path, _KEYS if as_tasks else ("url",), encoding):
            place, value, _ = row
            try:
                yield row, _task(value) if as_tasks else _request(value)
            except (UsageError, Fail) as error:
                raise BadInput(error, place) from None
    except BadInput as error:
        cause, *places = error.args
        raise UsageError(f"{', '.join([str(path), *places])}: {cause}") from None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}") from None


def _rows(path: Path, keys: tuple[str, ...], encoding: str | None) -> Iterator[Row]:
    suffix = path.suffix.lower()
    with path.open("rb") as raw:
        if suffix in (".ods", ".parquet", ".gz", ".zip") or raw.peek().startswith(_OLD_EXCEL):
            raise BadInput("save it as .csv, .xlsx with no password, .json, .jsonl or .txt")
        if raw.peek().startswith(_ZIP):
            from crawler.spider.inputs.workbook import workbook_rows  # slow to import

            yield from workbook_rows(raw, keys)
            return
        lines = read_lines(raw, encoding)
        first = "".join(islice(lines, 1))
        lines = chain([first], lines)
        if suffix == ".json" or _ARRAY.match(first):
            yield from json_rows(lines, keys)
        elif suffix in (".csv", ".tsv", ".xlsx", ".xls"):
            yield from table_rows(csv_records(lines, keys), keys)
        else:
            yield from plain_rows(lines, is_json=suffix in (".jsonl", ".ndjson"))


def _task(row: Any) -> Task:
    if not isinstance(row, dict):
        return Task(_key(row), row)
    names = {name.lower(): name for name in row}
    if "payload" in row and "key" in row and row.keys() <= {"key", "payload", "stage"}:
        return Task(**row)
    if name := next((names[key] for key in _KEYS if key in names), None):
        if row[name] in ("", None):
            raise UsageError(f"its {name} is empty")
        return Task(_key(row[name]), row)
    return Task(digest(dump(dict(sorted(row.items())), "the row")).hex(), row)


def _key(value: Any) -> Any:
    """pandas writes the id 123 as 123.0 if its column has a gap."""
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value) if is_whole else value


def _request(row: Any) -> Request:
    meta = dict(row) if isinstance(row, dict) else {"url": row}
    url = meta.pop(next((name for name in meta if name.lower() == "url"), ""), None)
    if not url:
        raise UsageError("it has no url")
    request = Request(url, meta=meta)
    request.meta_is_data = True
    if request.flaw:
        raise UsageError(f"{redact(str(url))[:200]!r} is {request.flaw}")
    return request
