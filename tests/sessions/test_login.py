"""Cookies, forms and sessions that expire."""

import urllib.parse

import pytest
from conftest import Follow, crawl, response_to
from project import FOLLOW
from website import links, redirect, reply, slowly

LOGIN = """
async def login(self):
    page = await self.fetch(self.start_urls[0].replace("/0", "/signin"))
    await self.fetch(page.submit(fields={"user": "me", "password": self.password}))

def logged_out(self, response):
    return "/signin" in response.url
"""
FORM = """<title>Sign in</title><form method=post action=/session>
<input type=hidden name=csrf value=c><input name=user><input type=password name=password></form>"""


class Members:
    """Puts a site's pages behind a login whose session can be ended."""

    def __init__(self, site, size, sign_in="/signin"):
        self.urls, self.logins, self.valid, self.expire_at = (
            site.tree(size, wait=0.01),
            0,
            None,
            None,
        )
        self._site, self._sign_in = site, sign_in
        site.pages = {path: self._guard(page) for path, page in site.pages.items()}
        site.pages |= {
            "/signin": self._form,
            "/session": self._session,
        }

    def _guard(self, page):
        def guarded(hit):
            with self._site.lock:
                if self.expire_at and len(self._site.hits) >= self.expire_at:
                    self.valid = self.expire_at = None
            return page if hit.headers["cookie"] == f"sid={self.valid}" else redirect(self._sign_in)

        return guarded

    def _form(self, hit):
        signed_in = hit.headers["cookie"] == f"sid={self.valid}"
        return FORM if signed_in else reply(FORM, set_cookie="sid=anonymous")

    def _session(self, hit):
        if urllib.parse.parse_qs(hit.body) != {
            b"csrf": [b"c"],
            b"user": [b"me"],
            b"password": [b"hunter2"],
        }:
            return FORM
        self.logins += 1
        self.valid = self.logins
        return reply("welcome", set_cookie=f"sid={self.valid}; HttpOnly")


@pytest.mark.parametrize("workers", [1, 3])
def test_a_kill_and_an_expiry_cost_one_login_each_and_no_page(project, site, workers):
    members = Members(site, 200)
    members.expire_at = 120
    project.spider(site.url("/0"), body=FOLLOW + LOGIN, settings={"per_host": 9})
    command = ("job", "-a", "password=hunter2", "--workers", workers)
    site.brake_at = 65
    project.kill_when(lambda: len(site.hits) > 50, *command)
    site.brake_at = None
    assert "-a password=" in project.refusal()
    shown = project.crawl(*command).stderr + project.crawl(*command).stderr
    assert project.urls() == members.urls
    assert members.logins == 3
    assert "hunter2" not in shown
    assert not any(
        b"hunter2" in file.read_bytes()
        for file in project.folder.glob(".crawl/*.db*")
        if file.is_file()
    )


def test_a_sign_in_page_on_another_host_is_still_a_bounce(project, site, new_site):
    members = Members(site, 30, sign_in=new_site("127.0.0.2").url("/signin"))
    members.expire_at = 15
    project.spider(site.url("/0"), body=FOLLOW + LOGIN, password="hunter2")
    project.crawl()
    assert project.urls() == members.urls


def test_a_login_that_keeps_failing_stops_the_run_with_nothing_lost(project, site):
    members = Members(site, 10)
    project.spider(site.url("/0"), body=FOLLOW + LOGIN)
    assert "login keeps failing" in project.crawl("job", "-a", "password=wrong", code=1).stderr
    assert site.hits["/session"] == 3
    assert "job.py" in project.crawl("job", "--job", "other", code=1).stderr  # no password at all
    project.crawl("job", "-a", "password=hunter2")
    assert project.urls() == members.urls


def test_one_page_that_always_looks_logged_out_fails_alone(project, site):
    members = Members(site, 10)
    site.pages["/9"] = redirect("/signin")
    project.spider(site.url("/0"), body=FOLLOW + LOGIN, password="hunter2")
    project.crawl(code=3)
    assert [letter["url"] for letter in project.failed()] == [site.url("/9")]
    assert len(project.items()) == len(members.urls) - 1


