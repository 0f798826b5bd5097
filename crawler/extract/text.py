"""The text that a reader sees, as far as markup tells without a style sheet."""

import re

from selectolax.lexbor import LexborNode


def _names(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


# From "Rendering" in the HTML standard.
_BLOCKS = _names(
    """address article aside blockquote body br caption center dd details dialog dir div dl dt
    fieldset figcaption figure footer form h1 h2 h3 h4 h5 h6 header hgroup hr html legend li listing
    main menu nav ol optgroup option p plaintext pre search section summary table tbody td text
    tfoot th thead tr ul xmp"""
)
_UNSEEN = _names(
    """annotation audio canvas datalist desc head iframe noembed noframes noscript rp script style
    template textarea title video"""
)
_VERBATIM = _names("script style")
_INLINE_IN_XML = _names("a abbr b code em emphasis i italic bold span strong sub sup u")
_DISPLAY = re.compile(r"(?i)(?:^|;)\s*display\s*:\s*([a-z-]+)")


def text_of(node: LexborNode, *, is_xml: bool) -> str:
    """White space is collapsed. The node itself counts as seen, since it was asked for."""
    if not is_xml and node.tag in _VERBATIM:
        return node.text()
    parts: list[str] = []
    resume: list[tuple[LexborNode | None, str]] = []  # after each open element
    child = node.first_child
    while child is not None or resume:
        if child is None:
            child, gap = resume.pop()
            parts.append(gap)
        elif child.is_element_node and (edge := edge_of(child, is_xml)) is not None:
            parts.append(edge)
            resume.append((child.next, edge))
            child = child.first_child
        else:
            parts.append(child.text_content or "")
            child = child.next
    return " ".join("".join(parts).split())


def edge_of(element: LexborNode, is_xml: bool) -> str | None:
    """What parts it from its neighbours, or None if it is not shown."""
    tag = element.tag
    if is_xml:
        return "" if tag in _INLINE_IN_XML else " "
    if tag in _UNSEEN:
        return None
    attributes = element.attrs
    if "style" in attributes and (styled := _DISPLAY.findall(attributes.sget("style"))):
        display = styled[-1].lower()
        if display == "none":
            return None
        return "" if display.startswith(("inline", "contents")) and tag != "br" else " "
    if "hidden" in attributes and attributes.sget("hidden") != "until-found":
        return None
    if tag == "dialog" and "open" not in attributes:
        return None
    return " " if tag in _BLOCKS else ""
