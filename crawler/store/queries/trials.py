"""What `crawl parse` borrows from a job, which it leaves as it is."""

from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from crawler.records.page import Page
from crawler.records.work import Claim, Mode
from crawler.store import jobs
from crawler.store.db.database import Database
from crawler.store.db.schema import notes
from crawler.store.db.transaction import Transaction
from crawler.store.frontier import claims, responses
from crawler.store.runs import beginning, past
from crawler.store.runs.phases import RunRules


def stored(db: str, name: str, url: str) -> tuple[Claim | None, Page | None]:
    """The job's request for a URL, and its response or that of the page it redirects to."""

    def read(tx: Transaction) -> tuple[Claim | None, Page | None]:
        job = jobs.find(tx, name)
        row = job and jobs.find_one(tx, job, url)
        if not (row and row.url):
            return None, None
        fields = claims.ClaimRow._make(getattr(row, name) for name in claims.ClaimRow._fields)
        claim = claims.as_claim(fields, queue="")
        return claim, _page(tx, claim)

    with Database(db) as database:
        return database.read(read) if database.exists() else (None, None)


def _page(tx: Transaction, claim: Claim) -> Page | None:
    found = responses.attach(tx, [claim._replace(mode=Mode.REPLAY)])[0].stored
    if not found:  # it has failed since, and got no response
        known = past.of(tx, [claim.target or claim.id]).values()
        packed = next((responses.one(tx, one.work, one.response) for one in known), None)
        return packed and Page.unpack(packed)
    if not (packed := responses.one(tx, found.work)):
        return None
    return replace(Page.unpack(packed), history=found.history, fetched=found.fetched)


def copy_session(db: str, scratch: str, wanted: beginning.Definition) -> None:
    """Begin the job in a scratch database, with its cookies and what robots.txt said."""

    def read(tx: Transaction) -> list[Any]:
        job = jobs.find(tx, wanted.name)
        return [*tx.execute(sa.select(notes).where(notes.c.job == job.id))] if job else []

    def write(tx: Transaction) -> None:
        job, _ = beginning.begin(target, tx, wanted, RunRules())
        tx.execute(sa.insert(notes), [row._asdict() | {"job": job.id} for row in rows])

    with Database(db) as source, Database(scratch) as target:
        if rows := source.read(read) if source.exists() else []:
            target.create()
            target.write(write)
