"""Every job that has a file or is stored, with its verdict. Nothing is upgraded for this."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from crawler.errors import CrawlerError
from crawler.launch.catalog import Entry
from crawler.report.markup import Html, tag
from crawler.report.verdict import Command, Finding, advice, findings
from crawler.store import FOLDER, Overview, Store, stores_in
from crawler.text.secrets import redact_address

# Worst first. Those that are not in `verdict.py` are of jobs that can have no report.
_ORDER = (
    *("Broken", "Unreadable", "Held", "Stale", "Stranded", "Failures", "Stopped", "Empty"),
    *("Old format", "Running", "Not run", "Fine"),
)
_CALM = ("Running", "Not run", "Fine")

Commands = Callable[[str, str | None], Command]  # for a job, in a database that is not its default


class Health(NamedTuple):
    job: str
    finding: Finding  # the gravest
    entry: Entry | None = None
    db: str | None = None  # without its password
    facts: Overview | None = None
    page: str | None = None  # the file of its report

    @property
    def needs_you(self) -> bool:
        """Stale items within `max_stale` are the only trouble of their tone that can wait."""
        word, tone = self.finding.word, self.finding.tone
        return word not in _CALM and (word, tone) != ("Stale", "open")

    @property
    def rank(self) -> tuple[bool, int, str]:
        return not self.needs_you, _ORDER.index(self.finding.word), self.job


def survey(
    entries: list[Entry],
    db: str | None,
    commands: Commands,
    write: Callable[[Store, Overview, Command], str] | None = None,
) -> list[Health]:
    """Worst first. Without `db`, of those in `.crawl/`. `write` makes a report, and names it."""
    own, found = {entry.name: entry for entry in entries}, []
    for where in [db] if db else map(str, sorted(FOLDER.glob("*.db"))):
        for one in _stored(where, commands, write, is_only=bool(db)):
            is_its_own = db or Path(where).stem == one.job
            found.append(one._replace(entry=own.pop(one.job, None) if is_its_own else None))
    found += [Health(name, _not_run(commands(name, None)), entry) for name, entry in own.items()]
    return sorted(map(_unless_broken, found), key=lambda one: one.rank)


def _stored(
    db: str,
    commands: Commands,
    write: Callable[[Store, Overview, Command], str] | None,
    *,
    is_only: bool,
) -> Iterator[Health]:
    shown = redact_address(db)
    try:
        is_outdated, stores = stores_in(db)
    except CrawlerError as error:
        if is_only:
            raise
        yield Health(Path(db).stem, _failure("Unreadable", str(error)), db=shown)
        return
    for store in stores:
        command = commands(store.name, None if is_only or Path(db).stem == store.name else db)
        if is_outdated:
            upgrade = advice("To upgrade it", command("status"))
            finding = Finding("open", "Old format", "an earlier version stored it", upgrade)
            yield Health(store.name, finding, db=shown)
            continue
        try:
            facts = store.overview(brief=not write)
        except CrawlerError as error:
            yield Health(store.name, _failure("Unreadable", str(error)), db=shown)
        else:
            page = write(store, facts, command) if write else None
            yield Health(store.name, findings(facts, command)[0], None, shown, facts, page)
    if stores:
        stores[0].close()  # they share a connection


def _not_run(command: Command) -> Finding:
    return Finding("open", "Not run", "nothing is stored yet", advice("To start", command("")))


def _unless_broken(one: Health) -> Health:
    if one.entry and one.entry.error:
        return one._replace(finding=_failure("Broken", one.entry.error))
    return one


def _failure(word: str, error: str) -> Finding:
    """A traceback ends with its place and its point."""
    headline, *rest = error.splitlines()
    place = [line for line in rest if line.lstrip().startswith("File ")][-1:]
    lines = (tag("p", tag("code", line.strip())) for line in place + rest[-1:])
    return Finding("bad", word, headline.rstrip(":"), Html("".join(lines)))
