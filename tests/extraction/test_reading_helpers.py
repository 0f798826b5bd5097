"""`price`, `labelled`, `table`, `schema`, `script_data` and `follow_next`."""

import json
from decimal import Decimal

import pytest
from conftest import Follow, crawl
from website import reply

import crawler


def on(html, read, url="https://example.com/list"):
    found = []
    crawler.parse_html(lambda response: found.append(read(response)), html, url=url)
    return found[0]


@pytest.mark.parametrize(
    ("text", "amount"),
    [
        ("$1,299.50", "1299.50"),
        ("1.299,50 €", "1299.50"),
        ("1\u202f299,50 zł", "1299.50"),
        ("CHF 1’299.50", "1299.50"),
        ("₹1,29,999", "129999"),
        ("1.299 €", "1299"),
        ("12,-", "12"),
        ("19€99", "19.99"),
        ("￥１，２９９", "1299"),
        ("١٢٣٫٥٠ ر.س", "123.50"),
        ("KWD 1.250", "1.250"),
        ("0,999 €", "0.999"),
        ("3.5万円", "35000"),
        ("$1.2M", "1200000"),
        ("120Kč", "120"),
        ("−3.50", "-3.50"),
        ("-$5", "-5"),
        ("2 for $10", "10"),
        ("10 € for 2", "10"),
        ("$20 $15", "20"),
        ("$1,019 99", "1019.99"),
        ("£5 200g", "5"),
        ("12.500 KD", "12.5"),
        ("1万2000円", "12000"),
        ("99¢", "0.99"),
        (1.299, "1.299"),
        ("call us", None),
        ("", None),
        (None, None),
    ],
)
def test_prices(text, amount):
    assert crawler.price(text) == (amount and Decimal(amount))


@pytest.mark.parametrize(
    ("html", "value"),
    [
        ("<table><tr><th>ISBN<td>978<tr><th>Pages<td>9</table>", "978"),
        ("<table><tr><td><b>isbn</b> :<td>:<td>978</table>", "978"),
        ("<table><tr><th>Pages<th>ISBN<tr><td>9<td>978</table>", "978"),
        ("<dl><dt>ISBN<dd>978<dd>979<dt>Pages<dd>9</dl>", "978, 979"),
        ("<p>ISBN: 978<br>Pages: 9", "978"),
        ("<p><b>ISBN:</b> 9<i>78</i> <b>Pages:</b> 9", "978"),
        ("<p><span class=k>ISBN</span><span>978</span><span class=k>Pages</span>9", "978"),
        ("<div><div><span>ISBN</span></div><div>978</div></div><div>Other</div>", "978"),
        ("<nav><a href=/>ISBN</a><a href=/>Help</a></nav><h3>ISBN</h3><p>978", "978"),
        ("<p>ISBN：978", "978"),
        ("<table><tr><th>ISBN <small>(13 digits)</small><td>978</table>", "978"),
        ("<div><h4>IS<a href=/>BN</a></h4> 978</div>", "978"),
        ("<table><tr><th>ISBN<td><tr><th>Pages<td>9</table>", None),
        ("<dl><dt>ISBN<dt>Pages<dd>9</dl>", None),
        ("<p>ISBN:</p><p>Pages: 9</p>", None),
        ("<div><div>ISBN</div><div></div></div><div><div>Pages</div><div>9</div></div>", None),
        ("<div><i>120</i><i>ISBN</i></div><div><i>7</i><i>Pages</i></div>", None),
        ("<label>ISBN</label><input value=978><button>Go</button>", "978"),
        ("<b>ISBN &rlm; : &lrm;</b> 978 | <b>Pages:</b> 9", "978"),
        ("<p>Its ISBN is unknown<script>ISBN: 1</script>", None),
    ],
)
def test_labels(html, value):
    assert on(html, lambda response: response.labelled("Isbn:")) == value


def test_an_elements_label_stays_within_it():
    cards = "<div class=c><b>Size:</b></div><div class=c><b>Size:</b> L</div>"
    assert on(cards, lambda r: [card.labelled("size") for card in r.select(".c")]) == [None, "L"]


