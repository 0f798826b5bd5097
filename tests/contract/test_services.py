"""Brokers and databases as they are found: odd messages, missing rights, old settings."""

import contextlib
import json
import socket
import sqlite3
import threading
import time
import uuid

import httpx
import pytest
import sqlalchemy as sa
from conftest import altered, ask, new_database, with_driver
from project import wait_until
from test_brokers import Sqs, task
from website import links, reply, slowly

import crawler
from crawler.errors import Halted, UsageError
from crawler.records.work import State
from crawler.store.db.database import Database

ECHO = "def process(self, task): return {'key': task.key, **task.payload}"


class Echo(crawler.Batch):
    name = "job"

    def start(self):
        yield crawler.Task("one")

    def process(self, task):
        return {"text": "€ 图书 🙂"}


def admin(url, *statements):
    engine = sa.create_engine(with_driver(url), isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    with engine.connect() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


def running_until(process, condition):
    def check():
        time.sleep(0.1)
        assert process.poll() is None, process.log.read_text()
        with contextlib.suppress(UsageError):  # the job has yet to begin
            return condition()

    return wait_until(check)


def test_odd_messages_on_a_quorum_queue_are_done_or_dead_lettered(project, service):
    url, name = service("rabbitmq"), uuid.uuid4().hex
    import pika

    queue = f"crawler.{name}"
    odd = [
        {"correlation_id": b"\xff\xfe"},
        {"timestamp": time.time_ns()},
        {"timestamp": 2**64 - 1},
        {"headers": {b"\xff": 1}},
        {"content_type": b"\x80", "message_id": b"\xff"},
        {"headers": {"blob": b"\xff"}, "priority": 255},
        {},
    ]
    project.batch(ECHO)
    assert "--job" in project.refusal("job", "--job", "图书", "--broker", url)
    project.where = ["--job", name]
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        for one in (queue, f"{queue}.dead"):
            channel.queue_declare(one, durable=True, arguments={"x-queue-type": "quorum"})
        channel.basic_publish("", queue, "{oops", pika.BasicProperties(**odd[1]))
        for number, properties in enumerate(odd):
            channel.basic_publish("", queue, task(f"t{number}"), pika.BasicProperties(**properties))
        worker = project.start("job", "--broker", url)
        running_until(worker, lambda: len(project.items()) == len(odd))
        assert wait_until(lambda: channel.basic_get(f"{queue}.dead")[2]) == b"{oops"
        assert "waiting for the broker" not in worker.log.read_text()

        channel.queue_declare(f"{queue}.delay.1", durable=True)  # it would never give one back
        worker.terminate()
        worker.wait(30)
        project.batch("def process(self, task): raise Retry(after=1)")
        channel.basic_publish("", queue, task("again"))
        assert "x-message-ttl" in project.crawl("job", "--broker", url, code=1).stderr


@pytest.fixture
def sqs(service, monkeypatch):
    return Sqs(service, uuid.uuid4().hex, monkeypatch)


@pytest.mark.parametrize(
    ("action", "allowed"),
    [
        ("GetQueueAttributes", 0),
        ("ReceiveMessage", 0),
        ("DeleteMessage", 0),
        ("DeleteMessage", 1),
        ("ChangeMessageVisibility", 0),
        ("ChangeMessageVisibility", 1),
        ("SendMessage", 0),
    ],
)
def test_a_denied_action_stops_the_run(project, service, sqs, site, monkeypatch, action, allowed):
    moto, calls = service("sqs"), []

    def gate(hit):
        status, kind = 403, "AccessDenied"
        if action in hit.headers["x-amz-target"]:
            calls.append(hit)
            if len(calls) > allowed:
                return reply(json.dumps({"__type": kind, "message": "no"}), status)
        body = json.loads(hit.body)
        body.pop("WaitTimeSeconds", None)
        headers = {k: v for k, v in hit.headers.items() if k.lower() != "content-length"}
        answer = httpx.post(moto, content=json.dumps(body), headers=headers)
        return reply(answer.content, answer.status_code)

    site.pages = {"/": gate}
    monkeypatch.setenv("AWS_ENDPOINT_URL", site.url())
    sqs.send(task("one"), "{oops")
    project.batch("def process(self, task): time.sleep(1)", {"lease": 2})
    with pytest.raises(crawler.errors.CrawlerError, match=f"SQS refused sqs:{action} on "):
        project.run(broker=sqs.url)


def test_large_dead_letters_are_whole(project, sqs):
    bodies = ["é" * 300_000, "x" * 2**20]
    sqs.send(*bodies)
    project.batch(ECHO)
    worker = project.start("job", "--broker", sqs.url)
    letters = dict(running_until(worker, lambda: sqs.take("-dead")) for _ in bodies)
    assert letters.keys() == set(bodies)
    assert "not JSON" in letters[bodies[0]]["reason"]


def test_jobs_with_like_names_have_queues_apart(sqs):
    import asyncio

    from crawler import brokers
    from crawler.options.settings import Settings

    tag = uuid.uuid4().hex
    names = [tag + end for end in ("图书", "新闻", "a.b", "a-b", "x" * 60, "x" * 61)]

    async def open_all():
        for name in names:
            await (await brokers.connect("sqs://", name, Settings())).close()

    asyncio.run(open_all())
    queues = sqs._client.list_queues(QueueNamePrefix=f"crawler-{tag}")["QueueUrls"]
    assert len(queues) == 2 * len(names)
    assert any(queue.endswith(f"/crawler-{tag}a-b") for queue in queues)


@pytest.mark.parametrize(
    ("kind", "hurry"),
    [
        ("mysql", "init_command=SET net_write_timeout=1"),
        ("postgres", "options=-cidle_in_transaction_session_timeout=1000"),
    ],
)
def test_a_slow_reader_finishes(project, service, kind, hurry):
    class Large(Echo):
        def start(self):
            yield from map(crawler.Task, map(str, range(250)))

        def process(self, task):
            return {"text": "x" * (2**20 if int(task.key) >= 238 else 1)}

    crawler.run(Large, db=(db := new_database(service, kind)))
    items = iter(crawler.items("job", db=f"{db}?{hurry}"))
    next(items)
    time.sleep(2.5)
    assert sum(1 for _ in items) == 249


def test_a_latin1_database_works_or_is_refused(service):
    name = f"test_{uuid.uuid4().hex}"
    mysql, postgres = (altered(service(kind), database=name) for kind in ("mysql", "postgres"))
    admin(service("mysql"), f"CREATE DATABASE {name} CHARACTER SET latin1")
    crawler.run(Echo, db=f"{mysql}?charset=latin1&ssl-mode=DISABLED&connect_timeout=9")
    assert [item["text"] for item in crawler.items("job", db=mysql)] == ["€ 图书 🙂"]
    latin1 = "ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0"
    admin(service("postgres"), f"CREATE DATABASE {name} {latin1}")
    with pytest.raises(UsageError, match="encoding LATIN1"):
        crawler.run(Echo, db=postgres)


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        ("mysql", "ssl_mode=verify_identity", "SSL is required|CERTIFICATE_VERIFY_FAILED"),
        ("mysql", "ssl-mode=yes", "must be one of"),
        ("mysql", "ssl_ca=absent.pem", "absent.pem"),
        ("mysql", "ssl=true", "unknown option 'ssl'"),
        ("mysql", "ssl_disabled=false", "unknown option"),
        ("mysql", "connect_timeout=soon", "whole seconds"),
        ("postgres", "ssl-mode=REQUIRED", "sslmode=require"),
        ("postgres", "autocommit=true", "unknown option"),
    ],
)
def test_an_option_that_cannot_be_met_is_refused(service, kind, options, cause):
    with pytest.raises(UsageError, match=cause):
        crawler.run(Echo, db=f"{service(kind)}?{options}")


