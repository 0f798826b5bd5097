"""Watching a run: a live line on a terminal, a plain one at intervals elsewhere, and metrics."""

import os
import sys
import time
from collections import deque
from collections.abc import Callable
from typing import Any, Self

from crawler.cli import logs
from crawler.options.settings import Settings
from crawler.records.totals import Totals
from crawler.store import Store
from crawler.text.units import count, duration

Draw = Callable[[str, int, int], None]  # takes the text, the work that has ended, and all of it

_PLAIN_INTERVAL = 10
_RATE_WINDOW = 20  # updates
_SETTLED = 5  # seconds without new work, after which the end can be foreseen


class Progress:
    def __init__(
        self,
        job: str,
        settings: Settings,
        as_json: bool,
        metrics_address: str | None,
        draw: Draw | None = None,
    ) -> None:
        self._job = job
        self._settings = settings
        self._as_json = as_json
        self._size = 0
        self._grew_at = time.monotonic()
        self._is_live = bool(draw) or (sys.stderr.isatty() and not as_json)
        self._draw = draw or self._draw_bar
        self._line: Any = None
        self._printed = time.monotonic()
        self._history: deque[tuple[float, int]] = deque(maxlen=_RATE_WINDOW)
        self._metrics = None
        if metrics_address:
            from crawler.cli.metrics import Metrics

            self._metrics = Metrics(job, metrics_address)

    def __enter__(self) -> Self:
        if not os.environ.get("PYTHONBREAKPOINT"):
            sys.breakpointhook = self._debug
        return self

    def __exit__(self, *_: object) -> None:
        if self._line is not None:
            self._line.close()

    def _debug(self, *_: object) -> None:
        """`breakpoint()`, with no progress drawn over its prompt."""
        import pdb

        self._printed = float("inf")
        self._is_live = False
        self.__exit__()
        pdb.Pdb(nosigint=True).set_trace(sys._getframe(1))

    def update(self, store: Store | None, waits: frozenset[str]) -> None:
        try:
            if store:
                self._report(store, waits)
        finally:  # an outage of the database is just when metrics are wanted
            if self._metrics:
                self._metrics.serve()

    def end(self, store: Store) -> None:
        """The run has ended as planned."""
        if self._metrics:
            self._metrics.update(store, store.totals(), store.paused_hosts())
            self._metrics.end()

    def _report(self, store: Store, waits: frozenset[str]) -> None:
        now = time.monotonic()
        is_due = self._is_live or now - self._printed >= _PLAIN_INTERVAL or not self._history
        if not (is_due or self._metrics):
            return
        totals = store.totals()
        paused = store.paused_hosts()
        if self._metrics:
            self._metrics.update(store, totals, paused)
        self._history.append((now, totals.ended))
        (then, before) = self._history[0]
        (_, ended) = self._history[-1]
        rate = (ended - before) / (now - then or 1)
        left = self._time_left(totals, rate, now)
        has_room = totals.processing < self._settings.concurrency
        waiting = sorted(waits | store.waits(self._settings, has_room=has_room))
        parts = [
            f"{totals.done:,} done",
            f"{totals.unfinished:,} queued",
            f"{totals.failed:,} failed",
            count(totals.items, "item"),
            f"{rate:,.0f}/s" if rate >= 10 else f"{rate:.1f}/s",
            *([f"{count(paused, 'host')} paused"] if paused else []),
            *([f"waiting for {' and '.join(waiting)}"] if waiting else []),
            *([f"{duration(left)} left"] if left else []),
        ]
        if self._is_live:
            self._draw(", ".join(parts), ended, ended + totals.unfinished)
        elif now - self._printed >= _PLAIN_INTERVAL:
            self._printed = now
            line = f"{self._job}: {', '.join(parts)}"
            facts = {
                "job": self._job,
                **totals._asdict(),
                "rate": round(rate, 1),
                "paused_hosts": paused,
                "waiting_for": waiting,
                "seconds_left": left and round(left, 1),
            }
            print(logs.as_json("info", line, facts) if self._as_json else line, file=sys.stderr)

    def _time_left(self, totals: Totals, rate: float, now: float) -> float | None:
        if (size := totals.ended + totals.unfinished) > self._size:
            self._grew_at = now
        self._size = size
        return totals.unfinished / rate if rate > 0 and now - self._grew_at >= _SETTLED else None

    def _draw_bar(self, text: str, ended: int, total: int) -> None:
        if self._line is None:
            from tqdm import tqdm

            tqdm.monitor_interval = 0  # no thread, since this process may fork
            self._line = tqdm(
                bar_format="{desc} {bar:10}", leave=False, dynamic_ncols=True, desc=text
            )
        self._line.n = ended
        self._line.total = total or 1
        self._line.set_description_str(text)
