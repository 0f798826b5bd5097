"""A folder of whole files, on a disk or in a bucket. What goes wrong there is an `OSError`."""

from pathlib import Path

from crawler.errors import UsageError
from crawler.folders.base import Folder as Folder
from crawler.folders.base import sha256 as sha256
from crawler.folders.bucket import Bucket
from crawler.folders.bucket import is_bucket as is_bucket
from crawler.folders.disk import Disk


def at(address: str) -> Folder:
    if is_bucket(address):
        return Bucket(address)
    if "://" in address:
        scheme = address.partition("://")[0]
        raise UsageError(f"a folder cannot be at {scheme}://: give a path, s3://, gs:// or az://")
    return Disk(Path(address))


def absolute(address: str) -> str:
    return address if is_bucket(address) else str(Path(address).absolute())


def split(address: str) -> tuple[Folder, str]:
    """A file's folder, and its name there."""
    if not is_bucket(address):
        return Disk(Path(address).parent), Path(address).name
    Bucket(address)  # which refuses a key, wherever that is
    folder, _, name = address.rpartition("/")
    return Bucket(folder), name
