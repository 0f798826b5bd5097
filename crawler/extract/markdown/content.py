"""Choosing a page's main content: drop what surrounds it, then find what holds the rest.

Losing prose is worse than keeping furniture. So each hint in the markup is weighed against the
page's prose, and within the main element a name only makes an element a suspect. A suspect goes if
it also looks like furniture.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice, takewhile

from turbohtml import Element, Node, Text

from crawler.extract.markdown.nodes import elements
from crawler.extract.markdown.widgets import FOR_SCREEN_READERS

_MAIN = "main, [role=main]"
# Never the content, whatever their size.
_CHROME = (
    "nav, dialog, select, textarea, tool-tip, [role=navigation], [role=search], [role=dialog], "
    "[popover], [aria-modal], [role=status], [role=listbox], [role=radiogroup], "
    f"[role=alertdialog], [role=menu], [role=toolbar], [role=tooltip], {FOR_SCREEN_READERS}"
)
# Not the content, unless they are most of the page.
_HINTS = (
    # Closed tabs and accordions, and what a button reveals, are content.
    ":is([hidden], [aria-hidden=true], [style*='display:none'], [style*='display: none'], .hide)"
    ":not([role=tabpanel], [role=region], [hidden=until-found], :has(> button) + *, "
    "[aria-expanded] + *)",
    "footer:not(blockquote *), [role=contentinfo]",
    "header:not(:is(main, [role=main], article, section) *), [role=banner]",
    "label, :is(button, [role=button]):not(:is(h2, h3, h4, h5, dt) *, [aria-expanded])",
    "form, fieldset:has(input)",
    "noscript",
)
_ASIDES = "aside:not([role=note], [class*=note]), [role=complementary], [itemprop=author]"
_COMMENTS = ":is(#comments, .comments, .comments-area, .comment-list, #respond):has(div, p, li)"
_ADD_TO_CART = "[class*=add-to-cart], [id*=add-to-cart], [class*=addtocart i], [id*=addtocart i]"
_NAMED = (
    ":is(div, section, ul, ol, table, p, span, a):is([class], [id])"
    ":not(:is(p, dt, code, blockquote) *, td > p)"
)
_NAMES = re.compile(
    "nav|navbar|navigation|menu|breadcrumbs?|pagination|pager|toolbar|skip|dropdown|"
    "footer|sidebar|masthead|cookies?|consent|modal|popup|drawer|newsletter|subscribe|signup|"
    "login|share|sharing|social|related|recommended|recommendations|ads?|advertisement|"
    "filters?|facets|reviews?|btn|buttons?|editsection|popover|overlay|"
    "bio|reactions|upsell|similar|recent|popular|trending|noprint|"
    "signature|disclaimer|legal|author|cta|latest|avatar|attribution|meta|banner|mobile|tags|badges?"
)
_WORD = re.compile(r"[A-Z]?[a-z0-9]+")
_CONTROLS = "input, button, form, time, a[href] img"
_PROSE = "p, li, dd, td, blockquote"
_LINKED_HEADINGS = (
    ":is(h2, h3, h4, h5):is(:has(> a[href]:not([href*='#'])), a[href]:not([href*='#']) *)"
)
_FOR_ONE_SCREEN = re.compile(r"(?i)mobile|desktop|hid|show|clone|slide|\b(?:sm|md|lg):")
_TEXT_BLOCKS = {"p", "pre", "ul", "ol", "dl", "table", "h2", "h3", "h4"}
_WRAPPERS = {"div", "main", "article", "section", "form", "center"}

# Shares of the prose.
_MOST_TO_DROP = 0.55
_LEAST_IN_MAIN = 0.05
_LEAST_IN_CORE = 0.6
_LEAST_IN_STORY = 0.3
_LEAST_IN_WRAPPER = 0.9
_MOST_IN_LINKS = 0.2
# Characters.
_TWIN = 20
_PARAGRAPH = 80
_CAPTION = 200
_STORY = 300
_TEASER = 900

_Sizes = Counter[Node | None]


def main(body: Element) -> Element:
    """The element that holds the content. This changes the tree."""
    sells = body.select_one(_ADD_TO_CART) is not None
    _drop([element for element in body.select(_CHROME) if not _is_contents(element)], Counter())
    prose = _prose(body)
    for hint in _HINTS:
        _drop(_minor(body.select(hint), prose, body), prose)
    named = _by_name(body)
    groups = (body.select(_ASIDES), body.select(_COMMENTS), *named.values())
    suspects = dict.fromkeys(one for group in groups for one in _minor(group, prose, body))
    if sells:  # its subject is the product, however long the reviews are
        suspects |= dict.fromkeys([*named["review"], *named["reviews"]])
    _drop([one for one in suspects if _is_furniture(one, prose)], prose)
    core = _core(body, prose)
    _drop([one for one in suspects if not _are_nested(one, core)], prose)
    root = _main_element(body, prose)
    if story := _story(root, prose):
        later = {one for one in _after(story, root) if _is_furniture(one, prose)}
        for extras in ({*_teasers(root, story, prose)}, later):
            if sum(map(_letters, extras)) < prose[story]:  # or the story only introduces them
                _drop([*extras], prose)
    _drop([*_twins(root)], prose)
    return _narrow(root, prose)


def _drop(unwanted: list[Element], prose: _Sizes) -> None:
    for element in unwanted:
        if not element.select_one(f"{_MAIN}, h1, pre") and not element.closest("pre"):
            if size := prose[element]:
                # A link has no prose, and passes none of its children's up.
                prose.subtract(dict.fromkeys(takewhile(prose.get, element.ancestors), size))
            element.extract()


def _prose(body: Element) -> _Sizes:
    """How many characters each element holds outside links. A linked card counts as prose."""
    sizes: _Sizes = Counter()
    links = set(body.select("a[href]:not(:has(p, h2, h3, h4))"))
    for node in reversed(list(body.descendants)):
        size = len(node.data.strip()) if isinstance(node, Text) else sizes.get(node)
        if size and node not in links:
            sizes[node.parent] += size
    for link in links:
        sizes.pop(link, None)
    return sizes


def _is_contents(element: Element) -> bool:
    """A table of the page's own sections, set in its text."""
    return (
        element.tag == "nav"
        and element.closest("section, article") is not None
        and element.select_one("a:not([href^='#'])") is None
    )


