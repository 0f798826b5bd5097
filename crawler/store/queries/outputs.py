"""Reading what a job gathered, in flat memory: its items, their changes and its responses."""

import json
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from operator import itemgetter
from typing import Any

import sqlalchemy as sa

from crawler.errors import UsageError
from crawler.memory.grouping import as_records
from crawler.records import fieldtypes, jsontext
from crawler.records.work import DOWNLOAD, SITEMAP, Item
from crawler.store.db.ids import ById
from crawler.store.db.rows import JobRow, in_walk
from crawler.store.db.schema import accepted, answers, items, work
from crawler.store.db.transaction import Transaction
from crawler.store.frontier import counts, responses
from crawler.store.queries import layouts, link_graph, with_input
from crawler.store.runs import changes, hold, peak, phases
from crawler.store.runs.past import WITH_PAST
from crawler.store.runs.phases import Phase, moment
from crawler.store.runs.result import LAST_SEEN, WITH_ANSWERS, Result, in_force
from crawler.text.secrets import redact


class Outputs:
    """What readers get, or else the items of `result`. Each item comes as it is stored.

    With a `callback`, the items are only those of that callback or stage.
    """

    def __init__(
        self,
        tx: Transaction,
        job: JobRow,
        result: Result | None = None,
        callback: str | None = None,
    ) -> None:
        self._tx = tx
        self._job = job
        self._given = result
        self._latest = phases.latest(tx, job)
        self._is_open = bool(result) or phases.is_readable_as_it_goes(self._latest)
        self.run = job.run if self._is_open else job.accepted
        self._pages = None if callback is None else self._pages_of(callback)

    def _pages_of(self, callback: str) -> ById:
        steps = sa.select(work.c.step).where(work.c.job == self._job.id, work.c.step != SITEMAP)
        found = self._tx.execute(steps.distinct()).scalars()
        names = {step: "download" if step == DOWNLOAD else step for step in found}
        if not (chosen := [step for step in names if names[step] == callback]):
            known = ", ".join(sorted({*names.values()})) or "none"
            raise UsageError(f"this job has no callback or stage {callback!r}; it has: {known}")
        pages = ById()
        query = sa.select(work.c.id).where(work.c.job == self._job.id, work.c.step.in_(chosen))
        for (id_,) in self._tx.stream(query, 2000):
            pages[id_] = True
        return pages

    def _is_chosen(self, page: int) -> bool:
        return self._pages is None or bool(self._pages[page])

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
        if self._pages is not None:
            query = query.add_columns(items.c.work.label("page"))
        result = self._result
        shown = in_force(self._job) if result else _accepted(self._job)
        found: Iterator[Any] = chain.from_iterable(self._tx.stream(query.where(shown)).partitions())
        if result:
            found = (row for row in found if result.shows(row.id))
        return found if self._pages is None else (r for r in found if self._is_chosen(r.page))

    def items(self) -> Iterator[Item]:
        return as_records(Item, map(itemgetter(1, 2, 3), self.rows(*items.c[Item._fields])))

    def started(self) -> float:
        """When its run began."""
        return self._starts.get(self.run, self._latest.started)

    def layout(self, name: str) -> layouts.Layout | None:
        return layouts.find(self._tx, self._job, name)

    def earlier_peak(self) -> int:
        return peak.earlier(self._tx, self._job, self.run)

    def has_had_items(self) -> bool:
        return bool(self.earlier_peak() or counts.totals(self._tx, self._job.id).items)

    def are_faults(self) -> bool:
        """Then having none is good news."""
        return phases.rules_of(self._job).item_fault is not None

    def max_drop(self) -> float:
        given = phases.rules_of(self._job, self._latest).max_drop
        return hold.MOST_VALUES if given is None else given

    def links(self) -> Iterator[Item]:
        return map(Item, link_graph.edges(self._tx, self._job.id, self.run))

    def accepted_items(self) -> Iterator[Item]:
        query = sa.select(*items.c[Item._fields]).where(_accepted(self._job)).order_by(items.c.id)
        return as_records(Item, self._tx.stream(query))

    def with_source(self) -> Iterator[Item]:
        facts = (
            *items.c["data", "types", "added", "hidden"],
            work.c.url,
            answers.c.seen.label("answered"),
            LAST_SEEN.label("seen"),
            sa.case((items.c.missing_since > 0, items.c.stale), else_=accepted.c.stale).label(
                "stale"
            ),
        )
        for row in self.rows(*facts, source=WITH_ANSWERS):
            is_new = row.added > self._job.accepted or row.hidden
            time = (row.answered if is_new else row.seen) or row.seen or row.answered
            source = {
                "_url": row.url and redact(row.url),
                "_seen": time and moment(time),
                "_stale": bool(row.stale) and not is_new,
                "_run": self.run if is_new else row.added,
            }
            yield _item(json.loads(row.data) | source, row.types)

    def changes(self, since: int | None = None) -> Iterator[Item]:
        earlier = [run for run in self._starts if run < self.run]
        if since is None and not earlier and 1 not in self._every_run():
            raise UsageError(f"the runs before {self.run} are forgotten, and so are its changes")
        base = max(earlier, default=0) if since is None else since
        if base and base not in self._starts:
            known = ", ".join(map(str, [*self._starts][-10:])) or "none"
            raise UsageError(f"{base} is not an accepted run; the latest of those are: {known}")
        if not base:
            return (_marked(json.loads(one.data), one.types, _change="new") for one in self.items())
        if base == self.run:
            return iter(())
        found = changes.between(self._tx, self._job, base, self.run, self._result)
        ignored = phases.rules_of(self._job).ignore_fields
        return (
            _described(change, ignored)
            for change in found
            if change.kind != changes.SAME
            and (version := change.new or change.old)
            and self._is_chosen(version.work)
        )

    def _every_run(self) -> list[int]:
        return [run.run for run in phases.every(self._tx, self._job.id)]

    def history(self) -> Iterator[Item]:
        times = [*map(moment, self._starts.values()), None]
        runs = [*self._starts]
        for one in changes.history(self._tx, self._job, runs, self._result) if runs else ():
            if self._is_chosen(one.work):
                span = {"_from": times[one.start], "_until": times[one.stop]}
                yield _item(one.fields | span, one.types)

    def with_input(self, *, saved_cells: bool = False) -> Iterator[Item]:
        return with_input.with_input(self._tx, self._job, self.run, saved_cells=saved_cells)

    def exchanges(self) -> Iterator[responses.StoredExchange]:
        """The latest response of each page, and none of a page that is gone."""
        is_there = in_walk(self._job.id) | accepted.c.seen.is_not(None)
        pages = (
            sa.select(work.c.id).select_from(WITH_PAST).where(work.c.job == self._job.id, is_there)
        )
        latest = sa.func.coalesce(work.c.response, accepted.c.response)
        return responses.every(self._tx, latest, pages)


def _accepted(job: JobRow) -> sa.ColumnElement[bool]:
    return sa.and_(in_force(job), items.c.added <= job.accepted, items.c.hidden == 0)


def _item(fields: dict[str, Any], types: str | None) -> Item:
    return Item(jsontext.dump(fields, "item"), None, types)


def _marked(fields: dict[str, Any], types: str | None, **marks: Any) -> Item:
    return _item({"_change": None, **fields, **marks}, types)


def _described(change: changes.Change, ignored: tuple[str, ...]) -> Item:
    old = change.old
    new = change.new
    if not (old and new):
        version = old or new
        assert version
        return _marked(version.fields, version.types, _change=change.kind)
    had = old.fields
    has = new.fields
    before = {name: had.get(name) for name in jsontext.differing(had, has, ignored)}
    types = {**fieldtypes.unpack(new.types)}
    if old.types:
        types["_before"] = fieldtypes.unpack(old.types)
    return _marked(has, fieldtypes.pack(types), _change=change.kind, _before=before)
