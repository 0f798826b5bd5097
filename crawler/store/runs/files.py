"""Keeping the folder of downloads in step with the accepted run.

A hidden run saves its files aside. They are moved into place after it is accepted, so a kill
between the two is mended by whichever command comes next.
"""

import contextlib
import hashlib
import re
import shutil
from pathlib import Path

import sqlalchemy as sa

from crawler.errors import Halted
from crawler.records.files import pending_folder, tag_of
from crawler.records.page import PackedPage, Page
from crawler.records.request import Spec
from crawler.records.work import DOWNLOAD
from crawler.store.db.rows import JobRow
from crawler.store.db.schema import accepted, responses, work
from crawler.store.db.transaction import Transaction
from crawler.store.runs.forgetting import has_no_items
from crawler.store.runs.phases import rules_of

_TAG = re.compile(r"-([0-9a-f]{16})(?:\.[^.]*)?$")


def has_pending(job: JobRow) -> bool:
    """Whether files of an accepted run are still to be moved."""
    folder = rules_of(job).download_dir
    return bool(folder and job.accepted == job.run and pending_folder(folder, job.name).exists())


def publish(tx: Transaction, job: JobRow) -> None:
    """Move the accepted files into place, and delete those that no accepted item describes."""
    download_dir = rules_of(job).download_dir
    if not (download_dir and has_pending(job)):
        return
    pending = pending_folder(download_dir, job.name)
    try:
        for file in [*pending.glob("*/*")]:
            with contextlib.suppress(FileNotFoundError):  # another command has moved it
                if _is_accepted(tx, job, file):
                    file.replace(Path(download_dir, file.name))
    except OSError as error:
        raise Halted(f"cannot write in {download_dir}: {error.strerror}") from None
    shutil.rmtree(pending, ignore_errors=True)
    with contextlib.suppress(OSError):  # another job has files there
        pending.parent.rmdir()


def _is_accepted(tx: Transaction, job: JobRow, file: Path) -> bool:
    is_its = (accepted.c.work == responses.c.work) & (accepted.c.response == responses.c.draft)
    query = sa.select(responses.c.head).join(accepted, is_its)
    head = tx.scalar(
        query.where(accepted.c.job == job.id, accepted.c.work == int(file.parent.name))
    )
    saved = Page.unpack(PackedPage(head, b"")).file if head else None
    if not saved or Path(saved.path).name != file.name:
        return False
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest() == saved.sha256


def remove_gone(tx: Transaction, job: JobRow) -> None:
    """Delete the files of the downloads that have no item, now or in the history."""
    download_dir = rules_of(job).download_dir
    downloads = sa.select(work.c.url, work.c.spec).where(
        work.c.job == job.id, work.c.step == DOWNLOAD
    )
    downloads = downloads.join(accepted, accepted.c.work == work.c.id)
    has_gone = (accepted.c.gives.is_not(None), accepted.c.seen.is_(None), has_no_items())
    tags = {
        tag_of(job.name, url, Spec.unpack(spec).session)
        for url, spec in tx.stream(downloads.where(*has_gone))
    }
    for file in Path(download_dir).glob("*") if download_dir and tags else ():
        if (tagged := _TAG.search(file.name)) and tagged[1] in tags:
            file.unlink(missing_ok=True)
