"""What `markdown()` must not lose or garble, in the markup that today's generators write."""

import pytest
from test_markdown import PROSE, markdown, read_back

import crawler

FRACTION = "<mfrac><mi>a</mi><msup><mi>r</mi><mn>2</mn></msup></mfrac>"
SOURCE = r'<annotation encoding="application/x-tex">\frac{a}{r^2}</annotation>'
STEPS = "**Linux**\n\napt\n\n**macOS**\n\nbrew"


@pytest.mark.parametrize(
    "html",
    [
        '<main>{}<section id="comments"><h2>Comments</h2><p>KEPT</p></section></main>',
        '<main>{}<h2 id="comments">KEPT</h2></main>',
        '<main>{}<aside class="topic"><p>KEPT</p></aside></main>',
        '<main>{}<aside class="sidebar"><p>KEPT</p><ul><li><a href=/a>A long link</a></aside>',
        '<div role=main>{}<div class="related share login"><p>KEPT</p></div></div>',
        '<div id=content>{}<div id="recommended-storage-settings"><p>KEPT</p></div></div>',
        '<main>{}<blockquote><p class="attribution"><a href=/a>KEPT</a></blockquote></main>',
    ],
)
def test_prose_is_not_dropped_for_its_name(html):
    assert "KEPT" in markdown(html.format(PROSE))


@pytest.mark.parametrize(
    "furniture",
    [
        "<div itemprop=author><a href=/users/1>LOST</a></div>",
        '<div class="share"><a href=/x>LOST</a></div>',
        '<div class="newsletter"><p>LOST</p><input></div>',
        '<div class="comments"><div><time>May</time><p>LOST</p></div></div>',
        '<div class="mobile-only"><p>A line that is set twice.</div><p>A line that is set twice.',
    ],
)
def test_a_suspect_that_looks_like_furniture_goes(furniture):
    text = markdown(f"<main>{PROSE}{furniture}</main>")
    assert "LOST" not in text and text.count("set twice") <= 1


@pytest.mark.parametrize(("button", "kept"), [("add-to-cart", False), ("write", True)])
def test_many_reviews_are_the_subject_unless_the_page_sells_something(button, kept):
    reviews = f"<div class=review><time>May</time><p>Lovely.</p>{PROSE}</div>" * 5
    text = markdown(f"<main><h1>Kettle</h1>{PROSE}<button id={button}></button>{reviews}</main>")
    assert ("Kettle" in text, "Lovely" in text) == (True, kept)


@pytest.mark.parametrize(
    ("html", "wanted"),
    [
        (
            f'<p>So <span class="katex"><span class="katex-mathml"><math><semantics>{FRACTION}'
            f'{SOURCE}</semantics></math></span><span aria-hidden="true">r2a</span></span>.',
            r"So $\frac{a}{r^2}$.",
        ),
        (
            '<mjx-container><svg aria-hidden="true"></svg><mjx-assistive-mml>'
            f'<math display="block">{FRACTION}</math></mjx-assistive-mml></mjx-container>',
            r"$$\frac{a}{r^{2}}$$",
        ),
        (
            '<p>So <span><span style="display: none;"><math alttext="x_1"><mi>x</mi></math></span>'
            '<img src=/x.svg aria-hidden="true" alt="x_1"></span>',
            "So $x_1$",
        ),
        ('<p><span class="MathJax">x1</span><script type="math/tex">x_1</script>', "$x_1$"),
        ("<p><math><mfrac><mi>a</mi></mfrac></math>", "$a$"),
        (r"<p>So \(a_i * b_i\), and \[c_1\] too", "So $a_i * b_i$, and\n\n$$c_1$$\n\ntoo"),
        (r"<p>$a_1$ costs $5, or $6_000 <code>\(x\)</code>", r"$a_1$ costs $5, or $6\_000 `\(x\)`"),
        (
            "<div><input type=radio id=a><input type=radio id=b><div><label for=a>Linux</label>"
            "<label for=b>macOS</label></div><div><div>apt</div><div>brew</div></div></div>",
            STEPS,
        ),
        (
            "<div><input type=radio id=a><label for=a>Linux</label><div>apt</div>"
            "<input type=radio id=b><label for=b>macOS</label><div>brew</div></div>",
            STEPS,
        ),
        (
            "<div><div><input type=radio id=a><label for=a>Linux</label><input type=radio id=b>"
            "<label for=b>macOS</label></div><div><div>apt</div><div>brew</div></div></div>",
            STEPS,
        ),
        (
            "<ul role=tablist><li role=tab>Linux<li role=tab>macOS</ul>"
            "<div><div role=tabpanel>apt</div><div role=tabpanel hidden>brew</div></div>",
            STEPS,
        ),
        (
            "<div role=tablist><button role=tab aria-controls=b>macOS</button><button role=tab "
            "aria-controls=a>Linux</button></div><div id=a>apt</div><div id=b hidden>brew</div>",
            STEPS,
        ),
        (
            "<ul><li><label><input type=checkbox disabled checked><span></span></label> Done"
            "<li><input type=checkbox disabled> To do</ul>",
            "- [x] Done\n- [ ] To do",
        ),
        (
            '<pre><span class="line">a</span>\n<span class="line diff remove">b</span>\n'
            '<span class="line diff add">c</span></pre>',
            "```\n  a\n- b\n+ c\n```",
        ),
        ('<pre><span class="diff-remove">-b</span></pre>', "```\n-b\n```"),
        (
            '<table><tr><th colspan=2>a.py<tr><td class="linenos"><pre>1\n2</pre>'
            "<td><pre>x\ny</pre></table>",
            "a.py\n\n```\nx\ny\n```",
        ),
    ],
)
def test_conversion_keeps_the_meaning(html, wanted):
    assert markdown(html) == wanted


