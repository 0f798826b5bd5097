"""`errback`: every final failure, and what a refresh, a reparse and a kill make of one."""

import pytest
from website import Raw, links, redirect, reply, tagged

BODY = """
def start(self):
    return [Request(url, errback=self.failed) for url in self.start_urls]

def parse(self, response):
    yield {"url": response.url}
    if response.text in ("Fail", "Retry", "KeyError"):
        raise eval(response.text)("refused")
    yield from response.follow_all(errback=self.failed)
    for src in response.get_all("img", attr="src"):
        yield Download(response.urljoin(src), errback=self.failed)

async def failed(self, failure):
    with open("calls", "a") as calls:
        print(failure.request.url, file=calls)
    text = failure.response and failure.response.text
    yield {"url": failure.request.url, "failure": [failure.status, text], "error": failure.error}
    if text == "worse":
        raise ValueError("in the errback")
    if text == "moved":
        yield failure.response.follow("/spare")
"""


def failures(project):
    return {i["url"].rpartition("/")[2]: i.get("failure") for i in project.items()}


def test_each_final_failure_is_handled_once_and_again_by_a_reparse(project, site, new_site):
    dead = new_site()
    dead.stop()
    pages = {"/500": reply("moved", 500), "/lost": Raw([]), "/loop": redirect("/loop")}
    pages |= {f"/{name}": name for name in ("Fail", "Retry", "KeyError")}
    site.pages = pages | {
        "/": links(*pages, "/404", "/barred") + "<img src=/file>",
        "/spare": "",
        "/robots.txt": "User-agent: *\nDisallow: /barred",
    }
    project.spider(site.url(), dead.url("/dead"), body=BODY, settings={"max_attempts": 2})
    project.run()
    assert failures(project) == {
        **dict.fromkeys(["", "spare"]),
        **{name: [200, name] for name in ("Fail", "Retry", "KeyError")},
        **{name: [404, "missing"] for name in ("404", "file")},
        **{name: [None, None] for name in ("lost", "dead")},
        "500": [500, "moved"],
        "loop": [302, None],
    }
    assert len(project.lines("calls")) == 9 and len(project.items()) == 11
    assert site.hits["/500"] == site.hits["/Retry"] == 2
    before, hits = sorted(project.items(), key=str), len(site.log)
    for calls in (18, 27):
        project.crawl("reparse", "job")
        assert sorted(project.items(), key=str) == before
        assert (len(project.lines("calls")), len(site.log)) == (calls, hits)


def test_an_errback_that_raises_fails_the_page_with_both_errors(project, site):
    site.pages = {"/": links("/a"), "/a": reply("worse", 403)}
    project.spider(site.url(), body=BODY)
    project.run(code=3)
    [failed] = project.failed()
    assert "HTTP 403" in failed["error"] and "ValueError: in the errback" in failed["error"]
    assert project.urls() == [site.url()]


def test_a_refresh_asks_again_and_calls_nothing_gone_on_doubt(project, site, db):
    site.pages = {"/": links("/list"), "/list": tagged(links("/a")), "/a": ""}
    project.spider(site.url(), body=BODY, settings={"max_attempts": 1, "max_stale": 1})
    project.run()
    for answer, expected in [
        (reply("oops", 500), {"list": [500, "oops"], "a": None}),
        (Raw([]), {"list": [None, None], "a": None}),
        (tagged(links("/a")), {"list": None, "a": None}),
        (reply("no", 404), {"list": [404, "no"]}),
    ]:
        site.pages["/list"] = answer
        project.run(refresh=True)
        assert failures(project) == {"": None, **expected}
        if isinstance(answer, Raw):
            project.crawl("reparse", "job")
            assert failures(project) == {"": None, **expected}


def test_a_new_cursor_that_fails_keeps_what_the_old_one_led_to(project, site):
    site.pages = {"/": links("/list?c=1"), "/list?c=1": links("/a"), "/a": ""}
    project.spider(site.url(), body=BODY)
    project.run()
    site.pages |= {"/": links("/list?c=2"), "/list?c=2": reply("no", 403)}
    project.run(refresh=True, code=5)
    assert failures(project) == {"": None, "list?c=1": None, "a": None, "list?c=2": [403, "no"]}


@pytest.mark.slow
def test_a_kill_loses_and_doubles_no_failure(project, site):
    paths = [f"/{n}" for n in range(40)]
    site.pages["/"], site.brake_at = links(*paths), 20
    project.spider(site.url(), body=BODY)
    project.kill_when(lambda: len(project.lines("calls")) > 10)
    site.brake_at = None
    project.crawl()
    assert project.urls() == sorted(map(site.url, ["/", *paths]))
