"""What the engine needs of a broker."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple, Protocol

from crawler.errors import Halted


class BrokerDown(Exception):
    """The broker is out of reach. The next call connects again."""


class BrokerRefused(Halted):
    """The broker answered, and said no. Waiting would not change that."""


class Letter(NamedTuple):
    body: bytes
    attempt: int
    delay: float  # a broker may deliver it sooner, if this is more than it can wait


class Delivery(NamedTuple):
    body: bytes
    attempt: int | None
    redelivered: bool
    acknowledge: Callable[[], Awaitable[None]]


class Broker(Protocol):
    async def open(self) -> None: ...

    async def publish(self, letters: list[Letter]) -> None:
        """Returns once the broker has taken them all."""

    async def dead_letter(self, body: bytes, reason: str) -> None:
        """Send a message to the dead-letter queue."""

    async def receive(self, most: int) -> list[Delivery]:
        """Waits a few seconds for the first. Each stays ours until it is acknowledged."""

    async def backlog(self) -> int:
        """About how many messages wait for a worker."""

    async def close(self) -> None: ...


def attempt_of(value: object) -> int | None:
    text = str(value)
    return int(text) if text.isdecimal() and len(text) < 10 else None
