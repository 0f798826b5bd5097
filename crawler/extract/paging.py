"""Finding the link to a listing's next page, by adding up the signs that point to one URL."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from selectolax.lexbor import LexborHTMLParser, LexborNode

from crawler import urls
from crawler.extract.links import Base

_ENOUGH = 3.0
_PAGER_DEPTH = 4  # ancestors of a numbered link, within which the others are looked for
_LARGEST_PAGER = 1500  # nodes

_NEXT = (
    r"next|older|(?:(?:load|show|view|see) )?more|forward|weiter|nächste\w?|vor|"
    r"vorwärts|ältere|(?:page )?suivante?|(?:página )?siguiente|próxim[ao]|seguinte|avanti|"
    r"(?:pagina )?successiv[ao]|volgende|nästa|næste|neste|seuraava|następn[aey]|dalej|další|"
    r"ďalšia|következő|sonraki|ileri|următoare?a?|επόμενη|след\w*|далее|дальше|впер[её]д|наступна|далі|"
    r"التالي|הבא|بعدی|ถัดไป|tiếp|berikutnya|selanjutnya|"
    r"下一?[页頁]|[后後]一?[页頁]|次へ?|次の.{0,6}|다음.{0,4}"
)
_NOUNS = r"page|posts?|entries|articles|results|items|products|seite|beiträge|strona|страница|\d+"
_SAYS_NEXT = re.compile(
    rf"(?i)[\W_]*(?:go to (?:the )?)?(?:{_NEXT})(?:\W+(?:{_NOUNS})){{0,2}}[\W_]*"
)
_NAMED_NEXT = re.compile(r"(?i)next|older|forward|load.?more|(?:chevron|angle|arrow).?right")
_NAMED_OTHERWISE = re.compile(r"(?i)(?<![a-z])(?:prev(?!iew|ent)|disabled|newer)")
_NAMED_END = re.compile(r"(?i)(?<![a-z])(?:last|end|double)(?![a-z])")
_NAMED_CURRENT = re.compile(r"(?i)current|active|selected|(?<![a-z])(?:cur|on|now)(?![a-z])")
_ARROWS = {
    ">": 2.0,
    "›": 2.0,
    "→": 2.0,
    "＞": 2.0,
    "❯": 2.0,
    "▶": 2.0,
    "►": 2.0,
    "»": 1.2,
    ">>": 1.2,
}
_PAGE_NUMBER = re.compile(r"(?i)\W*(?:page|seite|第)?\s*(\d{1,5})\s*[页頁]?\W*")
_PAGED_URL = re.compile(
    r"(?i)(?:pag\w*|[/?&_-](?:p|pg|pn|seite)|offset|start\w*|skip|from)[=/_-]?\d|cursor|after=|-max="
)
_FROM_A_DATE = re.compile(r"=\d{4}-\d\d-\d\d")
_PAGE_IN_URL = re.compile(r"(?i)[/?&]paged?[=/](\d{1,6})\b")
_SHORT_NUMBER = re.compile(r"(?<!\d)\d{1,4}(?!\d)")
_NO_PAGE = re.compile(r"(?i)\?(?:size|qty|quantity|rating|stars?|variant|colou?r)=\w*$")

_Signs = dict[str, float]


def next_href(tree: LexborHTMLParser, base: Base, own_url: str) -> str | None:
    """None if nothing on the site has enough in its favour."""
    signs: defaultdict[str, _Signs] = defaultdict(dict)
    hrefs: dict[str, str] = {}
    pagers: dict[int, int | None] = {}
    for node in tree.css("a[href], link[rel~=next i][href]"):
        href = node.attrs.sget("href")
        link = base.link(href)
        is_elsewhere = link.url != own_url and not href.lstrip().startswith("#")
        if link.site != urls.site(own_url) or link.is_media or not is_elsewhere:
            continue
        for name, weight in _signs(node, pagers):
            signs[link.url][name] = max(weight, signs[link.url].get(name, weight))
            hrefs.setdefault(link.url, href)
    scores = {url: sum(own.values()) + _by_url(url, own_url) for url, own in signs.items()}
    best = max(scores, key=scores.__getitem__, default=None)
    return hrefs[best] if best and scores[best] >= _ENOUGH else None


def _signs(link: LexborNode, pagers: dict[int, int | None]) -> Iterator[tuple[str, float]]:
    text = " ".join(link.text().split())
    names = _names(link)
    is_declared = "next" in link.attrs.sget("rel").lower().split()
    is_worded = any(map(_SAYS_NEXT.fullmatch, _labels(link, text)))
    # A wrapper's class, such as "prev_next", says less than the link does of itself.
    if "disabled" in names or (_NAMED_OTHERWISE.search(names) and not (is_worded or is_declared)):
        return
    if is_declared:
        yield "declared", 3.0
    if len(text) > 40:
        return
    number = _PAGE_NUMBER.fullmatch(text)
    if number and int(number[1]) - 1 == _current_page(link, pagers):
        yield "numbered", 2.5
    if is_worded:
        yield "worded", 1.5 if "more" in text.lower() else 3.0
    elif text in _ARROWS:
        yield "worded", _ARROWS[text] - bool(_NAMED_END.search(names))
    if _NAMED_NEXT.search(names) and not number:
        yield "named", 2.0 - bool(_NAMED_END.search(names))


def _labels(link: LexborNode, text: str) -> Iterator[str]:
    yield text[:41]
    for node in islice(link.traverse(), 3):
        if node.is_element_node:
            yield from (node.attrs.sget(name)[:40] for name in ("aria-label", "title", "alt"))


def _names(link: LexborNode) -> str:
    """Its own, its icon's, and its list item's."""
    near = [node for node in islice(link.traverse(), 3) if node.is_element_node]
    if (parent := link.parent) and len([*islice(parent.iter(), 2)]) == 1:
        near.append(parent)
    files = (node.attrs.sget("src").rpartition("/")[2] for node in near)
    return " ".join([*files, *(node.attrs.sget(name) for node in near for name in ("class", "id"))])


def _current_page(link: LexborNode, pagers: dict[int, int | None]) -> int | None:
    """By the nearest row of numbers that it is in. `pagers` remembers those that were read."""
    for node in _ancestors(link, _PAGER_DEPTH):
        if node.mem_id not in pagers:
            pagers[node.mem_id] = _marked_number(node)
        if pagers[node.mem_id] is not None:
            return pagers[node.mem_id]
    return None


def _marked_number(pager: LexborNode) -> int | None:
    """The one that is marked, or is no link, or else the one that its links begin after."""
    linked = set[int]()
    others = list[int]()
    for count, text in enumerate(pager.traverse(include_text=True)):
        if count > _LARGEST_PAGER:
            return None
        if not (
            text.is_text_node
            and (found := _PAGE_NUMBER.fullmatch((text.text_content or "").strip()[:20]))
        ):
            continue
        around = [node for node in _ancestors(text, 3) if node.mem_id != pager.mem_id]
        is_marked = any(
            _NAMED_CURRENT.search(node.attrs.sget("class")) or "aria-current" in node.attrs
            for node in around[:2]
        )
        is_link = any(node.attrs.sget("href")[:1] not in ("", "#") for node in around)
        if is_link and not is_marked:
            linked.add(int(found[1]))
        else:
            others.append(int(found[1]))
    for number in others:
        if linked & {number - 1, number + 1}:
            return number
    return 1 if {2, 3} <= linked and not others else None


def _ancestors(node: LexborNode, most: int) -> Iterator[LexborNode]:
    for _ in range(most):
        if not node.parent or not node.parent.is_element_node:
            return
        node = node.parent
        yield node


def _by_url(url: str, own_url: str) -> float:
    """A next page's URL mostly names its number, and otherwise is much like this one's."""
    ours, theirs = (re.sub(r"\d+", "", one) for one in (own_url, url))
    if _NO_PAGE.search(url) or _goes_back(own_url, url):
        return -_ENOUGH
    if _PAGED_URL.search(url, 8):
        section, own_section = (urls.path(one).split("/")[1] for one in (url, own_url))
        is_anothers = section != own_section and not _PAGED_URL.search(f"/{section}/1")
        return 0 if is_anothers and url.count("/") > 3 else 1.5
    address, _, query = url.partition("?")
    if address == own_url.partition("?")[0] and _FROM_A_DATE.search(query):
        return 1.5
    stem = re.sub(r"\.\w{3,5}$", "", ours.partition("?")[0]).rstrip("/")
    is_longer = theirs.startswith(stem) and len(theirs) < len(ours) + 12
    is_numbered = _SHORT_NUMBER.search(url.split("/", 3)[3])
    return 1.0 if ours == theirs or (is_longer and is_numbered) else 0


def _goes_back(own_url: str, url: str) -> bool:
    ours, theirs = (_PAGE_IN_URL.search(one) for one in (own_url, url))
    return bool(ours and theirs and int(theirs[1]) < int(ours[1]))
