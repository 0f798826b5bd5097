"""Where a job's downloads lie, which both the worker and the store must know."""

from pathlib import Path

from crawler.records.work import IN_SESSION, digest


def tag_of(job: str, url: str, session: str | None) -> str:
    """Unique to a download, and in its file's name, so that no two collide."""
    owner = IN_SESSION + session if session else ""
    return digest(f"{job} {url}{owner}").hex()[:16]


def pending_folder(download_dir: str, job: str) -> Path:
    """Holds the files of a run that is not accepted yet, each in a folder named by its row."""
    return Path(download_dir, ".pending", digest(job).hex()[:16])