@pytest.mark.parametrize("text", ["7.50", "1.2.3 is out", "7.50 *net*"])
def test_a_number_that_begins_a_line_can_be_searched_for(text):
    written = markdown(f"<p>{text}</p><p>1. No list</p><p><code>{text}</code></p>")
    assert written == text.replace("*", r"\*") + f"\n\n1\\. No list\n\n`{text}`"


def test_an_icon_in_a_cell_is_named_or_numbered():
    cells = [
        "<svg><title>Yes</title></svg>",
        '<span aria-label="No"><svg></svg></span>',
        '<i class="x"></i><span class="sr-only">Soon</span>',
        '<i class="fa-solid fa-check"></i>',
        *(f'<svg><path d="{path}"/></svg>' for path in "aba"),
        "<svg></svg> Text",
    ]
    table = read_back(f"<table><tr><th>A{''.join(f'<tr><td>{cell}' for cell in cells)}</table>")
    assert [cell.text() for cell in table.css("td")] == [
        *("Yes", "No", "Soon", "(icon: check)", "(icon 1)", "(icon 2)", "(icon 1)", "Text")
    ]


@pytest.mark.parametrize(
    "html",
    [
        r"<p>\(&lt;img src=x&gt; [a](javascript:b)\)",
        "<crawler-verbatim>&lt;img src=x&gt; [a](/b)</crawler-verbatim>",
    ],
)
def test_a_formula_writes_no_markup(html):
    assert not read_back(html).css("img, a")


def test_what_cloudflare_veils_is_the_same_under_any_key():
    def page(key):
        veiled = bytes([key, *(byte ^ key for byte in b"lodash@4.17")]).hex()
        return (
            f'<p>npm i <a href="/cdn-cgi/l/email-protection" data-cfemail="{veiled}">[email&#160;'
            f'protected]</a></p><a href="/cdn-cgi/l/email-protection#{veiled}">Write</a>'
        )

    def parse(response):
        yield {"get": response.get("p"), "markdown": response.markdown()}
        yield from response.follow_all()

    for key in (7, 200):
        parsed = crawler.parse_html(parse, page(key))
        text = "npm i lodash@4.17"
        assert parsed.items == [{"get": text, "markdown": f"{text}\n\n[Write](mailto:lodash@4.17)"}]
        assert not parsed.requests


def test_a_graph_gives_its_members():
    graph = '{"@context": "c", "@graph": [{"@type": "A"}, {"@type": "B"}]}'
    parse = lambda response: response.json_ld()
    found = crawler.parse_html(parse, f"<script type=application/ld+json>{graph}</script>").items
    assert found == [{"@type": "A"}, {"@type": "B"}]
