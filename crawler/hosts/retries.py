"""The one retry rule. tenacity decides; the wait is stored, and nothing sleeps."""

import random

import tenacity

from crawler.errors import Fail, Retry
from crawler.settings import Settings

_JITTER = 0.25


class RetryPolicy:
    def __init__(self, settings: Settings) -> None:
        self._policy = tenacity.Retrying(
            retry=tenacity.retry_if_not_exception_type(Fail),
            stop=tenacity.stop_after_attempt(settings.max_attempts),
            wait=tenacity.wait_exponential(settings.backoff_base, settings.backoff_cap),
        )

    def wait_after(self, error: Exception, attempt: int, *, jitter: bool = True) -> float | None:
        """Seconds until the next attempt, or None if this one was the last."""
        state = self._state(attempt)
        state.set_exception((type(error), error, None))
        if not self._policy.retry(state) or self._policy.stop(state):
            return None
        if isinstance(error, Retry) and error.after is not None:
            return max(0, error.after)
        return self.backoff(attempt, jitter=jitter)

    def backoff(self, attempt: int, *, jitter: bool = True) -> float:
        return self._policy.wait(self._state(attempt)) * (1 + random.uniform(0, _JITTER * jitter))

    def _state(self, attempt: int) -> tenacity.RetryCallState:
        state = tenacity.RetryCallState(self._policy, None, (), {})
        state.attempt_number = attempt
        return state
