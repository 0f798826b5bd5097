"""From format 1 to format 2, which has runs and links.

Format 1 counted refreshes from 0, and kept only the latest one's difference. That refresh and the
run before it become accepted runs. Of a page's links, it knew those that the page found first.
"""

import json
from collections import defaultdict

import sqlalchemy as sa

from crawler import urls
from crawler.options.settings import TRACKING_PARAMS, as_list
from crawler.records.cookie import Cookie
from crawler.records.rounds import COOKIES
from crawler.records.work import digest, number
from crawler.store.db.migrations import altering, legacy, tables_3
from crawler.store.db.migrations.legacy import items, jobs, work
from crawler.store.db.migrations.tables_3 import links, notes, queues, responses, runs
from crawler.store.db.transaction import Transaction
from crawler.urls.scope import IgnoredParams

_DONE = 5
_FAILED = 6
_REVISIT = 2
_BATCH = 5000


def alter(tx: Transaction) -> None:
    altering.drop_columns(tx, jobs.name, ["login_worker"])
    altering.rename_column(tx, tables_3.jobs, "generation", "run")
    altering.drop_index(tx, tables_3.items, "crawler_items_key")
    for table, names in legacy.COLUMNS.items():
        for name in names:
            altering.add_number(tx, table, name)


def rewrite(tx: Transaction) -> None:
    """Changes rows only: on MySQL, a change to a table would commit half of the work."""
    # Of items with one key, the latest refresh's stood. MySQL assigns from left to right.
    shifted = [(column, column + 1) for column in items.c["added", "removed"]]
    tx.execute(sa.update(items).ordered_values((items.c.place, -1 - items.c.added), *shifted))
    for job, before in tx.execute(sa.select(jobs.c.id, jobs.c.run)).all():
        run = before + 1
        tx.execute(
            sa.update(jobs).where(jobs.c.id == job).values(run=run, accepted=run, refreshing=0)
        )
        stored = sa.exists().where(responses.c.work == work.c.id)
        refused = sa.and_(work.c.state == _FAILED, work.c.mode != _REVISIT, stored)
        fetched = (work.c.job == job, work.c.url.is_not(None), (work.c.state == _DONE) | refused)
        tx.execute(sa.update(work).where(*fetched).values(run=run))
        _add_runs(tx, job, run)
    _drop_tracking(tx)
    _join_www(tx)
    _add_links(tx)
    _convert_cookies(tx)


def _add_runs(tx: Transaction, job: int, run: int) -> None:
    times = sa.func.min(work.c.created), sa.func.min(work.c.updated), sa.func.max(work.c.updated)
    found = tx.execute(sa.select(*times).where(work.c.job == job)).one()
    first, revisited, last = (time or tx.now for time in found)
    spans = (
        {run: (first, last)} if run == 1 else {run - 1: (first, revisited), run: (revisited, last)}
    )
    is_left = tx.scalar(sa.select(sa.func.sum(queues.c.unfinished)).where(queues.c.job == job))
    for run_number, (started, ended) in spans.items():
        shown = (
            items.c.added <= run_number,
            sa.func.coalesce(items.c.removed, run + 1) > run_number,
        )
        count = sa.func.count() - sa.func.count(items.c.key) + sa.func.count(items.c.key.distinct())
        total = tx.scalar(sa.select(count).where(items.c.job == job, *shown))
        ending = (
            {"phase": "running"} if run == 1 and is_left else {"phase": "accepted", "ended": ended}
        )
        tx.execute(
            sa.insert(runs).values(job=job, run=run_number, started=started, total=total, **ending)
        )


