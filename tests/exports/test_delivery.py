"""Tables that queries can rely on: their types, their keys, and what an export leaves alone."""

import dataclasses
import importlib.util
import json
import logging.handlers
import socket
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import openpyxl
import pytest
import sqlalchemy as sa
from conftest import altered, need, new_database
from test_export import Target
from website import links, redirect

import crawler
from crawler.errors import Halted, UsageError
from crawler.exports.database import ddl

NOON = datetime(2031, 5, 1, 14, tzinfo=timezone(timedelta(hours=2)))
TYPED = [
    {"sku": "007", "price": Decimal("99.50"), "day": date(2031, 5, 1), "at": NOON, "code": "10"},
    {"sku": "008", "price": Decimal("154.50"), "day": None, "at": None, "code": "9"},
]
SHOP = """
def parse(self, response):
    from datetime import UTC, datetime
    from decimal import Decimal
    at = datetime(2031, 5, 1, tzinfo=UTC)
    for price in response.text.split():
        yield {"price": Decimal(price), "at": at, "day": at.date()}
"""


@dataclasses.dataclass
class Offer:
    sku: str
    price: "Decimal | None" = None
    ends: date | None = None
    stock: int | None = None
    other: "NotImported" = None  # noqa: F821


@pytest.fixture
def sql(db):
    return Target(db)


def gather(items, job="job", key=(), home=None, **options):
    """Runs a job that gives these items."""

    class Job(crawler.Batch):
        name, item_key, settings = job, key, {"concurrency": 1}

        def start(self):
            return (crawler.Task(n, n) for n in range(len(items)))

        def process(self, task):
            return items[task.payload]

    crawler.run(Job, db=home, **{"fresh": True} | options)


def send(target, job="job", home=None, **options):
    """Returns the number of records, and the notes that were logged."""
    notes = logging.handlers.BufferingHandler(100)
    logging.getLogger("crawler").addHandler(notes)
    try:
        written = crawler.export(job, target, db=home, **options)
    finally:
        logging.getLogger("crawler").removeHandler(notes)
    said = [note.getMessage() for note in notes.buffer]
    return written.records, [note for note in said if not note.startswith("upgrading")]


def deliver(sql, items, **options):
    gather(items, **options)
    return send(sql.url)[1]


def types(sql, table="job"):
    found = sa.inspect(sql.engine).get_columns(table)
    return {column["name"]: column["type"].python_type for column in found}


def audit(sql):
    """Returns a function that gives the writes since it was last called."""
    sql("CREATE TABLE log (what VARCHAR(6) NOT NULL)")
    if sql.engine.name == "postgresql":
        body = "BEGIN INSERT INTO log VALUES (TG_OP); RETURN NULL; END"
        sql(f"CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ {body} $$")
    for what in ("INSERT", "UPDATE", "DELETE"):
        action = f"BEGIN INSERT INTO log VALUES ('{what}'); END"
        action = "EXECUTE FUNCTION note()" if sql.engine.name == "postgresql" else action
        sql(f"CREATE TRIGGER on_{what} AFTER {what} ON job FOR EACH ROW {action}")

    def writes():
        found = sorted(row["what"] for row in sql("SELECT what FROM log"))
        sql("DELETE FROM log")
        return found

    return writes


def follow(sql, advice):
    for statement in str(advice).partition("export again: ")[2].split("; "):
        sql(statement.replace(":", r"\:"))


def test_decimals_and_times_have_their_types_and_strings_stay_text(sql):
    deliver(sql, TYPED)
    [most] = sql("SELECT max(price) AS price, max(code) AS code FROM job")
    assert most == {"price": 154.5, "code": "9"}
    wanted = {"sku": str, "price": Decimal, "day": date, "at": datetime, "code": str}
    assert types(sql).items() >= wanted.items()
    noon = "2031-05-01 12:00:00" + "+00" * (sql.engine.name == "postgresql")
    assert sql(f"SELECT sku FROM job WHERE at = '{noon}' AND day = '2031-05-01'")
    assert next(crawler.items("job"))["price"] == Decimal("99.50")
    send(sql.url, history=True)
    wanted = {"price": Decimal, "_from": datetime, "_until": datetime}
    assert types(sql, "job_history").items() >= wanted.items()
    send(sql.url, with_source=True)
    assert types(sql, "job_with_source")["_seen"] is datetime


def test_annotations_type_a_column_of_nulls_and_a_string_among_decimals_makes_text():
    pydantic = pytest.importorskip("pydantic")
    model = pydantic.create_model("Model", cost=(Decimal, ...), sold=(datetime | None, None))
    mixed = [{"ref": Decimal(1), "odd": Decimal("NaN")}, {"ref": "2"}]
    deliver(sql := Target("out.db"), [Offer("1"), model(cost="1.50"), *mixed])
    wanted = {"sku": str, "price": Decimal, "ends": date, "stock": int, "other": str}
    wanted |= {"cost": Decimal, "sold": datetime, "ref": str, "odd": str, "_row": str}
    assert types(sql) == wanted


