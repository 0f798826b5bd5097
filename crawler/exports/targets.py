"""Where an export goes: what kind of place a target names, and what stands for its placeholders."""

import re
from datetime import UTC, datetime

from crawler import folders
from crawler.errors import UsageError
from crawler.text.secrets import redact_address

STDOUT = "-"
JOB = "{job}"

_OF_RUN = re.compile(r"\{(date|time|run)\}")
_ANY = re.compile(r"\{\w+\}|%\(\w+\)s")  # the second is how Scrapy writes one


def is_database(target: str) -> bool:
    return "://" in target and not folders.is_bucket(target)


def is_folder(target: str) -> bool:
    return target.endswith("/") and not is_database(target)


def of_run(target: str, run: int, started: float) -> str:
    time = datetime.fromtimestamp(started, UTC)
    values = {"date": f"{time:%Y-%m-%d}", "time": f"{time:%H%M%S}", "run": str(run)}
    return _OF_RUN.sub(lambda found: values[found[1]], target)


def fixed_folder(target: str) -> str | None:
    """If a folder on the way is named after the run, the one before it. The rest are made."""
    folder = target.removesuffix("/").rpartition("/")[0]
    if not (found := _OF_RUN.search(folder)):
        return None
    return folder[: folder.rfind("/", 0, found.start()) + 1] or "./"


def check_placeholders(target: str) -> None:
    """A mistyped one would give every run the same file. A password may have any character."""
    if not is_database(target) and (unknown := _ANY.search(_OF_RUN.sub("", target))):
        raise UsageError(
            f"{redact_address(target)} has {unknown[0]}, and the placeholders are "
            "{date}, {time}, {run} and {job}"
        )
