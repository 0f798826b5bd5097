"""From format 3 to format 4, which keeps requests, responses, answers and accepted ones apart.

Format 3 had all of those in one row, and one response for each. What it had accepted becomes draft
1, and an unfinished or held run becomes the job's draft. It did not know which code made an answer,
so the first budgeted run replays each page once.
"""

import json
from typing import Any

import sqlalchemy as sa

from crawler.records.page import Page, pack
from crawler.records.work import Gave, ItemKind, Mode, Road, State
from crawler.store.db import schema
from crawler.store.db.migrations import altering, tables_3
from crawler.store.db.schema import accepted, answers, discoveries, items, jobs, links, runs
from crawler.store.db.transaction import Transaction

_ACCEPTED = 1
_BITS = Gave.ITEMS | Gave.KEYS | Gave.LINKS | Gave.COPY
_FIELDS_OF_ENTRY = 12  # it had two more, which only pages used
_OLD_COLUMNS = {
    jobs.name: ("accepted_visit", "planned", "period", "spent"),
    runs.name: ("judged",),
    items.name: ("missed",),
}

old = tables_3.work.to_metadata(sa.MetaData(), name="crawler_work_3")
old_responses = tables_3.responses.to_metadata(sa.MetaData(), name="crawler_responses_3")
_head = old_responses.alias("head")
_WITH_HEAD = old.outerjoin(_head, (_head.c.work == old.c.id) & (_head.c.part == 0))


def alter(tx: Transaction) -> None:
    altering.set_aside(tx, tables_3.work, old.name)
    altering.set_aside(tx, tables_3.responses, old_responses.name)
    altering.rename_column(tx, jobs, "visit", "first_walk")
    altering.rename_column(tx, jobs, "visits", "visit")


def tidy(tx: Transaction) -> None:
    for table in (old, old_responses):
        altering.drop_table(tx, table.name)
    for name, columns in _OLD_COLUMNS.items():
        altering.drop_columns(tx, name, columns)


def rewrite(tx: Transaction) -> None:
    """Changes rows only: on MySQL, a change to a table would commit half of the work."""
    former = [sa.column(name, sa.BigInteger) for name in _OLD_COLUMNS[jobs.name]]
    for job in tx.execute(sa.select(jobs, *former).where(jobs.c.run > 0)).all():
        _Job(tx, job).rewrite()
    judged = sa.column("judged", sa.BigInteger)
    sample = {"sampled": judged, "unconfirmed": runs.c.stale}
    tx.execute(sa.update(runs).where(judged.is_not(None)).values(sample))
    if tx.dialect == "postgresql":  # the others go on from the greatest id by themselves
        name = schema.work.name
        tx.sql(f"SELECT setval('{name}_id_seq', max(id)) FROM {name} HAVING count(*) > 0")