@pytest.mark.parametrize(
    ("html", "rows"),
    [
        ("<tr><td>a<td>b<tr><td>1<tr><td><td>", [{"a": "1", "b": ""}]),
        (
            "<tr><th colspan=3>Title<tr><th rowspan=2>Name<th colspan=2>Price<tr><th>net<th>gross"
            "<tr><th rowspan=2>A<td colspan=2>1<tr><td>2<td>3",
            [
                {"Name": "A", "Price net": "1", "Price gross": "1"},
                {"Name": "A", "Price net": "2", "Price gross": "3"},
            ],
        ),
        (
            "<thead><tr><td><td>a<td>a<tbody><tr><td>1<td>2<td>3",
            [{"1": "1", "a": "2", "a (2)": "3"}],
        ),
        ("<tr><th>a<tr><td><table><tr><td>in</table><tr><th>a<tr hidden><td>x", [{"a": "in"}]),
        ("<tr><th>a<td>x<tr><th>b<td>y", [{"1": "a", "2": "x"}, {"1": "b", "2": "y"}]),
        (
            "<tr><th>a<th>b<tr><th colspan=2>IT<tr><td>1<td>2",
            [{"a": "IT", "b": "IT"}, {"a": "1", "b": "2"}],
        ),
    ],
    ids=["ragged", "spans", "names", "nested", "sideways", "subheading"],
)
def test_tables(html, rows):
    assert on(f"<div id=t><table>{html}</table></div>", lambda r: r.table("#t")) == rows


def test_a_table_that_spans_too_much_is_refused():
    with pytest.raises(crawler.Fail, match="over 2,000,000 cells"):
        on(f"<table><tr>{'<td colspan=1000>' * 2001}</table>", lambda r: r.table("table"))


def json_ld(value):
    return f"<script type=application/ld+json>{json.dumps(value)}</script>"


OFFER = {"@type": "Offer", "price": "9.50"}
GRAPH = [{"@type": ["Product"], "offers": {"@id": "#o"}}, {"@id": "#o", **OFFER}]
OWN = [{"@type": "Product", "url": "/other", "offers": {"price": 1}}]
OWN += [{"@type": "http://schema.org/Product", "url": "/list", "offers": [{}, OFFER]}]
MICRODATA = """<div itemscope itemtype=https://schema.org/Product><h1 itemprop=name>Lamp</h1>
<div itemprop=isRelatedTo itemscope itemtype=https://schema.org/Product><p itemprop=name>Other</div>
<p itemprop=offers itemscope><b itemprop=price content=9.50>9,50 €</b></div>"""


@pytest.mark.parametrize(
    "html",
    [
        json_ld({"@type": "WebPage", "mainEntity": {"@type": "Product", "offers": OFFER}}),
        json_ld({"@graph": GRAPH}),
        json_ld(OWN),
        json_ld({"@type": "Product"}) + MICRODATA,
        "<meta property=product:price:amount content=9.50>",
    ],
    ids=["nested", "reference", "own", "microdata", "open-graph"],
)
def test_a_declared_price(html):
    assert on(html, lambda response: response.schema("Product", "offers.price")) == "9.50"


def test_a_related_product_lends_no_value():
    html = json_ld([{"@type": "Product", "brand": "A &amp; B"}, {"@type": "Product", "sku": "2"}])
    paths = "sku", "brand.name", "no.such"
    assert on(html, lambda r: [r.schema("product", path) for path in paths]) == [
        None,
        "A & B",
        None,
    ]
    assert on(MICRODATA, lambda response: response.schema("Product"))["name"] == "Lamp"
    assert on(MICRODATA, lambda response: response.schema("Book")) is None
    other = MICRODATA.replace("<h1", "<link itemprop=url href=/other><h1")
    listed = json_ld(
        {"@type": "ItemList", "itemListElement": [{"@type": "Product", "offers": OFFER}]}
    )
    for html in json_ld({"@type": "Product", "url": "/list"}) + other, listed:
        assert on(html, lambda response: response.schema("Product", "offers.price")) is None


