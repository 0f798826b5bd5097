"""Selecting, held to Chromium's innerText and to Scrapy's selectors."""

import itertools
import random

import parsel
import pytest
from conftest import response_to
from website import reply

import crawler
from crawler import Fail, Request, Response, UsageError
from crawler.records.page import Page

SEEN = {
    "Unit 12<br>40 Quay Road": "Unit 12 40 Quay Road",
    "<table><td>3</td><td>50</td></table>": "3 50",
    "<ul><li>10<li>20</ul>": "10 20",
    "12,99<script>track(3)</script><style>b{}</style><template>x</template>": "12,99",
    "<b>1</b><i>2</i><!-- x --><sup>99</sup>&nbsp;€": "1299 €",
    "a<span hidden>x</span><p style='color:red; display: none'>y</p>b": "ab",
    "a<span style='display:block'>b</span><div style='display:inline'>c</div>d": "a b cd",
    "<select><option>S<option>M</select><noscript>x</noscript><textarea>y</textarea>": "S M",
    "<b>1<p>2</b>3</p>4<svg><title>icon</title></svg>": "1 23 4",
}
FEED = """<?xml version="1.0"?><rss xmlns:atom="a:" xmlns:dc="d:" xmlns:m="m:"><channel>
<atom:link href="self"/><link>https://a.example/</link>
<item><title><![CDATA[Fish & <chips>]]></title><link>https://a.example/?a=1&b=2</link>
<pubDate>Mon</pubDate><dc:creator>Jos&eacute;</dc:creator><m:content m:url="u" isDefault="1"/>
<description>&lt;p&gt;A &lt;b&gt;good&lt;/b&gt; read</description></item></channel></rss>"""
CARDS = """<h1> A <b>shop</b> of <i>pots</i></h1><ul>
<li class=card id=one><a href="/1" title="a, b">One</a><ul><li>in <a href=/x>ner</a> tail</ul>
<li class=card><h2><a href="/2">Two</a></h2> <p data-n>2</ul><dl><dt>k<dd>v</dl>"""


def page(body, kind="text/html"):
    content = body if isinstance(body, bytes) else body.encode()
    url = "https://a.example/"
    return Response(Page(url, 200, [("content-type", kind)], content), Request(url))


def misnested(seed):
    """With no <button>: Chromium drops the spaces at its edges, and so joins its neighbours."""
    tags = "div p span b a li ul td tr table h2 pre dl dd label font section br hr center"
    pick, names = random.Random(seed), tags.split()
    forms = ["<{0}>", "<{0}>", "</{0}>", "{1}", "{1}", " {1} ", "<script>{1}</script>"]
    return "".join(pick.choice(forms).format(pick.choice(names), n) for n in range(40))


@pytest.mark.parametrize(("markup", "text"), SEEN.items())
def test_text_is_what_a_reader_sees(markup, text):
    assert page(f"<body>{markup}").get("body") == text


def test_text_is_chromiums_inner_text(chromium):
    from playwright.sync_api import sync_playwright

    pages = [f"<!doctype html><body>{m}" for m in [*SEEN, *map(misnested, range(400))]]
    read = """pages => pages.map(html => {
        const frame = document.body.appendChild(document.createElement("iframe"))
        frame.contentDocument.write(html)
        frame.contentDocument.close()
        const text = frame.contentDocument.body.innerText
        frame.remove()
        return text
    })"""
    with sync_playwright() as playwright:
        texts = (
            playwright.chromium.launch(executable_path=chromium).new_page().evaluate(read, pages)
        )
    ours = {html: page(html).get("body") for html in pages}
    assert ours == {html: " ".join(text.split()) for html, text in zip(pages, texts, strict=True)}


@pytest.mark.parametrize(
    "query",
    [
        *("h1::text", "h1 ::text", "h1 *::text", "li::text", "li ::text", "h1 > ::text"),
        *("a::attr(href)", ".card ::attr(href)", "p::attr(data-n)", "::attr(id)"),
        *("dd::text, h1::text", "a[title='a, b']::text, a::attr(title)", "nothing::text"),
    ],
)
def test_pseudo_elements_mean_what_they_do_in_scrapy(query):
    same_tree = page(CARDS).select("html")[0].html
    assert page(CARDS).get_all(query) == parsel.Selector(same_tree).css(query).getall()


def test_an_element_searches_below_itself():
    response = page(CARDS)
    one, two = response.select(".card")
    assert (one.tag, one.attrs["id"], two.text, two.get()) == ("li", "one", "Two 2", "Two 2")
    assert (one.get_all("li"), one.get(".card", "none")) == (["in ner tail"], "none")
    assert (one.get_all("> a"), two.get_all(":scope > a")) == (["One"], [])
    assert (one.get("::attr(id)"), two.get("p", attr="data-n")) == ("one", "")
    assert one.get_all("a, [href]") == ["One", "ner"]
    assert two.xpath("//a/@href | //p/text()").getall() == ["/2", "2"]
    assert response.select("dt")[0].xpath("following-sibling::dd/text()").get() == "v"
    assert response.follow(two).url == response.follow(two.select("a")[0]).url == f"{response.url}2"
    assert len(response.follow_all("a::attr(href)")) == 3
    assert "crawler" not in one.html


