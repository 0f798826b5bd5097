"""`width`: each feature beside a plain program that does the same with no guarantees."""

import argparse
import contextlib
import json
import shutil
import sqlite3
import statistics
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from delivery import fill
from harness import crawl, expect, folder_site, job, measure, scratch, status

PLAIN = [sys.executable, job("plain")]
SPIDERS = job("features")


class Ways(NamedTuple):
    """Of doing one thing. `reset` comes before each, and `check` after each of ours."""

    plain: list[Any]
    command: list[Any] | None
    call: str
    reset: Callable[[], object] = lambda: None
    check: Callable[[], object] = lambda: None


Feature = Callable[[Path, int], contextlib.AbstractContextManager[Ways]]


def shop_item(n: int) -> str:
    item = {
        "sku": f"s{n}",
        "url": f"https://shop.example/teapots/{n}",
        "name": f"Teapot “{n * 7919 % 10007}”",
        "price": f"{n * 31 % 9000 / 100 + 1:.2f}",
        "day": f"2031-05-{n % 28 + 1:02}",
        "stock": n % 90,
        "rating": n % 50 / 10 if n % 3 else None,
        "is_new": n % 2 == 0,
    }
    return json.dumps(item, ensure_ascii=False)


def exporting(kind: str, target: str, *, is_unchanged: bool = False) -> Feature:
    @contextlib.contextmanager
    def feature(folder: Path, size: int) -> Iterator[Ways]:
        fill(folder, size, shop_item)
        command = crawl("export", "shop", "-o", target)
        output = folder / target.removeprefix("sqlite:///")

        def reset() -> None:
            for path in [folder / "plain.out", *[output] * (not is_unchanged)]:
                path.unlink(missing_ok=True)

        def check() -> None:
            if kind == "table":
                with contextlib.closing(sqlite3.connect(output)) as table:
                    expect(table.execute("SELECT count(*) FROM shop").fetchone(), (size,), "rows")

        measure(command, folder)
        yield Ways([*PLAIN, kind], command, f"crawler.export('shop', {target!r})", reset, check)

    return feature


@contextlib.contextmanager
def reading(folder: Path, size: int) -> Iterator[Ways]:
    fill(folder, size, shop_item)
    yield Ways([*PLAIN, "items"], None, "sum(item['price'] for item in crawler.items('shop'))")


def crawling(kind: str, write: Callable[[Path, str, int], dict[str, int]], **more: int) -> Feature:
    """`write` fills the site's folder, and returns the counts that the job must end with."""

    @contextlib.contextmanager
    def feature(folder: Path, size: int) -> Iterator[Ways]:
        (folder / "site").mkdir()
        (folder / "spiders").mkdir()
        shutil.copy(SPIDERS, folder / "spiders")

        def reset() -> None:
            for name in (".crawl", "downloads"):
                shutil.rmtree(folder / name, ignore_errors=True)
            (folder / "plain.out").unlink(missing_ok=True)

        def check() -> None:
            found = status(kind, folder)
            expect({name: found[name] for name in counts}, counts, kind)

        with folder_site(folder / "site") as url:
            counts = write(folder / "site", url, size)
            arguments = {"url": url, "size": size}
            words = [f"-a{name}={value}" for name, value in arguments.items()]
            words += [f"--{name}={value}" for name, value in more.items()]
            call = f"crawler.run({kind!r}, args={arguments!r}, **{more!r})"
            yield Ways([*PLAIN, kind, url, size], crawl(kind, *words), call, reset, check)

    return feature


def sitemap(site: Path, url: str, size: int) -> dict[str, int]:
    entry = "<url><loc>{}teapots/teapot-{}</loc><lastmod>2031-05-{:02}</lastmod></url>\n"
    entries = "".join(entry.format(url, n, n % 28 + 1) for n in range(size))
    space = "http://www.sitemaps.org/schemas/sitemap/0.9"
    (site / "sitemap.xml").write_text(f'<urlset xmlns="{space}">\n{entries}</urlset>')
    return {"pending": size}


def files(site: Path, _: str, size: int) -> dict[str, int]:
    for n in range(size):
        (site / f"{n}.jpg").write_bytes(b"\xff\xd8\xff\xe0" + n.to_bytes(4) * 2500)
    return {"items": size}


def tables(site: Path, _: str, size: int) -> dict[str, int]:
    row = "<tr><td class=name><a href=/teapots/{0}>Teapot {0}</a><td class=price>${0}.50<td>{0}"
    for page in range(size):
        rows = "".join(row.format(500 * page + n) for n in range(500))
        head = "<thead><tr><th>Name<th>Price<th>Stock</thead>"
        (site / f"{page}.html").write_text(f"<title>Teapots</title><table>{head}<tbody>{rows}")
    return {"items": size}


def applications(site: Path, _: str, size: int) -> dict[str, int]:
    script = "fetch(location + '.json').then(r => r.json()).then(j => name_.innerText = j.name)"
    (site / "app.js").write_text(script)
    for n in range(size):
        (site / f"{n}.html").write_text("<h1 id=name_></h1><script src=/app.js></script>")
        (site / f"{n}.html.json").write_text(json.dumps({"name": f"Teapot {n}"}))
    return {"items": size}


ITEMS = (1000, 100_000)
FEATURES: dict[str, tuple[Feature, tuple[int, int]]] = {
    "table": (exporting("table", "sqlite:///out.db"), ITEMS),
    "unchanged": (exporting("table", "sqlite:///out.db", is_unchanged=True), ITEMS),
    "parquet": (exporting("parquet", "out.parquet"), ITEMS),
    "csv": (exporting("csv", "out.csv"), ITEMS),
    "jsonl": (exporting("jsonl", "out.jsonl"), ITEMS),
    "items": (reading, ITEMS),
    "sitemap": (crawling("sitemap", sitemap, limit=1), (500, 50_000)),
    "downloads": (crawling("downloads", files), (20, 1000)),
    "xpath": (crawling("xpath", tables), (2, 100)),
    "rows": (crawling("rows", tables), (2, 100)),
    "text": (crawling("text", tables), (2, 100)),
    "rendering": (crawling("rendering", applications), (4, 40)),
}


def width(options: argparse.Namespace) -> None:
    print("Seconds of CPU for the plain program, and how many times that ours takes.")
    print(f"{'feature':10} {'size':>8} {'plain':>6} {'command':>8} {'Python':>7}")
    for name in options.features or FEATURES:
        feature, sizes = FEATURES[name]
        for size in sizes:
            with scratch() as folder, feature(folder, size) as ways:
                plain, *ours = _times(ways, folder, options.repeat)
            command, call = (f"{one / plain:.1f}" if one else "" for one in ours)
            print(f"{name:10} {size:8,} {plain:6.2f} {command:>8} {call:>7}", flush=True)


def _times(ways: Ways, folder: Path, repeat: int) -> list[float | None]:
    commands = [ways.plain, ways.command, [sys.executable, "-c", f"import crawler; {ways.call}"]]
    times: list[list[float]] = [[], [], []]
    for _ in range(repeat):
        for command, own in zip(commands, times, strict=True):
            if command:
                ways.reset()
                own.append(measure(command, folder).cpu)
                if command is not ways.plain:
                    ways.check()
    return [statistics.median(own) if own else None for own in times]
