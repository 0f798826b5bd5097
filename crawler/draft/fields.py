"""A field's rule, from its value on one page. The other pages decide among the rules that fit."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import chain, islice
from typing import Any, NamedTuple

from selectolax.lexbor import LexborNode

from crawler.extract.prices import price
from crawler.repair import search, selectors, values
from crawler.repair.pages import ParsedPage, Place
from crawler.repair.rules import Rule, Way
from crawler.repair.search import Candidate
from crawler.repair.values import Fit, Value

# These are in the units of a rule's cost.
_FOUND = 10.0  # for giving a value on every other page
_ALIKE = 6.0  # for values that look like the example
_AGREED = 3.0  # for values that other rules give too
_VARIED = 3.0  # for values that differ from page to page, as a menu's do not
_AMBIGUOUS = 3.0  # for a price's selector whose other matches win where the first is missing
_BY_CHANCE = 3.0  # for a selector that one page cannot vouch for

_COMPARED = 5  # ancestors
_MOST_PRICES = 300
_UNTELLING = re.compile(r"(?:head\W+)?title.*|(?:(?:a|b|div|font|li|p|span|strong|td)\b[ >]*)+")
# These mostly equal the price that a buyer pays, but not always.
_ANOTHER_PRICE = re.compile(r"(?i)\b(?:excl?|net|list|regular)\b")
_OF_PRICES = re.compile(r"(?i)(?<![a-z])(?:price|cost|preis|prix|precio)(?![a-z])")
_NOT_OF_PRICES = re.compile(r"(?i)currency|range|type|unit")


class Reading(NamedTuple):
    """A rule, and what is done with the text that it gives."""

    rule: Rule
    is_price: bool = False
    is_own_text: bool = False  # only the element's first text, without its children's
    prefix: str = ""
    suffix: str = ""

    @property
    def selector(self) -> Rule:
        return self.rule._replace(name=f"{self.rule.name}::text") if self.is_own_text else self.rule

    @property
    def is_trimmed(self) -> bool:
        return bool(self.is_own_text or self.prefix or self.suffix)

    @property
    def takes_element(self) -> bool:
        """So that `price` can pass over a former price, though no page that was read had one."""
        return self.is_price and self.rule.way is Way.SELECTOR and self.rule.detail is None

    def value(self, page: ParsedPage) -> Any:
        if self.takes_element:
            return price(page.first(self.rule.name, None))
        found = page.read(self.selector)
        if self.is_price:
            return None if isinstance(found, list | dict) else price(found)
        if self.is_trimmed and isinstance(found, str):
            return found.strip().removeprefix(self.prefix).removesuffix(self.suffix) or None
        return found or None


class Field(NamedTuple):
    name: str
    reading: Reading | None
    values: list[Any]  # on each page that was read
    doubt: str = ""  # why it has no reading

    @property
    def found(self) -> int:
        return sum(value is not None for value in self.values)


def by_example(name: str, example: str, source: ParsedPage, pages: Sequence[ParsedPage]) -> Field:
    """`source` is one of the pages."""
    others = [page for page in pages if page is not source]
    costs = dict(sorted(_readings(name, example, source), key=lambda pair: -pair[1]))
    if not costs:
        return Field(name, None, [None] * len(pages), "its example is not in the page's HTML")
    given = {reading: [_confirmed(reading, source, page) for page in others] for reading in costs}
    if any(one.rule.way is not Way.SELECTOR and any(given[one]) for one in costs):
        # Where a row is missing, its position holds another field's value.
        costs = {one: cost for one, cost in costs.items() if ":nth-" not in one.rule.name}
    votes = Counter[tuple[int, str]]()
    for outcome in {tuple(map(str, found)) for found in given.values()}:
        votes.update(enumerate(outcome))

    def merit(reading: Reading) -> float:
        own = reading.value(source)
        found = given[reading]
        total = _VARIED * any(one not in (None, own) for one in found) - costs[reading]
        if reading.is_price and any(_is_ambiguous(reading.rule, page) for page in pages):
            total -= _AMBIGUOUS
        for place, value in enumerate(found):
            if value is not None:
                agreed = min(votes[place, str(value)] - 1, 2) / 2
                total += (_FOUND + _ALIKE * _likeness(own, value) + _AGREED * agreed) / len(others)
        return total

    best = max(costs, key=merit)
    if others and all(value is None for value in given[best]):
        return Field(name, None, [None] * len(pages), "no rule for it held on a second page")
    return Field(name, best, [best.value(page) for page in pages])


def _confirmed(reading: Reading, source: ParsedPage, page: ParsedPage) -> Any:
    """Its value, unless that is a price from another part of the page, as of a related product."""

    def place(page: ParsedPage) -> list[str | None]:
        node = page.first(reading.rule.name, reading.rule.detail)
        return [one.tag for one in selectors.ancestors(node, _COMPARED)] if node else []

    def has_currency(page: ParsedPage) -> bool:
        return values.has_price(str(page.read(reading.rule)))

    if reading.takes_element and has_currency(source) and not has_currency(page):
        return None  # any number would pass for a price
    may_stray = reading.is_price and any(_is_ambiguous(reading.rule, one) for one in (source, page))
    return None if may_stray and place(page) != place(source) else reading.value(page)


def _is_ambiguous(rule: Rule, page: ParsedPage) -> bool:
    return rule.way is Way.SELECTOR and len({*islice(page.texts(rule), 5)}) > 1


def _whole_prices(name: str, amount: Decimal | None, page: ParsedPage) -> Iterator[Candidate]:
    """The elements that are named as a price, and that also have room for a former one."""
    named = page.nodes("body :is([class*=price i], [id*=price i])")[:_MOST_PRICES]
    for node in islice((one for one in named if is_small(one, 25) and price(one) == amount), 5):
        for hook in selectors.leading_to(Place(node, None), page, name, count=None):
            yield Candidate(Rule(Way.SELECTOR, hook.css), hook.cost - 1, Fit.CLEANED, node.mem_id)


def is_small(node: LexborNode, elements: int) -> bool:
    return node.tag not in ("script", "style", "option") and not [
        *islice(node.traverse(), elements, elements + 1)
    ]


def means_price(name: str, example: str) -> bool:
    is_named = _OF_PRICES.search(name) and not _NOT_OF_PRICES.search(name)
    return values.is_price(example) or bool(is_named and price(example) is not None)


def _readings(name: str, example: str, page: ParsedPage) -> Iterator[tuple[Reading, float]]:
    """Each gives the example on this page, and nothing more."""
    is_price = means_price(name, example)
    value = Value(str(price(example)) if is_price else example)
    wholes = _whole_prices(name, price(example), page) if is_price else ()
    for rule, cost, fit, _ in chain(search.candidates(name, page, [value]), wholes):
        if rule.way is Way.SELECTOR and _UNTELLING.fullmatch(rule.name):
            cost += _BY_CHANCE
        if is_price:
            if (reading := Reading(rule, is_price=True)).value(page) == price(example):
                yield reading, cost + _BY_CHANCE * bool(_ANOTHER_PRICE.search(rule.name))
        elif _is_same(Reading(rule).value(page), value, fit):
            yield Reading(rule), cost
        elif rule.way is not Way.SCHEMA:
            yield from ((reading, cost) for reading in _trimmed(rule, example, page))


def _is_same(found: Any, value: Value, fit: Fit) -> bool:
    """A number that is only spelled otherwise, as "007" for "7", is another text."""
    text = str(found[0] if isinstance(found, list) and found else found)
    return values.plain(text) == value.plain or (fit is Fit.CLEANED and not text.isdecimal())


def _trimmed(rule: Rule, example: str, page: ParsedPage) -> Iterator[Reading]:
    own = Reading(rule, is_own_text=True)
    if rule.way is Way.SELECTOR and rule.detail is None and own.value(page) == example:
        yield own
        return
    prefix, found, suffix = str(page.read(rule)).strip().partition(example)
    if found and not re.search(r"\d", prefix + suffix):  # digits are the record's own
        yield Reading(rule, prefix=prefix, suffix=suffix)


def _likeness(one: Any, other: Any) -> float:
    """From 0 to 1, by their lengths and the kinds of character that they have."""
    if not (isinstance(one, str) and isinstance(other, str)):
        return float(type(one) is type(other))
    kinds = [
        {re.sub(r"[^\W\d]", "a", re.sub(r"\d", "0", c)) for c in text[:200]}
        for text in (one, other)
    ]
    shared = len(kinds[0] & kinds[1]) / len(kinds[0] | kinds[1])
    has_same_letters = ("a" in kinds[0]) == ("a" in kinds[1])
    lengths = min(len(one), len(other)) / max(len(one), len(other))
    return (shared + has_same_letters + min(1, 2 * lengths)) / 3
