"""Several accounts in one crawl."""

import json
import socket
from collections import Counter
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest
from conftest import response_to
from website import links, redirect, reply

USERS = ["alice", "bob"]
SPIDER = """
def start(self):
    for user in self.users:
        yield Request(self.home + "/0", session=user)

async def login(self, session):
    page = await self.fetch(self.home + "/signin")
    await self.fetch(page.submit("form", {"user": session, "password": "hunter2"}))

def logged_out(self, response):
    return "/signin" in response.url

def prepare_request(self, request):
    from crawler.spider.hooks import current_session
    request.headers["X-Meant-For"] = str(current_session.get())

def parse(self, response):
    yield {"url": response.url, "session": response.request.session, "seen": response.get("h1")}
    for href in response.get_all("a", attr="href"):
        yield Request(response.urljoin(href))
"""
SIGN_IN = "<form method=post action=/session><input name=user><input name=password></form>"
SIGN_OUT = "<form method=post action=/logout/><button>Leave</button></form>"


class Club:
    """Like Django, it sends a member from its sign-in page to one with a sign-out form."""

    def __init__(self, site, size):
        self.site, self.size, self.logins, self.valid = site, size, Counter(), {}
        self.expiry = None  # the page at which Alice is logged out
        site.default = self.answer

    def answer(self, hit):
        path, user = urlsplit(hit.path).path, self.valid.get(hit.headers["cookie"])
        if path == "/session":
            user = dict(parse_qsl(hit.body.decode()))["user"]
            self.logins[user] += 1
            self.valid[cookie := f"sid={user}-{self.logins[user]}"] = user
            return reply("welcome", set_cookie=cookie)
        if path == "/signin":
            return redirect("/dashboard") if user else SIGN_IN
        if not path[1:].isdigit():
            return SIGN_OUT if path == "/dashboard" else reply("", 404)
        if (user, path) == ("alice", self.expiry):
            self.expiry = user = self.valid[hit.headers["cookie"]] = None
        if not user:
            return redirect("/signin")
        first = 4 * int(path[1:]) + 1
        return f"<h1>{user}</h1>" + links(
            *(f"/{n}" for n in range(first, min(first + 4, self.size)))
        )

    def check(self, project, hits, users=USERS):
        expected = [(self.site.url(f"/{n}"), u, u) for n in range(self.size) for u in users]
        assert sorted(tuple(item.values()) for item in project.items()) == sorted(expected)
        sent = {
            (h.headers["x-meant-for"], h.headers["cookie"]) for h in hits if h.headers["cookie"]
        }
        assert {(meant, cookie[4:].split("-")[0]) for meant, cookie in sent} == {
            (user, user) for user in users
        }
        assert not [hit for hit in hits if "/logout" in hit.path]


@pytest.mark.parametrize("workers", [1, 2])
def test_two_accounts_outlast_bad_proxies_and_kills(project, site, new_site, workers):
    club, proxies = Club(site, 60), [new_site(), new_site()]
    served, banned = [], []

    def through(proxy):
        def answer(hit):
            with site.lock:
                if len(served) >= 60 and not banned:
                    banned.append(proxy)
                if proxy in banned:
                    return reply("banned", 403)
                served.append(hit)
                return club.answer(hit)

        return answer

    for proxy in proxies:
        proxy.default = through(proxy)
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        listed = [f"http://127.0.0.1:{dead.getsockname()[1]}", *(p.url("") for p in proxies)]
        settings = {"proxy": listed, "delay": 0.02}
        project.spider(body=SPIDER, settings=settings, users=USERS, home=site.url(""))
        command = "job", "--workers", workers
        project.kill_when(lambda: len(served) > 35, *command)
        project.kill_when(lambda: len(served) > 90, *command)
        project.crawl(*command)
    club.check(project, [hit for proxy in proxies for hit in proxy.log])
    assert banned
    assert not site.log
    # Once in each command, but one account may have had all its pages before the second kill.
    assert sorted(club.logins.values()) in ([3, 3], [2, 3])


def test_only_the_session_that_ended_signs_in_again(project, site, db):
    club = Club(site, 60)
    club.expiry = "/30"
    project.spider(body=SPIDER, settings={"per_host": 2}, users=USERS, home=site.url(""))
    project.crawl("job", "--workers", 2)
    club.check(project, site.log)
    assert club.logins == {"alice": 2, "bob": 1}
    project.crawl("job", "--refresh")  # the stored cookies hide the sign-in form
    assert club.logins == {"alice": 3, "bob": 2}
    assert site.peak <= 2


