"""Where a job's downloads lie, which both the worker and the store must know."""

import re

from crawler.records.work import IN_SESSION, digest

_TAG = re.compile(r"-([0-9a-f]{16})(?:\.[^.]*)?$")


def tag_of(job: str, url: str, session: str | None) -> str:
    """Unique to a download, and in its file's name, so that no two collide."""
    owner = IN_SESSION + session if session else ""
    return digest(f"{job} {url}{owner}").hex()[:16]


def tag_in(name: str) -> str | None:
    found = _TAG.search(name)
    return found and found[1]


def pending_folder(job: str) -> str:
    """Holds the files of a run that is not accepted yet, each in a folder named by its row."""
    return f".pending/{digest(job).hex()[:16]}"
