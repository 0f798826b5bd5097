"""A job's counts, and the job as a command finds it."""

from typing import NamedTuple


class Totals(NamedTuple):
    pending: int = 0
    processing: int = 0
    done: int = 0
    failed: int = 0
    skipped: int = 0
    items: int = 0

    @property
    def unfinished(self) -> int:
        return self.pending + self.processing

    @property
    def ended(self) -> int:
        return self.done + self.failed + self.skipped


class Begun(NamedTuple):
    job: int
    totals: Totals
    seeded: bool  # `start()` has run to its end before
    start_sites: frozenset[str]
    command: int  # how many commands have run this job, with this one
    accepted: int  # the last run that was, when it began
    ended: float | None  # when the latest run's walk had last run dry by then
    only_delivers: bool = False  # it finishes a command that was killed after its run was accepted
