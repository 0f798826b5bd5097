"""Inline styles that change what a text means, as the elements that say the same."""

import re

from turbohtml import Element

_BLOCKS = "div, p, li, td, th, h1, h2, h3, h4, h5, h6"
_CANDIDATES = (
    ":is([style*=line-through i], [style*=vertical-align i], [class*=line-through])"
    ":not(s, del, strike, sub, sup, pre *, code *)"
)
_STRUCK = re.compile(r"(?i)text-decoration(?:-line)?\s*:[^;]*line-through")
_STRUCK_CLASSES = ("line-through", "text-decoration-line-through")  # Tailwind's and Bootstrap's
_SHIFTED = re.compile(r"(?i)vertical-align\s*:\s*(sub|sup)")


def as_elements(root: Element) -> None:
    for element in root.select(_CANDIDATES):
        style = element.attr("style") or ""
        if element.tag == "span" and (shift := _SHIFTED.search(style)):
            element.wrap_children(Element(shift[1].lower()))
        is_struck = _STRUCK.search(style) or any(map(element.has_class, _STRUCK_CLASSES))
        if is_struck and not element.closest("s, del, strike"):
            for block in element.select(f":is({_BLOCKS}):not(:has({_BLOCKS}))") or [element]:
                block.wrap_children(Element("del"))