def test_parquet_and_xlsx_have_those_types_too():
    need(importlib.util.find_spec("pyarrow"), "the parquet extra")
    import pyarrow.parquet

    gather([*TYPED, {"price": Decimal(1) / 3, "day": date(1850, 1, 1)}])
    send("out.parquet", history=True)
    first, _, third = pyarrow.parquet.read_table("out.parquet").to_pylist()
    assert first.items() >= TYPED[0].items() and first["_from"].utcoffset() == timedelta(0)
    assert third["price"] == Decimal(1) / 3
    send("out.xlsx")
    _, first, _, third = openpyxl.load_workbook("out.xlsx").active.values
    assert first == ("007", 99.5, datetime(2031, 5, 1), datetime(2031, 5, 1, 12), "10")
    assert third[1:3] == (str(Decimal(1) / 3), "1850-01-01")


def test_only_rows_that_differ_are_written_and_columns_and_triggers_stay(sql):
    every = TYPED[0] | {"tags": {"b": [1.5], "a": "é"}, "ok": True, "weight": 0.1}
    every |= {"local": datetime(2031, 5, 1, 1, 2, 3, 4), "at": datetime.now(UTC)}
    items = [every | {"sku": f"s{n}"} for n in range(4)] + [{"n": 1}] * 2
    deliver(sql, [items[0] | {"sale_price": Decimal(5)}, *items[1:]], key="sku")
    writes = audit(sql)
    sql("ALTER TABLE job ADD COLUMN checked INTEGER DEFAULT 0")
    sql("UPDATE job SET checked = 1, code = 'edited' WHERE sku = 's1'")
    writes()
    deliver(sql, [*items[:3], *items[4:], {"sku": "new", "colour": "red"}], key="sku")
    assert writes() == ["DELETE", "INSERT", "UPDATE", "UPDATE"]
    assert sql("SELECT count(sale_price) AS sales, count(n) AS n FROM job") == [
        {"sales": 0, "n": 2}
    ]
    assert sql("SELECT code FROM job WHERE checked = 1") == [{"code": "10"}]
    assert send(sql.url) == (6, []) and writes() == []


def test_a_column_that_no_item_has_today_stays(sql):
    deliver(sql, [{"sku": 1, "sale_price": 1.5, "later": None}])
    deliver(sql, [{"sku": 1, "later": Decimal(2)}])
    assert sql("SELECT sale_price, later FROM job") == [{"sale_price": None, "later": 2}]


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mysql", "folder"])
def test_a_new_database_does_not_empty_what_another_filled(service, kind):
    target = "out/" if kind == "folder" else (sql := Target(new_database(service, kind))).url

    def count():
        return len([*Path("out").rglob("*.md")] if kind == "folder" else sql("SELECT 1 FROM job"))

    pages = [{"url": f"https://shop.example/{n}", "text": "x"} for n in range(5)]
    gather(pages)
    send(target)
    for tonight, how in (([], {}), (pages[:1], {"fresh": False, "refresh": True})):
        gather(tonight, home="new.db", **how)
        with pytest.raises(UsageError, match=r"from 5 records to .* -s max_drop=1"):
            send(target, home="new.db")
        assert count() == 5
    gather(pages[:1], home="new.db", fresh=False, settings={"max_drop": 1})
    assert send(target, home="new.db")[0] == count() == 1
    send(target)
    gather([])  # its own database may
    assert send(target)[0] == count() == 0


@contextmanager
def snapshot(sql):
    """A reader that has begun with another table, and so holds no lock on the job's."""
    sql("CREATE TABLE IF NOT EXISTS other (n INTEGER PRIMARY KEY)")
    with sql.engine.connect() as reader:
        if sql.engine.name == "sqlite":
            reader.exec_driver_sql("PRAGMA journal_mode=WAL")
            reader.exec_driver_sql("BEGIN")
        else:
            reader.execution_options(isolation_level="REPEATABLE READ")
        reader.exec_driver_sql("SELECT * FROM other").all()
        time.sleep(0.2)  # InnoDB's list of transactions may be a tenth of a second old
        yield lambda query: reader.exec_driver_sql(query).all()


def is_real_mysql(sql):
    return sql.engine.name == "mysql" and "MariaDB" not in sql("SELECT version() AS v")[0]["v"]


