"""The memory that a worker's bodies and uncommitted results share.

Nothing is known of a size until it is there, so work goes ahead whenever there is any room, and the
total can pass the limit by one body or one result. No wait is circular: a body waits for holders
that need no more room for bodies, and a callback only for the next commit.
"""

import asyncio

LIMIT = 64 * 2**20


class MemoryLimit:
    def __init__(self, limit: int = LIMIT) -> None:
        self._limit = limit
        self._used = 0
        self._bodies: dict[int, int] = {}  # by claim
        self._results = 0
        self._freed = asyncio.Event()

    async def room_for_body(self, claim: int) -> None:
        self._free(self._bodies.pop(claim, 0))  # of its earlier hop
        while self._used >= self._limit:
            await self._wait()

    async def room_for_results(self) -> None:
        while self._results and self._used >= self._limit:
            await self._wait()

    def hold_body(self, claim: int, size: int) -> None:
        self._bodies[claim] = self._bodies.get(claim, 0) + size
        self._used += size

    def hold_result(self, claim: int, size: int) -> None:
        """It takes the place of the claim's body."""
        self._results += size
        self._used += size
        self._free(self._bodies.pop(claim, 0))

    def commit(self, size: int) -> None:
        self._results -= size
        self._free(size)

    def _free(self, size: int) -> None:
        self._used -= size
        self._freed.set()

    async def _wait(self) -> None:
        self._freed.clear()
        await self._freed.wait()