@pytest.mark.parametrize(
    ("kind", "option", "cause"),
    [
        ("mysql", "ssl-mode=REQUIRED", "SSL is required"),
        ("postgres", "sslmode=require", "SSL was required"),
    ],
)
def test_tls_that_is_required_is_used_or_the_server_is_refused(service, kind, option, cause):
    query = {
        "mysql": "SHOW STATUS LIKE 'Ssl_cipher'",
        "postgres": "SELECT pid, cipher FROM pg_stat_ssl WHERE pid = pg_backend_pid()",
    }[kind]
    url = f"{service(kind)}?{option}"
    [[_, offered]] = ask(service(kind), query)  # both drivers use TLS if it is there
    if offered:
        with Database(url) as db:
            [[_, cipher]] = db.read(lambda tx: tx.sql(query).fetchall())
        assert cipher
    else:
        with pytest.raises(UsageError, match=cause):
            crawler.run(Echo, db=url)


@pytest.mark.parametrize("kind", ["mysql", "postgres"])
def test_a_refusal_is_not_waited_out(service, kind, caplog):
    for url in (altered(service(kind), password="wrong"), service(kind) + "_absent"):
        with Database(url, patience=2) as db, pytest.raises(Halted):
            db.read(lambda tx: tx.value("SELECT 1"))
    assert "waiting" not in caplog.text


