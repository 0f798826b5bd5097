"""RabbitMQ: one durable queue for a job, one for its dead letters, and one for each delay.

A message expires only at the head of its queue, so delays cannot share one.
"""

import asyncio
import contextlib
import logging
import math
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

import aio_pika
from aio_pika.abc import AbstractChannel, AbstractConnection
from aiormq.abc import DeliveredMessage
from aiormq.exceptions import (
    AMQPError,
    ChannelAccessRefused,
    ChannelInvalidStateError,
    ChannelNotFoundEntity,
    ChannelPreconditionFailed,
    ProbableAuthenticationError,
)
from pamqp.commands import Queue

from crawler.brokers import decoding
from crawler.brokers.base import BrokerDown, BrokerRefused, Delivery, Letter, attempt_of
from crawler.errors import UsageError
from crawler.text.secrets import redact

_TIMEOUT = 10
_EXACT_DELAYS = 16  # longer waits are made of powers of two, to keep the queues few
_MAX_DELAY = 4096

# They log every lost connection with a traceback. We report it in a line.
for _library in ("aio_pika", "aiormq"):
    logging.getLogger(_library).setLevel(logging.CRITICAL)
decoding.be_lenient()


class RabbitMQ:
    def __init__(self, url: str, job: str, prefetch: int) -> None:
        self._url = url
        self._name = f"crawler.{job}"
        self._prefetch = min(prefetch, 65535)
        try:
            Queue.Declare(queue=f"{self._name}.delay.{_MAX_DELAY}")
        except ValueError:
            raise UsageError(
                f"{job!r} cannot name a RabbitMQ queue: give --job a name of ASCII letters, "
                "digits and -_."
            ) from None
        self._connection: AbstractConnection | None = None
        self._channel: AbstractChannel | None = None
        self._connecting = asyncio.Lock()
        self._declared: set[str] = set()
        self._inbox: asyncio.Queue[DeliveredMessage] = asyncio.Queue()

    @contextlib.asynccontextmanager
    async def _using(self) -> AsyncIterator[AbstractChannel]:
        channel = None
        try:
            async with self._connecting:
                if self._channel is None or self._channel.is_closed:
                    await asyncio.wait_for(self._connect(), _TIMEOUT)
            channel = self._channel
            assert channel
            async with asyncio.timeout(6 * _TIMEOUT):
                yield channel
        except (ChannelAccessRefused, ProbableAuthenticationError) as error:
            raise _refusal(error) from None
        except (
            AMQPError,
            ChannelInvalidStateError,
            OSError,
            RuntimeError,
            ValueError,
            asyncio.CancelledError,
        ) as error:
            # aiormq cancels the calls that were waiting on a connection that closes.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            if self._channel is channel:
                self._channel = None
            raise BrokerDown(redact(str(error) or type(error).__name__)) from None

    async def _connect(self) -> None:
        await self.close()
        self._declared.clear()
        while not self._inbox.empty():  # the broker has taken these back
            self._inbox.get_nowait()
        self._connection = await aio_pika.connect(self._url)
        for name in (self._name, f"{self._name}.dead"):
            await _find_or_create(self._connection, name)
        # Without `on_return_raises`, a message that reaches no queue is still confirmed.
        channel = await self._connection.channel(publisher_confirms=True, on_return_raises=True)
        await channel.set_qos(prefetch_count=self._prefetch)
        # Below aio-pika, which drops a message whose properties it finds out of range.
        await (await channel.get_underlay_channel()).basic_consume(self._name, self._inbox.put)
        self._channel = channel

    async def open(self) -> None:
        async with self._using() as channel:  # it reaches no queue, but shows that we may publish
            await channel.default_exchange.publish(aio_pika.Message(b""), "", mandatory=False)

    async def close(self) -> None:
        connection = self._connection
        self._connection = None
        self._channel = None
        if connection:
            with contextlib.suppress(Exception):
                await asyncio.wait_for(connection.close(), 2)

    async def publish(self, letters: list[Letter]) -> None:
        async with self._using() as channel:
            queues = [await self._queue_for(channel, letter.delay) for letter in letters]
            sending = [
                _send(channel, queue, letter.body, {"attempt": letter.attempt})
                for queue, letter in zip(queues, letters, strict=True)
            ]
            for result in await asyncio.gather(*sending, return_exceptions=True):
                if isinstance(result, BaseException):
                    raise result

    async def _queue_for(self, channel: AbstractChannel, delay: float) -> str:
        if not (seconds := min(math.ceil(delay), _MAX_DELAY)):
            return self._name
        if seconds > _EXACT_DELAYS:
            seconds = 2 ** (seconds.bit_length() - 1)
        name = f"{self._name}.delay.{seconds}"
        if name not in self._declared:
            route = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": self._name}
            arguments: dict[str, Any] = {"x-message-ttl": seconds * 1000, **route}
            try:
                await channel.declare_queue(name, durable=True, arguments=arguments)
            except ChannelPreconditionFailed as error:  # it exists, and is no such delay
                raise _refusal(error) from None
            self._declared.add(name)
        return name

    async def dead_letter(self, body: bytes, reason: str) -> None:
        async with self._using() as channel:
            await _send(channel, f"{self._name}.dead", body, {"reason": reason})

    async def receive(self, most: int) -> list[Delivery]:
        messages = []
        async with self._using():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(1):
                    messages.append(await self._inbox.get())
        while len(messages) < most and not self._inbox.empty():
            messages.append(self._inbox.get_nowait())
        return [*map(_delivery, messages)]

    async def backlog(self) -> int:
        async with self._using() as channel:
            found = (await channel.declare_queue(self._name, passive=True)).declaration_result
        if not found.consumer_count:  # the queue was deleted under us
            self._channel = None
        return found.message_count or 0


def _refusal(error: AMQPError) -> BrokerRefused:
    return BrokerRefused(f"RabbitMQ refused: {redact(str(error))}")


async def _find_or_create(connection: AbstractConnection, name: str) -> None:
    """A queue that exists is used as it is, whatever its type and arguments."""
    try:
        async with connection.channel() as channel:
            await channel.declare_queue(name, passive=True)
    except ChannelNotFoundEntity:  # which closes the channel
        async with connection.channel() as channel:
            await channel.declare_queue(name, durable=True)


def _delivery(message: DeliveredMessage) -> Delivery:
    attempt = attempt_of((message.header.properties.headers or {}).get("attempt"))
    return Delivery(message.body, attempt, bool(message.redelivered), partial(_ack, message))


async def _send(channel: AbstractChannel, queue: str, body: bytes, headers: dict[str, Any]) -> None:
    message = aio_pika.Message(
        body,
        headers=headers,
        content_type="application/json",
        delivery_mode=aio_pika.DeliveryMode.PERSISTENT,
    )
    await channel.default_exchange.publish(message, queue, mandatory=True)


async def _ack(message: DeliveredMessage) -> None:
    assert message.delivery_tag
    try:
        await message.channel.basic_ack(message.delivery_tag)
    except (AMQPError, OSError, RuntimeError) as error:
        raise BrokerDown(str(error)) from None
