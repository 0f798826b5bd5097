"""Tables, from CSV or a sheet: where the header is, and which rows are data."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise

from crawler.spider.inputs.rows import BadInput, Cell, Row, leave_out, unfenced
from crawler.spider.inputs.text import MAX_LINE, bounded

Record = tuple[str, list[str]]  # its place, and its trimmed cells

_HEAD = 50  # rows that show a table's shape
_FOOT = 5  # rows that may be totals and notes
_SEPARATORS = "\t;|,"  # the first wins a tie, since text holds commas most often
_ONE_COLUMN = "\x1f"
_QUOTED = re.compile(r'(?<![^\t;|,\r\n]) ?"(?:[^"]|"")*+"?')
_URL = re.compile(r"https?://\S+", re.I)
_RULE = re.compile(r":?-{3,}:?")
_TOTAL = re.compile(
    r"((grand |sub-?)?totals?|sum|summe|gesamt|合计|总计)(?!\w)[\s:(]*(\d.*)?", re.I
)


def csv_records(lines: Iterable[str], keys: tuple[str, ...]) -> Iterator[Record]:
    csv.field_size_limit(MAX_LINE)
    lines = bounded(lines)
    head = [*islice(lines, _HEAD)]
    if head and (named := re.fullmatch(r'"?sep=(.)"?\1*\s*', head[0], re.I)):
        separator = named[1]
        head[0] = "\n"
    else:
        separator = _separator(head, keys)
    reader = csv.reader(chain(head, lines), delimiter=separator, strict=True, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            yield f"line {number}", [cell.strip() for cell in cells]
            number = reader.line_num + 1
    except csv.Error as error:
        raise BadInput(f"its quotes do not pair up ({error})", f"line {number}") from None


def _separator(head: list[str], keys: tuple[str, ...]) -> str:
    """The one that splits most lines, and splits them alike."""
    lines = [line for line in _QUOTED.sub("x", "".join(head)).splitlines() if line.strip()]

    def fit(separator: str) -> int:
        counts = Counter(line.count(separator) for line in lines if separator in line)
        return counts.total() + max(counts.values(), default=0)

    best = max(_SEPARATORS, key=fit)
    is_lone = bool(lines) and column_name(lines[0]) in keys  # under it, a comma is just text
    return _ONE_COLUMN if is_lone and not _has_key("".join(lines[1:2]).split(best), keys) else best


def table_rows(records: Iterable[Record], keys: tuple[str, ...]) -> Iterator[Row]:
    """Raises at once if there is no header, and reads the rest as it is asked for."""
    records = unfenced(records, " ".join)
    head = [*islice(records, _HEAD)]
    while head and not any(head[0][1]):
        head = [*head[1:], *islice(records, 1)]
    if not head:
        return iter(())
    if all(_URL.fullmatch(" ".join(cells).strip()) for _, cells in head if any(cells)):
        return _bare_urls(chain(head, records))
    start = _find_header([cells for _, cells in head], keys)
    place, header = head[start]
    if not _has_key(header, keys):
        raise BadInput(
            f"the header needs a column called {' or '.join(keys)}, or name one of its own with "
            "-a key_column=NAME; if this is not the header, add one, or delete the rows above it",
            place,
        )
    if start and column_name("".join(head[0][1])) in keys:
        raise BadInput(f"either this or {head[0][0]} could be the header; change one", place)
    return _rows(head[:start], head[start], chain(head[start + 1 :], records))


def _bare_urls(records: Iterable[Record]) -> Iterator[Row]:
    for place, cells in _without_foot(records, 1):
        if len(filled := _filled(cells)) > 1:
            raise BadInput(f"{len(filled)} cells in a list of URLs with no header", place)
        yield place, filled[0], {}


def _find_header(head: list[list[str]], keys: tuple[str, ...]) -> int:
    """By shape. A title is a lone cell, or narrower than the table and set off from it."""
    widths = [_width(cells) for cells in head]
    wide = [index for index, cells in enumerate(head) if len(_filled(cells)) > 1]
    if not wide:
        return 0 if _has_key(head[0], keys) else _below_title(["".join(cells) for cells in head])
    if wide[0] and {len(cells) for cells in head[wide[0] + 1 :] if any(cells)} == {1}:
        return 0  # one column, with a stray separator
    for index in wide[1:]:
        if not widths[index - 1] and widths[index] > max(widths[:index]):
            usual = Counter(filter(None, widths[index:])).most_common(1)[0][0]
            if usual > max(widths[:index]):
                return index
    return wide[0]


def _below_title(column: list[str]) -> int:
    """In one column, only the start of the URLs or an empty row shows where a title ends."""
    filled = [index for index, cell in enumerate(column) if cell]
    for above, index in pairwise(filled):
        if _URL.fullmatch(column[index]):
            return above
    return filled[1] if len(filled) > 2 and filled[1] > 1 and filled[2] == filled[1] + 1 else 0


def _rows(above: list[Record], header: Record, below: Iterable[Record]) -> Iterator[Row]:
    for place, cells in above:
        if any(cells):
            leave_out(place, " ".join(_filled(cells)), "a title")
    place, spelt = header
    names = [column_name(cell) for cell in spelt]
    spellings = dict(zip(names, spelt, strict=True))
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise BadInput(f"two columns are called {twice[0]!r}", place)
    named = _filled(names)
    for place, cells in _without_foot(below, len(named)):
        filled = _filled(cells)
        if [*map(column_name, filled)] == named:
            leave_out(place, " ".join(filled), "a repeated header")
        elif len(filled) > 1 and all(map(_RULE.fullmatch, filled)):
            leave_out(place, " ".join(filled), "a rule")
        elif any(cells[len(names) :]):
            raise BadInput(f"{len(cells)} cells under {len(names)} columns", place)
        else:
            pairs = enumerate(zip(names, chain(cells, [""] * len(names)), strict=False), 1)
            row = {
                n or f"column {i}": linked(cell) if n == "url" else cell
                for i, (n, cell) in pairs
                if n or cell
            }
            yield place, row, spellings


def _without_foot(records: Iterable[Record], columns: int) -> Iterator[Record]:
    """The rows that are not empty, up to the totals and notes with which a report ends."""
    held: deque[Record] = deque()
    is_set_off = False
    for place, cells in records:
        if not (filled := _filled(cells)):
            is_set_off = True
            continue
        is_note = columns > 1 and len(filled) == 1 and " " in filled[0]
        is_foot = _is_total(filled) or (is_note and (is_set_off or bool(held)))
        held.append((place, cells))
        while len(held) > (_FOOT if is_foot else 0):
            yield held.popleft()
        is_set_off = False
    for place, cells in held:
        leave_out(place, " ".join(_filled(cells)), "a total or a note (if it is data, move it up)")


def _is_total(filled: list[str]) -> bool:
    label, *sums = filled
    return bool(_TOTAL.fullmatch(label)) and not any(map(_URL.match, sums))


def linked(cell: str) -> str:
    """The URL that a cell shows, or else the one that its label hides."""
    target = cell.target if isinstance(cell, Cell) and not _URL.fullmatch(cell) else None
    return target or str(cell)


def column_name(name: str) -> str:
    """One name however it was typed: `First Name` and `FIRST  NAME ` are both `first name`."""
    return " ".join(name.lower().split())


def _has_key(cells: list[str], keys: tuple[str, ...]) -> bool:
    return any(column_name(cell) in keys for cell in cells)


def _filled(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell]


def _width(cells: list[str]) -> int:
    return max((index for index, cell in enumerate(cells, 1) if cell), default=0)
