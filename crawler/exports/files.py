"""Writing a view to one file, on a disk or in a bucket, in the format that its name says."""

import gzip
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

from crawler import folders
from crawler.errors import UsageError, import_extra
from crawler.exports import drafts, formats, parquet, shapes, xlsx
from crawler.exports.sheet import Sheet
from crawler.exports.source import Source
from crawler.exports.targets import STDOUT
from crawler.exports.views import View
from crawler.store import Outputs, Store

_WARC = ".warc.gz"
# These take the rows as they come, and return how many there were.
_STREAMS: dict[str, Callable[[Source, BinaryIO], int]] = {
    ".jsonl": formats.write_jsonl,
    ".ndjson": formats.write_jsonl,
    ".jl": formats.write_jsonl,
    ".json": formats.write_json,
}
# These have columns, and return notes for the user.
_SHEETS: dict[str, Callable[[Sheet, BinaryIO], list[str]]] = {
    ".csv": formats.write_csv,
    ".xlsx": xlsx.write_xlsx,
    ".parquet": parquet.write_parquet,
}
_TEXTS = (*_STREAMS, ".csv")  # which may be followed by .gz


def check_format(target: str, view: View) -> None:
    suffix = _format(target)
    if suffix == _WARC and view != View():
        raise UsageError("a WARC file holds a job's responses, not rows: use .jsonl or .csv")
    if suffix == ".parquet":
        import_extra("pyarrow", "parquet")


def write(store: Store, outputs: Outputs, view: View, target: str) -> tuple[int, list[str]]:
    """Returns the number of records, and notes for the user."""
    suffix = _format(target)
    if suffix == _WARC:
        from crawler.exports.warc import write_warc

        with drafts.replacing(target) as file:
            return write_warc(outputs.exchanges(), file, store.name)
    source = view.source(store, outputs, as_workbook=suffix == ".xlsx")
    if target == STDOUT:
        return formats.write_jsonl(source, sys.stdout.buffer), []
    with drafts.replacing(target) as draft:
        with _packed(draft, target) as file:
            if suffix in _STREAMS:
                total = _STREAMS[suffix](source, file)
                notes = list[str]()
            else:
                total, notes = _write_sheet(store, outputs, view, source, suffix, file)
        if not total and (loss := source.check_emptying()) and _has_more(target, draft):
            raise UsageError(f"the file {target} {loss}")
    return total, notes


def _format(target: str) -> str:
    if target == STDOUT:
        return ".jsonl"
    name = target.lower()
    for suffix in (known := [*_STREAMS, *_SHEETS, _WARC]):
        if name.endswith(suffix) or (suffix in _TEXTS and name.endswith(f"{suffix}.gz")):
            return suffix
    raise UsageError(
        f"cannot tell the format of {target}; use one of: {', '.join(known)} (text may have .gz "
        "after it), a folder such as corpus/, or a database URL such as sqlite:///items.db"
    )


@contextmanager
def _packed(file: BinaryIO, target: str) -> Iterator[BinaryIO]:
    if not target.lower().endswith(".gz"):
        yield file
        return
    # With no name and no time in its header, the same items give the same bytes.
    with gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0) as packed:
        yield cast(BinaryIO, packed)


def _write_sheet(
    store: Store, outputs: Outputs, view: View, source: Source, suffix: str, file: BinaryIO
) -> tuple[int, list[str]]:
    """A job's files keep their columns from one export to the next."""
    name = f"{suffix} {view.name} {view.callback or ''}"
    with Sheet.of(source) as sheet:
        if earlier := outputs.layout(name):
            # If the code has changed, a field that is absent may have been renamed.
            sheet.follow(shapes.unpack(json.loads(earlier.shapes)), keeps_absent=earlier.is_current)
        notes = _SHEETS[suffix](sheet, file)
    packed = json.dumps(shapes.pack(sheet.layout))
    if view.has_own_columns and sheet.count and earlier != (packed, True):
        store.remember_layout(name, packed)
    return sheet.count, notes


def _has_more(target: str, empty: BinaryIO) -> bool:
    """Whether a file holds anything but what an export of no records writes."""
    folder, name = folders.split(target)
    if not (size := folder.size(name)):
        return False
    if size != empty.tell():
        return True
    empty.seek(0)
    with folder.open(name) as file:
        return file.read() != empty.read()
