"""A staged job fed by an independent client, on RabbitMQ and on moto's SQS."""

import contextlib
import itertools
import json
import time
import uuid

import pytest
from conftest import control, new_database
from project import wait_until

JOB = """
def note(self, task):
    with open("calls", "a") as file:
        file.write(f"{task.key} {task.stage} {time.time()}\\n")
    time.sleep(task.payload.get("sleep", 0.05))
    if task.stage == "two" and task.payload.get("fail") and not os.path.exists("mended"):
        raise Retry("no luck", after=task.payload.get("after"))
    return {**task.payload, "key": task.key, task.stage: 1}

one = two = three = note
"""


class Rabbit:
    def __init__(self, service, name, _):
        self.url, self._queue = service("rabbitmq"), f"crawler.{name}"

    @contextlib.contextmanager
    def _channel(self):
        import pika

        with pika.BlockingConnection(pika.URLParameters(self.url)) as connection:
            channel = connection.channel()
            channel.confirm_delivery()
            for queue in (self._queue, f"{self._queue}.dead"):
                channel.queue_declare(queue, durable=True)
            yield channel

    def send(self, *bodies):
        import pika

        with self._channel() as channel:
            for body in bodies:
                channel.basic_publish("", self._queue, body, pika.BasicProperties(delivery_mode=2))

    def take(self, suffix=""):
        with self._channel() as channel:
            _, properties, body = channel.basic_get(
                self._queue + suffix.replace("-", "."), auto_ack=True
            )
        return body and (body.decode(), properties.headers)


class Sqs:
    def __init__(self, service, name, monkeypatch):
        monkeypatch.setenv("AWS_ENDPOINT_URL", service("sqs"))
        monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for variable in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.setenv(variable, "test")
        import boto3

        self.url, self._client = f"sqs://{name}", boto3.Session().client("sqs")
        self._queue = self._client.create_queue(QueueName=name)["QueueUrl"]
        self._client.create_queue(QueueName=f"{name}-dead")

    def send(self, *bodies):
        for body in bodies:
            self._client.send_message(QueueUrl=self._queue, MessageBody=body)

    def take(self, suffix=""):
        queue = self._queue + suffix
        reply = self._client.receive_message(QueueUrl=queue, MessageAttributeNames=["All"])
        for message in reply.get("Messages", []):
            self._client.delete_message(QueueUrl=queue, ReceiptHandle=message["ReceiptHandle"])
            return message["Body"], {
                k: v["StringValue"] for k, v in message.get("MessageAttributes", {}).items()
            }
        return None


@pytest.fixture(params=[Rabbit, Sqs])
def broker(request, project, service, monkeypatch):
    name = uuid.uuid4().hex
    project.where = ["--db", new_database(service, "mysql"), "--job", name]
    client = request.param(service, name, monkeypatch)
    project.batch(JOB, {"concurrency": 4, "lease": 3}, stages=("one", "two", "three"))
    client.worker = lambda *words: project.start("job", "--broker", client.url, *words)
    return client


def task(key, stage=None, **payload):
    return json.dumps({"key": key, "payload": payload, **({"stage": stage} if stage else {})})


def calls(project, prefix=""):
    return [line.rsplit(" ", 1) for line in project.lines("calls") if line.startswith(prefix)]


def until(project, **counts):
    wait_until(lambda: time.sleep(0.3) or project.status().items() >= counts.items(), 120)


@pytest.mark.restarts("rabbitmq")
def test_a_job_survives_a_killed_worker_doubles_and_a_broker_restart(project, broker):
    broker.send(*(task(f"t{n % 40}") for n in range(50)), task("late", "three"))
    killed, survivor = broker.worker(), broker.worker()
    wait_until(lambda: len(calls(project)) > 25)
    killed.kill()
    if isinstance(broker, Rabbit):
        control("rabbitmq", "stop")
        control("rabbitmq", "start")
    broker.send(task("after"))
    until(project, done=42)
    assert sorted(item["key"] for item in project.items()) == sorted(
        ["late", "after", *(f"t{n}" for n in range(40))]
    )
    assert len(calls(project)) <= 41 * 3 + 1 + 4
    assert survivor.poll() is None
    survivor.terminate()
    assert survivor.wait(30) == 143


