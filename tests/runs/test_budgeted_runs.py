"""A refresh that has fewer requests than the site has pages."""

import pytest
from nights import NOTICE, WARY, Shop, named, page, priced, prices, sources, stale, view
from website import links, redirect, reply

SKUS = named(40)


@pytest.fixture
def shop(project, site):
    made = Shop(project, site)
    site.pages["/"] = page(products=SKUS)
    return made


def asked(site):
    return sorted(path.removeprefix("/p/") for path in site.hits if path.startswith("/p/"))


def test_a_quota_of_the_sites_own_starves_no_page(shop, site):
    skus = named(100)
    for n in range(5):
        more = [f"/{n + 1}"] * (n < 4)
        site.pages[f"/{n or ''}"] = page(*more, products=skus[20 * n : 20 * n + 20])
    shop.spider(settings={"max_attempts": 1, "outage_patience": 0.3, "per_host": 1})
    shop.run()
    pages, product, site.pages = site.pages, site.default, {"/robots.txt": ""}
    site.default = lambda hit: (
        reply("", 429) if len(site.log) > 40 else pages.get(hit.path, product)
    )
    for shop.price in (2, 3, 4):
        site.log.clear()
        shop.later(hours=24 * shop.price).crawl("job", "--refresh", code=5)
    assert 1 not in prices().values()


def test_a_budget_delivers_each_night_where_a_limit_says_that_it_does_not(project, shop, site):
    shop.run()
    shop.price = 2
    told = project.crawl("job", "--refresh", "--limit", 11).stderr
    assert "Nothing new was delivered" in told and "budget=N" in told
    first, seen = sources(), set()
    for night in range(1, 5):
        site.log.clear()
        words = ("-s", "budget=11", "-s", "resume_within=0", "-o", "out.jsonl")
        told = project.crawl("job", "--refresh", *words).stderr
        assert "Requested 11 pages, and replayed 30." in told and "of the items are current" in told
        assert site.hits.total() == 11 and seen.isdisjoint(asked(site))
        seen.update(asked(site))
        assert sum('"2"' in line for line in project.lines("out.jsonl")) == 10 * night
        now = sources()
        assert {sku for sku in SKUS if now[sku]["_seen"] != first[sku]["_seen"]} == seen
        assert not stale()
    project.crawl("report", "job", "-o", "report.html")
    assert "Pages replayed" in (project.folder / "report.html").read_text()


def test_new_pages_that_do_not_fit_wait_for_the_next_run(project, shop, site):
    shop.spider(settings={"budget": 16})
    told = project.crawl("job", "--workers", 2).stderr
    assert (
        told.startswith("job finished")
        and "25 pages over the budget, and left for the next run" in told
    )
    assert (len(view()), site.hits.total()) == (15, 16)
    assert (shop.refresh(), len(view()), site.hits.total()) == (0, 30, 16)
    assert (shop.run(), len(view()), site.hits.total()) == (0, 40, 10)
    assert shop.states() == ["accepted"] * 3


