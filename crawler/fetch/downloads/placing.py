"""Where a download's file lies in `download_dir`. Every method may block."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from crawler import folders, urls
from crawler.errors import Fail
from crawler.fetch.downloads import file_names, kinds
from crawler.folders import Folder
from crawler.records.page import Page, SavedFile

_NOTICE = (
    "{} came in place of the file. If the site wants you to sign in, define login and logged_out. "
    'If it really is the file, see "Downloads" in docs/reference/spiders.md'
)


class Place:
    """With a folder `aside`, a new version goes there, and the old one stays as it is.

    `name_of` gives the name of the file that has some tag.
    """

    def __init__(
        self,
        folder: Folder,
        tag: str,
        given: str | None,
        aside: str | None,
        name_of: Callable[[str], str | None],
    ) -> None:
        self._folder = folder
        self._tag = tag
        self._given = given
        self._aside = aside
        self._name_of = name_of

    def clear_aside(self) -> None:
        if self._aside:
            self._folder.clear(self._aside)

    def has(self, page: Page) -> bool:
        return self._exists(self._latest(page))

    def check_kind(self, page: Page, url: str, saved: Page | None, *, was_saved: bool) -> None:
        """`page` holds the new file's start, and `url` is the one that was asked for.

        `saved` is the old file's head, if that is stored.
        """
        new = kinds.Sample.of(page.content, page)
        if new.kind is kinds.Kind.BINARY:
            return
        name = self._latest(saved or page)
        if was_saved and not self._exists(name):  # the server may have named it otherwise
            name = self._name_of(self._tag) or name
        if self._exists(name):
            with self._folder.open(name) as file:
                is_notice = kinds.is_notice(new, kinds.Sample.of(file.read(kinds.SNIFFED), saved))
        else:
            names = [self._given] if self._given else [name, urls.path(url)]
            is_notice = any(kinds.belies(page, one) for one in names)
        if is_notice:
            refusal = Fail(_NOTICE.format(new.kind), cause="not the file", status=page.status)
            refusal.page = page
            raise refusal

    def take(self, part: Path, page: Page) -> dict[str, Any]:
        """Returns the fields of its item. The page is told where its content is."""
        size = part.stat().st_size
        if size == len(page.content):  # which has the file's start
            checksum = hashlib.sha256(page.content).hexdigest()
        else:
            with part.open("rb") as file:
                checksum = folders.sha256(file)
        name = self._name(page)
        location = f"{self._aside}/{name}" if self._aside else name
        self._folder.take(part, location)
        return self._described(page, location, size, checksum)

    def describe(self, page: Page) -> dict[str, Any]:
        """The same, for a file that is here already. One in a bucket is not read for it."""
        location = self._latest(page)
        if self._folder.is_remote and page.file:
            checksum = page.file.sha256
        else:
            with self._folder.open(location) as file:
                checksum = folders.sha256(file)
        return self._described(page, location, self._folder.size(location), checksum)

    def final(self, location: str) -> str:
        """The address that a file will have once its run is accepted."""
        return self._folder.address(location.rpartition("/")[2])

    def _described(self, page: Page, name: str, size: int | None, checksum: str) -> dict[str, Any]:
        page.file = SavedFile(folders.absolute(self.final(name)), checksum)
        return {"path": self._folder.address(name), "size": size, "sha256": checksum}

    def _name(self, page: Page) -> str:
        """A file that is already saved keeps its name."""
        best = file_names.best(page, self._tag, self._given)
        earlier = [*file_names.earlier(page, self._tag, self._given)]
        if set(earlier) <= {best}:
            return best
        return next((name for name in earlier if self._exists(self._location(name))), best)

    def _latest(self, page: Page) -> str:
        return self._location(self._name(page))

    def _location(self, name: str) -> str:
        aside = f"{self._aside}/{name}"
        return aside if self._aside and self._exists(aside) else name

    def _exists(self, name: str) -> bool:
        return self._folder.size(name) is not None
