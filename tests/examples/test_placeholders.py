"""`site` stores what a reader ends up seeing, and not what stood in its place."""

import os

import pytest
from website import links, reply

import crawler

NO_BROWSER = {**os.environ, "PATH": "", "PLAYWRIGHT_BROWSERS_PATH": "/nowhere"}
INTRO = f"<p>{'Words that the server had at once. ' * 10}</p>"
# The marks and calls are React's.
REACT = """<nav>Menu</nav><main><h1>Title</h1>
<!--$?--><template id="B:0"></template><!--$--><p>Loading...</p><!--/$--><i>soon</i><!--/$-->
<table><tr><th>Price</tr><!--$?--><template id="B:1"></template><tr><td>…</tr><!--/$-->
</table></main>
<div hidden id="S:0"><p>First</p><template id="P:2"></template><p class=ad>Buy</p></div>
<div hidden id="S:2"><p>Second</p></div><script>$RS("S:2","P:2")</script>
<script>$RC("B:0","S:0")</script>
<table hidden><tbody id="S:1"><tr><td>9 euros</tr></tbody></table>
<script>$RC("B:1","S:1")</script>"""


def walk(project, site, *words, code=0, **options):
    words = "-a", f"url={site.url()}", "-s", "delay=0", *words
    said = project.crawl("site", *words, code=code, **options).stderr
    return {
        item["url"].removeprefix(site.url("")): item["text"] for item in crawler.items("site")
    }, said


def later(seconds, code):
    return f"<script>setTimeout(() => {{ {code} }}, {seconds * 1000})</script>"


@pytest.mark.parametrize("words", [[], ["-a", "content=main"]], ids=["main-content", "selector"])
def test_a_page_that_react_streamed_needs_no_browser(project, site, words):
    site.pages["/"] = REACT
    texts, said = walk(project, site, *words, env=NO_BROWSER)
    assert texts == {"/": "# Title\n\nFirst\n\nSecond\n\nBuy\n\n| Price |\n| --- |\n| 9 euros |"}
    assert "Dropped" not in said


def test_content_that_a_script_brings_is_waited_for(project, site, new_site, chromium):
    other = new_site("127.0.0.2")
    other.pages["/"] = f"<p>Elsewhere {links('/more')}"
    move = "<script>slot.replaceChildren(...(late.content ?? late).childNodes)</script>"
    slot = f"<main>{INTRO}<div id=slot></div></main>"
    site.pages = {
        "/timer": "<nav>Menu</nav><h1>A</h1><p id=p>Loading..." + later(4, "p.innerText = 'Timed'"),
        "/empty": "<nav>Menu</nav><main id=p></main>" + later(1, "p.innerText = 'Filled'"),
        "/part": f"<main>{INTRO}<p id=p>Chargement…</p></main>{later(1, 'p.innerText = `Part`')}",
        "/hidden": f"{slot}<div hidden id=late><p>Hid</div>{move}",
        "/template": f"{slot}<template id=late><p>Held</template>{move}",
        "/words": "<h1>B</h1><p id=p>Loading products" + later(1, "p.innerText = 'Listed'"),
        "/vue": f"{INTRO}<p id=p v-cloak>{{{{ name }}}}<script>p.innerText = 'Named'</script>",
        "/gone": "<p>This page has moved.<script>location.replace('/new')</script>",
        "/moved": f"<p>Redirecting... If nothing happens, reload.{later(0.6, 'location = `/new`')}",
        "/away": f"<p>Redirecting...</p><script>location = '{other.url()}'</script>",
    }
    site.pages["/"] = f"<p>Home {links(*site.pages)}"
    site.pages["/new"] = "<p>Arrived"
    texts, said = walk(project, site)
    del texts["/"]
    assert {path: text.split()[-1] for path, text in texts.items()} == {
        "/timer": "Timed",
        "/empty": "Filled",
        "/part": "Part",
        "/words": "Listed",
        "/vue": "Named",
        "/hidden": "Hid",
        "/template": "Held",
        "/new": "Arrived",
    }
    assert "off the site" in said and "/more" not in other.hits


def test_a_page_that_stays_a_placeholder_fails_and_keeps_its_text(project, site, chromium):
    page = "<main><h1>A</h1><p id=p>Loading...</p></main><script>%s</script>"
    site.pages["/"] = page % "p.innerText = 'Good'"
    assert walk(project, site)[0] == {"/": "# A\n\nGood"}
    site.pages["/"] = page % "throw 'broken'"
    texts, said = walk(project, site, "--refresh", "-s", "max_attempts=1", code=5)
    assert texts == {"/": "# A\n\nGood"} and "only a placeholder" in said


def test_without_a_browser_a_placeholder_is_counted_and_never_stored(project, site):
    site.pages = {
        "/shell": "<main><h1>A</h1><p>Loading...</p></main><script>go()</script>",
        "/part": f"<main>{INTRO}<p>Loading comments...</p></main><script>go()</script>",
        "/alias": "<meta http-equiv=refresh content='0; url=/docs'>Redirecting...",
        "/docs": f"<h1>Loading data</h1>{INTRO}<pre>Loading...</pre><script>go()</script>",
        "/german": "<h1>A</h1><p>Ladenöffnungszeiten: Mo, Di ...<script>go()</script>",
        "/app": "<noscript>You need to enable JavaScript for this.</noscript><script></script>",
        "/short": reply("<p>Loading cargo is hard.", refresh="30"),
    }
    site.pages["/"] = f"<p>Home {links(*site.pages)}"
    texts, said = walk(project, site, "-a", "render=never")
    assert sorted(texts) == ["/", "/docs", "/german", "/part", "/short"]
    for reason, count in ("only a placeholder", "2"), ("only redirects", "1"), ("yet to show", "1"):
        [line] = (line for line in said.splitlines() if reason in line)
        assert line.split()[0] == count


def test_a_menu_that_a_script_builds_is_followed_with_the_sites_password(project, site, chromium):
    pages = {
        "/": f"{INTRO}<script src=/menu.js></script>",
        "/menu.js": reply("document.write('<a href=/a>A</a>')", content_type="text/javascript"),
        "/a": "<p>Inside",
    }
    site.default = lambda hit: (
        pages.get(hit.path, reply("", 404)) if hit.headers["authorization"] else reply("", 401)
    )
    project.crawl("site", "-a", f"url={site.url().replace('//', '//me:pw@')}", "-s", "delay=0")
    assert sorted(item["url"] for item in crawler.items("site")) == [site.url(), site.url("/a")]
