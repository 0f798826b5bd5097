"""Keeping the folder of downloads in step with the accepted run.

A hidden run saves its files aside. They are moved into place after it is accepted, so a kill
between the two is mended by whichever command comes next.
"""

import contextlib
import logging
from array import array
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from crawler import folders
from crawler.errors import Halted
from crawler.folders import Folder
from crawler.memory.grouping import chunks
from crawler.records.files import pending_folder, tag_in, tag_of
from crawler.records.page import PackedPage, Page, SavedFile
from crawler.records.request import Spec
from crawler.records.work import DOWNLOAD, Gave, Mode, State
from crawler.store.db.rows import JobRow, change_job, in_walk
from crawler.store.db.schema import accepted, answers, responses, work
from crawler.store.db.transaction import Transaction
from crawler.store.frontier import retry
from crawler.store.runs.forgetting import has_no_items
from crawler.store.runs.past import WITH_PAST
from crawler.store.runs.phases import rules_of
from crawler.text.units import count

log = logging.getLogger("crawler")

_AT_ONCE = 16  # files that are moved, since each move in a bucket takes three requests


def has_pending(job: JobRow) -> bool:
    """Whether files of an accepted run may be still to be moved. No bucket is asked."""
    address = rules_of(job).download_dir
    if not address or job.accepted != job.run:
        return False
    if folders.is_bucket(address):
        return job.filed != job.draft
    return Path(address, pending_folder(job.name)).exists()


def publish(tx: Transaction, job: JobRow) -> None:
    """Move the accepted files into place, and delete those that no accepted item describes."""
    if not has_pending(job):
        return
    pending = pending_folder(job.name)
    with _opened(job) as folder, ThreadPoolExecutor(_AT_ONCE) as pool:
        for names in chunks(folder.names_under(pending)):
            described = [_accepted_file(tx, job, name) for name in names]
            list(pool.map(partial(_publish, folder), names, described))
        folder.clear(pending)
        if not folder.is_remote:
            with contextlib.suppress(OSError):  # another job has files there
                Path(folder.address(pending)).parent.rmdir()
    change_job(tx, job, filed=job.draft)


def _accepted_file(tx: Transaction, job: JobRow, name: str) -> SavedFile | None:
    row = name.split("/")[-2]
    if not row.isdecimal():
        return None
    is_its = (accepted.c.work == responses.c.work) & (accepted.c.response == responses.c.draft)
    query = sa.select(responses.c.head).join(accepted, is_its)
    head = tx.scalar(query.where(accepted.c.job == job.id, accepted.c.work == int(row)))
    return Page.unpack(PackedPage(head, b"")).file if head else None


def _publish(folder: Folder, name: str, described: SavedFile | None) -> None:
    final = Path(name).name
    if not described or Path(described.path).name != final:
        return
    with contextlib.suppress(FileNotFoundError):  # another command has moved it
        with folder.open(name) as content:
            checksum = folders.sha256(content)
        if checksum == described.sha256:
            folder.move(name, final)


def missing(tx: Transaction, job: JobRow) -> Sequence[int]:
    """The walk's downloads that have an item and no file, as on a new disk."""
    is_saved = (in_walk(job.id, State.DONE), work.c.step == DOWNLOAD, work.c.mode <= Mode.REPLAY)
    is_newer = accepted.c.seen.is_not(None) & (accepted.c.fingerprint != answers.c.fingerprint)
    saved = sa.select(work.c.id, work.c.url, work.c.spec, is_newer).select_from(WITH_PAST)
    saved = saved.join(answers, answers.c.work == work.c.id)
    saved = saved.where(*is_saved, answers.c.gives.bitwise_and(Gave.ITEMS) != 0)
    if not tx.scalar(saved.limit(1)):
        return ()
    with _opened(job) as folder:
        aside = {*map(tag_in, folder.names_under(pending_folder(job.name)))}
        anywhere = aside.union(map(tag_in, folder.names()))
    found = array("q")
    for id_, url, spec, waits_aside in tx.stream(saved):
        if _tag(job, url, spec) not in (aside if waits_aside else anywhere):
            found.append(id_)
    return found


def fetch_again(tx: Transaction, job: JobRow, downloads: Sequence[int]) -> None:
    if downloads:
        lacked = count(len(downloads), "downloaded file")
        log.warning("%s lacks %s, to be fetched again", rules_of(job).download_dir, lacked)
        retry.fetch_again(tx, job, downloads)


def remove_gone(tx: Transaction, job: JobRow) -> None:
    """Delete the files of the downloads that have no item, now or in the history."""
    downloads = sa.select(work.c.url, work.c.spec).where(
        work.c.job == job.id, work.c.step == DOWNLOAD
    )
    downloads = downloads.join(accepted, accepted.c.work == work.c.id)
    has_gone = (accepted.c.gives.is_not(None), accepted.c.seen.is_(None), has_no_items())
    tags = {_tag(job, url, spec) for url, spec in tx.stream(downloads.where(*has_gone))}
    if tags and rules_of(job).download_dir:
        with _opened(job) as folder:
            for name in folder.names():
                if tag_in(name) in tags:
                    folder.remove(name)


def _tag(job: JobRow, url: str, spec: str | None) -> str:
    return tag_of(job.name, url, Spec.unpack(spec).session)


@contextlib.contextmanager
def _opened(job: JobRow) -> Iterator[Folder]:
    folder = folders.at(rules_of(job).download_dir or "")
    try:
        yield folder
    except OSError as error:
        raise Halted(f"cannot write in {folder.address()}: {error.strerror}") from None
