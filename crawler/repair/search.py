"""Finding the rules that give a field's known values on most pages.

Candidates come from one page at a time and are tried on all. The next page to draw them from is
one on which the best so far is wrong, since it shows what that selector must be told apart from.
"""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from selectolax.lexbor import LexborNode

from crawler.repair import hooks, selectors, values
from crawler.repair.pages import ParsedPage, Place
from crawler.repair.rules import Rule, Way
from crawler.repair.values import Fit, Value

_SOURCES = 5  # pages from which candidates are drawn
_PROBES = 3  # values that are looked for on a page that has several
_PLACES = 10  # of one value
_MOST_HOLDERS = 200
_COMPARED = 40  # of a page's values

# These are in the units of a hook's cost.
_WHOLE_AGREEMENT = 60.0
_MISFIT = {Fit.EXACT: 0.0, Fit.CLEANED: 0.3, Fit.PART: 3.5}
_ECHO = 2.0  # an attribute such as `alt` usually repeats a text that is the real thing
_WRAPPER = 1.0  # on another day it may hold more, such as a second price
_DECLARED = 0.0
_LABELLED = 1.0
_UNMARKED = 2.0  # a label that only stands beside its value, and so may be another value
_NOT_A_SELECTOR = 5.0  # to someone who is mending a call that takes one
_FORMER = 25.0  # yesterday's price, struck out, agrees just where the true one has changed


class Example(NamedTuple):
    page: ParsedPage
    values: list[object]  # the field's, in each item that the page gave


class Finding(NamedTuple):
    rule: Rule
    agrees: int
    of: int
    merit: float


class _Known(NamedTuple):
    page: ParsedPage
    values: list[Value]


class Candidate(NamedTuple):
    rule: Rule
    cost: float
    fit: Fit  # on the page that it was made for
    place: Hashable  # the same for all the ways to one element


class _Trial(NamedTuple):
    candidate: Candidate
    shares: list[float]  # of each page's values, how many it gives
    flukes: int  # pages on which it agrees by way of an element unlike its usual one

    @property
    def merit(self) -> float:
        agreement = (sum(self.shares) - self.flukes / 2) / len(self.shares)
        is_selector = self.candidate.rule.way is Way.SELECTOR
        cost = self.candidate.cost + (0 if is_selector else _NOT_A_SELECTOR)
        return _WHOLE_AGREEMENT * agreement - cost

    @property
    def is_certain(self) -> bool:
        return min(self.shares) == 1 and not self.flukes and self.candidate.cost < _FORMER


