"""What has worked before, by which a new worker can test a host or its network."""

import sqlalchemy as sa

from crawler.records.request import Spec
from crawler.records.work import DOWNLOAD, Claim, Road, State
from crawler.store.db.rows import by_road, job_row
from crawler.store.db.schema import queues, work
from crawler.store.db.transaction import Transaction
from crawler.store.frontier.counts import queue_id

_SOME = 8


def pages(tx: Transaction, job: int, host: str) -> list[Claim]:
    """Some that the host served, in this walk or else in the last."""
    query = sa.select(work.c.url, work.c.step, work.c.spec).limit(_SOME)
    query = query.where(work.c.job == job, work.c.queue == queue_id(job, host))
    query = query.where(work.c.status == 200, work.c.step != DOWNLOAD)
    query = query.where(work.c.cause.is_(None), ~by_road(Road.REDIRECTED))
    walk = job_row(tx, job).walk
    places = (walk, State.DONE), (walk - 1, State.DONE), (walk, State.READY)
    return [
        Claim(0, host, None, url, step, spec, 0, 0, confined=False, local=False, attempts=0)
        for number, state in places
        for url, step, spec in tx.execute(query.where(work.c.walk == number, work.c.state == state))
        if Spec.unpack(spec).method == "GET"
    ]


def origins(tx: Transaction, job: int) -> list[str]:
    """Of some hosts that have answered."""
    query = sa.select(queues.c.name, queues.c.answered).order_by(queues.c.done.desc())
    found = []
    for host, answered in tx.execute(
        query.where(
            queues.c.job == job, queues.c.answered != "", ~queues.c.name.contains(" ")
        ).limit(_SOME)
    ):
        scheme, _, www = answered.split()[0].partition("+")
        found.append(f"{scheme}://{www and 'www.'}{host}/")
    return found
