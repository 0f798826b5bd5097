"""The fields that a site's records clearly offer, with no example to go by."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from selectolax.lexbor import LexborNode

from crawler.draft import fields
from crawler.draft.fields import Field, Reading
from crawler.extract.prices import price
from crawler.extract.text import text_of
from crawler.repair import hooks, selectors, values
from crawler.repair.pages import ParsedPage
from crawler.repair.rules import Rule, Way

_MOST_ELEMENTS = 6000  # after the title, among which a price is looked for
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
    """Whether the first pages plainly show other prices, as when they declare one without tax."""
    for page, value in zip(pages[:2], declared.values, strict=False):
        shown = [*_prices(page)]
        amounts = {price(text) for _, text in shown}
        is_misread = value and value / 1000 in amounts  # "20.500" may be either
        if value in amounts or not (is_misread or max(shown, default=(0, ""))[0] >= _PLAIN):
            return False
    return True


def _shown_price(pages: Sequence[ParsedPage]) -> Field | None:
    """The page that shows its price most plainly gives the example."""
    seen = [(*found, page) for page in pages[:3] if (found := max(_prices(page), default=None))]
    if not seen:
        return None
    _, example, source = max(seen, key=lambda one: one[0])
    return fields.by_example("price", example, source, pages)


def _prices(page: ParsedPage) -> Iterator[tuple[float, str]]:
    """Each amount, after how likely it is to be that of the page's subject."""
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
        has_currency = values.is_price(text)
        if not (has_currency or (is_named and re.fullmatch(r"\d[\d\s.,]*", text))):
            continue
        if node.css_first("sup, del, s"):
            text = f"${price(node)}"  # as it is read, and not as its bare text would be
        if any(map(hooks.is_former, around[:3])) or "%" in text or not re.search("[1-9]", text):
            continue
        if any(one.tag in ("header", "nav", "footer", "a") for one in around):
            continue
        distance = place - start if place >= start else 3 * (start - place)
        likelihood = (is_named + has_currency) / (1 + distance / _NEAR)
        is_of_another = _OF_ANOTHER.search(" ".join(names[:4])) or kinds[_kind(node)] > _FEW
        if (likelihood := likelihood / (3 if is_of_another else 1)) >= _LIKELY:
            yield likelihood, text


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
