"""Exports to tables and files, and results joined back to the input."""

import csv
import gzip
import importlib.util
import json
import signal
from pathlib import Path

import openpyxl
import pytest
import sqlalchemy as sa
from conftest import need, with_driver
from project import wait_until
from website import redirect

import crawler

ECHO = """
def start(self):
    import json
    for n, item in enumerate(json.load(open("items.json"))):
        yield Task(n, item)

def process(self, task):
    return task.payload
"""
MANY = """
def parse(self, response):
    for n in range(30_000):
        yield {"n": n, response.get("title"): "x" * 50}
"""


class Target:
    """The job's own database, as another program sees it."""

    def __init__(self, db):
        self.url = db if "://" in db else f"sqlite:///{db}"
        self.engine = sa.create_engine(with_driver(self.url), poolclass=sa.NullPool)

    def __call__(self, statement):
        with self.engine.begin() as connection:
            result = connection.execute(sa.text(statement))
            return [*map(dict, result.mappings())] if result.returns_rows else None

    def tables(self):
        return sa.inspect(self.engine).get_table_names()


@pytest.fixture
def sql(db):
    return Target(db)


def deliver(project, sql, items, code=0):
    project.batch(ECHO, settings={"concurrency": 1})
    project.write("items.json", json.dumps(items))
    return project.crawl("job", "--fresh", "-o", sql.url, code=code).stderr


def hides_the_password(said, sql):
    password = sa.make_url(sql.url).password
    return not password or password not in said


def nested(value):
    return json.loads(value) if isinstance(value, str) else value


def test_a_table_is_typed_and_takes_any_field(project, sql):
    odd = ['a"b`c', "100%s %", "?", ":x", "", " ", "é" * 80, "é" * 81, "xmin", "😀", "\0", "N"]
    first = {"n": 1, "ok": True, "price": 2, "big": 2**62 + 1, "huge": 10**30, "mixed": 1}
    first |= {"tags": ["a\0", "\\u0000"], "text": "a\0b\ud800'); --😀"}
    second = {"n": 2, "price": 0.1, "mixed": "007", "tags": {"a": None}}
    said = deliver(project, sql, [first | {name: f"v{i}" for i, name in enumerate(odd)}, second])
    assert "Wrote 2 records to the table job in" in said and hides_the_password(said, sql)
    one, two = sql("SELECT * FROM job ORDER BY n")
    plain = [one[name] for name in ("n", "ok", "price", "big", "huge", "mixed", "text")]
    assert plain == [1, True, 2.0, 2**62 + 1, str(10**30), "1", "a\ufffdb\ufffd'); --😀"]
    assert (two["price"], two["mixed"], two["ok"]) == (0.1, "007", None)
    assert [nested(one["tags"]), nested(two["tags"])] == [["a\ufffd", "\\u0000"], {"a": None}]
    assert [*one.values()][len(first) : -1] == [f"v{i}" for i in range(len(odd))]
    assert [*one][len(first) :][:4] == odd[:4]
    project.crawl("export", "job", "-o", sql.url)
    assert sql("SELECT * FROM job ORDER BY n") == [one, two]
    assert "1,001 fields" in deliver(project, sql, [dict.fromkeys(range(1001), 1)], code=2)
    assert sql("SELECT * FROM job ORDER BY n") == [one, two]


def test_views_and_indexes_go_on_working_as_fields_come_and_go(project, sql):
    deliver(project, sql, [])
    assert sql("SELECT * FROM job") == []
    deliver(project, sql, [{"sku": 1, "price": 1.5, "sale": 1, "size": "S"}])
    sql("CREATE VIEW cheap AS SELECT sku, price, sale FROM job")
    sql("CREATE INDEX by_sku ON job (sku)")
    deliver(project, sql, [{"sku": 2, "price": 3, "size": [1], "colour": "red"}])
    row = {"sku": 2, "price": 3.0, "sale": None}
    assert sql("SELECT size, colour FROM job") == [{"size": "[1]", "colour": "red"}]
    assert sql("SELECT * FROM cheap") == [row]
    assert [index["name"] for index in sa.inspect(sql.engine).get_indexes("job")] == ["by_sku"]
    deliver(project, sql, [])
    assert sql("SELECT colour FROM job") == sql("SELECT * FROM cheap") == []


