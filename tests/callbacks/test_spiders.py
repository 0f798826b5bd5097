"""What callbacks receive, and what they may yield."""

import asyncio
import dataclasses
import datetime
import decimal
import sys
from pathlib import Path

import pydantic
import pytest
from conftest import Follow, crawl, response_to
from website import in_turn, links, reply

import crawler


def test_the_public_names():
    assert set(crawler.__all__) == {
        *("Spider", "Request", "Response", "Download", "Batch", "Task", "Summary", "Element"),
        *("Retry", "Fail", "Blocked", "Gone", "Stop", "Failure", "CrawlerError", "UsageError"),
        *(
            "run",
            "arun",
            "run_tasks",
            "arun_tasks",
            "items",
            "export",
            "parse_html",
            "Patterns",
            "Unreadable",
            "price",
            "Run",
        ),
    }


@pytest.mark.parametrize(
    ("label", "body", "override", "text"),
    [
        ("; charset=windows-1252", b"\xef\xbb\xbf<title>\xc3\xa9", None, "é"),
        ("", b"<meta charset=gb2312><title>\xd6\xd0\xce\xc4\xe9\x46", None, "中文镕"),
        ("; charset=iso-8859-1", b"<title>\x93\x80\x94", None, "“€”"),
        ("; charset=utf-8", "<title>中文".encode("gbk"), "GB2312", "中文"),
        ("; charset=nonsense", "<title>é".encode(), None, "é"),
        ("", "<title>日本".encode("utf-16"), None, "日本"),
    ],
)
def test_text_is_decoded_as_a_browser_would(site, label, body, override, text):
    site.pages["/"] = reply(body, content_type=f"text/html{label}")
    crawl(site.url(), spider=type("S", (Follow,), {"encoding": override}))
    assert [item["title"] for item in crawler.items("job")] == [text]


def test_every_kind_of_item_and_callback(site):
    site.default = ""

    @dataclasses.dataclass
    class Record:
        day: datetime.date

    class Model(pydantic.BaseModel):
        price: decimal.Decimal

    class Kinds(Follow):
        async def start(self):
            for name in ("returns", "generates", "awaits", "streams"):
                yield crawler.Request(site.url(f"/{name}"), getattr(self, name))

        def returns(self, response):
            return Record(datetime.date(2020, 1, 2))

        def generates(self, response):
            yield Model(price="1.10")
            yield {"text": asyncio.run(asyncio.sleep(0, "nul \0, half \ud83d")), "big": 10**30}

        async def awaits(self, response):
            return [{"price": decimal.Decimal("2.50")}]

        async def streams(self, response):
            yield {"step": response.request.callback.__name__}

    crawl(spider=Kinds)
    assert sorted(crawler.items("job"), key=str) == [
        {"day": datetime.date(2020, 1, 2)},
        {"price": decimal.Decimal("1.10")},
        {"price": decimal.Decimal("2.50")},
        {"step": "streams"},
        {"text": "nul \0, half \ud83d", "big": 10**30},
    ]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda response: {"a": [1, {"b": object()}]}, "item['a'][1]['b'] is not JSON"),
        (lambda response: {"a": float("nan")}, "item['a'] is not JSON"),
        (lambda response: "text", "yielded a str"),
        (lambda response: response.follow("/x", lambda r: None), "is not a method"),
        (lambda response: response.follow("/x", meta={"f": {1}}), "['meta']['f'] is not JSON"),
        (lambda response: crawler.Request("/x"), "has no scheme"),
        (lambda response: response.css("h1::text"), "pass it to get"),
        (lambda response: 1 / 0, "1 / 0"),
        (lambda response: sys.exit(0), "SystemExit"),
        (lambda response: {}["\0\ud800\x1b[2J"], "KeyError"),
    ],
)
def test_a_mistake_fails_its_page_alone_and_stores_none_of_it(project, site, mistake, message):
    site.pages = {"/bad": links("/never"), "/good": ""}

    class Faulty(Follow):
        def parse(self, response):
            yield from super().parse(response)
            if "bad" in response.url:
                yield mistake(response)

    assert crawl(*map(site.url, site.pages), spider=Faulty)[1] == [site.url("/good")]
    [letter] = project.failed()
    assert message in letter["error"]
    assert "crawler/worker" not in letter["error"]
    assert (letter["attempts"], site.hits.total()) == (1, 2)


