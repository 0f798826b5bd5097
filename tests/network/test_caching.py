"""Conditional requests, by RFC 9110 and 9111: a 304 never stands for the wrong response."""

import pytest
from website import reply

DATE = "Mon, 01 Jan 2024 00:00:00 GMT"
BODY = """
def start(self):
    yield Request(self.start_urls[0], headers=self.own_headers)

def parse(self, response):
    yield {"text": response.text, "total": response.headers.get("x-total-count")}
    if following := response.headers.get("link"):
        yield response.follow(following.partition(">")[0][1:])
"""


def spider(project, site, own_headers=None, **settings):
    project.spider(site.url(), body=BODY, own_headers=own_headers, settings=settings)


def texts(project):
    return sorted(item["text"] for item in project.items())


def conditional(full, confirmation):
    asks = lambda hit: hit.headers["if-none-match"] or hit.headers["if-modified-since"]
    return lambda hit: confirmation if asks(hit) else full


def test_a_304_updates_the_stored_headers(project, site):
    spider(project, site)
    news = {"link": '</2>; rel="next"', "x_total_count": "4"}
    site.pages["/"] = conditional(
        reply("one", etag='"a"', x_total_count="2"), reply("", 304, **news)
    )
    site.pages["/2"] = "two"
    project.crawl()
    for words in (["job", "--refresh"], ["reparse", "job"]):
        project.crawl(*words)
        assert project.items() == [{"text": "one", "total": "4"}, {"text": "two", "total": None}]


@pytest.mark.parametrize(
    ("headers", "language", "is_conditional"),
    [
        ({"vary": "Accept-Language"}, "en", True),
        ({"vary": "Accept-Encoding"}, "de", True),
        ({"vary": "accept-encoding, accept-language"}, "de", False),
        ({"vary": "*"}, "en", False),
        ({"cache_control": "private, No-Store"}, "en", False),
        ({"cache_control": "no-cache"}, "en", True),
    ],
)
def test_validators_are_sent_only_if_the_response_may_be_reused(
    project, site, headers, language, is_conditional
):
    for day, (text, asked) in enumerate([("old", "en"), ("new", language)]):
        site.pages["/"] = conditional(reply(text, last_modified=DATE, **headers), reply("", 304))
        spider(project, site, headers={"Accept-Language": asked})
        project.run(refresh=day > 0)
    assert texts(project) == ["old" if is_conditional else "new"]


def test_a_date_that_cannot_tell_two_versions_apart_is_no_validator(project, site):
    spider(project, site)
    for day, text in enumerate(["old", "new"]):
        full = reply(text, last_modified="Fri, 01 Jan 2100 00:00:00 GMT")
        site.pages["/"] = conditional(full, reply("", 304))
        project.run(refresh=day > 0)
    assert texts(project) == ["new"]


@pytest.mark.parametrize(("etag", "text"), [('"b"', "new"), ('W/"a"', "old")])
def test_a_304_for_another_version_is_fetched_whole(project, site, etag, text):
    spider(project, site)
    site.pages["/"] = reply("old", etag='"a"')
    project.run()
    site.pages["/"] = conditional(reply("new", etag='"b"'), reply("", 304, etag=etag))
    project.run(refresh=True)
    assert texts(project) == [text]