def test_cookies_keep_to_their_domain_and_path(new_site):
    proxy = new_site()
    cookies = [
        "host=1",
        "wide=1; Domain=shop.co.uk",
        "deep=1; Path=/a",
        "tls=1; Secure",
        "all=1; Domain=co.uk",
    ]
    targets = [
        "http://shop.co.uk/a/b",
        "http://shop.co.uk/b",
        "http://x.shop.co.uk/",
        "http://rival.co.uk/",
    ]
    proxy.default = ""
    proxy.pages = {
        "http://shop.co.uk/": reply(links("/clear"), set_cookie=[*cookies, "gone=1"]),
        "http://shop.co.uk/clear": reply(links(*targets), set_cookie="gone=; Max-Age=0"),
    }
    spider = type("S", (Follow,), {"allowed_domains": ["co.uk"]})
    for limit in (2, None):  # the second run has only what the first stored
        crawl("http://shop.co.uk/", spider=spider, proxy=proxy.url(), options={"limit": limit})
    sent = [set((proxy.last(url).headers["cookie"] or "").split("; ")) for url in targets]
    assert [names - {"all=1"} for names in sent[:3]] == [
        {"host=1", "wide=1", "deep=1"},
        {"host=1", "wide=1"},
        {"wide=1"},
    ]
    assert sent[3] == {""}


def test_self_fetch_keeps_to_the_hosts_limit_and_stores_nothing(project, site):
    site.default = slowly(0.02, "extra")

    class Enriching(Follow):
        async def parse(self, response):
            return {"url": response.url, "extra": (await self.fetch(f"{response.url}/x")).text}

    summary, _ = crawl(*(site.url(f"/{n}") for n in range(20)), spider=Enriching, per_host=2)
    assert (summary.total, summary.items, site.peak) == (20, 20, 2)


def test_submit_sends_what_a_browser_would():
    response = response_to("""<form id=f method=POST action="../go?x=1">
        <input name=text value="a b"><input name=off disabled value=1><input value=nameless>
        <input type=checkbox name=yes checked><input type=checkbox name=no value=1>
        <input type=radio name=r value=1><input type=radio name=r value=2 checked>
        <select name=first><option disabled>x<option> One  two <option>3</select>
        <select name=many multiple><option selected value=1><option selected>2<option>3</select>
        <textarea name=area>\nx\ny</textarea><fieldset disabled><input name=in value=1></fieldset>
        <input type=reset name=reset><button name=go value=1></button>
        <button name=alt value=2 formaction=/alt formmethod=get></button></form>
        <input form=f name=outside value=中>""")
    request = response.submit(fields={"text": "new", "added": [1, 2], "yes": None})
    assert (request.method, request.url) == ("POST", "https://example.com/go?x=1")
    assert request.body.decode() == (
        "text=new&r=2&first=One+two&many=1&many=2&area=x%0D%0Ay&go=1&outside=%E4%B8%AD&added=1&added=2"
    )
    other = response.submit(click="[name=alt]")
    assert other.url.startswith("https://example.com/alt?text=a+b&yes=on&")
    assert "&alt=2&" in other.url
    with pytest.raises(ValueError, match="no form"):
        response.submit("#missing")


def test_submit_uses_the_pages_encoding_tables_and_multipart():
    html = "<meta charset=gbk><table><form><tr><td><input name=q value=中></form></table>"
    assert response_to(html.encode("gbk")).submit().url == "https://example.com/a/b?q=%D6%D0"
    form = response_to(
        "<form method=post enctype=multipart/form-data><input name=a value=1></form>"
    )
    assert b'name="a"\r\n\r\n1\r\n' in form.submit().body
    assert form.submit().identity == form.submit().identity


def test_pages_that_the_account_may_not_see_fail_without_stopping_the_crawl(project, site):
    members = Members(site, 3)
    barred = [f"/admin{n}" for n in range(8)]
    site.pages |= {"/1": links(*barred), **dict.fromkeys(barred, redirect("/signin"))}
    project.spider(site.url("/0"), body=FOLLOW + LOGIN, password="hunter2")
    project.crawl(code=3)
    assert (project.urls(), len(project.failed())) == (members.urls, 8)


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
def test_cookies_work_on_hosts_without_a_domain(site, host):
    site.pages = {
        "/": reply(links("/next"), set_cookie=["a=1", f"b=2; Domain={host}"]),
        "/next": "",
    }
    crawl(f"http://{host}:{site.port}/")
    assert set(site.last("/next").headers["cookie"].split("; ")) == {"a=1", "b=2"}


def test_a_cookie_that_cannot_be_sent_is_not_kept(site):
    site.pages = {"/": reply(links("/next"), set_cookie=["a=1", "b=x\x01y"]), "/next": ""}
    assert len(crawl(site.url())[1]) == 2
    assert site.last("/next").headers["cookie"] == "a=1"
