"""Between a broker and a worker: sends ready tasks out, and runs the ones that come in.

A message is acknowledged only after its stage has committed. The database decides everything else,
so any message may be lost or doubled.
"""

import asyncio
import contextlib
import json
import logging
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, TypeVar

import tenacity

from crawler.brokers import Broker, BrokerDown, Delivery, Letter
from crawler.errors import Halted
from crawler.records.message import Message, Verdict
from crawler.records.work import Claim, Entry, Outcome, State
from crawler.spider.request import Task
from crawler.store import WorkerStore
from crawler.text.printing import presentable
from crawler.worker.encoding import Encoder, decode_task
from crawler.worker.loop import Worker
from crawler.worker.plan import Plan

T = TypeVar("T")

log = logging.getLogger("crawler")

_POLL = 0.25
_MAX_ECHO = 200_000  # a larger payload stays in the database, and its message goes without it
_MAX_REASON = 1000


class Relay:
    def __init__(
        self, plan: Plan, broker: Broker, worker: Worker, encoder: Encoder, store: WorkerStore
    ) -> None:
        self._settings = plan.settings
        self._stages = plan.stages
        self._encoder = encoder
        self._broker = broker
        self._worker = worker
        self._store = store
        self._held: dict[int, Delivery] = {}
        self._committed = asyncio.Event()
        self._room = asyncio.Event()
        self._settling: set[asyncio.Task[None]] = set()
        self._loops = [self._spawn(loop()) for loop in (self._send, self._receive, self._sweep)]
        worker.on_commit(self._on_commit)

    async def close(self) -> None:
        for loop in self._loops:
            loop.cancel()
        if self._settling:
            await asyncio.wait(self._settling, timeout=2)
        for task in self._settling:
            task.cancel()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def on_done(task: asyncio.Task[None]) -> None:
            self._settling.discard(task)
            if not task.cancelled() and task.exception():
                self._worker.stop(task.exception())

        task = asyncio.create_task(work)
        task.add_done_callback(on_done)
        return task

    async def _persist(self, action: Callable[[], Awaitable[T]]) -> T:
        """Wait out a restart of the broker. A refusal ends the run at once."""

        def warn(state: tenacity.RetryCallState) -> None:
            if state.attempt_number == 1 and state.outcome:
                log.warning("waiting for the broker: %s", state.outcome.exception())

        async def attempt() -> T:
            return await action()

        try:
            return await tenacity.AsyncRetrying(
                retry=tenacity.retry_if_exception_type(BrokerDown),
                wait=tenacity.wait_random_exponential(multiplier=0.1, max=2),
                stop=tenacity.stop_after_delay(self._settings.outage_patience),
                before_sleep=warn,
                reraise=True,
            )(attempt)
        except BrokerDown as error:
            raise Halted(f"the broker stayed out of reach: {error}") from None

    async def _send(self) -> None:
        while True:
            self._committed.clear()
            if messages := await self._store.unsent(self._stages):
                await self._persist(partial(self._broker.publish, [*map(_letter, messages)]))
            else:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._committed.wait(), _POLL)

    async def _sweep(self) -> None:
        lease = self._settings.lease
        while True:
            await asyncio.sleep(lease / 3)
            if await self._persist(self._broker.backlog) < self._settings.concurrency:
                await self._store.presume_lost(self._stages, lease)

    async def _receive(self) -> None:
        while True:
            self._room.clear()
            room = min(self._worker.task_room, self._settings.concurrency - len(self._held))
            if not room:
                await self._room.wait()
                continue
            arrivals = []
            for delivery in await self._persist(partial(self._broker.receive, room)):
                try:
                    arrivals.append((delivery, *self._read(delivery)))
                except (ValueError, RecursionError) as error:
                    log.warning("a malformed message goes to the dead-letter queue: %s", error)
                    await self._finish(delivery, delivery.body, f"malformed message: {error}")
            if arrivals:
                await self._admit(arrivals)

    def _read(self, delivery: Delivery) -> tuple[Message, Entry]:
        try:
            fields = json.loads(delivery.body)
        except ValueError as error:
            raise ValueError(f"not JSON ({error})") from None
        if not isinstance(fields, dict) or "key" not in fields:
            raise ValueError('expected a JSON object with a "key"')
        if unknown := fields.keys() - {"key", "payload", "stage"}:
            raise ValueError(f"unknown field {unknown.pop()!r}; expected key, payload and stage")
        task = Task(**fields)
        entry = self._encoder.task(task)
        if entry.error:
            raise ValueError(entry.error)
        message = Message(
            task.key, task.payload, entry.step, delivery.attempt, 0, delivery.redelivered
        )
        return message, entry

    async def _admit(self, arrivals: list[tuple[Delivery, Message, Entry]]) -> None:
        pairs = [(message, entry) for _, message, entry in arrivals]
        answers = await self._store.receive(self._stages, pairs)
        for (delivery, _, _), answer in zip(arrivals, answers, strict=True):
            if isinstance(answer, Claim):
                self._held[answer.id] = delivery
                self._worker.adopt([answer])
        for (delivery, _, _), answer in zip(arrivals, answers, strict=True):
            if isinstance(answer, Message):  # its wait is longer than one delay can be
                await self._persist(partial(self._broker.publish, [_letter(answer)]))
                await self._finish(delivery)
            elif not isinstance(answer, Claim):
                failed = answer is Verdict.FAILED
                await self._finish(delivery, delivery.body, "the task failed" if failed else None)

    def _on_commit(self, outcomes: list[Outcome]) -> None:
        for outcome in outcomes:
            if delivery := self._held.pop(outcome.claim.id, None):
                task = decode_task(outcome.claim)
                body = _letter(Message(task.key, task.payload, outcome.claim.step, None)).body
                reason = outcome.error if outcome.state == State.FAILED else None
                self._settling.add(self._spawn(self._finish(delivery, body, reason)))
        if outcomes:
            self._committed.set()
        self._room.set()

    async def _finish(
        self, delivery: Delivery, body: bytes = b"", reason: str | None = None
    ) -> None:
        """Acknowledge a message. With a `reason`, first send `body` as a dead letter."""
        if reason:
            reason = presentable(reason)[-_MAX_REASON:]
            await self._persist(partial(self._broker.dead_letter, body, reason))
        with contextlib.suppress(BrokerDown):  # it comes again, and is found to be a double
            await delivery.acknowledge()


def _letter(message: Message) -> Letter:
    fields = {"key": message.key, "payload": message.payload, "stage": message.stage}
    if len(body := json.dumps(fields)) > _MAX_ECHO:
        body = json.dumps(fields | {"payload": None})
    return Letter(body.encode(), message.attempt or 1, message.delay)
