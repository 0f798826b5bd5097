"""Patterns, identities, shapes and traps."""

import random
from itertools import combinations, permutations, product

import pytest

from crawler import UsageError
from crawler.options.settings import Settings
from crawler.urls import patterns
from crawler.urls.shapes import Shapes
from crawler.worker.traps import Traps

SITE = "https://a.example"
WORDS = [
    "red",
    "blue",
    "green",
    "small",
    "large",
    "wool",
    "silk",
    "new",
    "used",
    "sale",
    "kids",
    "tall",
]


@pytest.mark.parametrize(
    ("pattern", "path", "matches"),
    [
        ("/docs/*", "/docs/a/b?c", True),
        ("/docs/*", "/old/docs/a", False),
        ("/docs", "/docs/a", False),
        ("/a?b=[1]", "/a?b=[1]", True),
        ("/a?b", "/a-b", False),
        ("/茶 *", "/%E8%8C%B6%20pot", True),
        ("*example/a*", "/ab", True),
        ("HTTPS://A.example", "/", True),
        ("/" + "*a" * 50 + "b", "/" + "a" * 4000, False),
    ],
)
def test_patterns(pattern, path, matches):
    assert bool(patterns.matcher([patterns.checked(pattern)])(SITE + path)) == matches


@pytest.mark.parametrize("pattern", ["", "docs/*", "^/docs", "a.example/*", "/a#b"])
def test_a_pattern_that_can_match_nothing_is_refused(pattern):
    with pytest.raises(UsageError):
        patterns.checked(pattern)


@pytest.mark.parametrize(
    ("path", "identity"),
    [
        ("/a?utm_source=x", "/a"),
        ("/a;JSESSIONID=1?b=2&gclid=3&c", "/a?b=2&c"),
        ("/a;v=1?my_utm_x=1&q=utm_source", "/a;v=1?my_utm_x=1&q=utm_source"),
        ("/a?", "/a?"),
    ],
)
def test_tracking_parameters_are_no_part_of_an_identity(path, identity):
    assert Settings().scope().ignored.identity(SITE + path) == SITE + identity


def shapes_of(urls):
    shapes = Shapes()
    for url in urls:
        shapes.add(url)
    return list(shapes)


def test_shapes_keep_what_is_constant():
    slugs = [f"/v2/blog/{a}-{b}" for a, b in permutations(WORDS, 2)]
    filters = [f"/shop?{a}=1&{b}=1" for a, b in combinations(WORDS, 2)]
    paths = [*slugs, *filters, *(f"/p/{n}/edit" for n in range(9)), "/shop?page=2", "/about"]
    assert {shape.path: shape.count for shape in shapes_of(SITE + path for path in paths)} == {
        "/v2/blog/*": 132,
        "/shop?*&*": 66,
        "/p/*/edit": 9,
        "/shop?page=*": 1,
        "/about": 1,
    }


@pytest.mark.parametrize("seed", range(20))
def test_every_url_is_counted_once_under_a_pattern_that_matches_it(seed):
    pick = random.Random(seed)
    parts = ["", "1", "v2", *(a + b for a, b in product(WORDS, WORDS[: 1 + seed % 5]))]

    def url():
        path = "/".join(pick.choices(parts, k=pick.randint(1, 3 + seed % 9)))
        query = "&".join(f"{name}=x" for name in pick.choices(parts[3:], k=pick.randint(0, 2)))
        return f"https://h{pick.randint(0, 2 * seed)}.example/{path}{'?' * bool(query)}{query}"

    urls = [url() for _ in range(500)]
    shapes = shapes_of(urls)
    each = [patterns.matcher([shape.origin + shape.path]) for shape in shapes]
    assert sum(shape.count for shape in shapes) == len(urls)
    assert all(matches(shape.example) for matches, shape in zip(each, shapes, strict=True))
    assert all(any(matches(url) for matches in each) for url in urls)


@pytest.mark.parametrize(
    ("paths", "pattern"),
    [
        ([f"/s?{a}=on&{b}=on" for a, b in combinations(WORDS, 2)], "/s?*&*"),
        ([f"/s?f={a},{b}" for a, b in combinations(WORDS, 2)], "/s?f=*"),
        ([f"/shop/{a}/{b}" for a, b in permutations(WORDS, 2)], "/shop/*/*"),
        ([f"/shop/{a}+{b}" for a, b in permutations(WORDS, 2)], "/shop/*+*"),
        ([f"/day/2030/{m}/{d}" for m in range(12) for d in range(28)], "/day/*/*/*"),
        ([f"/index.php?route=product&id={n}" for n in range(5000)], None),
        ([f"/list?page={n}" for n in range(500)], None),
        ([f"/blog/{n % 12}/{n % 28}/post{n}" for n in range(500)], None),
    ],
)
def test_shapes_that_multiply(paths, pattern):
    traps = Traps()
    assert [traps.judge(SITE + path) for path in paths][-1] == pattern
