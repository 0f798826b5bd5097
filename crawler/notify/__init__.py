"""Telling people, through Apprise, of a run that needs them or that changed something.

Only `check` raises. Without the setting `notify`, nothing here reads the store or loads Apprise.
"""

import contextlib
import logging
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from crawler.errors import CrawlerError, UsageError
from crawler.notify import messages
from crawler.notify.messages import Notice
from crawler.notify.services import Services, check
from crawler.options.settings import Settings, as_list, load_settings
from crawler.records.state import JobState
from crawler.records.totals import Totals
from crawler.spider.jobs import Job, settings_of
from crawler.store import Mark, Store, rules_of
from crawler.verdict import Advice, findings
from crawler.worker.plan import Plan

__all__ = ["after_command", "after_refusal", "before_refresh", "check"]

log = logging.getLogger("crawler")


def before_refresh(plan: Plan, advice: Advice) -> None:
    """The run that it replaces may be owed a message, if its command was killed."""
    if plan.settings.notify and plan.refresh:
        with plan.store(patient=False) as store, contextlib.suppress(CrawlerError):
            if store.is_abandoned(plan.settings.resume_within):
                after_command(plan, advice)


def after_command(plan: Plan, advice: Advice, error: Exception | None = None) -> None:
    """Send what the job's runs are owed, and say so if `error` ended the command.

    Call it once, as the last step of `run` or `reparse`: after the exports and the summary, and
    also when anything after `make_plan` raised, before raising that again. Leave it out after a
    signal, since the user is waiting and the next command sends what is owed. For an error that
    left no plan, call `after_refusal`.
    """
    if not plan.settings.notify:
        return
    services = Services(plan.settings)
    untold = error if "trouble" in as_list(plan.settings.notify_on) else None
    try:
        with plan.store(patient=False) as store:
            for notice, reached in _owed(store, advice):
                # One message says both what became of the run and why the command then failed.
                joined = None if notice.is_late or reached else untold
                if not _is_wanted(notice, plan.settings):
                    store.mark_notice(notice.run, Mark(notice.subject, is_settled=True))
                    continue
                message = messages.of_run(notice, _changes(plan, store, notice), advice, joined)
                now = (*reached, *services.send(message, besides=reached))
                store.mark_notice(notice.run, Mark(notice.subject, now, not services.lacks(now)))
                untold = None if joined else untold
    except CrawlerError as trouble:
        if not error:  # which is most likely the same
            log.warning("notify: the next command sends what is owed, since %s", trouble)
    if untold:
        services.send(messages.of_error(plan.name, untold, advice))


def after_refusal(
    name: str, cls: type[Job] | None, given: Mapping[str, Any], advice: Advice, error: Exception
) -> None:
    """Say that a job could not begin. `cls` is None if its file is broken; `given` is its `-s`."""
    if isinstance(error, UsageError) and sys.stderr.isatty():
        return  # whoever made the mistake is reading about it
    with contextlib.suppress(UsageError):  # the command is already ending with an error
        settings = load_settings(
            settings_of(cls) if cls else {}, given, only=("notify", "notify_on")
        )
        if settings.notify and "trouble" in as_list(settings.notify_on):
            Services(settings).send(messages.of_error(name, error, advice))


def _owed(store: Store, advice: Advice) -> Iterator[tuple[Notice, tuple[int, ...]]]:
    """Oldest first, each with the places that it has reached."""
    if not (watched := store.watched_runs()):
        return
    job = store.state()
    for run, accepted, mark in watched:
        then = job
        if run.number != job.run.number:  # its own row is all that is left of it
            totals = Totals(items=accepted.items if accepted else 0)
            then = JobState(
                name=job.name, stages=job.stages, run=run, accepted=accepted, totals=totals
            )
        notice = Notice(job.name, then.run, findings(then, advice), latest=job.run.number)
        known = mark if mark.subject == notice.subject else Mark()
        if notice.subject and not known.is_settled:
            yield notice, tuple(known.reached)


def _is_wanted(notice: Notice, settings: Settings) -> bool:
    wanted = as_list(settings.notify_on)
    is_trouble = notice.alarm is not None
    return (is_trouble and "trouble" in wanted) or (notice.run.has_changes and "changes" in wanted)


def _changes(plan: Plan, store: Store, notice: Notice) -> list[str]:
    if not notice.run.has_changes:
        return []
    examples = store.example_changes(notice.run.number, messages.EXAMPLES)
    key = as_list(getattr(plan.cls, "item_key", None))
    return messages.describe_changes(examples, key, rules_of(store.job()).ignore_fields)