def test_pages_that_change_get_the_requests_and_none_waits_for_ever(shop, site):
    shop.run()
    busy, visits = SKUS[::10], []
    for night in range(2, 32):
        site.pages |= {f"/p/{sku}": page(rows={sku: night // 2}) for sku in busy}
        assert shop.refresh(settings={"budget": 9}) == 0
        visits += [asked(site)]
    recent = [sku for night in visits[-15:] for sku in night]
    assert min(map(recent.count, busy)) >= 7
    assert set(recent) == set(SKUS)


def test_a_page_comes_forward_when_its_listing_says_something_new(shop, site):
    body = WARY.replace(
        "def product",
        "def priced(self, response):\n"
        "    for row in response.select('li'):\n"
        "        yield response.follow('/p/' + row.attrs['sku'], self.product, meta=row.attrs)\n"
        "def start(self):\n    yield Request(self.start_urls[0], self.priced)\ndef product",
    )
    shop.spider(body)
    site.pages["/"] = page(rows=priced(SKUS))
    shop.run()
    site.pages["/"] = page(rows=priced(SKUS) | priced(SKUS[-3:], 2))
    shop.refresh(settings={"budget": 4})
    assert asked(site) == SKUS[-3:]


def test_lastmod_brings_a_page_forward_until_it_proves_idle(project, shop, site):
    def sitemap(dates):
        url = "<url><loc>{}</loc><lastmod>2030-01-{:02}</lastmod></url>".format
        entries = (url(site.url(f"/p/{sku}"), dates.get(sku, 1)) for sku in SKUS)
        site.pages["/sitemap.xml"] = f"<urlset>{''.join(entries)}</urlset>"

    project.spider(body=WARY, item_key="sku", sitemap_urls=[site.url("/sitemap.xml")])
    sitemap({})
    shop.run()
    liars, honest, nights = SKUS[-2:], SKUS[-3], []
    for night in range(2, 7):
        site.pages[f"/p/{honest}"] = page(rows={honest: night})
        sitemap(dict.fromkeys([*liars, honest], night))
        shop.refresh(settings={"budget": 5})
        nights.append(set(asked(site)))
        assert prices()[honest] == night
    assert [set(liars) <= night for night in nights] == [True, True, False, False, False]


@pytest.mark.parametrize(("body", "code"), [(None, 5), (WARY, 4)], ids=["nulls", "nothing"])
def test_a_night_of_ban_notices_is_caught_however_small_its_part(shop, site, body, code):
    site.pages["/"] = page(products=named(100))
    shop.spider(*filter(None, [body]))
    shop.run()
    site.default = NOTICE
    assert shop.refresh(settings={"budget": 11}) == code
    assert prices() == priced(named(100))


def test_a_killed_run_spends_no_more_than_the_kill_repeats(project, shop, site):
    shop.spider(settings={"concurrency": 2})
    shop.run()
    site.log.clear()
    site.brake_at, shop.price = 8, 2
    project.kill_when(lambda: len(site.log) > 8, "job", "--refresh", "-s", "budget=20")
    site.brake_at = None
    project.crawl("job", "--refresh")
    assert len(site.hits) == 20 and site.hits.total() <= 24
    assert sum(price == 2 for price in prices().values()) == 19


def test_max_age_replays_an_answer_until_it_is_that_old(project, shop, site):
    aged = WARY.replace("self.product)", "self.product, max_age=self.age)")
    shop.spider(aged + "    yield Download(response.url, max_age=self.age)", age="30d")
    shop.run()
    site.pages["/"] = page(products=[*SKUS, "new"])
    assert (shop.refresh(), site.hits) == (0, {"/": 1, "/p/new": 2})
    site.log.clear()
    shop.later(hours=31 * 24).crawl("job", "--refresh")
    assert site.hits.total() == 1 + 2 * 41
    shop.spider(aged, age="soon")
    shop.refresh()
    assert "max_age must be" in project.failed()[0]["error"]


def test_max_age_0_goes_first(shop, site):
    shop.spider(WARY.replace('"a.more")', '"a.more", max_age=0)'))
    site.pages |= {"/": page("/offers", products=SKUS), "/offers": page(rows={"offer": 1})}
    shop.run()
    for _ in range(2):
        shop.refresh(settings={"budget": 2})
        assert site.hits == {"/": 1, "/offers": 1}


def test_a_budget_needs_stored_responses(project, shop):
    assert "keep_responses" in project.refusal(
        "job", "-s", "budget=5", "-s", "keep_responses=false"
    )


def test_a_page_that_rests_spares_the_page_that_it_redirects_to(shop, site):
    shop.spider(WARY.replace("self.product)", "self.product, max_age='30d')"))
    site.pages |= {"/": page(products="a"), "/p/a": redirect("/p/signed")}
    shop.run()
    assert (shop.refresh(), site.hits, prices()) == (0, {"/": 1}, {"signed": 1})


def test_the_links_that_a_spared_page_dropped_are_still_counted(project, shop, site):
    shop.spider(WARY + "    yield from response.follow_all()")
    site.default = lambda hit: page(rows={hit.path: 1}) + links("mailto:a@shop.example")
    shop.run()
    first = project.status()["dropped"]
    shop.refresh(settings={"budget": 5})
    assert project.status()["dropped"] == first == {"not HTTP": len(SKUS)}


def test_a_pass_that_replaces_every_item_over_several_nights_is_not_held(shop, site):
    shop.run()
    moved = named(len(SKUS), "moved")
    site.pages["/"] = page(products=moved)
    assert [shop.refresh(settings={"budget": 16}) for _ in range(3)] == [0] * 3
    assert prices() == priced(moved)


def test_what_a_long_pass_has_added_is_no_excuse_for_a_loss(shop, site):
    shop.spider(settings={"budget": 16})
    shop.run()
    assert (shop.refresh(), len(view())) == (0, 30)
    site.pages["/"] = page(products=SKUS[:16])
    assert (shop.refresh(), len(view())) == (4, 30)


def test_a_product_in_two_categories_keeps_the_nearer_whichever_is_read(shop, site):
    body = """
def parse(self, response):
    yield from response.follow_all("a.more")
    yield from response.follow_all("a.product", self.product, meta={"shelf": response.url[-1]})
def product(self, response):
    yield {"sku": response.get("li", attr="sku"), **response.meta}
"""
    shop.spider(body)
    site.pages = {"/": page("/1", "/2"), "/1": page(products="a"), "/2": page("/3")}
    site.pages["/3"] = page(products="a")
    shop.run()
    read = set()
    for _ in range(10):
        shop.refresh(settings={"budget": 2})
        read.update(site.hits)
        assert view() == [{"sku": "a", "shelf": "1"}]
    assert read >= {"/1", "/3"}


def test_cursors_that_no_pass_ever_reaches_again_do_not_pile_up(project, shop, site):
    def open_on(night):
        paths = ["/", *(f"/{night}-{n}" for n in range(1, 8))]
        for n, path in enumerate(paths):
            site.pages[path] = page(*paths[n + 1 : n + 2], rows=priced(SKUS[5 * n : 5 * n + 5]))

    open_on(0)
    shop.run()
    for night in range(1, 5):
        open_on(night)
        shop.refresh(settings={"budget": 6, "max_stale": 1})
    assert prices() == priced(SKUS)
    assert "nothing in this job" in project.refusal("status", "job", "--key", site.url("/1-1"))


def test_a_site_that_outgrows_its_budget_starves_no_old_page(shop, site):
    old = SKUS[:10]
    site.pages["/"] = page(products=[*old, "delisted"])
    shop.run()
    shop.price = 2
    for night in range(1, 12):
        site.pages["/"] = page(products=old + named(8 * night, "new"))
        shop.refresh(settings={"budget": 8})
    assert {prices()[sku] for sku in old} == {2}
    assert stale() == ["delisted"]  # no pass ends, since new pages are always waiting


@pytest.mark.parametrize(("options", "settings"), [("max_age='30d'", {}), ("", {"budget": 4})])
def test_a_listing_that_brings_a_cookie_is_read_before_its_pages(shop, site, options, settings):
    shop.spider(WARY.replace('"a.more")', f'"a.more", {options})'))
    others = [f"/other{n}" for n in range(4)]
    site.pages = dict.fromkeys(others, page()) | {"/": page("/euro", *others)}
    site.pages["/euro"] = reply(page(products="ab"), set_cookie="currency=eur")
    site.default = lambda hit: page(rows={hit.path[-1]: 9 if hit.headers["cookie"] else 11})
    shop.run()
    for _ in range(5):
        shop.refresh(settings=settings)
        assert prices() == priced("ab", 9)


def test_the_hinted_pages_that_a_run_was_held_for_wait_for_their_turn(project, shop, site):
    def sitemap(changed):
        url = "<url><loc>{}</loc><lastmod>2030-01-0{}</lastmod></url>".format
        entries = (url(site.url(f"/p/{sku}"), 2 if sku in changed else 1) for sku in SKUS)
        site.pages["/sitemap.xml"] = f"<urlset>{''.join(entries)}</urlset>"

    project.spider(body=WARY, item_key="sku", sitemap_urls=[site.url("/sitemap.xml")])
    sitemap([])
    shop.run()
    sold_out = SKUS[::7]
    site.pages |= {f"/p/{sku}": page(rows={sku: ""}) for sku in sold_out}
    sitemap(sold_out)
    assert [shop.refresh(settings={"budget": 9}) for _ in range(2)] == [4, 0]


def test_one_failure_among_few_requested_pages_is_no_alarm(shop, site):
    shop.run()
    site.pages |= {f"/p/{sku}": reply("", 500) for sku in SKUS}
    assert (shop.refresh(settings={"budget": 2}), len(stale())) == (3, 1)


def test_the_summary_counts_what_is_kept_unfound_and_ages_a_task_by_its_page(project, shop, site):
    body = WARY.replace("dict(row.attributes)", "Task(*row.attributes.values())")
    shop.spider(body + "def process(self, task): return {'sku': task.key}", stages=("process",))
    project.crawl()
    site.pages["/"] = page(products=SKUS[2:])
    told = project.crawl("job", "--refresh", "-s", "budget=5").stderr
    assert "2 items not found, but kept" in " ".join(told.split())
    first, second = project.runs()
    assert second["oldest"] <= first["ended"] and second["current"] < 1


def test_a_budget_that_is_given_in_mid_refresh_spares_the_rest(shop, site):
    shop.run()
    shop.refresh(limit=3)
    assert (shop.refresh(settings={"budget": 10}), site.hits.total(), stale()) == (0, 7, [])


def test_a_budget_of_one_gives_the_listing_and_its_pages_turns(shop, site):
    site.pages["/"] = page(products="ab")
    shop.run()
    shop.price = 2
    for _ in range(8):
        shop.refresh(settings={"budget": 1})
    assert prices() == priced("ab", 2)


def test_rows_with_no_key_that_move_to_a_page_beyond_the_budget_hold_the_run(shop, site):
    shop.spider(item_key=None)
    site.pages |= {"/": page("/2", rows=priced("abc")), "/2": page(rows=priced("def"))}
    shop.run()
    site.pages |= {"/2": page("/3", rows=priced("xde")), "/3": page(rows=priced("f"))}
    assert (shop.refresh(settings={"budget": 2}), prices()) == (4, priced("abcdef"))
    assert (shop.refresh(settings={"budget": 3}), prices()) == (0, priced("abcdefx"))


def test_nights_on_which_the_start_page_fails_count_no_miss(shop, site):
    site.pages |= {"/": page("/2", "/3"), "/2": page(products=SKUS), "/3": page(products="a")}
    shop.run()
    site.pages |= {"/2": page(products=SKUS[1:]), "/3": reply("", 500)}
    shop.refresh()
    site.pages["/"] = reply("", 500)
    assert [shop.refresh() for _ in range(3)] == [5] * 3
    assert SKUS[0] in prices()


def test_a_cursor_that_has_expired_takes_none_of_its_rows(shop, site):
    def open_on(night):
        paths = ["/", "/2", *(f"/{night}-{n}" for n in range(6))]
        site.pages = {}
        for n, path in enumerate(paths):
            site.pages[path] = page(*paths[n + 1 : n + 2], rows=priced(SKUS[5 * n : 5 * n + 5]))

    open_on(0)
    shop.run()
    expired = 0
    for night in range(1, 7):
        open_on(night // 2)
        assert shop.refresh(settings={"budget": 3, "max_stale": 1, "max_drop": 1}) == 0
        assert prices() == priced(SKUS)
        expired += len(site.hits.keys() - site.pages.keys())
    assert expired


LATECOMER = """
async def until(self, name):
    while not os.path.exists(name):
        await asyncio.sleep(0.02)

async def on_open(self):
    self.is_late = os.path.exists("opened")
    open("opened", "w").close()
    if self.is_late:
        await self.until("checking")

async def start(self):
    yield self.start_urls[0]
    if self.is_late:
        await self.until("accepted")

def parse(self, response):
    yield {"url": response.url}
    yield from response.follow_all("a")

async def check_run(self, run):
    open("checking", "w").close()
    await asyncio.sleep(2)

def on_close(self):
    open("accepted", "w").close()
"""


def test_a_worker_that_joins_during_the_check_spends_no_second_budget(project, site):
    site.pages = {"/": links(*(f"/p/{sku}" for sku in SKUS))} | {f"/p/{sku}": "" for sku in SKUS}
    project.spider(site.url(), body=LATECOMER, settings={"budget": 5})
    project.crawl("job", "--workers", 2)
    assert (len(asked(site)), len(project.runs())) == (4, 1)
