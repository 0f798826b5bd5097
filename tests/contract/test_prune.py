"""`prune` on a server, where all jobs share their tables."""

import contextlib
import subprocess

import pytest
import sqlalchemy as sa
from conftest import new_database, with_driver
from project import wait_until

import crawler

WAITING = {
    "postgres": """
        SELECT count(*) FROM pg_stat_activity
        WHERE datname = current_database() AND wait_event_type = 'Lock'
    """,
    "mysql": """
        SELECT count(*) FROM information_schema.processlist
        WHERE db = database() AND state LIKE 'Waiting for%lock'
    """,
}


def waits_for_a_lock(db, kind):
    with sa.create_engine(with_driver(db), poolclass=sa.NullPool).connect() as connection:
        return connection.scalar(sa.text(WAITING[kind]))


@pytest.mark.parametrize("kind", ["postgres", "mysql"])
def test_no_job_waits_for_a_prune_while_another_has_a_slow_reader(project, site, service, kind):
    project.where = ["--db", db := new_database(service, kind)]
    project.spider(
        site.url(), body="def parse(self, r): yield from ({'n': n} for n in range(3000))"
    )
    site.pages["/"] = "a page"
    project.run(job="read")
    project.spider(site.url())
    for night in range(3):
        site.pages["/"] = f"<title>{night}</title>"
        project.run(refresh=True)

    with contextlib.closing(crawler.items("read", db=db)) as reader:
        next(reader)
        prune = project.start("prune", "job", "--keep", 1)
        wait_until(lambda: prune.poll() is not None or waits_for_a_lock(db, kind))
        other = project.start("job", "--job", "other")
        with contextlib.suppress(subprocess.TimeoutExpired):
            other.wait(30)
        assert other.returncode == 0, f"the other job waits, or failed: {other.log.read_text()}"
        assert len(list(reader)) == 2999

    assert prune.wait(60) == 0, prune.log.read_text()
    assert [run["run"] for run in project.runs()] == [3]
    assert [row["title"] for row in project.items("--history")] == ["2"]
