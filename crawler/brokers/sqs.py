"""Amazon SQS: one standard queue for a job, and one for its dead letters.

Credentials, region and endpoint come from botocore's usual sources.
"""

import asyncio
import contextlib
import hashlib
import math
import re
from functools import partial
from typing import Any

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from crawler.brokers.base import BrokerDown, BrokerRefused, Delivery, Letter, attempt_of
from crawler.errors import UsageError
from crawler.process.threads import Threads

_MAX_DELAY = 900
_MAX_VISIBILITY = 43200
_BATCH = 10
_BATCH_BYTES = 250_000
_LONG_POLL = 10
_CALLS = 16
_DEAD = "-dead"
_MAX_NAME = 80 - len(_DEAD)
_PASSING = re.compile("Throttl|OverLimit|Expired|Timeout")
_ON_RECEIPTS = ("DeleteMessage", "ChangeMessageVisibility")


def _queue_name(job: str) -> str:
    """A name that SQS cannot take gets a digest, to keep it apart from those that look alike."""
    name = f"crawler-{job}"
    valid = re.sub(r"[^\w-]", "-", name, flags=re.A)[:_MAX_NAME]
    if valid == name:
        return name
    return f"{valid[: _MAX_NAME - 13]}-{hashlib.sha256(job.encode()).hexdigest()[:12]}"


def _trouble(operation: str, queue: str, status: int, code: str, message: str) -> Exception:
    """A refusal or an outage, which names the action as a policy does."""
    action = operation.removesuffix("_batch").title().replace("_", "")
    what = f"sqs:{action} on {queue.rpartition('/')[2]}: {code} ({message})"
    is_denied = status == 403 or "AccessDenied" in code
    is_wrong = 400 <= status < 500 and action not in _ON_RECEIPTS  # a receipt may have run out
    if (is_denied or is_wrong) and status != 429 and not _PASSING.search(code):
        return BrokerRefused(f"SQS refused {what}")
    return BrokerDown(what)


