"""PostgreSQL behind pgbouncer in transaction mode, where other programs get the same sessions."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
import sqlalchemy as sa
from conftest import altered, need, new_database
from project import wait_until

from crawler.errors import Halted
from crawler.store.db.database import Database

CONFIGURATION = """
[databases]
jobs = host={host} port={port} dbname={jobs}
shop = host={host} port={port} dbname={shop}
looked_up = host={host} port={port} dbname={jobs} auth_user={user}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {listen}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
default_pool_size = 1
"""
# All that a session can keep from one transaction to the next.
SESSION = """
SELECT 'process', pg_backend_pid()::text
UNION ALL SELECT name, setting FROM pg_settings
UNION ALL SELECT 'lock', objid::text FROM pg_locks
    WHERE locktype = 'advisory' AND pid = pg_backend_pid()
UNION ALL SELECT 'prepared', statement FROM pg_prepared_statements
UNION ALL SELECT 'cursor', statement FROM pg_cursors
UNION ALL SELECT 'temporary', relname FROM pg_class WHERE relnamespace = pg_my_temp_schema()
UNION ALL SELECT 'listening', pg_listening_channels()
"""
TASKS = """
def start(self):
    return (Task(n, n) for n in range(20))

def process(self, task):
    return {self.field: task.payload}
"""


@pytest.fixture
def pooler(service):
    """The URL of a pgbouncer, up to the database's name. It has one session for each database."""
    jobs, shop = (sa.make_url(new_database(service, "postgres")) for _ in range(2))
    program = need(shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin"), "pgbouncer")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        listen = probe.getsockname()[1]
    configuration = CONFIGURATION.format(
        host=jobs.host,
        port=jobs.port or 5432,
        user=jobs.username,
        jobs=jobs.database,
        shop=shop.database,
        listen=listen,
    )

    def is_listening():
        assert process.poll() is None
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", listen)) == 0

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "users").write_text(f'"{jobs.username}" "{jobs.password}"\n')
        Path(folder, "pooler.ini").write_text(configuration)
        if user := "nobody" if os.getuid() == 0 else None:  # it refuses to run as root
            shutil.chown(folder, user)
        with subprocess.Popen([program, "pooler.ini"], cwd=folder, user=user) as process:
            try:
                wait_until(is_listening)
                yield jobs.set(host="127.0.0.1", port=listen, database="").render_as_string(False)
            finally:
                process.kill()


def another_program(url):
    import psycopg

    return psycopg.connect(url, autocommit=True, prepare_threshold=None)


def session(client):
    return set(client.execute(SESSION))


def test_the_next_client_finds_its_session_as_it_left_it(project, pooler):
    project.where = ["--db", f"{pooler}jobs"]
    with another_program(f"{pooler}jobs") as jobs, another_program(f"{pooler}shop") as shop:
        before = session(jobs), session(shop)
        for field in ("n", "added"):
            project.batch(TASKS, {"lease": 3}, field=field)
            project.crawl("job", "--fresh", "-o", f"{pooler}shop")
        assert shop.execute("SELECT count(n), sum(added) FROM job").fetchall() == [(0, 190)]
        assert (session(jobs) - before[0], session(shop) - before[1]) == (set(), set())


def test_the_next_clients_idle_transaction_survives(project, pooler):
    project.where = ["--db", f"{pooler}jobs"]
    project.batch(TASKS, {"lease": 3}, field="n")
    project.crawl()
    with another_program(f"{pooler}jobs") as client, client.transaction():
        time.sleep(1.5)  # a worker's own would be cut off after a third of its lease
        assert client.execute("SELECT count(*) FROM crawler_items").fetchall() == [(20,)]


def test_an_upgrade_leaves_nothing_in_the_session(project, pooler, service, released, site):
    site.pages["/"] = "a page"
    with another_program(f"{pooler}jobs") as client:
        [[name]] = client.execute("SELECT current_database()")
        released.where = ["--db", altered(service("postgres"), database=name)]
        released.spider(site.url())
        released.crawl()
        before = session(client)
        assert "upgrading" in project.crawl("job", "--refresh", "--db", f"{pooler}jobs").stderr
        assert session(client) - before == set()


@pytest.mark.parametrize("kind", ["read", "write"])
def test_each_of_a_workers_transactions_has_its_settings(pooler, kind):
    names = ("transaction_isolation", "enable_seqscan", "idle_in_transaction_session_timeout")
    isolation = {"read": "repeatable read", "write": "read committed"}[kind]
    with Database(f"{pooler}jobs", lease=30) as db, another_program(f"{pooler}jobs") as client:
        for _ in range(2):
            found = getattr(db, kind)(lambda tx: [tx.value(f"SHOW {name}") for name in names])
            assert found == [isolation, "off", "10s"]
            client.execute("DISCARD ALL")


def test_the_poolers_refusals_are_not_waited_out(project, pooler, caplog):
    refused = {
        "no such database": altered(pooler, database="absent"),
        "no such user": altered(pooler, database="looked_up", username="absent"),
        "authentication failed": altered(pooler, database="jobs", password="wrong"),
        "unsupported startup parameter": f"{pooler}jobs?options=-cgeqo%3Doff",
    }
    project.batch(TASKS, field="n")
    for cause, address in refused.items():
        with Database(address, patience=2) as db, pytest.raises(Halted, match=cause):
            db.read(lambda tx: tx.value("SELECT 1"))
        assert "waiting" not in caplog.text
        assert cause in project.refusal("job", "-o", address)  # and before the crawl
