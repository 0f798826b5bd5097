"""Inline SVG. Lengths are percentages, so a chart fits any width. No meaning rests on colour."""

from collections.abc import Sequence
from typing import NamedTuple

from crawler.report.markup import Html, tag


class Column(NamedTuple):
    label: str
    value: int | None
    is_hollow: bool


def bar(part: int, whole: int, *, is_hollow: bool = False) -> Html:
    """It repeats a number that stands beside it, so a screen reader passes over it."""
    width = max(0.5, 100 * part / whole) if part else 0
    track = tag("rect", width="100%", height="100%", class_="track")
    mark = tag("rect", width=f"{width:.1f}%", height="100%", class_=_ink(is_hollow))
    return tag("svg", track, mark, class_="bar", aria_hidden="true")


def columns(title: str, series: Sequence[Column]) -> Html:
    """Each chart has its own scale, from zero."""
    top, slot = max(one.value or 0 for one in series), 100 / len(series)
    marks = []
    for place, (label, value, is_hollow) in enumerate(series):
        if value:
            height = max(3, 100 * value / top)
            box = {"x": (place + 0.15) * slot, "width": 0.7 * slot}
            box |= {"y": 100 - height, "height": height}
            lengths = {name: f"{length:.2f}%" for name, length in box.items()}
            hint = tag("title", label, ": ", value)
            marks.append(tag("rect", hint, class_=_ink(is_hollow), **lengths))
    scale = f"0 to {top:,}" if top else "none"
    chart = tag("svg", *marks, class_="columns", role="img", aria_label=f"{title}, {scale}")
    return tag("figure", tag("figcaption", tag("b", title), " ", scale), chart)


def _ink(is_hollow: bool) -> str:
    return "hollow" if is_hollow else "solid"
