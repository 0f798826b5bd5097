"""Scope, traps, and looking at the queue."""

import json
import re
import shlex
from urllib.parse import parse_qsl, urlencode

import httpx
import pytest
from conftest import Follow, crawl
from project import FOLLOW, wait_until
from website import links, redirect, reply, slowly

import crawler


def paths(site):
    return sorted(site.hits)


def pending(project):
    groups = json.loads(project.crawl("pending", "job", "--json").stdout)
    return {group["pattern"]: group["count"] for group in groups}


def shop_with_filters(site):
    """Twenty real pages in a chain, each beside twelve filters that toggle."""

    def filtered(hit):
        chosen = dict(parse_qsl(hit.path.partition("?")[2])).keys()
        toggled = (sorted(chosen ^ {f"f{n}"}) for n in range(12))
        return links(*(f"/shop?{urlencode(dict.fromkeys(names, 1))}" for names in toggled))

    site.default, site.pages["/robots.txt"] = filtered, ""
    site.pages |= {f"/real/{n}": links("/shop", f"/real/{min(n + 1, 19)}") for n in range(20)}


def test_real_pages_come_before_a_trap_which_the_suggested_command_ends(project, site, db):
    shop_with_filters(site)
    project.spider(site.url("/real/0"))
    told = project.crawl("job", "--limit", 300).stderr
    assert sum(path.startswith("/real") for path in site.hits) == 20
    assert "URLs like /shop?*&* multiply" in told
    [(pattern, queued)] = pending(project).items()
    assert (pattern, queued) == ("/shop?*&*", project.status()["pending"])

    words = shlex.split(re.search("To skip: +crawl (.*)", told)[1])
    assert f"Skipped {queued:,} " in project.crawl(*words[:2], *words[-2:]).stdout
    site.log.clear()
    project.crawl()
    assert (site.hits, project.status()["skips"]) == ({}, {"by `crawl skip`": queued})
    project.crawl("retry", "job", "--skipped", "--match", pattern)
    assert (pending(project), project.status()["skip_patterns"]) == ({pattern: queued}, [])


def test_a_skip_ends_a_running_crawl_and_holds_for_a_refresh(project, site):
    shop_with_filters(site)
    project.spider(site.url("/real/0"), settings={"delay": 0.01})
    process = project.start()
    wait_until(lambda: len(site.hits) > 60)
    assert "Nothing queued matches" in project.crawl("skip", "job", "--match", "/SHOP*").stdout
    assert "begin it with /" in project.refusal("skip", "job", "--match", "shop*")
    project.crawl("skip", "job", "--match", "/shop?*")
    assert process.wait(30) == 0
    site.log.clear()
    project.crawl("job", "--refresh", "-s", "max_drop=1")
    assert (len(site.hits), project.status()["items"]) == (21, 21)


def test_scope_applies_to_what_is_found_and_to_what_is_queued(project, site, db):
    site.default = ""
    site.pages["/"] = links("/docs/a", "/docs/old_1", "/docs/oldx1", "/docs/out", "/blog")
    site.pages |= {"/docs/a": links("/docs/deep", "/shop"), "/docs/out": redirect("/docs/old_2")}
    project.spider(site.url())
    project.run(limit=1)
    project.run(settings={"include": "/docs/*", "exclude": ["*/old_*"], "max_depth": 1})
    assert paths(site) == ["/", "/docs/a", "/docs/oldx1", "/docs/out"]
    status = project.status()
    assert status["skips"] == {"in exclude": 1, "not in include": 1, "redirect: in exclude": 1}
    assert status["dropped"] == {"too deep": 2}
    project.run(settings={"include": "/*", "exclude": "/none", "max_depth": 0})
    assert project.status()["skips"]["too deep"] == 2
    project.run(settings={"include": "/*", "exclude": "/none", "max_depth": 1})
    assert {"/blog", "/docs/old_1"} < site.hits.keys()
    assert "begin it with /" in project.refusal("job", "-s", "include=docs/*")


