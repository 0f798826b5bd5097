"""Reading what a job gathered, in flat memory: its items, their changes and its responses."""

import json
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from crawler import jsontext
from crawler.errors import UsageError
from crawler.store.db.rows import JobRow
from crawler.store.db.schema import items
from crawler.store.db.transaction import Transaction
from crawler.store.frontier import responses
from crawler.store.queries import with_input
from crawler.store.runs import answers, changes, lifecycle


class Outputs:
    """What the last accepted run left. Each item comes as JSON."""

    def __init__(self, tx: Transaction, job: JobRow) -> None:
        self._tx, self._job = tx, job

    def items(self) -> Iterator[str]:
        return answers.read(self._tx, self._job.id, self._job.accepted)

    def latest_items(self, most: int) -> Iterator[str]:
        """A sample, of the latest run that has ended."""
        run = lifecycle.latest(self._tx, self._job)
        shown = answers.visible(self._job.accepted if run.state == lifecycle.RUNNING else run.run)
        query = sa.select(items.c.data).where(items.c.job == self._job.id, shown)
        return iter(self._tx.stream(query.order_by(items.c.id.desc()).limit(most)).scalars())

    def changes(self, since: int | None = None) -> Iterator[str]:
        job, accepted = self._job, [*lifecycle.accepted(self._tx, self._job)]
        base = lifecycle.base(accepted, job.accepted) if since is None else since
        if base is None:
            raise UsageError(
                f"the runs before {job.accepted} are forgotten, and so are its changes"
            )
        if base and base not in accepted:
            known = ", ".join(map(str, accepted[-10:]))
            raise UsageError(f"{base} is not an accepted run; the latest of those are: {known}")
        if not base:
            return (_marked(json.loads(item), _change="new") for item in self.items())
        return map(_described, changes.between(self._tx, job.id, base, job.accepted))

    def history(self) -> Iterator[str]:
        started = lifecycle.accepted(self._tx, self._job)
        times = [*map(lifecycle.moment, started.values()), None]
        for one in changes.history(self._tx, self._job.id, [*started]):
            span = {"_from": times[one.start], "_until": times[one.stop]}
            yield jsontext.dump(json.loads(one.data) | span, "item")

    def with_input(self) -> Iterator[str]:
        return with_input.with_input(self._tx, self._job)

    def exchanges(self) -> Iterator[responses.Exchange]:
        return responses.every(self._tx, self._job.id)


def _marked(fields: dict[str, Any], **marks: Any) -> str:
    return jsontext.dump({"_change": None, **fields, **marks}, "item")


def _described(change: changes.Change) -> str:
    kind, old, new, _ = change
    if kind != "changed":
        return _marked(old | new, _change=kind)
    before = {
        name: old.get(name)
        for name in old | new
        if (name in old) != (name in new)
        or changes.canonical(old[name]) != changes.canonical(new[name])
    }
    return _marked(new, _change=kind, _before=before)
