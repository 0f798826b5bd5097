"""Makes pamqp read every message that RabbitMQ delivers.

RabbitMQ passes on any bytes as an id, and any number as a timestamp. pamqp wants UTF-8 and a date,
and its error closes the connection, so the message comes first again for ever. It has no hook for
this. What it could already read, it reads as before.

tests/libraries/test_private_names.py fails once this patch stops working, or is no longer needed.
"""

import contextlib

from pamqp.base import BasicProperties

_unmarshal = BasicProperties.unmarshal


def _unmarshal_readable(self: BasicProperties, flags: int, data: bytes) -> None:
    # We need only `attempt`, which is on our own messages, and those can be read.
    with contextlib.suppress(Exception):
        _unmarshal(self, flags, data)


def be_lenient() -> None:
    BasicProperties.unmarshal = _unmarshal_readable  # type: ignore[method-assign]
