"""Which rows an export holds."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from crawler.errors import UsageError
from crawler.exports import losses
from crawler.exports.shapes import Instant, Json
from crawler.exports.source import Source
from crawler.records import jsontext
from crawler.records.work import Item, State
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

    @property
    def has_own_columns(self) -> bool:
        """Whether they are the items', and not fixed or those of the user's input."""
        return not (self.with_input or self.links or self.state)

    @contextmanager
    def open(self, store: Store) -> Iterator[Source]:
        with store.outputs(callback=self.callback) as outputs:
            yield self.source(store, outputs)

    def source(self, store: Store, outputs: Outputs, *, as_workbook: bool = False) -> Source:
        if state := self.state:
            letters = (Item(jsontext.dump(row, "a failure")) for row in store.dead_letters(state))
            return Source(lambda: letters, _FAILURE, {"payload": None})
        if self.name == "changes":  # which are few on most days, and so are no loss
            changes = partial(outputs.changes, self.since)
            return Source(changes, {"_change": str}, {"_before": Json}, outputs.items)
        are_items = self.name in ("items", "with_source")
        source = partial(
            Source,
            check_loss=partial(losses.check, outputs, store.name, are_items),
            check_emptying=partial(losses.check_emptying, outputs, store.name),
        )
        if self.history:
            return source(outputs.history, last={"_from": Instant, "_until": Instant})
        if self.with_input:
            rows = partial(outputs.with_input, saved_cells=as_workbook)
            return source(rows, last={"_state": str, "_error": str})
        if self.with_source:
            return source(outputs.with_source, last=_SOURCE)
        return source(outputs.links, _LINK) if self.links else source(outputs.items)
