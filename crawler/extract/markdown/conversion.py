"""HTML as Markdown. turbohtml writes it, once the tree holds only what Markdown can say.

Its parser nests elements at most 512 deep, as browsers do, which bounds every search of
an element's ancestors or descendants here.
"""

import re
from itertools import groupby

import turbohtml
from turbohtml import Element, Markdown, Text

from crawler.extract.links import Base
from crawler.extract.markdown import (
    code_blocks,
    content,
    formulas,
    grids,
    headings,
    styles,
    widgets,
)
from crawler.extract.markdown.headings import HEADINGS, Heading
from crawler.extract.markdown.nodes import VERBATIM, verbatim

_STYLE = Markdown(
    inline=Markdown.Inline(sub="~", sup="^"),  # or 10<sup>2</sup> would read 102
    tables=Markdown.Tables(header="detect", cell_blocks="text"),
    converters={VERBATIM: lambda element, _: element.text},
)
_NOT_TEXT = (
    "script, style, template, svg, canvas, iframe, noembed, noframes, audio, video, datalist"
)
_BLOCKS_UNKNOWN_TO_CONVERTER = "center, legend, option, textarea, title, noscript"
_IN_A_ROW = (
    "a[href] + a[href]:not(pre *, code *), "
    ":is(span, a, time, s, del)[class] + :is(span, a, time, s, del)[class]"
    ":not(:is(pre, code, p, dt, li, td, h1, h2, h3, h4) *)"
)
_CAPTIONED = "figure:has(figcaption), .figure:has(.caption), .wp-caption"
_LARGE = 200  # pixels
_PIXELS = re.compile(r"\s*(\d{1,5})(?:px)?\s*")
_STYLED_SIZE = re.compile(r"(?i)(?<![\w-])(?:width|height)\s*:\s*(\d{1,5})(?:\.\d+)?px")
_SCHEMES = ("http:", "https:", "ftp:", "mailto:", "tel:")
_PERMALINK_SIGN = re.compile(r"[\s¶#§🔗\u200b\ue000-\uf8ff]*")  # the range is for icon fonts
_DECIMAL = re.compile(r"(\s*)(\d+\.\d+)")
_FIRST_TAG = re.compile(r"<(\w+)")
_ROW_OR_ITEM_PARENTS = {"li": "ul"} | dict.fromkeys(("tr", "thead", "tbody", "tfoot"), "table")


def of_page(html: str, base: Base, marked: list[Heading] | None = None) -> str:
    """The page's main content, or all of its text if none stands out.

    If `marked` is given, it gets the headings, and each of them in the Markdown has a mark.
    """
    main = _convert(content.main(_parse(html)), base, marked)
    return main or _convert(_parse(html), base, marked)


def of_fragments(fragments: list[str], base: Base, marked: list[Heading] | None = None) -> str:
    """Each is the outer HTML of an element, which may be a row, a cell or a list item."""
    pieces: list[str] = []
    for tag, run in groupby(fragments, _tag_of):
        if parent := _ROW_OR_ITEM_PARENTS.get(tag):
            pieces.append(f"<{parent}>{''.join(run)}</{parent}>")
        else:
            parent = "table" if tag in ("td", "th", "caption") else "div"
            pieces += (f"<{parent}>{fragment}</{parent}>" for fragment in run)
    return "\n\n".join(filter(None, (_convert(_parse(piece), base, marked) for piece in pieces)))


def _tag_of(fragment: str) -> str:
    return found[1] if (found := _FIRST_TAG.match(fragment)) else ""


def _parse(html: str) -> Element:
    page = turbohtml.parse(html, positions=False, allow_declarative_shadow_roots=False)
    body = page.select_one("body") or Element("body")  # a frameset has none
    body.strip_tags(VERBATIM)  # a page must not write Markdown of its own
    formulas.from_markup(body)
    widgets.name_icons(body)
    body.remove(_NOT_TEXT)
    widgets.label_tabs(body)
    widgets.mark_ticks(body)
    code_blocks.normalise(body)
    return body


