"""CSS runs on lexbor's tree and XPath on lxml's, so each can be made from the other."""

import html.entities
import re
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
    twins = {root.mem_id: etree.HTMLParser().makeelement(*_legal(root))}
    unfilled = [(twins[root.mem_id], root.first_child)]
    while unfilled:
        parent, node = unfilled.pop()
        last = None
        while node is not None:
            if node.is_element_node:
                twins[node.mem_id] = last = _add_element(parent, node)
                unfilled.append((last, node.first_child))
            elif text := node.text_content:
                text = text if text.isprintable() else _text(text)
                if last is None:
                    parent.text = (parent.text or "") + text
                else:
                    last.tail = (last.tail or "") + text
            elif node.is_comment_node:
                last = etree.Comment(_DASHES.sub("- ", _text((node.html or "")[4:-3])))
                parent.append(last)
            node = node.next
    return twins


def _add_element(parent: Any, node: LexborNode) -> Any:
    attributes = node.attributes
    if not (attributes and "{" in "".join(attributes)):  # which lxml would take for a namespace
        try:
            return etree.SubElement(parent, node.tag, attributes or None)
        except (TypeError, ValueError):
            pass
    return etree.SubElement(parent, *_legal(node))


def _legal(node: LexborNode) -> tuple[str, dict[str, str]]:
    """Its name and attributes, without what HTML allows and lxml refuses."""
    return _name(node.tag), {_name(name): _text(value) for name, value in node.attributes.items()}


def _name(name: str | None) -> str:
    return _NOT_A_NAME.sub("_", name or "_")


def _text(text: str | None) -> str:
    return _NOT_XML.sub(" ", text or "")
