"""`crawl new`, judged by the items of the spider that it writes."""

import json
import shutil
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest
from conftest import need
from website import links, reply

MENU = f"<nav>{links(*(f'/section/{n}' for n in range(12)))}</nav>"
BOOKS = [
    {
        "title": f"Book {n}",
        "price": Decimal(f"{n + 1}0.50"),
        "isbn": f"978{n:02}",
        "author": f"Ann {'AB'[n % 2]}",
    }
    for n in range(12)
]
RECORD = """{MENU}<main><h1>{title}</h1><p><del>$999.00</del> <b class=cost>${price}</b>
<p class=by>By {author}</p><table><tr><th>ISBN<td>{isbn}</table>
<div class=related><a href=/book/0>Other</a><b class=cost>$1.00</b></div></main>"""


def open_shop(site, record=lambda book: RECORD.format(MENU=MENU, **book)):
    card = "<li class=card><img src=/a.png><h3><a href=/book/{0}>Book {0}</a></h3>"
    card += "<a href=/buy/{0}>Buy</a>"
    for path, numbers, more in (
        ("/", range(8), "<a href=/?page=2>Next</a>"),
        ("/?page=2", range(8, 12), ""),
    ):
        site.pages[path] = f"{MENU}<main><ul>{''.join(map(card.format, numbers))}</ul>{more}</main>"
    site.pages |= {f"/book/{n}": record(book) for n, book in enumerate(BOOKS)}


def draft(project, site, *words):
    return project.crawl("new", "job", site.url(), "-s", "delay=0", *words).stdout


def crawled(project):
    project.crawl("job", "-s", "delay=0")
    return sorted(project.items(), key=lambda item: int(item["url"].rpartition("/")[2]))


def expected(site, *names):
    return [
        {"url": site.url(f"/book/{n}")} | {name: book[name] for name in names}
        for n, book in enumerate(BOOKS)
    ]


def test_a_draft_gives_the_shops_stock_with_no_edit(project, site):
    open_shop(site)
    said = draft(project, site, "--field", "author=Ann B")
    assert "lists 8 records, and its next page 4" in said and "found on 6 of 6 pages" in said
    assert len(site.log) <= 10
    source = Path("spiders/job.py").read_text()
    assert 'item_key = "isbn"' in source and 'response.labelled("ISBN"),  # "978' in source
    assert crawled(project) == expected(site, "title", "price", "isbn", "author")


def test_what_a_page_declares_is_preferred(project, site):
    def record(book):
        offer = {"price": str(book["price"]), "priceCurrency": "USD"}
        stated = {"@type": "Product", "name": book["title"], "gtin": book["isbn"], "offers": offer}
        shown = RECORD.format(MENU=MENU, **book).replace("<th>ISBN", "<th>Code")
        return f"<script type=application/ld+json>{json.dumps(stated)}</script>{shown}"

    open_shop(site, record)
    draft(project, site, "--item", site.url("/book/9"), "--field", "isbn=97809")
    assert "response.get" not in (source := Path("spiders/job.py").read_text())
    assert 'response.schema("Product", "gtin")' in source
    stock = expected(site, "title", "price", "isbn")
    assert crawled(project) == [item | {"currency": "USD"} for item in stock]


def test_a_rule_that_is_not_confirmed_is_not_written(project, site):
    open_shop(site)
    site.pages["/book/0"] += "<p class=prize>Booker"
    fields = "--field", "colour=red", "--field", "prize=Booker"
    said = draft(project, site, "--item", site.url("/book/0"), *fields)
    assert "not in the page's HTML" in said and "held on a second page" in said
    assert {(item["colour"], item["prize"]) for item in crawled(project)} == {(None, None)}


def test_a_pages_text_stays_text_and_the_source_passes_ruff(project, site):
    ruff = need(shutil.which("ruff", path=Path(sys.executable).parent), "the dev extra")
    label, title = """Say "hi" \\ 'x'""", '"""\nimport os # \x1b[2J\u202e' + "長" * 60
    open_shop(site, lambda book: f"<h1>{title}{book['isbn']}</h1><p>{label}: {book['author']}</p>")
    said = draft(project, site, "--field", "who's=Ann A")
    assert "\x1b" not in said and "\u202e" not in said
    for command in ["check"], ["format", "--check"]:
        subprocess.run([ruff, *command, "--isolated", "spiders/job.py"], check=True)
    assert [item["who's"] for item in crawled(project)] == [book["author"] for book in BOOKS]


def test_it_obeys_robots_txt_and_stays_on_the_site(project, site, new_site):
    other = new_site("127.0.0.2")
    open_shop(site)
    site.pages["/robots.txt"] = reply("User-agent: *\nDisallow: /book/1", content_type="text/plain")
    site.pages["/book/2"] = reply("", 302, location=other.url())
    assert "robots.txt bars" in draft(project, site)
    assert "/book/1" not in site.hits and not other.log