def test_a_selected_script_is_verbatim_and_json_ld_is_read_as_sites_write_it():
    response = page("""<script id=data>"A  1"</script>
    <script type="application/ld+json">/*<![CDATA[*/ {"url": "http://x//y,]", "a": [1,],} //]]>
    </script><script type="application/ld+json">[{"b": "two\nlines"}]</script>
    <script type="application/ld+json">{broken</script>""")
    assert response.get("#data") == '"A  1"'
    assert response.json_ld() == [{"url": "http://x//y,]", "a": [1]}, {"b": "two\nlines"}]


@pytest.mark.parametrize("kind", ["application/rss+xml", "text/xml", "text/html"])
def test_a_feed_is_read_with_the_same_calls(kind):
    feed = page(FEED, kind)
    [item] = feed.select("item")
    assert feed.get("channel > link") == "https://a.example/"
    assert (item.get("title"), item.get("link")) == ("Fish & <chips>", "https://a.example/?a=1&b=2")
    assert (item.get("pubDate"), item.get(r"dc\:creator")) == ("Mon", "José")
    assert [item.get(r"m\:content", attr=name) for name in ("m:url", "isDefault")] == ["u", "1"]
    assert item.xpath("pubDate/text()").get() == feed.xpath("//pubDate/text()").get() == "Mon"
    assert item.markdown("description") == "A **good** read"


@pytest.mark.parametrize(
    ("kind", "encoding"),
    [
        ("application/json", "utf-8"),
        ("text/html", "utf-8"),
        ("application/json; charset=gbk", "gbk"),
    ],
)
def test_json_that_quotes_a_meta_tag_keeps_its_encoding(kind, encoding):
    body = '{"html": "<meta charset=\'big5\'>茶"}'.encode(encoding)
    assert page(body, kind).json()["html"].endswith("茶")


def test_deep_pages_are_read_or_fail_with_the_limit():
    deep = page("<div>" * 3000 + "<p>end")
    assert deep.xpath("//p/text()").get() == deep.get("body") == deep.markdown() == "end"
    assert deep.select("div")[0].xpath("//p/text()").get() == "end"
    assert len(page("<table>" + "<tr><td><font>x" * 20_000).select("font")) == 20_000
    with pytest.raises(Fail, match="10,000 deep"):
        page("<div>" * 200_000).get("p")
    with pytest.raises(Fail, match="2,048 deep"):
        page("<a>" * 3000, "text/xml").get("a")


@pytest.mark.parametrize("query", ["text()", "text()[2]", "comment()[1]", "string()"])
def test_xpath_on_an_element_sees_comments_as_parsel_does(query):
    html = "<p>Price:<!-- price -->12<!-- -- --->.50<br>net"
    wanted = parsel.Selector(html).css("p").xpath(query).getall()
    assert response_to(html).select("p")[0].xpath(query).getall() == wanted


def test_xpath_on_an_element_reads_markup_that_lxml_refuses():
    html = "<div>a<p hidden {x=1 title='\x02b'>\x01c</p>d<x<y>e</x<y>f</div>"
    [div] = response_to(html).select("div")
    assert div.xpath("p[@hidden]/@title | .//text()").getall() == ["a", " b", " c", "d", "e", "f"]


@pytest.mark.parametrize("name", ["{}id", "{a}id"])
def test_xpath_on_an_element_takes_no_template_attribute_for_another(name):
    [div] = response_to(f"<div><p {name}=template><p id=real></div>").select("div")
    assert div.xpath("p/@*[local-name() = 'id']").getall() == ["real"]


@pytest.mark.parametrize("method", ["get", "select", "css", "markdown", "follow_all", "xpath"])
def test_a_malformed_selector_names_itself(method):
    with pytest.raises(UsageError, match=r"'a\[' is not a valid"):
        getattr(page(CARDS), method)("a[")


def test_the_command_shows_the_line_of_a_bad_selector_and_fails_a_deep_page_alone(project, site):
    site.pages = {"/a": CARDS, "/deep": "<ul><li>" * 50_000, "/rss": reply(FEED)}
    body = """
    def parse(self, response):
        yield {"title": response.get("title") or response.select("li")[0].get("a[")}
    """
    project.spider(*map(site.url, site.pages), body=body)
    project.crawl(code=3)
    errors = {row["url"]: row["error"] for row in project.failed()}
    assert "job.py" in errors[site.url("/a")] and "'a['" in errors[site.url("/a")]
    assert "10,000 deep" in errors[site.url("/deep")]
    assert project.items() == [{"title": "Fish & <chips>"}]


@pytest.mark.parametrize("seed", range(5))
def test_get_gives_the_first_of_get_all(seed):
    chance = random.Random(seed)
    parts = ["<div>", "<div id=x>", "</div>", "<b>", "<b id>", "</b>", "<i></i>", "<!---->", " "]
    queries = [
        css + wanted
        for css in ("div", "div b", "div > div", "b, i", "> div", ":scope")
        for wanted in ("", "::text", " ::text", "::attr(id)", " ::attr(id)")
    ]

    def parse(response):
        for scope in [response, *response.select("div")]:
            for query, attr in itertools.product(queries, (None, "id")):
                first = next(iter(scope.get_all(query, attr=attr)), None)
                yield {"query": query, "is_same": scope.get(query, attr=attr) == first}

    for _ in range(10):
        html = "".join(chance.choice([*parts, f"t{n}"]) for n in range(14))
        assert all(item["is_same"] for item in crawler.parse_html(parse, html).items), html
