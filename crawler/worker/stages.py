"""Doing one stage of a task."""

import asyncio
import inspect
from functools import partial

from crawler.errors import Halted, Retry
from crawler.fetch.context import Context
from crawler.process.threads import Threads
from crawler.records.work import Claim, Gave, Outcome, State, Tallies
from crawler.spider.hooks import current_session, current_work
from crawler.spider.thread import Overdue
from crawler.worker.encoding import Encoder, decode_task, is_item
from crawler.worker.outages import Outages
from crawler.worker.outcomes import Outcomes
from crawler.worker.plan import Plan


class Stages:
    def __init__(
        self, plan: Plan, context: Context, encoder: Encoder, outcomes: Outcomes, outages: Outages
    ) -> None:
        self._outages = outages
        self._encoder = encoder
        self._outcomes = outcomes
        self._session = context.sessions[None]
        # A login that takes a name is left until `self.fetch` shows which session is needed.
        self._signs_in_first = not context.hooks.login_takes_name
        self._thread = context.hooks.thread
        self._threads = Threads(asyncio.get_running_loop())
        self._memory = context.memory
        self._next = dict(zip(plan.stages, plan.stages[1:], strict=False))
        self._methods = {stage: getattr(context.hooks.job, stage) for stage in plan.stages}
        self._are_async = {s for s, m in self._methods.items() if inspect.iscoroutinefunction(m)}

    async def do(self, claim: Claim) -> Outcome:
        current_session.set(None)  # a page may have begun this task
        current_work.set(claim)
        if self._signs_in_first:
            await self._session.ready()
        await self._memory.room_for_results()
        started = self._outcomes.clock()
        try:
            outcome: Outcome = await self._thread.call(partial(self._run, claim, started))
        except Halted:
            raise
        except Exception as raised:
            is_overdue = isinstance(raised, Overdue)
            error = Retry(f"the stage {raised}", cause="task_timeout") if is_overdue else raised
            outcome = self._outcomes.setback(claim, started, error)
            await self._outages.excuse(outcome, error)
            if outcome.state == State.FAILED:
                self._outcomes.report(outcome)
            return outcome
        self._outages.succeeded(outcome)
        return outcome

    async def _run(self, claim: Claim, started: float) -> Outcome:
        task = decode_task(claim)
        method = self._methods[claim.step]
        key = task.key
        call = partial(method, task)
        result = call() if claim.step in self._are_async else await self._threads.run(call)
        if inspect.isawaitable(result):
            result = await result
        if following := self._next.get(claim.step):
            handover = following, self._encoder.handover(key, result)
            outcome = self._outcomes.success(claim, started)
            outcome.state = State.READY
            outcome.handover = handover
            return outcome
        value = result if is_item(result) else {"key": key, "result": result}
        tallies = Tallies()
        fields = None if result is None else self._encoder.fields(value, tallies)
        item = fields and self._encoder.item(*fields, tallies)
        outcome = self._outcomes.success(claim, started)
        outcome.items = [item] if item else []
        outcome.tallies = tallies
        outcome.gives = Gave.ITEMS if item else 0
        return outcome
