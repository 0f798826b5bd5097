"""`--input FILE`: tasks or start URLs from text lines, CSV or JSON Lines, streamed."""

import csv
import io
import json
import logging
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from w3lib.encoding import html_encoding

from crawler.errors import Fail, UsageError
from crawler.jsontext import dump
from crawler.records.work import digest
from crawler.secrets import redact
from crawler.spider.request import Request, Task

Row = tuple[int, Any, dict[str, str]]  # its line, its value, and how its columns were spelt

log = logging.getLogger("crawler")

MAX_LINE = 8 * 2**20
_PREAMBLE = 30  # lines among which a CSV's header is looked for
_SEPARATORS = ",;\t|"
_COMMON = ("cp1252", "gbk", "gb18030")
_EVIDENCE = 60  # bytes outside ASCII
_KEYS = ("key", "id", "url")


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
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods", ".json", ".parquet", ".gz", ".zip"):
        raise UsageError(f"cannot read {path}: save it as .csv, .jsonl or .txt")
    lines = _lines(path, encoding)
    if suffix in (".csv", ".tsv"):
        rows = _csv_rows(lines, _KEYS if as_tasks else ("url",))
    else:
        rows = _plain_rows(lines, is_json=suffix in (".jsonl", ".ndjson"))
    try:
        for row in rows:
            number, value, _ = row
            try:
                yield row, _task(value) if as_tasks else _request(value)
            except (UsageError, Fail) as error:
                raise _BadLine(number, error) from None
    except _BadLine as error:
        raise UsageError(f"{path}, line {error.args[0]}: {error.args[1]}") from None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


class _BadLine(Exception):
    """Holds the line's number, and what is wrong with it."""


def _lines(path: Path, encoding: str | None) -> Iterator[str]:
    with path.open("rb", buffering=2**20) as raw:
        assert isinstance(raw, io.BufferedReader)
        # Cutting at a line's end leaves no half character.
        sample = raw.peek()
        sample = sample if len(sample) < 2**20 else sample.rpartition(b"\n")[0]
        encoding = encoding or _detect(path, sample)
        text = io.TextIOWrapper(raw, encoding, errors="surrogateescape", newline="")
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE + 1), ""), 1):
            if len(line) > MAX_LINE:
                raise _BadLine(number, f"it is longer than {MAX_LINE:,} characters")
            if re.search("[\0\udc80-\udcff]", line):
                raise _BadLine(number, f"it is not {encoding} text; save the file as UTF-8")
            yield line.removeprefix("\ufeff")


def _detect(path: Path, sample: bytes) -> str:
    """As a browser would. A few East Asian characters fit several encodings equally well."""
    encoding = html_encoding(None, sample.replace(b"<", b" "))
    if not encoding.startswith("utf"):
        advice = "save it as UTF-8, or name its encoding with -a encoding=NAME"
        if encoding not in _COMMON and sum(byte > 127 for byte in sample) < _EVIDENCE:
            raise UsageError(f"cannot tell the encoding of {path}; {advice}")
        log.warning("reading %s as %s; if that is wrong, %s", path, encoding, advice)
    return encoding


def _plain_rows(lines: Iterable[str], *, is_json: bool) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if (line := line.strip()) and not line.startswith("# "):
            try:
                yield number, json.loads(line) if is_json else line, {}
            except (ValueError, RecursionError) as error:
                raise _BadLine(number, f"not JSON: {getattr(error, 'msg', error)}") from None


def _csv_rows(lines: Iterator[str], keys: tuple[str, ...]) -> Iterator[Row]:
    csv.field_size_limit(MAX_LINE)
    head = [*islice(lines, _PREAMBLE)]
    if not "".join(head).strip():
        return
    if all(re.fullmatch(r"https?://[^\s,;]+", line.strip()) for line in head if line.strip()):
        yield from _plain_rows(chain(head, lines), is_json=False)  # a bare column of URLs
        return
    start, separator = _find_header(head, keys)
    reader = csv.reader(
        chain(head[start:], lines), delimiter=separator, strict=True, skipinitialspace=True
    )
    names: list[str] = []
    number = start + 1
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if not names:
                names = [_column(cell) for cell in cells]
                spellings = dict(zip(names, cells, strict=True))
                if twice := [name for name in names if name and names.count(name) > 1]:
                    raise _BadLine(number, f"two columns are called '{twice[0]}'")
            elif any(cells) and [*map(_column, cells)] != names:
                if any(cells[len(names) :]):
                    raise _BadLine(number, f"{len(cells)} cells under {len(names)} columns")
                cells += [""] * (len(names) - len(cells))
                named = enumerate(zip(names, cells, strict=False), 1)
                row = {n or f"column {i}": cell for i, (n, cell) in named if n or cell}
                yield number, row, spellings
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise _BadLine(number, f"its quotes do not pair up ({error})") from None


def _column(name: str) -> str:
    """One name however it was typed: `First Name` and `FIRST  NAME ` are both `first name`."""
    return " ".join(name.lower().split())


def _find_header(head: list[str], keys: tuple[str, ...]) -> tuple[int, str]:
    """The header is the first line that names a key column. Above it may be a title."""
    for index, line in enumerate(head):
        found = []
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if any(_column(cell) in keys for cell in cells):
                found.append((len(cells), separator))
        if found:
            width, separator = max(found, key=lambda pair: pair[0])
            return index, separator if width > 1 else "\x1f"  # one column: a comma is just text
    raise _BadLine(1, f"the file needs a header row with a column called {' or '.join(keys)}")


def _task(row: Any) -> Task:
    if not isinstance(row, dict):
        return Task(row, row)
    names = {name.lower(): name for name in row}
    if "payload" in row and "key" in row and row.keys() <= {"key", "payload", "stage"}:
        return Task(**row)
    if name := next((names[key] for key in _KEYS if key in names), None):
        if row[name] in ("", None):
            raise UsageError(f"its {name} is empty")
        return Task(row[name], row)
    return Task(digest(dump(dict(sorted(row.items())), "the row")).hex(), row)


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