def test_a_table_that_is_not_this_jobs_is_refused_before_the_crawl(project, sql, site):
    deliver(project, sql, [{"n": 1}])
    project.spider(site.url())
    other = ("job", "--job", "other", "-o", sql.url)
    assert "another job" in project.refusal(*other, "--table", "job")
    assert "cannot name a table" in project.refusal(*other, "--table", "crawler_items")
    sql("DROP TABLE job")
    sql("CREATE TABLE job (n BIGINT)")
    sql("INSERT INTO job VALUES (7)")
    said = project.refusal("export", "job", "-o", sql.url)
    assert "no export made" in said and hides_the_password(said, sql)
    assert hides_the_password(project.refusal("job", "-o", f"{sql.url}_missing/x"), sql)
    assert "--table needs" in project.refusal("job", "-o", "x.csv", "--table", "t")
    assert sql("SELECT * FROM job") == [{"n": 7}] and not site.log


def test_readers_and_kills_never_see_half_a_table(project, sql, site):
    site.pages["/"] = "<title>before</title>"
    project.spider(site.url(), body=MANY)
    project.crawl("job", "-o", sql.url)
    tables = sql.tables()
    site.pages["/"] = "<title>later</title>"
    project.crawl("job", "--fresh")

    def is_writing():
        if sql.engine.name == "sqlite":
            return (log := Path("shared.db-wal")).exists() and log.stat().st_size > 0
        if sql.engine.name == "mysql":
            return sql(
                "SELECT 1 FROM information_schema.processlist WHERE db = database() "
                "AND (info LIKE 'INSERT%VALUES%' OR info LIKE 'DELETE%')"
            )
        return sql(
            "SELECT 1 FROM pg_stat_activity WHERE query LIKE 'INSERT%VALUES%' "
            "AND datname = current_database()"
        )

    process = project.start("export", "job", "-o", sql.url)
    wait_until(lambda: is_writing() or process.poll() is not None)
    process.kill()
    process.wait()
    process = project.start("export", "job", "-o", sql.url)
    while process.poll() is None:
        assert sql("SELECT count(*) AS n FROM job") == [{"n": 30_000}]
    assert process.returncode == 0, process.log.read_text()
    assert sql("SELECT count(later) AS n FROM job") == [{"n": 30_000}] and sql.tables() == tables


def test_the_next_export_removes_a_dead_draft_and_not_a_live_one(project, site):
    site.pages["/"] = "<title>text</title>"
    project.spider(site.url(), body=MANY)
    project.crawl("job", "-o", "first.jsonl.gz")

    def drafts():
        return {path.name for path in project.folder.glob(".out.csv.*")}

    def is_begun():
        try:
            return any(Path(name).stat().st_size for name in drafts())
        except FileNotFoundError:
            return False

    project.write(".out.csv.mine.tmp", "")
    frozen = project.start("export", "job", "-o", "out.csv")
    wait_until(is_begun)
    frozen.send_signal(signal.SIGSTOP)
    before = drafts()
    project.write(".out.csv.0123abcd.tmp", "left by the released version")
    project.crawl("export", "job", "-o", "out.csv")
    assert drafts() == before and len(before) == 2
    frozen.kill()
    frozen.wait()
    project.crawl("export", "job", "-o", "out.csv")
    assert drafts() == {".out.csv.mine.tmp"}

    project.crawl("export", "job", "-o", "second.jsonl.gz")
    packed = Path("second.jsonl.gz").read_bytes()
    assert packed == Path("first.jsonl.gz").read_bytes()
    assert [*map(json.loads, gzip.decompress(packed).splitlines())] == project.items()


def read_back(project, suffix, *words):
    """The header and the rows of an export."""
    need(suffix != "parquet" or importlib.util.find_spec("pyarrow"), "the parquet extra")
    target = "sqlite:///out.db" if suffix == "db" else f"out.{suffix}"
    Path("out.db").unlink(missing_ok=True)
    project.crawl(*words, "-o", target, *["--table", "t"] * (suffix == "db"))
    if suffix == "csv":
        return [*csv.reader(Path(target).read_text("utf-8-sig").splitlines())]
    if suffix == "xlsx":
        return [*map(list, openpyxl.load_workbook(target).active.values)]
    if suffix == "db":
        with Target("out.db").engine.connect() as connection:
            result = connection.exec_driver_sql("SELECT * FROM t")
            return [row[:-1] for row in ([*result.keys()], *result)]  # without `_row`
    import pyarrow.parquet

    table = pyarrow.parquet.read_table(target)
    return [table.column_names, *([*row.values()] for row in table.to_pylist())]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "db"])
