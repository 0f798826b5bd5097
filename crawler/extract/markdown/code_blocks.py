"""Reducing the many ways to mark up a block of code to `<pre class="language-x">text</pre>`."""

import re
from itertools import islice

from turbohtml import Element, Text

from crawler.extract.markdown.nodes import elements

_LANGUAGE = re.compile(
    r"(?:\b(?:language|lang|highlight-source)-|(?<!\S)highlight-|brush: ?|sourceCode )([\w+#-]+)"
)
_LANGUAGE_NAME = re.compile(r"[\w+#.-]{1,30}")
_NO_LANGUAGE = {"none", "default"}
_LINE_NUMBER = re.compile(r"line-?(?:no|num)|gutter|blob-num|\blnt?\b", re.IGNORECASE)
_CHANGED_LINE = "[class*=diff], [class*=line]:is(.ins, .del), ins, del"
_REMOVED = re.compile(r"\b(?:remove|delete|minus|del\b)")
_ADDED = re.compile(r"\b(?:add|insert|plus|ins\b)")
_NUMBERS = re.compile(r"[\d\s]*")


def normalise(root: Element) -> None:
    for table in reversed(root.select("table")):
        _drop_number_column(table)
    for code in root.select("code:only-child"):
        if _is_block(code):
            code.wrap(Element("pre"))
    for pre in root.select("pre"):
        for part in pre.select("[class], button"):
            if part.tag == "button" or _is_line_number(part):
                part.extract()
        _mark_changes(pre)
        language = _language(pre)
        if (
            language
            and isinstance(badge := pre.previous_sibling, Element)
            and badge.text == language
        ):
            badge.extract()
        pre.attrs.clear()
        if language:
            pre.attrs["class"] = f"language-{language}"
    for inline in root.select(":is(code, kbd, samp, dt, h1, h2, h3, h4, h5, h6):has(pre)"):
        inline.tag = "div"


def _is_block(code: Element) -> bool:
    """Several lines of code that stand alone, with no `<pre>` around them."""
    parent = code.parent
    if not isinstance(parent, Element) or code.closest("pre") or code.find("pre"):
        return False
    has_lines = code.find("br") or (parent.tag == "div" and "\n" in code.text.strip())
    return bool(has_lines) and parent.text.strip() == code.text.strip()


def _mark_changes(pre: Element) -> None:
    """Where only colour tells a removed line from an added one, each line gets a diff's sign."""
    signs = {line: sign for line in pre.select(_CHANGED_LINE) if (sign := _sign_of(line))}
    if all(line.text.lstrip().startswith(sign) for line, sign in signs.items()):
        return
    for parent in {line.parent for line in signs if line.parent}:
        for line in parent.children:
            if isinstance(line, Element) and (
                line in signs or "line" in (line.attr("class") or "")
            ):
                first = next((node for node in line.descendants if isinstance(node, Text)), None)
                if first and first.data.strip("\n"):
                    first.data = f"{signs.get(line, ' ')} {first.data}"


def _sign_of(line: Element) -> str | None:
    names = f"{line.tag} {line.attr('class') or ''}"
    if _REMOVED.search(names):
        return "-"
    return "+" if _ADDED.search(names) else None


def _is_line_number(element: Element) -> bool:
    return bool(
        _LINE_NUMBER.search(element.attr("class") or "") and _NUMBERS.fullmatch(element.text)
    )


def _drop_number_column(table: Element) -> None:
    """Highlighters put numbers beside the code: all in one row, or a row for each line."""
    lines: list[Element] = []
    titles = []
    for row in table.iter_elements("tr"):
        cells = elements(row.children)
        if len(cells) == 1 and not lines:
            titles.append(Element("p", None, [Text(cells[0].text)]))
            continue
        if len(cells) != 2:
            return
        numbers, code = cells
        if not (
            _is_line_number(numbers) or (_counts_lines(numbers) and code.find(["pre", "code"]))
        ):
            return
        lines.append(code)
    if not lines:
        return
    block = lines[0].find("pre") if len(lines) == 1 else None
    if block is None:
        for line in lines:
            line.tag = "span"
            if not line.text.endswith("\n"):
                line.append(Element("br"))
        block = Element("pre", None, lines)
    table.clear()
    table.tag = "div"
    table.extend([*titles, block])


def _counts_lines(cell: Element) -> bool:
    """A lone number may be data, unless it is set as code."""
    if not _NUMBERS.fullmatch(cell.text):
        return False
    numbers = " ".join(cell.strings).split()
    return len(numbers) > 1 or cell.find("pre") is not None


def _language(pre: Element) -> str | None:
    for element in (pre.find("code"), pre, *islice(pre.ancestors, 3)):
        if not isinstance(element, Element) or element.tag == "body":
            continue
        name = element.attr("data-language") or element.attr("data-lang")
        if not name and (found := _LANGUAGE.search(element.attr("class") or "")):
            name = found[1]
        if name and _LANGUAGE_NAME.fullmatch(name):
            return None if name in _NO_LANGUAGE else name
    return None