def test_a_session_that_left_memory_is_taken_up_without_a_login(project, site, monkeypatch):
    monkeypatch.setattr("crawler.fetch.cookies.session._KEPT", 2)
    monkeypatch.setattr("crawler.fetch.cookies.jars._JARS", 2)
    club, users = Club(site, 6), [f"user{n}" for n in range(20)]
    project.spider(body=SPIDER, users=users, home=site.url(""))
    project.run()
    club.check(project, site.log, users)
    assert club.logins == dict.fromkeys(users, 1)


def test_one_url_in_several_sessions(project, site, db):
    site.pages = {f"/as/{user}": reply("", set_cookie=f"u={user}; Path=/") for user in USERS}
    site.pages |= {"/moved": redirect("/me")}
    site.pages |= dict.fromkeys(["/me", "/file"], lambda hit: hit.headers["cookie"] or "nobody")
    body = """
    def start(self):
        return [Request(f"{self.home}/as/{user}", session=user) for user in self.users]

    def parse(self, response):
        yield Request(self.home + "/moved", self.me)
        yield Request(self.home + "/me?keyed", self.me, key="k", errback=self.lost)
        yield Request(self.home + "/me", self.me, session="")
        yield Request(self.home + "/missing")
        yield Download(self.home + "/file")

    def me(self, response):
        yield {"me": f"{response.request.session} {response.text}"}

    async def lost(self, failure):
        yield {"me": "errback " + (await self.fetch(self.home + "/me")).text}
        yield Request(self.home + "/me", self.me, key="again")
    """
    project.spider(body=body, users=USERS, home=site.url(""))
    project.crawl(code=3)
    items, missing = project.items(), site.url("/missing")
    assert Counter(item["me"] for item in items if "me" in item) == {
        "None nobody": 1,
        **{f"{user} u={user}": 2 for user in USERS},
        **{f"errback u={user}": 1 for user in USERS},
    }
    assert sorted(Path(i["path"]).read_text() for i in items if "path" in i) == ["u=alice", "u=bob"]
    keys = sorted(letter["key"] for letter in project.failed())
    assert keys == [f"{missing} session={user}" for user in USERS]
    assert keys[0] in project.refusal("status", "job", "--key", missing)
    assert project.status("--key", keys[1])["state"] == "failed"
    parsed = project.crawl("parse", "job", site.url("/moved") + " session=bob")
    assert json.loads(parsed.stdout) == {"me": "bob u=bob"}
    assert project.crawl("retry", "job", "--key", missing).stdout.startswith("2 put back")


def test_submit_takes_the_form_with_the_fields_and_never_signs_out_by_mistake():
    fields = {"user": "me", "password": "x"}
    assert response_to(SIGN_OUT + SIGN_IN).submit("form", fields).url.endswith("/session")
    assert response_to(SIGN_OUT + SIGN_IN).submit().url.endswith("/logout/")
    for page in (SIGN_OUT, "<form action=/bye><input type=submit value='Log out'></form>"):
        with pytest.raises(ValueError, match="signs out"):
            response_to(page).submit("form", fields)


MEMBERS = """
def start(self):
    return [Request(self.home + "/account", session=name) for name in "abcdef"]

async def login(self, session):
    page = await self.fetch(self.home + "/signin")
    await self.fetch(page.raise_for_status().submit())

def parse(self, response):
    yield {"session": response.request.session, "text": response.text}
"""


@pytest.mark.parametrize("ban", [reply("banned", 403), "<p>Are you human?"], ids=["403", "captcha"])
def test_a_session_whose_proxy_is_banned_signs_in_through_another(project, site, new_site, ban):
    proxies = [new_site() for _ in range(3)]
    for proxy in proxies:
        proxy.default = lambda hit: "<form method=post></form>" if "signin" in hit.path else "mine"
    proxies[0].default = proxies[1].default = ban
    settings = {"proxy": [proxy.url("") for proxy in proxies]}
    project.spider(body=MEMBERS, home=site.url(""), settings=settings)
    project.crawl()
    assert [item["text"] for item in project.items()] == ["mine"] * 6
