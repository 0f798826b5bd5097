"""An Excel workbook, in which text stays text."""

import datetime
import tempfile
import traceback
import zipfile
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import cache
from typing import Any, BinaryIO

from crawler.errors import UsageError
from crawler.exports.sheet import Sheet
from crawler.exports.values import as_text, typed
from crawler.store import SAVED

_Style = Callable[[str], Any]  # from a number format to the workbook's style for it

_LINKED = ("http://", "https://", "mailto:")
_EXCEL_ROWS = 1_048_576
_EXCEL_COLUMNS = 16_384
_EXCEL_CELL = 32_767
_EXCEL_EXACT = 10**15
_EXCEL_FIRST_DAY = (1900, 3)  # its calendar is wrong before this month
_DAY = "yyyy-mm-dd"
_TIME = "yyyy-mm-dd hh:mm:ss"


def write_xlsx(source: Sheet, file: BinaryIO) -> list[str]:
    from xlsxwriter.exceptions import FileCreateError

    with tempfile.TemporaryDirectory() as scratch:
        try:
            _write_workbook(source, file, scratch)
        except FileCreateError as error:
            _abandon_archive(error.args[0])
            raise error.args[0] from None
    return []


def _abandon_archive(error: OSError) -> None:
    """XlsxWriter leaves it open, so it would try the full disk again, and print a traceback."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        for value in frame.f_locals.values():
            if isinstance(value, zipfile.ZipFile):
                value.fp = None


def _write_workbook(source: Sheet, file: BinaryIO, scratch: str) -> None:
    import xlsxwriter

    sizes = {name: size or (0, 1) for name, size in source.fold(_largest).items()}
    sizes.pop(SAVED, None)
    types = source.types()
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
    bold = book.add_format({"bold": True})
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
        column = 0
        saved = item.get(SAVED) or {}
        for name, (_, cells) in sizes.items():
            value = item.get(name)
            if name in saved:
                _write_saved(sheet, row, column, saved[name], style)
            elif not _write_typed(sheet, row, column, typed(types.get(name), value), style):
                _write_value(sheet, row, column, value)
            column += cells
    book.close()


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
