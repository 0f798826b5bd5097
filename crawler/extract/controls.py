"""Which controls belong to a form, and what they inherit from the elements around them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser, LexborNode

_TAGS = ("form", "input", "button", "select", "textarea")
_TAG = re.compile(rb"<(?:/form|%s)(?=[\t\n\f\r />])" % "|".join(_TAGS).encode(), re.IGNORECASE)
_MARK = "crawler-offset"
_END = re.compile(rf"<!--{_MARK}=(\d+)")


class Scope(NamedTuple):
    """The nearest form and the nearest element with a `dir`, and whether a fieldset disables."""

    form: int | None = None
    directed: LexborNode | None = None
    disabled: bool = False


class Control(NamedTuple):
    """`offset` orders controls as they were written, which a table can make unlike the tree."""

    node: LexborNode
    kind: str
    name: str
    disabled: bool
    directed: LexborNode | None
    offset: int


def controls(page: LexborHTMLParser, form: LexborNode) -> list[Control]:
    """The form's controls in tree order."""
    elements = [(node, scope) for node, scope in _walk(page) if node.tag in _TAGS]
    offsets, ends = _offsets(page.raw_html)
    if len(offsets) != len(elements):  # the spider has edited the tree, so only the tree can say
        offsets = [*range(len(elements))]
        owners = {}
    else:
        owners = _pointers(dict(zip(offsets, (node for node, _ in elements), strict=True)), ends)
    first = next((node for node in page.css("[id]") if node.id == form.id), None)
    form_id = form.id if first is not None and first.mem_id == form.mem_id else None

    found = []
    for offset, (node, scope) in zip(offsets, elements, strict=True):
        attrs = node.attrs
        if "form" in attrs:
            owned = bool(form_id) and attrs.sget("form") == form_id
        else:
            owned = owners.get(offset, scope.form) == form.mem_id
        if owned and node.tag != "form":
            disabled = scope.disabled or "disabled" in attrs
            name = attrs.sget("name")
            found.append(Control(node, _kind(node), name, disabled, scope.directed, offset))
    return found


def _kind(node: LexborNode) -> str:
    declared = node.attrs.sget("type").lower()
    if node.tag == "button":
        if declared != "submit" and ("commandfor" in node.attrs or "command" in node.attrs):
            return "button"
        return declared if declared in ("button", "reset") else "submit"
    if node.tag == "input":
        return "text" if declared in ("", "select", "textarea") else declared
    return node.tag or ""


def _walk(page: LexborHTMLParser) -> Iterator[tuple[LexborNode, Scope]]:
    stack = [(page.root, Scope())] if page.root else []
    while stack:
        node, scope = stack.pop()
        if node.tag == "form":
            scope = scope._replace(form=node.mem_id)
        if node.attrs.sget("dir").lower() in ("ltr", "rtl", "auto"):
            scope = scope._replace(directed=node)
        yield node, scope
        children = [child for child in node.iter() if child.is_element_node]
        inner = scope
        legend = None
        if node.tag == "fieldset" and "disabled" in node.attrs:
            inner = scope._replace(disabled=True)
            legend = next((child for child in children if child.tag == "legend"), None)
        stack += [(child, scope if child is legend else inner) for child in reversed(children)]


def _offsets(source: bytes) -> tuple[list[int], list[int]]:
    """Where each form and control starts, in tree order, and where each `</form>` stands.

    The tree keeps neither, so a marked copy is parsed. What only looks like a tag, as in a script
    or a comment, leaves no mark in that tree.
    """

    def marked(tag: re.Match[bytes]) -> bytes:
        template = b"%s><!%s=%d" if tag[0].startswith(b"</") else b"%s %s=%d "
        return template % (tag[0], _MARK.encode(), tag.start())

    starts = []
    ends = []
    root = LexborHTMLParser(_TAG.sub(marked, source), options=LexborDocumentOptions.WO_EVENTS).root
    for node in root.traverse(include_text=True) if root else ():
        if node.tag in _TAGS:
            starts.append(int(node.attrs.sget(_MARK) or -1))
        elif node.is_comment_node and (end := _END.match(node.html or "")):
            ends.append(int(end[1]))
    return starts, ends


def _pointers(starts: dict[int, LexborNode], ends: list[int]) -> dict[int, int]:
    """Replays the parser's form element pointer: a form owns all up to the next `</form>`."""
    owners = {}
    pointer = None
    for offset in sorted([*starts, *ends]):
        if offset not in starts:
            pointer = None
        elif starts[offset].tag == "form":
            pointer = starts[offset].mem_id
        elif pointer is not None:
            owners[offset] = pointer
    return owners
