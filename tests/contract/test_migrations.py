"""Databases that the released version wrote, opened by this one."""

import importlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import sqlalchemy as sa
from conftest import new_database, with_driver
from project import wait_until
from warcio.archiveiterator import ArchiveIterator
from website import links, redirect, reply, slowly

import crawler

CHANGES = ("ALTER", "CREATE", "DROP", "INSERT", "UPDATE", "DELETE")


def kill_after_each_change(db, until=None):
    """Upgrades `db`, with a kill after each change up to the first that holds the text `until`.

    Returns the changes that it was killed after, and the formats that the kills left.
    """
    kills = Path("kills")
    kills.write_text("")
    formats = set()

    def die(connection, cursor, statement, values, *_):
        line = " ".join(statement.split())
        if "crawler_format" in line:  # only their values tell its marks and stamps apart
            line += f" {values}"
        seen = kills.read_text()
        is_over = until and until in seen
        if line.startswith(CHANGES) and line not in seen.splitlines() and not is_over:
            kills.write_text(f"{seen}{line}\n")
            os.kill(os.getpid(), signal.SIGKILL)

    while code := upgrade_in_a_fork(db, die):
        assert code == -signal.SIGKILL
        formats.add(stored_format(db))
    return kills.read_text().splitlines(), formats


def upgrade_in_a_fork(db, after_statement):
    """A fork spares the imports."""
    for module in ("api", *(f"store.db.migrations.format_{n}" for n in (2, 3, 4))):
        importlib.import_module(f"crawler.{module}")
    if not (child := os.fork()):
        try:
            sa.event.listen(sa.Engine, "after_cursor_execute", after_statement)
            list(crawler.items("job", db=db))
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def kill_on_the_way_to_format_3(db, found):
    """The later changes are the same from any format, and `test_format_3` kills after those."""
    changes, formats = kill_after_each_change(db, until="crawler_work_3")
    assert {change.split()[0] for change in changes} >= {"ALTER", "CREATE", "INSERT"}
    # Only MySQL commits as it goes.
    assert formats == ({found, 3} if db.startswith("mysql") else {found})
    assert stored_format(db) == 4


def engine(db):
    url = with_driver(db) if "://" in db else f"sqlite:///{db}"
    return sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")


def sql(db, statement):
    with engine(db).connect() as connection:
        result = connection.exec_driver_sql(statement)
        return result.scalar() if result.returns_rows else None


def stored_format(db):
    return sql(db, "SELECT max(version) FROM crawler_format")


def layout(db):
    """Every table as the database describes it, but for the order of its columns."""

    def plain(parts):
        text = lambda part: str(part) if isinstance(part, sa.TextClause) else repr(part)
        return sorted(json.dumps(part, default=text, sort_keys=True) for part in parts)

    found = sa.inspect(engine(db))
    aspects = (found.get_columns, found.get_indexes, found.get_unique_constraints)
    return {
        table: [found.get_pk_constraint(table), *(plain(aspect(table)) for aspect in aspects)]
        for table in found.get_table_names()
    }


@pytest.fixture
def new_layout(request, service, db):
    kind = request.node.callspec.params["db"]
    new = "new.db" if kind == "sqlite" else new_database(service, kind)
    crawler.run_tasks(lambda task: None, {"a": 1}, job="job", db=new)
    return layout(new)


def test_sparse_indexes_leave_out_nulls_where_they_can(db):
    crawler.run_tasks(lambda task: None, {"a": 1}, job="job", db=db)
    found = sa.inspect(engine(db))
    indexes = [*found.get_indexes("crawler_work"), *found.get_indexes("crawler_items")]
    partial = {one["name"] for one in indexes if "_where" in str(one.get("dialect_options"))}
    sparse = {"crawler_work_due", "crawler_items_key_removed"}
    assert partial == (set() if db.startswith("mysql") else sparse)


def reports(project):
    told = {
        "items": project.items("--job", "job"),
        "changes": [change | {"_before": None} for change in project.items("--changes")],
        "tasks": project.items("--job", "staged"),
    }
    for job in ("job", "staged"):
        told[f"{job} failed"] = project.failed("--job", job)
        status = project.status("--job", job)
        kept = ("pending", "done", "failed", "skipped", "items", "hosts", "failures", "dropped")
        told[f"{job} status"] = {name: status[name] for name in kept}
    project.crawl("export", "job", "-o", "out.warc.gz")
    with open("out.warc.gz", "rb") as file:
        told["responses"] = {
            record.rec_headers["WARC-Target-URI"]: record.content_stream().read()
            for record in ArchiveIterator(file)
            if record.rec_type == "response"
        }
    return told


