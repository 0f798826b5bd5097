"""`response.chunks()`."""

import random
import statistics

import pytest
from test_markdown import URL, markdown

import crawler


def chunks(html, *arguments):
    return crawler.parse_html(lambda page: page.chunks(*arguments), html, url=URL).items


def paragraph(chance):
    words = (f"w{chance.randrange(999)}" for _ in range(chance.randint(5, 60)))
    return f"<p>{' '.join(words)}</p>"


def test_each_has_its_headings_and_its_anchor():
    html = (
        "<p>Before<h1>Top <i>one</i></h1><p>a<section id=s><h2>Two</h2><pre>b\n\n# no\n\nc</pre>"
        '<h3>Three<a href="#t">¶</a></h3><p>d</section><a name=n></a><h2>Four</h2><p>e<h3>Five</h3>'
    )
    assert [
        (one["url"].removeprefix(URL), one["headings"], one["text"]) for one in chunks(html)
    ] == [
        ("", [], "Before"),
        ("", ["Top one"], "# Top *one*\n\na"),
        ("#s", ["Top one", "Two"], "## Two\n\n```\nb\n\n# no\n\nc\n```"),
        ("#t", ["Top one", "Two", "Three"], "### Three\n\nd"),
        ("#n", ["Top one", "Four"], "## Four\n\ne"),
        ("#n", ["Top one", "Four", "Five"], "### Five"),
    ]
    assert [one["text"] for one in chunks(html, 5, "pre")] == ["```\nb\n\n# no\n\nc\n```"]
    with pytest.raises(crawler.UsageError, match="size"):
        chunks(html, 0)


@pytest.mark.parametrize("seed", range(10))
def test_chunks_fit_lose_nothing_and_outlast_edits_elsewhere(seed):
    chance = random.Random(seed)
    sections = [
        f"<h{chance.randint(1, 3)}>{chance.choice(['Usage', 'Example'])}</h3>"
        + "".join(paragraph(chance) for _ in range(chance.randint(1, 12)))
        + f"<ul>{'<li>an item of a list' * chance.choice([0, 3, 80])}</ul>"
        for _ in range(8)
    ]
    before = chunks("".join(sections), 500)
    assert max(len(one["text"]) for one in before) <= 500
    assert " ".join(one["text"] for one in before).split() == markdown("".join(sections)).split()
    assert len({one["id"] for one in before}) == len(before)

    untouched = {one["id"] for one in chunks("".join(sections[1:]), 500)}
    assert untouched <= {one["id"] for one in before}
    sections[0] = "<h1>Renamed</h1><h2>Usage</h2><p>New"
    assert untouched <= {one["id"] for one in chunks("".join(sections), 500)}


def test_an_edit_in_a_long_section_moves_few_cuts():
    chance = random.Random(0)
    blocks = [paragraph(chance) for _ in range(200)]
    before, moved = {one["id"] for one in chunks("".join(blocks))}, []
    for n in range(0, 200, 10):
        edited = [*blocks[:n], blocks[n].replace("</p>", " and more" * 9), *blocks[n + 1 :]]
        moved.append(len({one["id"] for one in chunks("".join(edited))} - before))
    assert len(before) > 15 and statistics.median(moved) == 1 and max(moved) <= 3
