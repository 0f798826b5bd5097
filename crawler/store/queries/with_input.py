"""Each row of a job's input, joined to its result a chunk at a time."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa
from w3lib.encoding import resolve_encoding

from crawler.errors import UsageError
from crawler.memory.grouping import chunks
from crawler.records import fieldtypes
from crawler.records.jsontext import dump
from crawler.records.request import Spec
from crawler.records.work import Item, State, checksum, digest, task_digest
from crawler.spider.inputs import Input, read_rows
from crawler.spider.inputs.rows import Cell
from crawler.spider.request import Task
from crawler.store import jobs
from crawler.store.db import rows
from crawler.store.db.ids import ById
from crawler.store.db.rows import JobRow
from crawler.store.db.schema import attempts, items, work
from crawler.store.db.transaction import KEYS, Transaction
from crawler.store.runs.phases import rules_of
from crawler.urls.scope import IgnoredParams

Fields = dict[str, Any]

_OWN = {"_state", "_error", "_items"}
SAVED = "\0saved"  # for each cell of a workbook that is more than text: its value, format and link

_CHUNK = 500
_MAX_HOPS = 10
_EDITED = "this row has changed since the job took it; run the job with --refresh"
_REPEATED = "this is the result of an earlier row with the same key and other values"


class _Input(NamedTuple):
    columns: Fields
    digest: bytes
    checksum: int | None  # of a task's payload, or a request's meta


class _Result(NamedTuple):
    fields: Fields
    types: Mapping[str, Any]


class _Work(NamedTuple):
    id: int
    digest: bytes
    state: int
    key: str | None
    url: str | None
    spec: str | None
    checksum: int | None
    parent: int | None
    target: int | None
    cause: str | None
    error: str | None


def with_input(tx: Transaction, job: JobRow, run: int, *, saved_cells: bool) -> Iterator[Item]:
    """`run` is the one that readers get. `saved_cells` adds the member `SAVED` to each row."""
    inputs = _inputs(tx, job)
    names = {name for row in inputs() for name in row.columns}
    matched = ById()
    for chunk in chunks(inputs(), _CHUNK):
        found = tx.lookup(_Work, work.c.digest, {row.digest for row in chunk}, job=job.id)
        stored = {row.digest: row for row in found}
        ends = _ends(tx, [*stored.values()])
        results, unaccepted = _results(tx, run, {*ends, *(end.id for end in ends.values())})
        for row in chunk:
            start = stored.get(row.digest)
            result = _Result({}, {})
            if start and _was_given(start, row):
                matched[start.id] = True
            error: str | None
            if start and not start.url and start.id in unaccepted:
                state = State.READY.label
                error = f"run {job.run} has redone it, and is not accepted"
            elif start and matched[start.id]:
                end = ends[start.id]
                result = _result(start, results[start.id] or results[end.id])
                state, error = _outcome(end if start.state == State.DONE else start)
                error = error or (None if _was_given(start, row) else _REPEATED)
            else:
                state = State.READY.label
                error = _EDITED if start else None
            joined = _side_by_side(row.columns, result.fields, names)
            if saved_cells:
                joined[SAVED] = {
                    name: (cell.saved, cell.number_format, cell.target)
                    for name, cell in joined.items()
                    if isinstance(cell, Cell)
                }
            data = dump(joined | {"_state": state, "_error": error}, "a row")
            yield Item(data, types=_types_beside(row.columns, result, names))


def _inputs(tx: Transaction, job: JobRow) -> Callable[[], Iterator[_Input]]:
    def has(kind: sa.ColumnElement[bool]) -> bool:
        return bool(tx.scalar(sa.select(work.c.id).where(work.c.job == job.id, kind).limit(1)))

    has_stages = bool(json.loads(job.stages))
    if not job.input:
        if not has_stages:
            raise UsageError(f"the job '{job.name}' has no input: it was not run with --input")
        return partial(_stored_tasks, tx, job.id)
    if not Path(job.input).is_file():
        raise UsageError(f"the input of the job '{job.name}' is no longer at {job.input}")
    as_tasks = has_stages and not has(work.c.url.is_not(None))
    encoding = resolve_encoding(json.loads(job.arguments).get("encoding") or "")
    source = Input(Path(job.input), as_tasks, encoding, rules_of(job).key_column)
    return partial(_file_rows, source, jobs.ignored_params(job))


def _file_rows(source: Input, ignored: IgnoredParams) -> Iterator[_Input]:
    for columns, made in read_rows(source):
        if isinstance(made, Task):
            yield _Input(columns, task_digest(made.key), _checksum(made.payload))
        else:
            yield _Input(columns, digest(ignored.identity(made.url)), _checksum(made.meta))


def _stored_tasks(tx: Transaction, job: int) -> Iterator[_Input]:
    """In pages by id, since MySQL answers no other query while it streams one."""
    # The sum keeps planners to the primary key; by the index on `job`, each page would sort all.
    tasks = rows.select(_Work, work).where(work.c.job + 0 == job, work.c.url.is_(None))
    tasks = tasks.order_by(work.c.id).limit(_CHUNK)
    after = 0
    while page := tx.rows(_Work, tasks.where(work.c.id > after)):
        # Each stage replaces the payload, but the attempts keep what they were given.
        specs = {task.id: [task.spec] for task in page}
        tried = sa.select(attempts.c.work, attempts.c.spec).where(attempts.c.work.in_(KEYS))
        for id_, spec in tx.execute(tried, {"keys": [*specs]}):
            specs[id_].append(spec)
        for task in page:
            given = (json.loads(spec)["payload"] for spec in specs[task.id] if spec)
            payload = next((one for one in given if _checksum(one) == task.checksum), None)
            is_flat = isinstance(payload, dict) and str(payload.get("key", task.key)) == task.key
            columns = payload if payload is not None and is_flat else {"payload": payload}
            yield _Input({"key": task.key} | columns, task.digest, task.checksum)
        after = page[-1].id


def _checksum(value: Any) -> int | None:
    try:
        return checksum(value)
    except ValueError:  # such a task is stored as failed, with no checksum
        return None


def _was_given(stored: _Work, row: _Input) -> bool:
    """Whether the stored work has this row's values. A page that a link found first has none."""
    if stored.url is None:
        return stored.checksum == row.checksum
    meta = Spec.unpack(stored.spec).meta
    return _checksum(meta) == row.checksum or stored.parent is not None