class SQS:
    def __init__(self, url: str, job: str, lease: float) -> None:
        self._name = url.removeprefix("sqs://") or _queue_name(job)
        if not re.fullmatch(rf"[\w-]{{1,{_MAX_NAME}}}", self._name, re.A):
            raise UsageError(
                "write the broker as sqs://QUEUE-NAME, a standard queue; set the region and any "
                "endpoint with AWS_DEFAULT_REGION and AWS_ENDPOINT_URL"
            )
        if self._name.endswith(_DEAD):
            raise UsageError(
                f"the queue {self._name} would be the one for the dead letters of "
                f"{self._name.removesuffix(_DEAD)}; name another, as in sqs://{self._name}-tasks"
            )
        self._visibility = min(math.ceil(lease), _MAX_VISIBILITY)
        self._threads = Threads(asyncio.get_running_loop())
        self._held: set[str] = set()
        self._extending: asyncio.Task[None] | None = None
        self._client: Any = None

    async def _call(self, operation: str, **arguments: Any) -> Any:
        def call() -> Any:
            config = Config(
                connect_timeout=5, max_pool_connections=_CALLS, retries={"max_attempts": 1}
            )
            self._client = self._client or botocore.session.get_session().create_client(
                "sqs", config=config
            )
            return getattr(self._client, operation)(**arguments)

        try:
            return await self._threads.submit(call)
        except ClientError as error:
            queue = arguments.get("QueueUrl") or arguments["QueueName"]
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            code, message = (error.response["Error"].get(key) or "" for key in ("Code", "Message"))
            raise _trouble(operation, queue, status, code, message) from error
        except BotoCoreError as error:
            raise BrokerDown(str(error)) from error

    async def open(self) -> None:
        self._queue = await self._find_or_create(self._name)
        self._dead = await self._find_or_create(self._name + _DEAD)
        await self.backlog()
        # A denial should come before any work is done. Given the right, these fail on the receipt.
        with contextlib.suppress(BrokerDown):
            await self._delete("none")
        with contextlib.suppress(BrokerDown):
            entry = {"ReceiptHandle": "none", "VisibilityTimeout": 0}
            await self._batch("change_message_visibility_batch", [entry])
        self._extending = asyncio.create_task(self._extend())

    async def _find_or_create(self, name: str) -> str:
        try:
            found = await self._call("get_queue_url", QueueName=name)
        except BrokerRefused as error:
            if type(error.__cause__).__name__ != "QueueDoesNotExist":
                raise
            fortnight = {"MessageRetentionPeriod": "1209600"}
            found = await self._call("create_queue", QueueName=name, Attributes=fortnight)
        return str(found["QueueUrl"])

    async def close(self) -> None:
        if self._extending:
            self._extending.cancel()
        with contextlib.suppress(TimeoutError, BrokerRefused):
            await asyncio.wait_for(self._set_visibility(0), 2)

    async def _extend(self) -> None:
        while True:
            await asyncio.sleep(self._visibility / 3)
            await self._set_visibility(self._visibility)

    async def _set_visibility(self, seconds: int) -> None:
        """Where this fails the message comes again, and is found to be a double."""
        entries = [{"ReceiptHandle": held, "VisibilityTimeout": seconds} for held in self._held]
        for start in range(0, len(entries), _BATCH):
            with contextlib.suppress(BrokerDown):
                await self._batch(
                    "change_message_visibility_batch", entries[start : start + _BATCH]
                )

    async def _batch(self, operation: str, entries: list[dict[str, Any]]) -> None:
        numbered = [{"Id": str(index), **entry} for index, entry in enumerate(entries)]
        reply = await self._call(operation, QueueUrl=self._queue, Entries=numbered)
        if failed := reply.get("Failed"):  # under HTTP 200
            first = failed[0]
            status = 400 if first["SenderFault"] else 500
            raise _trouble(operation, self._queue, status, first["Code"], first.get("Message", ""))

    async def publish(self, letters: list[Letter]) -> None:
        batch: list[dict[str, Any]] = []
        size = 0
        for letter in letters:
            if len(batch) == _BATCH or (batch and size + len(letter.body) > _BATCH_BYTES):
                await self._batch("send_message_batch", batch)
                batch = []
                size = 0
            size += len(letter.body)
            attempt = {"DataType": "Number", "StringValue": str(letter.attempt)}
            batch.append(
                {
                    "MessageBody": letter.body.decode(),
                    "DelaySeconds": min(math.ceil(letter.delay), _MAX_DELAY),
                    "MessageAttributes": {"attempt": attempt},
                }
            )
        await self._batch("send_message_batch", batch)

    async def dead_letter(self, body: bytes, reason: str) -> None:
        why = {
            "reason": {
                "DataType": "String",
                "StringValue": reason.encode("ascii", "replace").decode(),
            }
        }
        send = partial(self._call, "send_message", QueueUrl=self._dead, MessageBody=body.decode())
        try:
            await send(MessageAttributes=why)
        except BrokerRefused:  # the reason counts toward the size, and the body may leave no room
            await send()

    async def receive(self, most: int) -> list[Delivery]:
        reply = await self._call(
            "receive_message",
            QueueUrl=self._queue,
            MaxNumberOfMessages=min(most, _BATCH),
            WaitTimeSeconds=_LONG_POLL,
            VisibilityTimeout=self._visibility,
            MessageAttributeNames=["attempt"],
            MessageSystemAttributeNames=["ApproximateReceiveCount"],
        )
        return [*map(self._delivery, reply.get("Messages", []))]

    def _delivery(self, message: dict[str, Any]) -> Delivery:
        receipt = message["ReceiptHandle"]
        self._held.add(receipt)
        attempt = message.get("MessageAttributes", {}).get("attempt", {}).get("StringValue")
        again = int(message.get("Attributes", {}).get("ApproximateReceiveCount", 1)) > 1
        return Delivery(
            message["Body"].encode(), attempt_of(attempt), again, partial(self._delete, receipt)
        )

    async def _delete(self, receipt: str) -> None:
        self._held.discard(receipt)
        await self._call("delete_message", QueueUrl=self._queue, ReceiptHandle=receipt)

    async def backlog(self) -> int:
        if self._extending and self._extending.done():
            self._extending.result()  # raises the refusal that ended it
        name = "ApproximateNumberOfMessages"
        reply = await self._call(
            "get_queue_attributes", QueueUrl=self._queue, AttributeNames=[name]
        )
        return int(reply["Attributes"][name])
