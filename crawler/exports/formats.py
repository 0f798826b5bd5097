"""Item formats. Tables read the items twice, first to learn every column."""

import csv
import datetime
import gzip
import io
import json
import re
import tempfile
import traceback
import zipfile
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import cache
from typing import Any, BinaryIO, cast

from crawler.errors import UsageError
from crawler.exports.source import Source
from crawler.exports.values import typed
from crawler.store import SAVED

_Style = Callable[[str], Any]  # from a number format to the workbook's style for it

_LINKED = ("http://", "https://", "mailto:")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]\d[\d.,]*")
_SURROGATE = re.compile("[\ud800-\udfff]")
_EXCEL_ROWS, _EXCEL_COLUMNS, _EXCEL_CELL, _EXCEL_EXACT = 1_048_576, 16_384, 32_767, 10**15
_EXCEL_FIRST_DAY = (1900, 3)  # its calendar is wrong before this month
_DAY, _TIME = "yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss"


def write_jsonl(source: Source, file: BinaryIO) -> int:
    count = 0
    for count, item in enumerate(source.rows(), 1):  # noqa: B007
        file.write(f"{_one_line(item)}\n".encode())
    return count


def write_jsonl_gz(source: Source, file: BinaryIO) -> int:
    # With no name and no time in its header, the same items give the same bytes.
    with gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0) as packed:
        return write_jsonl(source, cast(BinaryIO, packed))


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
        file.write(f"{comma}\n{item}".encode())
    file.write(b"\n]\n")
    return count


def as_text(value: Any) -> str:
    """Nested values are written as JSON."""
    if not isinstance(value, str):
        value = json.dumps(value, ensure_ascii=False)
    return str(value if value.isascii() else _SURROGATE.sub("\ufffd", value))


def write_csv(source: Source, file: BinaryIO) -> int:
    # Without the BOM, Excel reads UTF-8 in the system's old code page.
    text = io.TextIOWrapper(file, "utf-8-sig", newline="")
    writer, count = csv.writer(text), 0
    if columns := source.columns(lambda *_: None):
        writer.writerow(map(_csv_cell, columns))
    for count, item in enumerate(source.records(), 1):  # noqa: B007
        writer.writerow([_csv_cell(item.get(name)) for name in columns])
    text.detach()
    return count


def _csv_cell(value: Any) -> str:
    text = "" if value is None else as_text(value)
    if isinstance(value, str) and _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        return f"'{text}"
    return text


def write_xlsx(source: Source, file: BinaryIO) -> int:
    from xlsxwriter.exceptions import FileCreateError

    with tempfile.TemporaryDirectory() as scratch:
        try:
            return _write_workbook(source, file, scratch)
        except FileCreateError as error:
            _abandon_archive(error.args[0])
            raise error.args[0] from None


def _abandon_archive(error: OSError) -> None:
    """XlsxWriter leaves it open, so it would try the full disk again, and print a traceback."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        for value in frame.f_locals.values():
            if isinstance(value, zipfile.ZipFile):
                value.fp = None


def _write_workbook(source: Source, file: BinaryIO, scratch: str) -> int:
    import xlsxwriter

    sizes = {name: size or (0, 1) for name, size in source.columns(_largest).items()}
    sizes.pop(SAVED, None)
    widths = {name: width for name, (width, _) in sizes.items()}
    # Text too long for one cell runs on in further columns.
    columns = [(name, at) for name, (_, cells) in sizes.items() for at in range(cells)]
    if len(columns) > _EXCEL_COLUMNS:
        raise UsageError(f"Excel holds {_EXCEL_COLUMNS:,} columns, and these items have more")
    titles = [f"{n} ({at + 1})" if at else n for n, at in columns]

    book = xlsxwriter.Workbook(
        file, {"constant_memory": True, "use_zip64": True, "tmpdir": scratch}
    )
    book.set_properties({"created": datetime.datetime(2000, 1, 1)})  # the same bytes each time
    bold, count = book.add_format({"bold": True}), 0
    style = cache(lambda pattern: book.add_format({"num_format": pattern}))

    def add_sheet() -> Any:
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        for column, title in enumerate(titles):
            sheet.write_string(0, column, as_text(title), bold)
            sheet.set_column(column, column, min(50, max(10, widths.get(title, 0) + 2)))
        return sheet

    sheet = add_sheet()
    for count, item in enumerate(source.records(), 1):
        row = (count - 1) % (_EXCEL_ROWS - 1) + 1
        if row == 1 and count > 1:
            sheet = add_sheet()
        column, saved = 0, item.get(SAVED, {})
        for name, (_, cells) in sizes.items():
            value = item.get(name)
            if name in saved:
                _write_saved(sheet, row, column, saved[name], style)
            elif not _write_typed(sheet, row, column, typed(source.types.get(name), value), style):
                _write_value(sheet, row, column, value)
            column += cells
    book.close()
    return count


def _largest(size: tuple[int, int] | None, value: Any) -> tuple[int, int]:
    """The most characters, and the most cells, that a field's values take."""
    width, cells = size or (0, 1)
    if isinstance(value, datetime.date):
        return max(width, len(_TIME if isinstance(value, datetime.datetime) else _DAY)), cells
    text = as_text(value) if isinstance(value, str | list | dict) else ""
    return max(width, len(text)), max(cells, len([*_cells(text)]))


def _cells(text: str) -> Iterator[str]:
    """Excel counts UTF-16 units. A pair that would be split goes whole to the next cell."""
    at = 0
    while at < len(text):
        units = text[at : at + _EXCEL_CELL].encode("utf-16-le")[: 2 * _EXCEL_CELL]
        cell = units.decode("utf-16-le", "ignore")
        yield cell
        at += len(cell)


def _write_saved(sheet: Any, row: int, column: int, saved: list[Any], style: _Style) -> None:
    """A cell of the user's own workbook, as it was."""
    value, pattern, link = saved
    if link and link.lower().startswith(_LINKED):
        sheet.write_url(row, column, link)
    if isinstance(value, int | float):
        sheet.write(row, column, value, style(pattern))
    else:
        _write_value(sheet, row, column, value)


def _write_typed(sheet: Any, row: int, column: int, value: Any, style: _Style) -> bool:
    """Returns whether it is a `Decimal` or a time, and one that Excel can hold."""
    if isinstance(value, Decimal) and Decimal(f"{float(value):.15g}") == value:
        sheet.write_number(row, column, float(value))
    elif not isinstance(value, datetime.date) or (value.year, value.month) < _EXCEL_FIRST_DAY:
        return False
    elif isinstance(value, datetime.datetime):
        sheet.write_datetime(row, column, value.replace(tzinfo=None), style(_TIME))
    else:
        sheet.write_datetime(row, column, value, style(_DAY))
    return True


def _write_value(sheet: Any, row: int, first: int, value: Any) -> None:
    if isinstance(value, float) or (isinstance(value, int) and abs(value) < _EXCEL_EXACT):
        sheet.write(row, first, value)
    elif value is not None:
        for column, text in enumerate(_cells(as_text(value)), first):
            if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter takes this for markup
                sheet.write_rich_string(row, column, text[0], text[1], text[2:])
            else:
                sheet.write_string(row, column, text)
