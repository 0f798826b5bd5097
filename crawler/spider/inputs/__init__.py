"""`--input FILE`: tasks or start URLs from text lines, CSV, a workbook or JSON."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from crawler.errors import Fail, UsageError
from crawler.records.jsontext import dump
from crawler.records.work import digest
from crawler.spider.inputs.header import column_name, csv_records, linked, table_rows
from crawler.spider.inputs.rows import BadInput, Cell, Row
from crawler.spider.inputs.text import json_rows, plain_rows, read_lines
from crawler.spider.request import Request, Task
from crawler.text.secrets import redact

_KEYS = ("key", "id", "url")
_ZIP = b"PK\x03\x04"
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"  # which also wraps a workbook that has a password
_ARRAY = re.compile(r"\s*\[\s*(\{|$)")


class Input(NamedTuple):
    path: Path
    as_tasks: bool
    encoding: str | None = None
    key_column: str | None = None

    @property
    def keys(self) -> tuple[str, ...]:
        """The columns that may be the key, or a spider's URL, best first."""
        if self.key_column:
            return (column_name(str(self.key_column)),)
        return _KEYS if self.as_tasks else ("url",)


def read_input(source: Input) -> Iterator[Request | Task]:
    return (made for _, made in _read(source))


def read_rows(source: Input) -> Iterator[tuple[dict[str, Any], Request | Task]]:
    """Each row's columns as they were typed, with the work that it makes."""
    for (_, row, spellings), made in _read(source):
        if not isinstance(row, dict):
            yield {"key" if source.as_tasks else "url": row}, made
        elif spellings:
            yield {spellings.get(name) or name: cell for name, cell in row.items()}, made
        else:  # Python reads NaN, which is not JSON
            yield json.loads(json.dumps(row), parse_constant=str), made


def _read(source: Input) -> Iterator[tuple[Row, Request | Task]]:
    path = source.path
    make = _task if source.as_tasks else _request
    try:
        for row in _rows(path, source.keys, source.encoding):
            place, value, _ = row
            try:
                yield row, make(value, source)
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


def _task(row: Any, source: Input) -> Task:
    if not isinstance(row, dict):
        return Task(_key(row), row)
    is_whole_task = {"key", "payload"} <= row.keys() <= {"key", "payload", "stage"}
    if is_whole_task and not source.key_column:
        return Task(**row)
    if name := _key_name(row, source):
        if row[name] in ("", None):
            raise UsageError(f"its {name} is empty")
        return Task(_key(row[name]), row)
    if source.key_column:
        raise UsageError(f"it has no {source.key_column}")
    return Task(digest(dump(dict(sorted(row.items())), "the row")).hex(), row)


def _key_name(row: dict[str, Any], source: Input) -> str | None:
    names = {column_name(name): name for name in row}
    return next((names[key] for key in source.keys if key in names), None)


def _key(value: Any) -> Any:
    """pandas writes the id 123 as 123.0 if its column has a gap."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    return str(value) if isinstance(value, Cell) else value


def _request(row: Any, source: Input) -> Request:
    meta = dict(row) if isinstance(row, dict) else {source.keys[0]: row}
    name = _key_name(meta, source)
    if not (url := name and meta.pop(name)):
        raise UsageError(f"it has no {source.keys[0]}")
    url = linked(url) if isinstance(url, str) else url
    request = Request(url, meta=meta)
    request.meta_is_data = True
    if request.flaw:
        raise UsageError(f"{redact(str(url))[:200]!r} is {request.flaw}")
    return request
