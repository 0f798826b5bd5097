"""A job's report: one page of HTML that needs no network and no script."""

from pathlib import Path

from crawler.errors import Halted, UsageError
from crawler.export import drafts
from crawler.repair import firsts, suggest
from crawler.report.page import page
from crawler.report.verdict import Command
from crawler.secrets import redact_address
from crawler.store.store import Store


def write(store: Store, target: str, command: Command) -> None:
    """Whole or not at all. `command` spells the commands that the page suggests."""
    path, refusal = Path(target), f"cannot write {redact_address(target)}"
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{refusal}: a report's name must end in .html")
    if not path.parent.is_dir():
        raise UsageError(f"{refusal}: its folder does not exist")
    if path.is_dir():
        raise UsageError(f"{refusal}: it is a folder")
    facts = store.overview()
    selectors = firsts(suggest(store))
    try:
        with drafts.replacing(path) as file:
            file.write(page(facts, command, selectors).encode())
    except OSError as error:
        raise Halted(f"{refusal}: {error.strerror}") from None
