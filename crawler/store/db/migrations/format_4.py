"""From format 3 to format 4, which keeps requests, responses, answers and accepted ones apart.

Format 3 had all of those in one row, and one response for each. What it had accepted becomes draft
1, and what an unfinished or held run has done becomes the job's draft. What it had left of runs
that were abandoned is dropped.

`basis` and `items.appeared` begin empty. So the first budgeted run replays each page once, and
between two rivals that are both old, the nearer wins, as it did.

Each statement covers all jobs, so that the time does not grow with their number.
"""

import json
from typing import Any

import sqlalchemy as sa

from crawler.store.db.migrations import altering, tables_3
from crawler.store.db.schema import (
    accepted,
    answers,
    discoveries,
    items,
    jobs,
    links,
    queues,
    responses,
    runs,
    work,
)
from crawler.store.db.transaction import Transaction

Values = dict[str, Any]

# The stored numbers, as the two formats have them.
_READY = 0
_DONE = 5
_HANDLED = 8

_FETCH = 0
_REPLAY = 1
_RENEW = 2
_UNLINKED = 3

_CONFINED = 1
_LOCAL = 2
_REDIRECTED = 4

_GAVE_ITEMS = 1
_GAVE_BITS = 0b11011  # format 4 has no use for the one that said that some item had a value
_BY_ERRBACK = 1  # a kind of item
_FIELDS_OF_ENTRY = 12  # format 3 had two more, which only pages used

# A response that says only that its page was redirected, and how the head of any such begins.
_REDIRECT_HEAD = '["",0,[],false]'
_REDIRECT_MARK = '["",'
_EMPTY_BODY = bytes.fromhex("28b52ffd2000010000")  # in zstd

_ACCEPTED_DRAFT = 1
_BATCH = 200  # responses

_DROPPED_COLUMNS = {
    jobs.name: ("accepted_visit", "planned", "period", "spent"),
    runs.name: ("judged",),
    items.name: ("missed",),
}

# Format 3's rows, each with its job, that job's latest run and the first part of its response.
_old = tables_3.work.to_metadata(sa.MetaData(), name="crawler_work_3")
_old_responses = tables_3.responses.to_metadata(sa.MetaData(), name="crawler_responses_3")
_head = _old_responses.alias("head")
_job = sa.table(jobs.name, *map(sa.column, [*jobs.c.keys(), *_DROPPED_COLUMNS[jobs.name]]))
_ROWS = (
    _old.join(_job, _job.c.id == _old.c.job)
    .outerjoin(runs, (runs.c.job == _job.c.id) & (runs.c.run == _job.c.run))
    .outerjoin(_head, (_head.c.work == _old.c.id) & (_head.c.part == 0))
)

# Of a job. Until the last step, its `visit` is still format 3's count of accepted visits.
_IS_OPEN = _job.c.accepted < _job.c.run
_VISIT = _job.c.visit + sa.case((_job.c.first_walk != _job.c.accepted_visit, 1), else_=0)
_DRAFT = _VISIT + _ACCEPTED_DRAFT
_HAS_BUDGET = _job.c.planned == _job.c.first_walk

# Of a row.
_IS_PAGE = _old.c.url.is_not(None)
_IS_REACHED = _old.c.walk >= _job.c.first_walk  # by the latest visit
_IS_FETCHED = _old.c.fetched >= _job.c.first_walk  # that visit got its response, or confirmed it
_IS_UNREQUESTED = (_old.c.spared == 1) | (_old.c.kept == 1)
_IS_PENDING = _old.c.state < _DONE
_IS_TRUSTED = _old.c.trusted == 1  # its response gave a good answer, and on no abandoned night
_HAS_NEWS = _old.c.answered.is_distinct_from(_old.c.seen)  # since it was last accepted
_CHECKSUM = sa.func.coalesce(_old.c.checksum, _old.c.lastmod)


def alter(tx: Transaction) -> None:
    altering.set_aside(tx, tables_3.work, _old.name)
    altering.set_aside(tx, tables_3.responses, _old_responses.name)
    altering.rename_column(tx, jobs, "visit", "first_walk")
    altering.rename_column(tx, jobs, "visits", "visit")


def rewrite(tx: Transaction) -> None:
    """Changes rows only: on MySQL, a change to a table would commit half of the work."""
    _give_redirects_a_response(tx)
    _copy_work(tx)
    _copy_answers(tx)
    _copy_accepted(tx)
    _move_responses(tx)
    _drop_leftovers(tx)
    _recount_ready(tx)
    _date_missing_items(tx)
    _shorten_discoveries(tx)
    _rewrite_runs(tx)
    _rewrite_jobs(tx)


