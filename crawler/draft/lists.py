"""Finding a listing's records: links that stand alike, each in a card with something to say."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from os.path import commonprefix
from statistics import mean
from typing import NamedTuple

from selectolax.lexbor import LexborNode

from crawler.extract.text import text_of
from crawler.repair import hooks, selectors, values
from crawler.repair.hooks import Hook
from crawler.repair.pages import ParsedPage

_FEWEST = 3  # records
_LEAST_MERIT = 3.2
_MOST_LINKS = 5000
_DEEPEST = 40  # ancestors that are looked at
_SAMPLE = 12  # cards of a group that are read
_TRIED = 150  # selectors
_NARROWED = 6  # of those, the best, which are also tried with a further condition
_EXACTNESS = 40.0  # in the units of a selector's cost

_FURNITURE_TAGS = ("nav", "footer", "aside", "header")
_FURNITURE = re.compile(
    r"(?i)(?<![a-z])(?:\w*menu|nav\w*|footer|sidebar|dropdown|breadcrumbs?|filters?|facets?|"
    r"pagination|pager|megamenu|drawer|modal|social|tags)(?![a-z])"
)
_SIDE_DISH = re.compile(
    r"(?i)related|recommend|similar|recent|popular|carousel|slider|swiper|upsell"
)
_ACTS = re.compile(r"(?i)add.?to.?(?:cart|basket|wishlist|compare)|/(?:cart|basket)/add")
# Classes that only some records have, though all those on one page may.
_OF_STATE = re.compile(
    r"(?i)stock|sale|sold|avail|purchas|taxable|shipping|status|featured|new\b|first|last|odd|even|"
    r"\.(?:has|is|tag|category|product_(?:cat|tag)|product-type)-"
)
_DATE = re.compile(r"\b(?:19|20)\d\d\b")


class Record(NamedTuple):
    url: str
    link: LexborNode
    card: LexborNode  # the largest element that is about it alone


class Listing(NamedTuple):
    selector: str
    records: list[Record]


def find(page: ParsedPage, wanted: str | None = None) -> Listing | None:
    """`wanted` is the URL of a record, which picks the list."""
    groups = [_records(links) for links in _groups(page)]
    # A bare list counts if the page has little else.
    links = len(urls_of(page, "a[href]"))
    merits = [_merit(page, records) * (1 + 3 * (len(records) / links) ** 2) for records in groups]
    least = _LEAST_MERIT
    if wanted:
        kinship = [_kinship(wanted, records) for records in groups]
        merits = [
            merit * (kin == max(kinship) > 0) for merit, kin in zip(merits, kinship, strict=True)
        ]
        least = 0
    if not merits or max(merits) <= least:
        return None
    return _selected(page, groups[merits.index(max(merits))])


def urls_of(page: ParsedPage, selector: str) -> list[str]:
    return [*dict.fromkeys(url for _, url in _links(page, selector))]


def _links(page: ParsedPage, selector: str) -> Iterator[tuple[LexborNode, str]]:
    """Those that `follow_all` would follow."""
    here = page.link("")
    for node in page.nodes(selector)[:_MOST_LINKS]:
        if href := node.attrs.get("href"):
            link = page.link(href)
            if link.site == here.site and not (link.flaw or link.is_media or link.url == here.url):
                yield node, link.url


def _groups(page: ParsedPage) -> Iterator[dict[str, LexborNode]]:
    """Links with the same tags above them, and the same again by their names and their URLs."""
    groups: defaultdict[object, dict[str, LexborNode]] = defaultdict(dict)
    for node, url in _links(page, "a[href]"):
        if _ACTS.search(url):
            continue
        above = [*selectors.ancestors(node, _DEEPEST)]
        tags = tuple(hooks.position(one).css if one.tag == "td" else one.tag for one in above)
        names = tuple(_name(one) for one in (node, *above[:3]))
        untabled = tuple(one.tag for one in above)  # a table may also be a grid of cards
        for key in (tags, names), (untabled, names[0], _shape(url)):
            groups[key].setdefault(url, node)
    distinct = {tuple(node.mem_id for node in one.values()): one for one in groups.values()}
    return (links for links in distinct.values() if len(links) >= 2)


def _name(node: LexborNode) -> str:
    return re.sub(r"\d+", "", next(iter(node.attrs.sget("class").split()), ""))


def _shape(url: str) -> tuple[object, ...]:
    path, _, query = url.partition("?")
    *folders, _ = path.rstrip("/").split("/")[2:]
    first = re.sub(r"\d+", "", folders[1]) if len(folders) > 1 else ""
    return first, len(folders), *sorted(pair.partition("=")[0] for pair in query.split("&"))


def _kinship(wanted: str, records: list[Record]) -> int:
    if any(record.url == wanted for record in records):
        return 2
    return int(any(_shape(record.url) == _shape(wanted) for record in records))


def _records(links: dict[str, LexborNode]) -> list[Record]:
    chains = {url: [node, *selectors.ancestors(node, _DEEPEST)] for url, node in links.items()}
    holders = Counter(node.mem_id for chain in chains.values() for node in chain)
    return [
        Record(url, chain[0], [node for node in chain if holders[node.mem_id] == 1][-1])
        for url, chain in chains.items()
    ]


def _merit(page: ParsedPage, records: list[Record]) -> float:
    sample = records[:: math.ceil(len(records) / _SAMPLE)]
    merit = mean(map(_richness, sample)) * math.log2(1 + min(len(records), 60))
    merit *= mean(_prominence(record) for record in sample)
    shapes = Counter(_shape(record.url)[1:] for record in records)
    merit *= 0.6 + 0.4 * max(shapes.values()) / len(records)
    own_path = page.link("").url.partition("?")[0]
    if all(record.url.partition("?")[0] == own_path for record in sample):
        merit *= 0.4  # these are mostly its filters and its pages
    return merit if len(records) >= _FEWEST else merit / 3


def _richness(record: Record) -> float:
    text, title = (text_of(node, is_xml=False) for node in (record.card, record.link))
    if not re.search(r"[^\W\d]", text):
        return 0.2 * bool(record.card.css_first("img"))
    signs = {
        "text": min(len(text), 150) / 100,
        "picture": 0.8 * bool(record.card.css_first("img, picture")),
        "heading": 0.8 * bool(record.card.css_first("h1, h2, h3, h4, h5, [class*=title i]")),
        "price": 1.5 * values.has_price(text),
        "date": 0.5 * bool(record.card.css_first("time") or _DATE.search(text)),
        "title": 0.4 * (len(title.split()) > 2) + min(len(title), 50) / 500,
    }
    is_prose = record.card.tag == "p" or any(
        one.tag == "p" for one in selectors.ancestors(record.link, 2)
    )
    is_section = len(text) > 2000 or (is_prose and len(text) > 2 * len(title) + 40)
    return (0.6 + sum(signs.values())) * (0.2 if is_section else 1)


def _prominence(record: Record) -> float:
    """Menus and side dishes are lists too."""
    above = [one for one in selectors.ancestors(record.card, _DEEPEST) if one.tag != "body"]
    if main := [place for place, one in enumerate(above) if one.tag == "main"]:
        above = above[: main[0]]
    if record.card.tag == "li":
        above.append(record.card)
    names = " ".join(
        f"{_name(one)} {one.attrs.sget('id')} {one.attrs.sget('role')}" for one in above
    )
    if any(one.tag in _FURNITURE_TAGS for one in above):
        return 0.1
    return 0.3 if _FURNITURE.search(names) else 0.5 if _SIDE_DISH.search(names) else 1


def _selected(page: ParsedPage, records: list[Record]) -> Listing:
    """The selector that is nearest to giving just these links, and then the likeliest to last."""
    wanted = {record.url for record in records}

    def cost(hook: Hook) -> float:
        found = set(urls_of(page, hook.css))
        inexactness = 1 - len(found & wanted) / len(found | wanted)
        is_risky = _OF_STATE.search(hook.css) or any(map(_ACTS.search, found))
        return hook.cost + _EXACTNESS * inexactness + _EXACTNESS / 4 * bool(is_risky)

    link = records[len(records) // 2].link
    tried = sorted(selectors.for_many(link)[:_TRIED], key=cost)
    best = min([tried[0], *_narrowed(tried[:_NARROWED], link, records)], key=cost)
    found = set(urls_of(page, best.css))
    return Listing(best.css, [record for record in records if record.url in found])


def _narrowed(wide: list[Hook], link: LexborNode, records: list[Record]) -> Iterator[Hook]:
    """For a card with several links that look alike: by their URLs, or by their place in it."""
    shared = commonprefix([record.link.attrs.sget("href") for record in records])  # noqa: RUF071
    folder = re.sub(r"^https?://[^/]*|[^/=]*$", "", shared)
    is_telling = len(folder) > 1 and re.fullmatch(r"[\w/.?=-]+", folder)
    for hook in wide:
        if is_telling:
            yield Hook(hook.cost + 1, f'{hook.css}[href*="{folder}"]')
        yield Hook(hook.cost + 4, f"{hook.css}:first-of-type")
    if cell := next((one for one in selectors.ancestors(link, 4) if one.tag == "td"), None):
        yield Hook(hooks.position(cell).cost, f"{hooks.position(cell).css} a")
