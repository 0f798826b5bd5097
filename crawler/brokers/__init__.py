"""RabbitMQ and SQS behind one small interface."""

from crawler.brokers.base import Broker, BrokerDown, BrokerRefused, Delivery, Letter
from crawler.errors import UsageError, import_extra
from crawler.options.settings import Settings
from crawler.text.secrets import redact_address

__all__ = ["Broker", "BrokerDown", "Delivery", "Letter", "connect"]


async def connect(url: str, job: str, settings: Settings) -> Broker:
    broker: Broker
    if url.startswith(("amqp://", "amqps://")):
        import_extra("aio_pika", "rabbitmq")
        from crawler.brokers.rabbitmq import RabbitMQ

        broker = RabbitMQ(url, job, settings.concurrency)
    elif url.startswith("sqs://"):
        import_extra("botocore", "sqs")
        from crawler.brokers.sqs import SQS

        broker = SQS(url, job, settings.lease)
    else:
        raise UsageError(f"unknown broker {redact_address(url)}: use amqp://, amqps:// or sqs://")
    try:
        await broker.open()
    except (BrokerDown, BrokerRefused) as error:
        await broker.close()
        raise UsageError(f"cannot use the broker {redact_address(url)}: {error}") from None
    return broker
