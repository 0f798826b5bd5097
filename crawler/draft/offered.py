"""The fields that a site's records clearly offer, with no example to go by."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from selectolax.lexbor import LexborNode

from crawler.draft import fields
from crawler.draft.fields import Field, Reading
from crawler.extract.prices import price
from crawler.extract.text import text_of
from crawler.repair import hooks, selectors, values
from crawler.repair.pages import ParsedPage
from crawler.repair.rules import Rule, Way

_MOST_ELEMENTS = 6000  # after the title, among which a price is looked for
_COMPARED = 3  # pages, whose prices are looked at
_FEW = 4  # elements of one kind; more are the prices of a list
_LIKELY = 0.3
_PLAIN = 1.5
_HEADINGS = "body :is(h1, h2, h3, [class*=title i], [class*=name i]):not(a, a *)"
_MOST_HEADINGS = 500
_SMALL = 8  # elements within a title or a price
_NEAR = 150  # elements from the title, at which a price is half as likely to be its own


def _of_product(path: str) -> Rule:
    return Rule(Way.SCHEMA, "Product", path)


def _labelled(*labels: str) -> list[Rule]:
    return [Rule(Way.LABEL, label) for label in labels]


# For each field, the rules to try in turn.
_USUAL = {
    "title": [
        _of_product("name"),
        Rule(Way.SELECTOR, "h1"),
        Rule(Way.SELECTOR, "main h1"),
        Rule(Way.SCHEMA, "Article", "headline"),
        Rule(Way.SELECTOR, 'meta[property="og:title"]', "content"),
        Rule(Way.SELECTOR, "h2"),
        Rule(Way.SELECTOR, "title"),
    ],
    "price": [
        *map(_of_product, ("offers.price", "offers.priceSpecification.price", "offers.lowPrice")),
        Rule(Way.SCHEMA, "Offer", "price"),
    ],
    "currency": [_of_product("offers.priceCurrency"), Rule(Way.SCHEMA, "Offer", "priceCurrency")],
    "sku": [_of_product("sku"), *_labelled("SKU")],
    "upc": _labelled("UPC"),
    "isbn": [Rule(Way.SCHEMA, "Book", "isbn"), *_labelled("ISBN", "ISBN-13")],
    "brand": [_of_product("brand.name")],
    "availability": [_of_product("offers.availability")],
    "author": [Rule(Way.SCHEMA, "Article", "author.name"), Rule(Way.SELECTOR, "a[rel=author]")],
    "published": [
        Rule(Way.SCHEMA, "Article", "datePublished"),
        Rule(Way.SELECTOR, "article time", "datetime"),
    ],
}
_OF_ONE_RECORD = ("title", "sku", "upc", "isbn")  # so no two pages should have the same
_OF_ANOTHER = re.compile(
    r"(?i)cart(?!.*(?:add|form))|basket|ship|deliver|sav(?:e|ing)|related|recommend|similar|"
    r"install?ment|month|total|unit|per-|upsell|carousel"
)


class _Shown(NamedTuple):
    """An amount on a page."""

    likelihood: float  # that it is the price of the page's subject
    text: str
    is_former: bool = False


def of(pages: Sequence[ParsedPage]) -> Iterator[Field]:
    for name, rules in _USUAL.items():
        readings = (Reading(rule, is_price=name == "price") for rule in rules)
        tried = [Field(name, one, [one.value(page) for page in pages]) for one in readings]
        tried = [*filter(_is_sound, tried)]
        if name == "price":
            tried = [field for field in tried if not _is_belied(field, pages)]
            if all(field.found < len(pages) for field in tried):
                tried += filter(_is_sound, filter(None, [_shown_price(pages)]))
        if tried:
            yield max(tried, key=lambda field: field.found)


def _is_sound(field: Field) -> bool:
    found = [value for value in field.values if value]
    if 2 * len(found) <= len(field.values) or any(isinstance(one, dict | list) for one in found):
        return False
    return field.name not in _OF_ONE_RECORD or 2 * len(set(found)) > len(found)


def _is_belied(declared: Field, pages: Sequence[ParsedPage]) -> bool:
    """Whether pages show other prices, as when they declare one without tax or before a sale."""
    differs = []
    for page, value in zip(pages[:_COMPARED], declared.values, strict=False):
        shown = [*_prices(page)]
        current = {price(one.text): one.likelihood for one in sorted(shown) if not one.is_former}
        if 2 * current.get(value, 0) >= max(current.values(), default=0):
            differs.append(False)
        elif any(one.is_former and price(one.text) == value for one in shown):
            return True
        else:
            is_misread = value and value / 1000 in current  # "20.500" may be either
            differs.append(bool(is_misread) or max(current.values()) >= _PLAIN)
    return all(differs[:2])


def _shown_price(pages: Sequence[ParsedPage]) -> Field | None:
    """The example is the plainest price. One on sale is best, since most rules misread those."""
    examples = []
    for page in pages[:_COMPARED]:
        shown = [*_prices(page)]
        if best := max((one for one in shown if not one.is_former), default=None):
            is_on_sale = any(one.is_former and one.likelihood >= best.likelihood for one in shown)
            examples.append((best.likelihood * (1.5 if is_on_sale else 1), best.text, page))
    if not examples:
        return None
    _, example, source = max(examples, key=lambda one: one[0])
    return fields.by_example("price", example, source, pages)


def _prices(page: ParsedPage) -> Iterator[_Shown]:
    elements = page.nodes("body *")
    kinds = Counter(map(_kind, elements))
    title = _title(page)
    start = next((n for n, one in enumerate(elements) if title and one.mem_id == title.mem_id), 0)
    for place, node in enumerate(elements[: start + _MOST_ELEMENTS]):
        raw = node.text() if fields.is_small(node, _SMALL) else ""
        if not re.search(r"\d", raw) or len(text := text_of(node, is_xml=False)) > 30:
            continue
        around = [node, *selectors.ancestors(node, 6)]
        names = [*map(_names, around)]
        is_named = any("price" in one for one in names[:2])
        weight = _currency_weight(text)
        if not (weight or (is_named and re.fullmatch(r"\d[\d\s.,]*", text))):
            continue
        if "%" in text or not re.search("[1-9]", text):
            continue
        if any(one.tag in ("header", "nav", "footer", "a") for one in around):
            continue
        is_former = any(map(hooks.is_former, around[:3]))
        if node.css_first("sup, del, s") or not values.is_price(text):
            amount = price(text if is_former else node)  # as it is read, not as its bare text is
            if amount is None:
                continue
            text = f"${amount}" if weight else text
        distance = place - start if place >= start else 3 * (start - place)
        likelihood = (is_named + weight) / (1 + distance / _NEAR)
        is_of_another = _OF_ANOTHER.search(" ".join(names[:4])) or kinds[_kind(node)] > _FEW
        if (likelihood := likelihood / (3 if is_of_another else 1)) >= _LIKELY:
            yield _Shown(likelihood, text, is_former)


def _currency_weight(text: str) -> float:
    """An amount among a few words, as in "from $5 each", is less surely the price."""
    if values.is_price(text):
        return 1.0
    has_one_number = len(re.findall(r"\d[\d.,]*", text)) == 1
    return 0.5 if has_one_number and values.has_price(text) and not _OF_ANOTHER.search(text) else 0


def _title(page: ParsedPage) -> LexborNode | None:
    """The heading that the page's own title repeats, since an `h1` may be the shop's logo."""
    stated = page.get('meta[property="og:title"]', attr="content") or page.get("title", "")
    stated = values.plain(stated)
    small = (one for one in page.nodes(_HEADINGS)[:_MOST_HEADINGS] if fields.is_small(one, _SMALL))
    headings = [one for one in small if one.text().strip()]

    def repeated(heading: LexborNode) -> int:
        text = values.plain(heading.text())
        return len(text) if text in stated and 3 * len(text) > len(stated) else 0

    best = max(headings, key=lambda one: (repeated(one), one.tag == "h1"), default=None)
    return best if best and (repeated(best) or best.tag == "h1") else None


def _names(node: LexborNode) -> str:
    return f"{node.attrs.sget('class')} {node.attrs.sget('id')}".lower()


def _kind(node: LexborNode) -> tuple[str | None, ...]:
    return (
        node.tag,
        node.attrs.get("class"),
        node.parent.attrs.get("class") if node.parent else None,
    )
