"""A prefix in a bucket, through fsspec. The provider's own library finds the credentials.

Only whole files are uploaded, and each provider shows an object only once its upload has ended.
"""

import errno
import inspect
import os
import re
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

from crawler.errors import UsageError, import_extra
from crawler.text.secrets import redact

_LIBRARIES = {"s3": "s3fs", "gs": "gcsfs", "az": "adlfs"}  # each scheme is also an extra
_ADDRESS = re.compile(r"(?P<scheme>\w+)://(?P<path>[\w.-]+(?:/[^?]*)?)")
_PROBE = ".crawl-check"
_PART = 5 * 2**20  # bytes that are sent at a time, and the fewest that S3 takes
_MOST_PARTS = 9000  # S3 takes 10,000
_OUT_OF_REACH = (ConnectionError, TimeoutError, socket.gaierror)
_BUSY = (errno.EBUSY, errno.EHOSTUNREACH, errno.ENETUNREACH)


def is_bucket(address: str) -> bool:
    scheme, separator, _ = address.partition("://")
    return bool(separator) and scheme.lower() in _LIBRARIES


class Bucket:
    is_remote = True

    def __init__(self, address: str) -> None:
        if not (parts := _ADDRESS.fullmatch(address)):
            # None of it is shown, since a key may be anywhere in it.
            raise UsageError(
                f"a bucket is written as {address.partition(':')[0]}://BUCKET/PATH, with no key or "
                "signature in it: give credentials as you do to the provider's own tools"
            )
        self._scheme = parts["scheme"].lower()
        self._root = parts["path"].rstrip("/")

    @cached_property
    def _files(self) -> Any:
        import_extra(_LIBRARIES[self._scheme], self._scheme)
        import fsspec

        # Other workers write here too, and a program may change its credentials between jobs.
        return fsspec.filesystem(self._scheme, use_listings_cache=False, skip_instance_cache=True)

    def address(self, name: str = "") -> str:
        return f"{self._scheme}://{self._path(name)}"

    def scratch(self) -> Path:
        folder = Path(tempfile.gettempdir(), f"crawler-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        if folder.lstat().st_uid != os.getuid():
            raise PermissionError(errno.EPERM, f"{folder} is another user's")
        return folder

    def check(self) -> None:
        try:
            with _as_os_errors():
                self._files.pipe_file(self._path(_PROBE), b"")
        except FileNotFoundError:
            raise UsageError(f"the bucket of {self.address()} does not exist") from None
        except OSError as error:
            if not _may_pass(error):
                raise UsageError(f"cannot write in {self.address()}: {error.strerror}") from None
        else:
            with suppress(OSError):  # it may have the right to write alone
                self.remove(_PROBE)

    def size(self, name: str) -> int | None:
        with suppress(FileNotFoundError), _as_os_errors():
            return int(self._files.size(self._path(name)))
        return None

    def open(self, name: str) -> BinaryIO:
        """A copy, so that no reader meets the provider's errors."""
        with _as_os_errors(), self._files.open(self._path(name), block_size=_PART) as remote:
            copy = tempfile.TemporaryFile(dir=self.scratch())  # noqa: SIM115
            while part := remote.read(_PART):
                copy.write(part)
        copy.seek(0)
        return copy

    def names(self) -> list[str]:
        with suppress(FileNotFoundError), _as_os_errors():
            return [*map(self._name, self._files.ls(self._root, detail=False))]
        return []

    def names_under(self, folder: str) -> list[str]:
        with _as_os_errors():
            return [*map(self._name, self._files.find(self._path(folder)))]

    def take(self, file: Path, name: str) -> None:
        part = _PART * (1 + file.stat().st_size // (_PART * _MOST_PARTS))
        with _as_os_errors():
            # These bound its memory. A library that lacks one would pass it on, to be refused.
            limits = {"chunksize": part, "max_concurrency": 2}
            known = inspect.signature(self._files.put_file).parameters
            options = {option: limits[option] for option in limits if option in known}
            self._files.put_file(str(file), self._path(name), **options)
        file.unlink()

    def move(self, name: str, to: str) -> None:
        with _as_os_errors():
            self._files.cp_file(self._path(name), self._path(to))
        self.remove(name)

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError), _as_os_errors():
            self._files.rm_file(self._path(name))

    def clear(self, folder: str) -> None:
        for name in self.names_under(folder):
            self.remove(name)

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}" if name else self._root

    def _name(self, path: str) -> str:
        return path.removeprefix(f"{self._root}/")


@contextmanager
def _as_os_errors() -> Iterator[None]:
    """Each provider has exceptions of its own, and their texts may hold a signed URL."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        said = getattr(error, "strerror", None) or str(error) or type(error).__name__
        text = redact(re.sub(r"(https?://[^\s?]*)\?[^\s\"']*", r"\1", said.partition("\n")[0]))
        number = errno.ENOENT if isinstance(error, FileNotFoundError) else errno.EIO
        raise OSError(number, text) from error


def _may_pass(error: BaseException | None) -> bool:
    """Whether it comes of a bucket that is out of reach, and not of one that has refused us."""
    while error:
        if isinstance(error, _OUT_OF_REACH) or getattr(error, "errno", None) in _BUSY:
            return True
        error = error.__cause__ or error.__context__
    return False