@pytest.mark.parametrize("tonight", [{"n": 2, "added": "x", "empty": 1}, {"n": "n/a"}])
def test_a_reader_with_an_older_snapshot_gets_the_old_rows(sql, tonight, monkeypatch):
    monkeypatch.setattr(ddl, "PATIENCE", 1)
    deliver(sql, [{"n": 1, "empty": None}])
    writes = audit(sql)
    with snapshot(sql) as read:
        refusal = None
        try:
            deliver(sql, [tonight])
        except (UsageError, Halted) as error:
            refusal = error
        assert read("SELECT n, job.empty FROM job") == [(1, None)]
    if tonight["n"] == "n/a" and sql.engine.name != "sqlite":
        assert isinstance(refusal, UsageError)
        follow(sql, refusal)
    elif is_real_mysql(sql):
        assert "another transaction has had a snapshot" in str(refusal)
    else:
        assert refusal is None
    if refusal:
        send(sql.url)
    [row] = sql("SELECT * FROM job")
    assert row.items() >= tonight.items()
    assert writes() == ["DELETE", "INSERT"]


@pytest.mark.parametrize("kind", ["postgres", "mysql"])
def test_a_reader_that_holds_the_table_gets_a_new_column_refused(service, kind, monkeypatch):
    monkeypatch.setattr(ddl, "PATIENCE", 1)
    deliver(sql := Target(new_database(service, kind)), [{"n": 1}])
    with sql.engine.connect() as reader:
        reader.exec_driver_sql("SELECT * FROM job").all()
        deliver(sql, [{"n": 2}])
        with pytest.raises(Halted, match="another transaction"):
            deliver(sql, [{"n": 3, "added": 1}])
    assert sql("SELECT n FROM job") == [{"n": 2}]


@pytest.fixture
def mysql(service, monkeypatch):
    """A database with the job and its table, whose next export adds a column.

    MariaDB lists its transactions as MySQL does, so here it is made to wait for them too.
    """
    sql = Target(new_database(service, "mysql"))
    if not is_real_mysql(sql):
        monkeypatch.setattr(ddl, "_is_mariadb", lambda tx: False)
    gather([{"n": 1}], home=sql.url)
    send(sql.url, home=sql.url)
    gather([{"n": 2, "added": 3}], home=sql.url)
    return sql


def test_on_mysql_a_new_column_waits_for_a_snapshot_to_end(mysql):
    with ThreadPoolExecutor() as pool:
        with snapshot(mysql) as read:
            export = pool.submit(send, mysql.url, home=mysql.url)
            time.sleep(1.5)
            assert read("SELECT n FROM job") == [(1,)]
            assert "added" not in types(mysql)
        assert export.result() == (1, [])
    assert mysql("SELECT n, added FROM job") == [{"n": 2, "added": 3}]


def test_on_mysql_a_snapshot_that_lasts_gets_a_new_column_refused(mysql, monkeypatch):
    monkeypatch.setattr(ddl, "PATIENCE", 1)
    with snapshot(mysql) as read:
        with pytest.raises(Halted, match="another transaction has had a snapshot"):
            send(mysql.url, home=mysql.url)
        assert read("SELECT n FROM job") == [(1,)]
    assert mysql("SELECT n FROM job") == [{"n": 1}]


def test_on_mysql_snapshots_that_come_and_go_only_delay_a_new_column(mysql, monkeypatch):
    monkeypatch.setattr(ddl, "PATIENCE", 2)
    with ThreadPoolExecutor() as pool, ExitStack() as held:
        export = pool.submit(send, mysql.url, home=mysql.url)
        while not export.done():  # each begins before the last has ended
            with held.pop_all():
                held.enter_context(snapshot(mysql))
    assert export.result() == (1, [])


def test_on_mysql_only_snapshots_of_the_same_database_hold_up_a_new_column(mysql, service):
    with snapshot(Target(new_database(service, "mysql"))), mysql.engine.connect() as reader:
        reader.execution_options(isolation_level="READ COMMITTED")
        reader.exec_driver_sql("SELECT * FROM crawler_jobs").all()
        assert send(mysql.url, home=mysql.url) == (1, [])
        assert reader.exec_driver_sql("SELECT added FROM job").all() == [(3,)]


def test_on_mysql_a_user_who_cannot_see_snapshots_still_adds_a_column(mysql):
    user, database = uuid.uuid4().hex, sa.make_url(mysql.url).database
    password = f"Aa-{uuid.uuid4().hex}"
    mysql(f"CREATE USER '{user}' IDENTIFIED BY '{password}'")
    try:
        mysql(f"GRANT ALL ON {database}.* TO '{user}'")
        send(altered(mysql.url, username=user, password=password), home=mysql.url)
    finally:
        mysql(f"DROP USER '{user}'")
    assert mysql("SELECT added FROM job") == [{"added": 3}]


def publish(sql):
    if sql.engine.name == "postgresql":
        sql("CREATE PUBLICATION everything FOR ALL TABLES")


