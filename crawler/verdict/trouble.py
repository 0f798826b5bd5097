"""The findings that give a job its verdict and its exit code."""

from collections.abc import Iterator

from crawler.errors import BARRED
from crawler.records.finding import Detail, Finding, Gravity, Step
from crawler.records.state import FEWEST, MOST_OF_SAMPLE, JobState, RunState
from crawler.text.units import count, first_few, minute
from crawler.verdict.advice import Advice

_HOSTS = 5
_USE_A_BUDGET = Detail(
    "Nothing new was delivered. To keep to a quota and still deliver, set -s budget=N."
)


def unchecked(job: JobState, advice: Advice) -> Iterator[Finding]:
    """Finding no faults would then say nothing."""
    if job.item_fault and not (job.totals.done or job.workers):
        yield _no_answer(job, advice, "nothing could be checked, since no page answered", 1)


def unanswered(job: JobState, advice: Advice) -> Iterator[Finding]:
    may_yet_answer = job.workers or (job.is_unfinished and not (job.stranded or job.run.is_over))
    has_more = job.totals.items or job.item_fault
    if job.run.remarks.is_unanswered and not (has_more or may_yet_answer):
        yield _no_answer(job, advice, "no page answered, and the job has no items", 5)


def _no_answer(job: JobState, advice: Advice, headline: str, exit_code: int) -> Finding:
    steps = [Step("Once that is mended", advice.again("refresh"))]
    if job.stranded:
        steps = [Step("To resume", advice.resume)]
    elif BARRED in job.skips:
        steps = [Step("If the site is yours", advice.again("refresh", "robots=false"))]
    causes = [*job.failures, *job.skips]
    return Finding(
        kind="unanswered",
        gravity=Gravity.ALARM,
        exit_code=exit_code,
        withholds=True,
        label="Unanswered",
        headline=headline,
        details=[Detail(f"The cause: {causes[0]}")] if causes else [],
        steps=steps,
        run=job.run.number,
        title="got no answer",
    )


def held(job: JobState, advice: Advice) -> Iterator[Finding]:
    run = job.run
    if run.phase != "held":
        return
    instead = f"still get run {job.accepted.number}" if job.accepted else "get nothing"
    mending = [Step("If you mend the spider", advice.reparse)] if job.has_pages else []
    yield Finding(
        kind="held",
        gravity=Gravity.ALARM,
        exit_code=4,
        withholds=True,
        is_caveat=True,
        label="Held",
        headline=f"readers {instead}, not run {run.number}",
        details=[
            Detail(f"{drop.reason}, as on" if drop.examples else drop.reason, drop.examples)
            for drop in run.drops
        ],
        steps=[*mending, Step("If the loss is real", advice.of("accept"))],
        run=run.number,
        title="is held",
    )