@pytest.mark.parametrize(
    ("script", "value"),
    [
        ('<script id=data type=application/json>{"a": [1]}', {"a": [1]}),
        (
            "<script>var metadata = 1; if (data == 2) go(); window.data = {a: 'b}', /* c */};",
            {"a": "b}"},
        ),
        (
            "<script>data = []</script><script>window['data'] = [!0, undefined, -1.5, 0x10,]",
            [True, None, -1.5, 16],
        ),
        (r"<script>data = JSON.parse('{\"a\":\"\u00e9\\n\ud83d\ude00\"}')", {"a": "é\n😀"}),
        (
            "<script>start({data: {a: f(1, [2]), b: 1 + 2, c() { return {} }, 4: `d`}})",
            {"a": None, "b": None, "c": None, "4": "d"},
        ),
        ("<script>// data = 0\nother.data = 1; const data = 'text';", "text"),
        ("<script>data = load()", None),
        ("<script>data = {a: [1, 2", None),
        (f"<script>data = {'[' * 100_000}", None),
    ],
    ids=["id", "loose", "refilled", "parsed", "computed", "text", "call", "cut", "deep"],
)
def test_data_in_a_script(script, value):
    assert on(f"{script}</script>", lambda response: response.script_data("data")) == value


PAGER = "<div><a href=?page=1>1</a> <a href=?page=2>2</a> <b>3</b> {}</div>"


@pytest.mark.parametrize(
    ("html", "path"),
    [
        ("<link rel=next href=/b>", "/b"),
        ("<a href=/b>Nächste Seite »</a><a href=/c>Next day delivery</a>", "/b"),
        (PAGER.format("<a href=?page=4>4</a> <a href=?page=9>»</a>"), "/list?page=4"),
        ("<li class=next><a href=/list/2><i class=icon></i></a></li>", "/list/2"),
        (PAGER.format("<a class='next disabled' href=?page=4>Next</a>"), None),
        (PAGER.format("<a href=?page=2>‹</a> <a href=#>Next</a>"), None),
        ("<a href=?p=2>More</a>", "/list?p=2"),
        ("<span class=prev_next><a rel=next href=/b><img alt=Next></a></span>", "/b"),
        ("<a href=/list/new>Go <i class=chevron-right></i></a>", None),
        ("<p><b>29</b> <a href=/list/20160330>30</a>", None),
        ("<p>Topic <a href=/t/5>1</a> <a href=/t/5?page=2>2</a> <a href=/t/5?page=3>3</a>", None),
        ("<p><b>1</b> <a href=?size=2>2</a> <a href=?size=3>3</a>", None),
        ("<a href=https://other.example/2 rel=next>Next</a><a href=/about>Show more</a>", None),
    ],
)
def test_the_next_page(html, path):
    found = on(html, lambda response: [one.url for one in response.follow_next()])
    assert found == ([f"https://example.com{path}"] if path else [])


def test_the_next_page_goes_to_the_running_callback_and_may_be_in_a_header(site):
    class Paged(Follow):
        def start(self):
            yield crawler.Request(site.url("/1"), self.listing)

        def listing(self, response):
            yield {"url": response.url}
            yield from response.follow_next()

    site.pages = {"/1": reply("[]", content_type="application/json", link="</2>; rel=next")}
    site.pages |= {"/2": "<a href=/3>Next</a>", "/3": "<a href=/2>Previous</a><a href=/4>Four</a>"}
    assert crawl(spider=Paged)[1] == [site.url(f"/{n}") for n in (1, 2, 3)]


def test_a_port_is_no_page_number():
    html = "<a href=/new>Go <i class=chevron-right></i></a>"
    assert on(html, lambda r: r.follow_next(), url="https://example.com:8443/") == []


def test_more_of_the_same_listing_from_a_date_on_is_its_next_page():
    html = "<a href=/log?b=2026-12-31>More&nbsp;&darr;</a><a href=/log?brands=all>More</a>"
    [request] = on(html, lambda r: r.follow_next(), url="https://example.com/log")
    assert request.url == "https://example.com/log?b=2026-12-31"


def test_a_link_to_an_earlier_page_is_not_the_next_whatever_its_class():
    html = "<div class=nav-next><a href=/list/page/2/>Newer posts</a></div>"
    assert on(html, lambda r: r.follow_next(), url="https://example.com/list/page/3/") == []


@pytest.mark.parametrize(
    "html",
    [
        "<del>$51</del> <ins>$20.50</ins>",
        "$20<sup>50</sup>",
        "<i class=was>$51</i> $20.<sup>50</sup>",
    ],
)
def test_the_price_of_an_element(html):
    assert on(f"<p>{html}</p>", lambda r: crawler.price(r.css_first("p"))) == Decimal("20.50")
