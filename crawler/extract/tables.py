"""A table as records."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from selectolax.lexbor import LexborNode

from crawler.errors import Fail
from crawler.extract.text import edge_of, text_of

MAX_CELLS = 2_000_000  # with spans filled in

_MOST_COLUMNS = 1000  # that one cell may span, as in browsers


class _Cell(NamedTuple):
    text: str
    is_heading: bool
    source: int  # the same for all the places that one element spans


_EMPTY = _Cell("", is_heading=False, source=0)


def records(table: LexborNode) -> list[dict[str, str]]:
    """Its header is its `thead`, or else its first rows of `th`, or else its first row."""
    sections = [one for one in table.iter() if one.tag in ("thead", "tbody", "tfoot")]
    sections.sort(key=lambda section: (section.tag != "thead", section.tag == "tfoot"))
    grids = [[*_grid(section)] for section in sections]
    rows = [row for grid in grids for row in grid]
    width = max(map(len, rows), default=0)
    if len(rows) * width > MAX_CELLS:
        raise _too_large()
    has_head = sections and sections[0].tag == "thead" and grids[0]
    heads = len(grids[0]) if has_head else _count_header_rows(rows)
    rows = [row + [_EMPTY] * (width - len(row)) for row in rows]
    header = [[cell.text for cell in row] for row in rows[:heads]]
    names = [*_names(rows[:heads] or [[_EMPTY] * width])]
    texts = ([cell.text for cell in row] for row in rows[heads:])
    return [dict(zip(names, row, strict=True)) for row in texts if any(row) and row not in header]


def _count_header_rows(rows: list[list[_Cell]]) -> int:
    """A table has none if each row begins with its own heading."""
    if all(row and row[0].is_heading and not _is_header(row) for row in rows):
        return 0
    for count, row in enumerate(rows):
        is_subheading = _is_one_cell(row) and not all(map(_is_one_cell, rows[:count]))
        if is_subheading or not _is_header(row):
            return count or 1
    return 1


def _is_one_cell(row: list[_Cell]) -> bool:
    return len({cell.source for cell in row}) == 1


def _is_header(row: list[_Cell]) -> bool:
    return any(cell.is_heading for cell in row) and all(c.is_heading or not c.text for c in row)


def _names(header: list[list[_Cell]]) -> Iterator[str]:
    """A title across the whole table is no part of them."""
    specific = [row for row in header if not _is_one_cell(row)] or header
    used = Counter[str]()
    for number, column in enumerate(zip(*specific, strict=True), 1):
        name = " ".join(dict.fromkeys(cell.text for cell in column if cell.text)) or str(number)
        used[name] += 1
        yield name if used[name] == 1 else f"{name} ({used[name]})"


def _grid(section: LexborNode) -> Iterator[list[_Cell]]:
    """No span reaches past the end of its section."""
    spanning: dict[int, tuple[_Cell, int]] = {}  # by column, with the last row that it fills
    rows = [row for row in _shown(section) if row.tag == "tr"]
    size = 0
    for number, element in enumerate(rows):
        row = {column: cell for column, (cell, last) in spanning.items() if last >= number}
        column = 0
        for node in _shown(element):
            if node.tag not in ("td", "th"):
                continue
            cell = _Cell(text_of(node, is_xml=False), node.tag == "th", node.mem_id)
            height = _span(node, "rowspan") or len(rows)
            while column in row:
                column += 1
            for _ in range(min(_span(node, "colspan") or 1, _MOST_COLUMNS)):
                row[column] = cell
                if height > 1:
                    spanning[column] = cell, number + height - 1
                column += 1
            if size + column > MAX_CELLS:
                raise _too_large()
        if (size := size + max(row, default=-1) + 1) > MAX_CELLS:
            raise _too_large()
        yield [row.get(place, _EMPTY) for place in range(max(row, default=-1) + 1)]


def _shown(parent: LexborNode) -> Iterator[LexborNode]:
    return (n for n in parent.iter() if n.is_element_node and edge_of(n, is_xml=False) is not None)


def _span(cell: LexborNode, name: str) -> int:
    written = cell.attrs.sget(name).strip()
    return int(written[:6]) if written.isdecimal() else 1


def _too_large() -> Fail:
    return Fail(f"the table has over {MAX_CELLS:,} cells", cause="table too large")
