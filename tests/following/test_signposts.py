"""Headers and feeds that say where to go next."""

import pytest
from website import redirect, reply

import crawler

NEXT = """
def parse(self, response):
    yield {"url": response.url, "canonical": response.canonical_url}
    yield from response.follow_all("link[rel~=next]")
    yield from response.follow_all()
"""
RSS_1 = """<?xml version="1.0"?>
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns="http://purl.org/rss/1.0/">
<channel rdf:about="{0}feed"><link>{0}</link></channel>
<item rdf:about="{0}a"><link>{0}a</link></item><item rdf:about="{0}b"/>
</rdf:RDF>"""
GUIDS = """<rss><channel><item><guid>{0}a</guid></item>
<item><guid isPermaLink="true">{0}b</guid></item><item><guid>urn:uuid:1</guid></item>
<item><guid isPermaLink="false">{0}?p=4</guid></item></channel></rss>"""


def walk(project, site, *words, start="/", code=0):
    said = project.crawl("site", "-a", f"url={site.url(start)}", "-s", "delay=0", *words, code=code)
    return sorted(
        item["url"].removeprefix(site.url("")) for item in crawler.items("site")
    ), said.stderr


def test_headers_lead_where_their_html_forms_do(project, site):
    several = '</no,1>; rel=preload; title="a, <b>; rel=next", <2?a=1,2>; REL="last next"'
    site.pages = {
        "/": reply("", refresh="0; url=/api/1"),
        "/api/1": reply("[]", content_type="application/json", link=several),
        "/api/2?a=1,2": reply("<base href=/other/>", link=["<3>; rel=next", "</2>; rel=canonical"]),
        "/api/3": reply("<a/>", content_type="text/xml", link='</no>; rel=next; anchor="/b"'),
    }
    project.spider(site.url(), body=NEXT)
    project.crawl()
    canonical = {item["url"]: item["canonical"] for item in project.items()}
    expected = dict.fromkeys(map(site.url, site.pages))
    assert canonical == expected | {site.url("/api/2?a=1,2"): site.url("/2")}


def test_site_and_links_read_the_headers_too(project, site):
    site.pages = {
        "/": reply("", refresh="0;url=/1"),
        "/1": reply("<p>One", link='</2>; rel=next; title="a <b>", </unasked>; rel=preconnect'),
        "/2": reply("<p>Two", refresh="60; url=/3"),
    }
    assert walk(project, site, code=3)[0] == ["/1", "/2"]
    project.crawl("links", "-a", f"url={site.url()}", "-s", "delay=0", code=3)
    assert [row["url"] for row in crawler.items("links")] == [site.url("/3")]


@pytest.mark.parametrize("feed", [RSS_1, GUIDS], ids=["rss-1", "guid"])
def test_a_feed_gives_its_pages(project, site, feed):
    site.default = lambda hit: f"<p>{hit.path}"
    site.pages["/feed"] = reply(feed.format(site.url()), content_type="application/xml")
    project.spider(sitemap_urls=[site.url("/feed")])
    said = project.crawl().stderr
    assert project.urls() == [site.url("/a"), site.url("/b")]
    assert ("entry with no link" in said) == (feed == GUIDS)
    assert walk(project, site, start="/feed")[0] == ["/a", "/b"]


@pytest.mark.parametrize(
    "robots",
    [reply("", 404), reply("Disallow: /x", content_type="text/plain")],
    ids=["none", "plain"],
)
def test_site_tries_the_usual_sitemap(project, site, robots):
    listed = f"<urlset><url><loc>{site.url('/orphan')}</loc></url></urlset>"
    site.pages = {"/": "<p>Home", "/orphan": "<p>Alone", "/robots.txt": robots}
    site.pages["/sitemap.xml"] = reply(listed, content_type="text/xml")
    for flags in [], ["--refresh"], *[["--refresh", "-s", "budget=2"]] * 3:
        assert walk(project, site, *flags)[0] == ["/", "/orphan"]


@pytest.mark.parametrize(
    "answer",
    [reply("", 404), reply("", 403), "<p>No such page", redirect("/")],
    ids=["404", "403", "soft", "home"],
)
def test_the_lack_of_a_sitemap_is_no_failure(project, site, answer):
    site.pages = {"/": "<p>Home", "/sitemap.xml": answer}
    for flags in [], ["--refresh"]:
        pages, said = walk(project, site, *flags)
        assert pages == ["/"] and " 0 failed" in said
    assert site.hits["/sitemap.xml"] == 2
