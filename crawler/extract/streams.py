"""Pages that React sent as a stream, put together as their scripts would do it.

Each part that was late comes hidden at the page's end, with a call that names its place.
"""

import re

import turbohtml
from turbohtml import Comment, Element

# $RS fills a gap, while $RC and $RR replace a fallback.
_CALL = re.compile(r'\$R([SCR])\("([^"]+)","([^"]+)"')


def settled(html: str) -> str | None:
    """None if the page is no such stream."""
    if not (calls := _CALL.findall(html)):
        return None
    page = turbohtml.parse(html, positions=False, allow_declarative_shadow_roots=False)
    by_id = {element.attr("id"): element for element in page.select("[id]")}
    has_moved = False
    for kind, first, second in calls:
        place_id, part_id = (second, first) if kind == "S" else (first, second)
        place = by_id.pop(place_id, None)
        part = by_id.pop(part_id, None)
        if place and part and place.tag == "template" and part not in place.ancestors:
            if kind != "S":
                _drop_fallback(place)
            for child in [*part.children]:
                place.insert_before(child)
            place.extract()
            part.extract()
            has_moved = True
    return page.html if has_moved else None


def _drop_fallback(place: Element) -> None:
    """It runs to the comment that closes its boundary, and may hold other boundaries."""
    depth = 0
    while node := place.next_sibling:
        mark = node.data if isinstance(node, Comment) else ""
        if mark == "/$" and not depth:
            return
        if mark.startswith(("$", "/$")):
            depth += -1 if mark == "/$" else 1
        node.extract()