def _convert(chosen: Element, base: Base, marked: list[Heading] | None) -> str:
    root = Element("div")
    chosen.wrap(root)  # selectors search descendants only
    for block in root.select(_BLOCKS_UNKNOWN_TO_CONVERTER):
        block.tag = "div"
    anchors = {} if marked is None else headings.anchors_of(root)
    for text in _texts(root):
        _plain_spaces(text)
        formulas.from_text(_after_number(text))
    _space_controls(root)
    styles.as_elements(root)
    _resolve_images(root, base)
    _resolve_links(root, base)
    _move_links_into_cards(root)
    _move_code_into_links(root)
    _drop_blanks(root)
    grids.normalise(root)
    if marked is not None:
        headings.mark(root, anchors, marked)
    return root.to_markdown(_STYLE)


def _space_controls(root: Element) -> None:
    """Only a style sheet keeps a row of buttons, links or labels from running together."""
    for control in root.select("button, label"):
        control.insert_after(Text(" "))
    for part in root.select(_IN_A_ROW):
        if isinstance(part.previous_sibling, Element):
            part.insert_before(Text(" "))


def _drop_blanks(root: Element) -> None:
    for block in filter(_is_blank, root.select(f"{HEADINGS}, li, p")):
        block.extract()


def _plain_spaces(text: Text) -> None:
    """A no-break space can come out as `&#160;`, and turn the page's emphasis into HTML."""
    if "\xa0" in text.data and not text.closest("pre"):
        text.data = text.data.replace("\xa0", " ")


def _after_number(text: Text) -> Text:
    """The converter would write a price as `7\\.50`, though only `7. 50` begins a list."""
    if not (found := _DECIMAL.match(text.data)) or text.closest(f"pre, code, {VERBATIM}"):
        return text
    rest = Text(text.data[found.end() :])
    text.replace_with(Text(found[1]), verbatim(found[2]), rest)
    return rest


def _texts(element: Element) -> list[Text]:
    return [node for node in element.descendants if isinstance(node, Text)]


def _is_blank(element: Element) -> bool:
    return not element.text.strip() and element.select_one("img") is None


def _target(href: str | None, base: Base) -> str | None:
    url = None if href is None else base.with_fragment(href)
    return url if url and url.startswith(_SCHEMES) else None


def _resolve_images(root: Element, base: Base) -> None:
    for image in root.select("img"):
        alt = image.attr("alt")
        # An image that loads lazily has a placeholder for its `src`.
        url = _target(image.attr("data-src") or image.attr("src") or None, base)
        if url and (alt != "" or _is_picture(image)):
            image.replace_with(Element("img", {"src": url, "alt": " ".join((alt or "").split())}))
        else:
            image.replace_with(Text(f" {alt} " if alt else ""))


def _is_picture(image: Element) -> bool:
    """An empty `alt` declares a decoration, but many editors leave it empty on every picture."""
    if image.matches("[role=presentation], [role=none], [aria-hidden=true]"):
        return False
    stated = (image.attr(side) or "" for side in ("width", "height"))
    sizes = [*map(_PIXELS.fullmatch, stated), *_STYLED_SIZE.finditer(image.attr("style") or "")]
    sides = [int(size[1]) for size in sizes if size]
    is_large = bool(sides) and max(sides) >= _LARGE and min(sides) >= _LARGE / 2
    return is_large or image.closest(_CAPTIONED) is not None


def _resolve_links(root: Element, base: Base) -> None:
    for link in root.select("a"):
        href = link.attr("href")
        if href and "#" in href and _is_permalink(link):
            link.extract()
        elif (url := _target(href, base)) and not _is_blank(link):
            link.attrs.clear()
            link.attrs["href"] = url
        else:
            link.tag = "span"


def _is_permalink(link: Element) -> bool:
    return bool(_PERMALINK_SIGN.fullmatch(link.text)) and not link.select_one("img, code")


def _move_links_into_cards(root: Element) -> None:
    """A Markdown link cannot hold blocks, so a card's link goes to its heading."""
    for link in root.select(f"a:has({HEADINGS}, pre, table, li)"):
        link.tag = "div"
        inner = Element("a", {"href": link.attr("href")})
        if heading := link.select_one(HEADINGS):
            heading.wrap_children(inner)
        elif first := next((text for text in _texts(link) if text.data.strip()), None):
            first.wrap(inner)


def _move_code_into_links(root: Element) -> None:
    """A code span cannot hold a link, but a link can hold a code span."""
    for span in root.select(":is(code, kbd, samp):has(a)"):
        span.tag = "span"
        for text in _texts(span):
            if text.text.strip() and not text.closest("code"):
                text.wrap(Element("code"))
