"""How well `markdown()` chooses a page's content, and how much of its structure survives."""

import argparse
import importlib.util
import json
import lzma
import re
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote, urljoin

from markdown_it import MarkdownIt
from selectolax.lexbor import LexborHTMLParser

from crawler import urls
from crawler.extract.links import Base
from crawler.extract.markdown.conversion import of_page

WCXB = Path(__file__).resolve().parents[2] / "shared" / "data" / "wcxb" / "dev.jsonl.xz"
# Each manual's folder, and the parts of its pages that are not content.
MANUALS = {
    "Python": ("python3.11/html", ".mobile-nav, .related, .sphinxsidebar, .footer, .headerlink"),
    "PostgreSQL": ("postgresql-doc-15/html", ".navheader, .navfooter"),
    "SQLite": ("sqlite3", ".nosearch:has(.mainmenu)"),
}
DOCS = Path("/usr/share/doc")
READER = MarkdownIt("commonmark", {"maxNesting": 100}).enable(["table", "strikethrough"])


def markdown(options: argparse.Namespace) -> None:
    if not options.wcxb.exists():
        raise SystemExit(f"{options.wcxb} is missing: give WCXB's pages with --wcxb")
    for name, (folder, navigation) in MANUALS.items():
        kept, total = survival(sorted((DOCS / folder).rglob("*.html")), navigation)
        print(
            name, *(f"{kind} {kept[kind] / n:.2%} of {n:,}" for kind, n in total.items()), sep="; "
        )
    with lzma.open(options.wcxb) as lines:
        # The rules were tuned on the other half.
        pages = [json.loads(line) for line in lines][1::2]
    extractors = {"crawler": ours}
    if importlib.util.find_spec("trafilatura"):
        import trafilatura

        extractors["trafilatura"] = lambda page: (
            trafilatura.extract(page["html"], output_format="markdown", include_comments=False)
            or ""
        )
    seconds = {}
    for name, extract in extractors.items():
        started = time.process_time()
        texts = [extract(page) for page in pages]
        seconds[name] = time.process_time() - started
        print(f"{name}: {seconds[name] / len(pages) * 1000:.1f} ms a page, {len(pages)} pages")
        report(pages, texts)
    if "trafilatura" in seconds:
        print(f"{seconds['trafilatura'] / seconds['crawler']:.1f} x trafilatura's speed")


def ours(page: dict[str, str]) -> str:
    return of_page(page["html"], Base(urls.resolve(page["url"] or "http://page.test/"), "utf-8"))


def report(pages: list[dict[str, str]], texts: list[str]) -> None:
    scores = defaultdict(list)
    for page, text in zip(pages, texts, strict=True):
        tree = LexborHTMLParser(READER.render(text))
        shown = tree.body.text()
        alts = " ".join(image.attrs.sget("alt") for image in tree.css("img"))
        row = [f1(found, page["text"]) for found in (shown, f"{shown} {alts}", text)]
        scores[page["type"]].append(row)
        scores["(mean)"].append(row)
    for kind, rows in sorted(scores.items()):
        shown, with_alts, source = map(statistics.mean, zip(*rows, strict=True))
        print(
            f"  {kind:14} {shown:.3f} rendered, {with_alts:.3f} with image text, {source:.3f} raw"
        )


def f1(found: str, wanted: str) -> float:
    got, want = (Counter(re.findall(r"\w+", text.lower())) for text in (found, wanted))
    words = got.total() + want.total()
    return 2 * (got & want).total() / words if words else 1.0


def survival(paths: Iterable[Path], navigation: str) -> tuple[Counter[str], Counter[str]]:
    """Of each kind of structure in these files, how many are read back, and how many there are."""
    kept = Counter()
    total = Counter()
    for path in paths:
        html = path.read_text(errors="replace")
        url = f"http://manual.test/{path.name}"
        source = LexborHTMLParser(html)
        for node in reversed(source.css(f"{navigation}, script, svg")):
            node.decompose()
        result = LexborHTMLParser(READER.render(of_page(html, Base(url, "utf-8"))))
        found = structure(result, url)
        for kind, wanted in structure(source, url).items():
            kept[kind] += (wanted & found[kind]).total()
            total[kind] += wanted.total()
    return kept, total


def structure(tree: LexborHTMLParser, url: str) -> dict[str, Counter]:
    for line_break in tree.css("br"):
        line_break.replace_with("\n")

    def having_text(css: str) -> list:
        return [node for node in tree.css(css) if node.text().strip()]

    return {
        "code blocks": Counter(
            tuple(line.rstrip() for line in node.text().strip().splitlines())
            for node in having_text("pre")
        ),
        "headings": Counter(
            (node.tag, *node.text().split()) for node in having_text("h1, h2, h3, h4, h5, h6")
        ),
        # A Markdown code block cannot hold links.
        "links": Counter(
            unquote(urljoin(url, node.attrs.sget("href").strip())).rstrip("/#")
            for node in having_text("a[href]:not(pre a, [href^='javascript:'])")
        ),
    }
