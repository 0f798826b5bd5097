"""CSS runs on lexbor's tree and XPath on lxml's, so each can be made from the other."""

import html.entities
import re
from functools import lru_cache
from typing import Any

from lxml import etree
from selectolax.lexbor import LexborHTMLParser, LexborNode

Twins = dict[int, Any]  # lxml's element for each of lexbor's

_AMPERSAND = re.compile(rb"(?s)(<!\[CDATA\[.*?(?:\]\]>|\Z))|&(?!\x00)(#?\w+;)?")
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_DASHES = re.compile(r"-(?=-|\Z)")  # which XML bars from a comment
_NOT_A_NAME = re.compile(r"""[\x00-\x20&<>/"'{}\ufffe\uffff]""")


def mend_ampersands(xml: bytes) -> bytes:
    """Sites write a bare & or HTML's entities, and a recovering parser would drop what follows."""

    def mend(match: re.Match[bytes]) -> bytes:
        cdata = match[1]
        name = (match[2] or b"").decode()
        if cdata or name.startswith("#"):
            return match[0]
        known = html.entities.html5.get(name, "")
        return "".join(f"&#{ord(c)};" for c in known).encode() or (match[0] if name else b"&amp;")

    return _AMPERSAND.sub(mend, xml) if b"&" in xml else xml


def parse_with_lxml(text: str, *, is_xml: bool) -> Any:
    """None if it has no elements, or is nested past libxml2's limit."""
    options = {"recover": True, "huge_tree": True, "encoding": "utf-8"}
    body = text.strip().replace("\0", "").encode()
    if is_xml:
        parser = etree.XMLParser(resolve_entities=False, **options)
        body = mend_ampersands(body)
    else:
        parser = etree.HTMLParser(**options)
    root = etree.fromstring(body or b" ", parser)
    return None if parser.error_log.filter_types(etree.ErrorTypes.ERR_RESOURCE_LIMIT) else root


def to_lexbor(root: Any) -> tuple[LexborHTMLParser, Twins]:
    """Names keep their prefixes, so that `link` is not `atom:link`."""
    tree = LexborHTMLParser("")
    twins = {}
    open_: list[Any] = [tree.root]
    for part in [*open_[0].iter()]:
        part.decompose()
    for event, element in etree.iterwalk(root, ("start", "end", "comment", "pi")):
        if event == "start":
            open_[-1].insert_child(tree.create_node(_written(element.tag, element)))
            node = open_[-1].last_child
            open_.append(node)
            twins[node.mem_id] = element
            for name, value in element.items():
                node.attrs[_written(name, element) if name[0] == "{" else name] = value
        elif event == "end":
            open_.pop()
        if text := element.text if event == "start" else element.tail:
            open_[-1].insert_child(text)
    return tree, twins


def _written(name: str, element: Any) -> str:
    space, _, local = name.lstrip("{").rpartition("}")
    if name == element.tag:
        prefix = element.prefix
    else:
        prefix = next((p for p, known in element.nsmap.items() if p and known == space), "xml")
    return f"{prefix}:{local}" if prefix else local


def to_lxml(root: LexborNode) -> Twins:
    top = etree.HTMLParser().makeelement(_name(root.tag))
    twins = {}
    unfilled = [(top, root)]
    while unfilled:
        twin, node = unfilled.pop()
        twins[node.mem_id] = twin
        for name, value in node.attributes.items():
            twin.set(_name(name), _text(value or ""))
        last = None
        child = node.first_child
        while child is not None:
            if child.is_element_node:
                last = etree.SubElement(twin, _name(child.tag))
                unfilled.append((last, child))
            elif text := child.text_content:
                if last is None:
                    twin.text = (twin.text or "") + _text(text)
                else:
                    last.tail = (last.tail or "") + _text(text)
            elif child.is_comment_node:
                last = etree.Comment(_DASHES.sub("- ", _text((child.html or "")[4:-3])))
                twin.append(last)
            child = child.next
    return twins


@lru_cache(maxsize=1024)
def _name(name: str | None) -> str:
    """Without what HTML allows, and lxml refuses or takes for a namespace."""
    return _NOT_A_NAME.sub("_", name or "_")


def _text(text: str) -> str:
    return text if text.isprintable() else _NOT_XML.sub(" ", text)
