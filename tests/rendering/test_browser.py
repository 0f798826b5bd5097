"""Real Chromium."""

import os
from pathlib import Path

import psutil
import pytest
from project import have_ended, wait_until
from website import reply, slowly

SCRIPTED = """<body><script>
fetch("/api" + location.pathname).then(r => r.json()).then(data => {
  document.body.innerHTML = `<h1>${data.text}</h1>`
    + data.next.map(n => `<a href="/${n}">x</a>`).join("")
})</script>"""
SPIDER = """
def start(self):
    yield Request(self.start_urls[0], wait_for="h1")
async def login(self):
    await self.fetch(self.start_urls[0] + "/login")
def parse(self, response):
    yield {"url": response.url, "text": response.get("h1")}
    yield from response.follow_all(render=True)
"""


pytestmark = pytest.mark.usefixtures("chromium")


def browsers(process):
    return psutil.Process(process.pid).children(recursive=True)


@pytest.fixture
def app(project, site):
    site.pages["/0/login"] = reply("", set_cookie="sid=1; Path=/; HttpOnly")
    for n in range(7):
        data = f'{{"text": "中 {n}", "next": {[c for c in (2 * n + 1, 2 * n + 2) if c < 7]}}}'
        site.pages[f"/{n}"] = SCRIPTED
        site.pages[f"/api/{n}"] = lambda hit, data=data: (
            slowly(0.2, data) if hit.headers["cookie"] == "sid=1" else reply("", 403)
        )
    project.spider(site.url("/0"), body=SPIDER, settings={"browser_pages": 2, "read_timeout": 30})
    return [f"中 {n}" for n in range(7)]


def test_a_scripted_site_is_crawled_with_the_session_through_a_kill(project, site, app):
    process = project.start()
    wait_until(lambda: site.hits["/api/2"], 120)
    children = browsers(process)
    assert any("chrom" in child.name() for child in children)
    process.kill()
    wait_until(lambda: have_ended(children))
    project.crawl()
    assert sorted(item["text"] for item in project.items()) == app
    site.log.clear()
    project.crawl("reparse", "job", env={**os.environ, "PATH": ""})
    assert (sorted(item["text"] for item in project.items()), site.log) == (app, [])


def test_a_crashed_browser_is_restarted(project, site, app):
    process = project.start()
    wait_until(lambda: site.hits["/api/1"], 120)
    next(child for child in browsers(process) if "chrom" in child.name()).kill()
    assert process.wait(150) == 0, process.log.read_text()
    assert sorted(item["text"] for item in project.items()) == app


def test_actions_script_cookies_robots_and_the_guard(project, site, new_site):
    proxy, inside = site, new_site("127.0.0.2")
    proxy.pages = {
        "http://shop.test/robots.txt": "User-agent: *\nDisallow: /secret",
        "http://shop.test/": f"""
            <button onclick="this.innerText = 'clicked'; document.cookie = 'js=1'">x</button>
            <script>fetch("/secret"); fetch("{inside.url()}");
            new WebSocket("ws{inside.url()[4:]}")</script>""",
        "http://shop.test/plain": "",
    }
    body = """
    def start(self):
        yield Request("http://shop.test/", actions=self.click)
    async def click(self, page):
        await page.click("button")
    def parse(self, response):
        yield {"text": response.get("button")}
        yield response.follow("/plain")
    """
    project.spider(body=body, settings={"proxy": proxy.url(), "read_timeout": 30})
    project.crawl()
    assert project.items()[0] == {"text": "clicked"}
    assert proxy.last("http://shop.test/plain").headers["cookie"] == "js=1"
    assert not inside.log
    assert not [path for path in proxy.hits if "secret" in path or "127.0.0.2" in path]


def test_with_no_chromium_it_says_what_to_install(project, site, app):
    bare = {**os.environ, "PATH": "", "PLAYWRIGHT_BROWSERS_PATH": str(project.folder)}
    assert "playwright install chromium" in project.crawl(code=2, env=bare).stderr
    assert project.status()["pending"] == 1


def test_a_rendered_page_sees_only_its_own_session(project, site):
    users = ["alice", "bob"]
    site.pages = {f"/as/{user}": reply("", set_cookie=f"u={user}; Path=/") for user in users}
    site.pages["/api"] = lambda hit: hit.headers["cookie"]
    site.pages["/"] = """<body><script>fetch("/api").then(r => r.text()).then(sent => {
      document.body.innerHTML = `<h1>${sent} ${document.cookie} ${localStorage.seen}</h1>`
      localStorage.seen = sent
    })</script>"""
    body = """
    def start(self):
        return [Request(self.home, wait_for="h1", session=user) for user in self.users]
    async def login(self, session):
        await self.fetch(f"{self.home}as/{session}")
    def parse(self, response):
        yield {response.request.session: response.get("h1")}
    """
    project.spider(body=body, settings={"browser_pages": 1}, users=users, home=site.url())
    project.crawl()
    assert sorted(project.items(), key=str) == [{u: f"u={u} u={u} undefined"} for u in users]


def test_a_whole_chromium_serves_where_there_is_no_headless_shell(project, site, chromium):
    programs = project.folder / "bin"
    programs.mkdir()
    for program in Path(chromium).parent.iterdir():
        if program.name != "chromium-headless-shell":
            (programs / program.name).symlink_to(program)
    site.pages["/"] = "<h1></h1><script>document.querySelector('h1').append('Built')</script>"
    body = f"""
    def start(self): yield Request({site.url()!r}, render=True)
    def parse(self, response): yield {{"title": response.get("h1")}}
    """
    project.spider(body=body)
    project.crawl(env=os.environ | {"PATH": str(programs)})
    assert project.items() == [{"title": "Built"}]
