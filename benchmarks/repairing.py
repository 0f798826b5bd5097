"""How often `repair`'s first selector is right after a redesign of a real product page.

Each page becomes a small shop, whose products differ in title and price. A case is one field of
one shop, and is right only if the selector gives today's value on every page of it.
"""

import argparse
import copy
import importlib.util
import json
import logging
import lzma
import random
import re
import statistics
import string
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

import harness
from harness import crawl, job, python_site, scratch
from lxml import html
from lxml.html import HtmlElement

from crawler import parse_html

SHOWN = 8  # pages of a shop
HELD_OUT = 4
FIELDS = ("title", "price")
MARK = "benchmark-field"  # the old spider selects by this, and the redesign removes it
PRICE = re.compile(r"(?:[A-Z]{0,3} ?[$£€] ?)(\d{1,4}(?:\.\d\d)?)(?: [A-Z]{3})?")
WORDS = ("Alder", "Brisk", "Cobalt", "Dune", "Ember", "Fjord", "Grove", "Haven", "Iris", "Juniper")
# In a bare redesign, ids are renamed too, and metadata and data attributes are dropped.
REDESIGNS = ("usual", "bare")


class Template(NamedTuple):
    root: HtmlElement
    title: str
    price: str


class Product(NamedTuple):
    old_page: HtmlElement
    new_page: str
    before: dict[str, str]
    today: dict[str, str]


def repair(options: argparse.Namespace) -> None:
    if not options.wcxb.exists():
        raise SystemExit(f"{options.wcxb} is missing: give WCXB's pages with --wcxb")
    with lzma.open(options.wcxb) as lines:
        pages = [page for page in map(json.loads, lines) if page["type"] == "product"]
    # The rules were tuned on the other half.
    measure(pages[1::2], with_scrapling=bool(importlib.util.find_spec("scrapling")))


def measure(pages: list[dict[str, str]], *, with_scrapling: bool) -> None:
    templates = {page["id"]: found for page in pages if (found := template(page["html"]))}
    print(f"{len(templates)} of {len(pages)} product pages have a heading and a price after it")
    for redesign in REDESIGNS:
        right = Counter[tuple[str, str]]()
        seconds = []
        for name, found in templates.items():
            products = [*shop(found, f"{name} {redesign}", is_bare=redesign == "bare")]
            offered, took = first_selectors(products[:SHOWN])
            seconds.append(took)
            for field in FIELDS:
                right["crawler", field] += field in offered and all(
                    is_right(field, selected(product.new_page, offered[field]), product)
                    for product in products
                )
            for field in FIELDS if with_scrapling else ():
                held_out = products[SHOWN:]
                right["scrapling", field] += all(scrapling(field, one) for one in held_out)
        print(f"{redesign} redesign, {len(FIELDS) * len(templates)} cases")
        for tool in dict.fromkeys(tool for tool, _ in right):
            share = sum(right[tool, field] for field in FIELDS) / len(FIELDS) / len(templates)
            counts = ", ".join(f"{right[tool, field]} {field}s" for field in FIELDS)
            print(f"  {tool:10} {share:.1%} right: {counts}")
        median = statistics.median(seconds)
        print(f"  `crawl repair` takes: median {median:.2f} s, most {max(seconds):.2f} s")


def first_selectors(products: list[Product]) -> tuple[dict[str, dict[str, str]], float]:
    """What `crawl repair` offers first for each field after a held refresh, and its seconds."""
    pages = [html.tostring(product.old_page, encoding="unicode") for product in products]
    with python_site(lambda path: pages[int(path)]) as url, scratch() as folder:
        starts = " ".join(f"{url}{n}" for n in range(len(pages)))
        harness.measure(crawl(job("redesigned"), f"-aurls={starts}"), folder)
        pages[:] = [product.new_page for product in products]
        refresh = subprocess.run(
            crawl(job("redesigned"), "--refresh"), cwd=folder, capture_output=True
        )
        harness.expect(refresh.returncode in (4, 5), True, "a run that is held, or has blank items")
        started = time.perf_counter()
        offers = subprocess.check_output(crawl("repair", job("redesigned"), "--json"), cwd=folder)
        seconds = time.perf_counter() - started
    return {offer["field"]: offer for offer in reversed(json.loads(offers))}, seconds


def selected(page: str, offer: dict[str, str]) -> str | None:
    def parse(response):
        if offer["selector"]:
            yield {"value": response.get(offer["selector"], attr=offer["attr"])}
        else:  # a call of `schema` or `labelled`
            yield {"value": str(eval(offer["call"], {"response": response}))}

    return parse_html(parse, page).items[0]["value"]


def scrapling(field: str, product: Product) -> bool:
    """What `adaptive=True` does once a selector fails, with this very page's old element saved."""
    from scrapling import Selector

    logging.getLogger("scrapling").setLevel(logging.ERROR)
    page = copy.deepcopy(product.old_page)
    element = marked(page, field)
    unmark(page)
    found = Selector(product.new_page).relocate(element)
    return bool(found) and is_right(field, found[0].text_content(), product)


def is_right(field: str, text: str | None, product: Product) -> bool:
    """By a rule of its own, so that a fault in the engine's matching cannot pass for a success."""
    text = " ".join((text or "").split())
    wanted = product.today[field]
    if field == "title":
        return wanted in text and len(text) <= len(wanted) + 40
    return [*map(float, re.findall(r"\d+(?:\.\d+)?", text))] == [float(wanted)]