def test_retry_and_fail_in_a_callback(project, site):
    site.pages = {"/a": in_turn("captcha", "fine"), "/b": "closed"}

    class Choosy(Follow):
        def parse(self, response):
            if response.text == "captcha":
                raise crawler.Retry("a captcha")
            if response.text == "closed":
                raise crawler.Fail("shop closed")
            return {"url": response.url}

    assert crawl(*map(site.url, site.pages), spider=Choosy)[1] == [site.url("/a")]
    assert [(f["error"], f["attempts"]) for f in project.failed()] == [("shop closed", 1)]


def test_item_key_and_process_item(project, site):
    site.pages = {"/1": "<i>a</i><i>b</i><i>spam</i>" + links("/2"), "/2": "<i>B</i><i>c</i>"}

    class Listing(Follow):
        item_key = "id"

        def parse(self, response):
            yield from ({"id": text, "page": response.url[-1]} for text in response.get_all("i"))
            yield from response.follow_all()

        def process_item(self, item):
            return None if item["id"] == "spam" else item | {"id": item["id"].upper()}

    summary, _ = crawl(site.url("/1"), spider=Listing)
    assert [item["id"] + item["page"] for item in crawler.items("job")] == ["A1", "B1", "C2"]
    assert summary.items == 3
    assert project.status()["dropped"] == {"items, by process_item": 1}


def test_start_is_streamed(site):
    site.default = ""

    class Endless(Follow):
        def start(self):
            for self.count in range(10**9):
                yield site.url(f"/{self.count}")

    summary, urls = crawl(spider=Endless, options={"limit": 5})
    assert (len(urls), summary.exit_code) == (5, 0)


def test_extraction_helpers():
    text = "A sentence that is long enough to pass for the main text of this page. " * 8
    response = response_to(f"""<nav><a href="/x" class=n>Menu</a></nav>
        <script type="application/ld+json">{{"@type": "Book"}}</script>
        <script type="application/ld+json">{{broken</script>
        <article><h1> The\n <b>title</b> </h1><h2>Part</h2><p>{text}</p></article>""")
    assert (response.get("h1"), response.get("h9"), response.get("h9", "-")) == (
        "The title",
        None,
        "-",
    )
    assert (response.get("a", attr="href"), response.get("a", "-", attr="id")) == ("/x", "-")
    assert response.xpath("//a[@class=$c]/@href", c="n").getall() == ["/x"]
    assert response.json_ld() == [{"@type": "Book"}]
    assert "## Part" in response.markdown()
    assert "Menu" not in response.markdown()


def test_parse_html_reads_a_saved_page(project):
    project.write("saved.html", "<meta charset=gbk><title>中</title><a href=b>".encode("gbk"))
    parsed = crawler.parse_html(Follow().parse, Path("saved.html"), url="https://a.test/")
    assert parsed.items == [{"url": "https://a.test/", "title": "中"}]
    assert [request.url for request in parsed.requests] == ["https://a.test/b"]


def test_fetching_in_on_close_is_refused(site):
    site.default = ""

    class Late(Follow):
        async def on_close(self):
            await self.fetch(site.url("/late"))

    with pytest.raises(crawler.UsageError, match="only while the job is running"):
        crawl(site.url(), spider=Late)


@pytest.mark.parametrize("is_async", [False, True])
def test_parse_html_runs_check_response(is_async):
    def check(self, response):
        if "Access denied" in response.text:
            raise crawler.Blocked("a ban notice")

    async def check_later(self, response):
        check(self, response)

    class Wary(crawler.Spider):
        check_response = check_later if is_async else check

        def parse(self, response):
            yield {"title": response.get("h1")}

    assert crawler.parse_html(Wary().parse, "<h1>Emma").items == [{"title": "Emma"}]
    with pytest.raises(crawler.Blocked):
        crawler.parse_html(Wary().parse, "<h1>Access denied")
