"""A user name and password in a URL."""

import base64

import pytest
from project import FOLLOW
from website import links, redirect, reply

import crawler

BASIC = f"Basic {base64.b64encode(b'me:hunter2').decode()}"
PARSE = """
async def parse(self, response):
    if response.url.endswith("/a"):
        (await self.fetch(response.urljoin("/api"))).raise_for_status()
        yield Request(response.url + "?page=2")
    yield {"url": response.url}
    yield response.follow_all()
"""


def guard(site):
    pages, site.pages = site.pages, {}
    site.default = lambda hit: (
        pages.get(hit.path, f"<p>{hit.path}")
        if hit.headers["authorization"] == BASIC
        else reply("", 401)
    )
    return site.url().replace("//", "//me:hunter2@")


@pytest.mark.parametrize("by_start", [False, True])
def test_a_start_urls_password_serves_its_origin(project, site, new_site, by_start):
    other = new_site("127.0.0.2")
    other.pages["/"] = "" if by_start else links(site.url("/back"))
    site.pages = {
        "/": links("/a", site.url("/a"), site.url("/moved"), other.url()),
        "/a": links(site.url()),
        "/moved": redirect(site.url("/b")),
    }
    url = guard(site)
    start = f"def start(self): yield {url!r}\n" if by_start else ""
    domains = ["127.0.0.1", "127.0.0.2"]
    project.spider(*([] if by_start else [url]), body=start + PARSE, allowed_domains=domains)
    project.crawl()
    paths = ["/", "/a", "/a?page=2", "/b", *([] if by_start else ["/back"])]
    assert project.urls() == [*map(site.url, paths), other.url()]
    assert set(site.hits.values()) == {1}
    assert not any(hit.headers["authorization"] for hit in other.log)


def test_site_keeps_the_password_out_of_its_markdown(project, site):
    site.pages["/"] = f"<p>Home {links('/a', site.url('/b'))}"
    project.crawl("site", "-a", f"url={guard(site)}", "-s", "delay=0")
    items = [*crawler.items("site")]
    assert len(items) == 3 and "hunter2" not in str(items)


JOINING = """
def parse(self, response):
    yield {"url": response.url}
    yield from (Request(response.urljoin(href)) for href in response.get_all("a::attr(href)"))
"""


@pytest.mark.parametrize("body", [FOLLOW, JOINING], ids=["follow", "urljoin"])
@pytest.mark.parametrize("name", ["office", "mailto:office"])
def test_a_mistyped_link_leads_to_the_same_pages(project, site, name, body):
    mistyped = site.url("/0").replace("//", f"//{name}@")
    urls = site.tree(6)
    site.pages["/5"] = links(mistyped, "/moved")
    site.pages["/moved"] = redirect(mistyped)
    project.spider(urls[0], body=body)
    project.crawl()
    assert project.urls() == urls and site.hits["/1"] == 1
    assert not any(hit.headers["authorization"] for hit in site.log)


def test_links_keeps_the_password_out_of_its_rows(project, site):
    site.pages = {"/": links("/no"), "/no": reply("", 404)}
    rows = project.crawl("links", "-a", f"url={guard(site)}", "-s", "delay=0", "-o", "-", code=3)
    assert f'"found_on":"{site.url()}"' in rows.stdout
