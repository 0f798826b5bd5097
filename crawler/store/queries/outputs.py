"""Reading what a job gathered, in flat memory: its items, their changes and its responses."""

import json
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from crawler import jsontext
from crawler.errors import UsageError
from crawler.secrets import redact
from crawler.store.db.rows import JobRow
from crawler.store.db.schema import items, work
from crawler.store.db.transaction import Transaction
from crawler.store.frontier import responses
from crawler.store.queries import with_input
from crawler.store.runs import changes, phases
from crawler.store.runs.answers import ItemKind
from crawler.store.runs.phases import Phase, moment
from crawler.store.runs.result import Result, compared, in_force


class Outputs:
    """What readers get, or else the items of `result`. Each item comes as JSON."""

    def __init__(self, tx: Transaction, job: JobRow, result: Result | None = None) -> None:
        self._tx, self._job, self._given = tx, job, result
        self._latest = phases.latest(tx, job)
        self._is_open = bool(result) or phases.is_readable_as_it_goes(self._latest)
        self.run = job.run if self._is_open else job.accepted

    @cached_property
    def _result(self) -> Result | None:
        if not self._is_open:
            return None
        return self._given or Result(self._tx, self._job, self._latest)

    @cached_property
    def _starts(self) -> dict[int, float]:
        """Of each run that readers have had."""
        found = phases.every(self._tx, self._job.id)
        return {r.run: r.started for r in found if r.phase == Phase.ACCEPTED or r.run == self.run}

    def rows(self, *columns: Any, source: sa.FromClause = items, only: Any = True) -> Iterator[Any]:
        """Of its items, in the order in which they were stored."""
        query = sa.select(items.c.id, *columns).select_from(source).where(only).order_by(items.c.id)
        if result := self._result:
            found = self._tx.stream(query.where(in_force(self._job)))
            return (row for row in found if result.shows(row.id))
        return iter(self._tx.stream(query.where(_accepted(self._job))))

    def items(self) -> Iterator[str]:
        return (row.data for row in self.rows(items.c.data))

    def accepted_items(self) -> Iterator[str]:
        query = sa.select(items.c.data).where(_accepted(self._job)).order_by(items.c.id)
        return iter(self._tx.stream(query).scalars())

    def with_source(self) -> Iterator[str]:
        of_item = items.c["data", "added", "hidden", "missed"]
        seen = sa.func.coalesce(items.c.seen, work.c.seen).label("seen")
        joined = items.join(work, work.c.id == items.c.work)
        for row in self.rows(*of_item, *work.c["url", "answered", "stale"], seen, source=joined):
            is_new = row.added > self._job.accepted or row.hidden
            time = row.answered if is_new or not row.seen else row.seen
            source = {
                "_url": row.url and redact(row.url),
                "_seen": time and moment(time),
                "_stale": bool(row.stale or row.missed) and not is_new,
                "_run": self.run if is_new else row.added,
            }
            yield jsontext.dump(json.loads(row.data) | source, "item")

    def sample(self, most: int) -> Iterator[str]:
        """Of the items that pages gave last, whether or not their run is accepted."""
        latest = (items.c.job == self._job.id, items.c.removed.is_(None))
        query = sa.select(items.c.data).where(*latest, items.c.kind != ItemKind.INPUT)
        return iter(self._tx.stream(query.order_by(items.c.id.desc()).limit(most)).scalars())

    def changes(self, since: int | None = None) -> Iterator[str]:
        earlier = [run for run in self._starts if run < self.run]
        if since is None and not earlier and 1 not in self._every_run():
            raise UsageError(f"the runs before {self.run} are forgotten, and so are its changes")
        base = max(earlier, default=0) if since is None else since
        if base and base not in self._starts:
            known = ", ".join(map(str, [*self._starts][-10:])) or "none"
            raise UsageError(f"{base} is not an accepted run; the latest of those are: {known}")
        if not base:
            return (_marked(json.loads(item), _change="new") for item in self.items())
        if base == self.run:
            return iter(())
        found = changes.between(self._tx, self._job, base, self.run, self._result)
        ignored = phases.rules_of(self._job).ignore_fields
        return (_described(change, ignored) for change in found if change.kind != changes.SAME)

    def _every_run(self) -> list[int]:
        return [run.run for run in phases.every(self._tx, self._job.id)]

    def history(self) -> Iterator[str]:
        times = [*map(moment, self._starts.values()), None]
        runs = [*self._starts]
        for one in changes.history(self._tx, self._job, runs, self._result) if runs else ():
            span = {"_from": times[one.start], "_until": times[one.stop]}
            yield jsontext.dump(one.fields | span, "item")

    def with_input(self) -> Iterator[str]:
        return with_input.with_input(self._tx, self._job, self.run)

    def exchanges(self) -> Iterator[responses.Exchange]:
        return responses.every(self._tx, self._job.id)


def _accepted(job: JobRow) -> sa.ColumnElement[bool]:
    return sa.and_(in_force(job), items.c.added <= job.accepted, items.c.hidden == 0)


def _marked(fields: dict[str, Any], **marks: Any) -> str:
    return jsontext.dump({"_change": None, **fields, **marks}, "item")


def _described(change: changes.Change, ignored: tuple[str, ...]) -> str:
    old, new = (version.fields if version else {} for version in (change.old, change.new))
    if change.kind != "changed":
        return _marked(old | new, _change=change.kind)

    def text(item: dict[str, Any], name: str) -> str | None:
        return json.dumps(item[name], sort_keys=True) if name in item else None

    differing = [
        name for name in compared(old | new, ignored) if text(old, name) != text(new, name)
    ]
    return _marked(new, _change=change.kind, _before={name: old.get(name) for name in differing})
