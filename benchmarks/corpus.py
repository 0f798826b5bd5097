"""`corpus`: what `crawl site` keeps of sites and manuals, and how an edit moves chunks."""

import argparse
import difflib
import json
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness import HERE, crawl, expect, folder_site, measure, scratch
from markdown_quality import DOCS, READER
from selectolax.lexbor import LexborHTMLParser

# The command that builds each site in its folder, and the folder of its pages' sources.
GENERATORS = {
    "mkdocs": (["mkdocs", "build", "-q", "-d", "built"], "docs"),
    "sphinx": (["sphinx-build", "-q", ".", "built"], "."),
    "vitepress": (["vitepress", "build", "--outDir", "built"], "."),
}
# Each manual's folder, and what holds the main text of its pages.
MANUALS = {"Python": ("python3.11/html", "[role=main]"), "git": ("git-doc", "#content")}

FORMULA = re.compile(
    r"(?s)\\\((.+?)\\\)|\\\[(.+?)\\\]|\$\$(.+?)\$\$|\$(.+?)\$|:math:`(.+?)`|\.\. math:: ([^\n]+)"
)
OUR_FORMULA = re.compile(r"\$\$(.+?)\$\$|\$(.+?)\$")
TAB = re.compile(r'=== "(.+)"|tab-item:: (.+)|```\w+ \[(.+)\]')
# What a source says to its generator, and not to its readers.
SYNTAX = re.compile(
    r"""(?mx) ^\ *(?:!!!|\?\?\?|:::)\ [\w-]+ | ^\ *```\w+(?:\{.*\})? | \b(?:linenums|hl_lines)=".*?"
    | \btitle= | \]\(.*?\) | \[\^\w+\] | \[\#\w+\]_? | \[!code.*?\] | ^\ *\d+\.\ | :caption:
    | (?s:\.\.\ toctree::.*?\n\n.*?\n\n) | \.\.\ (?:code-block|grid)::.*
    | \.\.\ [\w-]+:: | ^\ +:[\w-]+:(?<!:caption:).*"""
)


def corpus(_: argparse.Namespace) -> None:
    for name in GENERATORS:
        _generated(name)
    _streamed()
    for name, (folder, main) in MANUALS.items():
        _manual(name, DOCS / folder, main)
    _edited()


def _pages(url: str, folder: Path, *words: str, render: str = "never") -> list[dict]:
    """Debian's manuals have some dead links, and so exit with 3."""
    command = crawl("site", f"-aurl={url}", "-sdelay=0", f"-arender={render}", "-o", "-", *words)
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    expect(done.returncode in (0, 3), True, done.stderr)
    return [*map(json.loads, done.stdout.splitlines())]


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower())


def _shown(markdown: str) -> str:
    return LexborHTMLParser(READER.render(markdown)).body.text()


def _formulas(text: str, pattern: re.Pattern[str]) -> Iterator[str]:
    """Braces and spaces are left out, since TeX that is made from MathML sets its own."""
    return (re.sub(r"[\s{}]", "", match[match.lastindex]) for match in pattern.finditer(text))


def _generated(name: str) -> None:
    command, pages = GENERATORS[name]
    if not (program := shutil.which(command[0])):
        raise SystemExit(f"this needs {command[0]}: see docs/benchmarks.md")
    with scratch() as folder:
        shutil.copytree(HERE / "sources" / name, folder, dirs_exist_ok=True)
        sources = [path for path in (folder / pages).iterdir() if path.suffix in (".md", ".rst")]
        if name == "vitepress":  # a build imports from beside its sources
            (folder / "node_modules").symlink_to(Path(program).parent.parent)
        measure(command, folder)
        with folder_site(folder / "built") as url:
            items = _pages(url, folder)
        texts = {Path(i["url"].removeprefix(url)).stem or "index": i["text"] for i in items}
        expect((len(items), sorted(texts)), (2, sorted(one.stem for one in sources)), "the pages")
        kept = total = formulas = tabs = 0
        for path in sources:
            source = path.read_text()
            text = texts[path.stem]
            wanted = _words(SYNTAX.sub(" ", FORMULA.sub(" ", source)))
            found = _words(_shown(OUR_FORMULA.sub(" ", text)))
            same = difflib.SequenceMatcher(None, wanted, found, autojunk=False)
            kept += sum(block.size for block in same.get_matching_blocks())
            total += len(wanted)
            in_source = [*_formulas(source, FORMULA)]
            expect([*_formulas(text, OUR_FORMULA)], in_source, f"{name}'s formulas")
            labels = ["".join(groups) for groups in TAB.findall(source)]
            expect([one for one in labels if f"**{one}**" in text], labels, f"{name}'s tabs")
            formulas = formulas + len(in_source)
            tabs = tabs + len(labels)
    print(f"{name}: {kept / total:.1%} of {total} words, all {formulas} formulas and {tabs} tabs")


