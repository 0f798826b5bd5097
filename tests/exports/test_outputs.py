"""Several outputs of one command, and what its summary says of empty fields."""

import json
import re
import shlex
import socket

import sqlalchemy as sa
from conftest import new_database, with_driver
from website import links

ITEMS = """
def start(self):
    return [Task(str(n), n) for n in range(3)]

def process(self, task):
    return {"n": task.payload}
"""


def rows(url, query):
    with sa.create_engine(with_driver(url), poolclass=sa.NullPool).connect() as connection:
        return sorted(map(tuple, connection.exec_driver_sql(query)))


def test_every_output_is_written(project, service):
    url = new_database(service, "postgres")
    project.batch(ITEMS)
    project.crawl("job", "-o", "a.csv", "-o", url, "-o", "{job}.jsonl")
    assert (len(project.lines("a.csv")), len(project.lines("job.jsonl"))) == (4, 3)
    assert rows(url, "SELECT n FROM job") == [(0,), (1,), (2,)]


def test_a_database_that_is_down_stops_neither_the_crawl_nor_the_other_outputs(project, service):
    url = sa.make_url(new_database(service, "postgres"))
    project.batch(ITEMS)
    with socket.socket() as unheard:  # ours, and it refuses every connection
        unheard.bind(("127.0.0.1", 0))
        port = unheard.getsockname()[1]
        down = url.set(host="127.0.0.1", port=port, password="hunter2").render_as_string(False)
        words = "-o", down, "-o", "a.jsonl", "-o", f"{down}_too", "--table", "t"
        shown = project.crawl("job", *words, code=1).stderr
    assert len(project.lines("a.jsonl")) == 3 and "hunter2" not in shown
    command, other = map(shlex.split, re.findall("To deliver: crawl (.*)", shown))
    hidden, up = down.replace("hunter2", "FILL_IN"), url.render_as_string(False)
    assert command == ["export", "job", "-o", hidden, "--table", "t"]
    assert other[3] == f"{hidden}_too"
    project.crawl(*(up if word == hidden else word for word in command))
    assert rows(up, "SELECT n FROM t") == [(0,), (1,), (2,)]


def test_an_optional_field_is_no_cause_for_a_warning(project, site):
    def stock(badged):
        items = [{"sku": n, "badge": "new" if n in badged else None} for n in range(1200)]
        site.pages["/"] = json.dumps(items)

    body = "def parse(self, response): yield from response.json()"
    project.spider(site.url(), body=body, item_key="sku")
    for badged, words in [({0, 1}, []), ((), ["--refresh"])]:
        stock(badged)
        shown = project.crawl("job", *words).stderr
        assert "badge" not in shown and "re-extract" not in shown


def test_an_export_takes_one_callbacks_items_or_the_links(project, site):
    body = """
    def parse(self, response):
        yield {"is": "listing"}
        yield from response.follow_all(callback=self.detail)

    def detail(self, response):
        yield {"is": "detail"}
    """
    site.pages = {"/": links("/a"), "/a": ""}
    project.spider(site.url(), body=body)
    project.run()
    assert project.items("--callback", "detail") == [{"is": "detail"}]
    assert project.items("--links") == [{"from": site.url(), "to": site.url("/a"), "status": 200}]
