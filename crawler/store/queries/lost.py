"""The fields that the latest run lost, each with a sample of the pages that lost it."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa

from crawler.records import jsontext
from crawler.records.page import PackedPage
from crawler.records.state import Drop
from crawler.records.work import DOWNLOAD, ItemKind, State
from crawler.store.db.rows import JobRow, in_walk
from crawler.store.db.schema import items, work
from crawler.store.db.transaction import Transaction
from crawler.store.frontier import responses
from crawler.store.runs import phases
from crawler.store.runs.phases import Phase

MOST_ITEMS = 300  # of one page

_DRAWN = 20_000  # rows of the job
_MOST_CALLBACKS = 8
_EXAMINED = 60  # pages of one callback
_SAMPLED = 12  # pages for one field
_MOST_FIELDS = 20
_LARGEST = 2**20  # bytes of a compressed response
_BLANK = "blank items"

Item = dict[str, Any]


class Sample(NamedTuple):
    """Today's response, and what its page gave in the last accepted run."""

    work: int
    page: PackedPage
    items: list[Item]


class Loss(NamedTuple):
    """A field has one for each callback that lost it, since their pages differ."""

    field: str
    samples: list[Sample]


class _Suspect(NamedTuple):
    id: int
    step: str
    state: int
    target: int | None


def losses(tx: Transaction, job: JobRow) -> list[Loss]:
    if not job.accepted:
        return []
    run = phases.latest(tx, job)
    reasons = json.loads(run.drops or "[]") if run.phase == Phase.HELD else []
    drops = [Drop(**reason) for reason in reasons]
    by_callback: dict[str, list[_Suspect]] = defaultdict(list)
    for suspect in [*(_changed(tx, job) if drops else ()), *_blank(tx, job)]:
        by_callback[suspect.step].append(suspect)
    by_callback.pop(DOWNLOAD, None)
    found: list[Loss] = []
    for suspects in sorted(by_callback.values(), key=len, reverse=True)[:_MOST_CALLBACKS]:
        found += _of_callback(tx, job, suspects[:_EXAMINED], drops)
    return found[:_MOST_FIELDS]


def _changed(tx: Transaction, job: JobRow) -> list[_Suspect]:
    """Pages that answered without one of their items. The order of digests is a fair draw."""
    columns = work.c[(*_Suspect._fields, "walk", "digest")]
    drawn = sa.select(*columns).where(work.c.job == job.id).order_by(work.c.digest)
    page = drawn.limit(_DRAWN).subquery()
    query = sa.select(*page.c[_Suspect._fields]).where(
        page.c.walk == job.walk,
        page.c.state == int(State.DONE),
        sa.exists().where(
            items.c.work == page.c.id,
            items.c.added <= job.accepted,
            items.c.removed > job.accepted,
        ),
    )
    return tx.rows(_Suspect, query.order_by(page.c.digest))


def _blank(tx: Transaction, job: JobRow) -> list[_Suspect]:
    failed = in_walk(job.id, State.FAILED, State.HANDLED)
    query = sa.select(*work.c[_Suspect._fields]).where(failed, work.c.cause == _BLANK)
    return tx.rows(_Suspect, query.limit(_EXAMINED * _MOST_CALLBACKS))


def _of_callback(
    tx: Transaction, job: JobRow, suspects: list[_Suspect], drops: list[Drop]
) -> Iterator[Loss]:
    named = {drop.field for drop in drops if drop.field is not None}
    # The reason that `check_run` gives has no counts.
    has_lost_items = any(drop.field is None and drop.before for drop in drops)
    ignored = phases.rules_of(job).ignore_fields
    samples: dict[str, list[Sample]] = defaultdict(list)
    vanished: list[Item] = []
    for suspect in suspects:
        before, now = _answers(tx, job, suspect)
        had = _census(before, ignored)
        has = _census(now, ignored)
        lost = [field for field, count in had.items() if 2 * has[field] < count]
        is_emptied = 2 * len(now) < len(before)
        if suspect.state != State.DONE or (has_lost_items and is_emptied):
            vanished += before
        wanted = [field for field in lost if len(samples[field]) < _SAMPLED]
        if wanted and (page := _response(tx, suspect)):
            for field in wanted:
                samples[field].append(Sample(suspect.id, page, before))
    usual = _census(vanished, ignored)
    for field, found in samples.items():
        if found and (field in named or 2 * usual[field] > len(vanished)):
            yield Loss(field, found)


def _answers(tx: Transaction, job: JobRow, page: _Suspect) -> tuple[list[Item], list[Item]]:
    """Its last accepted items, and today's. After a redirect they are on the target's row."""

    def read(id_: int | None, *conditions: sa.ColumnElement[bool]) -> list[Item]:
        if id_ is None:
            return []
        own = (
            items.c.work == id_,
            items.c.kind == int(ItemKind.CALLBACK),
            items.c.missing_since == 0,
        )
        query = sa.select(items.c.data).where(*own, *conditions).order_by(items.c.id)
        return [*map(json.loads, tx.execute(query.limit(MOST_ITEMS)).scalars())]

    is_latest = items.c.removed.is_(None)
    accepted = (items.c.added <= job.accepted, is_latest | (items.c.removed > job.accepted))
    before = read(page.id, *accepted) or read(page.target, *accepted)
    return before, read(page.target or page.id, is_latest) if page.state == State.DONE else []


def _census(found: list[Item], ignored: Collection[str]) -> Counter[str]:
    """How many items have a value in each field."""
    return Counter(
        field
        for item in found
        for field, value in item.items()
        if jsontext.has_value(value) and field not in ignored
    )


def _response(tx: Transaction, page: _Suspect) -> PackedPage | None:
    """A page that failed keeps its own, even after a redirect."""
    target = page.target if page.state == State.DONE else None
    found = responses.one(tx, target or page.id)
    return found if found and len(found.body) <= _LARGEST else None