def _streamed() -> None:
    """React's page is read with no browser, and Solid's needs one."""
    tutorial = LexborHTMLParser((DOCS / "python3.11/html/tutorial/classes.html").read_text())
    paragraphs = [" ".join(one.text().split()) for one in tutorial.css("[role=main] p")][:61]
    with scratch() as folder:
        shutil.copytree(HERE / "sources" / "streams", folder, dirs_exist_ok=True)
        (folder / "node_modules").symlink_to(Path(shutil.which("vitepress")).parent.parent)
        (folder / "paragraphs.json").write_text(json.dumps(paragraphs))
        measure(["node", "build.mjs"], folder)
        with folder_site(folder / "built") as url:
            for name, render in ("react", "never"), ("solid", "auto"):
                [item] = _pages(f"{url}{name}/", folder, f"--job={name}", render=render)
                shown = _shown(item["text"]).strip().split("\n")
                expect(shown, paragraphs, f"{name}'s paragraphs")
                print(f"{name}, streamed: all {len(shown)} paragraphs in order, and nothing else")


def _manual(name: str, root: Path, main: str) -> None:
    lost = []
    total = 0
    with scratch() as folder, folder_site(root) as url:
        items = [
            item for item in _pages(f"{url}index.html", folder) if item["url"].endswith(".html")
        ]
    for item in items:
        page = LexborHTMLParser((root / item["url"].removeprefix(url)).read_text(errors="replace"))
        shown = "".join(_words(_shown(item["text"])))
        for paragraph in page.css(f"{main} p:not(noscript *)"):
            total += 1
            if "".join(_words(paragraph.text())) not in shown:
                lost.append(f"  {item['url'].removeprefix(url)}: {paragraph.text()[:60]!r}")
    print(
        f"{name}: {len(lost)} of {total:,} paragraphs lost, on {len(items)} pages",
        *lost[:20],
        sep="\n",
    )


def _edited() -> None:
    """With the manual's recipe, whose stage notes each chunk that it is run for."""
    recipe = re.search(
        r"(?s)```python\n(.*?)```", (HERE.parent / "docs/recipes/corpus.md").read_text()
    )[1]
    with scratch() as folder:
        manual = shutil.copytree(DOCS / "python3.11/html", folder / "html", symlinks=True)
        with folder_site(manual) as url:
            recipe = recipe.replace("https://books.example/", f"{url}index.html")
            (folder / "index.py").write_text(recipe)
            first = _pages(f"{url}index.html", folder, "-achunks=2000")
            measure(command := crawl("index.py", "-sdelay=0"), folder, code=3)
            embedded = {path: path.stat().st_mtime_ns for path in folder.glob("vectors/*")}
            _edit(manual / "library/functions.html", "Return the absolute value", "Give the size")
            section = '<section id="new"><h2>Quite new</h2><p>This was not here.</p></section>'
            _edit(
                manual / "library/os.html",
                place := '<section id="process-parameters">',
                section + place,
            )
            second = _pages(f"{url}index.html", folder, "-achunks=2000", "--refresh")
            measure([*command, "--refresh"], folder)
        again = sum(
            embedded.get(path) != path.stat().st_mtime_ns for path in folder.glob("vectors/*")
        )
    before, after = ({json.dumps(one) for one in chunks} for chunks in (first, second))
    new = len(after - before)
    gone = len(before - after)
    print(f"an edit and a new section: of {len(first):,} chunks, {new} are new and {gone} gone")
    print(f"the recipe's stage ran {len(embedded):,} times, and then {again}")


def _edit(path: Path, old: str, new: str) -> None:
    expect(old in (text := path.read_text()), True, f"{old!r} in {path.name}")
    path.write_text(text.replace(old, new, 1))
