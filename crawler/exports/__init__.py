"""Writing a view of a job to a file, a folder or a table, whole or not at all."""

import filecmp
import sys
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from crawler.errors import Halted, UsageError, import_extra
from crawler.exports import drafts, folder, formats, parquet
from crawler.exports.database import syncing
from crawler.exports.source import Source
from crawler.exports.views import View
from crawler.store import Store
from crawler.text.secrets import redact_address

__all__ = ["STDOUT", "View", "check", "describe", "export"]

STDOUT = "-"

_ITEMS = View()
_WARC = ".warc.gz"
_FORMATS: dict[str, Callable[[Source, BinaryIO], int]] = {
    ".jsonl": formats.write_jsonl,
    ".jsonl.gz": formats.write_jsonl_gz,
    ".json": formats.write_json,
    ".csv": formats.write_csv,
    ".xlsx": formats.write_xlsx,
    ".parquet": parquet.write_parquet,
}


def check(
    job: str, target: str, view: View = _ITEMS, table: str | None = None, *, shared: bool = False
) -> None:
    """Refuse a target that could not be written, before any work is done.

    A database that is down is not refused: it may be back by the end of the crawl.
    """
    if _is_database(target):
        return syncing.check(target, job, _table_name(job, view, table), shared=shared)
    if table is not None or shared:
        option = "--shared" if table is None else "--table"
        raise UsageError(f"{option} needs -o with a database URL, such as sqlite:///items.db")
    if _is_folder(target):
        if view.name != _ITEMS.name:
            raise UsageError(f"a folder holds only the current items: for {view.name}, use .jsonl")
        return folder.check(Path(target))
    if _format(target) == _WARC and view != _ITEMS:
        raise UsageError("a WARC file holds a job's responses, not rows: use .jsonl or .csv")
    if target != STDOUT:
        _check_file(Path(target))
    return None


def export(
    store: Store,
    target: str,
    view: View = _ITEMS,
    table: str | None = None,
    *,
    shared: bool = False,
) -> tuple[int, list[str]]:
    """Returns the number of records written, and notes for the user."""
    check(store.name, target, view, table, shared=shared)
    try:
        if _is_database(target):
            with view.open(store) as source:
                name = _table_name(store.name, view, table)
                return syncing.write(source, target, store.name, name, shared=shared)
        if _is_folder(target):
            with view.open(store) as source:
                return folder.write(source, Path(target), store.name)
        if target == STDOUT:
            return _write(store, view, target, sys.stdout.buffer)
        with drafts.replacing(Path(target)) as file:
            return _write(store, view, target, file)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Halted(
            f"cannot write {redact_address(target)}: {error.strerror}; the items are still stored"
        ) from None


def describe(job: str, target: str, view: View = _ITEMS, table: str | None = None) -> str:
    """The target, as a message names it."""
    if not _is_database(target):
        return target
    return f"the table {_table_name(job, view, table)} in {redact_address(target)}"


def _is_database(target: str) -> bool:
    return "://" in target


def _is_folder(target: str) -> bool:
    return target.endswith("/")


def _table_name(job: str, view: View, table: str | None) -> str:
    """Each view has a table of its own, so that one never replaces another by default."""
    if table is not None:
        return table
    words = [job, view.callback, view.name != _ITEMS.name and view.name]
    return syncing.default_name("_".join(word for word in words if word))


def _format(target: str) -> str:
    if target == STDOUT:
        return ".jsonl"
    for suffix in (known := [*_FORMATS, _WARC]):
        if Path(target).name.lower().endswith(suffix):
            return suffix
    raise UsageError(
        f"cannot tell the format of {target}; use one of: {', '.join(known)}, "
        "a folder such as corpus/, or a database URL such as sqlite:///items.db"
    )


def _check_file(path: Path) -> None:
    if not path.parent.is_dir():
        raise UsageError(f"cannot write {path}: there is no folder {path.parent}")
    if path.is_dir():
        raise UsageError(f"cannot write {path}: it is a folder")
    if _format(path.name) == ".parquet":
        import_extra("pyarrow", "parquet")
    try:
        with drafts.draft_of(path.resolve()):
            pass
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def _write(store: Store, view: View, target: str, file: BinaryIO) -> tuple[int, list[str]]:
    suffix = _format(target)
    if suffix == _WARC:
        from crawler.exports.warc import write_warc

        with store.outputs() as outputs:
            return write_warc(outputs.exchanges(), file, store.name)
    with view.open(store, as_workbook=suffix == ".xlsx") as source:
        total = _FORMATS[suffix](source, file)
        is_emptying = not total and target != STDOUT and _has_more(Path(target), file)
        if is_emptying and (loss := source.check_emptying()):
            raise UsageError(f"the file {target} {loss}")
        return total, []


def _has_more(path: Path, empty: BinaryIO) -> bool:
    """Whether a file holds anything but what an export of no records writes."""
    empty.flush()
    if not (path.is_file() and path.stat().st_size):
        return False
    return not filecmp.cmp(path, empty.name, shallow=False)
