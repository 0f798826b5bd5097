"""Watching a run: a live line on a terminal, a plain one at intervals elsewhere, and metrics."""

import sys
import time
from collections import deque
from typing import Any, Self

from crawler.cli import logs
from crawler.cli.wording import count
from crawler.store import reports
from crawler.store.database import Database

_PLAIN_INTERVAL = 10
_RATE_WINDOW = 20  # updates


class Progress:
    def __init__(self, job: str, as_json: bool, metrics_address: str | None) -> None:
        self._job, self._as_json = job, as_json
        self._is_live = sys.stderr.isatty() and not as_json
        self._line: Any = None
        self._printed = time.monotonic()
        self._history: deque[tuple[float, int]] = deque(maxlen=_RATE_WINDOW)
        self._metrics = None
        if metrics_address:
            from crawler.cli.metrics import Metrics

            self._metrics = Metrics(job, metrics_address)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._line is not None:
            self._line.close()

    def update(self, db: Database, job: int) -> None:
        now = time.monotonic()
        is_due = self._is_live or now - self._printed >= _PLAIN_INTERVAL or not self._history
        if not (is_due or self._metrics):
            return
        totals, paused = db.read(
            lambda tx: (reports.totals(tx, job), reports.paused_hosts(tx, job))
        )
        if self._metrics:
            self._metrics.update(db, job, totals, paused)
        self._history.append((now, totals["done"] + totals["failed"] + totals["skipped"]))
        (then, before), (_, ended) = self._history[0], self._history[-1]
        rate = (ended - before) / (now - then or 1)
        parts = [
            f"{totals['done']:,} done",
            f"{totals['pending'] + totals['processing']:,} queued",
            f"{totals['failed']:,} failed",
            count(totals["items"], "item"),
            f"{rate:,.0f}/s" if rate >= 10 else f"{rate:.1f}/s",
            *([f"{count(paused, 'host')} paused"] if paused else []),
        ]
        if self._is_live:
            self._draw(", ".join(parts), ended, sum(totals.values()) - totals["items"])
        elif now - self._printed >= _PLAIN_INTERVAL:
            self._printed, line = now, f"{self._job}: {', '.join(parts)}"
            facts = {"job": self._job, **totals, "rate": round(rate, 1), "paused_hosts": paused}
            print(logs.as_json("info", line, facts) if self._as_json else line, file=sys.stderr)

    def _draw(self, text: str, ended: int, total: int) -> None:
        if self._line is None:
            from tqdm import tqdm

            tqdm.monitor_interval = 0  # no thread, since this process may fork
            self._line = tqdm(
                bar_format="{desc} {bar:10}", leave=False, dynamic_ncols=True, desc=text
            )
        self._line.n, self._line.total = ended, total or 1
        self._line.set_description_str(text)