def abandoned(job: JobState, advice: Advice) -> Iterator[Finding]:
    run = job.run
    if not (run.abandoned and job.is_withheld) or job.workers:
        return
    fits = max(1, job.totals.ended * 3 // 4)  # it must also be checked and delivered
    budgeting = Step("To deliver each time", advice.again("refresh", f"budget={fits}"))
    since = job.accepted and job.accepted.ended
    details = [Detail(f"Readers still get the items of {minute(since)} UTC.")] if since else []
    yield Finding(
        kind="abandoned",
        gravity=Gravity.ALARM,
        exit_code=5,
        label="Abandoned",
        headline=f"{run.abandoned + 1:,} refreshes in a row have not finished",
        details=[*details, Detail("Give it more time, or a budget that fits in the time.")],
        steps=[budgeting if job.has_pages else Step("To resume", advice.resume)],
        run=run.number,
        title="did not finish, again",
    )


def is_too_stale(run: RunState) -> bool:
    """Of all its items, or of those that it set out to confirm. The second share is of a sample."""
    if run.phase != "accepted":
        return False
    share = max(run.max_stale, MOST_OF_SAMPLE)
    is_refused = run.unconfirmed >= FEWEST and run.unconfirmed > share * run.sampled
    return is_refused or run.stale > run.max_stale * run.items


def stale(job: JobState, advice: Advice) -> Iterator[Finding]:
    if not ((run := job.accepted) and run.stale):
        return
    details = [Detail(f"The oldest was last seen on {minute(run.stale_since or 0)} UTC.")]
    if is_too_many := is_too_stale(run):
        of_what = ", of all items or of those that were requested" if run.replayed else ""
        details.append(Detail(f"That is more than max_stale allows{of_what}."))
    yield Finding(
        kind="stale" if is_too_many else "some stale",
        gravity=Gravity.ALARM if is_too_many else Gravity.WARNING,
        exit_code=5 if is_too_many else 0,
        is_caveat=True,
        label="Stale",
        headline=f"{run.stale:,} of {count(run.items, 'item')} not confirmed",
        details=details,
        steps=[Step("To see the stale items", advice.of("export", "--with-source"))],
        run=run.number,
        title="is too stale",
    )


def faults(job: JobState, advice: Advice) -> Iterator[Finding]:
    if job.item_fault and job.totals.items:
        yield Finding(
            kind="faults",
            gravity=Gravity.FAILURE,
            exit_code=3,
            label="Failures",
            headline=job.yield_in_words,
            steps=[Step("To list them", advice.of("export", "-o", "-"))],
        )


def failed(job: JobState, advice: Advice) -> Iterator[Finding]:
    if not job.totals.failed:
        return
    commonest = next(iter(job.failures), "")
    yield Finding(
        kind="failed",
        gravity=Gravity.FAILURE,
        exit_code=3,
        label="Failures",
        headline=f"{job.totals.failed:,} of {count(job.totals.ended, job.unit)}",
        details=[Detail(f"The commonest cause is {commonest}, as on", [job.failure_example])],
        steps=[Step("To see why", advice.of("failed")), Step("To try again", advice.of("retry"))],
    )


def stranded(job: JobState, advice: Advice) -> Iterator[Finding]:
    if job.stranded and not job.workers:
        what = count(len(job.stranded), "host" if job.has_pages else "stage")
        names = first_few(job.stranded, _HOSTS, more="...")
        yield Finding(
            kind="stranded",
            gravity=Gravity.FAILURE,
            exit_code=3,
            label="Stranded",
            headline=f"{what} down or paused",
            details=[
                Detail(f"Gave up waiting for {names}: see outage_patience. The work stays pending.")
            ],
            steps=[Step("To resume", advice.resume)],
        )


def unfinished(job: JobState, advice: Advice) -> Iterator[Finding]:
    left = count(job.left, job.unit)
    details = []
    if job.is_withheld:
        instead = f"run {job.accepted.number}" if job.accepted else "nothing"
        details.append(Detail(f"Readers get {instead} until run {job.run.number} ends."))
    if job.workers:
        yield Finding(
            kind="running",
            gravity=Gravity.PENDING,
            is_caveat=job.is_withheld,
            label="Running",
            headline=f"{left} to go, with {count(job.workers, 'worker')}",
            details=details,
        )
    elif job.is_unfinished and not job.stranded:
        if job.is_withheld and job.run.is_refresh and job.has_pages and not job.run.abandoned:
            details.append(_USE_A_BUDGET)
        owner = "the job" if job.run.is_over else f"run {job.run.number}"  # as after `retry`
        yield Finding(
            kind="stopped",
            gravity=Gravity.ATTENTION,
            is_caveat=job.is_withheld,
            label="Stopped",
            headline=f"{owner} has {left} pending",
            details=details,
            steps=[Step("To resume", advice.reparse if job.is_reparsing else advice.resume)],
        )


def empty(job: JobState, _: Advice) -> Iterator[Finding]:
    """Tasks may be run for what they do, and a search for faults may find none."""
    totals = job.totals
    if totals.items or job.item_fault or job.is_unfinished or job.workers or job.run.is_hidden:
        return
    if not totals.ended + totals.unfinished:
        headline = "there was nothing to do, since the job gave no start URLs or tasks"
    elif job.stages or job.run.remarks.is_unanswered or (totals.failed and not totals.done):
        return
    else:
        headline = "no page gave an item. Check the selectors, and any login"
    yield Finding(kind="empty", gravity=Gravity.ATTENTION, label="Empty", headline=headline)
