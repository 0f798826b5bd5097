"""Every job that has a file or is stored, with its findings. Nothing is upgraded for this."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from crawler.errors import CrawlerError
from crawler.launch.catalog import Entry
from crawler.records.finding import Finding
from crawler.records.state import JobState
from crawler.store import FOLDER, JobRow, Store, stores_in
from crawler.text.secrets import redact_address
from crawler.verdict import Advice, findings, stateless, worst_first

# From a job's name, its database unless that is its default, and its row if that can be read.
Advise = Callable[[str, str | None, JobRow | None], Advice]
Write = Callable[[Store, Advice], str]  # makes a report, and names its file


class Health(NamedTuple):
    job: str
    findings: list[Finding]
    entry: Entry | None = None
    db: str | None = None  # without its password
    state: JobState | None = None
    page: str | None = None  # the file of its report


def survey(
    entries: list[Entry], db: str | None, advise: Advise, write: Write | None = None
) -> list[Health]:
    """Worst first. Without `db`, of those in `.crawl/`."""
    own = {entry.name: entry for entry in entries}
    found = []
    for where in [db] if db else map(str, sorted(FOLDER.glob("*.db"))):
        for one in _stored(where, advise, write, is_only=bool(db)):
            is_its_own = db or Path(where).stem == one.job
            found.append(one._replace(entry=own.pop(one.job, None) if is_its_own else None))
    for name, entry in own.items():
        found.append(Health(name, [stateless.not_run(advise(name, None, None))], entry))
    return sorted(map(_unless_broken, found), key=lambda one: (worst_first(one.findings), one.job))


def _stored(db: str, advise: Advise, write: Write | None, *, is_only: bool) -> Iterator[Health]:
    shown = redact_address(db)
    try:
        is_outdated, stores = stores_in(db)
    except CrawlerError as error:
        if is_only:
            raise
        yield Health(Path(db).stem, [stateless.unreadable(str(error))], db=shown)
        return
    for store in stores:
        named = None if is_only or Path(db).stem == store.name else db
        if is_outdated:
            yield Health(
                store.name, [stateless.old_format(advise(store.name, named, None))], db=shown
            )
            continue
        try:
            state = store.state(brief=True)
        except CrawlerError as error:
            yield Health(store.name, [stateless.unreadable(str(error))], db=shown)
        else:
            advice = advise(store.name, named, store.job())
            page = write(store, advice) if write else None
            yield Health(store.name, findings(state, advice), db=shown, state=state, page=page)
    if stores:
        stores[0].close()  # they share a connection


def _unless_broken(one: Health) -> Health:
    if one.entry and one.entry.error:
        return one._replace(findings=[stateless.broken(one.entry.error), *one.findings])
    return one