def test_format_1_opens_whole_and_resumes(project, site, db, new_layout, format_1):
    before = reports(format_1)
    assert all(before.values())
    assert {item["_change"] for item in before["changes"]} >= {"new", "gone"}
    assert before["job status"]["pending"] and before["staged status"]["pending"]
    assert stored_format(db) == 1
    assert reports(project) == before
    assert layout(db) == new_layout
    assert "upgrade the crawler" in format_1.refusal("job")

    project.crawl(code=3)
    assert site.hits == {"/late": 1}
    assert site.last("/late").headers["cookie"] == "sid=1"
    assert project.items() == [*before["items"], {"url": site.url("/late"), "title": "late"}]
    project.write("mended", "")
    project.crawl("retry", "staged")
    project.crawl("staged")
    tasks = sorted(crawler.items("staged", db=db), key=lambda item: item["n"])
    assert tasks == [{"n": n, "one": True, "two": True} for n in range(6)]
    assert len(project.lines("calls")) == 6

    # What only a failed page leads to is known from the old rows.
    site.pages |= {"/changed": reply("", 403), "/same": "<title>no longer</title>"}
    project.crawl("job", "--refresh", code=5)
    assert [(row["_change"], row["title"]) for row in project.items("--changes")] == [
        ("changed", "no longer")
    ]
    assert [(run["run"], run["state"]) for run in project.runs()] == [
        (n, "accepted") for n in (1, 2, 3, 4)
    ]


def test_a_redirect_of_format_1_is_replayed_where_it_led(project, site, released):
    """That format stored no response for the page that was redirected."""
    site.pages = {"/": redirect("/list/"), "/list/": links("one"), "/list/one": "<title>1</title>"}
    released.spider(site.url())
    released.crawl()
    items = released.items("--job", "job")
    site.log.clear()
    project.crawl("reparse", "job")
    assert (project.items(), site.log, project.status()["pending"]) == (items, [], 0)


def test_an_upgrade_killed_after_each_change_is_finished_later(project, db, new_layout, format_1):
    items = format_1.items("--job", "job")
    kill_on_the_way_to_format_3(db, found=1)
    assert (layout(db), project.items()) == (new_layout, items)


def test_of_racing_commands_one_upgrades(project, db, new_layout, format_1):
    items = format_1.items("--job", "job")
    # Each command's changes are slowed, so that the others arrive in the middle of them.
    slow = """
    import sys, time, sqlalchemy as sa, crawler
    pause = lambda _, __, statement, *rest: time.sleep(0.05 * statement.startswith("ALTER"))
    sa.event.listen(sa.Engine, "after_cursor_execute", pause)
    print(len(list(crawler.items("job", db=sys.argv[1]))))
    """
    command = [sys.executable, project.write("slow.py", slow), db]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    told = [racer.communicate() for racer in [subprocess.Popen(command, **pipes) for _ in range(4)]]
    assert [out for out, _ in told] == [f"{len(items)}\n"] * 4, told
    assert sum("upgrading" in err for _, err in told) == 1
    assert (layout(db), project.items()) == (new_layout, items)


def test_an_upgrade_is_refused_while_an_older_worker_lives(project, site, db, released):
    site.pages["/"] = slowly(60)
    released.spider(site.url(), settings={"lease": 300})
    worker = released.start()
    wait_until(lambda: site.hits)
    for command in (["job"], ["status", "job"]):
        line = project.refusal(*command)
        assert "older version" in line and f":{worker.pid}" in line
    worker.kill()
    worker.wait()
    assert stored_format(db) == 1
    site.pages["/"] = "ok"
    project.crawl()
    assert project.urls() == [site.url()]


def test_an_older_worker_is_known_by_its_lock_or_else_by_its_lease(project, site, released):
    project.where = released.where = ["--db", db := "shared.db"]
    site.pages["/"] = slowly(60)
    released.spider(site.url())
    worker = released.start()
    wait_until(lambda: site.hits)
    with engine(db).connect() as connection:  # so that it is not frozen with the write lock
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        worker.send_signal(signal.SIGSTOP)
        connection.exec_driver_sql("UPDATE crawler_workers SET heartbeat = heartbeat - 1000")
        connection.exec_driver_sql("COMMIT")
    assert "older version" in project.refusal("status", "job")

    [lock] = project.folder.glob("shared.db-workers/*")
    lock.unlink()  # as if it ran on another machine
    sql(db, "UPDATE crawler_workers SET lease = 2000")
    assert "older version" in project.refusal("status", "job")
    sql(db, "UPDATE crawler_workers SET lease = 30")
    assert project.status()["pending"] == 1