def test_delays_dead_letters_and_retrying_from_a_stage(project, broker):
    broker.send(task("bad", fail=True), "{oops", '{"payload": 1}', task("x", "four"))
    broker.worker("-s", "backoff_base=2", "-s", "max_attempts=4")
    letters = [wait_until(lambda: time.sleep(0.2) or broker.take("-dead"), 90) for _ in range(4)]
    reasons = {body: attributes["reason"] for body, attributes in letters}
    assert "not JSON" in reasons["{oops"]
    assert "four" in reasons[task("x", "four")]
    assert (json.loads(letters[-1][0])["stage"], letters[-1][1]["reason"]) == ("two", "no luck")
    times = [float(moment) for _, moment in calls(project, "bad two")]
    assert all(
        b - a >= wait for (a, b), wait in zip(itertools.pairwise(times), (2, 4, 8), strict=True)
    )
    assert [(f["key"], f["stage"], f["attempts"]) for f in project.failed()] == [("bad", "two", 4)]

    project.write("mended", "")
    project.crawl("retry", "job", "--key", "bad", "--from", "one")
    until(project, done=1)
    assert [call for call, _ in calls(project)][-3:] == ["bad one", "bad two", "bad three"]


def test_a_lost_message_is_sent_again_and_a_long_stage_runs_once(project, broker):
    broker.send(task("lost"))
    first = broker.worker("-s", 'rate_limit={"two": 0.001}')
    broker.send(task("lost too"))
    wait_until(lambda: len(calls(project)) >= 4)
    first.terminate()
    first.wait(30)
    while broker.take():
        pass
    broker.send(task("long", "three", sleep=7))
    broker.worker("-s", "rate_limit="), broker.worker("-s", "rate_limit=")
    until(project, done=3)
    assert len(calls(project, "long")) == 1


def test_a_wait_longer_than_one_delay_is_not_cut_short(project, broker):
    broker.send(task("patient", fail=True, after=5000))
    broker.worker()
    wait_until(lambda: calls(project, "patient two"))
    until(project, pending=1)
    due = project.status("--key", "patient")["due"]
    assert due > time.time() + 4900
    early = json.dumps({"key": "patient", "payload": {}, "stage": "two"})
    if isinstance(broker, Sqs):  # as if its first 900 seconds had passed
        attempt = {"attempt": {"DataType": "Number", "StringValue": "2"}}
        broker._client.send_message(
            QueueUrl=broker._queue, MessageBody=early, MessageAttributes=attempt
        )
        name = "ApproximateNumberOfMessagesDelayed"
        count = lambda: broker._client.get_queue_attributes(
            QueueUrl=broker._queue, AttributeNames=[name]
        )
        wait_until(lambda: count()["Attributes"][name] == "2")
    broker.send(early, task("next"))
    until(project, done=1)
    assert len(calls(project, "patient two")) == 1


def test_a_wrong_password_is_one_line_without_it(project, service):
    project.batch("def process(self, task): pass")
    for url in (service("rabbitmq").replace(":guest@", ":hush@"), "amqp://me:hush@127.0.0.1:1/"):
        line = project.refusal("job", "--broker", url)
        assert "cannot use the broker" in line
        assert "hush" not in line


def test_a_job_cannot_take_anothers_dead_letter_queue(project, service, monkeypatch):
    Sqs(service, f"unused-{uuid.uuid4().hex}", monkeypatch)
    project.batch("def process(self, task):\n    return 1")
    told = project.refusal("job", "--job", "a-dead", "--broker", "sqs://")
    assert "the dead letters of crawler-a;" in told
