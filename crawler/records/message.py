"""A task as it travels through a broker."""

from dataclasses import dataclass
from enum import Enum
from typing import Any


@dataclass(frozen=True)
class Message:
    key: str
    payload: Any
    stage: str
    attempt: int | None  # None if another program sent it
    delay: float = 0
    redelivered: bool = False


class Verdict(Enum):
    DOUBLE = "nothing to do"
    FAILED = "its dead letter may not have been sent"
