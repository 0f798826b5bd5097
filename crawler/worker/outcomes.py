"""Turning the end of an attempt into what is stored, logged and counted."""

import logging
import shlex
from collections.abc import Callable

from crawler.errors import Fail, Postponed, Setback, Skip, Wait, explain
from crawler.hosts.retries import wait_after
from crawler.options.settings import Settings
from crawler.records.work import NOT_THERE, Claim, Outcome, State, Tallies
from crawler.text.printing import presentable

log = logging.getLogger("crawler")

_MAX_ERROR = 8000
_MAX_CAUSE = 80
_KINDS_SHOWN = 20


def abridged(text: str) -> str:
    """An error as it is stored."""
    if len(text) > _MAX_ERROR:
        text = f"{text[: _MAX_ERROR // 2]}\n...\n{text[-_MAX_ERROR // 2 :]}"
    return presentable(text)


class Outcomes:
    """With a broker, a retry is `READY` for its delayed message, and its wait is exact."""

    def __init__(
        self, job: str, settings: Settings, clock: Callable[[], float], *, brokered: bool
    ) -> None:
        self.job = job
        self.clock = clock
        self._settings = settings
        self._brokered = brokered
        self._shown: set[str] = set()

    def success(self, claim: Claim, started: float, status: int | None = None) -> Outcome:
        attempts = claim.attempts + 1
        outcome = Outcome(claim, State.DONE, attempts, started, self.clock(), status)
        if log.isEnabledFor(logging.DEBUG):
            self._log(logging.DEBUG, "done", outcome)
        return outcome

    def setback(
        self,
        claim: Claim,
        started: float,
        error: Exception,
        *,
        status: int | None = None,
        final: bool = False,
    ) -> Outcome:
        """`final` fails the work whatever the policy would say."""
        now = self.clock()
        attempts = claim.attempts + 1
        if isinstance(error, Postponed):
            due = error.until if error.until > now else None
            state = State.WAITING if due else State.READY
            outcome = Outcome(claim, state, claim.attempts, cause=error.cause, due=due)
            outcome.rechecks = error.cause == Wait.RECHECK
            outcome.distrusts = error.cause in (Wait.RECHECK, Wait.REPLAY_FAILED, Wait.UNCONFIRMED)
            outcome.revives = error.revives
            return outcome
        cause, text = explain(error)
        if isinstance(error, Setback):
            status = status or error.status  # a callback's error may be about `self.fetch`
        outcome = Outcome(claim, State.FAILED, attempts, started, now, status)
        outcome.cause = presentable(cause.partition("\n")[0])[:_MAX_CAUSE]
        outcome.error = abridged(text)
        kind = outcome.cause.partition(":")[0]
        judged = Fail() if final else error
        wait = wait_after(self._settings, judged, attempts, jitter=not self._brokered)
        if isinstance(error, Skip):
            outcome.state = State.SKIPPED
            outcome.attempts = claim.attempts
            outcome.clear_answer()
            self._log(logging.INFO, "skipped", outcome)
        elif wait is not None:
            outcome.state = State.READY if self._brokered else State.WAITING
            outcome.due = now + wait
            outcome.tallies = Tallies({("retries", kind): 1})
            # A bug in a stage should not stay hidden through all its retries.
            news = not isinstance(error, Setback) and self._is_news(outcome.cause)
            self._log(logging.WARNING if news else logging.INFO, "will retry", outcome)
        else:
            outcome.tallies = Tallies({("failures", kind): 1})
        if outcome.state == State.FAILED and claim.url and status in NOT_THERE:
            outcome.clear_answer()
        if outcome.state > State.DONE and isinstance(error, Setback):
            outcome.refused = error.page
            if (evidence := error.page or error.redirects) and not claim.uses_stored:
                outcome.fetched = True
                outcome.page = evidence if self._settings.keep_responses else None
        return outcome

    def report(self, outcome: Outcome) -> None:
        """Log a final failure, whether or not an errback has handled it."""
        if outcome.state == State.HANDLED:
            self._log(logging.INFO, "handled", outcome)
        else:
            news = self._is_news(outcome.cause or "")
            self._log(logging.ERROR if news else logging.INFO, "failed", outcome)

    def warn_of_traps(self, tallies: Tallies) -> None:
        for kind, pattern in tallies:
            if kind == "trap" and self._is_news(pattern):
                command = shlex.join(["crawl", "skip", self.job, "--match", pattern])
                log.warning(
                    "URLs like %s multiply, so they go last. To skip them: %s", pattern, command
                )

    def _is_news(self, cause: str) -> bool:
        news = cause not in self._shown and len(self._shown) < _KINDS_SHOWN
        if news:
            self._shown.add(cause)
        return news

    def _log(self, level: int, event: str, outcome: Outcome) -> None:
        claim = outcome.claim
        facts = {
            "job": self.job,
            "url" if claim.url else "key": presentable(claim.url or claim.key or ""),
            **({} if claim.url else {"stage": claim.step}),
            "attempt": outcome.attempts,
            "status": outcome.status,
            "elapsed": round(outcome.ended - outcome.started, 3),
        }
        what = facts.get("url") or facts["key"]
        gap = "\n" if "\n" in (outcome.error or "") else " "
        detail = f":{gap}{outcome.error}" if outcome.error else ""
        log.log(level, "%s %s%s", event, what, detail, extra={"facts": facts})
