"""Text files: their lines, and the rows of plain text, JSON Lines and JSON."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from w3lib.encoding import read_bom

from crawler.spider.inputs.rows import BadInput, Row, unfenced

MAX_LINE = 8 * 2**20
_MAX_JSON = 50_000_000  # characters, since an array is parsed whole
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


def read_lines(raw: io.BufferedReader, encoding: str | None) -> Iterator[str]:
    encoding = read_bom(raw.peek())[0] or encoding or "utf-8"
    with io.TextIOWrapper(raw, encoding, errors="surrogateescape", newline="") as text:
        if text.seekable():  # so that a bad byte near the end is refused before a row is stored
            start = text.tell()
            for _ in _checked(text):
                pass
            text.seek(start)
        yield from _checked(text)


def _checked(text: io.TextIOWrapper) -> Iterator[str]:
    not_text = (
        f"it is not {text.encoding} text; save the file as UTF-8, "
        "or name its encoding, as in -a encoding=cp1252"
    )
    try:
        for number, line in enumerate(iter(lambda: text.readline(_MAX_JSON + 1), ""), 1):
            if _NOT_TEXT.search(line):
                raise BadInput(not_text, f"line {number}")
            yield line.removeprefix("\ufeff")
    except UnicodeError:  # a broken UTF-16 unit cannot be escaped
        raise BadInput(not_text) from None


def bounded(lines: Iterable[str]) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE:
            raise BadInput(f"it is longer than {MAX_LINE:,} characters", f"line {number}")
        yield line


def plain_rows(lines: Iterable[str], *, is_json: bool) -> Iterator[Row]:
    placed = ((f"line {number}", line.strip()) for number, line in enumerate(bounded(lines), 1))
    for place, line in unfenced(placed, str):
        if line and not line.startswith("# "):
            try:
                yield place, json.loads(line) if is_json else line, {}
            except (ValueError, RecursionError) as error:
                raise BadInput(f"not JSON: {getattr(error, 'msg', error)}", place) from None


def json_rows(lines: Iterable[str], keys: tuple[str, ...]) -> Iterator[Row]:
    placed = ((f"line {number}", line) for number, line in enumerate(lines, 1))
    whole = io.StringIO(newline=None)
    for _, line in unfenced(placed, str):
        whole.write(line)
        if whole.tell() > _MAX_JSON:
            raise BadInput(f"it is longer than {_MAX_JSON:,} characters; save it as .jsonl")
    try:
        document = json.loads(whole.getvalue())
    except json.JSONDecodeError as error:
        whole.seek(0)
        if error.msg == "Extra data" and whole.readline().rstrip().endswith("}"):
            whole.seek(0)  # JSON Lines, under the other name
            yield from plain_rows(whole, is_json=True)
            return
        raise BadInput(f"not JSON: {error.msg}", f"line {error.lineno}") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"not JSON: {error}") from None
    whole.close()
    for number, value in enumerate(_array(document, keys), 1):
        yield f"element {number}", value, {}


def _array(document: Any, keys: tuple[str, ...]) -> list[Any]:
    if isinstance(document, list):
        return document
    # An object with a key of its own may be one row, whose array is only a field.
    if isinstance(document, dict) and not any(name.lower() in keys for name in document):
        arrays = [value for value in document.values() if isinstance(value, list)]
        if len(arrays) == 1:
            return arrays[0]
    raise BadInput(
        f"it must be an array of rows, or an object that holds one array and no {' or '.join(keys)}"
    )
