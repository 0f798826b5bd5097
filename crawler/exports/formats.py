"""JSON Lines, JSON and CSV."""

import csv
import io
import re
from typing import Any, BinaryIO

from crawler.exports.sheet import Sheet
from crawler.exports.source import Source
from crawler.exports.values import as_text, as_texts

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_ANY_FORMULA = re.compile(rf"\0(?:{_FORMULA.pattern})")
_NUMBER = re.compile(r"[+-]\d[\d.,]*")


def write_jsonl(source: Source, file: BinaryIO) -> int:
    count = 0
    for item in source.rows():
        file.write(f"{_one_line(item.data)}\n".encode())
        count += 1
    return count


def _one_line(item: str) -> str:
    """Escape the characters that JSON allows bare and some readers take for a line's end."""
    if item.isascii():
        return item
    return item.replace("\u2028", "\\u2028").replace("\u2029", "\\u2029").replace("\x85", "\\u0085")


def write_json(source: Source, file: BinaryIO) -> int:
    count = 0
    file.write(b"[")
    for count, item in enumerate(source.rows(), 1):
        comma = "," if count > 1 else ""
        file.write(f"{comma}\n{item.data}".encode())
    file.write(b"\n]\n")
    return count


def write_csv(sheet: Sheet, file: BinaryIO) -> list[str]:
    # Without the BOM, Excel reads UTF-8 in the system's old code page.
    text = io.TextIOWrapper(file, "utf-8-sig", newline="")
    writer = csv.writer(text)
    if sheet.layout:
        writer.writerow(map(_cell, sheet.layout))
    for batch in sheet.batches():
        columns = [_cells(batch.column(name)) for name in sheet.layout]
        writer.writerows(zip(*columns, strict=True) if columns else [()] * len(batch.keys))
    text.detach()
    return []


def _cells(column: list[Any]) -> list[Any]:
    if {int, float, type(None)}.issuperset(map(type, column)):
        return column  # `csv` writes these as JSON does
    texts = as_texts(column)
    may_run = _ANY_FORMULA.search("\0" + "\0".join(filter(None, texts)))
    return [*map(_cell, column)] if may_run else texts


def _cell(value: Any) -> str:
    text = "" if value is None else as_text(value)
    if isinstance(value, str) and _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        return f"'{text}"
    return text
