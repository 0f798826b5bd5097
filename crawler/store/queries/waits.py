"""What a job is waiting for, as far as its database shows."""

import sqlalchemy as sa

from crawler.options.settings import Settings
from crawler.records import waits
from crawler.store.db.schema import queues
from crawler.store.db.transaction import Transaction
from crawler.store.frontier import sessions

_ENOUGH = 100


def current(tx: Transaction, job: int, settings: Settings, has_room: bool) -> set[str]:
    """Workers give back a queue that has long to wait, so only the store knows of it."""
    if sessions.is_signing_in(tx, job):
        return {waits.LOGIN}
    if not has_room:
        return set()
    closed = sa.or_(queues.c.next_at > tx.now, queues.c.paused_until > tx.now)
    query = sa.select(queues).where(queues.c.job == job, queues.c.unfinished > 0, closed)
    return {
        waits.reason(
            row.name,
            paused=row.paused_until > tx.now,
            delay=settings.delay_at(row.name),
            crawl_delay=row.crawl_delay,
            slowdown=row.slowdown,
        )
        for row in tx.execute(query.limit(_ENOUGH))
    }
