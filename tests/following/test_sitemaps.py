"""Sitemaps that are broken or odd."""

import pytest
from website import reply

MAP = "<urlset><url><loc>/a</loc></url><url><loc>/book</loc></url></urlset>"
IMAGE = '<loc xmlns="http://www.google.com/schemas/sitemap-image/1.1">/cover</loc>'
RSS = '<rss xmlns:atom="http://www.w3.org/2005/Atom"><channel><item>{}</item></channel></rss>'


@pytest.mark.parametrize(
    ("body", "pages"),
    [
        (MAP[: MAP.index("ok<")], None),
        (MAP.removesuffix("</urlset>"), None),
        (MAP[: MAP.index("ok<")].encode("utf-16"), None),
        ("Not found", None),
        ("HTTP 404", None),
        ("", None),
        (f"{MAP}<!-- cached -->", ["/a", "/book"]),
        (MAP.replace("</url>", "<image><url>/cover</url></image></url>"), ["/a", "/book"]),
        (MAP + MAP, None),
        (MAP.replace("</url>", "<br></url>", 1), ["/a", "/book"]),
        (MAP.replace("</url>", "", 1), ["/a", "/book"]),
        (MAP.replace("</url>", "<note>1 < 2</note></url>", 1), None),
        (MAP.replace("<url>", f"<url>{IMAGE}"), ["/a", "/book"]),
        (MAP.encode("utf-16"), ["/a", "/book"]),
        ('<urlset xmlns="http://a.test/" />', []),
        (RSS.format('<atom:link rel="self" href="/feed"/><link>/a</link>'), ["/a"]),
        (RSS.format('<atom:link href="/a"/>'), ["/a"]),
    ],
)
def test_a_sitemap_gives_all_its_pages_or_fails(project, site, body, pages):
    site.pages, site.default = {"/map": reply(body)}, "<title>page</title>"
    project.spider(sitemap_urls=[site.url("/map")])
    assert project.run(code=3 if pages is None else 0).failed == (pages is None)
    assert sorted(site.hits) == [*(pages or []), "/map"]


def test_a_spider_that_catches_a_flaw_keeps_all_the_entries_before_it(project, site):
    entries = "".join(f"<url><loc>/{n}</loc></url>" for n in range(450))
    site.pages = {"/map.xml": f"<urlset>{entries}</urlset>{MAP}"}
    body = """
    def parse(self, response):
        try:
            for request in response.follow_sitemap():
                yield {"url": request.url}
        except Fail as error:
            assert "malformed" in str(error)
    """
    project.spider(site.url("/map.xml"), body=body)
    project.run()
    assert [item["url"] for item in project.items()] == [site.url(f"/{n}") for n in range(450)]