def _minor(group: list[Element], prose: _Sizes, body: Element) -> list[Element]:
    """What holds most of a page is its subject: a page of reviews, a thread of comments."""
    most = _MOST_TO_DROP * prose[body]
    minor = [element for element in group if prose[element] <= most]
    members = set(minor)
    total = sum(prose[one] for one in minor if prose[one] and members.isdisjoint(one.ancestors))
    return minor if total <= most else []


def _by_name(body: Element) -> defaultdict[str, list[Element]]:
    """For each telling word, the elements that have it in their class or id."""
    groups = defaultdict(list)
    for element in body.select(_NAMED):
        names = element.attr("class") or ""
        # A section's id is made from its title, which may be "Cookies" or "Filters".
        if element.tag == "div" and not names.startswith(("sect", "refsect")):
            names += f" {element.attr('id') or ''}"
        for name in _telling_words(names):
            groups[name].append(element)
    return groups


@lru_cache(maxsize=4096)
def _telling_words(names: str) -> list[str]:
    return sorted({*filter(_NAMES.fullmatch, map(str.lower, _WORD.findall(names)))})


def _is_furniture(element: Element, prose: _Sizes) -> bool:
    """Whether it is for clicking, is a run of records, or is only a label."""
    if element.select_one(_CONTROLS):
        return True
    if element.tag != "a" and element.find("p") and any(map(_is_text, element.previous_siblings)):
        return False  # a box in running text, whose links are part of what it says
    letters = _letters(element)
    if letters - prose[element] >= _MOST_IN_LINKS * letters:
        return True
    is_label = letters < _CAPTION and not (element.matches(_PROSE) or element.select_one(_PROSE))
    return is_label or any(map(_holds_records, [element, *element.select("div, ul, ol")[:40]]))


def _is_text(node: Node) -> bool:
    return isinstance(node, Element) and node.tag in ("p", "h1", "h2", "h3", "section")


def _holds_records(element: Element) -> bool:
    kinds = Counter(
        _kind(child) for child in elements(element.children) if child.find(["div", "img"])
    )
    return any(name and amount >= 3 for (_, name), amount in kinds.items())


