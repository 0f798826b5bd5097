"""Drafting a spider from a listing and a few of its records. The engine never imports this."""

from typing import Any, NamedTuple

from crawler.draft import fields, lists, offered, sampling, source
from crawler.draft.fields import Field
from crawler.draft.sampling import Order as Order
from crawler.draft.sampling import Sample
from crawler.repair.pages import ParsedPage
from crawler.repair.values import Value
from crawler.text.units import count

_KEYS = ("sku", "upc", "isbn", "id")


class Draft(NamedTuple):
    source: str
    remarks: list[str]  # on how it went
    fields: list[Field] = []
    items: list[dict[str, Any]] = []  # those of the pages that were read


def write(name: str, order: Order) -> Draft:
    sample = sampling.take(order)
    records = [sample.records[rank] for rank in sorted(sample.records)]
    lacks_item = bool(order.item) and 0 not in sample.records  # which has the examples
    if lacks_item or not (sample.listing and records):
        remarks = [_why_not(sample, order), "This spider stores the title of every page instead."]
        return Draft(source.plain(name, order.url, render=order.render), remarks)
    found = _fields(order, [page for _, page in records])
    selector = sample.listing.selector
    items = [
        {"url": url} | {field.name: field.values[place] for field in found}
        for place, (url, _) in enumerate(records)
    ]
    text = source.drafted(name, order.url, selector, found, _key(found), render=order.render)
    return Draft(text, [_of_listing(sample, selector), *_troubles(sample)], found, items)


def _fields(order: Order, pages: list[ParsedPage]) -> list[Field]:
    """A field that the user names takes the place of an offered one."""
    found = {field.name: field for field in offered.of(pages)}
    if not order.examples:
        return [*found.values()]

    def shown(page: ParsedPage) -> int:
        examples = map(Value, order.examples.values())
        return sum(next(page.holders(example), None) is not None for example in examples)

    page = pages[0] if order.item else max(pages, key=shown)
    for name, example in order.examples.items():
        found[name] = fields.by_example(name, example, page, pages)
    return [*found.values()]


def _key(found: list[Field]) -> str | None:
    for field in found:
        is_unique = len({*map(str, field.values)}) == field.found == len(field.values) > 1
        if field.name.lower() in _KEYS and is_unique:
            return field.name
    return None


def _of_listing(sample: Sample, selector: str) -> str:
    assert sample.first
    said = f"The page lists {count(len(lists.urls_of(sample.first, selector)), 'record')}"
    if not sample.second:
        return f"{said}, and no next page was read."
    return f"{said}, and its next page {len(lists.urls_of(sample.second, selector))}."


def _troubles(sample: Sample) -> list[str]:
    return [f"Could not read {trouble}" for trouble in sample.troubles[:3]]


def _why_not(sample: Sample, order: Order) -> str:
    if sample.listing or not sample.first:
        return next(iter(_troubles(sample)), f"Could not read {order.url}")
    if not order.render and sample.first.nodes("script"):
        return "Found no list of records. If a script builds it, try again with --render."
    wanted = " like the one given with --item" if order.item else ""
    return f"Found no list of records{wanted}."
