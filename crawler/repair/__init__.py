"""Selectors that give a lost field's last accepted values on today's pages."""

import time
from collections import defaultdict
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

from crawler.errors import Fail
from crawler.records.page import Page
from crawler.records.state import JobState, Selector
from crawler.repair import search
from crawler.repair.pages import ParsedPage
from crawler.repair.rules import Rule, Way
from crawler.repair.search import Example, Finding
from crawler.store import Loss, Sample, Store
from crawler.text.units import count

_OFFERED = 3  # for each field
_SECONDS = 3.0  # of CPU, for all fields; only huge pages or very many fields take that long
_LARGEST = 3 * 2**20  # bytes of a page


class Suggestion(NamedTuple):
    """`rule` gives the last accepted value on `agrees` of the `of` pages that were tried."""

    field: str
    rule: Rule
    agrees: int
    of: int

    @property
    def call(self) -> str:
        return self.rule.call()

    def as_json(self) -> dict[str, Any]:
        reading: dict[str, Any] = {"selector": self.rule.name, "attr": self.rule.detail}
        if self.rule.way is not Way.SELECTOR:
            reading = {"selector": None, "attr": None, "call": self.call}
        return {"field": self.field, **reading, "agrees": self.agrees, "of": self.of}

    @property
    def support(self) -> str:
        return f"agrees on {self.agrees} of {count(self.of, 'page')}"


def with_selectors(state: JobState, store: Store) -> JobState:
    """The best for each lost field."""
    best = (next(group) for _, group in groupby(suggest(store), lambda one: one.field))
    return replace(state, selectors=[Selector(one.field, one.call, one.support) for one in best])


def suggest(store: Store) -> list[Suggestion]:
    """Up to three for each lost field, best first. It changes nothing."""
    losses = store.losses()
    deadline = time.thread_time() + _SECONDS
    parsed: dict[int, ParsedPage | None] = {}
    found: dict[str, list[Finding]] = defaultdict(list)

    def has_time() -> bool:
        return time.thread_time() < deadline

    for loss in losses:
        for sample in loss.samples:
            if sample.work not in parsed and has_time():
                parsed[sample.work] = _parse(sample)
        found[loss.field] += search.best(loss.field, _examples(loss, parsed), has_time)
    return [
        Suggestion(field, one.rule, one.agrees, one.of)
        for field, findings in found.items()
        for one in search.ranked(findings)[:_OFFERED]
    ]


def _parse(sample: Sample) -> ParsedPage | None:
    page = Page.unpack(sample.page)
    if len(page.content) > _LARGEST:
        return None
    try:
        return ParsedPage(page)
    except (Fail, ValueError):  # it is nested too deeply, or has no address to resolve links by
        return None


def _examples(loss: Loss, parsed: dict[int, ParsedPage | None]) -> list[Example]:
    return [
        Example(page, [item.get(loss.field) for item in sample.items])
        for sample in loss.samples
        if (page := parsed.get(sample.work))
    ]