def test_a_sqlite_that_will_not_do_is_refused(monkeypatch):
    with pytest.raises(UsageError, match="no options"):
        crawler.run(Echo, db="sqlite:///job.db?mode=ro")
    connect = sqlite3.connect

    def without_shared_memory(path, **options):
        return connect(f"file:{path}?vfs=unix-dotfile", uri=True, **options)

    monkeypatch.setattr(sqlite3.dbapi2, "connect", without_shared_memory)
    with pytest.raises(UsageError, match="WAL"):
        crawler.run(Echo)
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(UsageError, match=r"needs 3\.35"):
        crawler.run(Echo)


def test_the_last_scrape_tells_of_the_end_and_of_late_failures(project):
    body = """
    def start(self):
        yield from map(Task, map(str, range(60)))

    def process(self, task):
        while not os.path.exists("go"):
            time.sleep(0.05)
        raise Fail("no")
    """
    project.batch(body)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    process = project.start("job", "--metrics-port", port)

    def scrape():
        with contextlib.suppress(httpx.ConnectError):
            as_prometheus = {"X-Prometheus-Scrape-Timeout-Seconds": "10"}
            return httpx.get(f"http://127.0.0.1:{port}/metrics", headers=as_prometheus).text
        return ""

    wait_until(lambda: 'crawler_queue_length{crawl="job"} 60.0' in scrape())
    assert 'crawler_ended{crawl="job"} 0.0' in scrape()
    project.write("go", "")
    running_until(process, lambda: "last scrape" in process.log.read_text())
    last = scrape()
    assert 'crawler_ended{crawl="job"} 1.0' in last
    assert 'crawler_new_failures_total{crawl="job"} 60.0' in last
    assert process.wait(20) == 3


def test_one_page_gives_70_000_links_a_shorter_road(project, service, site):
    body = """
    def parse(self, response):
        yield from response.follow_all()
        if response.url.endswith(("/far", "/near")):
            home = self.start_urls[0]
            yield from (Request(f"{home}{number}", priority=-1) for number in range(70_000))
    """
    known = threading.Event()
    site.pages = {"/": links("/via", "/near"), "/via": links("/far"), "/far": "far"}
    site.pages["/near"] = lambda hit: known.wait(60) and "near"
    site.pages |= dict.fromkeys((f"/{number}" for number in range(70_000)), slowly(60))
    project.spider(site.url(), body=body, settings={"max_depth": 3, "read_timeout": 60})
    project.where = ["--db", url := new_database(service, "postgres")]
    process = project.start("job")
    with Database(url) as db:

        def count(which):
            query = f"SELECT count(*) FROM crawler_work WHERE {which}"
            return db.exists() and db.read(lambda tx: tx.value(query))

        running_until(process, lambda: count("depth=3") == 70_000)
        # As a lower max_depth leaves them, so that the shorter road must also change their state.
        skip = f"UPDATE crawler_work SET state={State.SKIPPED:d}, cause='too deep'"
        admin(url, f"{skip} WHERE state={State.READY:d} AND depth=3")
        assert count(f"state={State.SKIPPED:d}") > 65_535
        known.set()
        running_until(process, lambda: count("depth=3") == 0)
        assert count(f"state={State.SKIPPED:d}") == 0
