"""`response.raise_for_status()`."""

from website import reply

BODY = """
def parse(self, response):
    yield {"status": response.raise_for_status().status}
"""


def test_a_status_of_400_or_more_fails_the_work_at_once(project, site):
    statuses = [200, 399, 400, 404, 500]
    site.pages = {f"/{status}": reply("", status) for status in statuses}
    project.spider(*map(site.url, site.pages), body=BODY, accept_statuses=statuses)
    project.run(code=3)
    assert sorted(item["status"] for item in project.items()) == [200, 399]
    failed = sorted((row["status"], row["cause"]) for row in project.failed())
    assert failed == [(status, f"HTTP {status}") for status in (400, 404, 500)]
    assert set(site.hits.values()) == {1}