def test_tracking_parameters_make_no_second_page_and_are_still_sent(project, site):
    site.default = ""
    site.pages["/"] = links(
        "/a?utm_source=x", "/a", "/a;jsessionid=1", "/b?gclid=1", "/c?ref=1", "/c"
    )
    site.pages["/b?gclid=1"] = redirect("/b")
    project.spider(site.url())
    project.crawl()
    assert paths(site) == ["/", "/a?utm_source=x", "/b", "/b?gclid=1", "/c", "/c?ref=1"]
    assert project.status("--key", site.url("/a?utm_term=y"))["state"] == "done"
    project.crawl("job", "--refresh")
    assert (len(project.items()), project.items("--changes")) == (5, [])
    project.crawl("job", "--fresh", "-s", "ignore_params=ref")
    assert len(project.items()) == 6


def test_a_bare_follow_all_goes_where_a_visitor_would(site):
    site.default = ""
    site.pages["/"] = """<meta http-equiv=REFRESH content="0; URL='/home'">"""
    site.pages["/home"] = "<iframe src=/set></iframe><map><area href=/area></map><iframe></iframe>"
    site.pages["/set"] = "<meta http-equiv=refresh content=30><frameset><frame src=/frame>"
    crawl(site.url())
    assert paths(site) == ["/", "/area", "/frame", "/home", "/set"]


@pytest.mark.parametrize(
    ("login", "cookie", "followed"),
    [
        (True, False, []),
        (False, True, ["/bye", "/docs/signout"]),
        (False, False, ["/admin/logout/", "/bye", "/docs/signout"]),
    ],
)
def test_a_crawl_that_is_signed_in_does_not_sign_out(project, site, login, cookie, followed):
    page = """<a href=/admin/logout/>Log out</a><a href=/bye>Sign out (ann)</a>
    <a href=/docs/signout>The API</a><a href=/blog/how-to-logout>Read</a>"""
    site.default, site.pages["/"] = "", reply(page, **({"set_cookie": "a=1"} if cookie else {}))
    project.spider(site.url(), body=FOLLOW + "def login(self): pass" * login)
    project.run()
    assert paths(site) == sorted(["/", "/blog/how-to-logout", *followed])
    assert project.status()["dropped"].get("sign-out link", 0) == 3 - len(followed)


def test_a_sign_out_link_is_known_however_its_label_is_written(site):
    labels = [
        ">Sign\n   out",
        ">Log&nbsp;out",
        "><img alt='Log out'>",
        "><svg><title>icon</title></svg> Log out",
        "> <i class=material-icons>logout</i> <span>Logout</span>",
        " aria-label='Log out'>x",
        " title='Log out'><i class=icon></i>",
        ">How to <i>log out</i>",
    ]
    site.default = ""
    site.pages["/"] = "".join(f"<a href=/{n} {label}</a>" for n, label in enumerate(labels))
    crawl(site.url(), headers={"Authorization": "Bearer 1"})
    assert paths(site) == ["/", "/7"]


def test_www_and_the_bare_host_share_their_slots(site):
    site.default = slowly(0.1)
    hosts = ("shop.example", "www.shop.example")
    urls = [f"http://{host}/{n}" for host in hosts for n in range(6)]
    summary, _ = crawl(*urls, per_host=2, proxy=site.url())
    assert (summary.succeeded, site.peak) == (12, 2)


def test_a_dead_bare_host_does_not_hold_up_www():
    def answer(request):
        if request.url.host == "shop.example":
            raise httpx.ConnectError("no such host")
        return httpx.Response(200, html=links("http://shop.example/old", "/b"))

    options = {"transport": httpx.MockTransport(answer)}
    summary, _ = crawl("http://www.shop.example/", options=options, spider=Follow)
    assert (summary.succeeded, summary.failed, summary.pending) == (2, 1, 0)


def test_an_older_job_takes_the_new_identities_and_queues(project, site, released):
    site.default = links("/a?utm_source=x", "/b", "http://shop.example/c")
    released.spider("http://www.shop.example/", settings={"proxy": site.url(), "concurrency": 1})
    released.crawl("job", "--limit", 3)
    project.crawl()
    pages = {path: count for path, count in site.hits.items() if "robots" not in path}
    assert (set(pages.values()), len(pages)) == ({1}, len(list(crawler.items("job"))))
    assert [(row["host"], row["done"]) for row in project.status()["hosts"]] == [
        ("shop.example", 6)
    ]
