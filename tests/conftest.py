import compileall
import fcntl
import functools
import gc
import inspect
import os
import shutil
import subprocess
import uuid
from importlib.util import find_spec
from pathlib import Path

import pytest
import sqlalchemy as sa
from project import ROOT, Project
from released import FORMAT_1, FORMAT_2, FORMAT_3, leave_jobs, unpack
from website import Website

import crawler

SHARED = ROOT.parent / "shared" / "data"
NO_SHARED = f"needs the public test files in {Path('..', 'shared', 'data')}"
NO_MOUNT = "needs the right to mount a tmpfs"
EXCUSED = (NO_SHARED, NO_MOUNT)  # CI cannot install these


def pytest_addoption(parser):
    parser.addoption("--rest", action="store_true", help="run what plain `pytest` leaves out")


def pytest_sessionstart():
    # Under PYTHONDONTWRITEBYTECODE, every `crawl` that a test starts would compile the package.
    compileall.compile_dir(ROOT / "crawler", quiet=2)


def pytest_generate_tests(metafunc):
    """A test that takes `db` runs on each database. The contract goes through any pooler."""
    marks = metafunc.definition.iter_markers("parametrize")
    if "db" in metafunc.fixturenames and not any("db" in names_in(mark) for mark in marks):
        is_contract = metafunc.definition.path.is_relative_to(ROOT / "tests" / "contract")
        is_pooled = is_contract and "TEST_PGBOUNCER" in os.environ
        kinds = ["sqlite", "pgbouncer" if is_pooled else "postgres", "mysql"]
        metafunc.parametrize("db", kinds, indirect=True)


def names_in(mark):
    names = mark.args[0]
    return names.replace(",", " ").split() if isinstance(names, str) else names


def pytest_collection_finish():
    # Or the jobs that run in this process spend much of their time searching the tests for garbage.
    gc.freeze()
    gc.set_threshold(20_000)


def is_core(item):
    """It is marked so, or runs in this process and needs at most a website. None needs a server."""
    values = item.callspec.params if hasattr(item, "callspec") else {}
    if item.get_closest_marker("core"):
        return values.get("db", "sqlite") == "sqlite"
    asked = set(inspect.signature(item.function).parameters).difference(values)
    heavy = {"service", "chromium"}.intersection(item.fixturenames)
    return asked <= {"site", "new_site", "monkeypatch"} and not (heavy or "slow" in item.keywords)


def pytest_collection_modifyitems(config, items):
    """Plain `pytest` runs the core. Tests that are chosen, by a path or by `-k`, all run."""
    wants_rest = config.getoption("rest")
    is_plain = config.args_source is not config.ArgsSource.ARGS and not config.option.keyword
    if wants_rest or is_plain:
        items[:] = [item for item in items if is_core(item) != wants_rest]


def pytest_sessionfinish(session):
    config = session.config
    if hasattr(config, "workerinput"):
        return
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    skipped = [r for r in reporter.stats.get("skipped", []) if not r.longrepr[2].endswith(EXCUSED)]
    if skipped and os.environ.get("TEST_ALL"):
        reporter.write_line(f"\nTEST_ALL allows no skips: {[r.nodeid for r in skipped]}", red=True)
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED


def need(found, what):
    if not found:
        (pytest.fail if os.environ.get("TEST_ALL") else pytest.skip)(f"needs {what}")
    return found


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(NO_SHARED)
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


@pytest.fixture
def hook(new_site, monkeypatch):
    from webhook import Webhook  # which imports this file

    webhook = Webhook(new_site())
    monkeypatch.setenv("CRAWL_NOTIFY", webhook.url)
    return webhook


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
def chromium():
    found = find_spec("playwright") and shutil.which("chromium")
    return need(found, "Chromium and the browser extra")


def response_to(html, url="https://example.com/a/b?c"):
    class Keep(crawler.Spider):
        def parse(self, response):
            self.response = response

    crawler.parse_html((spider := Keep()).parse, html, url=url)
    return spider.response


@pytest.fixture
def service(request, tmp_path_factory):
    """Gives a server's address. A test marked `restarts` has those servers to itself."""
    locks = {}

    def address(name):
        url = need(os.environ.get(f"TEST_{name.upper()}"), f"{name}: see .ci/services")
        server = server_of(name)
        if server not in locks:
            locks[server] = (tmp_path_factory.getbasetemp().parent / f"{server}.lock").open("w")
        alone = any(server in mark.args for mark in request.node.iter_markers("restarts"))
        need(not alone or os.environ.get("TEST_CONTROL"), "a server to itself: see .ci/services")
        fcntl.flock(locks[server], fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        return url

    yield address
    for lock in locks.values():
        lock.close()


def server_of(name):
    return "postgres" if name == "pgbouncer" else name


def control(name, action):
    subprocess.run([os.environ["TEST_CONTROL"], name, action], check=True)


def new_database(service, kind):
    if kind == "sqlite":
        return "shared.db"
    url, name = service(kind), f"test_{uuid.uuid4().hex}"
    engine = sa.create_engine(with_driver(url), isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
    return altered(url, database=name)


def altered(url, **parts):
    return sa.make_url(url).set(**parts).render_as_string(hide_password=False)


def ask(url, query):
    """The rows that a server gives."""
    with sa.create_engine(with_driver(url), poolclass=sa.NullPool).connect() as connection:
        return connection.execute(sa.text(query)).all()


def with_driver(url):
    return url.replace("postgresql:", "postgresql+psycopg:").replace("mysql:", "mysql+pymysql:")


@pytest.fixture
def db(request, service, project):
    project.where = ["--db", new_database(service, request.param)]
    return project.where[1]


@pytest.fixture(scope="session")
def command_of(tmp_path_factory):
    unpacked = functools.cache(lambda commit: unpack(tmp_path_factory.mktemp("released"), commit))
    return lambda commit: need(unpacked(commit), "git's history and the dev extra")


def older(commit):
    @pytest.fixture
    def fixture(command_of, project, request):
        """The same folder and database as `project`, with an older version's command."""
        db = request.getfixturevalue("db") if "db" in request.fixturenames else None
        old = Project(project.folder, command_of(commit))
        old.where = project.where
        if db and request.node.callspec.params["db"] == "pgbouncer":  # it supported no pooler
            server = request.getfixturevalue("service")("postgres")
            old.where = ["--db", altered(server, database=sa.make_url(db).database)]
        yield old
        old.close()

    return fixture


released = older(FORMAT_1)
second_release = older(FORMAT_2)
third_release = older(FORMAT_3)


@pytest.fixture
def format_1(released, db, site):
    """`released`, once it has left the jobs that `leave_jobs` describes in `db`."""
    leave_jobs(released, site)
    return released
