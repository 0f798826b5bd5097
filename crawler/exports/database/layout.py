"""Giving a table a column for each field. Its columns stay, with their types if those will do."""

from collections.abc import Mapping

from crawler.errors import UsageError
from crawler.exports.database import columns
from crawler.exports.database.columns import Kind
from crawler.exports.database.ddl import Column, Table
from crawler.exports.shapes import Shape
from crawler.exports.sheet import Sheet


def fit(
    table: Table, sheet: Sheet, shapes: Mapping[str, Shape]
) -> tuple[dict[str, str], list[str]]:
    """Returns the field of each column that has one, and notes for the user."""
    found = table.columns()
    fields = _fields(table, found, shapes)
    if not found:
        table.create({name: columns.kind_of(shapes[field]) for name, field in fields.items()})
        return fields, []
    present = {name: field for name, field in fields.items() if name in found}
    shapes = _as_columns_read_them(sheet, shapes, {present[n]: found[n] for n in present})
    as_text = _retype(table, found, {name: shapes[field] for name, field in present.items()})
    for name, field in fields.items():
        if name not in found:
            table.add(name, columns.kind_of(shapes[field]))
    if not as_text:
        return fields, []
    return fields, [
        f"The table '{table.name}' keeps {_listed(as_text)} as text. For a type that suits the "
        f"values, run this and export again: {table.statement_to_retype(as_text)}"
    ]


def _retype(
    table: Table, found: Mapping[str, Column], shapes: Mapping[str, Shape]
) -> dict[str, Kind]:
    """Make each column hold its shape. Returns a better type for those that stay text."""
    unfit = {}
    as_text = {}
    for name, shape in shapes.items():
        old = found[name]
        kind = columns.kind_of(shape)
        if old.kind and table.types[old.kind] == table.types[kind]:
            continue
        fits = columns.holds(old.kind, shape)
        if fits and old.kind is not Kind.TEXT:
            continue
        # A column that has only had nulls was made as text for want of a better type.
        if table.is_empty(name) and table.retype(name, old, kind):
            continue
        if fits:
            as_text[name] = kind
        elif not table.retype(name, old, both := columns.holding_both(old.kind, kind)):
            unfit[name] = both
    if unfit:
        raise UsageError(
            f"the table '{table.name}' is left as it is, since the items no longer fit the type of "
            f"{_listed(unfit)}. A change of type disturbs its readers, so when they can spare it, "
            f"run this and export again: {table.statement_to_retype(unfit)}"
        )
    return as_text


def _fields(
    table: Table, found: Mapping[str, Column], shapes: Mapping[str, Shape]
) -> dict[str, str]:
    """A field that is now spelt in another case keeps its column."""
    spelling = {columns.folded(name): name for name in found}
    names = columns.names_of(shapes, table.keys)
    return {spelling.get(columns.folded(names[field]), names[field]): field for field in shapes}


def _as_columns_read_them(
    sheet: Sheet, shapes: Mapping[str, Shape], column_of: Mapping[str, Column]
) -> Mapping[str, Shape]:
    """A column of numbers or times takes the strings that are exactly such values."""
    read_as = {
        field: columns.READ_AS[column.kind]
        for field, column in column_of.items()
        if column.kind in columns.READ_AS and shapes[field] in (str, object)
    }
    if not read_as:
        return shapes
    return sheet.shapes(columns.widen_flat, read_as)


def _listed(names: Mapping[str, Kind]) -> str:
    return ", ".join(map(repr, names))
