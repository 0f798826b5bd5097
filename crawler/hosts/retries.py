"""The one retry rule. tenacity decides; the wait is stored, and nothing sleeps."""

import random

import tenacity

from crawler.errors import Fail, Retry
from crawler.options.settings import Settings

_JITTER = 0.25


def wait_after(
    settings: Settings, error: Exception, attempt: int, *, jitter: bool = True
) -> float | None:
    """Seconds until the next attempt, or None if this one was the last."""
    state = _state(settings, attempt)
    state.set_exception((type(error), error, None))
    if not state.retry_object.retry(state) or state.retry_object.stop(state):
        return None
    if isinstance(error, Retry) and error.after is not None:
        return max(0, error.after)
    return backoff(settings, attempt) * (1 + random.uniform(0, _JITTER * jitter))


def backoff(settings: Settings, attempt: int) -> float:
    state = _state(settings, attempt)
    return state.retry_object.wait(state)


def long_backoff(settings: Settings, strikes: int) -> float:
    """For a ban, which lasts longer than a hiccup and may be renewed by each try."""
    most = max(settings.backoff_cap, settings.outage_patience / 10)
    return max(0.05, min(most, settings.backoff_base * 2.0 ** min(strikes - 1, 50)))


def _state(settings: Settings, attempt: int) -> tenacity.RetryCallState:
    policy = tenacity.Retrying(
        retry=tenacity.retry_if_not_exception_type(Fail),
        stop=tenacity.stop_after_attempt(settings.max_attempts),
        wait=tenacity.wait_exponential(settings.backoff_base, settings.backoff_cap),
    )
    state = tenacity.RetryCallState(policy, None, (), {})
    state.attempt_number = attempt
    return state