def best(
    field: str, examples: list[Example], has_time: Callable[[], bool] = lambda: True
) -> list[Finding]:
    """Best first, and one for each element. Each agrees on at least half of the pages."""
    known = [_Known(page, values.of_field(_flat(given))) for page, given in examples]
    known = [one for one in known if one.values]
    is_many = any(len(one.values) > 1 for one in known)
    needed = max((len(known) + 1) // 2, min(len(known), 2))
    trials: list[_Trial] = []
    tried: set[Rule] = set()
    unused = [*range(len(known))]
    while unused and len(known) - len(unused) < _SOURCES and has_time():
        source = known[unused.pop(0)]
        for candidate in candidates(
            field, source.page, source.values, is_many=is_many, has_time=has_time
        ):
            if not has_time():
                break
            name = candidate.rule
            if name not in tried and (shares := _shares(candidate, known, is_many, needed)):
                flukes = 0 if is_many else _flukes(candidate, known, shares)
                trials.append(_Trial(candidate, shares, flukes))
            tried.add(name)
        trials.sort(key=lambda trial: (-trial.merit, len(trial.candidate.rule.name)))
        if trials:
            unused.sort(key=trials[0].shares.__getitem__)
            if trials[0].is_certain:
                break
    return [*_findings(trials)]


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """Best first, with each rule once."""
    found: dict[Rule, Finding] = {}
    for finding in sorted(findings, key=lambda one: -one.merit):
        found.setdefault(finding.rule, finding)
    return [*found.values()]


def _flat(given: list[object]) -> list[object]:
    return [member for one in given for member in (one if isinstance(one, list) else [one])]


def _findings(trials: list[_Trial]) -> Iterator[Finding]:
    """Another way to the same element is no real choice. Nor is one that is far worse.

    One that gives more than the value is left out if any gives just that.
    """
    close = [trial for trial in trials if trial.merit > trials[0].merit - _FORMER / 2]
    places = set()
    for trial in [one for one in close if one.candidate.fit > Fit.PART] or close:
        if trial.candidate.place not in places:
            places.add(trial.candidate.place)
            agrees = sum(map(_agrees, trial.shares))
            yield Finding(trial.candidate.rule, agrees, len(trial.shares), trial.merit)


def candidates(
    field: str,
    page: ParsedPage,
    known: list[Value],
    *,
    is_many: bool = False,
    has_time: Callable[[], bool] = lambda: True,
) -> Iterator[Candidate]:
    """The rules that give these values on this one page."""
    if not is_many:
        yield from _by_meaning(page, known[0])
    count = len(known)

    def promise(holder: tuple[Place, Fit]) -> float:
        place, fit = holder
        return _penalty(place, fit) + hooks.of(place.node, field)[0].cost / 2

    for value in known[:: max(1, count // _PROBES)][:_PROBES]:
        holders = sorted(page.holders(value), key=lambda holder: -holder[1])[:_MOST_HOLDERS]
        for place, fit in sorted(holders, key=promise)[:_PLACES]:
            if not has_time():
                return
            for hook in selectors.leading_to(place, page, field, count=count if is_many else None):
                cost = hook.cost + _penalty(place, fit)
                rule = Rule(Way.SELECTOR, hook.css, place.attr)
                yield Candidate(rule, cost, fit, (place.node.mem_id, place.attr))


def _by_meaning(page: ParsedPage, value: Value) -> Iterator[Candidate]:
    """What the page declares, or labels, outlasts a change of its looks."""
    near = dict.fromkeys(page.labels_near(value.to_search_for))
    for rule in (*page.declared, *islice(near, _MOST_HOLDERS)):
        text = next(page.texts(rule), "")
        if not (fit := page.fit(value, text, rule.detail)):
            continue
        if rule.way is Way.SCHEMA:
            cost = _DECLARED + 0.1 * (rule.detail or "").count(".")
        else:
            cost = _LABELLED + (0 if page.is_marked_as_label(rule.name) else _UNMARKED)
            cost += _UNMARKED if re.search(r"\d", rule.name) else 0
            cost += _FORMER if hooks.says_former(rule.name) else 0
        yield Candidate(rule, cost + _MISFIT[fit], fit, rule.way)


def _penalty(place: Place, fit: Fit) -> float:
    """What any selector for this place costs, besides its hooks."""
    penalty = _MISFIT[fit]
    if _is_former(place.node):
        penalty += _FORMER
    if place.attr is None and any(child.is_element_node for child in place.node.iter()):
        penalty += _WRAPPER
    if place.attr in ("alt", "title", "aria-label", "placeholder"):
        penalty += _ECHO
    return penalty


def _is_former(node: LexborNode) -> bool:
    return any(map(hooks.is_former, [node, *selectors.ancestors(node, 2)]))


def _flukes(candidate: Candidate, known: list[_Known], shares: list[float]) -> int:
    """A selector that slips to the old price when there is one agrees for the wrong reason."""
    if (rule := candidate.rule).way is not Way.SELECTOR:
        return 0
    pages = (one.page for one, share in zip(known, shares, strict=True) if _agrees(share))
    looks = Counter(
        (node.tag, re.sub(r"\d+", "", node.attrs.get("class") or ""), _is_former(node))
        for page in pages
        if (node := page.first(rule.name, rule.detail))
    )
    return looks.total() - max(looks.values(), default=0)


def _shares(
    candidate: Candidate, known: list[_Known], is_many: bool, needed: int
) -> list[float] | None:
    """None as soon as it cannot agree on enough pages."""
    shares = []
    spare = len(known) - needed
    for one in known:
        share = _share(candidate, one, is_many)
        shares.append(share)
        spare -= not _agrees(share)
        if spare < 0:
            return None
    return shares


def _agrees(share: float) -> bool:
    return share > 0.5


def _share(candidate: Candidate, known: _Known, is_many: bool) -> float:
    """A match too many counts like a value too few. Order does not, since cards move about."""
    page = known.page
    rule = candidate.rule
    texts = page.texts(rule)
    attr = rule.detail
    found = [*islice(texts, 2 * len(known.values) if is_many else 1)]
    count = len(found)
    compared = known.values[:_COMPARED]
    for value in compared:
        fits = (at for at, text in enumerate(found) if page.fit(value, text, attr))
        if (at := next(fits, None)) is not None:
            del found[at]
    matched = (count - len(found)) * len(known.values) / len(compared)
    return min(matched, count) / max(count, len(known.values))
