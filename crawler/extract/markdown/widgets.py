"""Tabs, ticks and icons, whose meaning is in their looks, as words."""

import re
from collections import defaultdict

from turbohtml import Element, Node, Text

from crawler.extract.markdown.headings import HEADINGS
from crawler.extract.markdown.nodes import elements, verbatim

FOR_SCREEN_READERS = ".sr-only, .visually-hidden, .visuallyhidden, .screen-reader-text, .clipped"

# A radio button with no value is not for sending. Style sheets switch tabs by it.
_SWITCH = "input[type=radio][id]:not([value])"
_HIDING = ("hidden", "aria-hidden", "style")
_ICON = "svg, img, [role=img], [aria-label], :is(i, span)[class]:empty"
_ICON_NAME = re.compile(
    r"(?:\b(?:fa|bi|mdi|icon|octicon|glyphicon|lucide)-|#)"
    r"(?!(?:solid|regular|light|fw|sm|lg|xl)\b)([a-z]+(?:-[a-z]+)*)"
)


def label_tabs(root: Element) -> None:
    """Each panel is shown, under the label of its tab."""
    switches = {switch.extract().attr("id") for switch in root.select(_SWITCH)}
    strips: dict[Node | None, list[Element]] = defaultdict(list)
    for tab in root.select("[role=tab], label[for]" if switches else "[role=tab]"):
        if tab.tag != "label" or tab.attr("for") in switches:
            strips[tab.closest("[role=tablist]") or tab.parent].append(tab)
    by_id = {one.attr("id"): one for one in root.select("[id]")} if strips else {}
    for strip, tabs in strips.items():
        panels = _named_panels(tabs, by_id) or _panels_between(tabs) or _panels_after(strip, tabs)
        for tab, panel in zip(tabs, panels, strict=False):
            if not panel or tab.closest(HEADINGS) or panel in tab.ancestors:
                continue
            label = " ".join(tab.text.split()) or tab.attr("aria-label") or ""
            panel.insert_before(Element("p", None, [Element("strong", None, [Text(label)])]))
            for name in _HIDING:
                panel.attrs.pop(name, None)
            (tab.closest("[role=tablist] > li") or tab).extract()


def _named_panels(tabs: list[Element], by_id: dict[str | None, Element]) -> list[Element | None]:
    names = (tab.attr("aria-controls") or tab.attr("href") or "" for tab in tabs)
    panels = [by_id.get(name.removeprefix("#") or None) for name in names]
    return panels if any(panels) else []


def _panels_between(tabs: list[Element]) -> list[Element | None]:
    panels = [_next_element(tab) for tab in tabs]
    is_panel = (one and one.tag in ("div", "section") and one not in tabs for one in panels)
    return panels if all(is_panel) and len(tabs) > 1 else []


def _panels_after(strip: Node | None, tabs: list[Element]) -> list[Element | None]:
    """What follows the strip, if it has as many parts as that has tabs."""
    for before in (strip, strip and strip.parent):
        found = elements(before.next_siblings) if before else []
        if marked := [one for one in found if one.attr("role") == "tabpanel"]:
            found = marked
        elif found and (children := elements(found[0].children)):
            found = children if len(children) == len(tabs) else []
        if len(found) == len(tabs):
            return [*found]
    return []


def _next_element(node: Node) -> Element | None:
    return next((one for one in node.next_siblings if isinstance(one, Element)), None)


def mark_ticks(root: Element) -> None:
    """A checkbox that opens a list item, and that no form sends, shows whether a task is done."""
    for box in root.select(
        "li input[type=checkbox]:not([name], [id], form *), li [disabled][type=checkbox]"
    ):
        item = box.closest("li")
        label = box.closest("label")
        if label and label.text.strip():
            label.tag = "span"
        elif label:
            label.replace_with(box)
        if item and item.text.strip():
            box.replace_with(verbatim("[x]" if "checked" in box.attrs else "[ ]"), Text(" "))


def name_icons(root: Element) -> None:
    """In a table, an icon alone is often the answer. Nameless ones are told apart by number."""
    numbers: dict[str, int] = {}
    for cell in root.select(f":is(td, th):has({_ICON}, {FOR_SCREEN_READERS})"):
        if not _is_wordless(cell):
            continue
        unseen = [one.text.strip() for one in cell.select(f"svg, {FOR_SCREEN_READERS}")]
        name = next(filter(None, unseen), None) or _stated_name(cell)
        if not name and cell.select_one("img") and not cell.closest("table:has(th)"):
            continue  # a spacer, or a picture
        if not name and (hint := _ICON_NAME.search(cell.inner_html)):
            name = f"(icon: {hint[1]})"
        name = name or f"(icon {numbers.setdefault(cell.inner_html.strip(), len(numbers) + 1)})"
        (cell.select_one("a[href]") or cell).set_text(name)


def _is_wordless(cell: Element) -> bool:
    """An image with a text of its own is no icon."""
    texts = (one for one in cell.descendants if isinstance(one, Text) and one.data.strip())
    is_seen = (not text.closest(f"svg, {FOR_SCREEN_READERS}") for text in texts)
    return not any(is_seen) and not cell.select_one("img:not([alt='']), table, input, button")


def _stated_name(cell: Element) -> str | None:
    named = cell.select_one("[aria-label], [title]") or cell
    return named.attr("aria-label") or named.attr("title")
