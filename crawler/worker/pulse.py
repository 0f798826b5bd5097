"""Noticing when user code has blocked the event loop, which makes healthy requests time out."""

import asyncio
from collections.abc import Callable

_BEAT = 0.1
_BLOCKED = 0.5


class Pulse:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._last_beat = clock()
        self._last_block = 0.0
        self._beat()

    def _beat(self) -> None:
        self.was_blocked_since(0)
        self._last_beat = self._clock()
        self._timer = asyncio.get_running_loop().call_later(_BEAT, self._beat)

    def was_blocked_since(self, moment: float) -> bool:
        if (now := self._clock()) - self._last_beat > _BLOCKED:
            self._last_block = now
        return self._last_block > moment

    def close(self) -> None:
        self._timer.cancel()