def template(page: str) -> Template | None:
    """The title is the first h1 with text, and the price is the first that follows it."""
    root = html.document_fromstring(page.encode(), html.HTMLParser(encoding="utf-8"))
    title = next((h1 for h1 in root.iter("h1") if len(text_of(h1)) > 3), None)
    if title is None:
        return None
    for element in title.xpath("following::*[not(ancestor-or-self::*[name() = 'template'])]"):
        found = PRICE.fullmatch(text_of(element))
        is_innermost = found and not any(PRICE.fullmatch(text_of(child)) for child in element)
        if found and is_innermost and float(found[1]) and element.tag not in ("script", "option"):
            title.set(MARK, "title")
            element.set(MARK, "price")
            return Template(root, text_of(title), found[1])
    return None


def text_of(element: HtmlElement) -> str:
    return " ".join(element.text_content().split()) if isinstance(element.tag, str) else ""


def marked(root: HtmlElement, field: str) -> HtmlElement:
    return root.xpath(f"//*[@{MARK}='{field}']")[0]


def unmark(root: HtmlElement) -> None:
    for element in root.xpath(f"//*[@{MARK}]"):
        del element.attrib[MARK]


def shop(found: Template, seed: str, *, is_bare: bool) -> Iterator[Product]:
    """A quarter of the prices change overnight, and the old one is then shown as the decoy."""
    chance = random.Random(seed)
    for number in range(SHOWN + HELD_OUT):
        cents = chance.randrange(1000, 40_000)
        before = {"title": " ".join(chance.sample(WORDS, 3)), "price": f"{cents / 100:.2f}"}
        today = before
        decoy = f"{cents * 1.3 / 100:.2f}" if chance.random() < 0.5 else None
        if number % 4 == 1:
            today = before | {"price": f"{cents * 0.8 / 100:.2f}"}
            decoy = before["price"]
        page = filled(found, today)
        redesign(page, seed, decoy, is_bare=is_bare)
        yield Product(filled(found, before), html.tostring(page, encoding="unicode"), before, today)


def filled(found: Template, values: dict[str, str]) -> HtmlElement:
    """The values change wherever the page repeats them, as in its metadata."""
    root = copy.deepcopy(found.root)
    whole = re.escape(found.price.removesuffix(".00"))
    # A bare whole number might be anything, such as a width.
    price = re.compile(
        rf"(?<![\d.]){whole}(?![\d.])"
        if "." in whole
        else rf"(?<![\d.]){whole}\.00?(?!\d)|(?<=[$£€]){whole}(?![\d.,])"
    )

    def changed(text: str) -> str | None:
        new = price.sub(values["price"], text.replace(found.title, values["title"]))
        # lxml reads control characters, but sets none.
        return None if new == text else re.sub(r"[\x00-\x08\x0b-\x1f]", " ", new)

    wording = text_of(marked(root, "price")).replace(found.price, values["price"])
    for element in root.iter("*"):
        for part in ("text", "tail"):
            if new := changed(getattr(element, part) or ""):
                setattr(element, part, new)
        for name, text in element.items():
            if name != "class" and (new := changed(text)):
                element.set(name, new)
    for field, text in (("title", values["title"]), ("price", wording)):
        element = marked(root, field)
        element[:] = []
        element.text = text
    return root


def redesign(root: HtmlElement, seed: str, decoy: str | None, *, is_bare: bool) -> None:
    """The same for every page of a shop, apart from the decoy."""
    chance = random.Random(seed)
    names = dict[str, str]()

    def renamed(name: str) -> str:
        if name not in names:
            letters = random.Random(f"{seed} {name}").choices(string.ascii_lowercase + "0123", k=6)
            names[name] = f"c{''.join(letters)}"
        return names[name]

    rename(root, renamed, is_bare=is_bare)
    for field in FIELDS:
        element = marked(root, field)
        for ancestor in [*element.iterancestors()][:3]:
            if ancestor.tag != "html" and chance.random() < 0.5:
                ancestor[:] = chance.sample([*ancestor], len(ancestor))
        for layer in range(chance.randint(1, 2)):
            tag = "div" if field == "title" else "span"
            wrapper = html.Element(tag, {"class": renamed(f"{field} {layer}")})
            element.addprevious(wrapper)
            wrapper.append(element)
    add_decoy(marked(root, "price"), decoy, chance, renamed("decoy"))
    unmark(root)


def rename(root: HtmlElement, renamed: Callable[[str], str], *, is_bare: bool) -> None:
    for element in [*root.iter("*")]:
        if "class" in element.attrib:
            element.set("class", " ".join(map(renamed, element.get("class").split())))
        if is_bare:
            strip(element)
            if "id" in element.attrib:
                element.set("id", renamed(element.get("id")))


def strip(element: HtmlElement) -> None:
    for name in [*element.attrib]:
        if name.startswith(("data-", "item")) or (name == "content" and element.tag == "meta"):
            del element.attrib[name]


def add_decoy(price: HtmlElement, amount: str | None, chance: random.Random, name: str) -> None:
    """It has the price's tag and classes, and either one more class or a `del` around it."""
    is_struck = chance.random() < 0.5
    comes_first = chance.random() < 0.75
    if amount is None:
        return
    decoy = html.Element(price.tag, {"class": price.get("class", "")})
    decoy.text = re.sub(r"\d+\.\d\d", amount, price.text)
    if is_struck:
        inner = decoy
        decoy = html.Element("del")
        decoy.append(inner)
    else:
        decoy.classes.add(name)
    (price.addprevious if comes_first else price.addnext)(decoy)
