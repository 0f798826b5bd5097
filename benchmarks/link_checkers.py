"""`checkers`: `crawl links` beside LinkChecker and lychee, on planted faults and on a manual."""

import argparse
import csv
import json
import re
import shutil
import subprocess
import time
from pathlib import Path
from urllib.parse import urljoin

from harness import MANUAL, crawl, expect, folder_site, scratch

# Each is a way to refer to something, which is planted once sound and once broken.
WAYS = """
<a href="{}">a</a>
<a href="  {}  ">spaces</a>
<A HREF={}>bare</A>
<a href="{}?q=1">query</a>
<a rel="nofollow" href="{}">nofollow</a>
<map name="m"><area href="{}"></map>
<img src="{}">
<img srcset="{} 2x">
<img data-src="{}">
<picture><source srcset="{} 100w"></picture>
<noscript><img src="{}"></noscript>
<input type="image" src="{}">
<script src="{}"></script>
<script type="module" src="{}"></script>
<link rel="stylesheet" href="{}">
<link rel="icon" href="{}">
<link rel="manifest" href="{}">
<link rel="preload" as="font" href="{}">
<link rel="preload" as="image" imagesrcset="{} 1x">
<meta property="og:image" content="{}">
<meta name="twitter:image" content="{}">
<iframe src="{}"></iframe>
<embed src="{}">
<object data="{}"></object>
<audio src="{}"></audio>
<video poster="{}"></video>
<video><source src="{}"></video>
<video><track src="{}"></video>
<svg><use href="{}"/></svg>
<svg><image xlink:href="{}"/></svg>
<blockquote cite="{}">q</blockquote>
<table background="{}"></table>
<p style="background: url({})">p</p>
<style>p {{ background: image-set("{}" 1x) }}</style>
<style>@import "{}";</style>
""".strip().splitlines()
OUTSIDE = re.compile(r"""(?i)\b(href|src)=["'](?:[a-z]+:|//)[^"']*["']""")


def checkers(_: argparse.Namespace) -> None:
    with scratch() as folder:
        planted = _plant(site := folder / "planted")
        with folder_site(site) as url:
            ours = _compare("planted faults", site, url)
        expect(sorted(ours ^ planted), [], "the planted faults")
        manual = shutil.copytree(MANUAL, folder / "manual")
        for path in manual.glob("*.html"):
            path.write_text(OUTSIDE.sub("", path.read_text()))
        (manual / "tutorial-join.html").unlink()
        with folder_site(manual) as url:
            ours = _compare("the PostgreSQL manual, less one page", manual, url)
        expect([one for one in ours if _exists(manual, one)], [], "false alarms")


def _plant(site: Path) -> set[str]:
    (site / "deep").mkdir(parents=True)
    lines = ['<a href="deep/">on</a> <a href="#here">ok</a> <p id="here"> <a href="#nowhere">x</a>']
    lines.append('<a href="deep/#there">ok</a> <a href="deep/#lost">x</a> <a href="#top">ok</a>')
    lines.append('<link rel="stylesheet" href="s.css">')
    for n, way in enumerate(WAYS):
        (site / f"sound{n}.txt").write_text("x")
        lines += [way.format(f"sound{n}.txt"), way.format(f"broken{n}.txt")]
    (site / "index.html").write_text("\n".join(lines))
    (site / "deep/index.html").write_text(
        '<a name="there"></a><a href="../up.html">x</a><a href="Index.html">x</a>'
    )
    (site / "s.css").write_text("p { background: url(in-css.png) } /* url(comment.png) */")
    others = {"#nowhere", "deep/#lost", "up.html", "deep/Index.html", "in-css.png"}
    return others | {f"broken{n}.txt" + "?q=1" * ("?" in way) for n, way in enumerate(WAYS)}


def _exists(root: Path, link: str) -> bool:
    path, _, fragment = link.partition("#")
    return (root / path).exists() and (not fragment or f'"{fragment}"' in (root / path).read_text())


def _compare(title: str, site: Path, url: str) -> set[str]:
    print(title)
    ours = None
    for tool in (_crawler, _linkchecker, _lychee):
        with scratch() as folder:
            started = time.perf_counter()
            found = {
                link.removeprefix(url).replace("index.html#", "#")
                for link in tool(site, url, folder)
            }
        ours = ours or found
        # We report a missing page once, whatever fragments its links have.
        missed = {link for link in found - ours if link.partition("#")[0] not in ours}
        name = tool.__name__[1:]
        seconds = time.perf_counter() - started
        print(f"  {name:12} {len(found):3} in {seconds:.1f} s; that we lack: {sorted(missed)}")
    return ours


def _output(command: list[object], folder: Path) -> str:
    if not shutil.which(str(command[0])):
        raise SystemExit(f"this needs {command[0]}: see docs/benchmarks.md")
    return subprocess.run([*map(str, command)], cwd=folder, capture_output=True, text=True).stdout


def _crawler(_: Path, url: str, folder: Path) -> set[str]:
    rows = _output(crawl("links", f"-aurl={url}", "-sdelay=0", "-o", "-"), folder)
    return {json.loads(row)["url"] for row in rows.splitlines()}


def _linkchecker(_: Path, url: str, folder: Path) -> set[str]:
    (folder / "rc").write_text("[checking]\nmaxrequestspersecond=1000\n")
    report = _output(
        ["linkchecker", "--config=rc", "--no-status", "--no-warnings", "-ocsv", url], folder
    )
    rows = csv.DictReader((line for line in report.splitlines() if line[:1] != "#"), delimiter=";")
    return {
        urljoin(row["parentname"], row["urlname"].strip())
        for row in rows
        if row["valid"] == "False"
    }


def _lychee(site: Path, url: str, folder: Path) -> set[str]:
    """It follows no links, so it is given every page."""
    pages = [f"{url}{path.relative_to(site)}" for path in site.rglob("*.html")]
    report = _output(
        ["lychee", "--include-fragments", "--format=json", "--no-progress", *pages], folder
    )
    return {one["url"] for errors in json.loads(report)["error_map"].values() for one in errors}
