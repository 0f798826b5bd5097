"""Prometheus metrics. They are read from the database, so they cover every worker of the job."""

import contextlib
import logging
import os
import socket
import time
from collections.abc import Iterable
from http.server import HTTPServer
from itertools import accumulate

from prometheus_client import CollectorRegistry, MetricsHandler
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from crawler.errors import UsageError
from crawler.records.finding import Finding, exit_code_of
from crawler.records.totals import Totals
from crawler.records.work import LATENCY_BUCKETS
from crawler.store import Store
from crawler.verdict import ProgramAdvice, findings

log = logging.getLogger("crawler")

_KINDS = ("total", "latency", "retries", "failures")
_SCRAPES = 8
_LAST_SCRAPE = 65  # Prometheus comes every minute, unless told otherwise


class _Handler(MetricsHandler):
    timeout = 1
    server: "_Server"

    def do_GET(self) -> None:
        if "X-Prometheus-Scrape-Timeout-Seconds" in self.headers:  # and not a look with curl
            self.server.scraped_at = time.monotonic()
        super().do_GET()


class _Server(HTTPServer):
    timeout = 0
    scraped_at: float | None = None

    def __init__(self, address: tuple[str, int], registry: CollectorRegistry) -> None:
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        super().__init__(address, _Handler.factory(registry))
        os.register_at_fork(after_in_child=self.server_close)

    def handle_error(self, *_: object) -> None:
        """A scraper that hangs up is no news."""


class Metrics(Collector):
    def __init__(self, job: str, address: str) -> None:
        self._job = job
        self._totals = Totals()
        self._tallies: dict[str, dict[str, int]] = {kind: {} for kind in _KINDS}
        self._paused = self._new_failures = 0
        self._is_updated = self._has_ended = False
        self._stale = 0
        self._stale_since = 0.0
        self._findings: list[Finding] = []
        self._last_success = time.monotonic()
        registry = CollectorRegistry()
        registry.register(self)
        host, _, port = address.rpartition(":")
        try:
            if not 0 < int(port) < 65536:
                raise ValueError("a port is between 1 and 65535")
            self._server = _Server((host.strip("[]") or "127.0.0.1", int(port)), registry)
        except (OSError, ValueError) as error:
            raise UsageError(f"cannot serve metrics on {address}: {error}") from None

    def serve(self) -> None:
        """Answer the scrapes that are waiting. It has no thread, since this process may fork."""
        for _ in range(_SCRAPES):
            self._server.handle_request()

    def end(self) -> None:
        """Wait for one more scrape, without which a good end would look like a death."""
        self._has_ended = True
        if (last := self._server.scraped_at) is None:
            return
        log.warning("waiting up to a minute for the last scrape of the metrics; Ctrl-C skips it")
        with contextlib.suppress(KeyboardInterrupt):
            while self._server.scraped_at == last and time.monotonic() < last + _LAST_SCRAPE:
                time.sleep(0.05)
                self.serve()

    def update(self, store: Store, totals: Totals, paused: int) -> None:
        self._tallies = {kind: store.tallies(kind) for kind in _KINDS}
        state = store.state(brief=True)
        self._findings = findings(state, ProgramAdvice(self._job, None))
        if state.accepted:
            self._stale = state.accepted.stale
            self._stale_since = state.accepted.stale_since or 0
        if totals.done > self._totals.done:
            self._last_success = time.monotonic()
        if self._is_updated:
            self._new_failures += max(0, totals.failed - self._totals.failed)
        self._totals = totals
        self._paused = paused
        self._is_updated = True

    def collect(self) -> Iterable[Metric]:
        totals = self._totals
        tallies = self._tallies
        queued = totals.unfinished
        silence = time.monotonic() - self._last_success
        stale_age = time.time() - self._stale_since if self._stale else 0
        gauge = GaugeMetricFamily
        counter = CounterMetricFamily
        for kind, name, meaning, value in (
            (gauge, "queue_length", "Pages and tasks still to do.", queued),
            (gauge, "items", "Items stored.", totals.items),
            (gauge, "stale_items", "Items that the accepted run did not confirm.", self._stale),
            (gauge, "stale_age_seconds", "Time since the oldest of those was seen.", stale_age),
            (gauge, "paused_hosts", "Hosts that are paused or down.", self._paused),
            (gauge, "last_success_age_seconds", "Time since work last succeeded.", silence),
            (gauge, "ended", "1 once the run has ended as planned.", self._has_ended),
            (gauge, "exit_code", "The code that the findings give.", exit_code_of(self._findings)),
            (counter, "new_failures", "Failures since this process began.", self._new_failures),
            (counter, "timeouts", "Requests that timed out.", tallies["total"].get("timeouts", 0)),
        ):
            family = kind(f"crawler_{name}", meaning, labels=["crawl"])
            family.add_metric([self._job], value)
            yield family
        states = {state: number for state, number in totals._asdict().items() if state != "items"}
        for kind, name, meaning, label, values in (
            (gauge, "work", "Pages and tasks by state.", "state", states),
            (counter, "retries", "Attempts that will be repeated.", "cause", tallies["retries"]),
            (counter, "failures", "Pages and tasks that failed.", "cause", tallies["failures"]),
        ):
            family = kind(f"crawler_{name}", meaning, labels=["crawl", label])
            for which, number in values.items():
                family.add_metric([self._job, which], number)
            yield family
        found = gauge("crawler_finding", "1 for each finding.", labels=["crawl", "kind", "gravity"])
        for labels in {(one.kind, one.gravity.name.lower()) for one in self._findings}:
            found.add_metric([self._job, *labels], 1)
        yield found
        bounds = [*map(str, LATENCY_BUCKETS), "+Inf"]
        counts = accumulate(tallies["latency"].get(str(index), 0) for index in range(len(bounds)))
        latency = HistogramMetricFamily(
            "crawler_request_duration_seconds", "Time to a whole response.", labels=["crawl"]
        )
        seconds = tallies["total"].get("microseconds", 0) / 1e6
        latency.add_metric([self._job], [*zip(bounds, counts, strict=True)], seconds)
        yield latency
