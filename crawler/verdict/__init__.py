"""How a job is doing. This reads and writes nothing.

The exit code, the summary, `status`, `list`, `all`, the report, the metrics, the messages and
`Summary` show what `findings` gives, and decide nothing.
"""

from crawler.records.finding import GRAVEST_FIRST, Finding, Gravity, exit_code_of
from crawler.records.state import JobState
from crawler.verdict import remarks, stateless, trouble
from crawler.verdict.advice import Advice, ProgramAdvice
from crawler.verdict.trouble import is_too_stale

__all__ = ["Advice", "ProgramAdvice", "findings", "is_too_stale", "stateless", "worst_first"]

# Between two of equal gravity, the earlier comes first.
_RULES = (
    trouble.unchecked,
    trouble.held,
    trouble.unanswered,
    trouble.abandoned,
    trouble.stale,
    trouble.faults,
    trouble.failed,
    trouble.stranded,
    trouble.unfinished,
    trouble.empty,
    remarks.selectors,
    remarks.blank_fields,
    remarks.edited,
    remarks.merged,
    remarks.hidden,
    remarks.warnings,
    remarks.traps,
    remarks.proxies,
    remarks.kept,
    remarks.already_finished,
)


def findings(job: JobState, advice: Advice) -> list[Finding]:
    """The gravest first. A job that is fine, with nothing to remark on, has none."""
    found = (finding for rule in _RULES for finding in rule(job, advice))
    return sorted(found, key=lambda finding: -finding.gravity)


def worst_first(found: list[Finding]) -> tuple[int, int]:
    """A key by which to sort jobs."""
    gravity = max([Gravity.WARNING, *(finding.gravity for finding in found)])
    return -gravity, GRAVEST_FIRST.index(exit_code_of(found))
