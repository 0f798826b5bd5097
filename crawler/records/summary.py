"""What a run returns."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Summary:
    """`total` = `already_done` + `succeeded` + `failed` + `skipped` + `pending`.

    `succeeded` counts this run, and the rest the whole job.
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

    @property
    def exit_code(self) -> int:
        if self.signal:
            return 128 + self.signal
        return 3 if self.failed or self.stranded else 0
