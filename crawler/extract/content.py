"""Choosing a page's main content: drop what surrounds it, then find what holds the rest.

Markup only hints at what is not content, so each hint is weighed against the page's prose.
"""

import re
from collections import Counter, defaultdict

from turbohtml import Element, Node, Text

HEADINGS = "h1, h2, h3, h4, h5, h6"

_MAIN = "main, [role=main]"
# Never the content, whatever their size.
_CHROME = (
    "nav, dialog, select, textarea, [role=navigation], [role=search], [role=dialog], "
    "[role=alertdialog], [role=menu], [role=toolbar], [role=tooltip], "
    ".sr-only, .visually-hidden, .screen-reader-text"
)
_HINTS = (
    # Closed tabs and accordions, and what a button reveals, are content.
    ":is([hidden], [aria-hidden=true], [style*='display:none'], [style*='display: none'])"
    ":not([role=tabpanel], [role=region], [hidden=until-found], :has(> button) + *)",
    "footer:not(blockquote *), [role=contentinfo]",
    "header:not(:is(main, [role=main], article, section) *), [role=banner]",
    "aside:not([role=note], [class*=note]), [role=complementary]",
    "label, :is(button, [role=button]):not(:is(h2, h3, h4, h5, dt) *, [aria-expanded])",
    "form",
    "noscript",
    "#comments, .comments, .comments-area, .comment-list, #respond",
)
_NAMED = ":is(div, section, ul, ol, table, p, span, a):is([class], [id]):not(p *, dt *, code *)"
_NAMES = re.compile(
    "nav|navbar|navigation|menu|breadcrumbs?|pagination|pager|toolbar|skip|dropdown|"
    "footer|sidebar|masthead|cookies?|consent|modal|popup|drawer|newsletter|subscribe|signup|"
    "login|share|sharing|social|related|recommended|recommendations|ads?|advertisement|"
    "filters?|facets|reviews?|btn|buttons?|editsection|tooltip|popover|overlay|"
    "bio|reactions|upsell|similar|recent|popular|trending|noprint"
)
_WORD = re.compile(r"[A-Z]?[a-z0-9]+")
_TEXT_BLOCKS = {"p", "pre", "ul", "ol", "dl", "table", "h2", "h3", "h4"}
_WRAPPERS = {"div", "main", "article", "section", "form", "center"}

# Shares of the prose.
_MOST_TO_DROP = 0.55
_LEAST_IN_MAIN = 0.05
_LEAST_IN_WRAPPER = 0.8

_Sizes = Counter[Node | None]


def main(body: Element) -> Element:
    """The element that holds the content. This changes the tree."""
    _drop([element for element in body.select(_CHROME) if not _is_contents(element)])
    prose = _prose(body)
    most = _MOST_TO_DROP * prose[body]
    for group in (*map(body.select, _HINTS), *_by_name(body)):
        # What holds most of a page is its subject: a page of reviews, a thread of comments.
        minor = [element for element in group if prose[element] <= most]
        if _total(minor, prose) <= most:
            _drop(minor)
    prose = _prose(body)
    root = max(body.select(_MAIN), key=prose.__getitem__, default=body)
    return _narrow(root if prose[root] >= _LEAST_IN_MAIN * prose[body] else body, prose)


def _drop(elements: list[Element]) -> None:
    for element in elements:
        if not element.select_one(f"{_MAIN}, h1, pre") and not element.closest("pre"):
            element.extract()


def _is_contents(element: Element) -> bool:
    """A table of the page's own sections, set in its text."""
    return (
        element.tag == "nav"
        and element.closest("section, article") is not None
        and element.select_one("a:not([href^='#'])") is None
    )


def _by_name(body: Element) -> list[list[Element]]:
    """For each telling word, the elements that have it in their class or id."""
    groups = defaultdict(list)
    for element in body.select(_NAMED):
        names = element.attr("class") or ""
        # A section's id is made from its title, which may be "Cookies" or "Filters".
        if element.tag == "div" and not names.startswith(("sect", "refsect")):
            names += f" {element.attr('id') or ''}"
        for name in set(filter(_NAMES.fullmatch, map(str.lower, _WORD.findall(names)))):
            groups[name].append(element)
    return [groups[name] for name in sorted(groups)]


def _total(elements: list[Element], prose: _Sizes) -> int:
    members = set(elements)
    return sum(prose[element] for element in elements if members.isdisjoint(element.ancestors))


def _prose(body: Element) -> _Sizes:
    """How many characters each element holds outside links. A linked card counts as prose."""
    sizes: _Sizes = Counter()
    links = set(body.select("a[href]:not(:has(p, h2, h3, h4))"))
    for node in reversed(list(body.descendants)):
        size = len(node.data.strip()) if isinstance(node, Text) else sizes.get(node)
        if size and node not in links:
            sizes[node.parent] += size
    return sizes


def _narrow(root: Element, prose: _Sizes) -> Element:
    """Step into a wrapper that holds nearly all the prose, until the text itself is reached."""
    title = root.find("h1") or root.find("h2")
    while root.tag != "article":
        children = [node for node in root.children if isinstance(node, Element)]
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
    kind = (wrapper.attr("class") or "").split()[:1]
    alike = sibling.tag == wrapper.tag and (sibling.attr("class") or "").split()[:1] == kind
    return _letters(sibling) > 0 and bool(
        alike or sibling.tag in _TEXT_BLOCKS or sibling.find("pre")
    )


def _letters(element: Element) -> int:
    return sum(map(len, element.stripped_strings))
