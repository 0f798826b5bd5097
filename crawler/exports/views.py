"""Which rows an export holds."""

import json
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from crawler.errors import UsageError
from crawler.exports import losses
from crawler.exports.source import Json, Source
from crawler.exports.values import Instant
from crawler.records import jsontext
from crawler.records.fieldtypes import TYPES
from crawler.records.work import State
from crawler.store import Outputs, Store

_FAILURE = {"key": str, "url": str, "stage": str, "callback": str, "attempts": int}
_FAILURE |= {"status": int, "cause": str, "error": str}
_SOURCE = {"_url": str, "_seen": Instant, "_stale": bool, "_run": int}
_LINK = {"from": str, "to": str, "status": int}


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
        if self.callback is not None and (self.with_input or self.links or self.state):
            raise UsageError(f"--callback chooses among items, and does not go with {self.name}")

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
    def open(self, store: Store, *, as_workbook: bool = False) -> Iterator[Source]:
        """Its rows, from one snapshot."""
        if self.state:
            letters = (jsontext.dump(row, "a failure") for row in store.dead_letters(self.state))
            with _spooled(letters) as rows:
                yield Source(rows, _FAILURE, {"payload": None})
            return
        with store.outputs(callback=self.callback) as outputs, ExitStack() as stack:
            declared = partial(_declared, outputs)
            if self.name == "changes":  # which are few on most days, and so are no loss
                changes = partial(outputs.changes, self.since)
                yield Source(changes, {"_change": str}, {"_before": Json}, outputs.items, declared)
                return
            are_items = self.name in ("items", "with_source")
            check_loss = partial(losses.check, outputs, store.name, are_items)
            check_emptying = partial(losses.check_emptying, outputs, store.name)
            source = partial(
                Source, declared=declared, check_loss=check_loss, check_emptying=check_emptying
            )
            if self.history:
                yield source(outputs.history, last={"_from": Instant, "_until": Instant})
            elif self.with_input:
                rows = stack.enter_context(_spooled(outputs.with_input(saved_cells=as_workbook)))
                declared = partial(_declared_beside_input, outputs, rows)
                yield source(rows, last={"_state": str, "_error": str}, declared=declared)
            elif self.with_source:
                yield source(outputs.with_source, last=_SOURCE)
            elif self.links:
                yield source(stack.enter_context(_spooled(outputs.links())), _LINK, declared=dict)
            else:
                yield source(outputs.items, keyed=outputs.keyed_items)


def _declared(outputs: Outputs) -> dict[str, type]:
    return {field: TYPES[name] for field, name in outputs.types().items()}


def _declared_beside_input(outputs: Outputs, rows: Callable[[], Iterator[str]]) -> dict[str, type]:
    """A field that gave way to an input column has a prefix."""
    types = _declared(outputs)
    names = {name for row in rows() for name in json.loads(row)} if types else set()
    return {(f"result_{n}" if f"result_{n}" in names else n): types[n] for n in types}


@contextmanager
def _spooled(rows: Iterable[str]) -> Iterator[Callable[[], Iterator[str]]]:
    """For rows that might differ if they were read a second time."""
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="\n") as file:
        file.writelines(f"{row}\n" for row in rows)

        def replay() -> Iterator[str]:
            file.seek(0)
            return (line[:-1] for line in file)

        yield replay