class _Job:
    def __init__(self, tx: Transaction, job: Any) -> None:
        self._tx = tx
        self._job = job
        this_run = (runs.c.job == job.id, runs.c.run == job.run)
        self._run = tx.execute(sa.select(runs).where(*this_run)).one()
        self._is_open = job.accepted < job.run
        # Format 3 counted a visit once it was accepted.
        self._visit = job.visit + (job.first_walk != job.accepted_visit)
        self._draft = self._visit + _ACCEPTED
        self._pass = job.visit + 1  # that of the accepted run, so that no miss is before pass 1
        self._mine = old.c.job == job.id
        self._is_reached = old.c.walk >= job.first_walk
        is_new = (_head.c.fetched >= self._run.started) if self._is_open else sa.false()
        self._response = sa.case((is_new, self._draft), (_head.c.work.is_not(None), _ACCEPTED))

    def rewrite(self) -> None:
        tx, job = self._tx, self._job
        self._give_redirects_a_response()
        self._copy_responses()
        self._copy_work()
        self._copy_answers()
        self._copy_accepted()
        self._rewrite_items()
        self._shorten_discoveries()
        values = {"visit": self._visit, "draft": self._draft}
        tx.execute(sa.update(jobs).where(jobs.c.id == job.id).values(values))
        last = (runs.c.job == job.id, runs.c.run == job.accepted)
        total = tx.scalar(sa.select(runs.c.total).where(*last)) or 0
        passing = [self._pass, job.visit, job.visit, total, True]
        tx.execute(sa.update(runs).where(*last).values(passing=json.dumps(passing)))

    def _copy(self, table: sa.Table, values: dict[str, Any], *which: Any) -> None:
        query = sa.select(*values.values()).select_from(_WITH_HEAD).where(self._mine, *which)
        self._tx.execute(sa.insert(table).from_select([*values], query))

    def _give_redirects_a_response(self) -> None:
        """Formats 1 and 2 stored none for them."""
        [(head, body)] = pack([Page.redirects_only(())])
        values: dict[str, Any] = {"work": old.c.id, "part": sa.literal(0), "fetched": old.c.created}
        values |= {"head": sa.literal(head), "body": sa.literal(body, sa.LargeBinary)}
        has_none = (_head.c.work.is_(None), old.c.target.is_not(None), old.c.trusted == 1)
        self._copy(old_responses, values, *has_none)

    def _copy_responses(self) -> None:
        values: dict[str, Any] = {
            name: old_responses.c[name] for name in ("work", "part", "head", "fetched", "body")
        }
        values |= {"draft": self._response, "request": sa.literal(0)}
        tables = _WITH_HEAD.join(old_responses, old_responses.c.work == old.c.id)
        query = sa.select(*values.values()).select_from(tables).where(self._mine)
        self._tx.execute(sa.insert(schema.responses).from_select([*values], query))

    def _copy_work(self) -> None:
        has_ended = old.c.state >= State.DONE
        is_unfetched = ~has_ended & (old.c.replay == 0)
        mode = sa.case(
            (is_unfetched, int(Mode.FETCH)),
            (old.c.kept == 1, int(Mode.UNLINKED)),
            ((old.c.spared == 1) & (old.c.state <= State.DONE), int(Mode.RENEW)),
            (old.c.replay == 1, int(Mode.REPLAY)),
            else_=int(Mode.FETCH),
        )
        is_todays = (old.c.fetched >= self._job.first_walk) | (old.c.spared + old.c.kept > 0)
        is_its_own = is_todays | _head.c.head.startswith('["",')
        is_usable = sa.case((is_unfetched, old.c.trusted == 1), else_=is_its_own)
        road = old.c.confined * Road.CONFINED + old.c.local * Road.LOCAL
        values: dict[str, Any] = {
            "checksum": sa.func.coalesce(old.c.checksum, old.c.lastmod),
            "road": road + old.c.redirected * Road.REDIRECTED,
            "mode": mode,
            "tried": sa.case((old.c.charged == self._job.period, self._draft), else_=0),
            "response": sa.case((is_usable | ~self._is_reached, self._response)),
        }
        same = {one.name: old.c[one.name] for one in schema.work.c if one.name not in values}
        self._copy(schema.work, values | same)

    def _request(self) -> dict[str, Any]:
        is_page = old.c.url.is_not(None)
        values = {name: old.c[name] for name in ("job", "url", "step", "target")}
        return values | {"work": old.c.id, "spec": sa.case((is_page, old.c.spec))}

    def _copy_answers(self) -> None:
        """Any other page goes back to its accepted answer: format 3 left those of bad nights."""
        is_new = old.c.answered.is_distinct_from(old.c.seen)
        is_task = old.c.url.is_(None)
        is_handled = old.c.state == State.HANDLED
        has_given = (old.c.gives > 0) & (
            is_handled | sa.literal(not self._run.hidden and self._is_open)
        )
        stands = self._is_reached & ((old.c.state == State.DONE) | has_given)
        is_older = (old.c.spared + old.c.kept > 0) | (is_task & ~is_new)
        values = self._request() | {
            "draft": sa.literal(self._draft if self._is_open else _ACCEPTED),
            "checksum": sa.func.coalesce(old.c.checksum, old.c.lastmod),
            "response": sa.case(((old.c.trusted == 1) & ~is_handled, self._response)),
            "seen": sa.func.coalesce(old.c.answered, old.c.created),
            "visit": sa.case((is_older, old.c.seen_at), else_=self._visit),
            "by_errback": sa.case((is_handled, 1), else_=0),
            "gives": old.c.gives.bitwise_and(_BITS),
            "fingerprint": old.c.fingerprint,
        }
        self._copy(
            answers,
            values,
            old.c.gives.is_not(None),
            stands | (is_task & is_new & sa.literal(self._is_open)),
        )
        has_none = ~sa.exists().where(answers.c.work == old.c.id)
        others = sa.select(old.c.id).where(self._mine, has_none)
        run = self._job.accepted
        for table in (items, links) if self._is_open else ():
            theirs = table.c.work.in_(others)
            self._tx.execute(sa.delete(table).where(theirs, table.c.added > run))
            self._tx.execute(
                sa.update(table).where(theirs, table.c.removed > run).values(removed=None)
            )

    def _copy_accepted(self) -> None:
        run = self._job.accepted
        is_left = items.c.removed.is_(None) | (items.c.removed > run)
        of_errback = (items.c.kind == ItemKind.ERRBACK, items.c.added <= run, is_left)
        by_errback = sa.exists().where(items.c.work == old.c.id, *of_errback)
        has_answer = old.c.seen.is_not(None)
        is_its_response = has_answer & (old.c.trusted == 1) & (old.c.altered == 0) & ~by_errback
        has_its_payload = old.c.answered == old.c.seen
        values = self._request() | {
            "draft": sa.literal(_ACCEPTED),
            "checksum": sa.func.coalesce(sa.case((has_its_payload, old.c.checksum)), old.c.lastmod),
            "response": sa.case((is_its_response & (self._response == _ACCEPTED), _ACCEPTED)),
            "visit": old.c.seen_at,
            "by_errback": sa.case((by_errback, 1), else_=0),
            "gives": old.c.gave.bitwise_and(_BITS),
            "fingerprint": old.c.good_fingerprint,
            "hinted": sa.case((old.c.hints > 0, 1), else_=0),
            "missing_since": self._since(old.c.missed),
        }
        names = ("seen", "quiet", "changes", "busy", "false_hints", "stale", "first_failed")
        has_past = has_answer | old.c.gave.is_not(None) | old.c.first_failed.is_not(None)
        # Format 3 named a visit by its first walk.
        is_recent = old.c.first_failed == self._job.first_walk
        first_failed = sa.case((is_recent, self._visit), (old.c.first_failed.is_not(None), 0))
        values |= {name: old.c[name] for name in names} | {"first_failed": first_failed}
        self._copy(accepted, values, has_past)

    def _since(self, missed: sa.ColumnElement[int]) -> sa.ColumnElement[int]:
        return sa.case((missed > 0, self._pass + 1 - missed), else_=0)

    def _rewrite_items(self) -> None:
        missed = sa.column("missed", sa.Integer)
        values = {
            "missing_since": self._since(missed),
            "visit": self._job.visit - missed,
            "stale": 1,
        }
        self._tx.execute(
            sa.update(items).where(items.c.job == self._job.id, missed > 0).values(values)
        )

    def _shorten_discoveries(self) -> None:
        mine = discoveries.c.job == self._job.id
        for row in self._tx.execute(sa.select(discoveries).where(mine)).all():
            entry = json.dumps(json.loads(row.entry)[:_FIELDS_OF_ENTRY])
            this = sa.update(discoveries).where(mine, discoveries.c.work == row.work)
            self._tx.execute(this.values(entry=entry))
