"""Which pages `site` finds and keeps."""

import ast
import gzip

import pytest
from project import ROOT
from website import links, redirect, reply

import crawler

XML, TEXT = {"content_type": "application/xml"}, {"content_type": "text/plain"}


def crawl(project, site, *words, start="/", code=0):
    project.crawl("site", "-a", f"url={site.url(start)}", "-s", "delay=0", *words, code=code)
    return sorted(item["url"].removeprefix(site.url("")) for item in crawler.items("site"))


def urlset(*urls):
    return f"<urlset>{''.join(f'<url><loc>{url}</loc></url>' for url in urls)}</urlset>"


@pytest.mark.parametrize(
    "start", ["/next", "/sitemap.xml", "/index.xml.gz", "/llms.txt", "/feed", "/commented", "/home"]
)
def test_every_page_is_found(project, site, new_site, start):
    other, pages = new_site("127.0.0.2"), ["/2031/05/a", "/b"]
    listed = urlset(*map(site.url, pages), other.url())
    index = f"<sitemapindex><sitemap><loc>{site.url('/sitemap.xml')}</loc></sitemap></sitemapindex>"
    site.pages = {
        pages[0]: "<p>A<link rel=next href=/b>" if start == "/next" else "<p>A",
        "/b": "<p>B",
        "/next": redirect(pages[0]),
        "/sitemap.xml": reply(listed, **XML),
        "/commented": reply(f"<?xml version='1.0'?><!-- not a <feed> -->{listed}", **XML),
        "/index.xml.gz": reply(gzip.compress(index.encode()), content_type="application/gzip"),
        "/llms.txt": reply("# Site\n\n- [A](/2031/05/a): first\n- [B](b)", **TEXT),
        "/feed": reply(
            '<feed xml:base="/2031/"><entry xml:base="05/"><link href="a"/></entry>'
            '<entry><link href="../b"/></entry></feed>',
            **XML,
        ),
        "/home": "<link rel=alternate type=application/atom+xml href=/feed>",
    }
    assert crawl(project, site, start=start) == pages
    assert not other.log


def test_the_sitemaps_of_robots_txt_are_read_within_include(project, site):
    site.default = lambda hit: f"<p>{hit.path}"
    site.pages["/robots.txt"] = reply(f"Sitemap: {site.url('/map.xml')}", **TEXT)
    site.pages["/map.xml"] = reply(urlset(site.url("/docs/orphan"), site.url("/shop")), **XML)
    crawl(project, site, "--limit", 1, start="/docs/")
    assert crawl(project, site, "-s", "include=/docs/*", start="/docs/") == [
        "/docs/",
        "/docs/orphan",
    ]


def test_a_missing_robots_txt_is_no_news(project, site):
    site.pages["/"] = "<p>Home"
    said = project.crawl("site", "-a", f"url={site.url()}", "-s", "delay=0").stderr
    assert "0 failed, 1 item." in said and len(said.splitlines()) == 1


def test_a_feeds_links_follow_xml_base():
    feed = '<feed><entry xml:base="2031/05/"><link href="a"/></entry></feed>'
    for parse in (lambda r: r.follow_all("link"), lambda r: r.follow(r.select("link")[0])):
        [request] = crawler.parse_html(parse, feed).requests
        assert request.url == "https://example.com/2031/05/a"


@pytest.mark.parametrize("words", [[], ["-a", "chunks=500"]])
def test_of_equal_copies_the_canonical_one_is_kept(project, site, words):
    copy = (
        "<link rel=canonical href=/latest/auth><p>Sign <a href=tokens#a>in</a> <a href=#b>now</a>"
    )
    site.pages = dict.fromkeys(["/v1/auth", "/latest/auth"], copy)
    site.pages |= dict.fromkeys(["/v1/tokens", "/latest/tokens"], "")
    site.pages["/v0/auth"] = "<link rel=canonical href=/latest/auth><p>An older way"
    site.pages["/"] = links("/v0/auth", "/v1/auth", "/_sources/auth.rst.txt")
    assert crawl(project, site, *words) == ["/", "/latest/auth", "/v0/auth"]


def test_keep_follows_pages_that_it_does_not_keep(project, site):
    site.pages = {"/": links("/tags"), "/tags": links("/posts/1", "/a"), "/posts/1": "1", "/a": "a"}
    assert crawl(project, site, "-a", "keep=/posts/*,/a") == ["/a", "/posts/1"]


@pytest.mark.parametrize("word", ["keep=posts", "chunks=big", "chunks=0", "render=yes"])
def test_a_bad_argument_is_refused(project, site, word):
    assert word.partition("=")[2] in project.refusal("site", "-a", f"url={site.url()}", "-a", word)


def test_a_program_runs_it_by_name_and_gets_what_the_page_states(site):
    site.pages["/"] = (
        "<html lang=fr><title>T</title><meta property=og:description content=D>"
        "<meta property=article:published_time content=2031-05-01><p>Text"
        '<script type=application/ld+json>{"dateModified": "2031-05-02"}</script>'
    )
    assert crawler.run("site", args={"url": site.url()}, settings={"delay": 0}).exit_code == 0
    [item] = crawler.items("site")
    stated = [item[name] for name in ("language", "description", "published", "modified")]
    assert stated == ["fr", "D", "2031-05-01", "2031-05-02"]


@pytest.mark.parametrize("name", ["site", "links"])
def test_it_uses_only_public_names(name):
    nodes = [*ast.walk(ast.parse((ROOT / "spiders" / f"{name}.py").read_text()))]
    ours = [n for n in nodes if isinstance(n, ast.ImportFrom) and n.module.startswith("crawler")]
    assert {node.module for node in ours} == {"crawler"}
    assert {alias.name for node in ours for alias in node.names} <= {*crawler.__all__}
    private = [n for n in nodes if isinstance(n, ast.Attribute) and n.attr.startswith("_")]
    assert {ast.unparse(node.value) for node in private} <= {"self"}
