"""Doing one stage of a task."""

from typing import Any

from crawler.errors import Halted, Retry
from crawler.records.work import Claim, Item, Outcome, State, Tallies
from crawler.threads import Overdue, Threads
from crawler.worker import usercode
from crawler.worker.encoding import Encoder, decode_task, is_item
from crawler.worker.outcomes import Outcomes
from crawler.worker.plan import Plan
from crawler.worker.session import Session


class Stages:
    def __init__(self, plan: Plan, encoder: Encoder, outcomes: Outcomes, session: Session) -> None:
        self._encoder, self._outcomes, self._session = encoder, outcomes, session
        self._timeout = plan.settings.task_timeout
        self._next = dict(zip(plan.stages, plan.stages[1:], strict=False))
        threads = Threads(plan.settings.concurrency)
        methods = {stage: getattr(encoder.job, stage) for stage in plan.stages}
        self._methods = {
            s: (m, None if usercode.is_async(m) else threads) for s, m in methods.items()
        }

    async def do(self, claim: Claim) -> Outcome:
        await self._session.ready()
        started, task = self._outcomes.clock(), decode_task(claim)
        key, following = task.key, self._next.get(claim.step)
        handover: tuple[str, str] | None = None
        items: list[Item] = []
        tallies = Tallies()

        def consume(result: Any) -> None:
            nonlocal handover
            if following:
                handover = following, self._encoder.handover(key, result)
            elif result is not None:
                fields = result if is_item(result) else {"key": key, "result": result}
                items.extend(filter(None, [self._encoder.item(fields, tallies)]))

        method, threads = self._methods[claim.step]
        try:
            await usercode.call(method, task, consume, threads, self._timeout)
        except Halted:
            raise
        except Overdue:
            reason = f"the stage ran past task_timeout ({self._timeout:g} s)"
            return self._outcomes.setback(claim, started, Retry(reason, cause="task_timeout"))
        except Exception as error:
            return self._outcomes.setback(claim, started, error)
        outcome = self._outcomes.success(claim, started)
        if handover:
            outcome.state, outcome.mode, outcome.handover = State.READY, claim.mode, handover
        else:
            outcome.items, outcome.tallies = items, tallies
        return outcome
