import fcntl
import os
import subprocess
import uuid
from pathlib import Path

import pytest
import sqlalchemy as sa
from project import ROOT, Project
from website import Website

import crawler

SHARED = ROOT.parent / "shared" / "data"


def need(found, what):
    if not found:
        (pytest.fail if os.environ.get("TEST_ALL") else pytest.skip)(f"needs {what}")
    return found


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"needs the public test files in {Path('..', 'shared', 'data')}")
    return SHARED / name


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith("CRAWL_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    folder = Project(tmp_path)
    yield folder
    folder.close()


@pytest.fixture
def new_site():
    sites = []
    yield lambda *args, **options: sites.append(Website(*args, **options)) or sites[-1]
    for site in sites:
        site.stop()


@pytest.fixture
def site(new_site):
    return new_site()


class Follow(crawler.Spider):
    name = "job"
    settings = {"delay": 0, "backoff_base": 0.02}

    def parse(self, response):
        yield {"url": response.url, "title": response.get("title")}
        yield from response.follow_all()


def crawl(*urls, spider=Follow, options=None, **settings):
    """Crawls in this process. Returns the summary and the sorted URLs of the items."""
    started = type("Job", (spider,), {"start_urls": urls} if urls else {})
    summary = crawler.run(started, settings=settings, **(options or {}))
    found = crawler.items("job", db=(options or {}).get("db"))
    return summary, sorted(item.get("url") for item in found if "url" in item)


@pytest.fixture
def service(request, tmp_path_factory):
    """Gives a server's address. A test marked `restarts` has those servers to itself."""
    locks = []

    def address(name):
        url = need(os.environ.get(f"TEST_{name.upper()}"), f"{name}: see .ci/services")
        locks.append(lock := (tmp_path_factory.getbasetemp().parent / f"{name}.lock").open("w"))
        alone = any(name in mark.args for mark in request.node.iter_markers("restarts"))
        fcntl.flock(lock, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        return url

    yield address
    for lock in locks:
        lock.close()


def control(name, action):
    subprocess.run([os.environ["TEST_CONTROL"], name, action], check=True)


def new_database(service, kind):
    if kind == "sqlite":
        return "shared.db"
    url, name = service(kind), f"test_{uuid.uuid4().hex}"
    engine = sa.create_engine(with_driver(url), isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
    return f"{url.rpartition('/')[0]}/{name}"


def with_driver(url):
    return url.replace("postgresql:", "postgresql+psycopg:").replace("mysql:", "mysql+pymysql:")


@pytest.fixture(params=["sqlite", "postgres", "mysql"])
def db(request, service, project):
    project.where = ["--db", new_database(service, request.param)]
    return project.where[1]
