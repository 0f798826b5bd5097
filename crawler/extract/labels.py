"""The value beside a label: in the next cell, after a `dt`, or on the label's own line."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from selectolax.lexbor import LexborNode

from crawler.extract.text import edge_of, text_of

LONGEST = 60  # characters of a label

_COLON = re.compile("[:：]")
_OPENS_WITH_LABEL = re.compile(r"[^\W\d][\w .-]{0,25}[:：]\s")
_AROUND = " :：\u200e\u200f"  # with the marks of direction
_CLIMB = 5  # elements that may wrap a label
_MOST_PIECES = 12
_WITH_MARKUP = ":is(th, td:first-child, dt, label, h2, h3, h4, h5, h6, b, strong):has(> *)"
_FOR_LABELS = ("th", "dt", "label")
_FOR_VALUES = ("td", "dd")
_FOR_CLICKS = ("a", "button", "nav", "option")
_BOLD = ("b", "strong", "label")


def key(label: str) -> str:
    return " ".join(label.split()).strip(_AROUND).casefold()


def before_colon(text: str) -> str:
    """The part of a text node that could be a label."""
    return " ".join(_COLON.split(text, 1)[0].split()).strip(_AROUND)


def in_pieces(root: LexborNode) -> Iterator[tuple[str, LexborNode, LexborNode]]:
    """The labels that have markup within them, each with its element and its last text node."""
    for element in root.css(_WITH_MARKUP):
        nodes = [*islice(element.traverse(include_text=True), _MOST_PIECES)]
        texts = [node for node in nodes if node.is_text_node and node.text().strip()]
        if len(texts) > 1 and len(nodes) < _MOST_PIECES:
            label = text_of(element, is_xml=False).rstrip(_AROUND)
            if len(label) <= LONGEST and not _COLON.search(label):
                yield label, element, texts[-1]


class Labels:
    """Those within one element."""

    def __init__(self, root: LexborNode) -> None:
        self._root = root
        self._texts: defaultdict[str, list[LexborNode]] = defaultdict(list)
        for node in root.traverse(include_text=True):
            written = before_colon(node.text_content or "") if node.is_text_node else ""
            if 0 < len(written) <= LONGEST:
                self._texts[written.casefold()].append(node)
        self._in_pieces = {key(label): element for label, element, _ in [*in_pieces(root)][::-1]}

    def value(self, label: str) -> str | None:
        """One that is marked as a label wins over a word in a menu or a heading."""
        shown = [text for text in self._texts.get(key(label), ()) if self._is_shown(text)]
        found = [text for text in shown if self._is_marked(text)]
        found = found or [*filter(None, [self._in_pieces.get(key(label))])]
        found = found or [text for text in shown if not self._is_within(text, _FOR_CLICKS)]
        return self._beside(found[0]) if found else None

    def is_marked(self, label: str) -> bool:
        """Whether a colon or its element says that it is a label."""
        return any(map(self._is_marked, self._texts.get(key(label), ())))

    def _wrappers(self, node: LexborNode) -> Iterator[LexborNode]:
        while node.mem_id != self._root.mem_id and node.parent:
            node = node.parent
            yield node

    def _is_shown(self, text: LexborNode) -> bool:
        """A closed tab counts, since that is where shops keep their specifications."""
        return not self._is_within(text, ("script", "style", "title", "noscript", "textarea"))

    def _is_within(self, text: LexborNode, tags: tuple[str, ...]) -> bool:
        return any(one.tag in tags for one in islice(self._wrappers(text), _CLIMB))

    def _is_marked(self, text: LexborNode) -> bool:
        return bool(_COLON.search(text.text_content or "")) or self._is_within(text, _FOR_LABELS)

    def _beside(self, text: LexborNode) -> str | None:
        line = "".join(_COLON.split(text.text_content or "", 1)[1:])
        cells = (one for one in islice(self._wrappers(text), _CLIMB) if one.tag in ("th", "dt"))
        node = text if _COLON.search(text.text_content or "") else next(cells, text)
        for wrapper in islice(self._wrappers(node), _CLIMB):
            if not _value_in(line) and _heads_a_column(node):
                return _below(node)
            line, has_ended = _rest_of_line(node, line)
            is_block = edge_of(wrapper, is_xml=False) == " "
            if has_ended or wrapper.tag in ("tr", "li", "dl") or (_value_in(line) and is_block):
                break
            if (_value_in(line) and node is not text) or _has_text_before(node):
                break
            node = wrapper
        return _value_in(line)


def _value_in(line: str) -> str | None:
    return " ".join(line.split()).lstrip(_AROUND).rstrip(" |·•") or None


def _rest_of_line(label: LexborNode, line: str) -> tuple[str, bool]:
    """`line` with the siblings that continue it, and whether something other than those ends it."""
    node = label.next
    while node:
        edge = edge_of(node, is_xml=False) if node.is_element_node else ""
        if node.is_element_node and edge is not None:
            text = text_of(node, is_xml=False)
            if (edge and _value_in(line)) or _is_next_label(node, text, label, line):
                return line, True
            if node.tag == "input" and not _value_in(line):
                return node.attrs.sget("value"), True
            if edge and (_value_in(text) or (not text and _is_for_value(node, label))):
                return _with_further_values(node, text), True
            raw = node.text()
            line += f"{' ' if raw[:1].isspace() else ''}{text}{' ' if raw[-1:].isspace() else ''}"
        elif node.is_text_node:
            line += node.text_content or ""
        node = node.next
    return line, False


def _has_text_before(label: LexborNode) -> bool:
    """Its wrapper is then more than a label, and what follows that is another pair."""
    node = label.prev
    while node and not any(map(str.isalnum, node.text() or "")):
        node = node.prev
    return node is not None


def _is_for_value(empty: LexborNode, label: LexborNode) -> bool:
    """Older pages put empty blocks anywhere, to clear floats."""
    is_spacer = "clear" in empty.attrs.sget("class") + empty.attrs.sget("style")
    return empty.tag in _FOR_VALUES or (empty.tag == label.tag and not is_spacer)


def _is_next_label(node: LexborNode, text: str, label: LexborNode, line: str) -> bool:
    if node.tag in ("th", "dt") or (_COLON.fullmatch(text[-1:]) and 1 < len(text) <= LONGEST):
        return True
    if (
        label.is_element_node
        and node.tag == label.tag not in _FOR_VALUES
        and _OPENS_WITH_LABEL.match(text)
    ):
        return True
    if not (label.is_element_node and _value_in(line)) or node.tag != label.tag:
        return False
    names = node.attrs.get("class")
    return names == label.attrs.get("class") and (bool(names) or node.tag in _BOLD)


def _with_further_values(node: LexborNode, text: str) -> str:
    """A term may have several."""
    values = [text]
    while node.tag == "dd" and (after := _next_element(node)) and after.tag == "dd":
        values.append(text_of(node := after, is_xml=False))
    return ", ".join(filter(None, values))


def _next_element(node: LexborNode) -> LexborNode | None:
    after = node.next
    while after and not after.is_element_node:
        after = after.next
    return after


def _cells(row: LexborNode | None) -> list[LexborNode]:
    return [cell for cell in row.iter() if cell.tag in ("th", "td")] if row else []


def _heads_a_column(node: LexborNode) -> bool:
    return node.tag == "th" and all(cell.tag == "th" for cell in _cells(node.parent))


def _below(heading: LexborNode) -> str | None:
    row = heading.parent
    assert row and row.parent
    below = _next_element(row)
    if not below and (section := _next_element(row.parent)):
        below = section.css_first("tr")
    pairs = zip(_cells(row), _cells(below), strict=False)
    cell = next((cell for above, cell in pairs if above.mem_id == heading.mem_id), None)
    return _value_in(text_of(cell, is_xml=False)) if cell else None
