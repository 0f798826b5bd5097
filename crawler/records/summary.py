"""A job as a run finds it, and as it leaves it."""

from dataclasses import dataclass, field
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
    only_delivers: bool = False  # it finishes a command that was killed after its run was accepted


@dataclass(frozen=True)
class Summary:
    """`total` = `already_done` + `succeeded` + `failed` + `skipped` + `pending`.

    `succeeded` counts this command, and the rest the whole job.
    """

    job: str
    total: int
    already_done: int
    succeeded: int
    failed: int
    skipped: int
    pending: int
    items: int
    seconds: float
    stranded: list[str] = field(default_factory=list)  # hosts that stayed down or paused
    already_finished: bool = False  # this run found nothing to do
    signal: int | None = None  # the one that interrupted the run
    stopped: str | None = None  # why the spider raised `Stop`
    run: int = 1
    new: int | None = None  # these three are known once the run has ended
    changed: int | None = None
    gone: int | None = None
    held: bool = False
    stale: int = 0  # items that the run kept without confirming them
    too_stale: bool = False  # more than `max_stale` allows
    item_fault: str | None = None  # what each item is, if the job's items are faults

    @property
    def exit_code(self) -> int:
        if self.signal:
            return 128 + self.signal
        if self.checked_nothing:
            return 1
        if self.held:
            return 4
        if self.too_stale:
            return 5
        return 3 if self.failed or self.stranded or (self.item_fault and self.items) else 0

    @property
    def checked_nothing(self) -> bool:
        """Finding no faults would then say nothing."""
        return bool(self.item_fault) and not (self.already_done or self.succeeded)
