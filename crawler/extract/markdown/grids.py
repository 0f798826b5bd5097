"""A Markdown table is a plain grid of single lines. Any other table becomes a run of blocks.

The converter would leave a table with spans or ragged rows as HTML.
"""

from turbohtml import Element

_BLOCKS = "table, pre, blockquote, h1, h2, h3, h4, h5, h6"
_LONGEST_CELL = 1000  # characters, in a table without headers
_MOST_SLOTS_PER_CELL = 8  # so that spans and ragged rows cannot multiply the page's size


def normalise(root: Element) -> None:
    for table in root.select("table"):
        parts = _children(table, "caption", "thead", "tbody", "tfoot")
        rows = [row for part in parts for row in _children(part, "tr")]
        cells = [_children(row, "td", "th") for row in rows]
        grid = None if _is_layout(table, cells) else _grid(cells)
        if grid is None:
            for part in (table, *parts, *rows, *(cell for row in cells for cell in row)):
                part.tag = "div"
            continue
        for row, slots in zip(rows, grid, strict=True):
            row.clear()
            row.extend(slots)
        for caption in _children(table, "caption"):
            caption.tag = "div"
            table.insert_before(caption)


def _children(parent: Element, *tags: str) -> list[Element]:
    return [node for node in parent.children if isinstance(node, Element) and node.tag in tags]


def _is_layout(table: Element, rows: list[list[Element]]) -> bool:
    if table.attr("role") == "presentation" or table.select_one(_BLOCKS):
        return True
    if table.find("th"):
        return sum(map(len, rows)) == 1
    return all(len(row) < 2 for row in rows) or any(
        len(cell.text) > _LONGEST_CELL for row in rows for cell in row
    )


def _grid(rows: list[list[Element]]) -> list[list[Element]] | None:
    """The rows with spans and gaps filled by empty cells, unless those would swamp them."""
    widest = _MOST_SLOTS_PER_CELL * sum(map(len, rows)) // len(rows)
    free_from: dict[int, int] = {}  # for each column, the first row that no span covers
    grid = []
    for y, row in enumerate(rows):
        slots: list[Element] = []
        for cell in row:
            while free_from.get(len(slots), 0) > y:
                slots.append(Element(cell.tag))
            width = _take_span(cell, "colspan")
            height = _take_span(cell, "rowspan")
            if len(slots) + width > widest:
                return None
            free_from.update(dict.fromkeys(range(len(slots), len(slots) + width), y + height))
            slots += [cell, *(Element(cell.tag) for _ in range(width - 1))]
        grid.append(slots)
    columns = max(map(len, grid))
    return [slots + [Element("td") for _ in range(columns - len(slots))] for slots in grid]


def _take_span(cell: Element, name: str) -> int:
    value = cell.attr(name)
    if value is None:
        return 1
    del cell.attrs[name]
    return max(1, int(value[:5])) if value.isdecimal() else 1