def tidy(tx: Transaction) -> None:
    for table in (_old, _old_responses):
        altering.drop_table(tx, table.name)
    for name, columns in _DROPPED_COLUMNS.items():
        altering.drop_columns(tx, name, columns)


def _copy(tx: Transaction, table: sa.Table, values: Values, *which: Any) -> None:
    query = sa.select(*values.values()).select_from(_ROWS).where(*which)
    tx.execute(sa.insert(table).from_select([*values], query))


def _unchanged(*names: str) -> Values:
    return {name: _old.c[name] for name in names}


def _flag(condition: sa.ColumnElement[bool]) -> sa.ColumnElement[int]:
    return sa.case((condition, 1), else_=0)


def _of_its_job(table: sa.Table, value: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
    return sa.select(value).where(_job.c.id == table.c.job).correlate(table).scalar_subquery()


def _give_redirects_a_response(tx: Transaction) -> None:
    """Format 1 stored none for them, and a page without one is never replayed."""
    values = {
        "work": _old.c.id,
        "part": sa.literal(0),
        "head": sa.literal(_REDIRECT_HEAD),
        "fetched": _old.c.created,
        "body": sa.literal(_EMPTY_BODY, sa.LargeBinary),
    }
    has_none = _head.c.work.is_(None)
    _copy(tx, _old_responses, values, has_none, _old.c.target.is_not(None), _IS_TRUSTED)


def _draft_of_response() -> sa.ColumnElement[int]:
    """Null if the row has none."""
    is_stored_by_open_run = _IS_OPEN & (_head.c.fetched >= runs.c.started)
    # The replay of a redirect or of a download stored the old response again.
    is_offline = ~_IS_FETCHED | (runs.c.kind == "reparse")
    is_copy = _IS_TRUSTED & ~_HAS_NEWS & is_offline
    return sa.case(
        (_head.c.work.is_(None), None),
        (is_stored_by_open_run & ~is_copy, _DRAFT),
        else_=_ACCEPTED_DRAFT,
    )


def _copy_work(tx: Transaction) -> None:
    road = _old.c.confined * _CONFINED + _old.c.local * _LOCAL + _old.c.redirected * _REDIRECTED
    changed: Values = {
        "checksum": _CHECKSUM,
        "road": road,
        "mode": _mode(),
        "tried": sa.case((_old.c.charged == _job.c.period, _DRAFT), else_=0),
        "response": sa.case((_goes_by_its_response(), _draft_of_response())),
    }
    others = (column.name for column in work.c if column.name not in changed)
    _copy(tx, work, changed | _unchanged(*others))
    if tx.dialect == "postgresql":  # the others go on from the greatest id by themselves
        sequence = f"pg_get_serial_sequence('{work.name}', 'id')"
        tx.sql(f"SELECT setval({sequence}, max(id)) FROM {work.name} HAVING count(*) > 0")


def _mode() -> sa.ColumnElement[int]:
    # Format 3 queued more pages than a budget paid for, and replayed those that were left over.
    # Format 4 would leave them pending and stale, so they are replayed until a wave chooses them.
    may_be_left_over = sa.and_(
        _IS_OPEN,
        _HAS_BUDGET,
        runs.c.kind == "refresh",
        _IS_PAGE,
        _old.c.state == _READY,
        _old.c.replay == 0,
        _old.c.charged.is_distinct_from(_job.c.period),
        _IS_TRUSTED,
        _old.c.seen.is_not(None),
        _old.c.error.is_(None),
    )
    return sa.case(
        (may_be_left_over, _RENEW),
        (_IS_PENDING & (_old.c.replay == 0), _FETCH),
        (_old.c.kept == 1, _UNLINKED),
        ((_old.c.spared == 1) & (_old.c.state <= _DONE), _RENEW),
        (_old.c.replay == 1, _REPLAY),
        else_=_FETCH,
    )


def _goes_by_its_response() -> sa.ColumnElement[bool]:
    """Format 4 replays whatever response a row has. Format 3 first asked how old and good it was.

    So a row loses one from an abandoned night, or from before a request that got none.
    """
    awaits_request = _IS_PENDING & (_old.c.replay == 0)
    has_failed = _old.c.state > _DONE
    is_good = _IS_TRUSTED & (_IS_UNREQUESTED | (_old.c.state == _DONE))
    return sa.case(
        (awaits_request, _IS_TRUSTED),
        (~_IS_REACHED, _IS_TRUSTED | has_failed),
        else_=_IS_FETCHED | is_good | _head.c.head.startswith(_REDIRECT_MARK),
    )


def _request() -> Values:
    """The columns that an answer has from its row, whether it is accepted or not."""
    spec = sa.case((_IS_PAGE, _old.c.spec))
    return {"work": _old.c.id, "spec": spec} | _unchanged("job", "url", "step", "target")


def _copy_answers(tx: Transaction) -> None:
    is_handled = _old.c.state == _HANDLED
    is_old_task = ~_IS_PAGE & ~_HAS_NEWS
    values = _request() | {
        "draft": sa.case((_IS_OPEN & ~is_old_task, _DRAFT), else_=_ACCEPTED_DRAFT),
        "checksum": _CHECKSUM,
        "response": sa.case((_IS_TRUSTED & ~is_handled, _draft_of_response())),
        "seen": sa.func.coalesce(_old.c.answered, _old.c.created),
        "visit": sa.case((_IS_UNREQUESTED | is_old_task, _old.c.seen_at), else_=_VISIT),
        "by_errback": _flag(is_handled),
        "gives": _old.c.gives.bitwise_and(_GAVE_BITS),
        "fingerprint": _old.c.fingerprint,
    }
    _copy(tx, answers, values, _old.c.gives.is_not(None), _has_latest_answer())


def _has_latest_answer() -> sa.ColumnElement[bool]:
    """Whether what a row gave last is the latest visit's, and not that of an earlier one."""
    has_items = _old.c.gives.bitwise_and(_GAVE_ITEMS) != 0
    is_done = _old.c.state == _DONE
    is_handled = (_old.c.state == _HANDLED) & has_items
    # Its answer says when the site last confirmed the response, which the replay must keep.
    awaits_replay = _IS_PENDING & (_old.c.replay == 1) & _IS_FETCHED & _IS_TRUSTED
    # Readers have had whatever it gave, even if it was then sent round again.
    is_readable = _IS_OPEN & (runs.c.hidden == 0) & (_old.c.gives > 0)
    of_visit = is_done | is_handled | (awaits_replay & ~_IS_UNREQUESTED) | is_readable
    # A task's result depends on its payload alone, so it outlasts a run that is abandoned.
    is_new_result = _IS_OPEN & ~_IS_PAGE & _HAS_NEWS
    return (_IS_REACHED & of_visit) | is_new_result


def _copy_accepted(tx: Transaction) -> None:
    by_errback = sa.exists().where(
        items.c.work == _old.c.id,
        items.c.kind == _BY_ERRBACK,
        items.c.added <= _job.c.accepted,
        items.c.removed.is_(None) | (items.c.removed > _job.c.accepted),
    )
    # If the request has changed since, the one that was accepted is lost.
    has_its_request = _old.c.altered == 0
    has_its_response = sa.and_(
        _old.c.seen.is_not(None),
        has_its_request,
        _IS_TRUSTED,
        _draft_of_response() == _ACCEPTED_DRAFT,
        ~by_errback,
    )
    payload = sa.case((has_its_request & ~_HAS_NEWS, _old.c.checksum))
    # Format 3 named a visit by its first walk. All that matters is whether it is the latest.
    first_failed = sa.case(
        (_old.c.first_failed == _job.c.first_walk, _VISIT),
        (_old.c.first_failed.is_not(None), 0),
    )
    values = _request() | {
        "draft": sa.literal(_ACCEPTED_DRAFT),
        "checksum": sa.func.coalesce(payload, _old.c.lastmod),
        "response": sa.case((has_its_response, _ACCEPTED_DRAFT)),
        "visit": _old.c.seen_at,
        "by_errback": _flag(by_errback),
        "gives": _old.c.gave.bitwise_and(_GAVE_BITS),
        "fingerprint": _old.c.good_fingerprint,
        "hinted": _flag(_old.c.hints > 0),
        "missing_since": sa.case((_old.c.missed > 0, _first_miss(_old.c.missed)), else_=0),
        "first_failed": first_failed,
    }
    values |= _unchanged("seen", "stale", "quiet", "changes", "busy", "false_hints")
    has_past = (column.is_not(None) for column in _old.c["seen", "gave", "first_failed"])
    _copy(tx, accepted, values, sa.or_(*has_past))


def _first_miss(missed: sa.ColumnElement[int]) -> sa.ColumnElement[int]:
    """Each accepted visit becomes the pass of the same number, and the last of them missed it."""
    return _job.c.visit + 1 - missed


def _move_responses(tx: Transaction) -> None:
    """Those that a row or its accepted answer goes by."""
    old = _old_responses
    draft = sa.func.coalesce(work.c.response, accepted.c.response)
    names = ["work", "part", "head", "fetched", "body"]
    tables = old.join(work, work.c.id == old.c.work)
    tables = tables.outerjoin(accepted, accepted.c.work == old.c.work)
    needed = sa.select(*old.c[*names], draft).select_from(tables)
    needed = needed.where(draft.is_not(None))
    columns = [*names, "draft"]
    if tx.dialect != "sqlite":
        tx.execute(sa.insert(responses).from_select(columns, needed))
        return
    # They are most of the file, which would double unless each batch took the room of the last.
    first = sa.select(old.c.work).order_by(old.c.work).limit(_BATCH).subquery()
    last_of_batch = sa.select(sa.func.max(first.c.work))
    is_in_batch = old.c.work <= sa.bindparam("last")
    copy = sa.insert(responses).from_select(columns, needed.where(is_in_batch))
    delete = sa.delete(old).where(is_in_batch)
    while last := tx.scalar(last_of_batch):
        tx.execute(copy, {"last": last})
        tx.execute(delete, {"last": last})


def _drop_leftovers(tx: Transaction) -> None:
    """A row with no latest answer goes back to its accepted one, as after an abandoned run."""
    for table in (items, links):
        run = _of_its_job(table, _job.c.accepted)
        has_none = ~sa.exists().where(answers.c.work == table.c.work)
        tx.execute(sa.delete(table).where(table.c.added > run, has_none))
        tx.execute(sa.update(table).where(table.c.removed > run, has_none).values(removed=None))


def _recount_ready(tx: Transaction) -> None:
    """Some of the pages that a budget had queued are now to be replayed."""
    ready = sa.select(sa.func.count()).where(
        work.c.job == queues.c.job,
        work.c.walk == _of_its_job(queues, _job.c.walk),
        work.c.state == _READY,
        work.c.mode == _FETCH,
        work.c.queue == queues.c.id,
    )
    tx.execute(sa.update(queues).where(queues.c.ready > 0).values(ready=ready.scalar_subquery()))
    tx.execute(sa.update(queues).where(queues.c.ready == 0).values(due=None))


def _date_missing_items(tx: Transaction) -> None:
    """Those that only doubt keeps."""
    missed = sa.column("missed", sa.Integer)
    values = {
        "missing_since": _of_its_job(items, _first_miss(missed)),
        "visit": _of_its_job(items, _job.c.visit) - missed,
        "stale": 1,
    }
    tx.execute(sa.update(items).where(missed > 0).values(values))


def _shorten_discoveries(tx: Transaction) -> None:
    for row in tx.execute(sa.select(discoveries)).all():
        this = (discoveries.c.job == row.job, discoveries.c.work == row.work)
        entry = json.loads(row.entry)[:_FIELDS_OF_ENTRY]
        tx.execute(sa.update(discoveries).where(*this).values(entry=json.dumps(entry)))


def _rewrite_runs(tx: Transaction) -> None:
    judged = sa.column("judged", sa.BigInteger)
    sample = {"sampled": judged, "unconfirmed": runs.c.stale}
    tx.execute(sa.update(runs).where(judged.is_not(None)).values(sample))

    is_last_accepted = (runs.c.job == _job.c.id) & (runs.c.run == _job.c.accepted)
    query = sa.select(runs.c.job, runs.c.run, runs.c.total, _job.c.visit).where(is_last_accepted)
    for job, run, total, visit in tx.execute(query).all():
        passing = {
            "number": visit,
            "began": visit,
            "visit": visit,
            "items": total or 0,
            "is_over": True,
        }
        this = sa.update(runs).where(runs.c.job == job, runs.c.run == run)
        tx.execute(this.values(passing=json.dumps([*passing.values()])))


def _rewrite_jobs(tx: Transaction) -> None:
    query = sa.select(_job.c.id, _VISIT, _DRAFT, _job.c.rules, _job.c.spent).where(_job.c.run > 0)
    for job, visit, draft, rules, spent in tx.execute(query).all():
        given = json.loads(rules or "{}")
        if given.pop("notifies", False):  # now a run is watched from its beginning
            is_open = runs.c.phase.in_(["walking", "checking"])
            unwatched = sa.update(runs).where(runs.c.job == job, is_open, runs.c.notice.is_(None))
            tx.execute(unwatched.values(notice="[]"))
        # `accept` now needs the budget, to tell which pages have waited too long. Format 3 stored
        # only what had been spent of it, which will do until the next crawl gives its own rules.
        if spent:
            given["budget"] = spent
        values = {"visit": visit, "draft": draft, "rules": json.dumps(given)}
        tx.execute(sa.update(jobs).where(jobs.c.id == job).values(values))