def _main_element(body: Element, prose: _Sizes) -> Element:
    root = max(body.select(_MAIN), key=prose.__getitem__, default=body)
    return root if prose[root] >= _LEAST_IN_MAIN * prose[body] else body


def _core(body: Element, prose: _Sizes) -> Element | None:
    """The main element, or on a page that marks none, the innermost with most of the prose."""
    if (root := _main_element(body, prose)) != body:
        return root
    least = max(1, _LEAST_IN_CORE * prose[body])
    while inner := next((one for one in elements(root.children) if prose[one] >= least), None):
        if inner.tag not in _WRAPPERS or root.tag == "article" or root.attr("id") == "content":
            break
        root = inner
    return None if root == body else root


def _are_nested(one: Element, other: Element | None) -> bool:
    return other is not None and (one == other or one in other.ancestors or other in one.ancestors)


def _story(root: Element, prose: _Sizes) -> Node | None:
    """The parent of an article's paragraphs, if the page has such a run of them."""
    runs: _Sizes = Counter()
    for paragraph in root.select("p"):
        if prose[paragraph] > _PARAGRAPH:
            runs[paragraph.parent] += prose[paragraph]
    story, size = runs.most_common(1)[0] if runs else (None, 0)
    return story if size >= _STORY and prose[story] >= _LEAST_IN_STORY * prose[root] else None


def _teasers(root: Element, story: Node, prose: _Sizes) -> Iterator[Element]:
    """The cards beside a story, each headed by a link to another page."""
    around = {root, story, *story.ancestors}
    for heading in root.select(_LINKED_HEADINGS):
        card = heading
        while isinstance(outer := card.parent, Element) and outer not in around:
            if prose[outer] >= _TEASER:
                break
            card = outer
        is_link = heading.closest("a") or not prose[heading]
        if is_link and card != heading and card.select_one("img, time, article"):
            yield card


def _after(story: Node, root: Element) -> Iterator[Element]:
    for inner in (story, *story.ancestors):
        if inner == root or not isinstance(inner, Element):
            return
        yield from (one for one in elements(inner.next_siblings) if not _belongs_with(one, inner))


def _twins(root: Element) -> Iterator[Element]:
    """The second copy of text that a page sets twice, for screens of different sizes."""
    first: dict[str, Element] = {}
    for block in root.select(":is(p, li, h2, h3, h4):not(:has(p, li), [role=tabpanel] *)"):
        if len(text := " ".join(block.text.split())) <= _TWIN:
            continue
        if (other := first.setdefault(text, block)) != block and (
            _is_for_one_screen(block) or _is_for_one_screen(other)
        ):
            yield block


def _is_for_one_screen(block: Element) -> bool:
    nearest = (block, *islice(block.ancestors, 5))
    wrappers = (
        one for one in nearest if isinstance(one, Element) and one.tag not in ("body", "html")
    )
    return any(_FOR_ONE_SCREEN.search(one.attr("class") or "") for one in wrappers)


def _narrow(root: Element, prose: _Sizes) -> Element:
    """Step into a wrapper that holds nearly all the prose, until the text itself is reached."""
    title = root.find("h1") or root.find("h2")
    while root.tag != "article":
        children = elements(root.children)
        largest = max(children, key=prose.__getitem__, default=None)
        if (
            largest is None
            or largest.tag not in _WRAPPERS
            or prose[largest] <= _LEAST_IN_WRAPPER * prose[root]
            or _letters(largest) < _letters(root) / 2  # an introduction to a list of links
            or any(_belongs_with(child, largest) for child in children if child != largest)
        ):
            break
        root = largest
    if title and root.find(title.tag) is None:
        root.insert(0, title)
    return root


def _belongs_with(sibling: Element, wrapper: Element) -> bool:
    """Whether it is text, code, or another of the same kind, such as the next post or section."""
    is_text = _kind(sibling) == _kind(wrapper) or sibling.tag in _TEXT_BLOCKS or sibling.find("pre")
    return bool(is_text) and _letters(sibling) > 0


def _kind(element: Element) -> tuple[str, str]:
    return element.tag, next(iter((element.attr("class") or "").split()), "")


def _letters(element: Element) -> int:
    return sum(map(len, element.stripped_strings))
