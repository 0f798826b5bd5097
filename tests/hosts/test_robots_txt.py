import random
import re

import pytest

from crawler.fetch.robots_txt import MAX_SIZE, RobotsTxt, decode, product_token
from crawler.urls import resolve

ALL = b"User-agent: *\n"


def allows(body, path):
    return RobotsTxt(decode(body), "mybot", 0).allows(resolve(f"http://a.test{path}"))


@pytest.mark.parametrize(
    ("rules", "barred", "allowed"),
    [
        (b"Odd: 1\nUser-agent: foo\nDisallow: /", "/ /a", "/robots.txt"),
        (b"Sitemap: /s\nCrawl-delay: 1\n\nUser-agent: foo\nDisallow: /a", "/a", "/"),
        (b"Disallow:\nUser-agent: foo\nDisallow: /", "", "/"),
        (b"Disallow: /\nUser-agent: MyBot/2", "", "/"),
        (b"Disallow: /a\nUser-agent: my\nDisallow: /b\nUser-agent: *\nDisallow: /c", "/a /c", "/b"),
        (b"Disallow: /\nAllow: /index.html", "/", "/index.html"),
        (b"Disallow: /a\nAllow: /a\nDisallow: /ab # why", "/ab", "/a /AB"),
        (b"Allow: /page\nDisallow: /*.htm", "/page.htm", "/page"),
        (b"Disallow: /%D6%d0\nDisallow: /\xb0\xa1", "/%d6%D0 /%B0%A1", "/%B9%FA"),
        ("Disallow: /ツ\nDisallow: /%62\nDisallow: /x\u2028y".encode(), "/ツ /b", "/x"),
        (b"Disallow: /*?\nDisallow: /a/b", "/what? /?a", "/what%3F /a%2Fb"),
        (b"Disallow: /a%2A\nDisallow: /b%24\nDisallow: /c$d", "/a* /b$ /c$d", "/ab /b /c"),
        (b"Disallow: /*.gif$\nDisallow: /$", "/a.gif.gif /", "/a.gif?x /a.gif$ /?"),
        (b"Disallow: /?u=http://a\nDisallow: /?q='|", "/?u=http%3A%2F%2Fa /?q='%7C", "/?u=h"),
        (b"Dissallow: /a\nDisallow /b", "/a /b", "/c"),
        (b"Disallow: /" + b"*a" * 99 + b"*b$", "/" + "a" * 99 + "b", "/" + "a" * 999),
    ],
    ids=lambda value: value[:30],
)
def test_rules(rules, barred, allowed):
    paths = barred.split() + allowed.split()
    assert [path for path in paths if allows(ALL + rules, path)] == allowed.split()


def test_many_rules_decide_as_their_regular_expressions_do():
    dice = random.Random(0)

    def word(letters):
        return "/" + "".join(dice.choices(letters, k=dice.randint(3, 9)))

    rules = [(word("aabb*") + dice.choice(["", "$"]), dice.random() < 0.5) for _ in range(60)]
    text = "".join(f"{'Allow' if ok else 'Disallow'}: {rule}\n" for rule, ok in rules)
    robots = RobotsTxt(f"User-agent: *\n{text}", "mybot", 0)
    for path in (word("ab") for _ in range(300)):
        found = [(len(rule), ok) for rule, ok in rules if re.match(rule.replace("*", ".*"), path)]
        assert robots.allows(f"http://a.test{path}") == max(found, default=(0, True))[1]


@pytest.mark.parametrize("end", ["\n", "\r", "\r\n"])
@pytest.mark.parametrize(("encoding", "width"), [("utf-8", 1), ("utf-16", 2)])
def test_only_whole_lines_within_the_limit_count(end, encoding, width):
    start = f"User-agent: *{end}Disallow: /a{end}#".ljust(MAX_SIZE // width - 20)
    body = f"{start}{end}Disallow: /{'b' * 30}{end}Disallow: /c{end}".encode(encoding)
    assert [allows(body, path) for path in ("/a", "/" + "b" * 30, "/c")] == [False, True, True]


def test_crawl_delay():
    text = "User-agent: a\nCrawl-delay: 2.5\nUser-agent: b\nAllow: /\nUser-agent: *\nCrawl-delay: "
    assert [RobotsTxt(text + "999", token, 0).crawl_delay for token in "abc"] == [2.5, 0, 300]
    assert not any(RobotsTxt(text + bad, "c", 0).crawl_delay for bad in ("nan", "-1", "x", ""))


def test_product_token():
    browser = "Mozilla/5.0 (X11{}) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/1.0 Safari/5{}"
    agents = [
        "MyBot/1.0 (+http://a.test/bot) curl/8",
        "Mozilla/5.0 (X11) MyBot/1.0",
        "Mozilla/5.0 (compatible; MSIE 9.0; Trident/5.0) MyBot",
        browser.format("", " (compatible; MyBot/1.0)"),
        browser.format("", " MyBot/1.0"),
        browser.format("; MyBot/1.0", ""),
    ]
    assert {product_token(agent) for agent in agents} == {"mybot"}
    assert product_token(browser.format("", "")) == "mozilla"
