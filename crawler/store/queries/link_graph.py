"""Which page leads to which, from the links that are stored with each page's answer."""

from collections.abc import Iterator
from typing import NamedTuple

import sqlalchemy as sa

from crawler.memory.grouping import chunks
from crawler.records.jsontext import dump
from crawler.store.db.schema import links, work
from crawler.store.db.transaction import Transaction
from crawler.store.runs.answers import DIGEST
from crawler.text.secrets import redact

_PAGES = 50  # read at a time
_LINKS = 2000


class _Target(NamedTuple):
    digest: bytes
    url: str | None  # a task has none
    key: str | None
    status: int | None


def edges(tx: Transaction, job: int, run: int) -> Iterator[str]:
    """`run` is the one that readers get."""
    for chunk in chunks(_stored(tx, job, run), _LINKS):
        found = tx.lookup(_Target, work.c.digest, {digest for _, digest in chunk}, job=job)
        targets = {row.digest: (redact(_address(row)), row.status) for row in found if row.url}
        for page, digest in chunk:
            if digest in targets:
                url, status = targets[digest]
                yield dump({"from": page, "to": url, "status": status}, "a link")


def _address(row: _Target) -> str:
    """A key that only adds a fragment to the URL says where the link leads."""
    return row.key if row.key and row.key.startswith(f"{row.url}#") else row.url or ""


def _stored(tx: Transaction, job: int, run: int) -> Iterator[tuple[str, bytes]]:
    """In pages by id, since MySQL answers no other query while it streams one."""
    shown = (links.c.added <= run) & (links.c.removed.is_(None) | (links.c.removed > run))
    query = sa.select(links.c.id, work.c.url, links.c.digests).join(work, work.c.id == links.c.work)
    # The sum keeps planners to the primary key.
    query = query.where(links.c.job + 0 == job, shown, work.c.url.is_not(None))
    query = query.order_by(links.c.id).limit(_PAGES)
    after = 0
    while rows := tx.execute(query.where(links.c.id > after)).all():
        for _, url, digests in rows:
            page = redact(url)
            yield from ((page, digests[at : at + DIGEST]) for at in range(0, len(digests), DIGEST))
        after = rows[-1].id
