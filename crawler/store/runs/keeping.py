"""Ending a walk: what becomes of the rows that it did not reach.

Nothing is gone on doubt. A page that failed, or is still pending, keeps what it had in the last
accepted run, and so does every unreached row that its links lead to. The rest is gone.
A failure that an errback handled has that errback's items, and keeps only what it led to.
A reparse replays those rows in place of keeping them. Sweeping twice does what sweeping once does.
"""

import json
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby

import sqlalchemy as sa

from crawler.records.work import NOT_THERE, Entry, Mode, State
from crawler.store.db import rows
from crawler.store.db.rows import JobRow, KnownRow
from crawler.store.db.schema import items, jobs, links, offers, runs, work
from crawler.store.db.transaction import chunks
from crawler.store.frontier import intake
from crawler.store.frontier.counts import Counts
from crawler.store.runs import answers, revisit
from crawler.store.runs.revisit import Walk

_BATCH = 2000
_UNREACHED = work.c.state == State.UNREACHED
_IS_TASK = work.c.url.is_(None)
_UNFINISHED = work.c.state.in_([int(state) for state in State if state < State.DONE])
_HANDLED = sa.and_(work.c.state == State.DONE, work.c.cause.is_not(None))
_FAILED = sa.and_(
    sa.or_(work.c.state == State.FAILED, _HANDLED),
    sa.func.coalesce(work.c.status, 0).not_in(NOT_THERE),
)
_DOUBTS = [sa.and_(work.c.url.is_not(None), which) for which in (_UNFINISHED, _FAILED)]


