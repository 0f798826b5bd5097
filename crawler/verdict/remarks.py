"""The findings that leave the verdict as it is: what looks wrong, and what was hidden or kept."""

from collections.abc import Iterator, Sequence

from crawler.errors import CONFLICTS
from crawler.records.finding import Detail, Finding, Gravity, Step
from crawler.records.state import JobState
from crawler.text.units import count
from crawler.verdict.advice import Advice

_TRAPS = 3


def _warning(
    kind: str, headline: str, details: Sequence[Detail] = (), steps: Sequence[Step] = ()
) -> Finding:
    return Finding(
        kind=kind,
        gravity=Gravity.WARNING,
        label="Warning",
        headline=headline,
        details=details,
        steps=steps,
    )


def _note(
    kind: str, headline: str, steps: Sequence[Step] = (), gravity: Gravity = Gravity.NOTE
) -> Finding:
    return Finding(kind=kind, gravity=gravity, label="Note", headline=headline, steps=steps)


def selectors(job: JobState, advice: Advice) -> Iterator[Finding]:
    if job.selectors:
        yield Finding(
            kind="selectors",
            gravity=Gravity.WARNING,
            label="Repair",
            headline="these selectors give the last accepted values today",
            details=[
                Detail(f"For {one.field}, this {one.support}:", [one.call]) for one in job.selectors
            ],
            steps=[Step("To see others", advice.of("repair"))],
        )


def _re_extract(job: JobState, advice: Advice) -> list[Step]:
    is_said = job.run.phase == "held"
    return [Step("To re-extract", advice.reparse)] if job.has_pages and not is_said else []


def _begin_again(job: JobState, advice: Advice) -> list[Step]:
    """After the first run, starting over would erase a history."""
    steps = [Step("To start over", advice.again("fresh"))] if job.run.number == 1 else []
    if job.has_pages:
        steps.append(Step("To revisit", advice.again("refresh")))
    return steps


def blank_fields(job: JobState, advice: Advice) -> Iterator[Finding]:
    for name, total in job.blank_fields.items():
        headline = f"'{name}' is empty in all of the last {total:,} items. Check its selector"
        yield _warning("blank field", headline, steps=_re_extract(job, advice))


def edited(job: JobState, advice: Advice) -> Iterator[Finding]:
    if job.is_edited and job.has_pages:
        steps = [*_re_extract(job, advice), *_begin_again(job, advice)]
        headline = "the spider's code has changed since its first pages were parsed"
        yield _warning("edited", headline, steps=steps)


def merged(job: JobState, _: Advice) -> Iterator[Finding]:
    amount, example = job.run.remarks.merged
    if amount:
        details = [
            Detail(
                "A page's callback runs once, so what the others carried is lost, as for", [example]
            ),
            Detail("Give each request its own key=, or get the page with self.fetch."),
        ]
        headline = (
            f"{count(amount, 'request')} merged with one that has other meta, headers or callback"
        )
        yield _warning("merged", headline, details)


def hidden(job: JobState, _: Advice) -> Iterator[Finding]:
    amount, example = job.run.remarks.hidden
    if amount:
        details = [
            Detail("Readers get one item for each key, as on", [example]),
            Detail("If they are different things, add a field to item_key that tells them apart."),
        ]
        headline = f"{count(amount, 'item')} hidden by a different one with the same item_key"
        yield _warning("hidden", headline, details)
    if copies := job.run.remarks.copies:
        headline = f"{count(copies, 'item')} hidden as a copy of another"
        yield _note("copies", headline, gravity=Gravity.DETAIL)


def warnings(job: JobState, advice: Advice) -> Iterator[Finding]:
    for what, amount in job.warnings.items():
        steps = []
        if what == CONFLICTS and not job.run.is_refresh:
            steps = [Step("If the payloads changed between commands", advice.again("refresh"))]
        yield _warning("warning", f"{amount:,} {what}", steps=steps)


def traps(job: JobState, advice: Advice) -> Iterator[Finding]:
    patterns = [pattern for pattern in job.traps if pattern not in job.skip_patterns]
    for pattern in patterns[:_TRAPS] if job.is_unfinished else ():
        step = Step("To skip", advice.of("skip", "--match", pattern))
        yield _note("trap", f"URLs like {pattern} multiply, so they go last", [step])


def proxies(job: JobState, _: Advice) -> Iterator[Finding]:
    for address, state, host, cause in job.proxies:
        if state != "ok":
            by = f" by {host}" if host else ""
            yield _warning(
                "proxy", f"the proxy {address} rests ({state}{by}): {str(cause).rstrip('.')}"
            )


def kept(job: JobState, advice: Advice) -> Iterator[Finding]:
    run = job.run
    if tasks := run.remarks.kept_tasks:
        headline = f"kept the results of {count(tasks, 'finished task')} with an unchanged payload"
        again = advice.of("retry", "--from", job.stages[0], "--all")
        yield _note("kept results", headline, [Step("To run them again", again)])
    if run.missing and run.replayed and run.phase == "accepted":
        items = count(run.missing, "item")
        yield _note("missing", f"{items} not found, but kept, since an unread page may have them")
    if job.deferred:
        headline = f"{count(job.deferred, 'page')} over the budget, and left for the next run"
        yield _note("deferred", headline)
    if archived := run.remarks.archived:
        items = count(archived, "item")
        if run.remarks.is_reparse:
            why = "their responses were replaced, or came with other arguments"
            yield _warning("archived", f"kept {items} that could not be reparsed, since {why}")
        elif archived == job.totals.items:
            yield _warning("archived", f"found no item, and kept {items} by the setting unlinked")
        else:
            headline = f"kept {items} that it did not find, by the setting unlinked"
            yield _note("archived", headline, gravity=Gravity.DETAIL)


def already_finished(job: JobState, advice: Advice) -> Iterator[Finding]:
    if job.was_finished:
        yield _note("already finished", "nothing was left to do", _begin_again(job, advice))
