"""Telling a stage that is down from tasks that are bad.

When untried tasks fail in a row for one cause, the stage pauses, and one task at a time probes it.
No task fails for good meanwhile. The first success ends that, and so does running out of untried
tasks, unless the cause lies outside them: what is left may simply be the bad rows.
"""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from enum import Enum, auto

from crawler.errors import BadResult, Retry, Setback, Skip, Wait
from crawler.fetch.backends import network_error_in
from crawler.fetch.context import Context
from crawler.hosts.health import Failing, Served, is_transient
from crawler.records.work import Outcome, State, Tallies

log = logging.getLogger("crawler")

STREAK = 8

_WORKED = "ok"
_DENIED = (401, 402, 403, 407)  # as when a token expires, or the credit is used up


class Suspect(Enum):
    """Whose fault an error may be."""

    TASK = auto()
    EITHER = auto()  # a bug or a refusal of the spider's own, or a plain 500
    SERVICE = auto()


def suspect_of(error: Exception) -> Suspect:
    status = error.status if isinstance(error, Setback) else None
    if isinstance(error, Skip | BadResult):
        return Suspect.TASK
    if status == 500:
        return Suspect.EITHER
    if status:
        return Suspect.SERVICE if status in _DENIED or is_transient(status) else Suspect.TASK
    is_lost = isinstance(error, ConnectionError | TimeoutError) or network_error_in(error)
    return Suspect.SERVICE if is_lost else Suspect.EITHER


@dataclass(slots=True)
class _Streak:
    cause: str | None = None
    tasks: set[int] = field(default_factory=set)  # that were untried when it began


class Outages:
    """`still_works` repeats a stage's last good request. A broker's tasks wait in the worker."""

    def __init__(
        self,
        context: Context,
        still_works: Callable[[str], Awaitable[bool | None]],
        *,
        brokered: bool,
    ) -> None:
        self._settings = context.settings
        self._scheduler = context.scheduler
        self._still_works = still_works
        self._brokered = brokered
        self._streaks: dict[str, _Streak] = {}

    def succeeded(self, outcome: Outcome) -> None:
        name = outcome.claim.queue
        self._streaks.pop(name, None)
        queue = self._scheduler.queue(name)
        if not queue.health.answered:
            queue.health = queue.health._replace(answered=_WORKED)
            queue.changed = True
        if (
            queue.health.down_since
            and not self._scheduler.report(name, Served(outcome.started)).down_since
        ):
            log.warning("the %s works again", name)

    async def excuse(self, outcome: Outcome, error: Exception) -> None:
        """Put a failed task off, if its stage is down."""
        name = outcome.claim.queue
        suspect = suspect_of(error)
        queue = self._scheduler.queue(name)
        if not outcome.ended or suspect is Suspect.TASK or self._settings.outages == "fail":
            return
        if not queue.health.down_since:
            if not await self._has_gone_down(outcome, error, suspect):
                return
            outcome.revives = [*self._streaks.pop(name, _Streak()).tasks]
            if not queue.health.down_since:
                log.warning("the %s keeps failing (%s); its tasks wait", name, outcome.cause)
        elif not queue.has_untried and not await self._is_service_down(outcome, suspect):
            self._scheduler.report(name, Served(self._scheduler.clock()))
            return
        self._scheduler.report(name, Failing(outcome.started))
        if not self._brokered:
            self._scheduler.give_back(queue)
        # The attempt shows that the task has been tried. It is never one of its last two.
        outcome.attempts = max(min(outcome.attempts, self._settings.max_attempts - 2), 1)
        outcome.state = State.READY
        outcome.due = None
        outcome.tallies = Tallies({("postponed", Wait.STAGE_DOWN.value): 1})

    async def _has_gone_down(self, outcome: Outcome, error: Exception, suspect: Suspect) -> bool:
        claim = outcome.claim
        streak = self._streaks.setdefault(claim.queue, _Streak())
        if not claim.attempts:
            if streak.cause != outcome.cause:
                streak.cause = outcome.cause
                streak.tasks = set()
            streak.tasks.add(claim.id)
        # Code that has never worked has a bug, and waiting would not mend that.
        has_worked = bool(self._scheduler.queue(claim.queue).health.answered)
        if claim.id not in streak.tasks:
            return False
        if len(streak.tasks) >= STREAK:
            return has_worked or suspect is Suspect.SERVICE or isinstance(error, Retry)
        # With so few tasks, only a request that used to work can tell.
        return outcome.state == State.FAILED and await self._still_works(claim.step) is False

    async def _is_service_down(self, outcome: Outcome, suspect: Suspect) -> bool:
        works = await self._still_works(outcome.claim.step)
        return suspect is Suspect.SERVICE if works is None else not works