def _ends(tx: Transaction, starts: list[_Work]) -> dict[int, _Work]:
    """The row that holds the results of each: itself, or where its redirects lead."""
    ends = {row.id: row for row in starts}
    for _ in range(_MAX_HOPS):
        targets = {row.target for row in ends.values() if row.target}
        found: dict[int | None, _Work] = {r.id: r for r in tx.lookup(_Work, work.c.id, targets)}
        ends = {id_: found.get(row.target, row) for id_, row in ends.items()}
    return ends


def _results(
    tx: Transaction, run: int, ids: Iterable[int]
) -> tuple[dict[int, list[_Result]], set[int]]:
    """Each row's own items, even if a rival hides them, and the rows that have newer ones."""
    shown = (items.c.added <= run) & (items.c.removed.is_(None) | (items.c.removed > run))
    query = sa.select(*items.c["id", "work", "data", "types"], shown).where(items.c.work.in_(KEYS))
    found = defaultdict(list)
    unaccepted = set()
    query = query.where(shown | items.c.removed.is_(None))
    stored: list[Any] = sorted(tx.execute(query, {"keys": [*ids]}))
    for _, owner, data, types, is_shown in stored:
        if is_shown:
            found[owner].append(_Result(json.loads(data), fieldtypes.unpack(types)))
        else:
            unaccepted.add(owner)
    return found, unaccepted


def _result(start: _Work, found: list[_Result]) -> _Result:
    if not found:
        return _Result({}, {})
    if len(found) > 1:
        types = {str(index): one.types for index, one in enumerate(found) if one.types}
        return _Result({"_items": [one.fields for one in found]}, {"_items": types})
    [item] = found
    is_plain_value = item.fields.keys() == {"key", "result"} and item.fields["key"] == start.key
    return item._replace(fields={"result": item.fields["result"]}) if is_plain_value else item


def _outcome(row: _Work) -> tuple[str, str | None]:
    label = State(row.state).label
    return label, None if label == "done" else row.error or (
        row.cause if row.state > State.DONE else None
    )


def _types_beside(columns: Fields, result: _Result, names: set[str]) -> str | None:
    """Each under the name that its field has in the row."""
    if not result.types:
        return None
    types = {name: result.types.get(name) for name in result.fields}
    joined = _side_by_side(dict.fromkeys(columns), types, names)
    return fieldtypes.pack({name: kind for name, kind in joined.items() if kind})


def _side_by_side(columns: Fields, result: Fields, names: set[str]) -> Fields:
    """A name that is taken gets a prefix. `names` are the columns of the whole input."""
    joined: Fields = {}
    for prefix, side, taken in (("input_", columns, _OWN), ("result_", result, names)):
        for name, value in side.items():
            free = name
            if name in taken or name in joined or name in ("_state", "_error"):
                while free in side or free in names or free in joined:
                    free = prefix + free
            joined[free] = value
    return joined
