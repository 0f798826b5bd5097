"""Finding selectors again after a redesign, from what real runs stored."""

import html
import json

import pytest
from website import links, redirect

import crawler
from crawler.repair import suggest
from crawler.store.store import Store, locate

COUNT = 10
PRODUCTS = """
def parse(self, response):
    yield from response.follow_all("a", self.product)

def product(self, response):
    price = response.get(".cost")
    yield {"name": response.get(".name"), "price": price and float(price.lstrip("$"))}
"""
CARDS = """
def parse(self, response):
    yield from response.follow_all("a.more")
    for card in response.select(".old-card"):
        link = response.urljoin(card.get("a", attr="href"))
        yield {"link": link, "price": float(card.get("i")), "in_stock": True}
"""


def old(n):
    return f"<h1 class=name>Lamp {n}</h1><p class=cost>${n + 10}.50</p>"


def repriced(n, price=None):
    return f"""
        <aside><b class=price>{n + 70},00 €</b></aside>
        <h1 class=name>Lamp {n}</h1>
        <div class=offer><b class="css-1x9fk2 price">{price or n + 10},50 €</b></div>
    """


def publish(site, page):
    site.pages["/"] = links(*(f"/p/{n}" for n in range(COUNT)))
    site.pages |= {f"/p/{n}": page(n) for n in range(COUNT)}


def suggestions():
    with Store(locate("job", None), "job") as store:
        return suggest(store)


def firsts():
    return {one.field: (*one.rule[1:], one.agrees, one.of) for one in reversed(suggestions())}


@pytest.fixture
def crawled(project, site):
    project.spider(site.url(), body=PRODUCTS)
    publish(site, old)
    project.run()


def test_a_lost_price_is_found_although_some_have_changed(project, site, crawled):
    assert suggestions() == []
    publish(site, lambda n: repriced(n, price=99 if n < 2 else None))
    project.run(4, refresh=True)
    before = project.items(), project.runs()
    assert firsts() == {"price": (".offer .price", None, 8, COUNT)}
    assert (project.items(), project.runs()) == before

    project.crawl("accept", "job")
    assert suggestions() == []


def test_only_the_pages_that_lost_the_field_are_asked(project, site, crawled):
    publish(site, lambda n: repriced(n) if n < 7 else old(n + 20))
    project.run(4, refresh=True)
    assert firsts() == {"price": (".offer .price", None, 7, 7)}


def test_nothing_is_offered_when_the_values_are_not_there(project, site, crawled):
    publish(site, lambda n: repriced(n, price=99 if n > 2 else None))
    project.run(4, refresh=True)
    assert suggestions() == []


@pytest.mark.parametrize("is_redirected", [False, True])
@pytest.mark.parametrize("is_blank", [False, True])
def test_blank_pages_and_redirected_ones(project, site, is_redirected, is_blank):
    def serve(page):
        publish(site, (lambda n: redirect(f"/at/{n}")) if is_redirected else page)
        site.pages |= {f"/at/{n}": page(n) for n in range(COUNT)}

    project.spider(site.url(), body=PRODUCTS)
    serve(old)
    project.run()
    serve(lambda n: repriced(n).replace("=name", "=x") if is_blank else repriced(n))
    project.run(5 if is_blank else 4, refresh=True)
    found = firsts()
    assert found.pop("price") == (".offer .price", None, COUNT, COUNT)
    assert [*found] == ["name"] * is_blank


def test_pages_that_moved_in_the_redesign(project, site, crawled):
    publish(site, lambda n: redirect(f"/new/{n}"))
    site.pages |= {f"/new/{n}": repriced(n) for n in range(COUNT)}
    project.run(4, refresh=True)
    assert firsts() == {"price": (".offer .price", None, COUNT, COUNT)}


