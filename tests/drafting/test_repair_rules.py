"""Which texts hold a value, and which selector is chosen for them."""

import random

import pytest

from crawler.records.page import Page
from crawler.repair.pages import ParsedPage
from crawler.repair.rules import Way
from crawler.repair.search import Example, best
from crawler.repair.values import Fit, Value

NONE, PART, CLEANED, EXACT = Fit


def parsed(html):
    headers = [("content-type", "text/html; charset=utf-8")]
    return ParsedPage(Page("http://shop.test/p/lamp", 200, headers, html.encode()))


@pytest.mark.parametrize(
    ("value", "text", "fit"),
    [
        ("Lamp", "Lamp", EXACT),
        ("red lamp", " Red\xa0 LAMP\n", CLEANED),
        ("AB-12", "SKU: AB-12", PART),
        ("AB-12", "AB-123", NONE),
        ("Lamp", "Clamp", NONE),
        ("Lamp", "A lamp " + "and more " * 9, NONE),
        ("电灯", "名称电灯", PART),
        (1299.5, "$1,299.50", CLEANED),
        (1299.5, "1.299,50 €", CLEANED),
        (1299.5, "1\u202f299,50 zł", CLEANED),
        (1299.5, "CHF 1'299.50", CLEANED),
        (129999, "₹1,29,999", CLEANED),
        (1299, "1.299", CLEANED),
        (1.299, "1.299 €", CLEANED),
        (12, "12,-", CLEANED),
        (-3.5, "−3.50", CLEANED),
        (1299, "$12.99", PART),
        (22, "In stock (22 available)", PART),
        ("12.50", "£12.50", CLEANED),
        ("£12.50", "12.5", CLEANED),
        (12.5, "112.50", NONE),
        (12, "12.50", NONE),
        (125, "12,5", NONE),
        (15, "Was 20, now 15", NONE),
        (20, "$20$15", NONE),
        (20, "20 € 15 €", NONE),
        (20, "$20 USD", CLEANED),
        (1.2, "1.2.3", NONE),
        ("007", "7", NONE),
        ("2025-03-04", "4 March 2025", CLEANED),
        ("2025-03-04", "Mar. 4th, 2025", CLEANED),
        ("2025-03-04", "4. März 2025", CLEANED),
        ("2025-03-04", "04.03.25", CLEANED),
        ("2025-03-04", "03/04/2025", CLEANED),
        ("2025-03-04", "2025-03-04T10:00:00+01:00", CLEANED),
        ("2025-03-04T00:00:00", "Posted on 4 de marzo de 2025", PART),
        ("2025-03-04", "14 March 2025", NONE),
        ("2025-03-04", "31/31/2025", NONE),
    ],
)
def test_texts(value, text, fit):
    assert Value(value).fit(text) == fit


@pytest.mark.parametrize(
    ("text", "attr", "fit"),
    [
        ("lamp", "href", CLEANED),
        ("../p/lamp", "data-url", CLEANED),
        ("//shop.test/p/lamp", "src", CLEANED),
        ("/p/lamp2", "href", NONE),
        ("#top", "href", NONE),
        ("lamp", None, NONE),
        ("http://[", "href", NONE),
    ],
)
def test_links(text, attr, fit):
    assert parsed("").fit(Value("http://shop.test/p/lamp"), text, attr) == fit


@pytest.mark.parametrize(
    ("html", "selector", "attr"),
    [
        ("<b class='css-1x9fk2 amount'>{v}</b>", ".amount", None),
        ("<b class=amount itemprop=price>{v}</b>", '[itemprop="price"]', None),
        ("<meta property=og:price content={v}><b>{v}</b>", 'meta[property="og:price"]', "content"),
        ("<b id=price-{n} class=amount>{v}</b>", ".amount", None),
        ("<b>1</b><b data-price={v}>Buy</b>", "[data-price]", "data-price"),
        ("<b>1</b><b class=Offer_now__x8f3a>{v}</b>", '[class*="Offer_now__"]', None),
        ("<b class='amount old'>1</b><b class=amount>{v}</b>", ".amount:not(.old)", None),
        ("<dl><dt>Tax<dd>1<dt>Net<dd>{v}</dl>", 'dt:lexbor-contains("Net") + dd', None),
        ("<p>1<p>{v}", "p:nth-of-type(2)", None),
        ("<b class=line>Only {v} today</b><b class=amount>{v}</b>", ".amount", None),
    ],
)
def test_the_choice_of_selector(html, selector, attr):
    examples = [Example(parsed(html.format(v=f"{n}.50", n=n)), [n + 0.5]) for n in range(10, 14)]
    assert best("price", examples)[0][:3] == ((Way.SELECTOR, selector, attr), 4, 4)


def test_a_former_price_loses_although_it_agrees_more_often():
    examples = [
        Example(parsed(f"<del class=a>{n}</del><b class=now>{n - 5 * (n < 23)}</b>"), [n])
        for n in range(20, 30)
    ]
    assert best("price", examples)[0][:3] == ((Way.SELECTOR, ".now", None), 7, 10)


def test_a_selector_that_slips_to_a_decoy_loses():
    sale = "<b class='a x'>{}</b><b class=a>5</b>"
    pages = ["<b class=a>{}</b>"] * 4 + [sale, "<b class='a x'>99</b><b class=a>{}</b>"]
    examples = [Example(parsed(html.format(n)), [n]) for n, html in enumerate(pages, 20)]
    assert best("price", examples)[0][:3] == ((Way.SELECTOR, ".a:not(.x)", None), 5, 6)


def test_positions_are_not_tried_among_thousands_of_siblings():
    assert best("price", [Example(parsed("<p>1" * 5000 + "<p>12.50"), [12.5])]) == []


def test_a_list_is_found_as_several_matches():
    html = "<a>Home</a><a class=tag>a{0}</a><a class=tag>b{0}</a>"
    examples = [Example(parsed(html.format(n)), [[f"a{n}", f"b{n}"]]) for n in range(3)]
    assert best("tags", examples)[0][:3] == ((Way.SELECTOR, ".tag", None), 3, 3)


@pytest.mark.parametrize("value", [None, True, {"a": 1}, [], [[1]], " ", "\u0301", 10**400, 1e300])
def test_values_that_no_text_holds(value):
    assert best("field", [Example(parsed("<p>1</p>"), [value])]) == []


def test_tag_soup_gives_only_selectors_that_work():
    pieces = """
        <p <td <th <a:b <x'y <svg <template <select <table <dt <dd </p> > > > > = " ' \\ : ( ) # ½ ٣
        class= id= data-a= itemprop= name= href= a 1 -- _ é ſ İ 12.50 12.50 Net: \0 &#xD800; //[
    """.split()  # noqa: SIM905
    for seed in range(300):
        chance = random.Random(seed)
        page = parsed("".join(p + " " * chance.randrange(2) for p in chance.choices(pieces, k=60)))
        for value in (12.5, "a", "2025-03-04", "http://shop.test/p/a"):
            for found in best("price", [Example(page, [value])]):
                assert page.fit(Value(value), page.read(found.rule), found.rule.detail)
