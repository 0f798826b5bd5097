"""Reports: pages of HTML that need no network and no script."""

import itertools
import re
from pathlib import Path

from crawler import folders
from crawler.errors import Halted, UsageError
from crawler.exports import drafts
from crawler.launch.catalog import Entry
from crawler.launch.survey import Advise, Health, survey
from crawler.repair import with_selectors
from crawler.report import rendering
from crawler.store import Store
from crawler.text.secrets import redact_address
from crawler.verdict import Advice, findings

_INDEX = "index.html"


def write(store: Store, target: str, advice: Advice) -> None:
    """Whole or not at all."""
    is_local = not folders.is_bucket(target)
    if not is_local:
        drafts.check(target)
    path = Path(target)
    refusal = f"cannot write {redact_address(target)}"
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{refusal}: a report's name must end in .html")
    if is_local and not path.parent.is_dir():
        raise UsageError(f"{refusal}: its folder does not exist")
    if is_local and path.is_dir():
        raise UsageError(f"{refusal}: it is a folder")
    _save(target, _page(store, advice))


def write_all(entries: list[Entry], db: str | None, target: str, advise: Advise) -> list[Health]:
    """A page for each stored job, and last the index, so that its links always lead somewhere."""
    folder = Path(target)
    refusal = f"cannot write {redact_address(target)}"
    taken = {_INDEX}
    if not target.endswith("/") or "://" in target:
        raise UsageError(f"{refusal}: --all needs a folder, such as health/")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"{refusal}: {error.strerror}") from None

    def write_one(store: Store, advice: Advice) -> str:
        name = _file_name(store.name, taken)
        _save(str(folder / name), _page(store, advice))
        return name

    jobs = survey(entries, db, advise, write_one)
    _save(str(folder / _INDEX), rendering.index(jobs))
    return jobs


def _page(store: Store, advice: Advice) -> str:
    facts = store.overview()
    return rendering.report(facts, findings(with_selectors(facts.state, store), advice))


def _file_name(job: str, taken: set[str]) -> str:
    """One that needs no escaping in a link, and is distinct on a disk that ignores case."""
    stem = re.sub(r"[^\w-]", "_", job)[:50]
    names = (f"{stem}-{n}.html" if n > 1 else f"{stem}.html" for n in itertools.count(1))
    name = next(name for name in names if name.casefold() not in taken)
    taken.add(name.casefold())
    return name


def _save(target: str, html: str) -> None:
    try:
        with drafts.replacing(target) as file:
            file.write(html.encode())
    except OSError as error:
        raise Halted(f"cannot write {redact_address(target)}: {error.strerror}") from None