def test_a_table_has_a_primary_key(sql):
    publish(sql)
    deliver(sql, [{"n": 1, "_row": "mine"}])
    deliver(sql, [{"n": 2}] * 2)
    assert sa.inspect(sql.engine).get_pk_constraint("job")["constrained_columns"] == ["_row"]
    assert sql("SELECT n FROM job") == [{"n": 2}] * 2


@pytest.mark.restarts("mysql")
@pytest.mark.parametrize("db", ["mysql"], indirect=True)
def test_a_server_that_demands_primary_keys_takes_a_job_and_its_table(sql):
    demand = "sql_require_primary_key" if is_real_mysql(sql) else "innodb_force_primary_key"
    sql(f"SET GLOBAL {demand} = ON")
    try:
        for number in (1, 2):
            gather([{"n": number}], home=sql.url)
            send(sql.url, home=sql.url)
    finally:
        sql(f"SET GLOBAL {demand} = OFF")
    assert sql("SELECT n FROM job") == [{"n": 2}]


def test_a_table_of_the_last_release_goes_on_and_can_take_its_types(sql, second_release, site):
    site.pages["/"] = "99.50 154.50"
    if is_real_mysql(sql):  # that release names a lock with md5(), which MySQL 9.6 removed
        sql("CREATE FUNCTION `md5`(name TEXT) RETURNS TEXT DETERMINISTIC RETURN right(name, 32)")
    second_release.where = []
    second_release.spider(site.url(), body=SHOP)
    second_release.crawl("job", "-o", sql.url)
    writes = audit(sql)
    publish(sql)
    if sql.engine.name == "postgresql":
        sql("ALTER TABLE log REPLICA IDENTITY FULL")
    assert send(sql.url) == (2, []) and len(writes()) == 4
    assert sa.inspect(sql.engine).get_pk_constraint("job")["constrained_columns"] == ["_row"]
    second_release.run(reparse=True)
    assert [*crawler.items("job", changes=True)] == []
    _, [note] = send(sql.url)
    assert sql("SELECT max(price) AS most FROM job") == [{"most": "99.50"}] and writes() == []
    follow(sql, note)
    assert send(sql.url) == (2, [])
    assert sql("SELECT max(price) AS most, count(at) AS n FROM job") == [{"most": 154.5, "n": 2}]
    assert (types(sql)["at"], types(sql)["day"]) == (datetime, date)


def test_jobs_that_share_a_table_replace_only_their_own_rows(sql):
    def share(job, items):
        gather(items, job, key="sku")
        send(sql.url, job, table="prices", shared=True)

    share("a", [{"sku": 1, "price": Decimal("1.5")}, {"sku": 2, "price": 2}])
    share("A", [{"sku": 1, "price": 3, "size": "XL"}])
    share("a", [{"sku": 1, "price": Decimal("2.5")}])
    assert sql("SELECT _job, price, size FROM prices ORDER BY price") == [
        {"_job": "a", "price": 2.5, "size": None},
        {"_job": "A", "price": 3, "size": "XL"},
    ]
    with pytest.raises(UsageError, match="add --shared"):
        send(sql.url, "a", table="prices")


@pytest.mark.parametrize("scheme", ["postgresql", "mysql"])
def test_a_database_that_is_down_stops_only_the_export(scheme):
    need(importlib.util.find_spec("psycopg") and importlib.util.find_spec("pymysql"), "drivers")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"{scheme}://me:hunter2@127.0.0.1:{closed.getsockname()[1]}/shop"
        with pytest.raises(Halted, match="cannot write the table 'job'"):
            gather([{"n": 1}], output=url)
        with pytest.raises(Halted, match="cannot write the table 'job'") as raised:
            send(url)
    assert "hunter2" not in str(raised.value)


def test_the_items_of_one_callback_and_the_links(project, db, site):
    site.pages = {"/": links("/old", "/missing"), "/old": redirect("/book"), "/book": "a book"}
    body = """
        def parse(self, response):
            yield {"shelf": 1}
            yield from response.follow_all(callback=self.book)
        def book(self, response):
            yield {"title": response.text}
    """
    project.spider(site.url(), body=body)
    project.run(code=3)

    def rows(**view):
        send("out.json", home=db, **view)
        return json.loads(Path("out.json").read_text())

    assert rows(callback="book") == [{"title": "a book"}]
    assert rows(callback="parse", changes=True) == [{"_change": "new", "shelf": 1}]
    assert [row["title"] for row in rows(callback="book", history=True)] == ["a book"]
    with pytest.raises(UsageError, match="it has: book, parse"):
        rows(callback="boook")
    edges = [("/", "/missing", 404), ("/", "/old", 200), ("/old", "/book", 200)]
    assert sorted(tuple(row.values()) for row in rows(links=True)) == [
        (site.url(page), site.url(to), status) for page, to, status in edges
    ]
