"""The one table of an .xlsx workbook, streamed, with each cell as text."""

import re
import warnings
import zlib
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

from lxml import etree
from openpyxl.cell.text import Text
from openpyxl.packaging.relationship import get_dependents, get_rels_path
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import range_boundaries
from openpyxl.utils.datetime import to_excel
from openpyxl.utils.escape import unescape
from openpyxl.xml.constants import REL_NS, SHARED_STRINGS

from crawler.spider.inputs.header import Record, table_rows
from crawler.spider.inputs.rows import BadInput, Cell, Row, log

_MAX_UNZIPPED = 500_000_000  # its distinct texts and its links are held in memory
_HYPERLINK = re.compile(r'HYPERLINK\("([^"]+)"\s*[,)]', re.I)
_DAMAGE = (BadZipFile, zlib.error, EOFError, LookupError, SyntaxError, TypeError, ValueError)

# It warns of the styles and extensions that it would lose on saving.
warnings.filterwarnings("ignore", module="openpyxl")


class _Reader(ExcelReader):
    def read_strings(self) -> None:
        """As they are written. openpyxl's own way confuses an escape with text that looks so."""
        if not (part := self.package.find(SHARED_STRINGS)):  # type: ignore[no-untyped-call]
            return
        with self.archive.open(part.PartName[1:]) as strings:
            for _, element in etree.iterparse(strings, tag="{*}si", resolve_entities=False):
                text: Any = Text.from_tree(element)
                self.shared_strings.append(text.content)
                element.clear()


def workbook_rows(file: IO[bytes], keys: tuple[str, ...]) -> Iterator[Row]:
    try:
        archive = ZipFile(file)
        if sum(part.file_size for part in archive.infolist()) > _MAX_UNZIPPED:
            raise BadInput(f"it is over {_MAX_UNZIPPED:,} bytes unzipped; save it as .csv")
        # Unlike `load_workbook`, the reader tells where in the archive each sheet is.
        reader = _Reader(file, read_only=True, data_only=True, keep_links=False)
        reader.read()
        paths = {sheet.name: part.target for sheet, part in reader.parser.find_sheets()}
        sheets = [sheet for sheet in reader.wb.worksheets if sheet.sheet_state == "visible"]
        sheet = _choose(sheets, keys)
        if len(sheets) > 1:
            log.info("reading only the sheet %r of the input", sheet.title)
        links = _links(archive, paths[sheet.title], sheet.title)
        yield from table_rows(_records(sheet, links), keys)
    except _DAMAGE as error:
        raise BadInput(f"it is not a whole .xlsx workbook ({error}); save it as .csv") from None


def _choose(sheets: list[Any], keys: tuple[str, ...]) -> Any:
    """The sheet that holds a table with a key column. Others may be empty, or hold notes."""
    tables = []
    errors = []
    for sheet in sheets:
        if any(any(cells) for _, cells in _records(sheet, {})):
            try:
                table_rows(_records(sheet, {}), keys)
                tables.append(sheet)
            except BadInput as error:
                errors.append(error)
    if len(tables) > 1:
        titles = " and ".join(repr(sheet.title) for sheet in tables)
        raise BadInput(f"the sheets {titles} each hold a table; hide or delete all but one")
    if errors and not tables:
        raise errors[-1]
    return (tables or sheets)[0]


def _records(sheet: Any, links: dict[tuple[int, int], str]) -> Iterator[Record]:
    sheet.reset_dimensions()  # some programs state too few rows
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = [_cell(cell, links.get((number, at))) for at, cell in enumerate(row, 1)]
        yield f"sheet {sheet.title!r}, row {number}", cells


def _cell(cell: Any, target: str | None) -> str:
    if isinstance(cell.value, str | None) and not target:
        return _text(cell)
    rich = Cell(_text(cell))
    is_time = isinstance(cell.value, date | time | timedelta)
    rich.saved = to_excel(cell.value) if is_time else cell.value  # type: ignore[no-untyped-call]
    rich.number_format = cell.number_format
    rich.target = target
    return rich


def _text(cell: Any) -> str:
    match value := cell.value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case int() | float() if value == int(value):
            is_padded = re.fullmatch("0+", cell.number_format)  # as for a postcode
            return str(int(value)).zfill(len(cell.number_format) if is_padded else 0)
        case float():
            return f"{value:.15g}"  # the digits that Excel keeps
        case datetime() if value.time() == time():
            return value.date().isoformat()
        case datetime() | date() | time():
            return str(value)
    return unescape(str(value)).strip()  # Excel writes a carriage return as _x000D_


def _links(archive: ZipFile, path: str, title: str) -> dict[tuple[int, int], str]:
    """The target of each linked cell, by row and column. Refuses a formula with no value.

    openpyxl tells of neither unless it holds every cell in memory.
    """
    rels = get_rels_path(path)  # type: ignore[no-untyped-call]
    related = get_dependents(archive, rels) if rels in archive.namelist() else ()
    targets = {relation.Id: relation.Target for relation in related}
    links: dict[tuple[int, int], str] = {}

    def link(cells: str, target: str) -> None:
        left, top, _, bottom = range_boundaries(cells)
        if left and top and bottom:
            links.update({(row, left): target for row in range(top, bottom + 1)})

    with archive.open(path) as part:
        for _, element in etree.iterparse(part, tag=("{*}row", "{*}hyperlink")):
            for formula in element.iterfind("{*}c/{*}f"):
                cell = next(formula.iterancestors())
                if found := _HYPERLINK.match(formula.text or ""):
                    link(cell.get("r", ""), found[1])
                if not cell.findtext("{*}v") and cell.get("t") not in ("str", "inlineStr"):
                    raise BadInput(
                        "its formula has no saved value; save the file from a spreadsheet",
                        f"sheet {title!r}, cell {cell.get('r')}",
                    )
            if target := targets.get(element.get(f"{{{REL_NS}}}id")):
                fragment = element.get("location")
                link(element.get("ref", ""), f"{target}#{fragment}" if fragment else target)
            element.clear()
    return links
