"""Building HTML. Whatever `tag` did not make is text: escaped, clipped and without secrets."""

from collections.abc import Iterable, Sequence
from html import escape

from crawler.text.printing import presentable

_LONGEST = 400


class Html(str):
    """Markup that is written as it is."""


Content = str | int | None


def tag(name: str, /, *children: Content, **attributes: str | int) -> Html:
    """`class_` gives `class`, and `aria_label` gives `aria-label`."""
    pairs = (f' {k.rstrip("_").replace("_", "-")}="{_text(v)}"' for k, v in attributes.items())
    return Html(f"<{name}{''.join(pairs)}>{join(*children)}</{name}>")


def join(*children: Content) -> Html:
    return Html("".join(one if isinstance(one, Html) else _text(one) for one in children))


def _text(value: Content) -> str:
    text = f"{value:,}" if isinstance(value, int) else presentable(value or "")
    return escape(text if len(text) <= _LONGEST else f"{text[:_LONGEST]}…")


def note(*children: Content) -> Html:
    return tag("p", *children, class_="note")


def table(heads: Sequence[str], rows: Iterable[Sequence[Content]], kind: str = "counts") -> Html:
    """The style sheet lays out the columns of each `kind`."""
    head = tag("tr", *(tag("th", name, scope="col") for name in heads))
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    whole = tag("table", tag("thead", head), tag("tbody", *body), class_=kind)
    return tag("div", whole, class_="scroll")


def percent(part: int, whole: int) -> str:
    """Only all is 100%, and only none is 0%."""
    if not whole:
        return "–"
    rounded = round(100 * part / whole)
    if part and not rounded:
        return "<1%"
    if rounded == 100 and part < whole:
        return ">99%"
    return f"{rounded}%"


def minute(moment: str) -> str:
    return moment[:16].replace("T", " ")