@pytest.mark.parametrize(
    ("page", "reason"),
    [
        (f"{MENU}<h1>About us</h1><p>We sell books.", "Found no list of records."),
        ("<div id=app></div><script src=/app.js></script>", "try again with --render"),
        (reply("", 403), "HTTP 403"),
        ("<p>" + "word " * 700_000, "too large to draft from"),
        ("<div>" * 20_000, "nests its elements"),
    ],
    ids=["no-list", "script", "refused", "huge", "deep"],
)
def test_without_a_list_it_says_so_and_writes_the_plain_spider(project, site, page, reason):
    site.pages["/"] = page
    assert reason in draft(project, site)
    assert "follow_all()" in Path("spiders/job.py").read_text()


def test_with_render_the_spider_uses_the_browser_too(project, site, chromium):
    cards = "".join(f"<li><h3><a href=/book/{n}>Book {n}</a></h3>" for n in range(3))
    site.pages = {f"/book/{n}": f"<h1>Book {n}</h1>" for n in range(3)}
    site.pages["/"] = f"<ul id=list></ul><script>list.innerHTML = '{cards}'</script>"
    draft(project, site, "--render")
    assert crawled(project) == expected(site, "title")[:3]


@pytest.mark.parametrize(
    "words", [["--field", "price"], ["--field", "url=a"], ["--item", "ftp://a/"]]
)
def test_a_mistake_is_refused_before_any_request(project, site, words):
    project.crawl("new", "job", site.url(), *words, code=2)
    assert not site.log and not Path("spiders").exists()


def test_a_shop_with_carts_sales_and_sold_out_products(project, site):
    def card(n):
        link = f"<a href=/book/{n}><img src=/a.png><h2>Book {n}</h2></a>"
        state = "outofstock" if n == 10 else "instock"
        return f"<li class='{state} product'>{link}<a class=button href=/?add-to-cart={n}>Add</a>"

    def record(n):
        now = f"<span class=amount>${BOOKS[n]['price']}</span>"
        on_sale = f"<del><span class=amount>$999</span></del> <ins>{now}</ins>"
        shown = "" if n in (2, 10) else f"<p class=price>{on_sale if n > 8 else now}</p>"
        related = f"<ul class=related><li><a href=/book/0>Other</a><p class=price>${n + 1}</p></ul>"
        return f"<div class=summary><h1>Book {n}</h1>{shown}</div>{related}"

    site.pages = {f"/book/{n}": record(n) for n in range(12)}
    site.pages["/"] = f"<ul>{''.join(map(card, range(8)))}</ul><a href=/?page=2>Next</a>"
    site.pages["/?page=2"] = f"<ul>{''.join(map(card, range(8, 12)))}</ul>"
    draft(project, site)
    stock = expected(site, "title", "price")
    stock[2]["price"] = stock[10]["price"] = None
    assert crawled(project) == stock and not any("cart" in path for path in site.hits)


def test_a_table_of_jobs_with_rows_that_some_lack(project, site):
    row = "<tr><td><a href=/firm/{0}>Firm {0}</a><td><a href=/book/{0}>Job {0}</a>"
    site.pages["/"] = f"<table>{''.join(map(row.format, range(8)))}</table>"
    for n in range(8):
        pay = f"<dt>Grade<dd>Level {n}" * (n % 3 == 0)
        site.pages[f"/book/{n}"] = (
            f"<h1>Job {n}</h1><dl><dt>Firm<dd>F{pay}<dt>Town<dd>Town {n}</dl>"
        )
    draft(project, site, "--item", site.url("/book/0"), "--field", "grade=Level 0")
    grades = [f"Level {n}" if n % 3 == 0 else None for n in range(8)]
    assert [item["grade"] for item in crawled(project)] == grades


def test_a_declared_price_that_the_page_shows_as_the_former_one_is_not_taken(project, site):
    def record(book):
        was = "999.00" if int(book["isbn"]) % 2 else None
        stated = {"@type": "Product", "offers": {"price": was or str(book["price"])}}
        former = f"<i class='original-price amount'>${was}</i>" if was else ""
        return (
            f"<script type=application/ld+json>{json.dumps(stated)}</script>"
            f"<h1>{book['title']}</h1>{former}<p class=now><i class=amount>${book['price']}</i></p>"
        )

    open_shop(site, record)
    draft(project, site)
    assert crawled(project) == expected(site, "title", "price")


def test_a_price_among_a_few_words(project, site):
    open_shop(
        site, lambda book: f"<h1>{book['title']}</h1><p class=deal>from ${book['price']} each"
    )
    draft(project, site)
    assert crawled(project) == expected(site, "title", "price")


def test_no_example_is_looked_for_on_another_page_than_the_one_given(project, site):
    open_shop(site)
    del site.pages["/book/9"]
    said = draft(project, site, "--item", site.url("/book/9"), "--field", "author=Ann B")
    assert "Could not read" in said and "/book/9" in said
    assert "author" not in Path("spiders/job.py").read_text()
