"""The jobs in a folder. Another process imports its files, since one might crash or hang."""

import signal
import sys
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

from crawler.errors import UsageError
from crawler.launch.children import Child, Send, Stream, wait
from crawler.spider import loader
from crawler.spider.jobs import Job, Spider, name_of

_PATIENCE = 120  # seconds for one file


class Entry(NamedTuple):
    """A job, or else a file that cannot be loaded, named by its path."""

    name: str
    path: Path
    kind: str = ""  # spider or batch
    error: str | None = None
    has_own_name: bool = False
    lineage: tuple[str, ...] = ()  # its class, and then those that it derives from

    def load(self) -> type[Job]:
        if self.error:
            raise UsageError(self.error)
        for cls in loader.jobs_in(self.path):
            if name_of(cls) == self.name and ("name" in vars(cls)) == self.has_own_name:
                return cls
        raise UsageError(f"{self.path} no longer holds the job '{self.name}'")


def jobs_under(folder: Path) -> list[Entry]:
    return jobs_in(loader.files(folder))


def jobs_in(files: list[Path]) -> list[Entry]:
    """A class that has no `name`, and that another derives from, is only a base."""
    found = []
    paths = [*files]
    while paths:
        found += _survey(paths)
    bases = {base for entry in found for base in entry.lineage[1:]}
    by_name = defaultdict(list)
    for entry in found:
        if entry.error or entry.has_own_name or entry.lineage[0] not in bases:
            by_name[entry.name].append(entry)
    return [*map(_one_of, by_name.values())]


def _one_of(namesakes: list[Entry]) -> Entry:
    """As `loader.load` chooses."""
    first, *others = [one for one in namesakes if one.has_own_name] or namesakes
    if not others:
        return first
    error = f"two jobs are named '{first.name}': in {first.path} and {others[0].path}"
    return first._replace(error=error)


def _survey(paths: list[Path]) -> list[Entry]:
    """Takes files from the front of `paths`, up to one that kills the process."""
    child = Child(partial(_describe, paths), captures=True)
    found = []
    heard_at = time.monotonic()
    why = None
    while child.code is None:
        wait([child], 0.1)
        for stream, content in child.read():
            if stream is Stream.MESSAGES:
                found += content
                del paths[0]
                heard_at = time.monotonic()
            else:  # a file's prints must not get into the results
                print(content.decode(errors="replace"), file=sys.stderr)
        if not paths or time.monotonic() - heard_at > _PATIENCE:
            why = f"importing it takes over {_PATIENCE} s"
            child.signal(signal.SIGKILL)  # it might wait for a thread that a file has started
    if paths:
        path = paths.pop(0)
        why = why or f"importing it ends the process ({child.death})"
        found.append(Entry(str(path), path, error=f"cannot load {path}: {why}"))
    return found


def _describe(paths: list[Path], send: Send) -> None:
    for path in paths:
        try:
            send([_entry(path, cls) for cls in loader.jobs_in(path)])
        except UsageError as error:
            send([Entry(str(path), path, error=str(error))])


def _entry(path: Path, cls: type[Job]) -> Entry:
    kind = "spider" if issubclass(cls, Spider) else "batch"
    lineage = tuple(f"{one.__module__}.{one.__qualname__}" for one in cls.__mro__)
    return Entry(name_of(cls), path, kind, None, "name" in vars(cls), lineage)
