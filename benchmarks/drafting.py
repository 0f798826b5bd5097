"""`drafting`: how right the items are of the spiders that `crawl new` writes for real sites."""

import argparse
import importlib.util
import json
import lzma
import re
import resource
import runpy
import statistics
import subprocess
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from harness import crawl, python_site, scratch

from crawler import parse_html, price, urls

DRAFTS = Path(__file__).resolve().parents[2] / "shared" / "data" / "drafts"

Page = dict[str, Any]


class Score(Counter[str]):
    def add(self, name: str, found: Any, wanted: list[str]) -> bool:
        is_right = found is not None and any(is_same(name, found, one) for one in wanted)
        self.update(right=is_right, found=found is not None, wanted=bool(wanted))
        return is_right or not (found or wanted)

    def __str__(self) -> str:
        return (
            f"{2 * self['right'] / max(1, self['found'] + self['wanted']):.3f} of {self['wanted']}"
        )


def is_same(name: str, found: Any, wanted: str) -> bool:
    """SWDE's labels are whole text nodes, with any colon that stands before the value."""
    found = found[0] if isinstance(found, list) and found else found
    if name == "price":
        try:
            return Decimal(str(found)) == Decimal(re.sub(r"[^\d.]", "", wanted))
        except InvalidOperation:
            return False
    return cleaned(str(found)).casefold() == cleaned(wanted).casefold()


def cleaned(text: str) -> str:
    return " ".join(text.split()).strip(": ")


def is_held_back(site: str) -> bool:
    """A third of the sites, whose faults were never looked at."""
    return zlib.crc32(site.encode()) % 3 == 0


def load(folder: Path, name: str) -> list[Page]:
    with lzma.open(folder / f"{name}.jsonl.xz") as lines:
        return [*map(json.loads, lines)]


def by_site(pages: list[Page]) -> dict[str, list[Page]]:
    sites = defaultdict(list)
    for page in pages:
        sites[page["site"]].append(page)
    return {site: own for site, own in sites.items() if len(own) > 1}


def new(folder: Path, url: str, *words: str) -> Any:
    """An instance of the spider that the command writes."""
    command = crawl("new", "drafted", url, "-sdelay=0", *words)
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return runpy.run_path(str(folder / "spiders/drafted.py"))["DraftedSpider"]()


def drafted_items(pages: list[Page], examples: dict[str, str]) -> list[dict[str, Any]]:
    """The pages are served behind a plain listing, and the examples are from the first."""
    listing = "".join(f"<li><a href=/record/{n}>Record {n}</a>" for n in range(len(pages)))
    served = {f"record/{n}": page["html"] for n, page in enumerate(pages)} | {"": listing}
    with python_site(served.get) as url, scratch() as folder:
        fields = (f"--field={name}={example}" for name, example in examples.items())
        spider = new(folder, url, f"--item={url}record/0", *fields)
    return [parse_html(spider.record, page["html"], url=url).items[0] for page in pages]


def scraped_items(pages: list[Page], examples: dict[str, str]) -> list[dict[str, Any]]:
    from autoscraper import AutoScraper

    items: list[dict[str, Any]] = [{} for _ in pages]
    for name, example in examples.items():
        scraper = AutoScraper()
        scraper.build(html=pages[0]["html"], wanted_list=[example])
        for item, page in zip(items, pages, strict=True):
            found = next(iter(scraper.get_result_exact(html=page["html"])), None)
            item[name] = price(found) if name == "price" else found
    return items


def extructed_items(pages: list[Page], _: dict[str, str]) -> list[dict[str, Any]]:
    import extruct

    def prices(value: Any) -> Iterator[Any]:
        if isinstance(value, dict):
            yield from (value[key] for key in value if re.fullmatch("(.*:)?price(:amount)?", key))
        for inner in (
            value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        ):
            yield from prices(inner)

    syntaxes = ["json-ld", "microdata", "opengraph"]
    declared = (
        extruct.extract(p["html"], syntaxes=syntaxes, uniform=True, errors="ignore") for p in pages
    )
    return [{"price": price(str(next(prices(one), "")))} for one in declared]


