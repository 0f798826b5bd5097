"""`drafting`: how right the items are of the spiders that `crawl new` writes for real sites."""

import argparse
import contextlib
import importlib.util
import json
import lzma
import re
import resource
import statistics
import subprocess
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal, InvalidOperation
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from harness import crawl, python_site, scratch

from crawler import price, urls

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
    """A third of the sites, which no rule was tuned on at first."""
    return zlib.crc32(site.encode()) % 3 == 0


def load(folder: Path, name: str) -> list[Page]:
    with lzma.open(folder / f"{name}.jsonl.xz") as lines:
        return [*map(json.loads, lines)]


def by_site(pages: list[Page]) -> dict[str, list[Page]]:
    sites = defaultdict(list)
    for page in pages:
        sites[page["site"]].append(page)
    return {site: own for site, own in sites.items() if len(own) > 1}


def new(folder: Path, url: str, *words: str) -> None:
    command = crawl("new", "drafted", url, "-sdelay=0", *words)
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def run(folder: Path) -> list[dict[str, Any]]:
    """The items of the spider that was written there. Some of its pages may fail."""
    command = crawl("drafted", "-sdelay=0", "-smax_attempts=1", "-o", "-")
    written = subprocess.run(command, cwd=folder, capture_output=True).stdout
    return [*map(json.loads, written.splitlines())]


def plain_listing(records: int) -> str:
    return "".join(f"<li><a href=/record/{n}>Record {n}</a>" for n in range(records))


def drafted_items(pages: list[Page], examples: dict[str, str]) -> list[dict[str, Any]]:
    with drafted(pages, examples) as (folder, url):
        items = {item["url"]: item for item in run(folder)}
    return [items.get(f"{url}record/{n}", {}) for n in range(len(pages))]


@contextlib.contextmanager
def drafted(pages: list[Page], examples: dict[str, str]) -> Iterator[tuple[Path, str]]:
    """The pages are served behind a plain listing, and the examples are from the first."""
    served = {f"record/{n}": page["html"] for n, page in enumerate(pages)}
    served[""] = plain_listing(len(pages))
    with python_site(served.get) as url, scratch() as folder:
        fields = (f"--field={name}={example}" for name, example in examples.items())
        new(folder, url, f"--item={url}record/0", *fields)
        yield folder, url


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


def on_loopback(text: str, page: Page) -> str:
    """The site's own address is taken out, so that its links lead to the server."""
    host = re.escape(urlsplit(page["url"]).netloc.removeprefix("www."))
    return re.sub(rf"(?i)(?:https?:)?//(?:www\.)?{host}(?![\w.-])/?", "/", text)


def path_of(url: str) -> str:
    return urls.canonical(urls.resolve(url)).split("/", 3)[3]


def followed_path(page: Page, spider: str) -> str | None:
    """What the spider requests after this page. No record of its list is on it."""
    html = on_loopback(page["html"], page)
    start = urls.resolve(page["url"]).split("/", 3)[3]
    asked: list[str] = []

    def serve(path: str) -> str:
        asked.append(path)
        return html if len(asked) == 1 else "<h1>The end"

    with python_site(serve) as url, scratch() as folder:
        (folder / "spiders").mkdir()
        (folder / "spiders/drafted.py").write_text(spider.replace('"START"', repr(url + start)))
        run(folder)
    return path_of(url + asked[-1]) if len(asked) > 1 else None


def next_pages(pages: list[Page], *, shows_faults: bool) -> None:
    """One spider is drafted, and started on each page, since many of them list no records."""
    with drafted([{"html": f"<h1>Record {n}"} for n in range(3)], {}) as (folder, url):
        spider = (folder / "spiders/drafted.py").read_text().replace(url, "START")
    spider = re.sub(r'follow_all\(".*"', 'follow_all("#records a"', spider)
    with ThreadPoolExecutor(2) as pool:
        results = [*pool.map(partial(followed_path, spider=spider), pages)]
    scores = {False: Score(), True: Score()}
    for page, found in zip(pages, results, strict=True):
        url = urls.resolve(page["url"])
        wanted = [path_of(urls.resolve(one, url)) for one in page["next"]]
        is_right = scores[is_held_back(urls.site(url))].add("next", found, wanted)
        if shows_faults and not is_right:
            print(f"    {url}: {found}, not {wanted}"[:300])
    print(f"the next page: F1 {scores[True]} held back, {scores[False]} tuned on")


def listed_paths(page: Page) -> list[str] | None:
    """Those of the items that the first page leads to. None is for "no list"."""
    html = on_loopback(page["html"], page)
    start = urls.resolve(page["url"]).split("/", 3)[3]
    with (
        python_site(lambda path: html if path == start else f"<h1>{path}") as url,
        scratch() as folder,
    ):
        new(folder, url + start)
        if "def record" not in (folder / "spiders/drafted.py").read_text():
            return None
        return [item["url"].removeprefix(url[:-1]) for item in run(folder)]


def listings(pages: list[Page], *, shows_faults: bool) -> None:
    """A list is right if nine in ten of its links are records."""
    with ThreadPoolExecutor(2) as pool:
        results = [*pool.map(listed_paths, pages)]
    right = Counter[object]()
    total = Counter[object]()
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
    with drafted((pages * 3)[:6], examples):
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"a draft from pages of {len(pages[0]['html']) / 1000:.0f} KB: {seconds:.1f} s of CPU")


def drafting(options: argparse.Namespace) -> None:
    if not options.drafts.exists():
        raise SystemExit(f"{options.drafts} is missing: give the folder of pages with --drafts")
    swde, shops = (by_site(load(options.drafts, name)) for name in ("swde", "shops"))
    ours = {"crawler": drafted_items}
    faults = options.faults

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
    next_pages(load(options.drafts, "pagers"), shows_faults=faults)
    listings(load(options.drafts, "listings"), shows_faults=faults)
    cpu(shops)
