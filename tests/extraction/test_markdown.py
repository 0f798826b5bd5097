"""`markdown()`, judged by what a Markdown parser reads back."""

import runpy

import pytest
from conftest import need
from project import ROOT
from selectolax.lexbor import LexborHTMLParser

from crawler.extract.links import Base
from crawler.extract.markdown.conversion import of_fragments
from crawler.testing import parse_html

benchmark = runpy.run_path(str(ROOT / "benchmarks" / "markdown_quality.py"))
URL = "https://example.com/docs/page"
PROSE = f"<p>{'Some words of the article. ' * 20}</p>"


def markdown(html):
    return parse_html(lambda page: [{"text": page.markdown()}], html, url=URL).items[0]["text"]


def read_back(html):
    return LexborHTMLParser(benchmark["READER"].render(markdown(html)))


def texts(tree, css):
    return [node.text().strip() for node in tree.css(css)]


@pytest.mark.parametrize("manual", benchmark["MANUALS"])
def test_a_manual_keeps_its_code_headings_and_links(manual):
    folder, navigation = benchmark["MANUALS"][manual]
    paths = need(sorted((benchmark["DOCS"] / folder).rglob("*.html")), f"the {manual} manual")
    kept, total = benchmark["survival"](paths[5 :: len(paths) // 20], navigation)
    for kind in ("code blocks", "headings", "links"):
        assert kept[kind] >= 0.99 * total[kind] > 0, kind


@pytest.mark.parametrize(
    ("page", "css"),
    [
        ("python3.11/html/library/functools.html", "[role=main]"),  # has signatures
        ("postgresql-doc-15/html/tutorial-join.html", "div.sect1"),
    ],
)
def test_a_manual_page_keeps_every_word_in_order(page, css):
    path = benchmark["DOCS"] / page
    html = need(path.exists() and path.read_text(), page)
    shown = LexborHTMLParser(html).css_first(css).text().replace("¶", "")
    assert "".join(read_back(html).body.text().replace("^", "").split()) == "".join(shown.split())


CODE = "if a:\n    b(`c`)"
PRE = f'<pre><code class="language-py">{CODE}</code></pre>'


@pytest.mark.parametrize(
    "html",
    [
        PRE,
        f'<div class="highlight-py"><div><pre><span class="menu">{CODE}</span></pre></div></div>',
        f'<pre class="brush: py">{CODE}<button>Copy</button></pre>',
        '<pre data-lang="py"><div>if a:<br></div><div>    b(`c`)<br></div></pre>',
        '<pre class="lang-py"><span class="linenos">1</span>if a:<br>    b(`c`)</pre>',
        '<div><code class="language-py">if a:<br>    b(`c`)</code></div>',
        f"<table><tr><td><pre>1\n2</pre><td>{PRE}</table>",
        '<table class="language-py"><tr><td class="line-number">1<td>if a:'
        '<tr><td class="line-number">2<td>    b(`c`)</table>',
        '<table class="lang-py"><tr><td class="gutter"><div>1</div><div>2</div>'
        "<td><div>if a:</div><div>    b(`c`)</div></table>",
        f"<ol><li>Run<ul><li>this {PRE} then</ul></ol>",
        f"<table><tr><th>Name<th>Use<tr><td>x<td>As in {PRE}</table>",
        f"<dl><dt>term<dd>As in {PRE}</dl>",
        f"<b>Run <a href=x><code>this {PRE}</code></a></b>",
    ],
)
def test_code_keeps_its_lines_and_language(html):
    tree = read_back(html)
    assert texts(tree, "pre") == texts(tree, "code.language-py") == [CODE]
    assert "1" not in tree.body.text()


@pytest.mark.parametrize(
    ("html", "wanted"),
    [
        ('<h2>Use<a href="#use">¶</a></h2>', "## Use"),
        ('<h2>Use<a href="#use">&#xf0c1;</a></h2>', "## Use"),
        ('<h2><a href="#use">Use</a></h2>', f"## [Use]({URL}#use)"),
        ('<base href="/b/"><a href="c#d" title="t">e</a>', "[e](https://example.com/b/c#d)"),
        ('<code>f(<a href="/t">T</a>)</code>', "`f(`[`T`](https://example.com/t)`)`"),
        ('<a href="/p"><h3>Hat</h3><p>$5</p></a>', "### [Hat](https://example.com/p)\n\n$5"),
        ('<img src="data:," data-src="/i" alt="A cat">', "![A cat](https://example.com/i)"),
        ('<img src="data:image/png;base64,AA" alt="A cat">', "A cat"),
        ('<a href=" JavaScript:go()">Go</a><script>go()</script> <a href="//[">on</a>', "Go on"),
        ("<dl><dt>f(<em>a</em>)<dd>Does it.<dt>g<dd>Too.</dl>", "f(*a*)\n\nDoes it.\n\ng\n\nToo."),
        ("<table><tr><td><h1>Title</h1><td><p>Text</table>", "# Title\n\nText"),
        ("<h2>A<b>&nbsp;</b></h2><p><b>b</b>&nbsp;c", "## A\n\n**b** c"),
        ("<p>a<pre>b&nbsp;c</pre>", "a\n\n```\nb\xa0c\n```"),
        ("<a href=/a><ul><li>b</ul></a>", "- [b](https://example.com/a)"),
        (
            "<a href=/a>a</a><a href=/b>b</a>",
            "[a](https://example.com/a) [b](https://example.com/b)",
        ),
        ("10<sup>2</sup>", "10^2^"),
        ("<nav>Only a menu</nav>", "Only a menu"),
        ("<frameset></frameset>", ""),
    ],
)
def test_conversion(html, wanted):
    assert markdown(html) == wanted


def test_a_table_keeps_its_columns_and_the_lists_in_its_cells():
    tree = read_back(
        "<table><caption>Sizes</caption><tr><th>A<th>B<th>C"
        "<tr><td rowspan=2>a|b<td colspan=2><ul><li>one<li><a href=/2>two</a></ul>"
        "<tr><td>3<td>50</table>"
    )
    rows = [texts(row, "th, td") for row in tree.css("tr")]
    assert rows == [["A", "B", "C"], ["a|b", "* one * two", ""], ["", "3", "50"]]
    assert texts(tree, "p, td a") == ["Sizes", "two"]


@pytest.mark.parametrize("around", ["<p>{}", "<h2>{}</h2>", "<table><tr><th>{}<th></table>"])
@pytest.mark.parametrize(
    "text",
    ["<img src=x>", "[a](javascript:b)", "# *a* _b_ `c` ~~d~~", "1. a | b", "&lt; \\", "```"],
)
def test_text_stays_text(around, text):
    escaped = text.replace("&", "&amp;").replace("<", "&lt;")
    assert read_back(around.format(escaped)).body.text().strip() == text


@pytest.mark.parametrize(
    "content",
    [
        f"<article><div>{PROSE}</div><div><ul><li><a href=/a>KEPT</a></ul></div></article>",
        f'<div class="post odd">{PROSE}</div><div class="post even">KEPT</div>',
        f'<div class="review">{PROSE} KEPT</div>' * 3,
        f"<div>Our hats</div><ul>{'<li><a href=/a>KEPT</a>' * 9}</ul>{PROSE}",
        f'<form><div class="with-sidebar">{PROSE} KEPT</div></form>',
        f'{PROSE}<section id="cookies">KEPT</section>',
        f'{PROSE}<div role="tabpanel" hidden>KEPT</div>',
    ],
)
def test_content_is_kept_and_its_surroundings_are_not(content):
    text = markdown(
        f'<header>LOST</header><nav>LOST</nav>{content}<div class="cookieBar">LOST</div>'
        "<p hidden>LOST</p><aside>LOST</aside><footer>LOST</footer>"
    )
    assert "KEPT" in text
    assert "LOST" not in text


@pytest.mark.parametrize("tag", ["<div>", "<b>", "<ul><li>", "<table><tr><td>", "<code>"])
def test_content_is_found_under_thousands_of_tags(tag):
    assert "Found" in markdown(f"{tag * 3000}<p>Found")


def test_spans_cannot_multiply_a_table():
    html = f"<table>{'<tr><th colspan=1000 rowspan=1000>x<td>y' * 200}</table>"
    text = markdown(html)
    assert text.count("x") == 200
    assert len(text) < len(html)


@pytest.mark.parametrize(
    ("fragments", "wanted"),
    [
        (
            ["<tr><th>a</th><th>b</th></tr>", "<tr><td>1</td></tr>"],
            "| a | b |\n| --- | --- |\n| 1 |  |",
        ),
        (["<td>3</td>", "<td>50</td>"], "3\n\n50"),
        (["<li>a</li>", "<li>b</li>", "<nav>c</nav>"], "- a\n- b\n\nc"),
        (["<code>a\n b</code>", "<title>c</title>"], "```\na\n b\n```\n\nc"),
        ([], ""),
    ],
)
def test_fragments(fragments, wanted):
    assert of_fragments(fragments, Base(URL, "utf-8")) == wanted