class Sweep:
    """For a job that is locked, and has no work that could run."""

    def __init__(self, counts: Counts, job: JobRow, walk: Walk, *, keeps_unlinked: bool) -> None:
        self._counts, self._tx, self._job = counts, counts.tx, job
        self._walk = walk._replace(replaying=bool(job.replaying))
        self._keeps_unlinked = keeps_unlinked

    def run(self) -> bool:
        """Returns whether the walk is over. If not, it has been given more to do."""
        job, counts = self._job, self._counts
        if job.replaying and self._replay(counts.ids(_UNREACHED, work.c.parent.is_(None))):
            return False
        if self._take_offers():
            return False
        self._set(work.c.state == State.KEPT, state=int(State.UNREACHED))
        if job.run == 1 and not job.replaying and not counts.select(_UNREACHED, limit=1):
            return True
        doubted = array("q", [id_ for which in _DOUBTS for id_ in counts.ids(which)])
        self._restore(counts.ids(_IS_TASK, work.c.state == State.FAILED))
        if self._keep_behind(doubted):
            return False
        if self._keeps_unlinked:
            if job.replaying and self._replay(counts.ids(_UNREACHED)):
                return False
            self._restore(counts.ids(_UNREACHED))
            self._set(_UNREACHED, state=int(State.KEPT))
        elif self._keep_behind(self._inherit()):
            return False
        self._remove_the_rest()
        if doubted or self._keeps_unlinked:
            self._remove_outdated()
        answers.recount(self._tx, job.id)
        self._tx.execute(sa.update(jobs).where(jobs.c.id == job.id).values(replaying=0))
        return True

    def _set(self, which: sa.ColumnElement[bool], **values: object) -> None:
        self._tx.execute(sa.update(work).where(work.c.job == self._job.id, which).values(values))

    def _take_offers(self) -> bool:
        tx, counts, mine = self._tx, self._counts, offers.c.job == self._job.id
        query = rows.select(intake.Offer, offers).where(mine).order_by(*offers.primary_key)
        if not (waiting := tx.rows(intake.Offer, query.limit(_BATCH))):
            return False
        last = waiting[-1].work
        waiting += tx.rows(intake.Offer, query.where(offers.c.work == last))[1:]
        tx.execute(sa.delete(offers).where(mine, offers.c.work <= last))
        targets = {row.id: row for row in tx.lookup(KnownRow, work.c.id, {o.work for o in waiting})}
        found: list[tuple[Entry, int | None]] = []
        for id_, group in groupby(dict.fromkeys(waiting), lambda offer: offer.work):
            target, (offer, *others) = targets[id_], group
            if offer.entry or target.state != State.UNREACHED:
                linked = [(json.loads(o.entry), o.parent) for o in (offer, *others) if o.entry]
                found += [(Entry(target.digest, *fields), parent) for fields, parent in linked]
            else:  # the page that redirects to it goes again
                self._set(work.c.id == target.id, parent=offer.parent)
                replays = self._walk.keeps_responses or self._walk.replaying
                state, mode = (State.REPLAY, Mode.REPLAY) if replays else (State.READY, Mode.AGAIN)
                source = (work.c.id == offer.parent, work.c.state == State.DONE)
                counts.move_all(*source, to=state, mode=int(mode))
        counts.lock({entry.queue for entry, _ in found})
        intake.add(counts, self._walk, found, insist=True)
        return True

    def _replay(self, ids: Sequence[int]) -> bool:
        """Reach rows as they are stored."""
        counts = self._counts
        for chunk in chunks(ids, _BATCH):
            found = [*self._tx.lookup(KnownRow, work.c.id, chunk)]
            counts.lock(ids={row.queue for row in found})
            revisit.take(counts, self._walk, [(r, self._entry(r), r.parent) for r in found])
        return bool(ids)

    def _entry(self, row: KnownRow) -> Entry:
        what = self._counts.queue(row.queue).name, row.key, row.url, row.step, row.spec
        place = row.depth, -row.place, bool(row.confined), bool(row.local)
        return Entry(row.digest, *what, *place, row.checksum)

    def _restore(self, ids: Iterable[int]) -> None:
        if (accepted := self._job.accepted) < self._job.run:
            edited = sa.or_(items.c.added > accepted, items.c.removed > accepted)
            loses_result = _IS_TASK & sa.exists().where(items.c.work == work.c.id, edited)
            for chunk in chunks(ids, _BATCH):
                undone = [*self._counts.ids(work.c.id.in_(chunk), work.c.state != State.DONE)]
                # Or the same payload would find it done, with the result of another.
                self._set(work.c.id.in_(undone) & loses_result, was=int(State.READY))
                answers.restore(self._tx, accepted, undone)

    def _keep_behind(self, doubted: Sequence[int]) -> bool:
        """Keep what these pages lead to. Returns whether there is something to replay first."""
        replays = False
        while doubted:
            kept = array("q")
            for chunk in chunks(doubted):
                self._restore(chunk)
                for digests in chunks(answers.linked_from(self._tx, chunk), _BATCH):
                    found = self._tx.lookup(KnownRow, work.c.digest, digests, job=self._job.id)
                    behind = [row for row in found if row.state == State.UNREACHED]
                    if self._job.replaying:
                        replays |= self._replay([row.id for row in behind])
                    elif behind:
                        self._counts.move(behind, State.KEPT)
                        kept.extend(row.id for row in behind)
            doubted = kept
        return replays

    def _inherit(self) -> Sequence[int]:
        """A new page that failed has no links, but may stand for an old one, as today's cursor
        does for yesterday's. It is linked to the unreached pages that are like it."""
        tx, job = self._tx, self._job
        mine = work.c.job == job.id
        finished = sa.and_(_UNREACHED, work.c.was == State.DONE, work.c.cause.is_(None))
        if not self._counts.select(finished, limit=1):
            return []
        unaccepted = (runs.c.job == job.id, runs.c.run >= min(job.accepted + 1, job.run))
        since = tx.scalar(sa.select(sa.func.min(runs.c.started)).where(*unaccepted))
        parent = work.alias()
        step_before = sa.select(parent.c.step).where(parent.c.id == work.c.parent).scalar_subquery()
        is_chain = sa.func.coalesce(step_before, work.c.step) == work.c.step
        is_new = sa.or_(work.c.run == 0, _HANDLED), work.c.created >= since
        heirs: dict[tuple[object, ...], int] = {}
        for which in _DOUBTS:
            query = sa.select(work.c.id, work.c.step, work.c.depth, work.c.url, is_chain)
            new = query.where(mine, which, *is_new)
            for id_, step, depth, url, in_chain in tx.stream(new):
                likes = (
                    (step, url.partition("?")[0]),
                    (step, depth, True),
                    (step, depth, not in_chain),
                )
                heirs |= dict.fromkeys(likes, id_)
        has_links = sa.exists().where(links.c.work == work.c.id)
        count = sa.select(sa.func.count()).where(
            items.c.work == work.c.id, answers.visible(job.run)
        )
        is_listing = sa.or_(has_links, count.scalar_subquery() > 1)
        query = sa.select(work.c.digest, work.c.step, work.c.depth, work.c.url, is_listing)
        inherited: dict[int, bytearray] = defaultdict(bytearray)
        old = tx.stream(query.where(mine, finished, work.c.url.is_not(None))) if heirs else ()
        for digest, step, depth, url, lists in old:
            if heir := heirs.get((step, url.partition("?")[0])) or heirs.get((step, depth, lists)):
                inherited[heir] += digest
        # They are as old as the pages that they lead to, so that no restoring takes them away.
        added = {heir: bytes(digests) for heir, digests in inherited.items()}
        answers.replace_links(self._counts, job.accepted, added)
        for chunk in chunks(added):
            self._set(work.c.id.in_(chunk), mode=int(Mode.AGAIN))
        return [*added]

    def _remove_the_rest(self) -> None:
        job = self._job
        states = work.c.state.in_([int(State.UNREACHED), int(State.SKIPPED)])
        rest = sa.select(work.c.id).where(work.c.job == job.id, states)
        for table in (items, links):
            live = (table.c.work.in_(rest), table.c.removed.is_(None))
            self._tx.execute(sa.update(table).where(*live).values(removed=job.run))
        run = sa.case((work.c.url.is_(None), job.run), else_=work.c.run)
        self._set(_UNREACHED, state=int(State.GONE), run=run)

    def _remove_outdated(self) -> None:
        """An item that was only kept must not hide a newer one with its key."""
        live = (items.c.job == self._job.id, items.c.key.is_not(None), items.c.removed.is_(None))
        # A reparse makes new items of old pages, and those are as old as their pages.
        is_old = sa.and_(work.c.url.is_not(None), work.c.run < self._job.run)
        as_of = sa.case((is_old & (work.c.run < items.c.added), work.c.run), else_=items.c.added)
        latest = sa.func.max(as_of).over(partition_by=items.c.key)
        is_outdated = sa.and_(as_of < latest, is_old | (work.c.state != State.DONE))
        query = sa.select(items.c.id, is_outdated.label("is_outdated"))
        keyed = query.join(work, work.c.id == items.c.work).where(*live).subquery()
        outdated = sa.select(keyed.c.id).where(keyed.c.is_outdated)
        answers.set_removed(self._tx, outdated, self._job.run)
