"""A job as a command leaves it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from crawler.records.finding import Finding, exit_code_of, verdict_of


class Written(NamedTuple):
    """One output."""

    target: str  # with its placeholders filled in, and without a password
    records: int
    table: str | None = None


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
    findings: list[Finding] = field(default_factory=list)  # the gravest first
    written: list[Written] = field(default_factory=list)

    @property
    def verdict(self) -> str:
        return verdict_of(self.findings)

    @property
    def exit_code(self) -> int:
        return 128 + self.signal if self.signal else exit_code_of(self.findings)
