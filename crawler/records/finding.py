"""One thing that a job's user should know, and what follows from a list of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

GRAVEST_FIRST = (2, 1, 4, 5, 3, 0)  # exit codes
FINE = "fine"  # the verdict when no finding is grave enough to be one


class Gravity(IntEnum):
    DETAIL = 0  # only `status` and the report show it
    NOTE = 1
    WARNING = 2
    PENDING = 3  # from here on it is the job's verdict
    ATTENTION = 4  # from here on the job needs its user
    FAILURE = 5  # from here on it has an exit code
    ALARM = 6  # and this one has a message


class Detail(NamedTuple):
    text: str
    examples: Sequence[str] = ()


class Step(NamedTuple):
    purpose: str
    command: str


@dataclass(frozen=True, kw_only=True)
class Finding:
    """What is wrong or worth knowing, how grave it is, examples, and the commands that mend it."""

    kind: str
    gravity: Gravity
    label: str
    headline: str
    details: Sequence[Detail] = ()
    steps: Sequence[Step] = ()
    exit_code: int = 0
    withholds: bool = False  # the command writes no `-o`
    is_caveat: bool = False  # without it, an export's old items would pass for new
    run: int | None = None  # that an alarm is about
    title: str = ""  # of an alarm's message, after "run N"

    def lines(self) -> Iterator[str]:
        """Without its steps."""
        yield f"{self.label}: {self.headline}."
        for text, examples in self.details:
            yield f"  {text}"
            yield from (f"    {example}" for example in examples)

    def __str__(self) -> str:
        return "\n".join([*self.lines(), *(f"{why}: {command}" for why, command in self.steps)])

    def as_record(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "gravity": self.gravity.name.lower(),
            "exit_code": self.exit_code,
            "text": "\n".join(self.lines()),
            "commands": [step.command for step in self.steps],
        }


def verdict_of(findings: Sequence[Finding]) -> str:
    """Like the next two, it takes them with the gravest first."""
    is_grave = findings and findings[0].gravity >= Gravity.PENDING
    return findings[0].label.lower() if is_grave else FINE


def exit_code_of(findings: Sequence[Finding]) -> int:
    return findings[0].exit_code if findings else 0


def needs_user(findings: Sequence[Finding]) -> bool:
    return bool(findings) and findings[0].gravity >= Gravity.ATTENTION