def fields(
    title: str,
    sites: dict[str, list[Page]],
    tools: dict[str, Callable[..., Any]],
    names: tuple[str, ...] = (),
    *,
    has_examples: bool = True,
    shows_faults: bool,
) -> None:
    def examples(page: Page) -> dict[str, str]:
        wanted = {name: own for name, own in page["fields"].items() if name in names or not names}
        return {name: cleaned(own[0]) for name, own in wanted.items() if own}

    for tool, extract in tools.items():
        scores = {False: Score(), True: Score()}
        given = [examples(pages[0]) if has_examples else {} for pages in sites.values()]
        with ThreadPoolExecutor(2) as pool:
            results = [*pool.map(extract, sites.values(), given)]
        for (site, pages), own, items in zip(sites.items(), given, results, strict=True):
            for page, item in [*zip(pages, items, strict=True)][has_examples:]:
                for name in own if has_examples else names:
                    wanted = page["fields"][name]
                    is_right = scores[is_held_back(site)].add(name, item.get(name), wanted)
                    if shows_faults and not (is_right or is_held_back(site)):
                        print(
                            f"    {site} {name}: {str(item.get(name))[:80]!r}, not {wanted}"[:200]
                        )
        print(f"{title}, {tool}: F1 {scores[True]} held back, {scores[False]} tuned on")


def next_pages(pages: list[Page]) -> None:
    """Every drafted spider calls `follow_next`."""
    scores = {False: Score(), True: Score()}
    for page in pages:
        url = urls.resolve(page["url"])
        requests = parse_html(lambda r: r.follow_next("parse"), page["html"], url=url).requests
        found = urls.canonical(requests[0].url) if requests else None
        wanted = [urls.canonical(urls.resolve(one, url)) for one in page["next"]]
        scores[is_held_back(urls.site(url))].add("next", found, wanted)
    print(f"the next page: F1 {scores[True]} held back, {scores[False]} tuned on")


def listed_paths(page: Page) -> list[str] | None:
    """The site's own address is rewritten to that of the server. None is for "no list"."""
    parts = urlsplit(page["url"])
    host = re.escape(parts.netloc.removeprefix("www."))
    html = re.sub(rf"(?:https?:)?//(?:www\.)?{host}(?![\w.-])/?", "/", page["html"])
    start = page["url"].split("/", 3)[3] if parts.path else ""
    with (
        python_site(lambda path: html if path == start else f"<h1>{path}") as url,
        scratch() as folder,
    ):
        spider = new(folder, url + start)
    if not hasattr(spider, "record"):
        return None
    requests = parse_html(spider.parse, html, url=url + start).requests
    return [one.url.removeprefix(url[:-1]) for one in requests if one.callback == spider.record]


def listings(pages: list[Page], *, shows_faults: bool) -> None:
    """A list is right if nine in ten of its links are records."""
    with ThreadPoolExecutor(2) as pool:
        results = [*pool.map(listed_paths, pages)]
    right, total = Counter[object](), Counter[object]()
    for page, paths in zip(pages, results, strict=True):
        group = (
            "no list" if not page["records"] else is_held_back(urls.site(urls.resolve(page["url"])))
        )
        is_right = paths is None
        if page["records"]:
            matches = [re.search(page["records"], path) is not None for path in paths or ()]
            is_right = len(matches) > 1 and statistics.mean(matches) >= 0.9
        right[group] += is_right
        total[group] += 1
        if shows_faults and not is_right and group is not True:
            print(
                f"    {pages.index(page)} {page['url']} {page['records']}: {(paths or [])[:3]}"[
                    :300
                ]
            )
    held, tuned, none = (f"{right[group]} of {total[group]}" for group in (True, False, "no list"))
    print(f"the list: right on {held} held back, {tuned} tuned on; no list on {none}")


def cpu(shops: dict[str, list[Page]]) -> None:
    """Six records of about 300 KB, with examples."""
    pages = min(shops.values(), key=lambda own: abs(len(own[0]["html"]) - 300_000))
    examples = {name: own[0] for name, own in pages[0]["fields"].items() if own}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    drafted_items((pages * 3)[:6], examples)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"a draft from pages of {len(pages[0]['html']) / 1000:.0f} KB: {seconds:.1f} s of CPU")


def drafting(options: argparse.Namespace) -> None:
    if not options.drafts.exists():
        raise SystemExit(f"{options.drafts} is missing: give the folder of pages with --drafts")
    swde, shops = (by_site(load(options.drafts, name)) for name in ("swde", "shops"))
    ours, faults = {"crawler": drafted_items}, options.faults

    def beside(name: str, peer: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
        return ours | ({name: peer} if importlib.util.find_spec(name) else {})

    by_example = beside("autoscraper", scraped_items)
    fields("SWDE's fields from one example", swde, by_example, shows_faults=faults)
    fields(
        "price and SKU from one example", shops, by_example, ("price", "sku"), shows_faults=faults
    )
    unaided = beside("extruct", extructed_items)
    fields(
        "price with no example", shops, unaided, ("price",), has_examples=False, shows_faults=faults
    )
    next_pages(load(options.drafts, "pagers"))
    listings(load(options.drafts, "listings"), shows_faults=faults)
    cpu(shops)