def _drop_tracking(tx: Transaction) -> None:
    """The first page with each tracking parameter left out takes the identity that it has now."""
    ignored = IgnoredParams(as_list(TRACKING_PARAMS))
    after = 0
    query = sa.select(work.c.id, work.c.job, work.c.url, work.c.digest).order_by(work.c.id)
    query = query.where(work.c.url.contains("=")).limit(_BATCH)
    while rows := tx.execute(query.where(work.c.id > after)).all():
        for after, job, url, stored in rows:
            for kind in ("", "download ") if ignored.strip(url) != url else ():
                new = digest(kind + ignored.identity(url))
                taken = sa.select(work.c.id).where(work.c.job == job, work.c.digest == new)
                if stored == digest(kind + urls.canonical(url)) and not tx.scalar(taken):
                    tx.execute(sa.update(work).where(work.c.id == after).values(digest=new))


def _join_www(tx: Transaction) -> None:
    """`www.` and the bare host now have one queue."""
    counts = ("ready", "unfinished", "done", "failed", "skipped")
    for old in tx.execute(sa.select(queues).where(queues.c.name.startswith("www."))).all():
        name = old.name.removeprefix("www.")
        id_ = number(f"{old.job} {name}")
        this = queues.c.id == id_
        joined = old._asdict() | {"id": id_, "name": name}
        answered = [f"{scheme}+www" for scheme in (old.answered or "").split()]
        if bare := tx.execute(sa.select(queues).where(this)).first():
            joined |= {count: joined[count] + getattr(bare, count) for count in counts}
            joined |= {"named": old.named or bare.named, "due": old.due or bare.due}
            answered += (bare.answered or "").split()
        tx.execute(sa.delete(queues).where(this | (queues.c.id == old.id)))
        tx.execute(sa.insert(queues).values(joined | {"answered": " ".join(answered) or None}))
        theirs = (work.c.job == old.job, work.c.state.in_(range(8)), work.c.queue == old.id)
        tx.execute(sa.update(work).where(*theirs).values(queue=id_))


def _add_links(tx: Transaction) -> None:
    target = work.alias()
    after = 0
    landing = sa.select(target.c.digest).where(target.c.id == work.c.target).scalar_subquery()
    query = sa.select(work.c.id, work.c.job, work.c.parent, work.c.digest, landing).order_by(
        work.c.id
    )
    while rows := tx.execute(query.where(work.c.id > after).limit(_BATCH)).all():
        found: dict[tuple[int, int], list[bytes]] = defaultdict(list)
        for after, job, parent, own, landed in rows:
            if parent:
                found[job, parent].append(own)
            if landed:
                found[job, after].append(landed)
        parts = [{"job": j, "work": w, "digests": b"".join(d)} for (j, w), d in found.items()]
        if parts:
            tx.execute(sa.insert(links).values(added=1), parts)


def _convert_cookies(tx: Transaction) -> None:
    sites = sa.select(notes.c.job, notes.c.scope_digest).where(notes.c.scope.startswith(COOKIES))
    for job, scope in tx.execute(sites.distinct()).all():
        theirs = (notes.c.job == job, notes.c.scope_digest == scope)
        query = sa.select(notes).where(*theirs, notes.c.value.is_not(None))
        rows = {}
        for old in tx.execute(query.order_by(notes.c.changed)).all():
            cookie = _cookie(old.value, old.scope.removeprefix(COOKIES), old.changed)
            name = json.dumps(cookie.key)
            new = {"name": name, "name_digest": digest(name), "value": cookie.pack()}
            rows[name] = old._asdict() | new
        tx.execute(sa.delete(notes).where(*theirs))
        if rows:
            tx.execute(sa.insert(notes), [*rows.values()])


def _cookie(stored: str, site: str, created: float) -> Cookie:
    """Format 1 held the fields of `http.cookiejar`, which adds `.local` to a host with no dot."""
    old = json.loads(stored)
    is_one_host = "." not in site or site.replace(".", "").isdigit()
    domain = site if is_one_host else old["domain"]
    name, value = ("", old["name"]) if old["value"] is None else (old["name"], old["value"])
    http_only = "httponly" in map(str.lower, old["_rest"])
    flags = bool(old["secure"]), http_only
    return Cookie(domain, old["path"], name, value, *flags, old["expires"], created)
