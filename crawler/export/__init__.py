"""Writing a job's items or responses to a file, whole or not at all."""

import os
import secrets
import sys
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from crawler.errors import Halted, UsageError, import_extra
from crawler.export import formats, parquet
from crawler.store.store import Store

STDOUT = "-"

_WARC = ".warc.gz"
_FORMATS: dict[str, Callable[[formats.Source, BinaryIO], int]] = {
    ".jsonl": formats.write_jsonl,
    ".json": formats.write_json,
    ".csv": formats.write_csv,
    ".xlsx": formats.write_xlsx,
    ".parquet": parquet.write_parquet,
}


def check(target: str) -> str:
    """Refuse a target that could not be written, before any work is done. Returns its format."""
    if target == STDOUT:
        return ".jsonl"
    path = Path(target)
    suffix = next((s for s in (*_FORMATS, _WARC) if path.name.lower().endswith(s)), None)
    if suffix is None:
        raise UsageError(
            f"cannot tell the format of {target}; use one of: {', '.join([*_FORMATS, _WARC])}"
        )
    if not path.parent.is_dir():
        raise UsageError(f"cannot write {target}: there is no folder {path.parent}")
    if path.is_dir():
        raise UsageError(f"cannot write {target}: it is a folder")
    if suffix == ".parquet":
        import_extra("pyarrow", "parquet")
    try:
        _draft(path).unlink()
    except OSError as error:
        raise UsageError(f"cannot write {target}: {error.strerror}") from None
    return suffix


def _draft(path: Path) -> Path:
    draft = path.resolve().with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.tmp")
    draft.touch(exist_ok=False)
    return draft


def export(store: Store, target: str, *, changes: bool = False) -> int:
    """Returns the number of records written."""
    suffix = check(target)
    if suffix == _WARC and changes:
        raise UsageError("--changes is about items, and a WARC file holds responses")

    def write(file: BinaryIO) -> int:
        with store.outputs() as outputs:
            if suffix == _WARC:
                from crawler.export.warc import write_warc

                return write_warc(outputs.pages(), file)
            return _FORMATS[suffix](outputs.changes if changes else outputs.items, file)

    if target == STDOUT:
        return write(sys.stdout.buffer)
    path = Path(target).resolve()
    draft = _draft(path)
    try:
        with draft.open("wb") as file:
            count = write(file)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    except OSError as error:
        raise Halted(
            f"cannot write {target}: {error.strerror}; the items are still stored"
        ) from None
    finally:
        draft.unlink(missing_ok=True)
    return count
