"""The run up to which a job has everything, for a spider that asks only for what is newer."""

import json
from datetime import UTC, datetime
from typing import NamedTuple, Self


class LastRun(NamedTuple):
    number: int
    started: datetime  # in UTC. A retry or a reparse has that of the crawl which it completed.

    def pack(self) -> str:
        return json.dumps([self.number, self.started.timestamp()])

    @classmethod
    def unpack(cls, packed: str | None) -> Self | None:
        if not packed:
            return None
        number, started = json.loads(packed)
        return cls(number, datetime.fromtimestamp(started, UTC))