def test_no_changes_and_no_failures_still_have_their_columns(project, site, suffix):
    site.pages["/"] = "<title>same</title>"
    project.spider(site.url(), site.url("/missing"))
    project.crawl(code=3)
    header, row = read_back(project, suffix, "failed", "job")
    failure = dict(zip(header, row, strict=True))
    assert (failure["url"], int(failure["status"])) == (site.url("/missing"), 404)
    assert read_back(project, suffix, "failed", "job", "--skipped") == [header]
    project.crawl("job", "--refresh", code=None)
    changes = read_back(project, suffix, "export", "job", "--changes")
    assert changes == [["_change", "url", "title", "_before"]]


def test_views_that_make_no_sense_are_refused(project, site):
    site.pages["/"] = ""
    project.spider(site.url())
    project.crawl()
    assert "choose one" in project.refusal("export", "job", "--history", "--since", 1)
    assert "WARC" in project.refusal("failed", "job", "-o", "out.warc.gz")
    assert "not run with --input" in project.refusal("export", "job", "--with-input")
    with pytest.raises(ValueError, match="choose one"):
        next(crawler.items("job", changes=True, with_input=True))


def test_results_join_back_to_the_rows_of_a_file(project, db):
    project.batch("""
        def process(self, task):
            if task.key == "bad":
                raise Fail("no such thing")
            return {"Name": task.payload["name"].upper()}
    """)
    project.write("in.csv", "ID;Name\n007;ann\nbad;bob\n007;ann\n007;twin\n8;cy\n")
    project.crawl("job", "--input", "in.csv", code=3)
    ann = {"ID": "007", "Name": "ann", "result_Name": "ANN", "_state": "done", "_error": None}
    first, bad, again, twin, last = project.items("--with-input")
    assert first == again == ann and last["result_Name"] == "CY"
    assert bad == {"ID": "bad", "Name": "bob", "_state": "failed", "_error": "no such thing"}
    assert (twin["Name"], twin["result_Name"]) == ("twin", "ANN") and "earlier" in twin["_error"]

    project.write("in.csv", "ID;Name\n9;new\n8;edited\n007;ann\n")
    new, edited, same = crawler.items("job", db=db, with_input=True)
    assert new == {"ID": "9", "Name": "new", "_state": "pending", "_error": None} and same == ann
    assert edited.pop("_error").startswith("this row has changed")
    assert edited == {"ID": "8", "Name": "edited", "_state": "pending"}
    Path("in.csv").unlink()
    assert "no longer at" in project.refusal("export", "job", "--with-input")


def test_stored_tasks_are_the_input_of_a_job_with_no_file(project, db):
    body = """
        def start(self):
            return (Task(f"k{n}", {"n": n}) for n in range(600, 0, -1))
        def double(self, task):
            return task.payload["n"] * 2
        def negate(self, task):
            return -task.payload
    """
    project.batch(body, stages=("double", "negate"))
    project.crawl()
    assert project.items("--with-input") == [
        {"key": f"k{n}", "n": n, "result": -2 * n, "_state": "done", "_error": None}
        for n in range(600, 0, -1)
    ]


def test_a_start_url_joins_to_the_items_of_the_page_it_leads_to(project, db, site):
    site.pages = {"/old": redirect("/new"), "/new": "a", "/list": "b c"}
    body = """
        def parse(self, response):
            for title in response.text.split():
                yield {"title": title}
    """
    project.spider(body=body)
    rows = [f"{site.url(path)},{path}\n" for path in ("/old", "/missing", "/list")]
    project.write("in.csv", "".join(["URL,_state\n", *rows]))
    project.crawl("job", "--input", "in.csv", code=3)
    moved, missing, several = project.items("--with-input")
    typed = {"URL": site.url("/old"), "input__state": "/old"}
    assert moved == typed | {"title": "a", "_state": "done", "_error": None}
    assert missing["_state"] == "failed" and "404" in missing["_error"]
    assert several["_items"] == [{"title": "b"}, {"title": "c"}]
    project.write("in.csv", f"URL,_state\n{site.url('/old')},edited\n")
    assert [row["_state"] for row in project.items("--with-input")] == ["pending"]
