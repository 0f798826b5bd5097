import pytest

from crawler import Fail, Retry
from crawler.hosts.retries import backoff, wait_after
from crawler.options.settings import Settings

SETTINGS = Settings(backoff_base=2, backoff_cap=10, max_attempts=5)


def test_the_wait_doubles_up_to_the_cap_and_ends_with_the_attempts():
    waits = [wait_after(SETTINGS, OSError(), attempt, jitter=False) for attempt in range(1, 6)]
    assert waits == [2, 4, 8, 10, None]
    assert backoff(SETTINGS, 100_000) == 10


def test_jitter_adds_up_to_a_quarter():
    waits = {wait_after(SETTINGS, Retry(), 2) for _ in range(200)}
    assert 4 <= min(waits) < 4.2 < 4.8 < max(waits) <= 5


@pytest.mark.parametrize(
    ("error", "attempt", "wait"),
    [
        (Fail(), 1, None),
        (Retry(after=99), 1, 99),
        (Retry(after=-1), 1, 0),
        (Retry(after=1), 5, None),
    ],
)
def test_an_error_may_name_its_own_wait(error, attempt, wait):
    assert wait_after(SETTINGS, error, attempt) == wait
