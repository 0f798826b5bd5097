"""Which rows an export holds."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from crawler import jsontext
from crawler.errors import UsageError
from crawler.export.source import Json, Source
from crawler.records.work import State
from crawler.store.store import Store

_FAILURE = {"key": str, "url": str, "stage": str, "callback": str, "attempts": int}
_FAILURE |= {"status": int, "cause": str, "error": str}
_SOURCE = {"_url": str, "_seen": str, "_stale": bool, "_run": int}


@dataclass(frozen=True, kw_only=True)
class View:
    """By default, the current items. `since` implies `changes`."""

    changes: bool = False
    since: int | None = None
    history: bool = False
    with_input: bool = False
    with_source: bool = False
    links: bool = False
    state: State | None = None  # the work in this state, in place of items
    callback: str | None = None  # only the items of this callback or stage

    def __post_init__(self) -> None:
        if len(chosen := self._chosen()) > 1:
            raise UsageError(f"{' and '.join(chosen)} are different exports: choose one")

    def _chosen(self) -> list[str]:
        asked = {
            "changes": self.changes or self.since is not None,
            "history": self.history,
            "with_input": self.with_input,
            "with_source": self.with_source,
            "links": self.links,
        }
        return [name for name in asked if asked[name]] + ([self.state.label] if self.state else [])

    @property
    def name(self) -> str:
        return next(iter(self._chosen()), "items")

    @contextmanager
    def open(self, store: Store) -> Iterator[Source]:
        """Its rows, from one snapshot."""
        if self.state:
            letters = (jsontext.dump(row, "a failure") for row in store.dead_letters(self.state))
            with _spooled(letters) as rows:
                yield Source(rows, _FAILURE, {"payload": None})
            return
        with store.outputs() as outputs:
            if self.name == "changes":
                changes = partial(outputs.changes, self.since)
                yield Source(changes, {"_change": str}, {"_before": Json}, outputs.items)
            elif self.history:
                yield Source(outputs.history, last={"_from": str, "_until": str})
            elif self.with_input:
                with _spooled(outputs.with_input()) as rows:
                    yield Source(rows, last={"_state": str, "_error": str})
            elif self.with_source:
                yield Source(outputs.with_source, last=_SOURCE)
            else:
                yield Source(outputs.items)


@contextmanager
def _spooled(rows: Iterable[str]) -> Iterator[Callable[[], Iterator[str]]]:
    """For rows that might differ if they were read a second time."""
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="\n") as file:
        file.writelines(f"{row}\n" for row in rows)

        def replay() -> Iterator[str]:
            file.seek(0)
            return (line[:-1] for line in file)

        yield replay
