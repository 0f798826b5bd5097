"""Formulas as TeX between `$`, however the page has typeset them."""

import re
from collections.abc import Iterator

from turbohtml import Element, Node, Text

from crawler.extract.markdown.nodes import VERBATIM, verbatim

# What MathJax and KaTeX look for in a page's text.
_DELIMITED = re.compile(
    r"""(?sx)
      \\\( (?P<inline> (?:(?!\\\().)+? ) \\\)
    | \\\[ (?P<display> (?:(?!\\\[).)+? ) \\\]
    | \$\$ (?P<doubled> [^$]+ ) \$\$
    | (?P<environment> \\begin\{(?P<name>[a-z]+\*?)\} .{1,5000}? \\end\{(?P=name)\} )
    | (?<![\w$]) \$ (?P<single> [^$\s] (?:[^$]*[^$\s])? ) \$ (?![\w$])
    """
)
_TEX_SIGN = re.compile(r"[\\_^]")  # without one, text between dollars may be about money
_COMMENT = re.compile(r"(?<!\\)%[^\n]*\n")
# A reader that knows no formulas would take these for a tag or a link. TeX ignores the space.
_MARKUP = re.compile(r"<(?=[A-Za-z/!?])|\](?=[(:])")
_INVISIBLE = re.compile("[\u2061-\u2064]")  # MathML's signs for a call, a product and the like


def from_markup(root: Element) -> None:
    """For MathML, MathJax 2's scripts, and images of formulas."""
    for script in root.select("script[type^='math/tex']"):
        while (shown := script.previous_sibling) and _has_class(shown, "MathJax"):
            shown.extract()
        script.replace_with(_formula(script.text, "display" in (script.attr("type") or "")))
    for image in root.select("img[alt]:is(.math, .latex, .tex, div.math > p > *)"):
        image.replace_with(_formula(image.attr("alt") or "", is_display=False))
    for math in root.select("math:not(math *)"):
        _drop_twins(math)
        math.replace_with(_formula(_tex_of(math), math.attr("display") == "block"))


def from_text(text: Text) -> None:
    """For TeX that a script would have typeset."""
    if ("\\" in text.data or "$" in text.data) and not text.closest(f"pre, code, {VERBATIM}"):
        parts = [*_split(text.data)]
        if len(parts) > 1:
            text.replace_with(*parts)


def _split(text: str) -> Iterator[Node]:
    start = 0
    for match in _DELIMITED.finditer(text):
        kind = match.lastgroup or ""
        if kind not in ("single", "doubled") or _TEX_SIGN.search(match[kind]):
            yield Text(text[start : match.start()])
            yield _formula(match[kind], is_display=kind not in ("inline", "single"))
            start = match.end()
    yield Text(text[start:])


def _formula(tex: str, is_display: bool) -> Node:
    tex = _MARKUP.sub(r"\g<0> ", " ".join(_COMMENT.sub(" ", tex).split()))
    if not tex:
        return Text("")
    return Element("div", None, [verbatim(f"$${tex}$$")]) if is_display else verbatim(f"${tex}$")


def _tex_of(math: Element) -> str:
    if source := math.select_one("annotation[encoding*=tex i]"):
        return source.text
    if stated := math.attr("alttext") or math.attr("data-latex"):
        return stated
    from mathml_to_latex.converter import MathMLToLaTeX

    math.remove("annotation, annotation-xml")
    try:
        tex = MathMLToLaTeX().convert(math.html.replace("&nbsp;", " "))
    except Exception:  # browsers show malformed MathML as best they can, and so do we
        tex = ""
    return _INVISIBLE.sub("", tex or " ".join(math.stripped_strings))


def _drop_twins(math: Element) -> None:
    """Typesetters hide the MathML, and set a picture beside it that screen readers skip."""
    inner = math
    while isinstance(wrapper := inner.parent, Element) and wrapper.tag != "body":
        if not all(node == inner or _is_silent(node) for node in wrapper.children):
            return
        if not wrapper.tag.startswith(("span", "div", "mjx-")):
            return
        for twin in [node for node in wrapper.children if node != inner]:
            twin.extract()
        for name in ("style", "aria-hidden", "class"):
            wrapper.attrs.pop(name, None)
        inner = wrapper


def _is_silent(node: Node) -> bool:
    return (
        node.attr("aria-hidden") == "true" if isinstance(node, Element) else not node.text.strip()
    )


def _has_class(node: Node, prefix: str) -> bool:
    return isinstance(node, Element) and (node.attr("class") or "").startswith(prefix)
