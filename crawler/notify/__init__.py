"""Telling people, through Apprise, of a run that needs them or that changed something.

Only `check` raises. Without the setting `notify`, nothing here reads the store or loads Apprise.
"""

import contextlib
import logging
import sys
from collections.abc import Mapping
from typing import Any

from crawler.errors import CrawlerError, UsageError
from crawler.notify import messages
from crawler.notify.messages import Advice
from crawler.notify.programs import ProgramAdvice
from crawler.notify.services import Services, check
from crawler.options.settings import Settings, as_list, load_settings
from crawler.spider.jobs import Job
from crawler.store import Mark, Notice, Store, Verdict, has_changes, rules_of
from crawler.worker.plan import Plan

__all__ = ["Advice", "ProgramAdvice", "after_command", "after_refusal", "check"]

log = logging.getLogger("crawler")


def after_command(plan: Plan, advice: Advice, error: Exception | None = None) -> None:
    """Send what the job's runs are owed, and say so if `error` ended the command.

    Call it once, as the last step of `run` or `reparse`: after the exports and the summary, and
    also when anything after `make_plan` raised, before raising that again. Leave it out after a
    signal, since the user is waiting and the next command sends what is owed. `advice` is the
    command's `Commands`. For an error that left no plan, call `after_refusal`.
    """
    if not plan.settings.notify:
        return
    services = Services(plan.settings)
    untold = error if "trouble" in as_list(plan.settings.notify_on) else None
    try:
        with plan.store(patient=False) as store:
            for notice in store.owed_notices():
                # One message says both what became of the run and why the command then failed.
                joined = untold if notice.run.run == notice.latest and not notice.reached else None
                if _settle(plan, store, notice, services, advice, joined) and joined:
                    untold = None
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
        settings = load_settings(cls.settings if cls else {}, given, only=("notify", "notify_on"))
        if settings.notify and "trouble" in as_list(settings.notify_on):
            Services(settings).send(messages.of_error(name, error, advice))


def _settle(
    plan: Plan,
    store: Store,
    notice: Notice,
    services: Services,
    advice: Advice,
    error: Exception | None,
) -> bool:
    """Returns whether the notice was worth a message."""
    if not _is_wanted(notice, plan.settings):
        store.mark_notice(notice.run, Mark(notice.verdict, is_settled=True))
        return False
    examples = store.example_changes(notice.run, messages.EXAMPLES)
    key, ignored = as_list(getattr(plan.cls, "item_key", None)), rules_of(store.job()).ignore_fields
    changes = messages.describe_changes(examples, key, ignored)
    message = messages.of_run(plan.name, notice, changes, advice, error, is_batch=bool(plan.stages))
    reached = (*notice.reached, *services.send(message, besides=notice.reached))
    store.mark_notice(notice.run, Mark(notice.verdict, reached, not services.lacks(reached)))
    return True


def _is_wanted(notice: Notice, settings: Settings) -> bool:
    wanted = as_list(settings.notify_on)
    is_trouble = notice.verdict is not Verdict.CHANGED
    return (is_trouble and "trouble" in wanted) or (has_changes(notice.run) and "changes" in wanted)