def test_cards_that_are_lost_give_each_of_their_fields(project, site):
    def serve(card, order):
        for path, first in (("/", 0), ("/2", 10)):
            cards = "".join(card.format(n=first + n) for n in order(range(8)))
            site.pages[path] = f"<a class=more href=/2>more</a>{cards}"

    project.spider(site.url(), body=CARDS)
    serve("<div class=old-card><a href=p/{n}>Lamp</a><i>1{n}.25</i></div>", list)
    project.run()
    prices = "<b class='price was'>9{n}.00</b><b class=price>1{n}.25</b>"
    serve(f"<div class=tile><a class=link href=p/{{n}}>Lamp</a>{prices}</div>", reversed)
    project.run(4, refresh=True)
    assert firsts() == {"link": (".link", "href", 2, 2), "price": (".price:not(.was)", None, 2, 2)}


def test_strange_pages_do_not_stand_in_the_way(project, site, crawled):
    strange = [
        b"\xff\xfe\x00<\x80" * 50,
        '{"price": 11.5}',
        "<?xml version='1.0'?><a:b xmlns:a='a' c='12.50'><d.e>12.50</d.e></a:b>",
        """<x"y class='a"b 1 \\' id="]" data-="(" data-a='"'><th>a"b<td>13.50""",
    ]
    publish(site, lambda n: strange[n] if n < len(strange) else repriced(n))
    project.run(4, refresh=True)
    assert firsts()["price"] == (".offer .price", None, 6, COUNT)


def test_without_stored_responses_nothing_is_offered(project, site):
    project.spider(site.url(), body=PRODUCTS, settings={"keep_responses": False})
    publish(site, old)
    project.run()
    publish(site, repriced)
    project.run(4, refresh=True)
    assert suggestions() == []


def test_the_command_the_summary_and_the_report_show_it(project, site, crawled):
    assert "lost no field" in project.crawl("repair", "job").stdout
    publish(site, repriced)
    call = "response.get('.offer .price')"
    assert call in project.crawl("job", "--refresh", code=4).stderr
    assert f"price  {call}" in project.crawl("repair", "job").stdout
    assert json.loads(project.crawl("repair", "job", "--json").stdout)[0] == {
        "field": "price", "selector": ".offer .price", "attr": None, "agrees": COUNT, "of": COUNT,
    }  # fmt: skip
    project.crawl("report", "job", "-o", "report.html")
    assert call in html.unescape((project.folder / "report.html").read_text())

    publish(site, lambda n: f"<h1 class=name>Lamp {n}</h1>")
    project.run(4, refresh=True)
    assert "No selector gives" in project.crawl("repair", "job").stdout


def test_it_reads_every_database(project, site, db):
    project.spider(site.url(), body=PRODUCTS)
    publish(site, old)
    project.run(db=db)
    publish(site, repriced)
    project.run(4, db=db, refresh=True)
    assert ".offer .price" in project.crawl("repair", "job", "--db", db).stdout


def test_only_what_gives_the_value_itself_is_offered(project, site, crawled):
    table = "<h1 class=name>Lamp {}</h1><table><tr class=row><th>Cost<td>${}.50</table>"
    publish(site, lambda n: table.format(n, n + 10))
    project.crawl("job", "--refresh", code=4)
    offers = json.loads(project.crawl("repair", "job", "--json").stdout)
    calls = [one.get("call") or f"response.get({one['selector']!r})" for one in offers]
    read = lambda response: [{"value": eval(call, {"response": response})} for call in calls]
    assert {item["value"] for item in crawler.parse_html(read, table.format(0, 10)).items} == {
        "$10.50"
    }
    assert "response.labelled('Cost')" in calls


def test_a_value_that_is_only_declared_is_found(project, site, crawled):
    stated = (
        '<script type=application/ld+json>{"@type": "Product", "offers": {"price": %s}}</script>'
    )
    publish(site, lambda n: f"<h1 class=name>Lamp {n}</h1>{stated % (n + 10.5)}")
    project.run(4, refresh=True)
    assert "response.schema('Product', 'offers.price')" in project.crawl("repair", "job").stdout
